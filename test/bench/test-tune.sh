#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# ucx-cuda-safe tune measures each mover, and lets no doubtful figure govern.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/../tools/common.sh"

if [[ $CIS_DRIVER != sim ]] || ((minor < 18)); then
    echo "needs the simulated driver, and a UCX that can put to a GPU over IPC"
    exit 77
fi

# tunes LAST-CELL SETTING...: each row has two times, and then that.
tunes() {
    env "${@:2}" "$tool" tune --quick --timeout=120 >ucx.conf || return
    cat ucx.conf
    (($(grep -cE "^# (put|get) .* B( +[0-9.]+){2} +$1$" ucx.conf) == 8)) &&
        grep -q deadlocks ucx.conf && ! grep -v '^#' ucx.conf
}

# With the settings of the last run, which could not use the kernel.
outranks_earlier() {
    mkdir home
    { echo UCX_CUDA_IPC_SAFE_KERNEL=y && sed 's/^# UCX_/UCX_/' ucx.conf; } >home/ucx.conf
    exits 0 $'\nUCX_CUDA_IPC_SAFE_KERNEL=n\n' env HOME="$PWD/home" "$tool" run ucx_info -c
}

test_case "all three movers" tunes '[0-9.]+'
test_case "a driver without a compiler" tunes failed CUDASIM_FAIL=cuModuleLoadData:1:1:221
test_case "its settings outrank an earlier run's" outranks_earlier
test_case "a fallback fails it" exits 1 "cannot tune: .*wrong route" env \
    CUDASIM_CALLER=cudaipcsafe CUDASIM_FAIL=cuIpcOpenMemHandle:1:1:1 "$tool" tune --quick

end_script
