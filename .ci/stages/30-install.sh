# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Installed copies, other UCX series and real clients.

older_series=(1.16 1.17 1.18 1.19 1.20)

add_stage install "make install, and the installed module in ucx_info"
stage_install() {
    local root=$CIS_WORK_DIR/installed module devices

    use_environment test
    configure_test_build
    run_make all
    rm -rf "$root"
    run_make install DESTDIR="$root"
    module=$root/usr/local/lib/ucx/libuct_cudaipcsafe.so.0

    devices=$(UCX_PLUGIN_PATH=${module%/*} UCX_NET_DEVICES=lo \
        contrib/sim ucx_info -d)
    grep 'Transport: cuda_safe' <<<"$devices"
    if readelf --dynamic "$module" | grep -E 'NEEDED.*lib(cuda|nvidia)'; then
        die "the module must load where there is no driver"
    fi

    run_make uninstall DESTDIR="$root"
    if find "$root" ! -type d | grep .; then
        die "make uninstall left these files"
    fi
}

add_stage matrix "check-abi and the tests named *Compat* on each older UCX series"
stage_matrix() {
    local series status=0

    for series in "${older_series[@]}"; do
        say "UCX $series"
        conda_install "$CIS_WORK_DIR/ucx-$series" "ucx=$series"
        UCX_PREFIX=$CIS_WORK_DIR/ucx-$series use_environment test
        contrib/check-abi "$CIS_UCX_PREFIX"
        configure_build "build-$series" --enable-werror \
            --with-gtest="$CIS_TOOLS"
        run_make SUBDIRS="src/uct/cuda_ipc_safe src/tools test/sim" all
        run_make -C test/gtest test_compat
        run_tests 'Compat|test-loading' || status=1
    done
    return "$status"
}

add_stage clients "contrib/test-clients: MPICH, and Open MPI on an older UCX"
stage_clients() {
    contrib/test-clients
}

add_stage packages "contrib/check-packages: conda, RPM, tarball and clone"
stage_packages() {
    contrib/check-packages
}
