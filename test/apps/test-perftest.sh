#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Unmodified ucx_perftest, in two processes, moves CUDA memory over cuda_safe.
set -euo pipefail
# shellcheck source=test/apps/launch.sh
source "$(dirname "$0")/launch.sh"
start_script

for test in tag_bw tag_lat ucp_put_bw ucp_get ucp_am_bw; do
    test_case "$test" check_perftest "$test" 1048576 50
done

test_case "put_bw over UCT" check_perftest put_bw 1048576 50 \
    -x cuda_safe -d cuda -D zcopy
test_case "small puts" check_perftest ucp_put_bw 8192 2000
test_case "tag_bw, sleeping" check_perftest tag_bw 1048576 50 -I -E sleep

UCX_POSIX_ERROR_HANDLING=y \
    test_case "tag_bw with error handling" check_perftest tag_bw 1048576 50 -e

UCX_TLS=self,posix,cuda_copy \
    test_case "another route is noticed" fails_with "carried 0 of" \
    check_perftest tag_bw 1048576 5

end_script
