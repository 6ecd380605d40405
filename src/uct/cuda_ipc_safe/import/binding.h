/* SPDX-License-Identifier: BSD-3-Clause
 * What ties an rkey to a mapping, and pins it for a copy.
 *
 * An rkey is its first binding. It gains another for each further device, or
 * new context, that it is used from. A binding keeps a mapping from being
 * evicted, but revocation can close the mapping under it. A pin keeps the
 * memory mapped whatever happens, and keeps the binding even after the rkey is
 * released. Any thread may call these, without the lock.
 */
#ifndef CIS_BINDING_H
#define CIS_BINDING_H

#include "cuda/context.h"

/* The flags in a binding's state change only under the lock. */
enum {
    CIS_BINDING_RETIRED = 1, /* It takes no new pin. */
    CIS_BINDING_REVOKED = 2, /* And nothing that is pinned may start. */
    CIS_BINDING_FINAL   = 4, /* And asking its owner again would be in vain. */
    /* Its owner has gone on without us, so a get, or a put, that has not been
     * seen to end must not report success. */
    CIS_BINDING_LOST_READS  = 8,
    CIS_BINDING_LOST_WRITES = 16,
    CIS_BINDING_RELEASED    = 32, /* Its rkey is gone; the last pin frees it. */
    CIS_BINDING_POINTER = 64,  /* Pinned by rkey_ptr, until it is released. */
    CIS_BINDING_HELD    = 128, /* Pinned apart from any copy or other chunk. */
    CIS_BINDING_PIN     = 256  /* One pin; the count lies above the flags. */
};

/* Where a mapping is. */
typedef struct {
    uint64_t base; /* The range in the exporter's addresses. */
    uint64_t size;
    uint64_t shift; /* Added to such an address, gives ours. */
    cis_ctx_t *ctx; /* A binding may look into it only while pinned. */
    int device;
} cis_window_t;

/* Constant once handed out, apart from the atomic members and link. */
typedef struct cis_binding {
    cis_window_t window;
    uint64_t registration;
    uint32_t key_flags;
    atomic_uint state;
    atomic_uint lost_at; /* cis_importer.losses, once it has lost its reads. */
    _Atomic(struct cis_binding *) next; /* Written under the lock. */
    /* In a segment, the next chunk's. Steady while one pin covers both. */
    _Atomic(struct cis_binding *) following;
    struct cis_mapping *mapping;
    struct cis_peer *peer;
    ucs_list_link_t link;
} cis_binding_t;

static inline bool cis_range_holds(uint64_t base, uint64_t size,
                                   uint64_t address, size_t length)
{
    return ((address - base) < size) && (length <= (size - (address - base)));
}

/* Pin and flags share a word, so whoever retires the binding sees the pin, or
 * we see the flag. cis_binding_unpin undoes it. */
static inline bool cis_binding_pin(cis_binding_t *binding)
{
    unsigned state = binding->state;

    while (!(state & CIS_BINDING_RETIRED)) {
        if (atomic_compare_exchange_weak(&binding->state, &state,
                                         state + CIS_BINDING_PIN)) {
            return true;
        }
    }

    return false;
}

#endif
