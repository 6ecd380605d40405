#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# bench/run works from end to end, and each of its checks can fail.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/apps/launch.sh
source "$(dirname "$0")/../apps/launch.sh"
start_script
if ! command -v python3 >/dev/null; then
    echo "the benchmark needs python3"
    exit 77
fi

results=$(mktemp -d)
trap 'rm -rf "$results"' EXIT

# bench MODE [ARGUMENT...]
bench() {
    "$CIS_SOURCE_DIR/bench/run" "$1" --quick --output "$results" "${@:2}"
}

# prints TEXT COMMAND...
prints() {
    local output

    output=$("${@:2}" 2>&1) && echo "$output" && [[ $output == *"$1"* ]]
}

writes_every_group() {
    bench timed '^latency' &&
        prints "No verdict on speed" bench timed --append '^(?!latency)' && python3 - "$results" <<'END'
import json, sys, xml.dom.minidom

found = json.load(open(sys.argv[1] + "/timed.json"))
assert found["ok"] and not found["targets"]
assert {row["name"].split()[0] for row in found["speed"]} == {
    "latency", "bandwidth", "scattered", "threads", "first-touch", "cached",
    "overlap", "perftest"}
assert all(row["undecided"] for row in found["speed"])  # It had one turn.
assert all(row["kernel"]["median"] for row in found["speed"] if "scattered" in row["name"])
plot = xml.dom.minidom.parse(sys.argv[1] + "/timed.svg").toxml()
assert all(row["name"] in plot for row in found["speed"])
assert "tag: microseconds per operation" in plot
END
}

# Unpacking a key takes the process lock, which put and get must not.
sees_the_lock() {
    bench host "^keys" || return
    python3 - "$results" <<'END'
import json, sys

found = json.load(open(sys.argv[1] + "/host.json"))["figures"]["keys, pack, unpack and release"]
assert found["cuda_safe"]["locks"] >= 1
assert found["cuda_ipc"]["allocations"] >= 1
END
}

test_case "verdicts and profiles" env PYTHONPATH="$CIS_SOURCE_DIR/bench/lib" \
    python3 -B "$CIS_SOURCE_DIR/test/bench/test_judging.py"
test_case "quick run" writes_every_group
test_case "protocols" prints cuda_safe/cuda bench protocols
LD_PRELOAD=$CIS_BUILD_DIR/test/tools/.libs/broken_stock.so:${LD_PRELOAD:-} \
    test_case "misplaced data is noticed" fails_with "wrong data" bench timed "bandwidth put 64"

if [[ $CIS_DRIVER == sim ]]; then
    CUDASIM_FAIL=cuIpcOpenMemHandle:1:1:1 test_case "a fallback is noticed" \
        fails_with "wrong route" bench timed "latency tag"
    CUDASIM_FAIL=cuIpcOpenMemHandle:1:1:1 test_case "also in ucx_perftest" \
        fails_with "wrong route" bench timed "perftest tag_bw"
    test_case "but only then" bench timed "perftest tag_bw"
    CUDASIM_BAD_JIT=1 test_case "copies do not pass for the kernel" \
        prints "copies stood in for the kernel" bench timed "scattered get"
fi

if [[ $CIS_DRIVER != sim ]]; then
    echo "skip host work: it needs no GPU"
elif command -v valgrind >/dev/null; then
    test_case "host work" prints " 0 missed" bench host "^tag"
    test_case "locks and allocations are seen" sees_the_lock
    UCX_CUDA_IPC_SAFE_GATHER=n test_case "a missed target is noticed" \
        fails_with MISSED bench host "^put.*random"
else
    echo "skip host work: valgrind is missing"
fi

end_script
