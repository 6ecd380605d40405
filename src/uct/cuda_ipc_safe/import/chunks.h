/* SPDX-License-Identifier: BSD-3-Clause
 * Reading a peer's table of chunks (base/chunk_table.h), in the place of asking
 * it. The table is mapped and cached like a chunk. Call these with the lock
 * held.
 */
#ifndef CIS_IMPORT_CHUNKS_H
#define CIS_IMPORT_CHUNKS_H

#include "base/chunk_table.h"
#include "open.h"

/* Yields an intact copy of the key's table, which the caller frees. The last
 * three arguments are cis_open's. */
cis_reason_t cis_chunks_read_unlocking(cis_peer_t *peer, const cis_key_t *key,
                                       cis_chunk_table_t **table_p,
                                       cis_ctx_t *ctx, double *patience,
                                       bool may_fall_back);

/* Makes sources of up to CIS_MAX_GRANTS chunks that the key reaches between *at
 * and end, and moves *at past them. Returns how many. */
unsigned cis_chunks_pick(const cis_chunk_table_t *table, cis_peer_t *peer,
                         const cis_key_t *key, uint64_t *at, uint64_t end,
                         cis_source_t *sources);

#endif
