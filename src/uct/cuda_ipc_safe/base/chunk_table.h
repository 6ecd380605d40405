/* SPDX-License-Identifier: BSD-3-Clause
 * The table in which a process lists its fabric chunks, for importers that have
 * no channel to ask on. It lies in fabric memory, and follows the rules of
 * wire.h.
 *
 * Its owner rewrites it whole at any time, so a reader checks a copy of it. The
 * functions keep no state.
 */
#ifndef CIS_CHUNK_TABLE_H
#define CIS_CHUNK_TABLE_H

#include "wire.h"

typedef struct {
    cis_region_t region;
    /* The oldest registration whose keys may grow into it, or 0 for none. */
    uint64_t follower;
    uint8_t fabric[CIS_OPAQUE_SIZE];
} cis_chunk_entry_t;

/* count entries follow it, in the order of their addresses. */
typedef struct {
    uint64_t check;
    uint64_t count;
} cis_chunk_table_t;

#define CIS_MOST_CHUNKS                                                        \
    ((CIS_CHUNK_TABLE_SIZE - sizeof(cis_chunk_table_t)) /                      \
     sizeof(cis_chunk_entry_t))

/* count is at most CIS_MOST_CHUNKS. */
static inline size_t cis_chunk_table_length(uint64_t count)
{
    return sizeof(cis_chunk_table_t) + (count * sizeof(cis_chunk_entry_t));
}

static inline cis_chunk_entry_t *
cis_chunk_entries(const cis_chunk_table_t *table)
{
    return (cis_chunk_entry_t *)(table + 1);
}

/* Sets the check, which also covers whose table it is. */
void cis_chunk_table_seal(cis_chunk_table_t *table, const cis_id_t *process);

/* Whether length bytes are one intact table of that process. */
bool cis_chunk_table_is_valid(const cis_chunk_table_t *table, size_t length,
                              const cis_id_t *process);

#endif
