# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What shows a user that the claims hold.

add_release_stage demo "contrib/demo"
stage_demo() {
    contrib/demo
}

add_stage bench "the targets for host work, which are counted and not timed"
stage_bench() {
    use_environment test ci
    bench/run host '^(?!by the clock)'
}

add_release_stage clock "those that depend on the timer, and so need an idle machine"
stage_clock() {
    use_environment test ci
    bench/run host '^by the clock'
}

add_stage libcuda "NVIDIA's own driver library, old and new, without a device"
stage_libcuda() {
    local release prefix=$CIS_WORK_DIR/ptxas architecture

    use_environment test
    configure_test_build
    run_make test/sim test/contract

    for release in 575.57.08 595.45.04; do
        conda_install "$CIS_WORK_DIR/libcuda-$release" "cuda-compat-impl=$release"
        test/contract/real-libcuda.sh "$CIS_WORK_DIR/libcuda-$release/cuda-compat" \
            "$CIS_WORK_DIR/libcuda-$release.jsonl"
        # Beside another release's kernel module, cuInit fails in other ways.
        has_gpu || diff "test/contract/recordings/$release-no-device.jsonl" \
            "$CIS_WORK_DIR/libcuda-$release.jsonl"
    done

    say "Assembling the kernels, which the simulator only knows by name"
    conda_install "$prefix" cuda-nvcc-tools=12.9
    gcc -include stdio.h -include test/sim/kernels.h -o "$prefix/print" -x c - \
        <<<'int main(void) { return puts(TEST_KERNELS_PTX) < 0; }'
    "$prefix/print" >"$prefix/kernels.ptx"
    for architecture in sm_70 sm_90 sm_120; do
        "$prefix/bin/ptxas" --warning-as-error --gpu-name "$architecture" \
            --output-file /dev/null "$prefix/kernels.ptx"
    done
}

add_release_stage hidden "the tests as on one GPU, on a simulator with hidden controls"
stage_hidden() {
    use_environment test
    configure_test_build
    run_make tests
    CIS_DRIVER=sim CUDASIM_HIDE=1 CUDASIM_DEVICES=1 \
        run_tests '^(gtest/|contract/test_(contract|hooks):)'
}

add_release_stage bundle "the GPU bundle, unpacked elsewhere, on such a simulator"
stage_bundle() {
    local elsewhere

    elsewhere=$(mktemp -d)
    # shellcheck disable=SC2064 # The variable is gone when the trap runs.
    trap "rm -rf '$elsewhere'" EXIT
    contrib/gpu-bundle "$elsewhere/bundle.tar.xz"
    tar -C "$elsewhere" -xf "$elsewhere/bundle.tar.xz"

    # Where we may, cover all that the bundle was made from with empty folders.
    local hide=(env) hidden=("$CIS_WORK_DIR" ${CIS_ENV:+"$CIS_ENV"} "$PWD")
    if unshare --map-root-user --mount true 2>/dev/null; then
        # shellcheck disable=SC2016 # The inner shell expands these.
        hide=(unshare --map-root-user --mount sh -ec
            'while [ "$1" != -- ]; do mount -t tmpfs none "$1"; shift; done
            shift; exec "$@"' sh "${hidden[@]}" --)
    else
        say "No mount namespace is permitted, so the checkout stays visible"
    fi
    cd "$elsewhere" || exit
    # It is told that it has a GPU, so it takes every path that it would there.
    "${hide[@]}" env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME="$elsewhere" \
        CIS_DRIVER=gpu CUDASIM_HIDE=1 CIS_BUILD_DIR="$elsewhere/cuda-ipc-safe-bundle/build" \
        cuda-ipc-safe-bundle/source/contrib/sim \
        cuda-ipc-safe-bundle/run --quick --minutes 10 --output out
    ! grep -E 'steps remain|No test matches' out/report.txt || die "the bundle left steps out"
    (($(find out -mindepth 1 | wc -l) <= 8)) || die "the bundle wrote too many files"

    # As if a GPU had recorded them: each answer must be one that can be held.
    cd "$CIS_SOURCE_DIR" || exit
    export CIS_BUILD_DIR=$CIS_WORK_DIR/build
    use_environment test
    contrib/sim python3 -B test/contract/recordings.py "$elsewhere/out/observations.jsonl"
}
