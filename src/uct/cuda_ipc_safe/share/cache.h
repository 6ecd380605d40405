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
#include "lease.h"
#include "peer.h"
#include "table.h"

#define CIS_VERIFIED_SLOTS 8

typedef struct {
    cis_key_body_t key; /* Constant. */
    cis_peer_t *peer;   /* NULL without a channel, or after a hang-up. */
    bool has_channel;   /* Constant. */
    bool revoked;       /* It can no longer be found. */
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
    cis_mapping_state_t state;
    cis_import_t *import;
    cis_ctx_t *ctx;  /* A reference, until it is closed. */
    cis_view_t view; /* Zero if it never opened. */
    double idle_since;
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

/* By the first word of the export's id. */
extern cis_table_t cis_imports;

/* Revoked ones too. */
extern ucs_list_link_t cis_import_list;

static inline cis_import_t *cis_import_find(uint64_t id_word)
{
    return cis_table_get(&cis_imports, id_word);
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

/* mapping is open. NULL if out of memory. */
cis_lease_t *cis_lease_create(cis_mapping_t *mapping,
                              const cis_key_tail_t *tail);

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
