/* SPDX-License-Identifier: BSD-3-Clause
 * The process-wide cache of peers' memory, and when its mappings close.
 *
 *   import (a peer's export) <- mapping (on one device) <- lease (of one key)
 *
 * Each lives as long as anything to its right. An open mapping without a lease
 * is idle, and only such a one is evicted or expired. A retired mapping takes
 * no new work, and closes when none of its leases is pinned.
 *
 * Call everything with the lock held. A call that can make a mapping idle must
 * be followed by cis_cache_unlock in place of cis_unlock.
 */
#ifndef CIS_CACHE_H
#define CIS_CACHE_H

#include "cuda/memory.h"
#include "import/rkey.h"
#include "import/peer.h"
#include "base/table.h"

#include <stdlib.h>

#define CIS_VERIFIED_SLOTS 8

/* Rendezvous unpacks a key for each message; this many spare it a malloc. */
#define CIS_MAX_SPARE_LEASES 256

typedef struct {
    cis_entry_t entry;  /* By the first word of the export's id. */
    cis_key_body_t key; /* Constant, like its digest. */
    uint64_t digest;
    cis_peer_t *peer; /* NULL without a channel, or after a hang-up. */
    bool has_channel; /* Constant. */
    bool revoked;     /* It can no longer be found. */
    /* Registrations up to this one may have been invalidated, and need the
     * exporter's word, unless they had it lately. */
    uint64_t doubtful;
    uint64_t verified[CIS_VERIFIED_SLOTS];
    unsigned next_slot;
    ucs_list_link_t mappings;
    ucs_list_link_t debts;
    ucs_list_link_t link;
} cis_import_t;

typedef enum {
    CIS_MAPPING_OPENING, /* By the thread that has its only lease. */
    CIS_MAPPING_OPEN,
    CIS_MAPPING_RETIRED,
    CIS_MAPPING_CLOSING,
    CIS_MAPPING_CLOSED
} cis_mapping_state_t;

typedef struct cis_mapping {
    cis_place_t place; /* Its ctx is a reference, until it is closed. */
    cis_mapping_state_t state;
    cis_import_t *import;
    cis_view_t view;   /* Zero if it never opened. */
    double idle_since; /* 0 until the reaper has seen it idle. */
    ucs_list_link_t leases;
    ucs_list_link_t link;
    ucs_list_link_t queue_link; /* Among the idle, or those to be closed. */
} cis_mapping_t;

/* A REVOKE or INVALIDATE that has yet to take effect. */
typedef struct {
    uint64_t sequence;
    uint64_t registration; /* 0 for a REVOKE. */
    ucs_list_link_t link;
} cis_debt_t;

typedef struct {
    cis_table_t imports;
    ucs_list_link_t all_imports; /* Revoked ones too. */
    ucs_list_link_t idle;        /* Least recently used first. */
    /* Due to be closed. The application's thread closes what it evicts, as it
     * could otherwise end the context under the reaper. */
    ucs_list_link_t evicted;
    ucs_list_link_t retired;
    unsigned closing;

    /* Of the mappings that are open. */
    size_t open_count;
    size_t open_bytes;
    size_t expirable_count;
    bool is_overfull;

    unsigned spare_count;
    cis_lease_t *spare_leases[CIS_MAX_SPARE_LEASES];
} cis_cache_t;

extern CIS_HIDDEN cis_cache_t cis_cache;

static inline cis_import_t *cis_import_find(uint64_t id_word)
{
    _Static_assert(offsetof(cis_import_t, entry) == 0, "NULL stays NULL");
    return (cis_import_t *)cis_table_find(&cis_cache.imports, id_word);
}

static inline bool cis_import_trusts(const cis_import_t *import,
                                     uint64_t registration)
{
    if (ucs_likely(registration > import->doubtful)) {
        return true;
    }

    for (unsigned i = 0; i < CIS_VERIFIED_SLOTS; ++i) {
        if ((import->verified[i] == registration) && (registration != 0)) {
            return true;
        }
    }

    return false;
}

/* Notes the exporter's word that registration is good, and that none after
 * doubtful has been invalidated. */
void cis_import_verify(cis_import_t *import, uint64_t registration,
                       uint64_t doubtful);

/* Makes a mapping that is opening, and its import if there is none. Returns
 * its lease, or NULL if out of memory. */
cis_lease_t *cis_mapping_begin(const cis_key_t *key, cis_peer_t *peer,
                               cis_ctx_t *ctx);

/* Ends the opening of the lease's mapping; view is NULL if that failed. */
void cis_mapping_finish(cis_lease_t *lease, const cis_view_t *view);

static inline cis_lease_t *cis_lease_alloc(void)
{
    return ucs_likely(cis_cache.spare_count > 0)
               ? cis_cache.spare_leases[--cis_cache.spare_count]
               : malloc(sizeof(cis_lease_t));
}

static inline void cis_lease_init(cis_lease_t *lease, cis_mapping_t *mapping,
                                  const cis_key_tail_t *tail)
{
    lease->place        = mapping->place;
    lease->registration = tail->registration;
    lease->key_flags    = tail->flags;
    lease->mapping      = mapping;
    atomic_init(&lease->state, 0);
    atomic_init(&lease->next, NULL);
    ucs_list_add_head(&mapping->leases, &lease->link);
}

/* mapping is open. NULL if out of memory. */
static inline cis_lease_t *cis_lease_create(cis_mapping_t *mapping,
                                            const cis_key_tail_t *tail)
{
    cis_lease_t *lease = cis_lease_alloc();

    if (ucs_likely(lease != NULL)) {
        if (ucs_list_is_empty(&mapping->leases)) {
            ucs_list_del(&mapping->queue_link);
        }

        cis_lease_init(lease, mapping, tail);
    }

    return lease;
}

/* Frees a lease of an open mapping. There must be room for a spare one. */
static inline void cis_lease_recycle(cis_lease_t *lease)
{
    cis_mapping_t *mapping = lease->mapping;

    ucs_list_del(&lease->link);
    cis_cache.spare_leases[cis_cache.spare_count++] = lease;
    if (ucs_list_is_empty(&mapping->leases)) {
        mapping->idle_since = 0;
        ucs_list_add_tail(&cis_cache.idle, &mapping->queue_link);
    }
}

/* Frees the lease, now or with its last pin. */
void cis_lease_end(cis_lease_t *lease);

/* Does what the loss of a pin may have made due. */
void cis_lease_settle(cis_lease_t *lease);

/* Closes what the caller evicted, without the lock meanwhile. */
void cis_cache_close_evicted(void);

/* The same, and then releases the lock. */
void cis_cache_unlock(void);

/* Closes one retired mapping that is due, without the lock meanwhile. Returns
 * whether there was one. */
bool cis_cache_close_next(void);

/* Closes all that are due, and waits until deadline for those that other
 * threads are closing. */
void cis_cache_flush(double deadline);

/* Evicts idle mappings until one more of this size is within the limits. */
void cis_cache_make_room(size_t size);

void cis_cache_evict_all(void);

bool cis_cache_can_expire(void);
void cis_cache_expire(void);

/* Stops new work on a mapping in any state, and adds flags to its leases.
 * Follow it with cis_import_settle. */
void cis_mapping_retire(cis_mapping_t *mapping, unsigned flags);

/* Sends the answers that have become due, and frees what is no longer needed,
 * which may be the import itself. */
void cis_import_settle(cis_import_t *import);

/* No import may be findable. */
void cis_cache_free_tables(void);

#endif
