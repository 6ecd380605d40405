/* SPDX-License-Identifier: BSD-3-Clause
 * Remote keys.
 */
#include "rkey.h"
#include "cuda/ctx_list.h"
#include "cuda/device.h"
#include "import.h"
#include "open.h"
#include "span.h"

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
    set      = cis_import_find(&key->body);
    is_known = (set != NULL) && cis_key_body_equal(&set->key, &key->body);
    cis_unlock();
    return (is_known && cis_key_tail_is_intact(key))
               ? CIS_USABLE
               : cis_key_parse(packed, key);
}

static cis_reason_t unpack(const void *packed, int device,
                           cis_binding_t **rkey_p)
{
    bool is_span = cis_is_span_key(packed), was_open;
    cis_span_key_t span;
    cis_key_t key;
    cis_reason_t reason =
        is_span ? cis_span_key_parse(packed, &span) : read_key(packed, &key);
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

    reason = is_span ? cis_span_create(&span, ctx, rkey_p, &was_open)
                     : cis_binding_open(&key, ctx, 0, rkey_p, &was_open);
    cis_ctx_put(ctx);
    if (reason == CIS_USABLE) {
        cis_lock();
        ++cis_stats[CIS_STAT_KEYS];
        cis_stats[CIS_STAT_CACHE_HITS] += was_open;
        cis_unlock();
    }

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
                             void (*make_way)(void), uct_rkey_t *rkey_p)
{
    cis_binding_t *rkey = NULL;
    /* UCX lets a process unpack without ever having opened a domain. */
    cis_reason_t reason =
        (cis_driver_is_loaded() && !cis_is_forked())
            ? unpack(packed, cis_device_of(local_device), &rkey)
            : CIS_REASON_NO_CONTEXT;

    if ((reason == CIS_REASON_OPEN_REFUSED) && (make_way != NULL)) {
        make_way();
        reason = unpack(packed, cis_device_of(local_device), &rkey);
    }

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
    cis_binding_t *first = cis_rkey_binding(rkey);

    if ((first != NULL) && !cis_is_forked()) {
        cis_lock();
        --cis_stats[CIS_STAT_KEYS];
        cis_bindings_end_unlocking(cis_is_span(first) ? cis_span_dissolve(first)
                                                      : first);
        cis_unlock();
    }
}

/* What an rkey grants, in a form that memcmp can order. */
typedef struct {
    cis_id_t id;
    uint64_t registration;
    uint64_t base;
    uint64_t size;
} cis_grant_t;

static cis_grant_t grant_of(const cis_binding_t *rkey)
{
    return (cis_grant_t){
        cis_is_span(rkey) ? cis_span_key(rkey)->segment.id
                          : cis_binding_set(rkey)->key.export_id,
        rkey->registration, rkey->window.base, rkey->window.size};
}

int cis_rkey_compare(uct_rkey_t left, uct_rkey_t right)
{
    const cis_binding_t *a = cis_rkey_binding(left);
    const cis_binding_t *b = cis_rkey_binding(right);
    cis_grant_t grants[2];

    if ((a == NULL) || (b == NULL)) {
        return (a != NULL) - (b != NULL);
    }

    grants[0] = grant_of(a);
    grants[1] = grant_of(b);
    return memcmp(&grants[0], &grants[1], sizeof(*grants));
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

static void add_binding(cis_binding_t *rkey, cis_ctx_t *ctx)
{
    cis_key_t key = {
        .body = cis_binding_set(rkey)->key,
        .tail = {.registration = rkey->registration, .flags = rkey->key_flags}};
    unsigned how = CIS_OPEN_IN_USE |
                   ((rkey->state & CIS_BINDING_REVOKED) ? CIS_OPEN_REVOKED : 0);
    cis_binding_t *added;
    bool was_open;
    cis_reason_t reason = cis_binding_open(&key, ctx, how, &added, &was_open);

    cis_lock();
    if (reason == CIS_USABLE) {
        /* Second in the chain, so that dead ones end up behind live ones. */
        added->next = rkey->next;
        rkey->next  = added;
        cis_stats[CIS_STAT_CACHE_HITS] += was_open;
    }
    cis_unlock();
}

static ucs_status_t pin_new(cis_binding_t *rkey, int device, CUcontext owner,
                            cis_scope_t *scope, cis_binding_t **binding_p)
{
    ucs_status_t status;
    cis_ctx_t *ctx;

    /* After a mere revocation the owner is asked again, as the driver may have
     * refused its free. */
    if (rkey->state & CIS_BINDING_FINAL) {
        return UCS_ERR_UNREACHABLE;
    }

    ctx = cis_ctx_pick(device, owner);
    if (ctx != NULL) {
        add_binding(rkey, ctx);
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
    ucs_status_t status;

    if (cis_is_span(rkey)) {
        return cis_span_pin(rkey, remote, length, device, owner, scope, pin_p);
    }

    status = pin_existing(rkey, device, scope, pin_p);

    return (status != UCS_ERR_NO_ELEM)
               ? status
               : pin_new(rkey, device, owner, scope, pin_p);
}

cis_binding_t *cis_rkey_pin_in(cis_binding_t *rkey, uint64_t remote,
                               size_t length, const cis_ctx_t *ctx)
{
    if (cis_is_span(rkey)) {
        cis_binding_t *pin =
            cis_span_try_pin(rkey, remote, length, ctx->device);

        if ((pin != NULL) && (pin->window.ctx != ctx)) {
            cis_pin_release(pin, remote + length);
            return NULL;
        }

        return pin;
    }

    while ((rkey != NULL) &&
           !((rkey->window.ctx == ctx) && cis_binding_pin(rkey))) {
        rkey = rkey->next;
    }

    return rkey;
}

ucs_status_t cis_rkey_check_holes(cis_binding_t *rkey, uint64_t remote,
                                  size_t length)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    ucs_status_t status;
    cis_binding_t *pin;

    if (!cis_is_span(rkey)) {
        return UCS_OK;
    }

    status =
        cis_span_pin(rkey, remote, length, CIS_ANY_DEVICE, NULL, &scope, &pin);
    cis_scope_leave(&scope);
    if (status == UCS_OK) {
        cis_pin_release(pin, remote + length);
    }

    return status;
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

    if (cis_is_span(first)) {
        status = cis_span_pin_for_pointer(first, binding);
    } else {
        cis_lock();
        binding->state |= CIS_BINDING_POINTER;
        cis_unlock();
    }

    *local_p = (void *)(remote + binding->window.shift);
    cis_binding_unpin(binding);
    return status;
}
