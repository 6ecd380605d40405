/* SPDX-License-Identifier: BSD-3-Clause
 * Adapts the calls made on a memory domain. */
#include "md.h"
#include "../md.h"
#include "adapter.h"
#include "stock.h"
#include "tls.h"

ucs_status_t cis_abi_md_open(uct_component_h component, const char *name,
                             const uct_md_config_t *config, uct_md_h *md_p)
{
    ucs_status_t status = cis_md_open(config, md_p);

    if (status != UCS_OK) {
        cis_stock_carry_on("its memory domain does not open");
        return status;
    }

    (*md_p)->ops       = cis_abi_series->md_ops;
    (*md_p)->component = component;
    cis_tls_rewrite();
    cis_stock_step_aside_for(*md_p);
    return UCS_OK;
}

void cis_abi_md_close(uct_md_h md)
{
    cis_stock_forget(md);
    cis_md_close(md);
}

ucs_status_t cis_abi_mem_reg(uct_md_h md, void *address, size_t length,
                             const uct_md_mem_reg_params_t *params,
                             uct_mem_h *memh_p)
{
    uint64_t flags =
        CIS_ABI_PARAM(params, UCT_MD_MEM_REG_FIELD_FLAGS, flags, 0);

    return cis_md_reg(md, address, length, flags & UCT_MD_MEM_FLAG_HIDE_ERRORS,
                      memh_p);
}

ucs_status_t cis_abi_mem_dereg(uct_md_h md,
                               const uct_md_mem_dereg_params_t *params)
{
    uct_mem_h memh =
        CIS_ABI_PARAM(params, UCT_MD_MEM_DEREG_FIELD_MEMH, memh, NULL);
    uct_completion_t *comp =
        CIS_ABI_PARAM(params, UCT_MD_MEM_DEREG_FIELD_COMPLETION, comp, NULL);
    bool invalidate =
        CIS_ABI_PARAM(params, UCT_MD_MEM_DEREG_FIELD_FLAGS, flags, 0) &
        UCT_MD_MEM_DEREG_FLAG_INVALIDATE;
    ucs_status_t status;

    if (memh == NULL || (invalidate && comp == NULL)) {
        return UCS_ERR_INVALID_PARAM;
    }

    status = cis_md_dereg(md, memh, invalidate);
    if (status == UCS_OK && invalidate && --comp->count == 0) {
        comp->func(comp);
    }

    return status;
}

ucs_status_t cis_abi_mkey_pack(uct_md_h md, uct_mem_h memh, void *address,
                               size_t length,
                               const uct_md_mkey_pack_params_t *params,
                               void *packed)
{
    unsigned flags =
        CIS_ABI_PARAM(params, UCT_MD_MKEY_PACK_FIELD_FLAGS, flags, 0);

    /* An exported key has another size, which we advertise as zero. */
    if (flags & UCT_MD_MKEY_PACK_FLAG_EXPORT) {
        return UCS_ERR_UNSUPPORTED;
    }

    return cis_md_pack(md, memh, address, length,
                       flags & UCT_MD_MKEY_PACK_FLAG_INVALIDATE_RMA, packed);
}
