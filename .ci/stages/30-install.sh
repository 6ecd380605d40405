# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Installed copies, other UCX series and real clients.

# shellcheck source=contrib/lib/wheel.sh
source "$CIS_SOURCE_DIR/contrib/lib/wheel.sh"

add_stage install "make install, and the installed module in ucx_info"
stage_install() {
    local root=$CIS_WORK_DIR/installed module devices

    use_environment test
    configure_test_build
    run_make test/sim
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

# use_series MINOR: sets CIS_UCX_PREFIX to a UCX of that series, other than the
# one that everything is built with.
use_series() {
    local prefix=$CIS_WORK_DIR/ucx-1.$1

    if (($1 <= 20)); then
        conda_install "$prefix" "ucx=1.$1"
        CIS_UCX_PREFIX=$prefix
    else
        pip_install "$prefix" "libucx-cu12==1.$1.0"
        CIS_UCX_PREFIX=$(echo "$prefix"/lib/python*/site-packages/libucx)
    fi
}

# use_series_of_nixl VERSION MINOR: the same for a UCX that only NIXL's wheel has.
# That has no programs, so this lends it those of 1.22, in a prefix where its
# libraries have their usual names too.
use_series_of_nixl() {
    local prefix=$CIS_WORK_DIR/ucx-of-nixl-$1 libs name

    use_nixl "$1"
    libs=$(echo "$CIS_NIXL"/lib/python*/site-packages/nixl_cu12.libs)
    contrib/check-abi "$libs" --headers "$CIS_TOOLS" --minor "$2" --symbols-only

    rm -rf "$prefix"
    mkdir -p "$prefix"/{bin,lib/ucx,include/uct/api}
    echo "#define UCT_VERNO_MINOR $2" >"$prefix/include/uct/api/version.h"
    cp "$CIS_TOOLS"/bin/ucx_{info,perftest} "$prefix/bin"
    ln -s "$libs"/*.so* "$prefix/lib"
    ln -s "$libs"/ucx/*.so* "$prefix/lib/ucx"
    for name in libuc{m,s,t,p}; do
        ln -s "$libs/$name"-* "$prefix/lib/$name.so.0"
        patchelf --replace-needed "$name.so.0" "$(basename "$libs/$name"-*)" "$prefix"/bin/*
    done
    CIS_UCX_PREFIX=$prefix
}

# run_series_tests PATTERN: on the UCX in CIS_UCX_PREFIX. All that they use was
# built once; only a run path and the libraries' names change.
run_series_tests() {
    local view=$CIS_WORK_DIR/build-view name

    rm -rf "$view"
    mkdir -p "$view/test/gtest"
    ln -s "$CIS_BUILD_DIR/src" "$view"
    ln -s "$CIS_BUILD_DIR"/test/{apps,sim,tools} "$view/test"
    patchelf --force-rpath --set-rpath "$CIS_UCX_PREFIX/lib:$CIS_TOOLS/lib" \
        --output "$view/test/gtest/test_compat" "$CIS_WORK_DIR/test_compat"
    for name in libuc{m,s,t,p}.so.0; do
        patchelf --replace-needed "$name" "$(patchelf --print-soname "$CIS_UCX_PREFIX/lib/$name")" \
            "$view/test/gtest/test_compat"
    done
    CIS_BUILD_DIR=$view run_tests "$1"
}

# check_series SERIES...: one wheel and one build on each. A series is a minor
# version of UCX, or NIXL-VERSION:MINOR for the UCX inside that wheel.
check_series() {
    local series installed=$CIS_WORK_DIR/wheel-alone status=0

    use_wheel_and_simulator
    run_make -C test/gtest test_compat
    mv "$CIS_BUILD_DIR/test/gtest/test_compat" "$CIS_WORK_DIR"
    python -m venv --clear --without-pip "$installed"
    for series in "$@"; do
        if [[ $series == *:* ]]; then
            say "UCX 1.${series#*:} of NIXL ${series%:*}"
            use_series_of_nixl "${series%:*}" "${series#*:}"
            run_client "$installed" series.sh
            run_series_tests Compat || status=1
        else
            say "UCX 1.$series"
            use_series "$series"
            contrib/check-abi "$CIS_UCX_PREFIX" --headers "$CIS_TOOLS"
            # The programs in UCX's wheels have no run path.
            LD_LIBRARY_PATH=$CIS_UCX_PREFIX/lib run_client "$installed" series.sh
            LD_LIBRARY_PATH=$CIS_UCX_PREFIX/lib run_series_tests \
                'Compat|test-loading|tools/test-stock' || status=1
        fi
    done
    return "$status"
}

add_release_stage matrix "the oldest UCX series and the newest"
stage_matrix() {
    check_series 16 1.5.2:23
}

add_release_stage series "every UCX series between those"
stage_series() {
    # The branch of 1.22 changed a table after its release, and NIXL has that.
    check_series 17 18 19 20 21 22 1.4.1:22
}

add_stage clients ".ci/test-clients: NIXL, ucxx, MPICH and Open MPI"
stage_clients() {
    .ci/test-clients
}

add_release_stage old_nixl ".ci/test-clients: the oldest NIXL"
stage_old_nixl() {
    .ci/test-clients old-nixl
}

add_release_stage aarch64 ".ci/check-aarch64: a cross build, run under qemu"
stage_aarch64() {
    .ci/check-aarch64
}

add_release_stage packages ".ci/check-packages: pip, conda, RPM, tarball and clone"
stage_packages() {
    .ci/check-packages
}
