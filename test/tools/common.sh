# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What the tests of ucx-cuda-safe share. Each starts as a new user would, with
# nothing that loads the module, in an empty home and working directory.
# CIS_INSTALLED names a prefix to take the command from, instead of the build.

# shellcheck source=contrib/lib/common.sh
source "$CIS_SOURCE_DIR/contrib/lib/common.sh"
# shellcheck source=test/apps/launch.sh
source "$CIS_SOURCE_DIR/test/apps/launch.sh"

UCX_TLS=self,sm,cuda start_script
export UCX_NET_DEVICES=lo
unset UCX_TLS UCX_PLUGIN_PATH

tools=$CIS_BUILD_DIR/src/tools
# shellcheck disable=SC2034 # For the scripts.
tool=$tools/ucx-cuda-safe module_dir=$CIS_BUILD_DIR/src/uct/cuda_ipc_safe/.libs
shim=$tools/.libs/libucx_cuda_safe_preload.so
# shellcheck disable=SC2034
minor=$(ucx_minor "$CIS_UCX_PREFIX")
LD_PRELOAD=${LD_PRELOAD:-}
export LD_PRELOAD=${LD_PRELOAD/$shim/}

# shellcheck disable=SC2034
if [[ -n ${CIS_INSTALLED:-} ]]; then
    tool=$CIS_INSTALLED/bin/ucx-cuda-safe
    shim=$CIS_INSTALLED/lib/ucx-cuda-safe/${shim##*/}
fi

libuct=$(compgen -G "$CIS_UCX_PREFIX/lib*/libuct.so.0" ||
    compgen -G "$CIS_UCX_PREFIX/lib/*/libuct.so.0")
libuct=${libuct%%$'\n'*} libdir=${libuct%/*}
# The build may have been configured with another.
export CIS_PROBE_UCP=$libdir/libucp.so.0

scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit
export HOME=$scratch

# prints TEXT COMMAND...: it succeeds, and writes that to stdout and stderr.
prints() {
    local output

    output=$("${@:2}" 2>&1) && [[ $output == "$1" ]] && return
    printf 'expected: %s\nbut got:  %s\n' "$1" "$output"
    return 1
}

# exits STATUS PATTERN COMMAND...: its output matches an extended regex.
exits() {
    local output status=0

    output=$("${@:3}" 2>&1) || status=$?
    ((status == $1)) && [[ $output =~ $2 ]] && return
    printf 'expected status %d and /%s/, but got %d and:\n%s\n' \
        "$1" "$2" "$status" "$output"
    return 1
}

# copy_build DIR: the command and all that it needs, laid out as in the build.
copy_build() {
    mkdir -p "$1"
    (cd "$CIS_BUILD_DIR" && cp -L --parents src/tools/ucx-cuda-safe{,-probe} \
        src/tools/.libs/libucx_cuda_safe_{preload,probe}.so \
        src/uct/cuda_ipc_safe/.libs/libuct_cudaipcsafe.so.0 "$1")
}

# A second UCX in wheel/, as in a Python wheel: every library has another name.
make_wheel() {
    local name file renames=()

    mkdir -p wheel/ucx
    for name in libuc{m,s,t,p}; do
        file=wheel/$name-12ab.so.0.0.0
        patchelf --set-soname "${file#*/}" --output "$file" "$libdir/$name.so.0"
        patchelf --set-rpath "$scratch/wheel:$libdir" "$file"
        ((${#renames[@]} == 0)) || patchelf "${renames[@]}" "$file"
        renames+=(--replace-needed "$name.so.0" "${file#*/}")
    done
    for name in libuc{m,t}_cuda; do
        patchelf "${renames[@]}" --output "wheel/ucx/$name.so.0.0.0" "$libdir/ucx/$name.so.0"
        patchelf --set-soname "$name-12ab.so" "wheel/ucx/$name.so.0.0.0"
    done
}

# Runs a command as on a login node. Only the simulator can be taken away.
without_driver() {
    env -u LD_LIBRARY_PATH -u LD_PRELOAD "$@"
}
