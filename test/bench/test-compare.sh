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

    env "${@:3}" "$tool" compare --quick --json --plot=plot.svg ${option:+"$option"} \
        >found.json 2>table || status=$?
    cat table
    ((status == $1)) && python3 -B "$CIS_SOURCE_DIR/test/bench/check_compare.py" "$2"
}

# Rows whose times are known, so nothing is measured.
printf 'name=%s\tunit=us\tgroup=known\tworkload=put\tcuda_safe=%s\tcuda_ipc=%s\n' \
    apart 1,2,3 4,5,6 slower 4,5,6 1,2,3 overlapping 1,2,5 4,5,6 touching 1,2,4 4,5,6 \
    'one <turn> & no more' 1 9 >known.plan
printf 'name=tag\tunit=us\tgroup=tag\tworkload=tag,size=8\tturns=1\tcuda_safe=\tcuda_ipc=\tkernel=\n' \
    >tag.plan

test_case "two cards" compares 0 healthy
test_case "overlapping spreads are undecided" compares 0 spreads CIS_COMPARE_PLAN=known.plan
test_case "a kernel that cannot load is a note" compares 0 no_compiler \
    CUDASIM_FAIL=cuModuleLoadData:1:1:221
test_case "a plot that is not SVG" exits 2 "must end in .svg" "$tool" compare --plot plot.png
test_case "a plot in a missing folder" exits 125 "cannot write no/plot.svg" \
    "$tool" compare --plot=no/plot.svg
test_case "a command without UCX" exits 1 "cannot find the command.s UCX" "$tool" compare -- true
test_case "stock crashes and hangs, on one card whose close blocks" compares 0 broken_stock \
    CUDA_VISIBLE_DEVICES=0 CUDASIM_CLOSE_BLOCKS=1 \
    LD_PRELOAD="$CIS_BUILD_DIR/test/tools/.libs/broken_stock.so:$LD_PRELOAD"
test_case "a fallback fails it, over PCIe" compares 1 fallback CUDASIM_NVLINKS=0 \
    CUDASIM_CALLER=cudaipcsafe CUDASIM_FAIL=cuIpcOpenMemHandle:1:1:1
test_case "a crash with the kernel fails it" compares 1 broken_kernel CIS_BREAK_KERNEL=1 \
    CIS_COMPARE_PLAN=tag.plan \
    LD_PRELOAD="$CIS_BUILD_DIR/test/tools/.libs/broken_stock.so:$LD_PRELOAD"
option=--no-fault test_case "so does memory that stays, but not an idle kernel" compares 1 unsafe \
    UCX_CUDA_IPC_SAFE_CLOSE=lazy UCX_CUDA_IPC_SAFE_KERNEL_MAX_SIZE=1
test_case "no GPU" exits 1 "cannot compare: .*NO_DEVICE.*doctor" \
    env CUDA_VISIBLE_DEVICES=-1 "$tool" compare
test_case "no UCX" exits 1 "cannot compare: .*missing/libucp.so.0" \
    env CIS_PROBE_UCP=missing/libucp.so.0 "$tool" compare

end_script
