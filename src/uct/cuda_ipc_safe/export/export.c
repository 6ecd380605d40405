/* SPDX-License-Identifier: BSD-3-Clause
 * The memory that this process has offered to others.
 */
#include "export/export.h"
#include "base/stats.h"
#include "runtime.h"
#include "export/ranges.h"
#include "export/server.h"

#include <stdlib.h>

typedef struct {
    uint64_t registration;
    cis_acks_t acks;
} cis_invalidation_t;

uint64_t cis_exports_ended;

static UCS_LIST_HEAD(exports);
static cis_table_t by_id = CIS_TABLE_INIT(by_id);
/* By the buffer id of the first chunk. */
static cis_table_t by_start = CIS_TABLE_INIT(by_start);
static cis_ranges_t by_range;
static uint64_t last_serial;
static unsigned ended_but_held;

static void export_free(cis_export_t *export)
{
    cis_memory_forget(&export->memory);
    free(export);
}

static uint64_t start_of(const cis_export_t *export)
{
    return export->memory.chunks[0].buffer_id;
}

/* acks may be NULL. */
static void withdraw(cis_export_t *export, cis_acks_t *acks)
{

    cis_table_remove(&by_start, &export->start_entry);
    cis_table_remove(&by_id, &export->id_entry);
    cis_ranges_remove(&by_range, export->memory.base, export);
    ucs_list_del(&export->link);
    --cis_stats[CIS_STAT_EXPORTS];
    ++cis_exports_ended;

    cis_server_revoke(export, acks);
    export->ended = true;
    ended_but_held += export->holds > 0;
}

static void export_end(void *item, void *acks)
{
    cis_export_t *export = item;

    withdraw(export, acks);
    if (export->holds == 0) {
        export_free(export);
    }
}

void cis_export_hold(cis_export_t *export)
{
    ++export->holds;
    cis_unlock();
}

cis_reason_t cis_export_unhold(cis_export_t *export, cis_reason_t finding)
{
    cis_lock();
    if ((finding == CIS_REASON_STALE_KEY) && !export->ended) {
        withdraw(export, NULL);
    }

    --export->holds;
    if (!export->ended) {
        return finding;
    }

    if (export->holds == 0) {
        export_free(export);
        --ended_but_held;
        cis_wake_waiters();
    }

    return CIS_REASON_STALE_KEY;
}

static bool export_add(cis_export_t *export)
{
    const cis_memory_t *memory = &export->memory;

    if (!cis_ranges_add(&by_range, memory->base, memory->base + memory->size,
                        export)) {
        return false;
    }

    cis_table_add(&by_id, &export->id_entry, export->key.export_id.word[0]);
    cis_table_add(&by_start, &export->start_entry, start_of(export));
    ucs_list_head_init(&export->subscriptions);
    ucs_list_add_tail(&exports, &export->link);
    ++cis_stats[CIS_STAT_EXPORTS];
    return true;
}

/* The new export was just seen in the driver, so where the two disagree, the
 * old one's memory was freed unnoticed. */
static void end_if_replaced(void *item, void *arg)
{
    const cis_export_t *old = item, *new = arg;

    if (cis_memory_conflicts(&old->memory, &new->memory)) {
        export_end(item, NULL);
    }
}

static cis_export_t *find_fitting(uint64_t address, size_t length,
                                  uint64_t buffer_id)
{
    for (cis_entry_t *entry   = cis_table_find(&by_start, buffer_id);
         entry != NULL; entry = cis_entry_seek(entry->next, buffer_id)) {
        cis_export_t *export =
            ucs_container_of(entry, cis_export_t, start_entry);

        if (cis_memory_fits(&export->memory, address, length)) {
            return export;
        }
    }

    return NULL;
}

static bool write_key(cis_export_t *export)
{
    cis_key_body_t *key = &export->key;
    bool has_channel    = cis_process.settings.channel;

    if (!cis_id_generate(&key->export_id) ||
        (has_channel && !cis_server_start())) {
        return false;
    }

    key->kind         = export->memory.kind;
    key->handle_types = export->memory.handle_types;
    key->chunk_count  = export->memory.chunk_count;
    key->process      = cis_process.id;
    key->serial       = ++last_serial;
    key->node         = cis_process.node;
    key->network      = has_channel ? cis_process.network : 0;
    key->base         = export->memory.base;
    key->size         = export->memory.size;
    cis_key_seal(key);
    return true;
}

static __attribute__((noinline)) cis_reason_t
export_create(uint64_t address, size_t length, cis_export_t **export_p)
{
    cis_export_t *export = calloc(1, sizeof(*export));
    const cis_memory_t *memory;
    cis_reason_t reason;

    if (export == NULL) {
        return CIS_REASON_EXPORT_FAILED;
    }

    cis_unlock();
    reason =
        cis_memory_find(address, length, &export->memory, &export->key.ticket);
    cis_lock();
    if (reason != CIS_USABLE) {
        free(export);
        return reason;
    }

    memory = &export->memory;
    cis_ranges_visit(&by_range, memory->base, memory->base + memory->size,
                     end_if_replaced, export);

    /* Another thread may have been faster, or the range rounded up. */
    errno     = 0;
    *export_p = find_fitting(memory->base, memory->size, start_of(export));
    if ((*export_p == NULL) && write_key(export) && export_add(export)) {
        *export_p = export;
        return CIS_USABLE;
    }

    reason = cis_reason_or_shortage(CIS_REASON_EXPORT_FAILED);
    export_free(export);
    return (*export_p != NULL) ? CIS_USABLE : reason;
}

static cis_reason_t check_chunks(cis_export_t *export, unsigned first)
{
    cis_export_hold(export);
    return cis_export_unhold(
        export,
        cis_memory_check(&export->memory, first, export->memory.chunk_count));
}

cis_reason_t cis_export_for(uint64_t address, size_t length, uint64_t buffer_id,
                            cis_export_t **export_p)
{
    cis_export_t *export = find_fitting(address, length, buffer_id);

    /* UCM's hooks can be off without a sign, so no chunk is taken on trust. */
    if (ucs_likely(export != NULL) &&
        (ucs_likely(export->memory.chunk_count == 1) ||
         (check_chunks(export, 1) == CIS_USABLE))) {
        *export_p = export;
        return CIS_USABLE;
    }

    return export_create(address, length, export_p);
}

cis_export_t *cis_export_find(const cis_id_t *id)
{
    cis_entry_t *entry = cis_table_find(&by_id, id->word[0]);
    cis_export_t *export;

    if (entry == NULL) {
        return NULL;
    }

    export = ucs_container_of(entry, cis_export_t, id_entry);
    return cis_id_equal(&export->key.export_id, id) ? export : NULL;
}

static void await(cis_acks_t *acks)
{
    double deadline;

    if ((acks->pending == 0) && (ended_but_held == 0)) {
        return;
    }

    deadline = cis_now() + cis_process.settings.revoke_timeout;
    cis_server_await(acks, deadline);
    while ((ended_but_held > 0) && cis_wait(deadline)) {
    }
}

void cis_export_end_range(uint64_t address, size_t length)
{
    cis_acks_t acks = {0};

    cis_lock();
    cis_ranges_visit(&by_range, address, address + length, export_end, &acks);
    await(&acks);
    cis_unlock();
}

void cis_export_end_unmarked(uint64_t marks)
{
    cis_export_t *export, *next;
    cis_acks_t acks = {0};

    ucs_list_for_each_safe (export, next, &exports, link) {
        export->marks &= marks;
        if (export->marks == 0) {
            export_end(export, &acks);
        }
    }

    await(&acks);
}

static void invalidate(void *item, void *arg)
{
    cis_invalidation_t *invalidation = arg;
    cis_export_t *export             = item;

    if (export->invalidated < invalidation->registration) {
        export->invalidated = invalidation->registration;
    }

    cis_server_invalidate(export, invalidation->registration,
                          &invalidation->acks);
}

void cis_export_invalidate(uint64_t start, uint64_t end, uint64_t registration)
{
    cis_invalidation_t invalidation = {.registration = registration};

    cis_ranges_visit(&by_range, start, end, invalidate, &invalidation);
    await(&invalidation.acks);
}

void cis_export_check_all(void)
{
    /* The list changes while the lock is released, so turn it like a wheel. */
    for (uint64_t left = cis_stats[CIS_STAT_EXPORTS];
         (left > 0) && !ucs_list_is_empty(&exports); --left) {
        cis_export_t *export =
            ucs_list_extract_head(&exports, cis_export_t, link);

        ucs_list_add_tail(&exports, &export->link);
        check_chunks(export, 0);
    }
}

void cis_export_free_tables(void)
{
    cis_table_free(&by_id);
    cis_table_free(&by_start);
    cis_ranges_free(&by_range);
}
