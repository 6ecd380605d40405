/* SPDX-License-Identifier: BSD-3-Clause
 * Reading a peer's table of chunks (base/chunk_table.h), in the place of asking
 * it. The table is mapped and cached like a chunk. Call it with the lock held.
 */

#ifndef CIS_IMPORT_CHUNKS_H
#define CIS_IMPORT_CHUNKS_H

#include "base/chunk_table.h"
#include "open.h"

/* Fills an empty set with the first chunks that the key reaches between start
 * and end. If *table_p is NULL it gets a copy of the table, which the caller
 * frees, and may pass again. */
cis_reason_t cis_chunks_find_unlocking(const cis_search_t *search,
                                       cis_chunk_table_t **table_p,
                                       uint64_t start, uint64_t end,
                                       cis_mapping_set_t *set);

#endif
