#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Usage: on_ray.sh COMMAND...
#
# Starts a Ray cluster of one node with no wrapper, runs the command, and ends
# the cluster. Ray listens on every address, so run this with only loopback.
set -euo pipefail

# Ray's sockets need a short path.
RAY_TMPDIR=$(mktemp -d /tmp/ray.XXXXXX)
RAY_AUTH_TOKEN=$(python -c "import secrets; print(secrets.token_hex())")
export RAY_TMPDIR RAY_AUTH_TOKEN
export RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0

ray start --head --block --disable-usage-stats --include-dashboard=false \
    --num-cpus=2 --object-store-memory=$((100 << 20)) >"$RAY_TMPDIR/log" 2>&1 &
cluster=$!
trap 'kill "$cluster" && wait "$cluster" || true; rm -rf "$RAY_TMPDIR"' EXIT

until [[ -s $RAY_TMPDIR/ray/ray_current_cluster ]]; do
    kill -0 "$cluster" || { cat "$RAY_TMPDIR/log" && exit 1; }
    sleep 0.1
done
"$@"
