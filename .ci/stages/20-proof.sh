# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What shows a user that the claims hold.

add_stage demo "contrib/demo"
stage_demo() {
    contrib/demo
}

add_stage bench "the targets for host work, which are counted and not timed"
stage_bench() {
    use_environment test ci
    bench/run host
}

add_stage bundle "the GPU bundle, unpacked elsewhere, on the simulated driver"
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
    cd "$elsewhere"
    "${hide[@]}" env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME="$elsewhere" \
        CIS_DRIVER=sim "$elsewhere"/cuda-ipc-safe-bundle/run --quick
}
