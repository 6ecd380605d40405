/* SPDX-License-Identifier: BSD-3-Clause
 * The calls on a memory domain that are alike in every series. */
#ifndef CIS_ABI_MD_H
#define CIS_ABI_MD_H

#include "layout.h"

ucs_status_t cis_abi_md_open(uct_component_h component, const char *name,
                             const uct_md_config_t *config, uct_md_h *md_p);
void cis_abi_md_close(uct_md_h md);
ucs_status_t cis_abi_mem_reg(uct_md_h md, void *address, size_t length,
                             const uct_md_mem_reg_params_t *params,
                             uct_mem_h *memh_p);
ucs_status_t cis_abi_mem_dereg(uct_md_h md,
                               const uct_md_mem_dereg_params_t *params);
ucs_status_t cis_abi_mkey_pack(uct_md_h md, uct_mem_h memh, void *address,
                               size_t length,
                               const uct_md_mkey_pack_params_t *params,
                               void *packed);

#endif
