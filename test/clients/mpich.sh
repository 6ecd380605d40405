#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# MPICH goes over cuda_safe through ucx-cuda-safe. It needs a build of its own,
# so .ci/test-clients runs it.
set -euo pipefail
# shellcheck source=test/clients/common.sh
source "$(dirname "$0")/common.sh"

# conda-forge's MPICH knows nothing of CUDA, so its collectives would read
# device memory from the host.
checks=(sendrecv persistent window)

test_case "it is MPICH" exits 0 HYDRA mpiexec --version
test_case "the doctor names the setting and its cost" exits 0 "mpi +warn.*NOLOCAL=1.*GPU 0" "$tool" doctor

export MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ucx
test_case "around mpiexec" isolated "$tool" run -- mpiexec -n 2 "${mpi_check[@]}" "${checks[@]}"
test_case "under mpiexec" isolated mpiexec -n 2 "$tool" run -- "${mpi_check[@]}" "${checks[@]}"
test_case "mpi4py" carries 6000002 "$tool" run -- mpiexec -n 2 \
    python -B "$CIS_SOURCE_DIR/test/clients/cuda_array.py" 3000001

end_script
