#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# NIXL's wheel goes over cuda_safe with nothing but ucx-cuda-safe run.
# .ci/test-clients runs it, with that wheel's python on PATH.
# shellcheck disable=SC2329 # test_case calls the function.
set -euo pipefail
# shellcheck source=test/clients/common.sh
source "$(dirname "$0")/common.sh"

unset UCX_TLS UCX_MEM_BISTRO_GRACE_DURATION
client=(python -B "$CIS_SOURCE_DIR/test/clients/nixl_transfer.py")
faults=("$tool" run -- python -B "$CIS_SOURCE_DIR/test/clients/nixl_faults.py")
bytes=$((4 * 4096 * 4096))
version=$(python -c 'from importlib.metadata import version; print(version("nixl-cu12"))')

# fails_after BYTES ARGUMENT...: cuda_safe carries the reads before each fault,
# and fails those after it. The periodic check must not be what finds it.
fails_after() {
    UCX_CUDA_IPC_SAFE_CHECK_INTERVAL=1000s UCX_CUDA_IPC_SAFE_REPORT=y \
        exits 0 " get_bytes=$1 failed_ops=[1-9] " isolated "${faults[@]}" "${@:2}"
}

# Each of its two writes is then one operation, not one for each block.
writes_by_lists() {
    local output

    output=$(carries "$bytes" "$tool" run -- "${client[@]}") && echo "$output" &&
        [[ $output == *" put_ops=2 "* ]]
}

arena=(unshare --map-root-user --net --mount "$tool" run --
    python -B "$CIS_SOURCE_DIR/test/clients/nixl_arena.py")

# On a busy machine the owner could miss the default wait for the link's proof.
avoids_a_bad_link() {
    CUDASIM_NVLINKS=0 CUDASIM_DROP_READS=0-1 UCX_CUDA_IPC_SAFE_SHORT_TIMEOUT=60s \
        exits 0 "bad_link.*all memory came back" isolated "${arena[@]}" gpu
}

container=(unshare --map-root-user --pid --fork --mount-proc)

explains_equal_pids() {
    UCX_CUDA_IPC_SAFE_REPORT=y exits 0 "equal_pids.*--pid=host.*correctly.* get_bytes=0 " \
        isolated "${container[@]}" "$tool" run -- "${client[@]}" --container
}

test_case "a KV cache, with a restarted peer" carries $bytes "$tool" run -- "${client[@]}"
if [[ $version == 1.5.* ]]; then
    NIXL_UCX_SGL_ENABLE=y test_case "writing by lists" writes_by_lists
    if [[ $CIS_DRIVER == sim ]] && "${arena[@]:0:4}" ip link add type veth 2>/dev/null; then
        CUDASIM_IMEX=1 CUDASIM_CLUSTER=1 test_case "an arena and a death on another node" \
            carries $((200 * 4096)) "${arena[@]}" node
        CUDASIM_IMEX=1 test_case "a link that drops reads" avoids_a_bad_link
    else
        echo "skip another node and a bad link: they need the simulator, namespaces and iproute2"
    fi
    if "${container[@]}" true 2>/dev/null; then
        # The shell stays as PID 1, so the reader has another number than the owner.
        test_case "plain memory between containers" carries $((bytes / 2)) "${container[@]}" \
            sh -c '"$@"; exit' sh "$tool" run -- "${client[@]}" --container
        test_case "containers with equal PID numbers" explains_equal_pids
    else
        echo "skip containers: no PID namespace is permitted"
    fi
fi
test_case "a cache in host memory" carries $bytes "$tool" run -- "${client[@]}" --host
test_case "caches in exportable pools" carries $bytes "$tool" run -- "${client[@]}" --pool
test_case "beside another UCX" carries $bytes "$tool" run -- "${client[@]}" "$libdir/libucp.so.0"
test_case "a handshake with a paused owner" carries $((bytes / 4)) "${faults[@]}" paused
if [[ $CIS_DRIVER == sim ]]; then
    test_case "a handshake whose open is refused once" carries $((bytes / 4)) "${faults[@]}" refused
fi
# NIXL 0.9 runs without error handling here.
if [[ $version != 0.* ]]; then
    test_case "a killed peer is a remote disconnect" fails_after $((bytes / 2)) killed
    test_case "a reset, in the second of two UCXs" fails_after $((bytes / 4)) reset "$libdir/libucp.so.0"
    test_case "a free, in the second of two UCXs" fails_after $((bytes / 4)) freed "$libdir/libucp.so.0"
fi
test_case "the doctor checks its UCX" exits 0 "ucx +ok [^:]*nixl_cu12.libs/libucp-.*vmm +ok" \
    isolated "$tool" doctor -- "${client[@]}"
test_case "installing alone changes nothing" fails_with "cuda_safe carried 0 of" \
    carries $bytes "${client[@]}"

end_script
