#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# ucx-cuda-safe status shows the counters of a transfer that is still running.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail

# In a network namespace of its own, it meets no other test's processes.
if [[ ${1:-} != --inside ]]; then
    if ! command -v python3 >/dev/null || ! "$CIS_BUILD_DIR/test/apps/loopback_only" true; then
        echo "it needs Python and a network namespace"
        exit 77
    fi
    exec "$CIS_BUILD_DIR/test/apps/loopback_only" bash "$0" --inside
fi

# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"

# holds EXPRESSION [ARGUMENT...]: in Python, of the JSON's processes and total.
holds() {
    { "$tool" status --json "${@:2}" || true; } | python3 -c "
import json, sys
found = json.load(sys.stdin)
processes, total = found['processes'], found['total']
assert $1, found"
}

test_case "no process" exits 0 "^No process" "$tool" status
test_case "no process, as JSON" holds "processes == [] and total == {}"
test_case "not that process" exits 1 "^No such process" "$tool" status $$
test_case "a wrong process id" exits 2 "'12x' is not a process id" "$tool" status 12x

perftest=("$tool" run ucx_perftest -m cuda -t ucp_put_bw -s 65536 -n 2000000000 -w 0 -p 20000)
"${perftest[@]}" >server.log 2>&1 &
server=$! client=
trap 'kill -s KILL $server $client; rm -rf "$scratch"' EXIT
until is_listening 20000; do
    kill -0 $server
    sleep 0.02
done
"${perftest[@]}" 127.0.0.1 >client.log 2>&1 &
client=$!
until [[ $("$tool" status $client) == *put_bytes* ]]; do
    kill -0 $client
    sleep 0.05
done

test_case "both processes" exits 0 "$server ucx_perftest.*total of 2 processes.* put_bytes +[1-9]" \
    "$tool" status
test_case "the total is their sum" holds "len(processes) == 2 and total['put_ops'] > 0 and all(
    value == sum(one['counters'][name] for one in processes) for name, value in total.items())"
test_case "one process" holds \
    "[one['pid'] for one in processes] == [$server] and total['put_ops'] == 0" $server

apart=(unshare --pid --fork)
if "${apart[@]}" true 2>/dev/null; then
    test_case "from another PID namespace" exits 0 "total of 2 processes" "${apart[@]}" "$tool" status
else
    echo "skip from another PID namespace: none is permitted"
fi

cp "$tool" .
chmod a+rx . ucx-cuda-safe
stranger=(env -u LD_PRELOAD setpriv --reuid=65534 --regid=65534 --clear-groups)
if "${stranger[@]}" ./ucx-cuda-safe --version >/dev/null 2>&1; then
    test_case "another user sees nothing" exits 0 "^No process" "${stranger[@]}" ./ucx-cuda-safe status
else
    echo "skip another user: it needs root"
fi

kill -s STOP $client
until [[ $(cat /proc/$client/task/*/stat | cut -d' ' -f3 | sort -u) == T ]]; do
    sleep 0.02
done
test_case "a stopped process" exits 1 "$client ucx_perftest: no answer" "$tool" status

end_script
