# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Starts clients with nothing but ucx-cuda-safe to steer them to the module.

# shellcheck source=test/tools/common.sh
source "$CIS_SOURCE_DIR/test/tools/common.sh"

export UCX_TLS=self,posix,sysv,cuda
# conda-forge's Open MPI has this off, and its collectives need it.
export OMPI_MCA_opal_cuda_support=1
# shellcheck disable=SC2034 # For the scripts.
mpirun=(mpirun --allow-run-as-root --oversubscribe --bind-to none)
# Smaller messages rightly go through the host.
# shellcheck disable=SC2034
mpi_check=("$apps_dir/mpi_check" --max-size=4194304 --direct-from=262144)

# carries BYTES COMMAND...: it succeeds, and cuda_safe moves just that many.
carries() {
    local output status=0

    output=$(UCX_CUDA_IPC_SAFE_REPORT=y isolated "${@:2}" 2>&1) || status=$?
    echo "$output"
    ((status == 0)) && check_route "$1" "$1" "$output"
}
