/* SPDX-License-Identifier: BSD-3-Clause
 * An unpacked key: its leases on mappings, and pinning them for a copy.
 */
#include "import/rkey.h"
#include "import/open.h"
#include "base/stats.h"
#include "import/mapping.h"
#include "cuda/device.h"

/* With the lock held. A key that matches an import was parsed when that was
 * made, and nothing more is taken from it, which makes a hit cheap. */
static inline cis_lease_t *lease_from_cache(const char *packed, int device,
                                            unsigned long long ctx_id)
{
    cis_mapping_t *mapping;
    cis_import_t *import;
    cis_key_tail_t tail;
    uint64_t id;

    memcpy(&id, packed + offsetof(cis_key_body_t, export_id), sizeof(id));
    memcpy(&tail, packed + offsetof(cis_key_t, tail), sizeof(tail));
    import = cis_import_find(id);
    if (ucs_unlikely(
            (import == NULL) || (cis_key_digest(packed) != import->digest) ||
            (tail.check != cis_key_tail_check(import->key.checksum, &tail)) ||
            !cis_import_trusts(import, tail.registration))) {
        return NULL;
    }

    ucs_list_for_each (mapping, &import->mappings, link) {
        if (ucs_likely((mapping->state == CIS_MAPPING_OPEN) &&
                       (mapping->place.ctx_id == ctx_id) &&
                       ((device == CIS_ANY_DEVICE) ||
                        (device == mapping->place.device)))) {
            return cis_lease_create(mapping, &tail);
        }
    }

    return NULL;
}

static cis_reason_t parse_and_attach(const void *packed, int device,
                                     cis_lease_t **key_p)
{
    cis_key_t key;
    cis_reason_t reason = cis_key_parse(packed, &key);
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

    reason = cis_attach(&key, ctx, NULL, key_p);
    cis_ctx_put(ctx);
    return reason;
}

static __attribute__((noinline)) ucs_status_t
unpack_slowly(const void *packed, ucs_sys_device_t sys_device, uintptr_t *key_p)
{
    cis_lease_t *key = NULL;
    /* UCX lets a process unpack without ever having opened a domain. */
    cis_reason_t reason =
        cis_driver_is_loaded()
            ? parse_and_attach(packed, cis_device_of(sys_device), &key)
            : CIS_REASON_NO_CONTEXT;

    if (reason != CIS_USABLE) {
        cis_reason_report(reason);
        return UCS_ERR_UNREACHABLE;
    }

    *key_p = (uintptr_t)key;
    return UCS_OK;
}

ucs_status_t cis_lease_unpack(const void *packed, ucs_sys_device_t sys_device,
                              uintptr_t *key_p)
{
    unsigned long long ctx_id;

    if (ucs_likely(cis_driver_is_loaded() &&
                   (cis_key_check_format(packed) == CIS_USABLE) &&
                   (CIS_CU(CtxGetId, NULL, &ctx_id) == CUDA_SUCCESS))) {
        int device = cis_device_of(sys_device);
        cis_lease_t *key;

        cis_lock();
        key = lease_from_cache(packed, device, ctx_id);
        if (ucs_likely(key != NULL)) {
            ++cis_stats[CIS_STAT_CACHE_HITS];
            ++cis_stats[CIS_STAT_KEYS];
            *key_p = (uintptr_t)key;
            cis_unlock();
            return UCS_OK;
        }
        cis_unlock();
    }

    return unpack_slowly(packed, sys_device, key_p);
}

/* Releases the lock. */
static __attribute__((noinline)) void release_slowly(cis_lease_t *key)
{
    do {
        cis_lease_t *next = cis_lease_next(key);

        cis_lease_end(key);
        key = next;
    } while (key != NULL);
    cis_cache_unlock();
}

void cis_lease_release(cis_lease_t *key)
{
    cis_lock();
    --cis_stats[CIS_STAT_KEYS];

    /* Without flags or pins, its mapping is open and nobody is looking. */
    if (ucs_likely((key->state == 0) && (cis_lease_next(key) == NULL) &&
                   !cis_cache.is_overfull &&
                   (cis_cache.spare_count < CIS_MAX_SPARE_LEASES))) {
        cis_lease_recycle(key);
        cis_unlock();
    } else {
        release_slowly(key);
    }
}

void cis_lease_unpin_retired(cis_lease_t *lease)
{
    cis_lock();
    atomic_fetch_sub(&lease->state, CIS_LEASE_PIN);
    cis_lease_settle(lease);
    cis_cache_unlock();
}

static const cis_key_body_t *body_of(const cis_lease_t *lease)
{
    return &lease->mapping->import->key;
}

int cis_lease_compare(const cis_lease_t *a, const cis_lease_t *b)
{
    int order = memcmp(&body_of(a)->export_id, &body_of(b)->export_id,
                       sizeof(cis_id_t));

    return (order != 0) ? order
                        : (a->registration > b->registration) -
                              (a->registration < b->registration);
}

/* UCS_ERR_NO_ELEM if the key has no live lease on the device. */
static inline ucs_status_t pin_existing(cis_lease_t *key, int device,
                                        cis_scope_t *scope,
                                        cis_lease_t **lease_p)
{
    for (cis_lease_t *lease = key; lease != NULL;
         lease              = cis_lease_next(lease)) {
        CUresult result;

        if (((device != CIS_ANY_DEVICE) && (device != lease->place.device)) ||
            !cis_lease_pin(lease)) {
            continue;
        }

        result = cis_scope_prove(scope, lease->place.ctx);
        if (ucs_likely(result == CUDA_SUCCESS)) {
            *lease_p = lease;
            return UCS_OK;
        }

        cis_lease_unpin(lease);
        if (result != CUDA_ERROR_CONTEXT_IS_DESTROYED) {
            return UCS_ERR_IO_ERROR;
        }
    }

    return UCS_ERR_NO_ELEM;
}

static __attribute__((cold)) ucs_status_t pin_new(cis_lease_t *key, int device,
                                                  CUcontext owner,
                                                  cis_scope_t *scope,
                                                  cis_lease_t **lease_p)
{
    cis_key_t copy = {
        .body = *body_of(key),
        .tail = {.registration = key->registration, .flags = key->key_flags}};
    ucs_status_t status;
    cis_lease_t *added;
    cis_ctx_t *ctx;

    if (atomic_load(&key->state) & CIS_LEASE_REVOKED) {
        return UCS_ERR_UNREACHABLE;
    }

    ctx = cis_ctx_pick(device, owner);
    if (ctx != NULL) {
        cis_attach(&copy, ctx, key, &added);
        cis_ctx_put(ctx);
    }

    status = pin_existing(key, device, scope, lease_p);

    /* It is too late to fall back. The driver can reach cuMemAlloc memory from
     * any device's context, if only slowly. */
    if ((status == UCS_ERR_NO_ELEM) && (owner != NULL)) {
        status = pin_existing(key, CIS_ANY_DEVICE, scope, lease_p);
    }

    if (status == UCS_ERR_NO_ELEM) {
        return (ctx == NULL) ? UCS_ERR_IO_ERROR : UCS_ERR_UNREACHABLE;
    }

    return status;
}

ucs_status_t cis_lease_pin_for(cis_lease_t *key, int device, CUcontext owner,
                               cis_scope_t *scope, cis_lease_t **lease_p)
{
    ucs_status_t status = pin_existing(key, device, scope, lease_p);

    return ucs_likely(status != UCS_ERR_NO_ELEM)
               ? status
               : pin_new(key, device, owner, scope, lease_p);
}

ucs_status_t cis_lease_pointer(cis_lease_t *key, uint64_t remote,
                               void **local_p)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    ucs_status_t status;
    cis_lease_t *lease;
    CUdevice device;

    if (!cis_lease_covers(key, remote, 1)) {
        return UCS_ERR_INVALID_ADDR;
    }

    if (CIS_CU(CtxGetDevice, &device) != CUDA_SUCCESS) {
        device = CIS_ANY_DEVICE;
    }

    status = cis_lease_pin_for(key, device, NULL, &scope, &lease);
    cis_scope_leave(&scope);
    if (status != UCS_OK) {
        return status;
    }

    cis_lock();
    atomic_fetch_or(&lease->state, CIS_LEASE_POINTER);
    cis_unlock();

    *local_p = (void *)(remote + lease->place.shift);
    cis_lease_unpin(lease);
    return UCS_OK;
}
