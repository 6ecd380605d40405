#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Real PyTorch, NIXL and Ray go over cuda_safe. CI's stage "programs" runs this,
# with their python on PATH.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/clients/common.sh
source "$(dirname "$0")/common.sh"

unset UCX_TLS UCX_MEM_BISTRO_GRACE_DURATION
examples=$CIS_SOURCE_DIR/examples
lifetimes=(python "$CIS_SOURCE_DIR/test/clients/nixl_lifetimes.py")
bytes=$((64 << 20)) blocks=1024

# moves_cache EXPANDABLE KERNEL: the plugin carries the example's blocks, at
# least two to a submission, and by its kernel only if that is on.
moves_cache() {
    local output batches launches

    output=$(PYTORCH_CUDA_ALLOC_CONF=expandable_segments:$1 UCX_CUDA_IPC_SAFE_KERNEL=$2 \
        carries "$bytes" "$tool" run --require -- python "$examples/kv_cache.py") ||
        { echo "$output" && return 1; }
    echo "$output"
    batches=$(report_total cuda_safe batches "$output")
    launches=$(report_total cuda_safe kernel_launches "$output")
    [[ $output == *"held after the kill: 0 MiB"* ]] && ((batches * 2 <= blocks)) &&
        if [[ $2 == y ]]; then ((launches > 0)); else ((launches == 0)); fi
}

# A simulated card's size is fixed by the first process of its world.
on_80_gb() {
    if [[ -n ${CUDASIM_WORLD:-} ]]; then
        mkdir "$CUDASIM_WORLD/$1$2"
        local -x CUDASIM_WORLD=$CUDASIM_WORLD/$1$2 CUDASIM_CAPACITY=80G
    fi
    moves_cache "$@"
}

test_case "the caching allocator, by the kernel" moves_cache False y
test_case "expandable segments of an 80 GB card, in batches" on_80_gb True n
test_case "expandable segments of an 80 GB card, by the kernel" on_80_gb True y

for mode in kept renewed; do
    UCX_TLS=^cuda_ipc test_case "sleep and wake, with the registration $mode" \
        carries "$bytes" "$tool" run --require -- "${lifetimes[@]}" $mode
done
test_case "a registration and a free for each object" \
    carries "$bytes" "$tool" run --require -- "${lifetimes[@]}" objects

if ! "$apps_dir/loopback_only" true; then
    echo "skip a Ray job: no network namespace is permitted"
else
    test_case "a Ray job, on a cluster that is already running" \
        exits 0 "all correct.*GPU: 0 MiB.*cuda_safe read $((128 << 20)) bytes, 0 fallbacks" \
        isolated "$CIS_SOURCE_DIR/test/clients/on_ray.sh" python "$examples/ray_job.py"
fi

end_script
