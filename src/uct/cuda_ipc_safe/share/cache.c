/* SPDX-License-Identifier: BSD-3-Clause
 * The process-wide cache of peers' memory, and when its mappings close.
 */
#include "cache.h"
#include "base/stats.h"
#include "process.h"
#include "reaper.h"

#include <stdlib.h>

/* Rendezvous unpacks a key for each message; this many spare it a malloc. */
#define CIS_MAX_SPARE_LEASES 256

cis_table_t cis_imports;
UCS_LIST_HEAD(cis_import_list);

static UCS_LIST_HEAD(idle); /* Least recently used first. */

/* Due to be closed. The application's thread closes what it evicts, as it
 * could otherwise end the context under the reaper. */
static UCS_LIST_HEAD(evicted);
static UCS_LIST_HEAD(retired);
static unsigned closing;

/* Of mappings that are open. */
static size_t open_count, open_bytes, expirable_count;

static cis_lease_t *spare_leases[CIS_MAX_SPARE_LEASES];
static unsigned spare_count;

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
            queue_close(mapping, cis_process.running ? &retired : &evicted);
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
            cis_table_remove(&cis_imports, import->key.export_id.word[0]);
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

static void count_open(const cis_mapping_t *mapping, size_t sign)
{
    open_count += sign;
    open_bytes += sign * mapping->view.size;
    expirable_count += sign * !mapping->import->has_channel;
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
    drop_idle(ucs_list_head(&idle, cis_mapping_t, queue_link), &evicted);
    cis_stats[CIS_STAT_EVICTIONS] += cis_process.settings.cache != 0;
}

static bool is_over_limits(size_t more_count, size_t more_bytes)
{
    const cis_settings_t *settings = &cis_process.settings;

    return ((open_count + more_count) > settings->cache_max_regions) ||
           ((open_bytes + more_bytes) > settings->cache_max_size) ||
           !settings->cache;
}

static void trim(size_t more_count, size_t more_bytes)
{
    while (ucs_unlikely(is_over_limits(more_count, more_bytes)) &&
           !ucs_list_is_empty(&idle)) {
        evict_one();
    }
}

void cis_cache_make_room(size_t size)
{
    trim(1, size);
}

void cis_cache_evict_all(void)
{
    while (!ucs_list_is_empty(&idle)) {
        evict_one();
    }
}

bool cis_cache_can_expire(void)
{
    return expirable_count > 0;
}

void cis_cache_expire(void)
{
    double oldest = cis_now() - cis_process.settings.cache_idle_time;
    cis_mapping_t *mapping, *next;

    if (!cis_cache_can_expire()) {
        return;
    }

    ucs_list_for_each_safe (mapping, next, &idle, queue_link) {
        if (!mapping->import->has_channel && (mapping->idle_since <= oldest)) {
            drop_idle(mapping, &retired);
            ++cis_stats[CIS_STAT_EXPIRIES];
        }
    }
}

static void close_first(ucs_list_link_t *queue)
{
    cis_mapping_t *mapping =
        ucs_list_extract_head(queue, cis_mapping_t, queue_link);
    bool was_open = mapping->view.size != 0;

    ++closing;
    cis_unlock();
    if (was_open) {
        cis_view_close(mapping->import->key.kind, &mapping->view, mapping->ctx);
    }
    cis_ctx_put(mapping->ctx);
    cis_lock();
    --closing;

    cis_stats[CIS_STAT_CLOSES] += was_open;
    cis_stats[CIS_STAT_MAPPINGS] -= was_open;
    cis_stats[CIS_STAT_MAPPED_BYTES] -= mapping->view.size;
    mapping->state = CIS_MAPPING_CLOSED;
    cis_import_settle(mapping->import);
    cis_wake_waiters();
}

bool cis_cache_close_next(void)
{
    if (ucs_list_is_empty(&retired)) {
        return false;
    }

    close_first(&retired);
    return true;
}

void cis_cache_close_evicted(void)
{
    while (!ucs_list_is_empty(&evicted)) {
        close_first(&evicted);
    }
}

void cis_cache_unlock(void)
{
    if (ucs_unlikely(!ucs_list_is_empty(&evicted))) {
        cis_cache_close_evicted();
    }

    cis_unlock();
}

void cis_cache_flush(double deadline)
{
    do {
        cis_cache_close_evicted();
    } while (cis_cache_close_next() || ((closing > 0) && cis_wait(deadline)));
}

static void lease_aim(cis_lease_t *lease)
{
    const cis_mapping_t *mapping = lease->mapping;

    lease->ctx    = mapping->ctx;
    lease->device = mapping->ctx->device;
    lease->base   = mapping->import->key.base;
    lease->size   = mapping->import->key.size;
    lease->shift  = mapping->view.base - lease->base;
}

static cis_lease_t *lease_alloc(void)
{
    return ucs_likely(spare_count > 0) ? spare_leases[--spare_count]
                                       : malloc(sizeof(cis_lease_t));
}

static void lease_free(cis_lease_t *lease)
{
    if (ucs_likely((spare_count < CIS_MAX_SPARE_LEASES) &&
                   cis_process.running)) {
        spare_leases[spare_count++] = lease;
    } else {
        free(lease);
    }
}

static void lease_init(cis_lease_t *lease, cis_mapping_t *mapping,
                       const cis_key_tail_t *tail)
{
    atomic_init(&lease->state, 0);
    atomic_init(&lease->next, NULL);
    lease->mapping      = mapping;
    lease->registration = tail->registration;
    lease->key_flags    = tail->flags;
    lease_aim(lease);
    ucs_list_add_tail(&mapping->leases, &lease->link);
}

cis_lease_t *cis_lease_create(cis_mapping_t *mapping,
                              const cis_key_tail_t *tail)
{
    cis_lease_t *lease = lease_alloc();

    if (ucs_unlikely(lease == NULL)) {
        return NULL;
    }

    if (ucs_list_is_empty(&mapping->leases)) {
        ucs_list_del(&mapping->queue_link);
    }

    lease_init(lease, mapping, tail);
    return lease;
}

static void lease_destroy(cis_lease_t *lease)
{
    cis_mapping_t *mapping = lease->mapping;

    ucs_list_del(&lease->link);
    lease_free(lease);
    if ((mapping->state == CIS_MAPPING_OPEN) &&
        ucs_list_is_empty(&mapping->leases)) {
        if (ucs_unlikely(!mapping->import->has_channel)) {
            mapping->idle_since = cis_now();
        }

        ucs_list_add_tail(&idle, &mapping->queue_link);
        trim(0, 0);
    }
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
    /* Without flags or pins, nobody else can be looking at it. */
    if (ucs_likely(atomic_load(&lease->state) == 0)) {
        lease_destroy(lease);
        return;
    }

    atomic_fetch_or(&lease->state, CIS_LEASE_RELEASED);
    atomic_fetch_and(&lease->state, ~CIS_LEASE_POINTER);
    cis_lease_settle(lease);
}

static cis_import_t *import_create(const cis_key_body_t *key, cis_peer_t *peer)
{
    cis_import_t *import = calloc(1, sizeof(*import));

    if ((import == NULL) ||
        !cis_table_set(&cis_imports, key->export_id.word[0], import)) {
        free(import);
        return NULL;
    }

    import->key         = *key;
    import->peer        = peer;
    import->has_channel = peer != NULL;
    ucs_list_head_init(&import->mappings);
    ucs_list_head_init(&import->debts);
    ucs_list_add_tail(&cis_import_list, &import->link);
    return import;
}

cis_lease_t *cis_mapping_begin(const cis_key_t *key, cis_peer_t *peer,
                               cis_ctx_t *ctx)
{
    cis_import_t *import   = cis_import_find(key->body.export_id.word[0]);
    cis_mapping_t *mapping = calloc(1, sizeof(*mapping));
    cis_lease_t *lease     = lease_alloc();

    if ((mapping == NULL) || (lease == NULL) ||
        ((import == NULL) &&
         ((import = import_create(&key->body, peer)) == NULL))) {
        free(lease);
        free(mapping);
        return NULL;
    }

    mapping->state  = CIS_MAPPING_OPENING;
    mapping->import = import;
    mapping->ctx    = cis_ctx_get(ctx);
    ucs_list_head_init(&mapping->leases);
    ucs_list_add_head(&import->mappings, &mapping->link);
    lease_init(lease, mapping, &key->tail);
    return lease;
}

void cis_mapping_finish(cis_lease_t *lease, const cis_view_t *view)
{
    cis_mapping_t *mapping = lease->mapping;

    cis_wake_waiters();
    if (view == NULL) {
        cis_mapping_retire(mapping, 0);
        queue_close(mapping, &evicted);
        return;
    }

    mapping->view  = *view;
    mapping->state = CIS_MAPPING_OPEN;
    count_open(mapping, 1);
    lease_aim(lease);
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
    cis_table_free(&cis_imports);
    while (spare_count > 0) {
        free(spare_leases[--spare_count]);
    }
}
