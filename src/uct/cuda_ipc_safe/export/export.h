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

#include "cuda/memory.h"
#include "base/table.h"
#include "base/wire.h"

typedef struct cis_export {
    cis_key_body_t key;  /* Constant. */
    cis_memory_t memory; /* Constant, and readable unlocked while held. */
    uint64_t marks;      /* Of the domains that packed it. */
    /* The latest registration over it that was invalidated. Keys of later ones
     * are good without asking, so nobody has to remember them all. */
    uint64_t invalidated;
    unsigned holds; /* Threads that are asking the driver about it. */
    bool ended;
    ucs_list_link_t subscriptions;
    cis_entry_t id_entry;
    cis_entry_t start_entry;
    ucs_list_link_t link;
} cis_export_t;

/* Grows whenever an export ends. While it has not, a pointer to one is good. */
extern CIS_HIDDEN uint64_t cis_exports_ended;

/* Finds or makes the export for a range; buffer_id is that of its first byte.
 * It releases the lock around driver calls. The export is valid until the
 * caller releases the lock. */
cis_reason_t cis_export_for(uint64_t address, size_t length, uint64_t buffer_id,
                            cis_export_t **export_p);

/* NULL if there is none by that name. */
cis_export_t *cis_export_find(const cis_id_t *id);

/* Releases the lock but keeps the export, so that the caller can ask the
 * driver about it. A free of its memory waits meanwhile. */
void cis_export_hold(cis_export_t *export);

/* Takes the lock again. finding is what the driver said; if that is
 * CIS_REASON_STALE_KEY the export ends. Returns the finding, or that reason if
 * the export has ended, and may be gone. */
cis_reason_t cis_export_unhold(cis_export_t *export, cis_reason_t finding);

/* Without the lock. Ends what overlaps the range, and waits a bounded time for
 * its importers to close it. */
void cis_export_end_range(uint64_t address, size_t length);

/* The same for exports that no domain among marks has packed. */
void cis_export_end_unmarked(uint64_t marks);

/* Stops access through one registration's keys to the exports in a range, and
 * waits in the same way. */
void cis_export_invalidate(uint64_t start, uint64_t end, uint64_t registration);

/* Ends exports whose memory went without a word from UCM. */
void cis_export_check_all(void);

/* No export may be left. */
void cis_export_free_tables(void);

#endif
