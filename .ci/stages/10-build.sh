# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# The build, its tests and the checks on the source.

add_first_stage test "contrib/test, whose build has -Werror"
stage_test() {
    # Tests often wait, and no other stage runs yet to fill that time.
    CIS_JOBS=${CIS_JOBS:-$(($(nproc) + 1))} contrib/test
}

add_first_stage tools "the packages that only CI needs"
stage_tools() {
    use_environment test ci
    # If that changed a header, two stages must not rebuild at the same time.
    configure_test_build
    run_make tests
}

add_release_stage stock "contrib/compare-stock"
stage_stock() {
    contrib/compare-stock
}

add_side_stage lint "contrib/lint, but for clang-tidy on C++"
stage_lint() {
    contrib/lint format shell python layers workflow tidy
}

add_release_stage lint_tests "clang-tidy on C++, which only the tests are written in"
stage_lint_tests() {
    contrib/lint tidy-c++
}

add_release_stage dist "make distcheck with Debian's own gcc and GoogleTest"
stage_dist() {
    local ucx=$CIS_WORK_DIR/ucx-alone

    apt_install g++ make libgtest-dev
    # Debian's UCX is too old, and the main environment has its own GoogleTest.
    conda_install "$ucx" ucx=1.22 cuda-version=12.9 cuda-{cudart,driver,nvml}-dev
    use_environment test
    configure_test_build
    run_make distdir # Brings the Makefiles up to date, while automake is on PATH.
    PATH=/usr/bin:/bin run_make distcheck DISTCHECK_CONFIGURE_FLAGS="--with-gtest \
        --with-ucx=$ucx --with-cuda=$ucx CXXFLAGS=-O0"
    grep -Ex '[0-9]+ passed, .*' "$CIS_BUILD_DIR/make.log"

    tar -tf "$CIS_BUILD_DIR"/*.tar.gz | cut -d/ -f2- >"$CIS_BUILD_DIR/shipped"
    if git ls-files ':!.*' ':!ruff.toml' | grep -vxFf "$CIS_BUILD_DIR/shipped"; then
        die "the tarball lacks these files: list them in a Makefile.am"
    fi
    if grep -E '/\.|\.l?o$' "$CIS_BUILD_DIR/shipped"; then
        die "the tarball has these leftovers of a build"
    fi
}

add_release_stage cuda13 "a build with the headers of CUDA 13"
stage_cuda13() {
    local headers=$CIS_WORK_DIR/cuda13

    use_environment test
    conda_install "$headers" cuda-version=13 cuda-cudart-dev_linux-64
    configure_build build-cuda13 --enable-werror --disable-tests \
        --with-cuda="$headers"
    run_make all
}

# build_sanitized NAME SANITIZERS OPTION...: instruments the module and the
# simulator. The module's tests are only linked with the runtime, which saves
# compiling them again.
build_sanitized() {
    local sanitized=$CIS_WORK_DIR/$1 plain

    configure_test_build
    run_make all
    plain=$CIS_BUILD_DIR

    export CIS_SANITIZE=$2
    configure_build "$1" --without-mpi --enable-sanitize="$2" \
        --enable-assertions CFLAGS="-O1 -g" "${@:3}"
    run_make test/sim
    CIS_BUILD_DIR=$plain run_make -C test/gtest sanitized \
        SANITIZED="$sanitized" SANITIZERS="$2"
    mv "$plain/test/gtest/sanitized" "$sanitized/test/gtest/test_cuda_safe"
}

# These repeat, over sizes, settings and kinds of memory, what the other cases do.
repeats='Churn|Differential|Extreme|Generation|Growth|(Host|Pool|Staging)Compat'
repeats+='|Modes/Transfer|Apis/UcpTraffic'
# The rest of these look for leaks and bad unwinding, which only ASan finds.
sweeps="$repeats|Soak|(Arena|Relay)?Sweep"

# Not the other scripts: they start programs that have no sanitizer.
run_under_asan() {
    use_environment test
    build_sanitized build-asan address,undefined --with-gtest="$CIS_TOOLS"
    run_make test/unit
    UBSAN_OPTIONS=print_stacktrace=1 run_tests "$1"
}

add_side_stage asan "the module's GoogleTest cases and unit tests under ASan and UBSan"
stage_asan() {
    CIS_TEST_EXCEPT=":($repeats)\." run_under_asan '^(gtest|unit)/'
}

add_release_stage asan_rest "the repeats, which that stage leaves out"
stage_asan_rest() {
    run_under_asan "^gtest/.*:($repeats)\."
}

add_release_stage asan_sim "the simulator's own tests under ASan and UBSan"
stage_asan_sim() {
    use_environment test
    build_sanitized build-asan address,undefined --with-gtest="$CIS_TOOLS"
    run_make test/contract
    UBSAN_OPTIONS=print_stacktrace=1 run_tests ^contract/
}

run_under_tsan() {
    use_environment test
    build_sanitized build-tsan thread --without-gtest
    TSAN_OPTIONS=halt_on_error=1:atexit_sleep_ms=0 run_tests "$1"
}

add_side_stage tsan "the module's GoogleTest cases under TSan: races and lock order"
stage_tsan() {
    CIS_TEST_EXCEPT=":($sweeps)\." run_under_tsan ^gtest/
}

add_release_stage tsan_rest "the sweeps, which that stage leaves out"
stage_tsan_rest() {
    run_under_tsan "^gtest/.*:($sweeps)\."
}

add_release_stage fuzz "a short run of each libFuzzer target"
stage_fuzz() {
    local fuzzer corpus count=0

    use_environment test ci
    configure_build build-fuzz --without-gtest --without-mpi --enable-fuzzers \
        --enable-sanitize=address,undefined CC=clang CFLAGS="-O1 -g"
    run_make test/fuzz
    for fuzzer in "$CIS_BUILD_DIR"/test/fuzz/fuzz_*; do
        [[ -f $fuzzer && -x $fuzzer ]] || continue
        # A fuzzer adds to the first corpus that it is given, so not to ours.
        corpus=$fuzzer.corpus
        mkdir -p "$corpus"
        quietly "$fuzzer.log" "$fuzzer" -max_total_time=15 \
            -artifact_prefix="$fuzzer." "$corpus" \
            "test/fuzz/corpus/${fuzzer##*/fuzz_}"
        say "${fuzzer##*/}: $(tail -n 1 "$fuzzer.log")"
        count=$((count + 1))
    done
    ((count > 0)) || die "no fuzzer was built"
    echo "$count passed, 0 failed, 0 skipped"
}
