#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# ucxx goes over cuda_safe although it asks for cuda_ipc by name.
# .ci/test-clients runs it, with its wheel's python on PATH.
set -euo pipefail
# shellcheck source=test/clients/common.sh
source "$(dirname "$0")/common.sh"

unset UCX_TLS
# ucxx sets this itself, but too late, and UCX then warns.
export UCX_MEMTYPE_CACHE=n
size=3000001
test_case "ucxx" carries $((2 * size)) \
    "$tool" run -- python -B "$CIS_SOURCE_DIR/test/clients/ucxx_transfer.py" "$size"

end_script
