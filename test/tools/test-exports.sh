#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# What is loaded into other people's programs adds few names to them, and what
# must start on any node needs only libc.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"

if ! command -v readelf >/dev/null; then
    echo "readelf is missing"
    exit 77
fi

# Older linkers put their section marks in every library.
exports() {
    readelf --wide --dyn-syms "$1" | awk '
        $1 ~ /^[0-9]+:$/ && $5 != "LOCAL" && $7 != "UND" &&
        $8 !~ /^(_init|_fini|_edata|_end|__bss_start)$/ { print $8 }' | sort | xargs
}

needs_beyond_libc() {
    readelf --dynamic "$1" | awk -F '[][]' '
        /NEEDED/ && $2 !~ /^(lib(c|dl|m|pthread|rt)\.so|ld-)/ { print $2 }' | sort | xargs
}

module=$module_dir/libuct_cudaipcsafe.so.0
test_case "the module exports its ways in, and its hooks" prints "cuda_ipc_safe_attach cuda_ipc_safe_hooks_2 ucs_module_global_init" \
    exports "$module"
test_case "the module needs only libc" prints "" needs_beyond_libc "$module"
test_case "the preload library exports two functions" prints \
    "ucs_config_parser_fill_opts ucs_load_modules" exports "$shim"
test_case "the preload library needs only libc" prints "" needs_beyond_libc "$shim"
test_case "the command needs only libc" prints "" needs_beyond_libc "$tool"

end_script
