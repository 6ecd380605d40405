# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# Installs what is missing and builds, all inside one ignored folder.
#
#   UCX_PREFIX    your own UCX, instead of conda-forge's
#   CIS_ENV       an existing conda environment to use; it is never changed
#   CIS_WORK_DIR  where to download and build (default: .work in the checkout)
#   CIS_JOBS      how many things to do at once (default: one per core)

# shellcheck source=contrib/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

CIS_WORK_DIR=$(realpath -m "${CIS_WORK_DIR:-$CIS_SOURCE_DIR/.work}")
export CIS_WORK_DIR

# Every build shares one compiler cache, whichever folder it is made in.
export CCACHE_DIR=${CCACHE_DIR:-$CIS_WORK_DIR/ccache}
export CCACHE_BASEDIR=$CIS_SOURCE_DIR CCACHE_NOHASHDIR=1
# Without this it leaves out the tests, which have a precompiled header.
export CCACHE_SLOPPINESS=pch_defines,time_macros

# conda_install PREFIX SPEC...: does nothing if these were installed before.
conda_install() {
    local prefix=$1 stamp=$1/.installed-specs verb=create conda
    shift

    if [[ -f $stamp ]]; then
        printf '%s\n' "$@" | grep -vxFf "$stamp" >/dev/null || return 0
        verb=install
    else
        rm -rf "$prefix" # What an interrupted run left.
    fi

    conda=$(type -P micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}" |
        sed -n 1p) || true
    [[ -n $conda ]] || die "conda is missing: install micromamba, mamba or conda"

    say "Installing from conda-forge into $prefix"
    quietly "$prefix.log" "$conda" "$verb" --yes --prefix "$prefix" \
        --override-channels --channel conda-forge "$@"
    printf '%s\n' "$@" >>"$stamp"
}

# use_environment [MARK...]: puts on PATH the unmarked packages of
# environment.yml and those with one of these marks, and picks the UCX.
use_environment() {
    local specs

    [[ $(uname -sm) == "Linux x86_64" || -n ${CIS_ENV:-} ]] ||
        die "environment.yml is for x86-64 Linux: set CIS_ENV to your own environment"
    [[ $CIS_SOURCE_DIR$CIS_WORK_DIR != *[[:space:]]* ]] ||
        die "autotools cannot build in a path with spaces: move the checkout"
    [[ -z ${UCX_PREFIX:-} || -f $UCX_PREFIX/include/uct/api/uct.h ]] ||
        die "no UCX headers under $UCX_PREFIX: install UCX's development files"

    if [[ -n ${CIS_ENV:-} ]]; then
        [[ -d $CIS_ENV/bin ]] || die "CIS_ENV=$CIS_ENV is not an environment"
        CIS_TOOLS=$(realpath "$CIS_ENV")
    else
        CIS_TOOLS=$CIS_WORK_DIR/env
        mapfile -t specs < <(awk -v marks=" $* " '
            /^dependencies:/ { listed = 1 }
            listed && $1 == "-" && (NF == 2 || index(marks, " " $4 " ")) {
                print $2
            }' "$CIS_SOURCE_DIR/environment.yml")
        conda_install "$CIS_TOOLS" "${specs[@]}"
    fi

    export PATH=$CIS_TOOLS/bin:$PATH
    CIS_UCX_PREFIX=$(realpath "${UCX_PREFIX:-$CIS_TOOLS}")
    export CIS_UCX_PREFIX
    compgen -G "$CIS_UCX_PREFIX/lib*/ucx/libuct_cuda.so*" >/dev/null ||
        compgen -G "$CIS_UCX_PREFIX/lib/*/ucx/libuct_cuda.so*" >/dev/null ||
        die "the UCX in $CIS_UCX_PREFIX has no CUDA support: install one built --with-cuda"
}

# configure_build NAME [OPTION...]: sets CIS_BUILD_DIR, and starts that
# directory afresh if its options have changed.
configure_build() {
    export CIS_BUILD_DIR=$CIS_WORK_DIR/$1
    shift
    # Only the tests are C++, and optimising them takes longer than they run.
    local options=(--with-ucx="$CIS_UCX_PREFIX" --with-cuda="$CIS_TOOLS"
        CC="ccache gcc" CXX="ccache g++" CXXFLAGS="-O0 -g1" "$@")
    local stamp=$CIS_BUILD_DIR/options

    # Your own UCX may need a newer glibc than conda's compiler links against.
    if [[ $CIS_UCX_PREFIX != "$CIS_TOOLS" ]]; then
        options+=(LDFLAGS="-Wl,--allow-shlib-undefined")
    fi

    if [[ ! -x $CIS_SOURCE_DIR/configure || ! -f $CIS_SOURCE_DIR/build-aux/depcomp ]]; then
        quietly "$CIS_WORK_DIR/autogen.log" "$CIS_SOURCE_DIR/autogen.sh"
    fi
    if [[ ! -f $stamp || $(<"$stamp") != "${options[*]}" ]]; then
        rm -rf "$CIS_BUILD_DIR"
        mkdir -p "$CIS_BUILD_DIR"
        (cd "$CIS_BUILD_DIR" && quietly "$CIS_BUILD_DIR/configure.log" \
            "$CIS_SOURCE_DIR/configure" "${options[@]}") || exit
        echo "${options[*]}" >"$stamp"
    fi
}

# run_make ARGUMENT...: in CIS_BUILD_DIR.
run_make() {
    say "Running make $* in $CIS_BUILD_DIR"
    quietly "$CIS_BUILD_DIR/make.log" \
        make -C "$CIS_BUILD_DIR" -j"${CIS_JOBS:-$(nproc)}" "$@"
}

# The build that contrib/test, contrib/lint and contrib/gpu-bundle share.
configure_test_build() {
    configure_build build --enable-werror --enable-assertions \
        --with-gtest="$CIS_TOOLS" --with-mpi
}

# Gets ready to run tests: on the build that CIS_BUILD_DIR and CIS_UCX_PREFIX
# name, or else on contrib/test's, which it brings up to date.
use_test_build() {
    if [[ -z ${CIS_BUILD_DIR:-} || -z ${CIS_UCX_PREFIX:-} ]]; then
        use_environment test
        configure_test_build
        run_make tests
    fi
    choose_driver
    use_built_module
}
