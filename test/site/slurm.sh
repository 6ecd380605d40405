#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Jobs under a one-node Slurm go over cuda_safe, with the Open MPI in
# CIS_OPEN_MPI and the MPICH in CIS_MPI.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail

# The daemons meet no other network, and end with this script. Slurm looks its
# host up in a way that needs an address beside loopback's.
if [[ ${1:-} != --inside ]]; then
    exec unshare --net --uts --pid --kill-child --mount-proc bash "$0" --inside
fi
hostname localhost
ip link set lo up
ip link add near type veth peer name far
ip address add 192.0.2.1/24 dev near
ip link set near up

# shellcheck source=test/site/common.sh
source "$(dirname "$0")/common.sh"

isolated() {
    timeout 60 "$@"
}

mkdir state spool
export SLURM_CONF=$scratch/slurm.conf
cat >slurm.conf <<EOF
ClusterName=test
SlurmctldHost=localhost
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
SlurmdParameters=config_overrides
NodeName=localhost CPUs=2
PartitionName=all Nodes=localhost Default=YES
EOF
for daemon in slurmctld slurmd; do
    env -i SLURM_CONF="$SLURM_CONF" "/usr/sbin/$daemon" -D >"$daemon.log" 2>&1 &
done
until [[ $(sinfo --noheader --format=%t) == idle ]]; do
    ((SECONDS < 60)) || { cat ./*.log && exit 1; }
    sleep 0.2
done

host_only=(python -B "$CIS_SOURCE_DIR/test/site/node_view.py")
moved=$((2 * size))

PATH=$CIS_OPEN_MPI/bin:$PATH
srun=(srun --ntasks=2 --mpi=pmix)
test_case "Open MPI, around srun" carries "$moved" "$tool" run "${srun[@]}" "${exchange[@]}"
test_case "Open MPI, under srun" carries "$moved" "${srun[@]}" "$tool" run "${exchange[@]}"
test_case "Open MPI sees its node" exits 0 "0 of 2 reads 11, 1 of 2 reads 10" \
    isolated "$tool" run "${srun[@]}" "${host_only[@]}"

# shellcheck disable=SC2016 # The job expands it.
in_a_batch() {
    printf '#!/bin/bash\neval "$(%q env)"\n%s\n' "$tool" "${srun[*]} ${exchange[*]@Q}" >job
    UCX_CUDA_IPC_SAFE_REPORT=y isolated sbatch --wait --ntasks=2 --output=job.log job &&
        check_route "$moved" "$moved" "$(<job.log)"
}
test_case "env in a batch script" in_a_batch

PATH=$CIS_MPI/bin:$PATH
srun=(srun --ntasks=2 --mpi=pmi2)
test_case "MPICH sees its node" exits 0 "0 of 2 reads 11, 1 of 2 reads 10" \
    isolated "$tool" run "${srun[@]}" "${host_only[@]}"
MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ucx test_case "MPICH, with the doctor's setting" \
    carries "$moved" "$tool" run "${srun[@]}" "${exchange[@]}"

end_script
