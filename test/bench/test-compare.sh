#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# ucx-cuda-safe compare reports what each transport and the driver really do.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/../tools/common.sh"

if [[ $CIS_DRIVER != sim ]]; then
    echo "needs the simulated driver"
    exit 77
fi

# compares STATUS CHECK SETTING...: CHECK is a function of check_compare.py.
compares() {
    local status=0

    env "${@:3}" "$tool" compare --quick --json ${option:+"$option"} >found.json 2>table || status=$?
    cat table
    ((status == $1)) && python3 -B "$CIS_SOURCE_DIR/test/bench/check_compare.py" "$2"
}

test_case "two cards" compares 0 healthy
test_case "a command without UCX" exits 1 "cannot find the command.s UCX" "$tool" compare -- true
test_case "stock crashes and hangs, on one card whose close blocks" compares 0 broken_stock \
    CUDA_VISIBLE_DEVICES=0 CUDASIM_CLOSE_BLOCKS=1 \
    LD_PRELOAD="$CIS_BUILD_DIR/test/tools/.libs/broken_stock.so:$LD_PRELOAD"
test_case "a fallback fails it, over PCIe" compares 1 fallback CUDASIM_NVLINKS=0 \
    CUDASIM_CALLER=cudaipcsafe CUDASIM_FAIL=cuIpcOpenMemHandle:1:1:1
test_case "a crash with the kernel fails it" compares 1 broken_kernel CIS_BREAK_KERNEL=1 \
    LD_PRELOAD="$CIS_BUILD_DIR/test/tools/.libs/broken_stock.so:$LD_PRELOAD"
option=--no-fault test_case "so does memory that stays, but not an idle kernel" compares 1 unsafe \
    UCX_CUDA_IPC_SAFE_CLOSE=lazy UCX_CUDA_IPC_SAFE_KERNEL_MAX_SIZE=1
test_case "no GPU" exits 1 "cannot compare: .*NO_DEVICE.*doctor" \
    env CUDA_VISIBLE_DEVICES=-1 "$tool" compare

end_script
