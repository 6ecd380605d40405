/* SPDX-License-Identifier: BSD-3-Clause
 * What the files of abi/ share. */
#ifndef CIS_ABI_ADAPTER_H
#define CIS_ABI_ADAPTER_H

#include "abi.h"

/* Written once by cis_abi_register, before UCX can call any adapter. */
extern const cis_abi_transport_t *cis_abi_transport;

/* Reads a member of a parameter block, if its bit says that it is there. */
#define CIS_ABI_PARAM(params, bit, member, fallback)                           \
    (((params)->field_mask & (bit)) ? (params)->member : (fallback))

/* Fills each cis_abi_unused_slot_t. */
ucs_status_t cis_abi_unsupported(void);

ucs_status_t cis_abi_md_open(uct_component_h component, const char *name,
                             const uct_md_config_t *config, uct_md_h *md_p);

/* Whether the loaded UCX has the layouts that we were built for. If not, it
 * logs one warning on behalf of the named module. */
bool cis_abi_check_version(const char *module);

#endif
