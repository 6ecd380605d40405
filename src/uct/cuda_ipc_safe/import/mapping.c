/* SPDX-License-Identifier: BSD-3-Clause
 * The life of a mapping. Nothing else changes its state.
 */

#include "mapping.h"

#include "base/news.h"
#include "base/process.h"
#include "base/stats.h"
#include "base/status.h"
#include "base/thread.h"
#include "cuda/ctx_list.h"
#include "cuda/memory.h"

#include <ucs/debug/log_def.h>

#include <stdlib.h>

#define CIS_EMPTY(list) UCS_LIST_INITIALIZER(&(list), &(list))

/* Static, so that a key may be released at any time after the last close. */
static cis_cache_t cache           = {.open = CIS_EMPTY(cache.open),
                                      .idle = CIS_EMPTY(cache.idle)};
const cis_cache_t *const cis_cache = &cache;

static ucs_list_link_t to_close[CIS_CLOSER_LAST] = {
    CIS_EMPTY(to_close[0]), CIS_EMPTY(to_close[1]), CIS_EMPTY(to_close[2]),
    CIS_EMPTY(to_close[3])};
static size_t usable_count, usable_bytes; /* Of the open and the idle. */
static unsigned closing;                  /* With the driver. */
static double last_close;                 /* When one began, or a wait. */

static bool is_usable(const cis_mapping_t *mapping)
{
    return (mapping->state == CIS_MAPPING_OPEN) ||
           (mapping->state == CIS_MAPPING_IDLE);
}

static bool is_pinned(const cis_mapping_t *mapping)
{
    return (mapping->uses % CIS_USE_KEY) >= CIS_USE_PIN;
}

/* list is NULL for none. */
static void set_state(cis_mapping_t *mapping, cis_mapping_state_t state,
                      ucs_list_link_t *list)
{
    size_t change = -(size_t)is_usable(mapping);

    mapping->state = state;
    change += is_usable(mapping);
    if (change != 0) {
        usable_count += change;
        usable_bytes += change * mapping->size;
        cache.unwatched += change * !mapping->import->is_watched;
    }

    ucs_list_del(&mapping->link);
    ucs_list_head_init(&mapping->link);
    if (list != NULL) {
        ucs_list_add_tail(list, &mapping->link);
    }
}

static cis_closer_t closer_for(const cis_mapping_t *mapping, bool is_urgent)
{
    const cis_ctx_t *ctx  = mapping->ctx;
    cis_close_mode_t mode = cis_process.settings.close;
    bool is_pool          = mapping->import->region.kind == CIS_KIND_POOL;
    /* A chunk needs no context, and a dead one took its IPC mappings along. */
    bool needs_ctx = (ctx != NULL) && (is_pool || !cis_ctx_is_dead(ctx));

    if (!cis_process.running || cis_process.exiting) {
        return CIS_BY_APPLICATION;
    }

    if (needs_ctx &&
        (!cis_process.has_hooks || (ctx->ends > 0) || cis_ctx_is_dead(ctx))) {
        /* Our threads cannot go there, and progress must not wait for kernels,
         * which only a pool's close is sure not to do. */
        return (is_pool || (mode == CIS_CLOSE_PROGRESS) ||
                (is_urgent && (ctx->ends == 0)))
                   ? CIS_BY_APPLICATION
                   : CIS_BY_NOBODY;
    }

    if (mode == CIS_CLOSE_BACKGROUND) {
        return is_pool ? CIS_BY_WORKER : CIS_BY_REAPER;
    }

    return (is_urgent || (mode == CIS_CLOSE_PROGRESS)) ? CIS_BY_APPLICATION
                                                       : CIS_BY_NOBODY;
}

/* With lazy closing, waiting for the close would not help the owner. */
static void answer_if_nobody_closes(cis_import_t *import)
{
    const cis_mapping_t *mapping;

    ucs_list_for_each (mapping, &import->mappings, import_link) {
        if ((mapping->state != CIS_MAPPING_CLOSING) ||
            (mapping->closer != CIS_BY_NOBODY)) {
            return;
        }
    }

    if (import->is_revoked) {
        cis_import_give_back(import, false);
    }
}

static void queue_close(cis_mapping_t *mapping, cis_closer_t closer)
{
    mapping->uses |= CIS_USE_RETIRED;
    mapping->closer = closer;
    set_state(mapping, CIS_MAPPING_CLOSING, &to_close[closer]);
    cis_news_announce(); /* A post that waits for it may have to make it. */
    if (closer == CIS_BY_APPLICATION) {
        cache.application_has_closes = true;
    } else if (closer == CIS_BY_NOBODY) {
        answer_if_nobody_closes(mapping->import);
    } else {
        cis_thread_wake((closer == CIS_BY_REAPER) ? &cis_reaper : &cis_worker);
    }
}

void cis_mapping_close_now(cis_mapping_t *mapping)
{
    if ((mapping->state == CIS_MAPPING_IDLE) ||
        ((mapping->state == CIS_MAPPING_CLOSING) &&
         (mapping->closer == CIS_BY_NOBODY) &&
         (closer_for(mapping, true) != CIS_BY_NOBODY))) {
        queue_close(mapping, closer_for(mapping, true));
    }
}

void cis_mapping_close_on_reaper(cis_mapping_t *mapping)
{
    queue_close(mapping, CIS_BY_REAPER);
}

void cis_mappings_hurry_all(void)
{
    cis_mapping_t *mapping, *next;

    ucs_list_for_each_safe (mapping, next, &to_close[CIS_BY_NOBODY], link) {
        cis_mapping_close_now(mapping);
    }
}

/* The application closes these, as stock does at its limits: they must be gone
 * before the next one opens. */
void cis_mappings_trim(size_t more_count, size_t more_bytes)
{
    const cis_settings_t *limits = &cis_process.settings;

    while (!ucs_list_is_empty(&cache.idle) &&
           (!limits->cache ||
            ((usable_count + more_count) > limits->cache_max_regions) ||
            ((usable_bytes + more_bytes) > limits->cache_max_size))) {
        queue_close(ucs_list_head(&cache.idle, cis_mapping_t, link),
                    CIS_BY_APPLICATION);
        cis_stats[CIS_STAT_EVICTIONS] += limits->cache != 0;
    }
}

/* Moves it on if its holders allow. That may free it. */
static void settle(cis_mapping_t *mapping)
{
    cis_assert_lock(true);
    if ((mapping->state == CIS_MAPPING_OPEN) && (mapping->uses == 0)) {
        mapping->idle_since = 0;
        set_state(mapping, CIS_MAPPING_IDLE, &cache.idle);
        if (mapping->import->peer->abandoned) {
            cis_mapping_close_now(mapping);
        }

        cis_mappings_trim(0, 0);
    } else if ((mapping->state == CIS_MAPPING_RETIRED) && !is_pinned(mapping)) {
        queue_close(mapping, closer_for(mapping, mapping->is_alias));
    } else if ((mapping->state == CIS_MAPPING_CLOSED) &&
               (mapping->uses < CIS_USE_KEY)) {
        free(mapping);
    }
}

void cis_mapping_get(cis_mapping_t *mapping)
{
    if (mapping->state == CIS_MAPPING_IDLE) {
        set_state(mapping, CIS_MAPPING_OPEN, &cache.open);
    }

    mapping->uses += CIS_USE_KEY;
}

void cis_mapping_put(cis_mapping_t *mapping)
{
    mapping->uses -= CIS_USE_KEY;
    settle(mapping);
}

/* The lock is needed only if the state may have to change. Otherwise the
 * mapping is not touched after the count has dropped. */
void cis_mapping_unpin(cis_mapping_t *mapping)
{
    uint64_t uses = mapping->uses;

    while (!(uses & CIS_USE_RETIRED) && (uses != CIS_USE_PIN)) {
        if (atomic_compare_exchange_weak(&mapping->uses, &uses,
                                         uses - CIS_USE_PIN)) {
            return;
        }
    }

    cis_lock();
    mapping->uses -= CIS_USE_PIN;
    settle(mapping);
    cis_unlock();
}

void cis_mapping_count_lasting(cis_mapping_t *mapping, int change)
{
    cis_lock();
    mapping->lasting += change;
    if (!mapping->is_alias && (mapping->state == CIS_MAPPING_RETIRED)) {
        cis_news_announce(); /* A post must stop waiting for its close. */
    }
    cis_unlock();
}

void cis_mappings_want_pins(bool wanted)
{
    cache.pins_wanted = wanted;
    if (wanted) {
        cis_thread_wake(&cis_worker);
    }
}

static void retire(cis_mapping_t *mapping)
{
    if (is_usable(mapping)) {
        mapping->uses |= CIS_USE_RETIRED;
        set_state(mapping, CIS_MAPPING_RETIRED, NULL);
        settle(mapping);
    }
}

static bool is_in_dead_ctx(const cis_mapping_t *mapping)
{
    return (mapping->ctx != NULL) && cis_ctx_is_dead(mapping->ctx);
}

cis_mapping_t *cis_mapping_find(const cis_import_t *import, int device)
{
    cis_mapping_t *mapping;

    ucs_list_for_each (mapping, &import->mappings, import_link) {
        if ((mapping->state < CIS_MAPPING_RETIRED) &&
            (mapping->device == device) && !is_in_dead_ctx(mapping)) {
            return mapping;
        }
    }

    return NULL;
}

cis_mapping_t *cis_mapping_create(cis_import_t *import, int device)
{
    cis_mapping_t *mapping = malloc(sizeof(*mapping));

    if (mapping != NULL) {
        *mapping = (cis_mapping_t){.base   = import->region.base,
                                   .size   = import->region.size,
                                   .region = import->region.id,
                                   .words  = import->words,
                                   .device = device,
                                   .gpu    = import->region.gpu,
                                   .uses   = CIS_USE_KEY,
                                   .import = cis_import_hold(import)};
        ucs_list_head_init(&mapping->link);
        ucs_list_add_head(&import->mappings, &mapping->import_link);
    }

    return mapping;
}

static void set_map(cis_mapping_t *mapping, const cis_local_map_t *map)
{
    mapping->map   = *map;
    mapping->shift = map->base - mapping->base;
}

cis_mapping_t *cis_mapping_create_alias(const cis_mapping_t *source,
                                        const cis_local_map_t *map)
{
    cis_mapping_t *alias = cis_mapping_create(source->import, source->device);

    if (alias != NULL) {
        set_map(alias, map);
        alias->is_alias = true;
        alias->is_lost  = source->is_lost;
        alias->uses     = CIS_USE_RETIRED | CIS_USE_PIN;
        alias->state    = CIS_MAPPING_RETIRED;
    }

    return alias;
}

static void end_closed(cis_mapping_t *mapping)
{
    /* A failed open is no news, or a post that waits would wake itself. */
    if ((mapping->state != CIS_MAPPING_OPENING) ||
        mapping->import->is_revoked) {
        cis_news_announce();
    }
    cis_wake_waiters();

    mapping->uses |= CIS_USE_RETIRED;
    set_state(mapping, CIS_MAPPING_CLOSED, NULL);
    ucs_list_del(&mapping->import_link);
    cis_import_put(mapping->import);
    mapping->import = NULL;
    settle(mapping);
}

static void warn_of_no_hooks(void)
{
    static bool warned;

    if (!warned) {
        warned = true;
        ucs_warn("cuda_safe: %s, so small copies are not batched, and a peer's "
                 "freed memory comes back only when its place is needed or its "
                 "last endpoint closes",
                 cis_process.why_no_hooks);
    }
}

void cis_mapping_opened(cis_mapping_t *mapping, const cis_local_map_t *map,
                        cis_ctx_t *ctx)
{
    cis_import_t *import = mapping->import;

    if (map == NULL) {
        end_closed(mapping);
        return;
    }

    set_map(mapping, map);
    mapping->ctx = (ctx == NULL) ? NULL : cis_ctx_get(ctx);
    set_state(mapping, CIS_MAPPING_OPEN, &cache.open);
    import->was_mapped = true;
    ++cis_stats[CIS_STAT_OPENS];
    ++cis_stats[CIS_STAT_MAPPINGS];
    cis_stats[CIS_STAT_MAPPED_BYTES] += mapping->size;
    cis_status_note_mapped(&import->peer->process, (int64_t)mapping->size);
    ucs_debug("cuda_safe: opened " CIS_REGION_FMT " at 0x%llx on device %d",
              CIS_REGION_ARG(&import->region), map->base, mapping->device);

    cis_wake_waiters();
    if (!cis_process.has_hooks) {
        warn_of_no_hooks();
    }

    if (import->is_revoked || ((ctx != NULL) && (ctx->ends > 0))) {
        retire(mapping);
    } else if (!import->is_watched) {
        cis_thread_wake(&cis_worker); /* It has something to expire now. */
    }
}

void cis_mappings_revoke(cis_import_t *import, bool lost)
{
    cis_mapping_t *mapping;

    ucs_debug("cuda_safe: revoking " CIS_REGION_FMT,
              CIS_REGION_ARG(&import->region));
    import->is_revoked = true;
    ucs_list_for_each (mapping, &import->mappings, import_link) {
        cis_stats[CIS_STAT_REVOCATIONS] +=
            cis_process.running && is_usable(mapping);
        mapping->is_lost = mapping->is_lost || lost;
        retire(mapping);

        /* The application may not call progress for a long time. */
        if (is_pinned(mapping)) {
            cis_mappings_want_pins(true);
        }
    }

    answer_if_nobody_closes(import);
}

/* ctx is NULL for every dead one. */
static void retire_in(const cis_ctx_t *ctx)
{
    ucs_list_link_t *lists[] = {&cache.open, &cache.idle};
    cis_mapping_t *mapping, *next;

    for (size_t i = 0; i < ucs_static_array_size(lists); ++i) {
        ucs_list_for_each_safe (mapping, next, lists[i], link) {
            if ((ctx != NULL) ? (mapping->ctx == ctx)
                              : is_in_dead_ctx(mapping)) {
                retire(mapping);
            }
        }
    }
}

void cis_mappings_retire_dead(void)
{
    static unsigned deaths_seen;
    unsigned deaths = cis_ctx_deaths;

    if (deaths != deaths_seen) {
        deaths_seen = deaths;
        retire_in(NULL);
    }
}

void cis_mappings_leave_ctx(const cis_ctx_t *ctx)
{
    cis_mapping_t *mapping, *next;
    UCS_LIST_HEAD(moving);

    retire_in(ctx);
    for (int closer = 0; closer < CIS_CLOSER_LAST; ++closer) {
        ucs_list_for_each_safe (mapping, next, &to_close[closer], link) {
            if (mapping->ctx == ctx) {
                set_state(mapping, CIS_MAPPING_CLOSING, &moving);
            }
        }
    }

    ucs_list_for_each_safe (mapping, next, &moving, link) {
        queue_close(mapping, (cis_ctx_is_dead(ctx) && !cis_thread_is_ours())
                                 ? CIS_BY_APPLICATION
                                 : closer_for(mapping, true));
    }
}

/* Reading the clock here spares every release from it. */
void cis_mappings_expire(void)
{
    double now = cis_now();
    cis_mapping_t *mapping, *next;
    cis_peer_t *peer;

    if (cache.unwatched == 0) {
        return;
    }

    /* No import or peer goes meanwhile, since a close is only queued. */
    ucs_list_for_each (peer, &cis_peers, link_in_all) {
        cis_ranges_for_each (range, &peer->imports, 0, UINT64_MAX) {
            cis_import_t *import = cis_import_at(range);

            if (!import->is_watched && !import->is_revoked &&
                !cis_import_is_valid(import)) {
                cis_mappings_revoke(import, false);
            }
        }
    }

    ucs_list_for_each_safe (mapping, next, &cache.idle, link) {
        if (mapping->idle_since == 0) {
            mapping->idle_since = now;
        }

        if (!mapping->import->is_watched &&
            ((now - mapping->idle_since) >=
             cis_process.settings.cache_idle_time)) {
            retire(mapping);
            ++cis_stats[CIS_STAT_EXPIRIES];
        }
    }
}

bool cis_mappings_close_next_unlocking(cis_closer_t closer)
{
    cis_mapping_t *mapping;

    /* At exit our threads make no more closes. */
    while (cis_process.exiting && (closer < CIS_BY_WORKER) &&
           ucs_list_is_empty(&to_close[closer])) {
        ++closer;
    }
    if (ucs_list_is_empty(&to_close[closer])) {
        cache.application_has_closes =
            !ucs_list_is_empty(&to_close[CIS_BY_APPLICATION]);
        return false;
    }

    mapping         = ucs_list_head(&to_close[closer], cis_mapping_t, link);
    mapping->closer = CIS_CLOSER_LAST;
    set_state(mapping, CIS_MAPPING_CLOSING, NULL);
    last_close = cis_now();
    ++closing;

    cis_unlock();
    cis_local_map_close(mapping->import->region.kind, &mapping->map,
                        mapping->ctx);
    ucs_debug("cuda_safe: closed " CIS_REGION_FMT,
              CIS_REGION_ARG(&mapping->import->region));
    if (mapping->ctx != NULL) {
        cis_ctx_put(mapping->ctx);
    }

    cis_lock();
    --closing;
    ++cache.closed;
    if (!mapping->is_alias) {
        ++cis_stats[CIS_STAT_CLOSES];
        --cis_stats[CIS_STAT_MAPPINGS];
        cis_stats[CIS_STAT_MAPPED_BYTES] -= mapping->size;
        cis_status_note_mapped(&mapping->import->peer->process,
                               -(int64_t)mapping->size);
    }

    end_closed(mapping);
    return true;
}

void cis_mappings_await_closes_unlocking(double patience)
{
    while (cis_mappings_close_next_unlocking(CIS_BY_APPLICATION)) {
    }

    if (closing == 0) {
        last_close = cis_now();
    }

    while (((closing > 0) || !ucs_list_is_empty(&to_close[CIS_BY_REAPER]) ||
            !ucs_list_is_empty(&to_close[CIS_BY_WORKER])) &&
           cis_wait(last_close + patience)) {
    }
}
