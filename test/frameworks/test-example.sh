#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# Runs the KV cache example beside stock, wherever python3 has PyTorch and NIXL.
# This is how the GPU bundle, which has no room for them, runs it.
set -euo pipefail
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/../tools/common.sh"

if ! python3 -c "from importlib.util import find_spec as has; exit(not (has('torch') and has('nixl')))" 2>/dev/null; then
    echo "python3 lacks PyTorch or NIXL"
    exit 77
fi

unset UCX_MEM_BISTRO_GRACE_DURATION
# The bundle's report shows the output only of what fails, so it gets a copy.
python3 "$CIS_SOURCE_DIR/examples/beside_stock.py" "$tool" |
    tee ${CIS_OBSERVATIONS:+"$(dirname "$CIS_OBSERVATIONS")/example.txt"}
