/* SPDX-License-Identifier: BSD-3-Clause
 * The process-wide cache of peers' memory, and when its mappings close.
 */
#include "import/mapping.h"
#include "base/stats.h"
#include "runtime.h"
#include "reaper.h"

#include <stdlib.h>

#define CIS_EMPTY_LIST(list)                                                   \
    UCS_LIST_INITIALIZER(&cis_cache.list, &cis_cache.list)

cis_cache_t cis_cache = {.imports     = CIS_TABLE_INIT(cis_cache.imports),
                         .all_imports = CIS_EMPTY_LIST(all_imports),
                         .idle        = CIS_EMPTY_LIST(idle),
                         .evicted     = CIS_EMPTY_LIST(evicted),
                         .retired     = CIS_EMPTY_LIST(retired)};

static bool is_pinned(const cis_lease_t *lease)
{
    return atomic_load(&lease->state) >= CIS_LEASE_POINTER;
}

/* Of one registration, or of any if that is 0. */
static bool has_pins(const cis_mapping_t *mapping, uint64_t registration)
{
    const cis_lease_t *lease;

    ucs_list_for_each (lease, &mapping->leases, link) {
        if (((registration == 0) || (lease->registration == registration)) &&
            is_pinned(lease)) {
            return true;
        }
    }

    return false;
}

static bool is_paid(const cis_import_t *import, const cis_debt_t *debt)
{
    const cis_mapping_t *mapping;

    ucs_list_for_each (mapping, &import->mappings, link) {
        if ((debt->registration == 0) ? (mapping->state != CIS_MAPPING_CLOSED)
                                      : has_pins(mapping, debt->registration)) {
            return false;
        }
    }

    return true;
}

static void pay_debts(cis_import_t *import)
{
    cis_debt_t *debt, *next;

    ucs_list_for_each_safe (debt, next, &import->debts, link) {
        cis_message_t done = cis_message_make(CIS_MESSAGE_DONE, debt->sequence);

        if (is_paid(import, debt)) {
            done.first = debt->registration == 0;
            if (import->peer != NULL) {
                cis_conn_send(&import->peer->conn, &done);
            }

            ucs_list_del(&debt->link);
            free(debt);
        }
    }
}

static void queue_close(cis_mapping_t *mapping, ucs_list_link_t *queue)
{
    mapping->state = CIS_MAPPING_CLOSING;
    ucs_list_add_tail(queue, &mapping->queue_link);
}

void cis_import_settle(cis_import_t *import)
{
    cis_mapping_t *mapping, *next;

    ucs_list_for_each_safe (mapping, next, &import->mappings, link) {
        if ((mapping->state == CIS_MAPPING_RETIRED) && !has_pins(mapping, 0)) {
            /* After the last domain there is no reaper. */
            queue_close(mapping, cis_process.running ? &cis_cache.retired
                                                     : &cis_cache.evicted);
            cis_reaper_wake();
        } else if ((mapping->state == CIS_MAPPING_CLOSED) &&
                   ucs_list_is_empty(&mapping->leases)) {
            ucs_list_del(&mapping->link);
            free(mapping);
        }
    }

    pay_debts(import);
    if (ucs_list_is_empty(&import->mappings)) {
        if (!import->revoked) {
            cis_table_remove(&cis_cache.imports, &import->entry);
        }

        ucs_list_del(&import->link);
        free(import);
    }
}

void cis_import_verify(cis_import_t *import, uint64_t registration,
                       uint64_t doubtful)
{
    if (doubtful > import->doubtful) {
        import->doubtful = doubtful;
    }

    if (!cis_import_trusts(import, registration)) {
        import->verified[import->next_slot++ % CIS_VERIFIED_SLOTS] =
            registration;
    }
}

static bool is_over_limits(size_t more_count, size_t more_bytes)
{
    const cis_settings_t *settings = &cis_process.settings;

    return ((cis_cache.open_count + more_count) >
            settings->cache_max_regions) ||
           ((cis_cache.open_bytes + more_bytes) > settings->cache_max_size) ||
           !settings->cache;
}

static void count_open(const cis_mapping_t *mapping, size_t sign)
{
    cis_cache.open_count += sign;
    cis_cache.open_bytes += sign * mapping->view.size;
    cis_cache.expirable_count += sign * !mapping->import->has_channel;
    cis_cache.is_overfull = is_over_limits(0, 0);
}

void cis_mapping_retire(cis_mapping_t *mapping, unsigned flags)
{
    cis_lease_t *lease;

    ucs_list_for_each (lease, &mapping->leases, link) {
        atomic_fetch_or(&lease->state, CIS_LEASE_RETIRED | flags);
    }

    if (mapping->state == CIS_MAPPING_OPEN) {
        if (ucs_list_is_empty(&mapping->leases)) {
            ucs_list_del(&mapping->queue_link);
        }

        count_open(mapping, -1);
        mapping->state = CIS_MAPPING_RETIRED;
    }
}

static void drop_idle(cis_mapping_t *mapping, ucs_list_link_t *queue)
{
    cis_mapping_retire(mapping, 0);
    queue_close(mapping, queue);
}

static void evict_one(void)
{
    drop_idle(ucs_list_head(&cis_cache.idle, cis_mapping_t, queue_link),
              &cis_cache.evicted);
    cis_stats[CIS_STAT_EVICTIONS] += cis_process.settings.cache != 0;
}

static void trim(size_t more_count, size_t more_bytes)
{
    while (ucs_unlikely(is_over_limits(more_count, more_bytes)) &&
           !ucs_list_is_empty(&cis_cache.idle)) {
        evict_one();
    }
}

void cis_cache_make_room(size_t size)
{
    trim(1, size);
}

void cis_cache_evict_all(void)
{
    while (!ucs_list_is_empty(&cis_cache.idle)) {
        evict_one();
    }
}

bool cis_cache_can_expire(void)
{
    return cis_cache.expirable_count > 0;
}

void cis_cache_expire(void)
{
    double now = cis_now();
    cis_mapping_t *mapping, *next;

    if (!cis_cache_can_expire()) {
        return;
    }

    /* Reading the clock here spares every release from it. */
    ucs_list_for_each_safe (mapping, next, &cis_cache.idle, queue_link) {
        if (mapping->idle_since == 0) {
            mapping->idle_since = now;
        }

        if (!mapping->import->has_channel &&
            ((now - mapping->idle_since) >=
             cis_process.settings.cache_idle_time)) {
            drop_idle(mapping, &cis_cache.retired);
            ++cis_stats[CIS_STAT_EXPIRIES];
        }
    }
}

static void close_first(ucs_list_link_t *queue)
{
    cis_mapping_t *mapping =
        ucs_list_extract_head(queue, cis_mapping_t, queue_link);
    bool was_open = mapping->view.size != 0;

    ++cis_cache.closing;
    cis_unlock();
    if (was_open) {
        cis_view_close(mapping->import->key.kind, &mapping->view,
                       mapping->place.ctx);
    }
    cis_ctx_put(mapping->place.ctx);
    cis_lock();
    --cis_cache.closing;

    cis_stats[CIS_STAT_CLOSES] += was_open;
    cis_stats[CIS_STAT_MAPPINGS] -= was_open;
    cis_stats[CIS_STAT_MAPPED_BYTES] -= mapping->view.size;
    mapping->state = CIS_MAPPING_CLOSED;
    cis_import_settle(mapping->import);
    cis_wake_waiters();
}

bool cis_cache_close_next(void)
{
    if (ucs_list_is_empty(&cis_cache.retired)) {
        return false;
    }

    close_first(&cis_cache.retired);
    return true;
}

void cis_cache_close_evicted(void)
{
    while (!ucs_list_is_empty(&cis_cache.evicted)) {
        close_first(&cis_cache.evicted);
    }
}

void cis_cache_unlock(void)
{
    if (ucs_unlikely(!ucs_list_is_empty(&cis_cache.evicted))) {
        cis_cache_close_evicted();
    }

    cis_unlock();
}

void cis_cache_flush(double deadline)
{
    do {
        cis_cache_close_evicted();
    } while (cis_cache_close_next() ||
             ((cis_cache.closing > 0) && cis_wait(deadline)));
}

static void lease_destroy(cis_lease_t *lease)
{
    if (lease->mapping->state != CIS_MAPPING_OPEN) {
        ucs_list_del(&lease->link);
        free(lease);
        return;
    }

    if (cis_cache.spare_count == CIS_MAX_SPARE_LEASES) {
        free(cis_lease_alloc());
    }

    cis_lease_recycle(lease);
    trim(0, 0);
}

void cis_lease_settle(cis_lease_t *lease)
{
    unsigned state       = atomic_load(&lease->state);
    cis_import_t *import = lease->mapping->import;

    if ((state & CIS_LEASE_RELEASED) && (state < CIS_LEASE_POINTER)) {
        lease_destroy(lease);
    }

    /* Only a retired lease can have held up a close or an answer. */
    if (ucs_unlikely(state & CIS_LEASE_RETIRED)) {
        cis_import_settle(import);
    }
}

void cis_lease_end(cis_lease_t *lease)
{
    atomic_fetch_or(&lease->state, CIS_LEASE_RELEASED);
    atomic_fetch_and(&lease->state, ~CIS_LEASE_POINTER);
    cis_lease_settle(lease);
}

static cis_import_t *import_create(const cis_key_body_t *key, cis_peer_t *peer)
{
    cis_import_t *import = calloc(1, sizeof(*import));

    if (import == NULL) {
        return NULL;
    }

    import->key         = *key;
    import->digest      = cis_key_digest(key);
    import->peer        = peer;
    import->has_channel = peer != NULL;
    ucs_list_head_init(&import->mappings);
    ucs_list_head_init(&import->debts);
    ucs_list_add_tail(&cis_cache.all_imports, &import->link);
    cis_table_add(&cis_cache.imports, &import->entry, key->export_id.word[0]);
    return import;
}

cis_lease_t *cis_mapping_begin(const cis_key_t *key, cis_peer_t *peer,
                               cis_ctx_t *ctx)
{
    cis_import_t *import   = cis_import_find(key->body.export_id.word[0]);
    cis_mapping_t *mapping = calloc(1, sizeof(*mapping));
    cis_lease_t *lease     = cis_lease_alloc();

    if ((mapping != NULL) && (lease != NULL) && (import == NULL)) {
        import = import_create(&key->body, peer);
    }

    if ((mapping == NULL) || (lease == NULL) || (import == NULL)) {
        free(lease);
        free(mapping);
        return NULL;
    }

    mapping->state        = CIS_MAPPING_OPENING;
    mapping->import       = import;
    mapping->place.ctx    = cis_ctx_get(ctx);
    mapping->place.device = ctx->device;
    mapping->place.base   = key->body.base;
    mapping->place.size   = key->body.size;
    ucs_list_head_init(&mapping->leases);
    ucs_list_add_head(&import->mappings, &mapping->link);
    cis_lease_init(lease, mapping, &key->tail);
    return lease;
}

void cis_mapping_finish(cis_lease_t *lease, const cis_view_t *view)
{
    cis_mapping_t *mapping = lease->mapping;

    cis_wake_waiters();
    if (view == NULL) {
        cis_mapping_retire(mapping, 0);
        queue_close(mapping, &cis_cache.evicted);
        return;
    }

    mapping->view         = *view;
    mapping->state        = CIS_MAPPING_OPEN;
    mapping->place.shift  = view->base - mapping->place.base;
    mapping->place.ctx_id = mapping->place.ctx->id;
    lease->place          = mapping->place;

    count_open(mapping, 1);
    ++cis_stats[CIS_STAT_OPENS];
    ++cis_stats[CIS_STAT_MAPPINGS];
    cis_stats[CIS_STAT_MAPPED_BYTES] += view->size;

    if (mapping->import->revoked) {
        cis_mapping_retire(mapping, 0);
    } else if (!mapping->import->has_channel) {
        cis_reaper_wake();
    }
}

void cis_cache_free_tables(void)
{
    cis_table_free(&cis_cache.imports);
    while (cis_cache.spare_count > 0) {
        free(cis_cache.spare_leases[--cis_cache.spare_count]);
    }
}
