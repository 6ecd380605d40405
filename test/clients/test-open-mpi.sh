#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Open MPI 5 goes over cuda_safe through ucx-cuda-safe, wherever that is put.
# shellcheck disable=SC2016 # Inner shells expand what is in single quotes.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/clients/common.sh
source "$(dirname "$0")/common.sh"
need_mpi

test_case "around mpirun, with no UCX_TLS" isolated env -u UCX_TLS \
    "$tool" run -- "${mpirun[@]}" -n 2 "${mpi_check[@]}"
test_case "under mpirun" isolated "${mpirun[@]}" -n 2 "$tool" run -- "${mpi_check[@]}"
# The window comes last. Stock keeps its memory mapped after it is freed, and
# the driver then refuses us whatever reuses that address. It also logs an
# error when it tries to unmap that memory at exit.
beside_stock() {
    isolated "$tool" run --keep-stock -- "${mpirun[@]}" -n 2 "${mpi_check[@]}" \
        sendrecv persistent alltoall window 2>&1 | grep -v 'cuda_.*\.c:.*driver shutting down'
}
test_case "beside stock cuda_ipc" beside_stock
test_case "not without it" fails_with "UCX has not loaded the plugin" \
    isolated "${mpirun[@]}" -n 2 "${mpi_check[@]}" sendrecv

# mpirun's daemon refuses loopback, so the private network gets a dead end.
network=("$apps_dir/loopback_only" sh -c 'ip link add near type veth peer name far &&
    ip address add 192.0.2.1/24 dev near && ip link set near up &&
    ip link set far up && exec "$@"' sh)
if ! "${network[@]}" true 2>/dev/null; then
    echo "skip another node: it needs a network namespace and the ip command"
    end_script
fi

# Like ssh, this gives mpirun's daemon a fresh environment, but on this host.
cat >agent <<EOF
#!/bin/sh
shift
exec env -i PATH='$PATH' HOME='$HOME' sh -c "\$*"
EOF
chmod +x agent
test_case "another node gets the settings, and -x still works" exits 0 \
    "self,posix,sysv,cuda.*$(realpath "$shim").replace.any.mine" \
    timeout 200 "${network[@]}" env MINE=mine \
    "$tool" run -- "${mpirun[@]}" --prtemca plm_ssh_agent "$scratch/agent" \
    --host elsewhere -x MINE \
    printenv UCX_TLS LD_PRELOAD CUDA_SAFE_RUN OMPI_MCA_opal_common_ucx_tls MINE

end_script
