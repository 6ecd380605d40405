/* SPDX-License-Identifier: BSD-3-Clause
 * Checks on a table of chunks that was read from another process.
 */
#include "chunk_table.h"

_Static_assert(sizeof(cis_chunk_entry_t) == 112, "version 3");

static uint64_t check_of(const cis_chunk_table_t *table,
                         const cis_id_t *process)
{
    uint64_t check = cis_mix(process->word[0], process->word[1]), word;

    for (size_t at = sizeof(check); at < cis_chunk_table_length(table->count);
         at += sizeof(word)) {
        memcpy(&word, (const char *)table + at, sizeof(word));
        check = cis_mix(check, word);
    }

    return check;
}

void cis_chunk_table_seal(cis_chunk_table_t *table, const cis_id_t *process)
{
    table->check = check_of(table, process);
}

bool cis_chunk_table_is_valid(const cis_chunk_table_t *table, size_t length,
                              const cis_id_t *process)
{
    uint64_t end = 0;

    if ((length < sizeof(*table)) || (table->count > CIS_MOST_CHUNKS) ||
        (length != cis_chunk_table_length(table->count)) ||
        (table->check != check_of(table, process))) {
        return false;
    }

    for (uint64_t i = 0; i < table->count; ++i) {
        const cis_region_t *region = &cis_chunk_entries(table)[i].region;

        if (!cis_region_is_consistent(region) || (region->base < end) ||
            (region->kind != CIS_KIND_VMM) ||
            !(region->handle_types & CIS_HANDLE_FABRIC)) {
            return false;
        }
        end = cis_region_end(region);
    }

    return true;
}
