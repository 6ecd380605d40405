# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# How to run programs against a build. Needs only bash and coreutils, because
# the GPU bundle uses it too.

CIS_SOURCE_DIR=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export CIS_SOURCE_DIR

# Python's lines and UCX's then keep their order, which some tests check.
export PYTHONUNBUFFERED=1

say() {
    printf '==> %s\n' "$*"
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# need COMMAND WHAT-TO-INSTALL
need() {
    command -v "$1" >/dev/null || die "$1 is missing: install $2"
}

# Prints the comment at the head of the running script, below its licence.
usage() {
    sed -n '3,/^[^#]/s/^# \{0,1\}//p' "$0"
}

# quietly LOG COMMAND...: shows the output only if the command fails.
quietly() {
    local log=$1
    shift
    mkdir -p "$(dirname "$log")"
    if ! "$@" >"$log" 2>&1; then
        tail -n 40 "$log" >&2
        die "${1##*/} failed; all its output is in $log"
    fi
}

# apt_install PACKAGE...: from Debian, unless they are all there.
apt_install() {
    local sudo=()

    ! dpkg -s "$@" &>/dev/null || return 0
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get update -q
    "${sudo[@]}" apt-get install -qy "$@"
}

has_gpu() {
    [[ $(nvidia-smi -L 2>/dev/null) == GPU* ]] ||
        { [[ -c /dev/nvidiactl ]] && compgen -G '/dev/nvidia[0-9]*' >/dev/null; }
}

# Sets CIS_DRIVER, unless the user did, and says which driver that is.
choose_driver() {
    if [[ -z ${CIS_DRIVER:-} ]]; then
        if has_gpu; then CIS_DRIVER=gpu; else CIS_DRIVER=sim; fi
    fi
    export CIS_DRIVER
    case $CIS_DRIVER in
    gpu) say "Running on the GPU" ;;
    sim) say "Running on the simulated driver, not a GPU: timings mean nothing" ;;
    *) die "CIS_DRIVER must be gpu or sim, not '$CIS_DRIVER'" ;;
    esac
}

# Prints the minor version of the UCX under a prefix.
ucx_minor() {
    sed -n 's/^#define  *UCT_VERNO_MINOR  *//p' "$1/include/uct/api/version.h"
}

# Makes the UCX in CIS_UCX_PREFIX load the module in CIS_BUILD_DIR.
use_built_module() {
    local modules=$CIS_BUILD_DIR/src/uct/cuda_ipc_safe/.libs

    unset UCX_PREFIX # UCX would warn that it has no such setting.
    export PATH=$CIS_UCX_PREFIX/bin:$PATH
    if (($(ucx_minor "$CIS_UCX_PREFIX") >= 22)); then
        export UCX_PLUGIN_PATH=$modules
    else
        export LD_PRELOAD=${LD_PRELOAD:+$LD_PRELOAD:}$CIS_BUILD_DIR/src/tools/.libs/libucx_cuda_safe_preload.so
    fi
}
