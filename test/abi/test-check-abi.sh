#!/usr/bin/env bash
# SPDX-License-Identifier: BSD-3-Clause
# contrib/check-abi accepts abi/layout.h, and names each mistake made in a copy.
set -euo pipefail

if ! python3 -c 'import elftools' 2>/dev/null || ! command -v cc >/dev/null; then
    echo "it needs a C compiler and pyelftools"
    exit 77
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
check=("$CIS_SOURCE_DIR/contrib/check-abi" "$CIS_UCX_PREFIX")

status=0
"${check[@]}" >"$scratch/out" 2>&1 || status=$?
cat "$scratch/out"
if grep -q 'has no debug information' "$scratch/out"; then
    exit 77
fi
((status == 0))
echo "ok the real layout"

# Each row: the mistake, the edit that makes it, and what must be reported.
mistakes='
swapped fields|s/ list;/ X;/;s/ tl_list;/ list;/;s/ X;/ tl_list;/|uct_component.list: offset
a missing slot|/slot_t mem_advise;/d|uct_md_ops.mem_advise: UCX has this field
an invented field|s/size_t reg_alignment;/& int extra;/|uct_md_attr_v2_t.extra: UCX has no such
a narrow field|s/uint64_t max_alloc;/uint32_t max_alloc;/|uct_md_attr_v2_t.max_alloc: size 4
another type|s/double recv_overhead;/uint64_t recv_overhead;/|recv_overhead: UCX has another type
a wrong callback|s/uint64_t remote, void/void/|rkey_ptr: UCX has another type
a wrong constant|s/UCS_BIT(11)/UCS_BIT(12)/|UCT_MD_FLAG_INVALIDATE_RMA: value 4096
too little room|s/opaque\[110\]/opaque[99]/|uct_base_iface_t: size 1200
a wrong prototype|s/, uct_tl_t \*tl)/)/|uct_tl_register: UCX has another signature
a new symbol|s/END_C_DECLS$/extern int uct_new(void);\n&/|uct_new: UCX does not export
a new structure|s/END_C_DECLS$/struct uct_new_type { int a; };\n&/|uct_new_type: UCX has no such type
a macro|s/END_C_DECLS$/#define UCT_NEW 1\n&/|UCT_NEW: a macro cannot be checked'

cp "$CIS_SOURCE_DIR/src/uct/cuda_ipc_safe/abi/layout.h" "$scratch"
sed -i "$(cut -d'|' -f2 <<<"$mistakes")" "$scratch/layout.h"
"${check[@]}" --layout "$scratch/layout.h" >"$scratch/out" || status=$?
cat "$scratch/out"
((status == 1))

while IFS='|' read -r mistake _ report; do
    if grep -qF "$report" "$scratch/out"; then
        echo "ok $mistake"
    else
        echo "not ok $mistake"
    fi
done <<<"${mistakes#$'\n'}"
