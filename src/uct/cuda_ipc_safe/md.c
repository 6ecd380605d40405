/* SPDX-License-Identifier: BSD-3-Clause
 * The memory domain.
 */
#include "md.h"
#include "base/wire.h"
#include "copy/drain.h"
#include "cuda/ctx_list.h"
#include "cuda/device.h"
#include "cuda/memory.h"
#include "hooks.h"
#include "memory_types.h"
#include "settings.h"

#include <ucs/debug/log_def.h>

#include <inttypes.h>
#include <stdlib.h>

ucs_status_t cis_md_open(const void *config, uct_md_h *md_p)
{
    const cis_md_config_t *settings = config;
    ucs_status_t status;
    cis_md_t *md;

    if (!cis_md_config_check(settings)) {
        return UCS_ERR_INVALID_PARAM;
    }

    if (!cis_driver_load()) {
        return UCS_ERR_NO_DEVICE;
    }

    md = calloc(1, sizeof(*md));
    if (md == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    status = cis_domain_open(&md->domain, &settings->shared);
    if (status != UCS_OK) {
        free(md);
        return status;
    }

    cis_hooks_set();
    md->takes_managed = cis_memory_types_include_managed();
    md->fabric = (settings->enable_mnnvl == UCS_NO) ? 0 : cis_device_fabric();
    if ((settings->enable_mnnvl == UCS_YES) && (md->fabric == 0)) {
        ucs_error("cuda_safe: UCX_" CIS_SETTINGS_PREFIX "ENABLE_MNNVL=y, but "
                  "this node is in no NVLink fabric");
    }

    if (settings->report) {
        cis_stats_report_at_exit();
    }

    cis_ctx_note_current();
    ucs_list_head_init(&md->ifaces);
    *md_p = &md->super;
    return UCS_OK;
}

void cis_md_leave(cis_md_user_t *user)
{
    cis_iface_queue_drain(user->queue);

    cis_lock();
    ucs_list_del(&user->link);
    ucs_list_head_init(&user->link);
    cis_unlock();
}

void cis_md_close(uct_md_h tl_md)
{
    cis_md_t *md    = ucs_derived_of(tl_md, cis_md_t);
    unsigned ifaces = 0;
    cis_leftovers_t left;

    if (cis_is_forked()) {
        return;
    }

    while (!ucs_list_is_empty(&md->ifaces)) {
        cis_md_leave(ucs_list_head(&md->ifaces, cis_md_user_t, link));
        ++ifaces;
    }

    left = cis_domain_close(&md->domain);
    free(md);

    if ((left.registrations > 0) || (left.keys > 0) || (ifaces > 0)) {
        ucs_warn("cuda_safe: the memory domain was closed with %u "
                 "registration(s), %" PRIu64 " key(s) and %u interface(s) "
                 "left behind; keys and interfaces must still be released",
                 left.registrations, left.keys, ifaces);
    }
}

void cis_md_query(uct_md_h tl_md, cis_abi_md_attr_t *attr)
{
    const cis_md_t *md = ucs_derived_of(tl_md, cis_md_t);

    attr->flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY |
                  UCT_MD_FLAG_INVALIDATE | UCT_MD_FLAG_INVALIDATE_RMA |
                  CIS_ABI_MD_FLAGS_DEVICE_IPC;

    cis_memory_types_offer(md->takes_managed, attr);
    attr->rkey_packed_size = sizeof(cis_key_t);
}

ucs_status_t cis_md_reg(uct_md_h tl_md, void *address, size_t length,
                        bool may_decline, uct_mem_h *memh_p)
{
    cis_md_t *md = ucs_derived_of(tl_md, cis_md_t);

    /* A receiver that refused the key would not offer its own buffer to us
     * either, and would stage the message. Without a key, it does as on stock.
     */
    if (may_decline && md->takes_managed &&
        cis_memory_is_unshareable((uintptr_t)address)) {
        return UCS_ERR_UNSUPPORTED;
    }

    *memh_p = cis_registration_create(&md->domain, (uintptr_t)address, length);
    return (*memh_p != NULL) ? UCS_OK : UCS_ERR_NO_MEMORY;
}

ucs_status_t cis_md_dereg(uct_md_h tl_md, uct_mem_h memh, bool invalidate)
{
    cis_registration_destroy(memh, invalidate);
    return UCS_OK;
}

ucs_status_t cis_md_pack(uct_md_h tl_md, uct_mem_h memh, void *address,
                         size_t length, bool peer_errors, void *packed)
{
    if (ucs_unlikely(memh == UCT_MEM_HANDLE_NULL)) {
        return UCS_ERR_INVALID_PARAM;
    }

    cis_registration_pack(memh, (uintptr_t)address, length,
                          (peer_errors ? CIS_KEY_PEER_ERRORS : 0) |
                              ((ucs_derived_of(tl_md, cis_md_t)->fabric != 0)
                                   ? CIS_KEY_CHUNK_TABLE
                                   : 0),
                          packed);
    return UCS_OK;
}
