/* SPDX-License-Identifier: BSD-3-Clause
 * The memory that this process has offered to others.
 *
 * An export is one allocation, or one run of VMM chunks. It outlives the
 * registrations that packed it, since UCP may register for every message. It
 * ends when its memory is freed or the last domain that packed it closes.
 *
 * Call these with the lock held, unless a comment says otherwise.
 */
#ifndef CIS_EXPORT_H
#define CIS_EXPORT_H

#include "client.h"
#include "cuda/memory.h"

typedef struct cis_export {
    cis_key_body_t key;  /* Constant. */
    cis_memory_t memory; /* Constant, and readable unlocked while held. */
    uint64_t md_mask;    /* Of the domains that packed it. */
    /* The latest registration over it that was invalidated. Keys of later ones
     * are good without asking, so nobody has to remember them all. */
    uint64_t max_invalidated;
    /* Threads that ask the driver about it without the lock. It stays
     * meanwhile, and a free of its memory waits. */
    unsigned holds;
    bool ended;
    cis_subscribers_t subscribers;
    struct cis_export *same_start;
    ucs_list_link_t link;
} cis_export_t;

/* Finds or makes the export for a range; buffer_id is that of its first byte.
 * The export is valid until the
 * caller releases the lock. */
cis_reason_t cis_export_for_unlocking(uint64_t address, size_t length,
                                      uint64_t buffer_id,
                                      cis_export_t **export_p);

/* NULL if there is none by that name. */
cis_export_t *cis_export_find(const cis_id_t *id);

/* Ends a hold. finding is what the driver said; if that is
 * CIS_REASON_STALE_KEY the export ends. Returns the finding, or that reason if
 * the export has ended, and may be gone. */
cis_reason_t cis_export_unhold(cis_export_t *export, cis_reason_t finding);

/* Without the lock. Ends what overlaps the range, and waits a bounded time for
 * its importers to close it. */
void cis_export_end_range(uint64_t address, size_t length);

/* The same for exports that no domain among md_mask has packed. */
void cis_export_end_unused_unlocking(uint64_t md_mask);

/* Stops access through one registration's keys to the exports in a range, and
 * waits in the same way. */
void cis_export_invalidate_unlocking(uint64_t start, uint64_t end,
                                     uint64_t registration);

/* Ends exports whose memory went without a word from UCM. */
void cis_export_check_all_unlocking(void);

/* No export may be left. */
void cis_export_free_tables(void);

#endif
