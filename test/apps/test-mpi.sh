#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Open MPI moves device buffers of 1 B to 64 MiB over cuda_safe.
set -euo pipefail
# shellcheck source=test/apps/launch.sh
source "$(dirname "$0")/launch.sh"
start_script
need_mpi

test_case "2 ranks" run_mpi_check 2
test_case "4 ranks" run_mpi_check 4

test_case "UCX's own thresholds" run_mpi 2 "$apps_dir/mpi_check" \
    --max-size=4194304 --direct-from=262144

UCX_TLS=self,posix,cuda_copy \
    test_case "another route is noticed" fails_with "mpi_check: rank" \
    run_mpi_check 2 --quick sendrecv

# The whole soak is the same with CIS_SOAK_COUNT=100000.
test_case "persistent sends hold nothing back" run_mpi_check 2 \
    --count="${CIS_SOAK_COUNT:-5000}" soak

end_script
