#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Stock cuda_ipc runs on the simulated driver, with UCM's hooks installed.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/apps/launch.sh
source "$(dirname "$0")/../apps/launch.sh"

if [[ -z ${CUDASIM_WORLD:-} ]]; then
    echo "needs the simulated driver"
    exit 77
fi

export UCX_TLS=self,posix,sysv,cuda_copy,cuda_ipc CUDASIM_REPORT=1
start_script

# went_over_ipc BYTES COMMAND...
went_over_ipc() {
    local bytes=$1 output status=0
    shift

    output=$(UCX_MEM_LOG_LEVEL=info "$@" 2>&1) || status=$?
    echo "$output"
    ((status == 0 && $(report_total cudasim bytes_imported "$output") >= bytes)) &&
        [[ $output =~ bistro:\ installed\ [1-9][0-9]*\ on\ driver\ API ]]
}

for test in tag_bw ucp_get; do
    test_case "$test" went_over_ipc $((10 << 20)) \
        run_perftest -m cuda -t "$test" -s $((1 << 20)) -n 10 -w 0
done

alltoall=$CIS_BUILD_DIR/test/sim/alltoall
if [[ -x $alltoall ]] && command -v mpirun >/dev/null; then
    test_case "Open MPI" went_over_ipc $((2 << 20)) run_mpi 2 "$alltoall"
else
    echo "skip Open MPI: built without MPI"
fi
end_script
