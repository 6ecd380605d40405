#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# The bundle's order, deadline and resuming, on steps that only pretend.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/../tools/common.sh"

mkdir -p source/contrib/lib source/bench build/src/tools env/bin
cp "$CIS_SOURCE_DIR"/contrib/lib/{run-bundle,common.sh} source/contrib/lib
ln -s source/contrib/lib/run-bundle run
echo pretence >revision
for program in source/bench/run build/src/tools/ucx-cuda-safe{,-probe} env/bin/{ucx_info,nvidia-smi}; do
    ln -s "$(type -P echo)" "$program"
done
cat >source/contrib/lib/run-tests <<'END'
#!/usr/bin/env bash
case $1:${2:-} in
--list:) printf '%s\n' gtest/t:GpuFault.A gtest/t:Other.Hangs gtest/t:Other.Fails \
    gtest/t:SmokeCompat.A contract/t:UnknownContext.A ;;
*Hangs)
    # In a process group of its own, as under timeout, and deaf.
    set -m
    (trap '' TERM INT HUP && echo "$BASHPID" >hung && exec sleep 200) &
    wait
    ;;
*Fails) echo "the cause" && echo "FAIL $2" && exit 1 ;;
*) echo "{}" >>"$CIS_OBSERVATIONS" && echo "PASS $2" ;;
esac
END
chmod +x source/contrib/lib/run-tests
export CIS_DRIVER=gpu

has_ended() {
    for _ in {1..100}; do
        [[ -e /proc/$1 && $(<"/proc/$1/stat") != *') Z '* ]] || return 0
        sleep 0.1
    done
    return 1
}

begun() {
    sed -n 's/^BEGIN \(.*:\)\?//p' "$1/progress.txt" | grep -v '^timed' | xargs
}

stops_in_a_hang() {
    exits 0 "4 steps remain" ./run --minutes 0.15 --output out && has_ended "$(<hung)"
}

goes_on() {
    exits 1 "two calls ended inside it.*the cause.*12 passed, 2 failed" \
        ./run --output out && cat out/progress.txt &&
        prints "UnknownContext.A compare SmokeCompat.A Other.Hangs Other.Hangs Other.Fails stale-read GpuFault.A" begun out &&
        grep -q "the cause" out/report.txt && (($(wc -l <out/observations.jsonl) == 3))
}

starts_afresh() {
    for _ in 1 2; do
        exits 0 "1 passed, 0 failed" ./run --only Smoke mine.txt || return
    done
    (($(grep -c ^PASS mine.txt) == 1)) && prints SmokeCompat.A begun mine.txt.bench
}

test_case "it stops in a hang" stops_in_a_hang
test_case "and once more" stops_in_a_hang
test_case "then it goes on, with faults last" goes_on
test_case "without --output it starts afresh" starts_afresh
test_case "wrong minutes" exits 1 "takes a number" ./run --minutes soon

end_script
