/* SPDX-License-Identifier: BSD-3-Clause
 * Remote keys.
 */
#include "rkey.h"
#include "cuda/ctx_list.h"
#include "cuda/device.h"
#include "import.h"
#include "open.h"
#include "state.h"

/* A body that equals an import's was parsed when that was made, which spares a
 * cached key its checksum. */
static cis_reason_t read_key(const void *packed, cis_key_t *key)
{
    cis_reason_t reason = cis_key_check_format(packed);
    const cis_mappings_t *set;
    bool is_known;

    if (reason != CIS_USABLE) {
        return reason;
    }

    memcpy(key, packed, sizeof(*key));
    cis_lock();
    set = cis_import_find(&key->body);
    is_known =
        (set != NULL) && (memcmp(&set->key, &key->body, sizeof(set->key)) == 0);
    cis_unlock();
    return (is_known && cis_key_tail_is_intact(key))
               ? CIS_USABLE
               : cis_key_parse(packed, key);
}

static cis_reason_t unpack(const void *packed, int device,
                           cis_binding_t **rkey_p)
{
    cis_key_t key;
    cis_reason_t reason = read_key(packed, &key);
    cis_ctx_t *ctx;

    if (reason != CIS_USABLE) {
        return reason;
    }

    ctx = cis_ctx_pick(device, NULL);
    if ((ctx == NULL) && (device != CIS_ANY_DEVICE)) {
        ctx = cis_ctx_pick(CIS_ANY_DEVICE, NULL); /* It was only a hint. */
    }

    if (ctx == NULL) {
        return CIS_REASON_NO_CONTEXT;
    }

    reason = cis_binding_open(&key, ctx, NULL, rkey_p);
    cis_ctx_put(ctx);
    return reason;
}

/* A process in which all keys fall back is the one that users ask about. */
static void start_status(void)
{
    cis_lock();
    if (!cis_is_forked() && cis_process.running &&
        cis_process.settings.channel) {
        cis_channel_start();
    }
    cis_unlock();
}

void cis_importer_progress(void)
{
    if (cis_importer.progress_has_work && !cis_is_forked()) {
        cis_lock();
        while (cis_cache_close_next_unlocking(CIS_BY_PROGRESS)) {
        }
        cis_unlock();
    }
}

bool cis_importer_add_ep(const cis_id_t *process)
{
    bool added;

    cis_lock();
    added = cis_peer_add_ep(process);
    cis_unlock();
    return added;
}

void cis_importer_remove_ep(const cis_id_t *process)
{
    cis_peer_t *peer;

    cis_lock();
    peer = cis_peer_remove_ep(process);
    if ((peer != NULL) && (peer->import_count > 0)) {
        cis_imports_drop_idle(peer, CIS_ANY_DEVICE, false);
        cis_cache_hurry_all();
        cis_cache_await_unlocking(cis_process.settings.short_timeout);
    }
    cis_unlock();
}

ucs_status_t cis_rkey_unpack(const void *packed, ucs_sys_device_t local_device,
                             uct_rkey_t *rkey_p)
{
    cis_binding_t *rkey = NULL;
    /* UCX lets a process unpack without ever having opened a domain. */
    cis_reason_t reason =
        (cis_driver_is_loaded() && !cis_is_forked())
            ? unpack(packed, cis_device_of(local_device), &rkey)
            : CIS_REASON_NO_CONTEXT;

    cis_importer_progress();
    if (reason != CIS_USABLE) {
        start_status();
        cis_stats_count_fallback(reason);
        return UCS_ERR_UNREACHABLE;
    }

    *rkey_p = (uintptr_t)rkey;
    return UCS_OK;
}

void cis_rkey_release(uct_rkey_t rkey)
{
    cis_binding_t *binding = cis_rkey_binding(rkey), *next;
    bool is_abandoned;

    if ((binding == NULL) || cis_is_forked()) {
        return;
    }

    cis_lock();
    --cis_stats[CIS_STAT_KEYS];
    is_abandoned = binding->peer->abandoned;
    for (; binding != NULL; binding = next) {
        next = binding->next;
        cis_binding_end(binding);
    }

    if (is_abandoned) {
        cis_cache_await_unlocking(cis_process.settings.short_timeout);
    }

    cis_cache_finish_unlocking();
    cis_unlock();
}

int cis_rkey_compare(uct_rkey_t left, uct_rkey_t right)
{
    const cis_binding_t *a = cis_rkey_binding(left);
    const cis_binding_t *b = cis_rkey_binding(right);
    int order;

    if ((a == NULL) || (b == NULL)) {
        return (a != NULL) - (b != NULL);
    }

    order = memcmp(&cis_binding_set(a)->key.export_id,
                   &cis_binding_set(b)->key.export_id, sizeof(cis_id_t));
    return (order != 0) ? order
                        : (a->registration > b->registration) -
                              (a->registration < b->registration);
}

/* UCS_ERR_NO_ELEM if the rkey has no live binding on the device. */
static ucs_status_t pin_existing(cis_binding_t *rkey, int device,
                                 cis_scope_t *scope, cis_binding_t **binding_p)
{
    for (cis_binding_t *it = rkey; it != NULL; it = it->next) {
        CUresult result;

        if (((device != CIS_ANY_DEVICE) && (device != it->window.device)) ||
            !cis_binding_pin(it)) {
            continue;
        }

        result = cis_scope_prove(scope, it->window.ctx);
        if (result == CUDA_SUCCESS) {
            *binding_p = it;
            return UCS_OK;
        }

        cis_binding_unpin(it);
        if (result != CUDA_ERROR_CONTEXT_IS_DESTROYED) {
            return UCS_ERR_IO_ERROR;
        }
    }

    return UCS_ERR_NO_ELEM;
}

static ucs_status_t pin_new(cis_binding_t *rkey, int device, CUcontext owner,
                            cis_scope_t *scope, cis_binding_t **binding_p)
{
    cis_key_t key = {
        .body = cis_binding_set(rkey)->key,
        .tail = {.registration = rkey->registration, .flags = rkey->key_flags}};
    cis_binding_t *added;
    ucs_status_t status;
    cis_ctx_t *ctx;

    /* After a mere revocation the owner is asked again, as the driver may have
     * refused its free. */
    if (rkey->state & CIS_BINDING_FINAL) {
        return UCS_ERR_UNREACHABLE;
    }

    ctx = cis_ctx_pick(device, owner);
    if (ctx != NULL) {
        cis_binding_open(&key, ctx, rkey, &added);
        cis_ctx_put(ctx);
    }

    status = pin_existing(rkey, device, scope, binding_p);

    /* It is too late to fall back. The driver can reach cuMemAlloc memory from
     * any device's context, if only slowly. */
    if ((status == UCS_ERR_NO_ELEM) && (owner != NULL)) {
        status = pin_existing(rkey, CIS_ANY_DEVICE, scope, binding_p);
    }

    if (status == UCS_ERR_NO_ELEM) {
        return (ctx == NULL) ? UCS_ERR_IO_ERROR : UCS_ERR_UNREACHABLE;
    }

    return status;
}

ucs_status_t cis_rkey_pin(cis_binding_t *rkey, uint64_t remote, size_t length,
                          int device, CUcontext owner, cis_scope_t *scope,
                          cis_binding_t **pin_p)
{
    ucs_status_t status = pin_existing(rkey, device, scope, pin_p);

    return (status != UCS_ERR_NO_ELEM)
               ? status
               : pin_new(rkey, device, owner, scope, pin_p);
}

cis_binding_t *cis_rkey_pin_in(cis_binding_t *rkey, uint64_t remote,
                               size_t length, const cis_ctx_t *ctx)
{
    while ((rkey != NULL) &&
           !((rkey->window.ctx == ctx) && cis_binding_pin(rkey))) {
        rkey = rkey->next;
    }

    return rkey;
}

ucs_status_t cis_rkey_check_holes(cis_binding_t *rkey, uint64_t remote,
                                  size_t length)
{
    return UCS_OK; /* One mapping has none. */
}

ucs_status_t cis_rkey_ptr(uct_rkey_t rkey, uint64_t remote, void **local_p)
{
    cis_binding_t *first = cis_rkey_binding(rkey), *binding;
    cis_scope_t scope    = CIS_SCOPE_INIT;
    ucs_status_t status;
    CUdevice device;

    if ((first == NULL) || cis_is_forked()) {
        return (first == NULL) ? UCS_ERR_INVALID_PARAM : UCS_ERR_IO_ERROR;
    }

    if (!cis_range_holds(first->window.base, first->window.size, remote, 1)) {
        return UCS_ERR_INVALID_ADDR;
    }

    if (CIS_CU(CtxGetDevice, &device) != CUDA_SUCCESS) {
        device = CIS_ANY_DEVICE;
    }

    status = cis_rkey_pin(first, remote, 1, device, NULL, &scope, &binding);
    cis_scope_leave(&scope);
    if (status != UCS_OK) {
        return status;
    }

    cis_lock();
    binding->state |= CIS_BINDING_POINTER;
    cis_unlock();

    *local_p = (void *)(remote + binding->window.shift);
    cis_binding_unpin(binding);
    return UCS_OK;
}
