/* SPDX-License-Identifier: BSD-3-Clause
 * The memory that this process has offered to others.
 */
#include "export.h"
#include "base/thread.h"
#include "state.h"

#include <ucs/debug/log_def.h>

#include <stdlib.h>

typedef struct {
    uint64_t registration;
    cis_waiter_t waiter;
} cis_invalidation_t;

static void export_free(cis_export_t *export)
{
    cis_memory_forget(&export->memory);
    free(export);
}

static uint64_t start_of(const cis_export_t *export)
{
    return export->memory.chunks[0].buffer_id;
}

/* waiter may be NULL. */
static void withdraw(cis_export_t *export, cis_waiter_t *waiter)
{

    cis_export_t *first =
        cis_table_get(&cis_exporter.by_start, start_of(export));
    cis_export_t **link = &first;

    while (*link != export) {
        link = &(*link)->same_start;
    }

    *link = export->same_start;
    if (first == NULL) {
        cis_table_remove(&cis_exporter.by_start, start_of(export));
    } else {
        cis_table_set(&cis_exporter.by_start, start_of(export), first);
    }

    cis_table_remove(&cis_exporter.by_id, export->key.export_id.word[0]);
    cis_ranges_remove(&cis_exporter.by_range, export->memory.base, export);
    ucs_list_del(&export->link);
    --cis_stats[CIS_STAT_EXPORTS];
    ucs_debug("cuda_safe: ending " CIS_KEY_FMT, CIS_KEY_ARG(&export->key));

    cis_clients_revoke(&export->subscribers, waiter);
    export->ended = true;
    cis_exporter.ended_but_held += export->holds > 0;
}

static void export_end(void *item, void *waiter)
{
    cis_export_t *export = item;

    withdraw(export, waiter);
    if (export->holds == 0) {
        export_free(export);
    }
}

cis_reason_t cis_export_unhold(cis_export_t *export, cis_reason_t finding)
{
    cis_assert_lock(true);
    if ((finding == CIS_REASON_STALE_KEY) && !export->ended) {
        withdraw(export, NULL);
    }

    --export->holds;
    if (!export->ended) {
        return finding;
    }

    if (export->holds == 0) {
        export_free(export);
        --cis_exporter.ended_but_held;
        cis_wake_waiters();
    }

    return CIS_REASON_STALE_KEY;
}

static bool export_add(cis_export_t *export)
{
    const cis_memory_t *memory = &export->memory;
    uint64_t id                = export->key.export_id.word[0];

    if (!cis_ranges_add(&cis_exporter.by_range, memory->base,
                        memory->base + memory->size, export)) {
        return false;
    }

    export->same_start =
        cis_table_get(&cis_exporter.by_start, start_of(export));
    if (!cis_table_set(&cis_exporter.by_id, id, export) ||
        !cis_table_set(&cis_exporter.by_start, start_of(export), export)) {
        cis_table_remove(&cis_exporter.by_id, id);
        cis_ranges_remove(&cis_exporter.by_range, memory->base, export);
        return false;
    }

    ucs_debug("cuda_safe: made " CIS_KEY_FMT, CIS_KEY_ARG(&export->key));
    export->subscribers.export_id = export->key.export_id;
    ucs_list_head_init(&export->subscribers.list);
    ucs_list_add_tail(&cis_exporter.exports, &export->link);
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
    cis_export_t *export = cis_table_get(&cis_exporter.by_start, buffer_id);

    while ((export != NULL) &&
           !cis_memory_fits(&export->memory, address, length)) {
        export = export->same_start;
    }

    return export;
}

static bool write_key(cis_export_t *export)
{
    cis_key_body_t *key = &export->key;
    bool has_channel    = cis_process.settings.channel;

    if (!cis_id_generate(&key->export_id) ||
        (has_channel &&
         !(cis_thread_start(&cis_reaper) && cis_channel_listen()))) {
        return false;
    }

    key->kind         = export->memory.kind;
    key->handle_types = export->memory.handle_types;
    key->chunk_count  = export->memory.chunk_count;
    key->process      = cis_process.id;
    key->serial       = ++cis_exporter.last_serial;
    key->node         = cis_process.node;
    key->network      = has_channel ? cis_process.network : 0;
    key->base         = export->memory.base;
    key->size         = export->memory.size;
    cis_key_seal(key);
    return true;
}

static cis_reason_t export_create_unlocking(uint64_t address, size_t length,
                                            cis_export_t **export_p)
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
    cis_ranges_visit(&cis_exporter.by_range, memory->base,
                     memory->base + memory->size, end_if_replaced, export);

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

static cis_reason_t check_chunks_unlocking(cis_export_t *export, unsigned first)
{
    cis_reason_t finding;

    ++export->holds;
    cis_unlock();
    finding =
        cis_memory_check(&export->memory, first, export->memory.chunk_count);
    cis_lock();
    return cis_export_unhold(export, finding);
}

cis_reason_t cis_export_for_unlocking(uint64_t address, size_t length,
                                      uint64_t buffer_id,
                                      cis_export_t **export_p)
{
    cis_export_t *export = find_fitting(address, length, buffer_id);

    /* UCM's hooks can be off without a sign, so no chunk is taken on trust. */
    if (ucs_likely(export != NULL) &&
        (ucs_likely(export->memory.chunk_count == 1) ||
         (check_chunks_unlocking(export, 1) == CIS_USABLE))) {
        *export_p = export;
        return CIS_USABLE;
    }

    return export_create_unlocking(address, length, export_p);
}

cis_export_t *cis_export_find(const cis_id_t *id)
{
    cis_export_t *export = cis_table_get(&cis_exporter.by_id, id->word[0]);

    return ((export != NULL) && cis_id_equal(&export->key.export_id, id))
               ? export
               : NULL;
}

static void await_unlocking(cis_waiter_t *waiter)
{
    double deadline;

    if ((waiter->pending == 0) && (cis_exporter.ended_but_held == 0)) {
        return;
    }

    deadline = cis_now() + cis_process.settings.revoke_timeout;
    cis_clients_await_unlocking(waiter, deadline);
    while ((cis_exporter.ended_but_held > 0) && cis_wait(deadline)) {
    }
}

void cis_export_end_range(uint64_t address, size_t length)
{
    cis_waiter_t waiter = {0};

    cis_lock();
    cis_ranges_visit(&cis_exporter.by_range, address, address + length,
                     export_end, &waiter);
    await_unlocking(&waiter);
    cis_unlock();
}

void cis_export_end_unused_unlocking(uint64_t md_mask)
{
    cis_export_t *export, *next;
    cis_waiter_t waiter = {0};

    ucs_list_for_each_safe (export, next, &cis_exporter.exports, link) {
        export->md_mask &= md_mask;
        if (export->md_mask == 0) {
            export_end(export, &waiter);
        }
    }

    await_unlocking(&waiter);
}

static void invalidate(void *item, void *arg)
{
    cis_invalidation_t *invalidation = arg;
    cis_export_t *export             = item;

    if (export->max_invalidated < invalidation->registration) {
        export->max_invalidated = invalidation->registration;
    }

    cis_clients_invalidate(&export->subscribers, invalidation->registration,
                           &invalidation->waiter);
}

void cis_export_invalidate_unlocking(uint64_t start, uint64_t end,
                                     uint64_t registration)
{
    cis_invalidation_t invalidation = {.registration = registration};

    cis_ranges_visit(&cis_exporter.by_range, start, end, invalidate,
                     &invalidation);
    await_unlocking(&invalidation.waiter);
}

void cis_export_check_all_unlocking(void)
{
    /* The list changes while the lock is released, so turn it like a wheel. */
    for (uint64_t left = kh_size(&cis_exporter.by_id);
         (left > 0) && !ucs_list_is_empty(&cis_exporter.exports); --left) {
        cis_export_t *export =
            ucs_list_extract_head(&cis_exporter.exports, cis_export_t, link);

        ucs_list_add_tail(&cis_exporter.exports, &export->link);
        check_chunks_unlocking(export, 0);
    }
}

void cis_export_free_tables(void)
{
    cis_table_clear(&cis_exporter.by_id);
    cis_table_clear(&cis_exporter.by_start);
    cis_ranges_free(&cis_exporter.by_range);
}
