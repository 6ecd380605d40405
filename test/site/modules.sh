#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# The module file loads and unloads under Lmod and Environment Modules.
# shellcheck disable=SC2329 # test_case calls the functions.
set -euo pipefail
# shellcheck source=test/site/common.sh
source "$(dirname "$0")/common.sh"

contexts=(python3 -B "$CIS_SOURCE_DIR/test/tools/transports.py" "$libdir/libucp.so.0" -)

# Without the module systems' own records. Lmod reorders a list and drops its
# repeats, so each item gets a line.
variables() {
    env | grep -vE '^(_|SHLVL=|LMOD|MODULE|LOADEDMODULES=)' |
        awk -F '[=:,]' '{ for (i = 2; i <= NF; i++) print $1, $i }' | sort -u
}

leaves_no_trace() {
    local before

    before=$(variables)
    module_of "$system" load && [[ $(variables) != "$before" ]] &&
        module_of "$system" unload && prints "$before" variables
}

# same_output COMMAND...
same_output() {
    prints "$("$@" 2>&1)" loaded "$system" "$@"
}

mkdir rdma_site no_ipc_site
echo UCX_TLS=^cuda_ipc >no_ipc_site/ucx.conf
echo UCX_TLS=self,tcp >rdma_site/ucx.conf
awkward="$scratch/a b[\$c]{'"
copy_build "$awkward"

for system in Lmod Modules; do
    UCX_TLS=tcp ASAN_OPTIONS=mine=1 write_module
    test_case "$system: unloading leaves no trace" leaves_no_trace
    ASAN_OPTIONS=a=1 PMIX_MCA_pmdl_ompi_include_envars='OMPI_*,MINE' \
        test_case "$system: nor in the user's own lists" leaves_no_trace
    test_case "$system: nothing of its author's environment" exits 1 '^$' \
        loaded "$system" env -u UCX_TLS sh -c 'env | grep -E "mine=1|^UCX_TLS"'
    test_case "$system: a job gets cuda_safe" loaded "$system" check_perftest tag_bw 1048576 20
    test_case "$system: and the command" exits 0 "plain +ok" loaded "$system" ucx-cuda-safe doctor
    CUDA_VISIBLE_DEVICES=-1 UCX_LOG_FILE=log \
        test_case "$system: a node without a GPU" same_output "${contexts[@]}"
    test_case "$system: a host-only list in ucx.conf" same_output \
        env -u UCX_TLS HOME="$scratch/rdma_site" "${contexts[@]}"
    test_case "$system: a ucx.conf that turns IPC off" same_output \
        env -u UCX_TLS HOME="$scratch/no_ipc_site" "${contexts[@]}"
    test_case "$system: a UCX_TLS that turns IPC off" same_output \
        env UCX_TLS=^cuda_ipc "${contexts[@]}"

    tool=$awkward/src/tools/ucx-cuda-safe write_module
    test_case "$system: an awkward prefix" prints "cuda_ipc cuda_safe" loaded "$system" "${contexts[@]}"
    test_case "$system: and no trace of it" leaves_no_trace
done

mv "$awkward" 'a"b'
test_case "a prefix that Lmod would misread" exits 125 "without a quotation mark" \
    'a"b/src/tools/ucx-cuda-safe' env --modulefile

end_script
