/* SPDX-License-Identifier: BSD-3-Clause
 * This process's table of chunks.
 */
#include "chunks.h"

#include "base/chunk_table.h"
#include "base/process.h"
#include "base/thread.h"
#include "channel/words.h"
#include "cuda/access.h"
#include "cuda/ctx_list.h"
#include "cuda/device.h"
#include "cuda/vmm.h"
#include "export.h"

#include <stdlib.h>

/* It guards the table, and is taken before the lock. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct {
    cis_local_map_t map; /* Its size is 0 while there is none. */
    int device;
    uint8_t fabric[CIS_OPAQUE_SIZE];
    uint64_t id;      /* 0 until it can be written. */
    uint64_t changes; /* Of the exports, when it was last written. */
} table;

static bool create(int device)
{
    cis_local_map_t map;

    if (table.map.size == 0) {
        if (cis_mirror_allocate(device, CIS_CHUNK_TABLE_SIZE, &map,
                                table.fabric) != CUDA_SUCCESS) {
            return false;
        }
        table.map    = map;
        table.device = device;
    }

    cis_lock();
    if (cis_thread_start(&cis_reaper) &&
        (cis_access_give_unlocking(table.map.base, table.map.size,
                                   table.device) == CUDA_SUCCESS)) {
        table.id = cis_word_take(CIS_WORD_FOR_REGION);
    }
    cis_unlock();
    return table.id != 0;
}

/* With the lock held. False if they do not fit. */
static bool collect(cis_chunk_table_t *copy)
{
    const cis_export_t *export;

    copy->count = 0;
    for (uint64_t at = 0; (export = cis_export_first(at, UINT64_MAX)) != NULL;
         at          = export->range.end) {
        cis_chunk_entry_t *entry = &cis_chunk_entries(copy)[copy->count];

        if ((export->state != CIS_EXPORT_LIVE) ||
            (export->region.kind != CIS_KIND_VMM) ||
            !(export->region.handle_types & CIS_HANDLE_FABRIC)) {
            continue;
        }
        if (copy->count++ == CIS_MOST_CHUNKS) {
            return false;
        }

        entry->region   = export->region;
        entry->follower = export->follower;
        memcpy(entry->fabric, export->ticket.handle, sizeof(entry->fabric));
    }

    cis_chunk_table_seal(copy, &cis_process.id);
    return true;
}

static bool write_if_changed(void)
{
    cis_chunk_table_t *copy = NULL;
    cis_ctx_t *ctx;
    uint64_t changes;
    bool is_collected;

    cis_lock();
    changes = cis_exports_chunk_changes();
    if (changes != table.changes) {
        copy = malloc(CIS_CHUNK_TABLE_SIZE);
    }
    is_collected = (copy != NULL) && collect(copy);
    cis_unlock();

    ctx = is_collected ? cis_ctx_pick(table.device, NULL) : NULL;
    if (ctx != NULL) {
        if (cis_memory_copy(ctx, table.map.base, (uintptr_t)copy,
                            cis_chunk_table_length(copy->count)) ==
            CUDA_SUCCESS) {
            table.changes = changes;
        }
        cis_ctx_put(ctx);
    }

    free(copy);
    return changes == table.changes;
}

bool cis_chunks_list_for(cis_key_t *key)
{
    bool is_listed;

    pthread_mutex_lock(&mutex);
    is_listed = ((table.id != 0) || create(cis_device_with(key->region.gpu))) &&
                write_if_changed();
    if (is_listed) {
        key->flags |= CIS_KEY_CHUNK_TABLE;
        key->ticket.span.table      = table.id;
        key->ticket.span.table_base = table.map.base;
        memcpy(key->ticket.handle, table.fabric, sizeof(table.fabric));
    }
    pthread_mutex_unlock(&mutex);
    return is_listed;
}

void cis_chunks_list_again(void)
{
    pthread_mutex_lock(&mutex);
    if (table.id != 0) {
        write_if_changed();
    }
    pthread_mutex_unlock(&mutex);
}

void cis_chunks_destroy(void)
{
    cis_local_map_t map;

    pthread_mutex_lock(&mutex);
    map = table.map;
    memset(&table, 0, sizeof(table));
    pthread_mutex_unlock(&mutex);
    if (map.size != 0) {
        cis_local_map_close(CIS_KIND_VMM, &map, NULL);
    }
}
