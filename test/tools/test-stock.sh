#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Under ucx-cuda-safe run, cuda_safe is there wherever stock is, and stock carries
# on wherever cuda_safe cannot.
# shellcheck disable=SC2016 # Inner shells expand what is in single quotes.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"

if ! command -v python3 >/dev/null; then
    echo "Python is missing"
    exit 77
fi

libucp=$libdir/libucp.so.0 both="cuda_ipc cuda_safe"
transports=(python3 -B "$CIS_SOURCE_DIR/test/tools/transports.py")

# has EXPECTED [SETTING...]: the IPC transports of a context with UCX's settings.
has() {
    prints "$1" env "${@:2}" "$tool" run ${option:+"$option"} "${transports[@]}" "$libucp" -
}

# in_conf LINE...: prints the setting that makes UCX read these lines.
in_conf() {
    local folder

    folder=$(mktemp -dp "$scratch")
    printf '%s\n' "$@" >"$folder/ucx.conf"
    echo "HOME=$folder"
}

test_case "no list" has "$both"
for list in sm,self,cuda sm,self,cuda_copy,cuda_ipc sm,self,cuda_copy,cuda_safe ^tcp; do
    test_case "UCX_TLS=$list" has "$both" UCX_TLS="$list"
    test_case "$list in ucx.conf" has "$both" "$(in_conf "UCX_TLS=$list")"
done
test_case "UCX_TLS=^cuda_ipc" has cuda_safe UCX_TLS=^cuda_ipc
test_case "^cuda_ipc in ucx.conf" has cuda_safe "$(in_conf UCX_TLS=^cuda_ipc)"
for list in sm,self sm,self,cuda_ipc; do
    test_case "$list in ucx.conf gains cuda_copy" exits 0 "cuda_copy/cuda" \
        env "$(in_conf "UCX_TLS=$list")" "$tool" run ucx_info -p -u t
    test_case "$list in ucx.conf" has "$both" "$(in_conf "UCX_TLS=$list")"
done
off="disabled: the UCX_TLS of a ucx.conf turns it off"
test_case "^cuda in ucx.conf" has "cuda_ipc_safe is $off"$'\nnone' "$(in_conf UCX_TLS=^cuda)"
test_case "^cuda_safe in ucx.conf, but required" exits 125 "$off" \
    env "$(in_conf UCX_TLS=^cuda_safe)" "$tool" run --require "${transports[@]}" "$libucp" -
option=--keep-stock test_case "stock is kept" has "$both"

lists=() expected=()
while read -r list transport; do
    lists+=("TLS=$list") expected+=("$transport")
done <<'END'
self,tcp,cuda                 cuda_ipc cuda_safe
^cuda_safe                    cuda_ipc
self,tcp,cuda_copy,\cuda_ipc  cuda_ipc cuda_safe
all                           cuda_ipc cuda_safe
^cuda                         none
^cuda_copy,cuda_ipc           none
self,tcp                      none
self,tcp,cuda_copy,cuda_safe  cuda_safe
END
test_case "the program's own lists" prints "$(printf '%s\n' "${expected[@]}")" \
    "$tool" run "${transports[@]}" "$libucp" "${lists[@]}"

# excludes LIST REMEDY COMMAND...: a program that leaves IPC out gets one line,
# and fails --require and the doctor.
excludes() {
    local line="disabled: the program sets TLS=${1/^/.}; $2"

    exits 0 "^cuda_ipc_safe is $line"$'[^\n]*\nnone$' "$tool" run "${@:3}" &&
        exits 125 "required, but $line" "$tool" run --require "${@:3}" &&
        exits 1 "UCX_TLS +FAIL +${1/^/.}, set by the program. +fix: $2" "$tool" doctor -- "${@:3}"
}
test_case "the program denies cuda_ipc" excludes ^cuda_ipc "export UCX_TLS=.cuda_ipc" \
    "${transports[@]}" "$libucp" TLS=^cuda_ipc
test_case "the same, by its environment" excludes ^cuda_ipc "export UCX_TLS=.cuda_ipc" \
    env UCX_TLS=^cuda_ipc "${transports[@]}" "$libucp" -
test_case "the remedy works" prints cuda_safe \
    env UCX_TLS=^cuda_ipc "$tool" run --require "${transports[@]}" "$libucp" TLS=^cuda_ipc
test_case "the program leaves cuda_ipc out" excludes tcp,cuda_copy "add cuda_ipc" \
    "${transports[@]}" "$libucp" TLS=tcp,cuda_copy
test_case "without the wrapper, names mean what they say" prints $'cuda_ipc\ncuda_safe\nnone' \
    env LD_PRELOAD="$LD_PRELOAD:$shim" "${transports[@]}" "$libucp" \
    TLS=tcp,cuda TLS=^cuda_ipc TLS=^cuda

# carries_on REASON [SETTING...]: it is said once, and with --require it is fatal.
carries_on() {
    local command=("${transports[@]}" "$libucp" - "TLS=tcp,cuda_copy,cuda_ipc")

    prints "cuda_ipc_safe is disabled: $1"$'\ncuda_ipc\ncuda_ipc' \
        env UCX_LOG_FILE=log "${@:2}" "$tool" run "${command[@]}" &&
        prints "cuda_ipc_safe is required, but disabled: $1"$'\n125' \
            env UCX_LOG_FILE=log "${@:2}" sh -c '"$@"; echo $?' sh "$tool" run --require "${command[@]}"
}
for setting in CACHE=perhaps PEER_TIMEOUT=0 BW=fast BATCH_MAX=0; do
    test_case "a wrong $setting" carries_on "one of its settings is wrong" "UCX_CUDA_IPC_SAFE_$setting"
done
test_case "an excluded module" carries_on "UCX_MODULES excludes cudaipcsafe" UCX_MODULES=^cudaipcsafe
copy_build "$scratch/copy"
damaged=$scratch/copy/src/tools/.libs/../../uct/cuda_ipc_safe/.libs/libuct_cudaipcsafe.so.0
echo damaged >"$damaged"
tool=copy/src/tools/ucx-cuda-safe test_case "a damaged module" carries_on "$damaged: file too short"

# Excluding cuda is not enough: an InfiniBand module would bring it along.
test_case "a UCX without CUDA is left without" exits 125 "has loaded no CUDA support" \
    env UCX_MODULES=cudaipcsafe "$tool" run --require "${transports[@]}" "$libucp" -
option=--require test_case "required, and there" has "$both"
test_case "no GPU is no news" exits 0 "^none$" env CUDA_VISIBLE_DEVICES=-1 UCX_LOG_FILE=log \
    "$tool" run "${transports[@]}" "$libucp" -
test_case "no GPU, but required" exits 125 "required, but disabled: there is no GPU" \
    env CUDA_VISIBLE_DEVICES=-1 UCX_LOG_FILE=log "$tool" run --require "${transports[@]}" "$libucp" -

# takes NAME VALUE [SETTING...]: what UCX then shows for one of our settings.
takes() {
    exits 0 $'\n'"UCX_CUDA_IPC_SAFE_$1=$2"$'\n' env "${@:3}" "$tool" run ucx_info -c
}
test_case "stock's cache" takes CACHE n UCX_CUDA_IPC_CACHE=n
test_case "stock's limit on bytes" takes CACHE_MAX_SIZE 1G UCX_CUDA_IPC_CACHE_MAX_SIZE=1g
test_case "stock's limit on regions" takes CACHE_MAX_REGIONS 7 UCX_CUDA_IPC_CACHE_MAX_REGIONS=7
test_case "stock's MNNVL" takes ENABLE_MNNVL n UCX_CUDA_IPC_ENABLE_MNNVL=n
test_case "stock's get" takes ENABLE_GET_ZCOPY off UCX_CUDA_IPC_ENABLE_GET_ZCOPY=off
test_case "stock's bandwidth" takes BW '500.00MBps' UCX_CUDA_IPC_BW=500MBps
test_case "stock's latency, from ucx.conf" takes LATENCY 2.50us "$(in_conf UCX_CUDA_IPC_LAT=2.5us)"
test_case "stock's overhead" takes OVERHEAD 3.30us UCX_CUDA_IPC_OVERHEAD=3.3us
test_case "ours outranks stock's" takes OVERHEAD 7.00us UCX_CUDA_IPC_OVERHEAD=3.3us \
    "$(in_conf UCX_CUDA_IPC_SAFE_OVERHEAD=7us)"
test_case "stock's other settings earn no warning" has "$both" UCX_CUDA_IPC_MAX_STREAMS=4
test_case "a choice of staging in ucx.conf stands" exits 0 "FRAG_ALLOC_COUNT=host:8,cuda:9" \
    env "$(in_conf UCX_RNDV_FRAG_ALLOC_COUNT=host:8,cuda:9)" "$tool" run ucx_info -c

if ! command -v patchelf >/dev/null; then
    echo "skip two copies of UCX: patchelf is missing"
    end_script
fi

make_wheel
export UCX_MODULE_DIR=$scratch/wheel/ucx
renamed=$scratch/wheel/libucp-12ab.so.0.0.0
test_case "two copies of UCX" prints "$both"$'\n'"$both"$'\ncuda_ipc' \
    "$tool" run "${transports[@]}" "$libucp" - "$renamed" TLS=tcp,cuda TLS=^cuda_safe
test_case "a renamed UCX in the global scope" prints "$both" \
    "$tool" run "${transports[@]}" --global "$renamed" TLS=tcp,cuda
test_case "a private UCX, when another becomes global" prints "$both"$'\n'"$both" \
    "$tool" run "${transports[@]}" "$renamed" - --global "$libucp" --back TLS=tcp,cuda
# Its own modules then bind to the global one, with or without us.
test_case "the same before its first use" exits 0 $'one or more of: [^\n]*tcp\nnone$' \
    "$tool" run "${transports[@]}" "$renamed" --global "$libucp" --back TLS=tcp,cuda
if ((minor >= 22)); then
    # Stock's export can hold the memory. A second one shows that the first has gone.
    [[ $CIS_DRIVER != sim ]] || test_case "a free ends stock's export in the second UCX" \
        exits 0 " cuIpcGetMemHandle=2 " env CUDASIM_REPORT=1 CUDASIM_CALLER=libuct_cuda.so \
        "$tool" run python3 -B "$CIS_SOURCE_DIR/test/tools/pack_twice.py" "$libucp" "$renamed"
    test_case "a UCX that is bound deeply" exits 0 cuda_ipc_safe env NIXL_UCX_DEEPBIND=1 \
        "$tool" run "$CIS_BUILD_DIR/test/tools/late_load" "$libuct" --deepbind
fi

end_script
