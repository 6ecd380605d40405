#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# .ci/check-layers finds each kind of fault in a copy of the source.
set -euo pipefail

if [[ ! -d $CIS_SOURCE_DIR/src/uct || ! -x $CIS_SOURCE_DIR/.ci/check-layers ]]; then
    echo "there is no source here"
    exit 77
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
status=0

# finds MESSAGE FILE TEXT: with TEXT added to that file of the module.
finds() {
    rm -rf "$scratch/src"
    cp -r --no-preserve=mode "$CIS_SOURCE_DIR/src" "$scratch"
    printf '%b\n' "$3" >>"$scratch/src/uct/cuda_ipc_safe/$2"
    if [[ $("$CIS_SOURCE_DIR/.ci/check-layers" "$scratch/src" 2>&1) == *"$1"* ]]; then
        echo "ok $1"
    else
        echo "not ok $1"
        status=1
    fi
}

finds "a circle" base/lock.c '#include "thread.h"'
finds "cuda must not include channel" cuda/vmm.c '#include "channel/socket.h"'
finds "export must not include import" export/server.c '#include "import/rkey.h"'
finds "abi must not include the UCT face" abi/tls.c '#include "ep.h"'
finds "face must not include an adapter" hooks.c '#include "abi/component.h"'
finds "only runtime.c may know both" ep.c '#include "export/export.h"\n#include "import/rkey.h"'
finds "nap silently drops its caller's lock" import/rkey.c 'void nap(void)\n{\n    cis_unlock();\n}'
exit "$status"
