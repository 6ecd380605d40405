/* SPDX-License-Identifier: BSD-3-Clause
 * An unpacked key: its leases on mappings, and pinning them for a copy.
 *
 * A key is its first lease. It gains another for each further device, or new
 * context, that it is used from. A lease keeps a mapping from being evicted,
 * but revocation can close the mapping under it. A pin keeps the memory mapped
 * whatever happens, and keeps the lease even after the key is released.
 *
 * Any thread may call these, without the lock.
 */
#ifndef CIS_LEASE_H
#define CIS_LEASE_H

#include "cuda/scope.h"

#include <ucs/sys/topo/base/topo.h>
#include <ucs/type/status.h>

/* The flags in a lease's state change only under the lock. */
enum {
    CIS_LEASE_RETIRED  = 1, /* It takes no new pin. */
    CIS_LEASE_REVOKED  = 2, /* And the key must not be opened again. */
    CIS_LEASE_ORPHANED = 4, /* And its copies may have met dead memory. */
    CIS_LEASE_RELEASED = 8, /* Its key is gone; the last pin frees it. */
    CIS_LEASE_POINTER = 16, /* Pinned by rkey_ptr, until the key is released. */
    CIS_LEASE_PIN     = 32  /* One pin; the count lies above the flags. */
};

/* Where a mapping is. */
typedef struct {
    uint64_t base; /* The range in the exporter's addresses. */
    uint64_t size;
    uint64_t shift; /* Added to such an address, gives ours. */
    cis_ctx_t *ctx; /* A lease may look into it only while pinned. */
    unsigned long long ctx_id;
    int device;
} cis_place_t;

/* Constant once handed out, apart from state, next and link. */
typedef struct cis_lease {
    cis_place_t place;
    uint64_t registration;
    uint32_t key_flags;
    atomic_uint state;
    /* Appended with release order, under the lock; read with acquire. */
    _Atomic(struct cis_lease *) next;
    struct cis_mapping *mapping;
    ucs_list_link_t link;
} cis_lease_t;

/* Yields a key, as an integer, for the caller to end with cis_lease_release; or
 * reports why not, and answers UCS_ERR_UNREACHABLE. sys_device is where the
 * local buffer is expected, if that is known. */
ucs_status_t cis_lease_unpack(const void *packed, ucs_sys_device_t sys_device,
                              uintptr_t *key_p);

/* Safe at any time, also after the last domain has closed. */
void cis_lease_release(cis_lease_t *key);

/* Orders keys; two are equal if they grant the same access. */
int cis_lease_compare(const cis_lease_t *a, const cis_lease_t *b);

/* Pins the key's lease for a local buffer on device, opening one if need be,
 * and proves its context in scope. owner is the buffer's context, if any. */
ucs_status_t cis_lease_pin_for(cis_lease_t *key, int device, CUcontext owner,
                               cis_scope_t *scope, cis_lease_t **lease_p);

/* Our address for the exporter's, good until the key is released or the last
 * domain closes. */
ucs_status_t cis_lease_pointer(cis_lease_t *key, uint64_t remote,
                               void **local_p);

void cis_lease_unpin_retired(cis_lease_t *lease);

static inline cis_lease_t *cis_lease_next(const cis_lease_t *lease)
{
    return atomic_load_explicit(&lease->next, memory_order_acquire);
}

static inline bool cis_lease_covers(const cis_lease_t *lease, uint64_t remote,
                                    size_t length)
{
    uint64_t offset = remote - lease->place.base;

    return (offset < lease->place.size) &&
           (length <= (lease->place.size - offset));
}

/* Relaxed: a copy that races with the flag is covered by its pin. */
static inline bool cis_lease_is_retired(const cis_lease_t *lease)
{
    return atomic_load_explicit(&lease->state, memory_order_relaxed) &
           CIS_LEASE_RETIRED;
}

static inline bool cis_lease_is_orphaned(const cis_lease_t *lease)
{
    return atomic_load_explicit(&lease->state, memory_order_relaxed) &
           CIS_LEASE_ORPHANED;
}

/* Pin and flags share a word, so whoever retires the lease sees the pin, or we
 * see the flag. */
static inline bool cis_lease_pin(cis_lease_t *lease)
{
    unsigned state = atomic_load_explicit(&lease->state, memory_order_relaxed);

    do {
        if (ucs_unlikely(state & CIS_LEASE_RETIRED)) {
            return false;
        }
    } while (!atomic_compare_exchange_weak(&lease->state, &state,
                                           state + CIS_LEASE_PIN));
    return true;
}

/* With a flag set somebody may be waiting to close or free, and the count must
 * drop under the lock. Otherwise the lease is not touched after it has. */
static inline void cis_lease_unpin(cis_lease_t *lease)
{
    unsigned state = atomic_load_explicit(&lease->state, memory_order_relaxed);

    do {
        if (ucs_unlikely(state & (CIS_LEASE_RETIRED | CIS_LEASE_RELEASED))) {
            cis_lease_unpin_retired(lease);
            return;
        }
    } while (!atomic_compare_exchange_weak(&lease->state, &state,
                                           state - CIS_LEASE_PIN));
}

#endif
