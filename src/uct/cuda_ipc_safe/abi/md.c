/* SPDX-License-Identifier: BSD-3-Clause
 * Adapts the calls made on a memory domain. */
#include "adapter.h"

#include <string.h>

static void md_close(uct_md_h md)
{
    cis_abi_transport->md_close(md);
}

/* UCX clears attr before the call, and adds the component's name after it. */
static ucs_status_t md_query(uct_md_h md, uct_md_attr_v2_t *attr)
{
    cis_abi_md_attr_t ours = {0};

    cis_abi_transport->md_query(md, &ours);

    attr->flags            = ours.flags;
    attr->reg_mem_types    = ours.reg_mem_types;
    attr->cache_mem_types  = ours.cache_mem_types;
    attr->access_mem_types = ours.access_mem_types;
    attr->rkey_packed_size = ours.rkey_packed_size;
    attr->max_reg          = SIZE_MAX;
    attr->reg_alignment    = 1;
    memset(&attr->local_cpus, 0xff, sizeof(attr->local_cpus));
    return UCS_OK;
}

static ucs_status_t mem_reg(uct_md_h md, void *address, size_t length,
                            const uct_md_mem_reg_params_t *params,
                            uct_mem_h *memh_p)
{
    return cis_abi_transport->mem_reg(md, address, length, memh_p);
}

static ucs_status_t mem_dereg(uct_md_h md,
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

    status = cis_abi_transport->mem_dereg(md, memh, invalidate);
    if (status == UCS_OK && invalidate && --comp->count == 0) {
        comp->func(comp);
    }

    return status;
}

static ucs_status_t mkey_pack(uct_md_h md, uct_mem_h memh, void *address,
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

    return cis_abi_transport->mkey_pack(
        md, memh, address, length, flags & UCT_MD_MKEY_PACK_FLAG_INVALIDATE_RMA,
        packed);
}

static uct_md_ops_t md_ops = {
    .close              = md_close,
    .query              = md_query,
    .mem_alloc          = cis_abi_unsupported,
    .mem_free           = cis_abi_unsupported,
    .mem_advise         = cis_abi_unsupported,
    .mem_reg            = mem_reg,
    .mem_dereg          = mem_dereg,
    .mem_query          = cis_abi_unsupported,
    .mkey_pack          = mkey_pack,
    .mem_attach         = cis_abi_unsupported,
    .detect_memory_type = cis_abi_unsupported,
#if CIS_UCX_SINCE(21)
    .mem_elem_pack = cis_abi_unsupported,
#endif
#if CIS_UCX_SINCE(23)
    .mem_elem_release = cis_abi_unsupported,
#endif
};

ucs_status_t cis_abi_md_open(uct_component_h component, const char *name,
                             const uct_md_config_t *config, uct_md_h *md_p)
{
    ucs_status_t status = cis_abi_transport->md_open(config, md_p);

    if (status == UCS_OK) {
        (*md_p)->ops       = &md_ops;
        (*md_p)->component = component;
    }

    return status;
}
