#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# contrib/sim is transparent to its command, cleans up, and fails on misuse.
# shellcheck disable=SC2016,SC2329 # Inner shells expand; test_case calls.
set -euo pipefail
# shellcheck source=test/apps/launch.sh
source "$(dirname "$0")/../apps/launch.sh"

sim=$CIS_SOURCE_DIR/contrib/sim
failures=0
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

exits_with() {
    local expected=$1 status=0
    shift

    "$@" || status=$?
    ((status == expected))
}

passes_arguments_and_input() {
    [[ $(echo in | "$sim" -- sh -c 'cat; printf "<%s>" "$@"' sh 'a b' '') == \
        $'in\n<a b><>' ]]
}

removes_its_world() {
    local world

    world=$("$sim" sh -c 'touch "$CUDASIM_WORLD/file" && echo "$CUDASIM_WORLD"') &&
        [[ $world != "${CUDASIM_WORLD:-}" && ! -e $world ]]
}

# signal_gives STATUS SIGNAL ACTION: ACTION is the command's trap for it.
signal_gives() {
    local expected=$1 signal=$2 action=$3 launcher world

    mkfifo "$scratch/ready"
    (
        trap - INT
        exec "$sim" bash -c 'trap "$1" "$0"; echo "$CUDASIM_WORLD" >"$2"
            for _ in {1..600}; do sleep 0.1; done' \
            "$signal" "$action" "$scratch/ready"
    ) &
    launcher=$!
    read -r world <"$scratch/ready"
    rm "$scratch/ready"
    kill -s "$signal" "$launcher"
    exits_with "$expected" wait "$launcher" && [[ ! -e $world ]]
}

# The misuse is in a grandchild, in a world of its own, and its status is lost.
misuse_fails_the_run() {
    fails_with "was misused" "$sim" sh -c '"$0" --gtest_also_run_disabled_tests \
        --gtest_filter=SimMisuse.DISABLED_Unexpected >/dev/null 2>&1; true' \
        "$CIS_BUILD_DIR/test/contract/test_simulator"
}

test_case "help" eval '"$sim" --help | grep -c Usage:'
test_case "no command" fails_with "no command" "$sim"
test_case "no build" fails_with "not built" env CIS_BUILD_DIR="$scratch" "$sim" true
test_case "exit status" exits_with 42 "$sim" sh -c 'exit 42'
test_case "missing command" exits_with 127 "$sim" "$scratch/missing"
test_case "arguments and input" passes_arguments_and_input
test_case "world is removed" removes_its_world
test_case "handled signal" signal_gives 7 USR1 'exit 7'
test_case "handled interrupt" signal_gives 8 INT 'exit 8'
test_case "fatal signal" signal_gives 143 TERM -
if [[ -x $CIS_BUILD_DIR/test/contract/test_simulator ]]; then
    test_case "misuse" misuse_fails_the_run
else
    echo "skip misuse: built without GoogleTest"
fi
end_script
