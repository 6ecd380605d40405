#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Under Open MPI, each shareable kind of memory goes over cuda_safe, and comes
# back when it is freed.
set -euo pipefail
# shellcheck source=test/apps/launch.sh
source "$(dirname "$0")/launch.sh"
start_script
need_mpi

# UCX before 1.20 needs this to offer pool memory to the plugin.
export UCX_CUDA_COPY_ASYNC_MEM_TYPE=cuda

kinds=(vmm pool)
if [[ ${CIS_DRIVER:-} == sim ]]; then
    export CUDASIM_IMEX=1 CUDASIM_CLUSTER=1
    kinds+=(vmm_fabric pool_fabric)
else
    echo "skip fabric handles: they need an IMEX channel"
fi

for kind in "${kinds[@]}"; do
    test_case "$kind" run_mpi_check 2 --memory="$kind" --max-size=9000001
done

test_case "slices of a segment" run_mpi_check 2 --memory=vmm slices

# On a busy machine, an idle importer can take longer than a free would wait.
export UCX_CUDA_IPC_SAFE_SHORT_TIMEOUT=1s
for kind in plain "${kinds[@]}"; do
    CUDASIM_CAPACITY=32M \
        test_case "$kind comes back" run_mpi_check 2 --memory="$kind" churn
done

CUDASIM_CAPACITY=32M UCX_CUDA_IPC_SAFE_CHANNEL=n \
    test_case "a mapping that stays is noticed" fails_with "bytes are mapped" \
    run_mpi_check 2 churn

end_script
