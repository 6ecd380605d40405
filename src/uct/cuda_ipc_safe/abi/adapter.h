/* SPDX-License-Identifier: BSD-3-Clause
 * What the adapters of abi/ share. */
#ifndef CIS_ABI_ADAPTER_H
#define CIS_ABI_ADAPTER_H

#include "abi.h"
#include "imports.h"

#include <ucs/config/global_opts.h>

/* See log.c. NOLINTNEXTLINE(readability-redundant-declaration) */
extern ucs_global_opts_t *cis_abi_global_opts;

/* NULL if UCX has none of that name. */
uct_component_h cis_abi_find_component(const char *name);

/* Reads a member of a parameter block, if its bit says that it is there. */
#define CIS_ABI_PARAM(params, bit, member, fallback)                           \
    (((params)->field_mask & (bit)) ? (params)->member : (fallback))

#endif
