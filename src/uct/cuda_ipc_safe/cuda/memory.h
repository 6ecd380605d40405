/* SPDX-License-Identifier: BSD-3-Clause
 * Exporting and mapping GPU memory of any kind.
 *
 * Any thread may call these, and without the lock unless a comment says
 * otherwise. A failure leaves nothing behind.
 */
#ifndef CIS_MEMORY_H
#define CIS_MEMORY_H

#include "kind.h"

/* Finds the chunks that hold a range, and describes them in ticket. On success
 * the caller owns memory, must not move it, and ends it with
 * cis_memory_forget. */
cis_reason_t cis_memory_find(CUdeviceptr address, size_t length,
                             cis_memory_t *memory, cis_ticket_t *ticket);

/* The VMM reservation around a chunk or a hole. Its size is 0 elsewhere. */
cis_extent_t cis_memory_reservation(CUdeviceptr address);

/* Whether the chunk there is the application's, in just that reservation. */
bool cis_memory_is_in(CUdeviceptr address, cis_extent_t reservation);

/* With the lock held. */
void cis_memory_forget(cis_memory_t *memory);

/* Whether cis_memory_find would give these chunks for the range, provided that
 * they are still there. */
static inline bool cis_memory_fits(const cis_memory_t *memory,
                                   CUdeviceptr address, size_t length)
{
    CUdeviceptr end = address + length;

    return ((address - memory->base) < memory->chunks[0].size) &&
           (length <= (memory->base + memory->size - address)) &&
           ((memory->chunk_count == 1) ||
            (end > memory->chunks[memory->chunk_count - 1].base));
}

/* CIS_USABLE if chunks first to end - 1 are as they were, CIS_REASON_STALE_KEY
 * if one is gone, and CIS_REASON_EXPORT_FAILED if the driver will not say. */
cis_reason_t cis_memory_check(const cis_memory_t *memory, unsigned first,
                              unsigned end);

/* Whether the two name different allocations for some address. Asks the driver
 * nothing, so the lock may be held. */
bool cis_memory_conflicts(const cis_memory_t *a, const cis_memory_t *b);

/* Makes a handle to one chunk. The caller ends *fd with cis_fd_close. It is
 * close-on-exec, or -1 for a fabric handle. */
cis_reason_t cis_memory_share(const cis_memory_t *memory, unsigned index,
                              cis_handle_type_t type, cis_handle_t *handle,
                              int *fd);

CUresult cis_local_map_open(cis_kind_id_t kind, cis_handle_iter_t *iter,
                            cis_ctx_t *ctx, cis_local_map_t *map);

/* No copy may still use the map. ctx may have ended. */
void cis_local_map_close(cis_kind_id_t kind, const cis_local_map_t *map,
                         cis_ctx_t *ctx);

#endif
