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
bytes=$((4 * 4096 * 4096))

# Each of its two writes is then one operation, not one for each block.
writes_by_lists() {
    local output

    output=$(carries "$bytes" "$tool" run -- "${client[@]}") && echo "$output" &&
        [[ $output == *" put_ops=2 "* ]]
}

test_case "a KV cache, with a restarted peer" carries $bytes "$tool" run -- "${client[@]}"
if [[ $(python -c 'from importlib.metadata import version; print(version("nixl-cu12"))') == 1.5.* ]]; then
    NIXL_UCX_SGL_ENABLE=y test_case "writing by lists" writes_by_lists
fi
test_case "a cache in host memory" carries $bytes "$tool" run -- "${client[@]}" --host
test_case "caches in exportable pools" carries $bytes "$tool" run -- "${client[@]}" --pool
test_case "beside another UCX" carries $bytes "$tool" run -- "${client[@]}" "$libdir/libucp.so.0"
test_case "the doctor checks its UCX" exits 0 "ucx +ok [^:]*nixl_cu12.libs/libucp-.*vmm +ok" \
    isolated "$tool" doctor -- "${client[@]}"
test_case "installing alone changes nothing" fails_with "cuda_safe carried 0 of" \
    carries $bytes "${client[@]}"

end_script
