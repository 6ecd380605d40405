# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Jobs that mix this build with the first release.

first_release=04449e8

add_stage mixed "transfers between this module and that of the first release"
stage_mixed() {
    local source=$CIS_WORK_DIR/$first_release module=src/uct/cuda_ipc_safe

    if ! git cat-file -e "$first_release" 2>/dev/null; then
        say "This checkout's history lacks $first_release"
        echo "0 passed, 0 failed, 1 skipped"
        return
    fi

    use_environment test
    if [[ ! -f $source/$module/.libs/libuct_cudaipcsafe.so.0 ]]; then
        mkdir -p "$source"
        git archive "$first_release" | tar -x -C "$source"
        # shellcheck disable=SC2016 # The inner shell expands these.
        quietly "$source.log" sh -ec 'cd "$1"; ./autogen.sh
            ./configure --with-ucx="$2" --with-cuda="$2" --disable-tests CC=gcc CFLAGS=-O0
            make -j2 -C "$3"' sh "$source" "$CIS_TOOLS" "$module"
    fi

    configure_test_build
    run_make tests
    CIS_TEST_RELEASED_MODULE=$source/$module/.libs run_tests FirstRelease
}
