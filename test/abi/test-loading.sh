#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# The module registers once, and stays out of a UCX that it was not built for.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
module=$CIS_BUILD_DIR/src/uct/cuda_ipc_safe/.libs/libuct_cudaipcsafe.so.0
series=$(ucx_info -v | sed -n 's/.*Library version: \([0-9]*\.[0-9]*\).*/\1/p')

# expect NAME COPIES WARNING [VARIABLE=VALUE...]: how often ucx_info lists the
# component, and the one warning that it prints, if any.
expect() {
    local name=$1 copies=$2 warning=$3 output warnings
    shift 3

    output=$(env "$@" ucx_info -d 2>&1)
    warnings=$(grep -E 'UCX +(WARN|ERROR)' <<<"$output" || true)
    if [[ $(grep -c 'Component: cuda_ipc_safe' <<<"$output") == "$copies" &&
        $warnings != *$'\n'* && $warnings =~ ${warning:-^$} ]]; then
        echo "ok $name"
    else
        echo "$output"
        echo "not ok $name"
    fi
}

expect "one copy" 1 ""

cp "$module" "$scratch/second-copy.so"
expect "two copies" 1 "" LD_PRELOAD="${LD_PRELOAD:-} $scratch/second-copy.so"

# The module asks the libucp that lies beside the loaded libuct. It is loaded
# directly here, because the shim for older series has a check of its own.
cp "$(ldd "$(command -v ucx_info)" | awk '/libuct.so.0/ { print $3 }')" "$scratch"
others=$(tr ': ' '\n' <<<"${LD_PRELOAD:-}" | sed /cuda_safe_preload/d | xargs)
moved=(LD_PRELOAD="$others $scratch/libuct.so.0 $module"
    LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$CIS_UCX_PREFIX/lib")
expect "an unknown version" 0 "built for UCX $series.*no libucp" "${moved[@]}"

if ! command -v cc >/dev/null; then
    echo "skip another series: it needs a C compiler"
    exit
fi
cc -shared -fPIC -o "$scratch/libucp.so.0" -xc - <<<'
    void ucp_get_version(unsigned *major, unsigned *minor, unsigned *patch)
    {
        *major = 1, *minor = 99, *patch = 3;
    }'
expect "another series" 0 "built for UCX $series.*runs UCX 1.99.3" "${moved[@]}"

mv "$scratch/libucp.so.0" "$scratch/libucp-0123abcd.so.0.0.0"
expect "a renamed libucp" 0 "runs UCX 1.99.3" "${moved[@]}"
