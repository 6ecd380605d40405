#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# configure refuses what the module cannot be built with, and says why.
set -euo pipefail

if [[ ! -x $CIS_SOURCE_DIR/configure ]] || ! command -v cc >/dev/null; then
    echo "it needs configure and a C compiler"
    exit 77
elif [[ -f $CIS_SOURCE_DIR/config.status ]]; then
    echo "the source tree is configured in place"
    exit 77
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir -p other/include/uct/api
touch other/include/uct/api/uct.h
echo '#define CUDA_VERSION 12040' >other/include/cuda.h

# refuses NAME MESSAGE OPTION...
refuses() {
    local name=$1 message=$2
    shift 2

    if ! "$CIS_SOURCE_DIR/configure" --quiet --config-cache "$@" 2>errors &&
        grep -F "$message" errors; then
        echo "ok $name"
    else
        cat errors
        echo "not ok $name"
    fi
}

for minor in 15 24; do
    printf '#define UCT_VERNO_MAJOR 1\n#define UCT_VERNO_MINOR %d\n' "$minor" \
        >other/include/uct/api/version.h
    refuses "UCX 1.$minor" "UCX 1.$minor in $(pwd -P)/other is not supported" \
        --with-ucx=other
done
refuses "no UCX" "no UCX headers under missing" --with-ucx=missing
refuses "old CUDA headers" "older than 12.8" \
    --with-ucx="$CIS_UCX_PREFIX" --with-cuda=other
