# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What an administrator meets: module systems, each MPI, installers, Slurm and
# Prometheus, all of them real.

# shellcheck source=contrib/lib/wheel.sh
source "$CIS_SOURCE_DIR/contrib/lib/wheel.sh"

# use_mpi SPEC [SPEC...]: sets CIS_MPI to an environment with that MPI and mpi4py.
use_mpi() {
    export CIS_MPI=$CIS_WORK_DIR/site-${1/=/}
    conda_install "$CIS_MPI" cuda-version=12.9 mpi4py python=3.12 "$@"
}

# conda-forge's package lacks promtool, and installing Debian's starts a server.
use_promtool() {
    local folder=$CIS_WORK_DIR/promtool

    if [[ ! -x $folder/usr/bin/promtool ]]; then
        mkdir -p "$folder"/{lists,archives}/partial
        local apt=(apt-get -o Dir::State::Lists="$folder/lists" -o Dir::Cache="$folder")
        quietly "$folder.log" "${apt[@]}" update
        (cd "$folder" && quietly "$folder.log" "${apt[@]}" download prometheus)
        dpkg --extract "$folder"/prometheus_*.deb "$folder"
    fi
    PATH=$PATH:$folder/usr/bin
}

add_release_stage site "module files, Open MPI 4 and 5, MPICH, pip, uv and promtool"
stage_site() {
    local mpi status=0

    use_wheel_and_simulator
    run_make
    export CIS_WHEEL CIS_SITE_TOOLS=$CIS_WORK_DIR/site-tools
    export CIS_TCL_MODULES=$CIS_WORK_DIR/site-modules # It needs an older zlib.
    conda_install "$CIS_SITE_TOOLS" lmod uv
    conda_install "$CIS_TCL_MODULES" environment-modules
    use_promtool

    run_tests --one site/modules.sh || status=1
    run_tests --one site/installers.sh || status=1
    run_tests --one tools/test-status.sh || status=1
    CIS_MPI=$CIS_TOOLS run_tests --one site/mpi.sh || status=1
    for mpi in openmpi=4 mpich=5; do
        use_mpi "$mpi" ucx=1.22
        run_tests --one site/mpi.sh || status=1
    done
    # The last of each that conda-forge installs without UCX.
    for mpi in openmpi=5.0.5 mpich=4.2.2; do
        use_mpi "$mpi"
        run_tests --one site/mpi.sh || status=1
    done
    return "$status"
}

add_release_stage slurm "jobs under a one-node Slurm, which takes root"
stage_slurm() {
    apt_install slurmctld slurmd slurm-client libpmix-dev iproute2
    use_environment test
    configure_test_build
    run_make all test/sim test/apps
    use_mpi mpich=5 ucx=1.22
    CIS_OPEN_MPI=$CIS_TOOLS run_tests --one site/slurm.sh
}
