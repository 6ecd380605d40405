#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# One installation carries ucx_perftest, and the doctor's checked transfers, on
# the UCX in CIS_UCX_PREFIX. CI runs it on each series; the
# oldest and the newest also run the comparison.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/clients/common.sh
source "$(dirname "$0")/common.sh"

test_case "it is UCX 1.$minor" exits 0 "Library version: 1\.$minor\." ucx_info -v
test_case "the doctor" exits 0 "ucx +ok +1\.$minor\..*plain +ok" "$tool" doctor -- ucx_info -d

if [[ $minor == 16 || $minor == 23 ]]; then
    test_case "compare" exits 0 "UCX 1\.$minor\." "$tool" compare --quick -- ucx_info -d
fi

eval "$("$tool" env --require)"
for test in tag_bw ucp_put_bw ucp_get; do
    test_case "$test" check_perftest "$test" 1048576 20
done

end_script
