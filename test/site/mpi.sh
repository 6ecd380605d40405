#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# The command and the module file do no harm to the MPI in CIS_MPI.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/site/common.sh
source "$(dirname "$0")/common.sh"

PATH=$CIS_MPI/bin:$PATH
unset OMPI_MCA_opal_cuda_support
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
launch=(mpiexec -n 2)
host_only=(python -B "$CIS_SOURCE_DIR/test/site/node_view.py")
write_module

sees_its_node() {
    exits 0 $'(^|\n)0 of 2 reads 11, 1 of 2 reads 10$' "$@"
}

is_unharmed() {
    test_case "$1, alone" sees_its_node isolated "${launch[@]}" "${host_only[@]}"
    test_case "$1, inside run" sees_its_node isolated "$tool" run "${launch[@]}" "${host_only[@]}"
    test_case "$1, around run" sees_its_node isolated "${launch[@]}" "$tool" run "${host_only[@]}"
    test_case "$1, with the module" sees_its_node loaded Lmod isolated "${launch[@]}" "${host_only[@]}"
}

# picks PML COMMAND...
picks() {
    exits 0 "select: component $1 selected" \
        isolated env OMPI_MCA_pml_base_verbose=10 "${@:2}" "${launch[@]}" "${host_only[@]}"
}

# chooses_well NAME: an Open MPI with UCX, and an empty parameter file.
chooses_well() {
    test_case "$1 bypasses UCX by itself" picks ob1
    test_case "$1 prefers UCX" picks ucx "$tool" run
    test_case "$1, --no-mpi" picks ob1 "$tool" run --no-mpi
    test_case "$1 keeps its route with the module" loaded Lmod picks ob1
    test_case "$1 goes over cuda_safe" carries $((2 * size)) "$tool" run "${launch[@]}" "${exchange[@]}"
    OMPI_MCA_pml=ucx OMPI_MCA_opal_common_ucx_tls=any OMPI_MCA_opal_common_ucx_devices=any \
        test_case "$1 over UCX, with the module" \
        loaded Lmod carries $((2 * size)) "${launch[@]}" "${exchange[@]}"
    echo "pml = ob1" >chosen.conf
    test_case "$1, a choice in a parameter file" picks ob1 "$tool" run
    : >chosen.conf
}

if [[ -x $CIS_MPI/bin/mpichversion ]]; then
    if [[ -e $CIS_MPI/lib/libucp.so.0 ]]; then
        is_unharmed MPICH
        MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ucx test_case "MPICH, with the doctor's setting" \
            carries $((2 * size)) "$tool" run "${launch[@]}" "${exchange[@]}"
    else
        test_case "MPICH is built without UCX" exits 0 $'Device:[ \t]*ch4:ofi\n' mpichversion
        is_unharmed "MPICH without UCX"
    fi
    end_script
fi

mpi=$(ompi_info --version | grep -o 'Open MPI v[0-9]')
is_unharmed "$mpi"

# From here on as built from source: conda-forge's files turn UCX and CUDA off.
export OMPI_MCA_mca_base_param_files=$scratch/chosen.conf
touch chosen.conf
[[ ! -e $CIS_MPI/lib/libucp.so.0 ]] || chooses_well "$mpi"

# A build without UCX and CUDA is one that lacks those components. From 5.0.6,
# conda-forge's has UCX inside its library.
[[ -e $CIS_MPI/lib/openmpi/mca_pml_ucx.so ]] || end_script
mkdir components
ln -s "$CIS_MPI"/lib/openmpi/*.so components
rm -f components/*{uc[xtc],cuda}*
export OMPI_MCA_mca_base_component_path=$scratch/components
test_case "$mpi has lost UCX" exits 1 '^$' sh -c 'ompi_info | grep "MCA .*: ucx"'
is_unharmed "$mpi without UCX"

end_script
