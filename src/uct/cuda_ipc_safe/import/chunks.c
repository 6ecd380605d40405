/* SPDX-License-Identifier: BSD-3-Clause
 * Reading a peer's table of chunks.
 */
#include "chunks.h"

#include "cuda/memory.h"

#include <stdlib.h>
#include <unistd.h>

/* A copy is torn if the owner writes meanwhile, which takes microseconds. */
#define CIS_TABLE_READS 16
#define CIS_TABLE_PAUSE 100

/* The head comes first, for the length of the rest. */
static bool read_once(const cis_mapping_t *pin, const cis_key_t *key,
                      cis_ctx_t *ctx, cis_chunk_table_t *table)
{
    size_t length;

    if ((cis_memory_copy(ctx, (uintptr_t)table, pin->map.base,
                         sizeof(*table)) != CUDA_SUCCESS) ||
        (table->count > CIS_MOST_CHUNKS)) {
        return false;
    }

    length = cis_chunk_table_length(table->count);
    return (cis_memory_copy(ctx, (uintptr_t)table, pin->map.base, length) ==
            CUDA_SUCCESS) &&
           cis_chunk_table_is_valid(table, length, &key->owner.process);
}

cis_reason_t cis_chunks_read_unlocking(cis_peer_t *peer, const cis_key_t *key,
                                       cis_chunk_table_t **table_p,
                                       cis_ctx_t *ctx, double *patience,
                                       bool may_fall_back)
{
    const cis_region_t region = cis_key_table(key);
    cis_source_t source = {.import = cis_import_get(peer, &region, false),
                           .handle = {.type = CIS_HANDLE_FABRIC, .fd = -1}};
    cis_chunk_table_t *table = malloc(CIS_CHUNK_TABLE_SIZE);
    cis_reason_t reason      = CIS_REASON_OUT_OF_MEMORY;

    memcpy(source.handle.fabric, key->ticket.handle, CIS_OPAQUE_SIZE);
    cis_unlock();
    if ((source.import != NULL) && (table != NULL)) {
        reason = cis_open(key, &source, 1, ctx, patience, may_fall_back);
    }

    if ((reason == CIS_USABLE) &&
        ((source.mapping == NULL) || !cis_mapping_pin(source.mapping))) {
        reason = CIS_REASON_STALE_KEY;
    } else if (reason == CIS_USABLE) {
        for (int reads = 1; (reason == CIS_USABLE) &&
                            !read_once(source.mapping, key, ctx, table);
             ++reads) {
            reason =
                (reads < CIS_TABLE_READS) ? CIS_USABLE : CIS_REASON_DAMAGED_KEY;
            usleep(CIS_TABLE_PAUSE);
        }
        cis_mapping_unpin(source.mapping);
    }
    cis_lock();

    cis_source_end(&source);
    if (reason == CIS_USABLE) {
        *table_p = table;
    } else {
        free(table);
    }
    return reason;
}

unsigned cis_chunks_pick(const cis_chunk_table_t *table, cis_peer_t *peer,
                         const cis_key_t *key, uint64_t *at, uint64_t end,
                         cis_source_t *sources)
{
    const cis_span_t *span = &key->ticket.span;
    unsigned count         = 0;

    for (uint64_t i = 0; i < table->count; ++i) {
        const cis_chunk_entry_t *entry = &cis_chunk_entries(table)[i];
        const cis_region_t *region     = &entry->region;

        if ((cis_region_end(region) <= *at) || (region->base >= end) ||
            ((region->id > span->latest) &&
             ((span->reservation == 0) ||
              (entry->reservation != span->reservation)))) {
            continue;
        }
        if (count == CIS_MAX_GRANTS) {
            *at = region->base;
            return count;
        }

        sources[count] =
            (cis_source_t){.import = cis_import_get(peer, region, false),
                           .handle = {.type = CIS_HANDLE_FABRIC, .fd = -1}};
        memcpy(sources[count++].handle.fabric, entry->fabric,
               sizeof(entry->fabric));
    }

    *at = end;
    return count;
}
