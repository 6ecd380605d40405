#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# The module registers once, however it is loaded.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
module=$CIS_BUILD_DIR/src/uct/cuda_ipc_safe/.libs/libuct_cudaipcsafe.so.0

# expect NAME [VARIABLE=VALUE...]: ucx_info lists the component once, and has no
# complaint.
expect() {
    local output

    output=$(env "${@:2}" ucx_info -d 2>&1)
    if [[ $(grep -c 'Component: cuda_ipc_safe' <<<"$output") == 1 &&
        ! $output =~ UCX\ +(WARN|ERROR)|is\ disabled ]]; then
        echo "ok $1"
    else
        echo "$output"
        echo "not ok $1"
    fi
}

expect "one copy"

cp "$module" "$scratch"
expect "a second copy on the plugin path" UCX_PLUGIN_PATH="${UCX_PLUGIN_PATH:-}:$scratch" \
    UCX_WARN_UNUSED_ENV_VARS=n
