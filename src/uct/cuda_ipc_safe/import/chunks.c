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
static bool read_once(const cis_search_t *search, CUdeviceptr from,
                      cis_chunk_table_t *table)
{
    size_t length;

    if ((cis_memory_copy(search->ctx, (uintptr_t)table, from, sizeof(*table)) !=
         CUDA_SUCCESS) ||
        (table->count > CIS_MOST_CHUNKS)) {
        return false;
    }

    length = cis_chunk_table_length(table->count);
    return (cis_memory_copy(search->ctx, (uintptr_t)table, from, length) ==
            CUDA_SUCCESS) &&
           cis_chunk_table_is_valid(table, length, &search->peer->process);
}

static cis_reason_t read_unlocking(const cis_search_t *search,
                                   cis_chunk_table_t *table)
{
    const cis_region_t region = cis_key_table(search->key);
    cis_mapping_set_t set     = {.count = 0};
    cis_reason_t reason;
    int reads = 0;

    if ((table == NULL) ||
        !cis_mapping_set_add(&set, search->peer, &region, search->ctx->device,
                             cis_fabric_handle(search->key->ticket.handle),
                             false)) {
        return CIS_REASON_OUT_OF_MEMORY;
    }

    reason = cis_open_unlocking(search, &set);
    if ((reason == CIS_USABLE) && !cis_mapping_pin(set.at[0])) {
        reason = CIS_REASON_STALE_KEY;
    } else if (reason == CIS_USABLE) {
        cis_unlock();
        while (!read_once(search, set.at[0]->map.base, table) &&
               (++reads < CIS_TABLE_READS)) {
            usleep(CIS_TABLE_PAUSE);
        }

        cis_mapping_unpin(set.at[0]);
        cis_lock();
    }

    cis_mapping_set_clear(&set);
    return (reads < CIS_TABLE_READS) ? reason : CIS_REASON_DAMAGED_KEY;
}

cis_reason_t cis_chunks_find_unlocking(const cis_search_t *search,
                                       cis_chunk_table_t **table_p,
                                       uint64_t start, uint64_t end,
                                       cis_mapping_set_t *set)
{
    const cis_span_t *span = &search->key->ticket.span;
    cis_reason_t reason    = CIS_USABLE;

    if (*table_p == NULL) {
        *table_p = malloc(CIS_CHUNK_TABLE_SIZE);
        reason   = read_unlocking(search, *table_p);
    }

    set->next = end;
    for (uint64_t i = 0; (reason == CIS_USABLE) && (i < (*table_p)->count);
         ++i) {
        const cis_chunk_entry_t *entry = &cis_chunk_entries(*table_p)[i];
        const cis_region_t *region     = &entry->region;

        if ((cis_region_end(region) <= start) || (region->base >= end) ||
            ((region->id > span->latest) &&
             ((span->reservation == 0) || (entry->follower == 0) ||
              (search->key->registration < entry->follower)))) {
            continue;
        }

        if (set->count == CIS_MAX_GRANTS) {
            set->next = region->base;
            break;
        }

        if (!cis_mapping_set_add(set, search->peer, region, search->ctx->device,
                                 cis_fabric_handle(entry->fabric), false)) {
            reason = CIS_REASON_OUT_OF_MEMORY;
        }
    }

    return reason;
}
