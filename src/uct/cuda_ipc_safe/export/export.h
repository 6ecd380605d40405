/* SPDX-License-Identifier: BSD-3-Clause
 * The memory that this process has offered to others.
 *
 * An export is one allocation, one VMM chunk, or a run of chunks that crosses
 * reservations. It outlives the
 * registrations that packed it, since UCP may register for every message. It
 * ends when its memory is freed or the last domain that packed it closes.
 *
 * Call these with the lock held, unless a comment says otherwise.
 */
#ifndef CIS_EXPORT_H
#define CIS_EXPORT_H

#include "base/ranges.h"
#include "client.h"
#include "cuda/memory.h"

/* UCM reports a free before the driver has had its say, and the driver may
 * refuse. So the export is only revoked, and stays until its memory is seen to
 * be gone. If that is still there and in use, it is live again. */
typedef enum {
    CIS_EXPORT_LIVE,
    CIS_EXPORT_FREEING, /* The free waits for importers. */
    CIS_EXPORT_FREED,   /* The free has gone on to the driver. */
    CIS_EXPORT_ENDED    /* It cannot be found, and goes with its last hold. */
} cis_export_state_t;

typedef struct cis_export {
    struct cis_export *same_start;
    cis_export_state_t state;
    cis_key_body_t key;  /* Constant. */
    cis_memory_t memory; /* Constant, and readable unlocked while held. */
    uint64_t md_mask;    /* Of the domains that packed it. */
    /* The latest registration over it that was invalidated. Keys of later ones
     * are good without asking, so nobody has to remember them all. */
    uint64_t max_invalidated;
    /* Threads that ask the driver about it without the lock. It stays
     * meanwhile, and a free of its memory waits. */
    unsigned holds;
    const cis_waiter_t *freer; /* While it is FREEING. */
    double freed_at;
    unsigned next_to_check; /* A chunk. */
    cis_subscribers_t subscribers;
    cis_range_t range;
    ucs_list_link_t link;
    ucs_list_link_t freed_link; /* To itself, unless in that list. */
} cis_export_t;

/* Finds or makes the export for a range; buffer_id is that of its first byte.
 * The export is valid until the
 * caller releases the lock. */
cis_reason_t cis_export_for_unlocking(uint64_t address, size_t length,
                                      uint64_t buffer_id,
                                      cis_export_t **export_p);

/* The one that starts in the allocation or chunk at address, if there is one.
 */
cis_export_t *cis_export_at(uint64_t address, uint64_t buffer_id);

/* NULL if there is none by that name. */
cis_export_t *cis_export_find(const cis_id_t *id);

/* Ends a hold. finding is what the driver said; if that is
 * CIS_REASON_STALE_KEY the export ends. Returns the finding, or that reason if
 * the export is being freed or has ended, and may be gone. */
cis_reason_t cis_export_unhold(cis_export_t *export, cis_reason_t finding);

/* Holds it while asking about chunks first to end - 1. */
cis_reason_t cis_export_check_unlocking(cis_export_t *export, unsigned first,
                                        unsigned end);

/* The driver must have refused its free, if there was one. */
void cis_export_revive(cis_export_t *export);

/* An importer that tired of waiting for us may be copying already, while its
 * subscription still lies in our socket. Waits for those to be read. */
void cis_export_catch_up_unlocking(double seconds);

/* Without the lock, just before the range is freed. Revokes what overlaps it,
 * and waits for importers while that helps. */
void cis_export_before_free(uint64_t address, size_t length);

/* Ends the exports that no domain in md_mask has packed, and waits likewise. */
void cis_export_end_unused_unlocking(uint64_t md_mask);

/* Stops access through one registration's keys to the exports in a range, and
 * waits for their copies. The caller has caught up. */
void cis_export_invalidate_unlocking(uint64_t start, uint64_t end,
                                     uint64_t registration);

/* No export may be left. */
void cis_export_free_tables(void);

#endif
