#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# The manual agrees with the code, and each kind of disagreement is noticed.
# shellcheck disable=SC2329 # verdict calls the functions.
set -euo pipefail

if [[ ! -d $CIS_SOURCE_DIR/.ci ]] || ! command -v python3 >/dev/null; then
    echo "needs a checkout and python3"
    exit 77
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
status=0

check() {
    python3 -B "$CIS_SOURCE_DIR/test/docs/check_manual.py" "$1"
}

# verdict NAME COMMAND...
verdict() {
    if "${@:2}"; then echo "ok $1"; else echo "not ok $1" && status=1; fi
}

# finds MESSAGE FILE SED-SCRIPT: in a copy of the source with that edit.
finds() {
    local output

    sed "$3" "$CIS_SOURCE_DIR/$2" >"$scratch/$2"
    output=$(check "$scratch") && output=
    cat "$CIS_SOURCE_DIR/$2" >"$scratch/$2"
    [[ $output == *"$1"* ]]
}

verdict "the manual agrees with the code" check "$CIS_SOURCE_DIR"

(cd "$CIS_SOURCE_DIR" && cp -r --no-preserve=mode ./*.md docs src "$scratch")
while IFS=';' read -r message file script; do
    verdict "$message" finds "$message" "$file" "$script"
done <<'END'
lacks the setting CACHE_MAX_SIZE;docs/settings.md;s/CACHE_MAX_SIZE/CACHE_BYTES/
the code has no setting CACHE_BYTES;docs/settings.md;s/CACHE_MAX_SIZE/CACHE_BYTES/
the default of CACHE_MAX_SIZE;docs/settings.md;/CACHE_MAX_SIZE/s/inf/1g/
the code has no setting GHOST;README.md;$a UCX_CUDA_IPC_SAFE_GHOST=y
lacks the counter put_ops;docs/settings.md;s/put_ops/put_count/
the code has no counter put_count;docs/settings.md;s/put_ops/put_count/
lacks the reason stale_key;docs/troubleshooting.md;s/stale_key/old_key/
the code has no reason old_key;docs/troubleshooting.md;s/stale_key/old_key/
lacks the flag --quick;src/tools/ucx-cuda-safe.1;s/quick/fast/
the code has no flag --fast;src/tools/ucx-cuda-safe.1;s/quick/fast/
doctor has no flag --quick;README.md;$a `ucx-cuda-safe doctor --json --quick`
no page docs/gone.md;README.md;$a [page](docs/gone.md)
no heading docs/settings.md#gone;README.md;$a [part](docs/settings.md#gone)
no file src/gone.c;README.md;$a See `src/gone.c`.
END
exit "$status"
