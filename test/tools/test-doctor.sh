#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# ucx-cuda-safe doctor passes a healthy node, and finds each fault that we make.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"

export UCX_TLS=self,posix,cuda
any=$'[^\n]*'

# finds STATUS CHECK VERDICT DETAIL FIX [SETTING...]
finds() {
    exits "$1" $'(^|\n)'"$2 +$3 $any$4$any"$'\n'" +fix: $any$5" \
        env "${@:6}" "$tool" doctor ${option:+"$option"}
}

# Where the simulator counts, its own figures must bear the doctor out.
healthy() {
    local output kind

    output=$(CUDASIM_REPORT=1 "$tool" doctor --verbose 2>&1) || { echo "$output" && return 1; }
    grep -v '^cudasim' <<<"$output"
    for kind in plain vmm pool $( ((minor < 20)) || echo host); do
        grep -q "^$kind  *ok .* over cuda_safe" <<<"$output" || return
    done
    grep -q '^managed  *ok .* staged' <<<"$output" || return
    grep -q '^hooks  *ok' <<<"$output" || return
    [[ $CIS_DRIVER != sim ]] || grep -q '^nodes  *skip .*no NVLink fabric' <<<"$output" || return
    [[ $CIS_DRIVER != sim ]] ||
        (($(report_total cudasim bytes_imported "$output") == (3 * 2 + 4 + 2 * (minor >= 20)) * 4 << 20))
}
if ((minor < 18)); then
    test_case "old UCX and VMM" finds 0 vmm warn "for host memory" "1.18 or later"
    test_case "old UCX and pools" finds 0 pool warn "for managed memory" "1.18 or later"
else
    UCX_CUDA_COPY_ASYNC_MEM_TYPE=cuda test_case "pools that UCX calls cuda" healthy
    if ((minor < 20)); then
        test_case "pools need a setting" finds 0 pool warn "over cuda_safe" ASYNC_MEM_TYPE=cuda
    else
        test_case "a healthy node" healthy
    fi
    test_case "no channel" finds 1 vmm FAIL "not over cuda_safe" "UCX_CUDA_IPC_SAFE_CHANNEL=y" \
        UCX_CUDA_IPC_SAFE_CHANNEL=n
fi

test_case "UCX_TLS" finds 1 UCX_TLS FAIL .cuda_copy "take cuda_copy out" UCX_TLS=^cuda_copy
test_case "no transport for messages" finds 1 plain FAIL "cannot connect" "such as sm" UCX_TLS=cuda
test_case "a wrong setting" finds 1 module FAIL "CACHE_MAX_SIZE.*lots" "correct it" \
    UCX_CUDA_IPC_SAFE_CACHE_MAX_SIZE=lots
test_case "a value out of range" finds 1 module FAIL "BATCH_MAX must be" "correct it" \
    UCX_CUDA_IPC_SAFE_BATCH_MAX=0
test_case "stock's settings" finds 0 stock warn "ignores UCX_CUDA_IPC_MAX_POLL=8" UCX_CUDA_IPC_SAFE_ \
    UCX_CUDA_IPC_CACHE=n UCX_CUDA_IPC_MAX_POLL=8
mkdir site
echo UCX_TLS=^cuda >site/ucx.conf
test_case "UCX_TLS in ucx.conf" finds 1 UCX_TLS FAIL .cuda "take cuda out" -u UCX_TLS UCX_CONFIG_DIR=site
test_case "the channel is off" exits $((minor >= 18)) "channel +warn +off: freed" \
    env UCX_CUDA_IPC_SAFE_CHANNEL=n "$tool" doctor
test_case "the channel's directory is missing" exits 0 "channel +warn .*No such file" \
    env UCX_CUDA_IPC_SAFE_CHANNEL_DIR="$scratch/none" "$tool" doctor
test_case "another route" finds 1 plain FAIL "not over cuda_safe" UCX_SHM_DEVICES \
    UCX_SHM_DEVICES=memory
test_case "UCP's older protocols" exits 0 "links +ok" env UCX_PROTO_ENABLE=n "$tool" doctor
test_case "no hooks" finds 0 hooks warn "turns hooks off" UCX_MEM_CUDA_HOOK_MODE \
    UCX_MEM_CUDA_HOOK_MODE=none
for call in cuCtxDestroy cuMemAllocManaged; do
    [[ $CIS_DRIVER == sim && $(uname -m) == x86_64 ]] || break
    test_case "UCX cannot patch $call" finds 0 hooks warn "cannot hook this driver's cu" "newer UCX" \
        CIS_UNHOOKABLE=$call LD_PRELOAD="$CIS_BUILD_DIR/test/tools/.libs/unhookable.so:$LD_PRELOAD"
done
test_case "no GPU" finds 1 gpus FAIL none CUDA_VISIBLE_DEVICES CUDA_VISIBLE_DEVICES=-1
test_case "no CUDA in UCX" finds 1 ucx FAIL "without cuda_copy" with-cuda UCX_MODULES=cma
test_case "another UCX" finds 1 ucx FAIL "1.9.7.* knows 1.16 to 1.23" "those series" \
    LD_PRELOAD="$CIS_BUILD_DIR/test/tools/.libs/other_version.so:$LD_PRELOAD"
test_case "wrong bytes" finds 1 plain FAIL "wrong bytes" "do not use" \
    LD_PRELOAD="$CIS_BUILD_DIR/test/tools/.libs/short_send.so:$LD_PRELOAD"
while read -r allocator settings; do
    # shellcheck disable=SC2086 # There may be two settings.
    test_case "$settings" finds 0 allocators warn "staged.*$allocator" "" $settings
done <<'END'
cudaMallocAsync    PYTORCH_ALLOC_CONF=max_split_size_mb:64,backend:cudaMallocAsync
segments.*JAX      PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC=0 XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async
END
test_case "an allocator that the command chooses" exits 0 "allocators +warn ${any}cudaMallocAsync" \
    "$tool" doctor -- env PYTORCH_CUDA_ALLOC_CONF="backend: cudaMallocAsync" ucx_info -d
test_case "expandable segments go direct" exits 0 "allocators +ok" \
    env PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True "$tool" doctor

# on_gpus COUNT COMMAND...
on_gpus() {
    CUDASIM_DEVICES=$1 CUDASIM_WORLD=$(mktemp -dp "$CUDASIM_WORLD") "${@:2}"
}

links_as_json() {
    "$tool" doctor --json >found.json && return 1
    python3 - <<'EOF'
import json
links = json.load(open("found.json"))["checks"][-1]["links"]
assert {(link["by"], link["to"]): (link["put"], link["get"]) for link in links} == {
    (0, 1): ("ok", "ok"), (1, 0): ("ok", "ok"),
    (0, 2): ("staged", "staged"), (2, 0): ("staged", "staged"),
    (1, 2): ("ok", "lost"), (2, 1): ("ok", "lost")}, links
EOF
}

if [[ $CIS_DRIVER == sim ]]; then
    CUDASIM_DROP_WRITES=0-1 test_case "a machine that loses every put" on_gpus 2 exits 1 \
        "plain +ok.*host +FAIL.*links +FAIL +2 of 4 .*IOMMU.*by GPU 0 +- +lost/ok.*by GPU 1 +lost/ok +-" "$tool" doctor
    CUDASIM_DROP_READS=1-2 CUDASIM_NO_PEERS=0-2 test_case "every pair" on_gpus 3 links_as_json
    CUDASIM_NVLINKS=0 CUDASIM_DROP_READS=0-1 test_case "a bad link is avoided" on_gpus 2 exits 1 \
        "plain +FAIL.*bad_link.*vmm +FAIL.*bad_link.*managed.*links +FAIL +4 of 4 .*IOMMU.* bad/bad" \
        "$tool" doctor
    test_case "progress on a terminal" on_gpus 3 exits 0 "GPU 1 and GPU 2 .pair 3 of 3.*links +ok" \
        python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' "$tool" doctor
    test_case "one GPU" on_gpus 1 exits 0 "plain +ok $any GPU 0 and GPU 0.*by GPU 0 +ok/ok" \
        "$tool" doctor
    test_case "no driver" finds 1 driver FAIL libcuda.so.1 "GPU node" \
        -u LD_LIBRARY_PATH -u LD_PRELOAD
    test_case "no peer access" finds 1 plain FAIL "not over cuda_safe" "topo -p2p" \
        CUDASIM_NO_PEERS=all
    test_case "a refused handle" finds 1 plain FAIL "not over cuda_safe" "PID namespace" \
        CUDASIM_FAIL=cuIpcOpenMemHandle:1:1:201
    test_case "a full GPU" finds 1 vmm FAIL OUT_OF_MEMORY nvidia-smi CUDASIM_FAIL=cuMemCreate:2:1:2
fi

if [[ $CIS_DRIVER == sim ]] && ((minor >= 18)); then
    rack=(CUDASIM_CLUSTER=1 CUDASIM_IMEX=1)
    test_case "a node of a fabric" exits 0 "nodes +ok +fabric [0-9a-f]{16}; .*over cuda_safe" \
        env "${rack[@]}" "$tool" doctor
    test_case "no IMEX channel" finds 0 nodes warn NOT_PERMITTED imex-channels CUDASIM_CLUSTER=1
    test_case "no table of chunks" finds 0 nodes warn "not over cuda_safe" hooks \
        "${rack[@]}" UCX_MEM_CUDA_HOOK_MODE=none
    test_case "no keepalive" finds 0 nodes warn "stays occupied" UCX_KEEPALIVE_INTERVAL \
        "${rack[@]}" UCX_KEEPALIVE_INTERVAL=inf
fi

if unshare --map-root-user --pid --fork --mount-proc true 2>/dev/null; then
    test_case "a container" finds 1 namespaces warn "a container's" "other containers" \
        UCX_TLS=^cuda unshare --map-root-user --pid --fork --mount-proc
else
    echo "skip a container: no PID namespace is permitted"
fi

json_is_right() {
    UCX_TLS=$'^cuda,"\\\t\xff' "$tool" doctor --json >found.json 2>/dev/null && return 1
    python3 - <<'EOF'
import json
found = json.load(open("found.json"))
checks = {check["name"]: check for check in found["checks"]}
assert found["ok"] is False and len(checks) == 18
assert checks["UCX_TLS"]["detail"] == '^cuda,"\\\t\xff' and checks["UCX_TLS"]["fix"]
assert [checks[name]["status"] for name in ("module", "UCX_TLS", "pool")] == ["ok", "fail", "skip"]
EOF
}
if command -v python3 >/dev/null; then
    test_case "JSON" json_is_right
else
    echo "skip JSON: Python is missing"
fi

test_case "a command without UCX" exits 1 "command +FAIL +it ended with status 3" \
    "$tool" doctor -- sh -c 'exit 3'
test_case "a command that idles" exits 1 "command +FAIL +it used no UCX within 1 s" \
    "$tool" doctor --timeout=1 -- sleep 200
test_case "a command's own settings" exits 1 "command +ok.*UCX_TLS +FAIL +.cuda_copy" \
    "$tool" doctor -- sh -c 'UCX_TLS=^cuda_copy ucx_info -d; sleep 200'
if command -v patchelf >/dev/null; then
    make_wheel
    test_case "a command's own UCX" exits 0 "ucx +ok $any/wheel/libucp-12ab.*plain +ok" \
        env UCX_MODULE_DIR="$scratch/wheel/ucx" "$tool" doctor -- \
        python3 -B "$CIS_SOURCE_DIR/test/tools/transports.py" "$scratch"/wheel/libucp-* -
else
    echo "skip a command's own UCX: patchelf is missing"
fi

copy_build "$scratch/copy"
tool=copy/src/tools/ucx-cuda-safe
echo damaged >copy/src/uct/cuda_ipc_safe/.libs/libuct_cudaipcsafe.so.0
# In the GPU bundle the run path is relative, and so misses UCX from the copy.
LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$CIS_UCX_PREFIX/lib \
    test_case "a damaged module" finds 1 module FAIL "too short" "install it again"

printf '#!/bin/sh\necho last words; kill -KILL $$\n' >"$tool-probe"
test_case "a crash" finds 1 ucx FAIL "crashed .Killed.: last words" --verbose
printf '#!/bin/sh\nexec sleep 200\n' >"$tool-probe"
option=--timeout=1 test_case "a hang" finds 1 ucx FAIL "no answer in 1 s" --verbose

end_script
