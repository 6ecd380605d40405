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
test_case "two formats" exits 2 "not both" "$tool" status --json --prometheus
test_case "a wrong process id" exits 2 "'12x' is not a process id" "$tool" status 12x

# The client's name has a quote, a backslash, a line break, an escape, UTF-8
# and a byte that is not.
name=$'a"\\\n\e\xc3\xa9\xff'
ln -s "$(type -P ucx_perftest)" "$name"
perftest=(-m cuda -t ucp_put_bw -s 65536 -n 2000000000 -w 0)
server='' client=''
trap 'kill -s KILL $server $client; rm -rf "$scratch"' EXIT

# start_pair PORT TEXT: returns once the client's status has that text.
start_pair() {
    "$tool" run ucx_perftest "${perftest[@]}" -p "$1" >server.log 2>&1 &
    server=$!
    until is_listening "$1"; do
        kill -0 $server
        sleep 0.02
    done
    "$tool" run "./$name" "${perftest[@]}" -p "$1" 127.0.0.1 >client.log 2>&1 &
    client=$!
    until [[ $("$tool" status $client) == *$2* ]]; do
        kill -0 $client
        sleep 0.05
    done
}
start_pair 20000 put_bytes

test_case "both processes" exits 0 "$server ucx_perftest.*total of 2 processes.* put_bytes +[1-9]" \
    "$tool" status
test_case "the total is their sum" holds "len(processes) == 2 and total['put_ops'] > 0 and all(
    value == sum(one['counters'][name] for one in processes) for name, value in total.items())"
test_case "one process" holds \
    "[one['pid'] for one in processes] == [$server] and total['put_ops'] == 0" $server

test_case "a peer" exits 0 "peer $server ucx_perftest: put [1-9][0-9]*, got 0, mapped [1-9][0-9]* bytes$" \
    "$tool" status $client
test_case "a peer, as JSON" holds "[(peer['pid'], peer['command'], peer['mapped_bytes'], peer['last_fallback'])
    for peer in processes[0]['peers']] == [($server, 'ucx_perftest', total['mapped_bytes'], None)]" $client
test_case "a name as text" exits 0 "^$client "'a"\\\\x0a\\x1bé\\xff'$'\n' "$tool" status $client
test_case "a name in JSON" holds "processes[0]['command'] == 'a\"\\\\\\n\\x1b\\xe9\\xff'" $client

# scrapes PATTERN...: promtool accepts the metrics and their names, and each
# pattern matches a line.
scrapes() {
    local pattern

    "$tool" status --prometheus >scraped && promtool check metrics <scraped || return
    for pattern; do
        grep -E "^ucx_cuda_safe_$pattern$" scraped || { cat scraped && return 1; }
    done
}
if command -v promtool >/dev/null; then
    labels='\{id="[0-9a-f]{16}",pid="'$client'",command="a\\"\\\\\\n�é�"'
    test_case "Prometheus" scrapes "up$labels} 1" "put_bytes_total$labels} [1-9][0-9]*" \
        "mapped_bytes$labels} [1-9][0-9]*" "free_wait_seconds_total$labels} 0.000000" \
        "peer_put_bytes_total$labels,peer_id=.*,peer_pid=\"$server\",peer_command=\"ucx_perftest\"} [1-9][0-9]*" \
        "fallbacks_total$labels,reason=\"stale_key\"} 0"
else
    echo "skip Prometheus: promtool is missing"
fi

apart=(unshare --pid --fork --mount-proc)
if "${apart[@]}" true 2>/dev/null; then
    test_case "from a sidecar" exits 0 \
        "$server ucx_perftest .in another PID namespace.*total of 2 processes" "${apart[@]}" "$tool" status
    test_case "one process from a sidecar" exits 0 "^$client a.*peer $server ucx_perftest" \
        "${apart[@]}" "$tool" status $client
else
    echo "skip from a sidecar: no PID namespace is permitted"
fi

LD_PRELOAD=$LD_PRELOAD:$CIS_BUILD_DIR/test/tools/.libs/own_credentials.so \
    test_case "where the kernel names no peer" exits 0 "$server ucx_perftest.*total of 2 processes" \
    "$tool" status

cp "$tool" .
chmod a+rx . ucx-cuda-safe
stranger=(env -u LD_PRELOAD setpriv --reuid=65534 --regid=65534 --clear-groups)
if "${stranger[@]}" ./ucx-cuda-safe --version >/dev/null 2>&1; then
    test_case "another user sees nothing" exits 0 "^No process" "${stranger[@]}" ./ucx-cuda-safe status
else
    echo "skip another user: it needs root"
fi

kill -s STOP $client
while grep -qP '^State:\t[^T]' /proc/$client/task/*/status; do
    sleep 0.02
done
test_case "a stopped process" exits 1 "$client a[^ ]*: no answer" "$tool" status
! command -v promtool >/dev/null || test_case "a stopped one for Prometheus" scrapes "up$labels} 0"

if [[ $CIS_DRIVER == sim ]]; then
    kill -s KILL $server $client
    wait
    CUDASIM_FAIL=cuIpcOpenMemHandle:1:1:201 start_pair 20001 "last fallback"
    test_case "a peer's last fallback" exits 0 "peer $server .*mapped 0 bytes; last fallback open_refused$" \
        "$tool" status $client
    ! command -v promtool >/dev/null || test_case "the same for Prometheus" scrapes \
        "peer_last_fallback_info.*peer_pid=\"$server\".*reason=\"open_refused\"} 1"
fi

end_script
