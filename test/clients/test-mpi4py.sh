#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# mpi4py goes over cuda_safe, and works with a peer that lacks the plugin.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/clients/common.sh
source "$(dirname "$0")/common.sh"
need_mpi

if ! python -c 'import mpi4py' 2>/dev/null; then
    echo "mpi4py is missing"
    exit 77
fi

size=3000001
client=(python "$CIS_SOURCE_DIR/test/clients/cuda_array.py" "$size")
without_plugin=(env OMPI_MCA_pml=ucx OMPI_MCA_opal_common_ucx_tls=any)

# moves REPORTS OURS IPC COMMAND...: that many ranks have the plugin, and it
# carries OURS bytes. By the simulator's count, IPC bytes go directly, by any
# transport, and if that is all of them then none is staged as well.
moves() {
    local output

    output=$(UCX_CUDA_IPC_SAFE_REPORT=y CUDASIM_REPORT=1 UCX_WARN_UNUSED_ENV_VARS=n \
        isolated "${@:4}" 2>&1) || { echo "$output" && return 1; }
    echo "$output"
    (($(grep -c 'cuda_safe\[' <<<"$output") == $1)) || return
    check_route "$2" "$2" "$(grep -v '^cudasim' <<<"$output")" || return
    [[ $CIS_DRIVER == sim ]] || return 0
    (($(report_total cudasim bytes_imported "$output") == $3)) &&
        (($3 == 0 || $(report_total cudasim bytes_local "$output") +
            $(report_total cudasim bytes_host "$output") == 4 * size))
}

test_case "mpi4py" moves 2 $((2 * size)) $((2 * size)) \
    "$tool" run -- "${mpirun[@]}" -n 2 "${client[@]}"
with_stock_peer() {
    exits 0 "not used with a peer that lacks it" moves 1 0 $((2 * size)) "$@"
}
test_case "one side only" with_stock_peer "${mpirun[@]}" -n 1 "$tool" run -- "${client[@]}" : \
    -n 1 "${without_plugin[@]}" "${client[@]}"
test_case "a launcher replaces LD_PRELOAD" with_stock_peer "$tool" run --require -- "${mpirun[@]}" \
    -n 1 "${client[@]}" : -n 1 env LD_PRELOAD="$LD_PRELOAD" "${client[@]}"

# UCP stages the default pool's memory on the GPU, through our put.
on_a_small_gpu() {
    CUDASIM_CAPACITY=100M CUDASIM_WORLD=$(mktemp -dp "$CUDASIM_WORLD") \
        carries $((2 * size)) "$tool" run -- "${mpirun[@]}" -n 2 "${client[@]}" --async
}
[[ $CIS_DRIVER != sim ]] || test_case "staging fits a nearly full GPU" on_a_small_gpu

end_script
