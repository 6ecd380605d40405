#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Usage: real-libcuda.sh DIR OUTPUT
#
# Checks what needs no device against NVIDIA's libcuda.so.1 in DIR, and writes
# its answers to OUTPUT. CIS_BUILD_DIR and CIS_UCX_PREFIX name a build.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=contrib/lib/common.sh
source "$(dirname "$0")/../../contrib/lib/common.sh"
# shellcheck source=test/apps/launch.sh
source "$CIS_SOURCE_DIR/test/apps/launch.sh"
(($# == 2)) || { usage >&2 && exit 2; }

use_built_module
start_script
unset UCX_TLS
export LD_LIBRARY_PATH=$1 CUDA_VISIBLE_DEVICES='' CIS_OBSERVATIONS=$2
: >"$CIS_OBSERVATIONS"

# passes PROGRAM FILTER
passes() {
    "$CIS_BUILD_DIR/test/contract/$1" --gtest_filter="$2" --gtest_brief=1 |
        tee /dev/stderr | grep '^\[  PASSED  \] [1-9]' >/dev/null
}

# The module gets as far as cuInit, and only then does it step back.
module_resolves_all() {
    local output

    output=$(UCX_LOG_LEVEL=debug ucx_info -d 2>&1 | grep 'cuda_safe')
    echo "$output"
    [[ $output == *"cuInit: CUDA_ERROR_"* && $output != *"has no"* ]]
}

# It prints nothing and offers nothing. ucx_info's own lines start with "#".
module_is_quiet() {
    local output

    output=$(ucx_info -d -p -w -u t 2>&1) && ! grep -E '^[^#]|(Transport|domain): cuda_(ipc_)?safe' <<<"$output"
}

test_case "each symbol is the one that we mean" passes test_contract 'Loading.*-*Forked*:*Signature'
test_case "UCM's hooks fire" passes test_hooks 'Hooks.*WithoutADevice'
test_case "the module finds all its calls" module_resolves_all
test_case "the module stays quiet" module_is_quiet
end_script
