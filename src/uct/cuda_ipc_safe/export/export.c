/* SPDX-License-Identifier: BSD-3-Clause
 * The memory that this process has offered to others.
 */
#include "export.h"
#include "base/thread.h"
#include "state.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/math.h>

#include <stdlib.h>

/* With more exports than this, each new one has an old one checked. Nothing
 * else would find those that nobody has mapped, if their free went unseen. */
#define CIS_FEW_EXPORTS 1024

static void export_free(cis_export_t *export)
{
    cis_memory_forget(&export->memory);
    free(export);
}

static uint64_t start_of(const cis_export_t *export)
{
    return export->memory.chunks[0].buffer_id;
}

static void set_state(cis_export_t *export, cis_export_state_t state)
{
    cis_stats[CIS_STAT_EXPORTS] +=
        (state == CIS_EXPORT_LIVE) - (export->state == CIS_EXPORT_LIVE);
    export->state = state;
    ucs_list_del(&export->freed_link);
    ucs_list_head_init(&export->freed_link);
}

/* waiter may be NULL. */
static void export_revoke(cis_export_t *export, cis_waiter_t *waiter)
{
    if (export->state == CIS_EXPORT_LIVE) {
        ucs_debug("cuda_safe: ending " CIS_KEY_FMT, CIS_KEY_ARG(&export->key));
    }

    /* A pool keeps its memory, so waiting would gain the device nothing. */
    if ((waiter != NULL) && (export->key.kind != CIS_KIND_POOL) &&
        !ucs_list_is_empty(&export->subscribers.list)) {
        waiter->bytes += export->key.size;
        waiter->device = export->memory.device;
    }

    cis_clients_revoke(&export->subscribers, waiter);
}

static void withdraw(cis_export_t *export, cis_waiter_t *waiter)
{
    export_revoke(export, waiter);
    set_state(export, CIS_EXPORT_ENDED);
    cis_table_unchain(&cis_exporter.by_start, start_of(export), export);
    cis_table_remove(&cis_exporter.by_id, export->key.export_id.word[0]);
    cis_ranges_remove(&cis_exporter.by_range, &export->range);
    ucs_list_del(&export->link);
}

static void export_end(cis_export_t *export, cis_waiter_t *waiter)
{
    withdraw(export, waiter);
    if (export->holds == 0) {
        export_free(export);
    }
}

void cis_export_revive(cis_export_t *export)
{
    if (export->state == CIS_EXPORT_FREED) {
        set_state(export, CIS_EXPORT_LIVE);
    }
}

cis_reason_t cis_export_unhold(cis_export_t *export, cis_reason_t finding)
{
    cis_export_state_t state;

    cis_assert_lock(true);
    if ((finding == CIS_REASON_STALE_KEY) &&
        (export->state != CIS_EXPORT_ENDED)) {
        withdraw(export, NULL);
    }

    state = export->state;
    if ((--export->holds == 0) && (state != CIS_EXPORT_LIVE)) {
        cis_wake_waiters();
        if (state == CIS_EXPORT_ENDED) {
            export_free(export);
        }
    }

    return ((state == CIS_EXPORT_FREEING) || (state == CIS_EXPORT_ENDED))
               ? CIS_REASON_STALE_KEY
               : finding;
}

cis_reason_t cis_export_check_unlocking(cis_export_t *export, unsigned first,
                                        unsigned end)
{
    cis_reason_t finding;

    ++export->holds;
    cis_unlock();
    finding = cis_memory_check(&export->memory, first, end);
    cis_lock();
    return cis_export_unhold(export, finding);
}

static bool export_add(cis_export_t *export)
{
    const cis_memory_t *memory = &export->memory;
    uint64_t id                = export->key.export_id.word[0];

    export->same_start =
        cis_table_get(&cis_exporter.by_start, start_of(export));
    if (!cis_table_set(&cis_exporter.by_id, id, export) ||
        !cis_table_set(&cis_exporter.by_start, start_of(export), export)) {
        cis_table_remove(&cis_exporter.by_id, id);
        return false;
    }

    ucs_debug("cuda_safe: made " CIS_KEY_FMT, CIS_KEY_ARG(&export->key));
    export->subscribers.key = &export->key;
    ucs_list_head_init(&export->subscribers.list);
    ucs_list_head_init(&export->freed_link);
    ucs_list_add_tail(&cis_exporter.exports, &export->link);
    cis_ranges_add(&cis_exporter.by_range, &export->range, memory->base,
                   memory->base + memory->size);
    ++cis_stats[CIS_STAT_EXPORTS];
    return true;
}

static cis_export_t *export_of(cis_range_t *range)
{
    return ucs_container_of(range, cis_export_t, range);
}

/* The new memory was just seen in the driver, so where an export disagrees with
 * it, that one's was freed unnoticed. */
static void end_replaced(const cis_memory_t *memory)
{
    cis_ranges_for_each (range, &cis_exporter.by_range, memory->base,
                         memory->base + memory->size) {
        if (cis_memory_conflicts(&export_of(range)->memory, memory)) {
            export_end(export_of(range), NULL);
        }
    }
}

static void check_oldest_unlocking(void)
{
    cis_export_t *export =
        ucs_list_extract_head(&cis_exporter.exports, cis_export_t, link);

    ucs_list_add_tail(&cis_exporter.exports, &export->link);
    cis_export_check_unlocking(export, 0, 1);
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
    /* Without a socket, a handle that is in the key still serves. */
    bool has_channel = cis_process.running && cis_process.settings.channel &&
                       cis_thread_start(&cis_worker) && cis_channel_listen();

    if (!cis_id_generate(&key->export_id)) {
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

    if (kh_size(&cis_exporter.by_id) > CIS_FEW_EXPORTS) {
        check_oldest_unlocking();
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
    end_replaced(memory);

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

cis_reason_t cis_export_for_unlocking(uint64_t address, size_t length,
                                      uint64_t buffer_id,
                                      cis_export_t **export_p)
{
    cis_export_t *export = find_fitting(address, length, buffer_id);
    cis_reason_t reason  = CIS_USABLE;

    /* UCM's hooks can be off without a sign, so no chunk is taken on trust. */
    if ((export == NULL) ||
        ((export->memory.chunk_count > 1) &&
         (cis_export_check_unlocking(export, 1, export->memory.chunk_count) !=
          CIS_USABLE))) {
        reason = export_create_unlocking(address, length, &export);
    }

    if (reason == CIS_USABLE) {
        *export_p = export;
    }

    return reason;
}

cis_export_t *cis_export_at(uint64_t address, uint64_t buffer_id)
{
    return find_fitting(address, 1, buffer_id);
}

cis_export_t *cis_export_find(const cis_id_t *id)
{
    cis_export_t *export = cis_table_get(&cis_exporter.by_id, id->word[0]);

    return ((export != NULL) && cis_id_equal(&export->key.export_id, id))
               ? export
               : NULL;
}

static cis_export_t *first_freed(cis_export_state_t state,
                                 const cis_waiter_t *freer)
{
    cis_export_t *export;

    ucs_list_for_each (export, &cis_exporter.freed, freed_link) {
        if ((export->state == state) && (export->freer == freer)) {
            return export;
        }
    }

    return NULL;
}

/* Earlier frees have most likely returned. What they left stays FREED. */
static void check_freed_unlocking(void)
{
    cis_export_t *export;

    while ((export = first_freed(CIS_EXPORT_FREED, NULL)) != NULL) {
        set_state(export, CIS_EXPORT_FREED);
        cis_export_check_unlocking(export, 0, export->memory.chunk_count);
    }
}

static void let_free_go_on_unlocking(const cis_waiter_t *waiter)
{
    double deadline = cis_now() + cis_process.settings.revoke_timeout;
    cis_export_t *export;

    while ((export = first_freed(CIS_EXPORT_FREEING, waiter)) != NULL) {
        if ((export->holds > 0) && cis_wait(deadline)) {
            continue;
        }

        /* The driver must not be asked about a pool's pointer after its free.
         */
        if (export->key.kind == CIS_KIND_POOL) {
            export_end(export, NULL);
            continue;
        }

        set_state(export, CIS_EXPORT_FREED);
        export->freer    = NULL;
        export->freed_at = cis_now();
        ucs_list_add_tail(&cis_exporter.freed, &export->freed_link);
    }
}

void cis_export_catch_up_unlocking(double seconds)
{
    cis_channel_catch_up_unlocking(cis_now() + seconds);
}

void cis_export_before_free(uint64_t address, size_t length)
{
    cis_waiter_t waiter = CIS_WAITER_INIT(waiter);
    bool any            = false;

    cis_lock();
    if (cis_ranges_next(&cis_exporter.by_range, address, address + length,
                        NULL) != NULL) {
        cis_export_catch_up_unlocking(cis_process.settings.short_timeout);
        check_freed_unlocking();
    }

    cis_ranges_for_each (range, &cis_exporter.by_range, address,
                         address + length) {
        cis_export_t *export = export_of(range);

        export_revoke(export, &waiter);
        set_state(export, CIS_EXPORT_FREEING);
        export->freer = &waiter;
        ucs_list_add_head(&cis_exporter.freed, &export->freed_link);
        any = true;
    }

    if (any) {
        cis_clients_await_closes_unlocking(&waiter);
        let_free_go_on_unlocking(&waiter);
    }
    cis_unlock();
}

void cis_export_end_unused_unlocking(uint64_t md_mask)
{
    cis_waiter_t waiter = CIS_WAITER_INIT(waiter);
    cis_export_t *export, *next;

    ucs_list_for_each_safe (export, next, &cis_exporter.exports, link) {
        export->md_mask &= md_mask;
        if (export->md_mask == 0) {
            export_end(export, &waiter);
        }
    }

    cis_clients_await_closes_unlocking(&waiter);
}

void cis_export_invalidate_unlocking(uint64_t start, uint64_t end,
                                     uint64_t registration)
{
    cis_waiter_t waiter = CIS_WAITER_INIT(waiter);

    cis_ranges_for_each (range, &cis_exporter.by_range, start, end) {
        cis_export_t *export = export_of(range);

        export->max_invalidated =
            ucs_max(export->max_invalidated, registration);
        cis_clients_invalidate(&export->subscribers, registration, &waiter);
    }

    cis_clients_await_invalidation_unlocking(&waiter);
}

void cis_export_free_tables(void)
{
    cis_table_clear(&cis_exporter.by_id);
    cis_table_clear(&cis_exporter.by_start);
    cis_table_clear(&cis_exporter.registrations);
}
