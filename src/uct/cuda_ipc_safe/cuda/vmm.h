/* SPDX-License-Identifier: BSD-3-Clause
 * Mirrors: addresses that we reserve for a peer's VMM chunks.
 *
 * Chunks that adjoin in their owner, and are mapped together, share a mirror,
 * so one call gives access to them and one copy can run across them. Any thread
 * may call these, without the lock and without a context.
 */

#ifndef CIS_VMM_H
#define CIS_VMM_H

#include "kind.h"

/* Its creator and each chunk that is mapped in it hold a reference. */
typedef struct cis_mirror cis_mirror_t;

CUresult cis_mirror_create(size_t size, cis_mirror_t **mirror_p);
void cis_mirror_put(cis_mirror_t *mirror);

/* Where a chunk is to be mapped. This takes no reference yet. */
cis_local_map_t cis_mirror_place(cis_mirror_t *mirror, size_t offset,
                                 size_t size);

/* Maps the chunk that we have at source once more, in a place from above. */
CUresult cis_mirror_alias(CUdeviceptr source, const cis_local_map_t *map);

/* Makes a chunk of our own in a mirror of its own, and yields its fabric
 * handle. It has no access yet, and is closed like a peer's. */
CUresult cis_mirror_allocate(int device, size_t size, cis_local_map_t *map,
                             uint8_t *fabric);

/* Makes mapped chunks usable. It can wait for the application's kernels. */
CUresult cis_mirror_give_access(CUdeviceptr base, size_t size, int device);

bool cis_mirror_exists_at(CUdeviceptr address);

#endif
