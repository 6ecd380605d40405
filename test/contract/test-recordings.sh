#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# The simulator answers as the real drivers in recordings/ did.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/apps/launch.sh
source "$(dirname "$0")/../apps/launch.sh"
start_script
if [[ $CIS_DRIVER != sim || -n ${CUDASIM_HIDE:-} || ! -x $CIS_BUILD_DIR/test/contract/test_contract ]]; then
    echo "needs the simulated driver and the contract suite"
    exit 77
fi

here=$CIS_SOURCE_DIR/test/contract
changed=$(mktemp)
trap 'rm -f "$changed"' EXIT

holds() {
    python3 -B "$here/recordings.py" "$@"
}

# differs TEXT SED-SCRIPT: a recording with that change is not agreed with.
differs() {
    sed "$2" "$here"/recordings/575.57.08-no-device.jsonl >"$changed"
    fails_with "$1" holds "$changed"
}

# What a GPU would record if its close blocked the other threads.
blocking_close_differs() {
    : >"$changed"
    CUDASIM_CLOSE_BLOCKS=1 CIS_OBSERVATIONS=$changed "$CIS_BUILD_DIR/test/contract/test_contract" \
        --gtest_filter='*CloseBesideAKernel/plain' >/dev/null &&
        CUDASIM_CLOSE_BLOCKS=1 holds "$changed" &&
        fails_with "another thread's launch" holds "$changed"
}

test_case "every recording" holds "$here"/recordings/*.jsonl
test_case "another driver's answer is noticed" differs "lookup above" 's/"cuda": 12090/"cuda": 13020/'
test_case "an unanswered question is noticed" differs "simulator nothing" 's/UCM sees/UCM saw/'
test_case "an empty file is noticed" differs "no answers" d
test_case "a close that blocks is noticed" blocking_close_differs

end_script
