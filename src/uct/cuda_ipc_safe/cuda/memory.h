/* SPDX-License-Identifier: BSD-3-Clause
 * Exporting and mapping GPU memory of any kind.
 *
 * Any thread may call these, and without the lock unless a comment says
 * otherwise. A failure leaves nothing behind.
 */

#ifndef CIS_MEMORY_H
#define CIS_MEMORY_H

#include "kind.h"

/* Finds the allocation or chunk at address, and describes it in ticket. With
 * only_chunk, anything else is CIS_REASON_VMM_HOLE. On success the caller owns
 * memory, must not move it, and ends it with cis_memory_forget. */
cis_reason_t cis_memory_find(CUdeviceptr address, bool only_chunk,
                             cis_memory_t *memory, cis_ticket_t *ticket);

/* Whether it is managed memory, or from a pool that has no handle type. */
bool cis_memory_is_unshareable(CUdeviceptr address);

/* The VMM reservation around a hole or a chunk, or one of size 0. */
cis_extent_t cis_memory_reservation(CUdeviceptr address);

/* With the lock held. */
void cis_memory_forget(cis_memory_t *memory);

/* CIS_USABLE if it is still there, CIS_REASON_STALE_KEY if it is gone, and
 * CIS_REASON_EXPORT_FAILED if the driver will not say. */
cis_reason_t cis_memory_check(const cis_memory_t *memory);

/* Makes a handle, and checks the memory. The caller ends handle->fd with
 * cis_fd_close. It is close-on-exec, or -1 for a fabric handle. */
cis_reason_t cis_memory_share(const cis_memory_t *memory,
                              cis_handle_type_t type, cis_handle_t *handle);

/* Copies on a stream of its own, so that it waits for no kernel. Either end may
 * be host memory. */
CUresult cis_memory_copy(cis_ctx_t *ctx, CUdeviceptr to, CUdeviceptr from,
                         size_t size);

/* The same between host memory and the driver's, in the context that owns that.
 */
CUresult cis_memory_move(CUdeviceptr address, void *host, size_t size,
                         bool to_gpu);

/* The caller has set map->size, and for a chunk all of map. */
CUresult cis_local_map_open(cis_kind_id_t kind, const cis_ticket_t *ticket,
                            const cis_handle_t *handle, cis_ctx_t *ctx,
                            cis_local_map_t *map);

/* No copy may still use the map. ctx may have ended, and is NULL for a chunk.
 */
void cis_local_map_close(cis_kind_id_t kind, const cis_local_map_t *map,
                         cis_ctx_t *ctx);

#endif
