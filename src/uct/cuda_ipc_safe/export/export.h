/* SPDX-License-Identifier: BSD-3-Clause
 * The regions that this process has offered to others, and their end.
 *
 * An export is one allocation or one VMM chunk. It outlives the registrations
 * that packed it, since UCP may register for every message. It ends when its
 * memory is freed, or when the last domain that packed it closes.
 *
 * A free goes like this: UCM reports it, unread SUBSCRIBEs are taken in, the
 * word becomes ENDING, subscribers get a REVOKE, the free waits briefly for
 * their closes, the word becomes GONE, and the driver frees. The driver may
 * also refuse, or take long. So the export stays until its memory is seen to be
 * gone, and is live again only if the memory is still there when the free is
 * known to have returned. A pool's allocation ends at once, as do exports whose
 * context or last domain ends.
 *
 * Only export.c writes an export. Call these with the lock held, unless a
 * comment says otherwise.
 */

#ifndef CIS_EXPORT_H
#define CIS_EXPORT_H

#include "base/ranges.h"
#include "client.h"
#include "cuda/memory.h"

typedef enum {
    CIS_EXPORT_LIVE,
    CIS_EXPORT_FREEING, /* The free waits for importers. */
    CIS_EXPORT_FREED,   /* The free has gone on to the driver. */
    CIS_EXPORT_ENDED    /* It cannot be found, and goes with its last hold. */
} cis_export_state_t;

typedef struct {
    cis_export_state_t state;

    /* Constant, and readable without the lock during a hold. */
    cis_region_t region;
    cis_ticket_t ticket;
    cis_memory_t memory;

    uint64_t md_mask;  /* Of the domains that packed it. */
    uint64_t follower; /* As in the table of chunks. */

    /* Threads that ask the driver about it, or copy it, without the lock. It
     * stays meanwhile, and a free of its memory waits. */
    unsigned holds;

    /* About its latest free, if the number is not 0. */
    pthread_t freed_by;
    uint64_t free_number;

    uint64_t subscribers; /* The bits of the clients that may have it mapped. */
    cis_range_t range;
    ucs_list_link_t link; /* In the list for its state. */
} cis_export_t;

/* Finds or makes the export at address, for the domain with md_bit. buffer_id
 * is what the driver has just said of that address. The export is valid until
 * the caller releases the lock. */
cis_reason_t cis_export_get_unlocking(uint64_t address, uint64_t buffer_id,
                                      uint64_t md_bit, cis_export_t **export_p);

/* The same for the chunk at *at, which then moves past it, or one step across a
 * hole. CIS_REASON_VMM_HOLE means that no chunk is there. */
cis_reason_t cis_export_next_chunk_unlocking(uint64_t *at, uint64_t md_bit,
                                             cis_export_t **export_p);

/* The first one between start and end, or NULL. */
cis_export_t *cis_export_first(uint64_t start, uint64_t end);

/* NULL if there is none. */
cis_export_t *cis_export_find(uint64_t region, uint64_t base);

/* Grows whenever a chunk starts or stops being live. */
uint64_t cis_exports_chunk_changes(void);

/* How a key names a reservation. Never 0. */
static inline uint64_t cis_reservation_name(cis_extent_t reservation)
{
    return cis_mix(cis_mix(0, reservation.base), reservation.size) | 1;
}

/* That of a chunk, or 0 if no key may grow into it. */
static inline uint64_t cis_export_reservation(const cis_export_t *export)
{
    return export->memory.is_mirrored
               ? 0
               : cis_reservation_name(export->memory.reservation);
}

/* That registration's keys may grow into the chunk. */
void cis_export_note_follower(cis_export_t *export, uint64_t registration);

/* The client may have the region mapped. If that is not live, it gets a REVOKE
 * at once. */
void cis_export_subscribe(const cis_client_t *client, uint64_t region,
                          uint64_t base);

/* The application has packed it, which may show that its free was refused. */
void cis_export_note_packed(cis_export_t *export);

/* Proves that the memory is there, and makes a handle if handle->type asks for
 * one. CIS_NOT_YET if a free of it may still be under way. Unless the answer is
 * CIS_USABLE, the export may be gone. */
cis_reason_t cis_export_share_unlocking(cis_export_t *export,
                                        cis_handle_t *handle);

/* Copies for an importer that has no mapping, under a key with that
 * registration. The answers are as above, but the export may always be gone. */
cis_reason_t cis_export_copy_unlocking(cis_export_t *export,
                                       uint64_t registration,
                                       cis_extent_t range, void *host,
                                       bool is_write);

/* Without the lock, just before the range is freed. */
void cis_exports_before_free(uint64_t address, size_t length);

/* Without the lock, once the range has been allocated or mapped. */
void cis_exports_after_allocation(uint64_t address, size_t length);

/* Ends the exports that no domain in md_mask has packed. It waits for importers
 * until deadline. */
void cis_exports_end_unused_unlocking(uint64_t md_mask, double deadline);

/* Ends the exports whose memory ends with the context. Unless that has happened
 * already, it waits for importers as a free does. */
void cis_exports_end_in_unlocking(const cis_ctx_t *ctx);

/* For the worker: goes on through the exports that others have mapped, and ends
 * those whose memory went without a word from UCM. */
void cis_exports_check_unlocking(void);

/* Whether such a check may find anything. */
bool cis_exports_need_checks(void);

/* For the reaper: if somebody needs to know, waits until the frees that were
 * reported have returned. */
void cis_exports_await_frees_unlocking(void);

#endif
