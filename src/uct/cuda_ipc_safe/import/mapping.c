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
#include <ucs/sys/math.h>

#include <math.h>
#include <stdlib.h>

#define CIS_EMPTY(list) UCS_LIST_INITIALIZER(&(list), &(list))

/* Static, so that a key may be released at any time after the last close. */
static cis_cache_t cache           = {.idle = CIS_EMPTY(cache.idle)};
const cis_cache_t *const cis_cache = &cache;

static ucs_list_link_t to_close[CIS_CLOSER_LAST] = {
    CIS_EMPTY(to_close[0]), CIS_EMPTY(to_close[1]), CIS_EMPTY(to_close[2]),
    CIS_EMPTY(to_close[3])};
static size_t usable_count, usable_bytes; /* Of the open and the idle. */
static unsigned closing;                  /* With the driver. */
static double last_close;                 /* When one began, or a wait. */

static bool is_pinned(const cis_mapping_t *mapping)
{
    return (mapping->uses % CIS_USE_KEY) >= CIS_USE_PIN;
}

/* list is NULL for none. */
static void set_state(cis_mapping_t *mapping, cis_mapping_state_t state,
                      ucs_list_link_t *list)
{
    size_t change = -(size_t)cis_mapping_is_open(mapping);

    mapping->state = state;
    change += cis_mapping_is_open(mapping);
    if (change != 0) {
        usable_count += change;
        usable_bytes += change * mapping->region.size;
        cache.unwatched += change * !mapping->is_watched;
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
    bool is_pool          = mapping->region.kind == CIS_KIND_POOL;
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

static bool is_left_to_nobody(const cis_mapping_t *mapping)
{
    return (mapping->state == CIS_MAPPING_CLOSING) &&
           (mapping->closer == CIS_BY_NOBODY);
}

/* Sends the answer, or leaves that to a mapping that has yet to close. Of two
 * REVOKEs, the owner has stopped waiting for the earlier. */
static void answer(cis_peer_t *peer, uint64_t region, uint64_t base,
                   uint64_t receipt, bool took_close)
{
    const cis_closed_t closed = {cis_head(CIS_MESSAGE_CLOSED), receipt,
                                 took_close};

    if (receipt == 0) {
        return;
    }

    cis_ranges_for_each (range, &peer->mappings, base, base + 1) {
        cis_mapping_t *other = cis_mapping_at(range);

        if ((other->region.id == region) && other->is_revoked &&
            !is_left_to_nobody(other)) {
            other->receipt = ucs_max(other->receipt, receipt);
            return;
        }
    }

    cis_peer_send(peer, &closed.head);
}

static void pass_receipt_on(cis_mapping_t *mapping, bool took_close)
{
    answer(mapping->peer, mapping->region.id, mapping->region.base,
           mapping->receipt, took_close);
    mapping->receipt = 0;
}

static void queue_close(cis_mapping_t *mapping, cis_closer_t closer)
{
    mapping->uses |= CIS_USE_NO_PINS;
    mapping->closer = closer;
    set_state(mapping, CIS_MAPPING_CLOSING, &to_close[closer]);
    cis_news_announce(); /* A post that waits for it may have to make it. */
    if (closer == CIS_BY_APPLICATION) {
        cache.application_has_closes = true;
    } else if (closer == CIS_BY_NOBODY) {
        pass_receipt_on(mapping, false); /* Waiting would not help the owner. */
    } else {
        cis_thread_wake((closer == CIS_BY_REAPER) ? &cis_reaper : &cis_worker);
    }
}

static void set_retired(cis_mapping_t *mapping)
{
    mapping->uses |= CIS_USE_NO_PINS;
    set_state(mapping, CIS_MAPPING_RETIRED, NULL);
}

void cis_mapping_close_now(cis_mapping_t *mapping)
{
    if (cis_mapping_is_open(mapping)) {
        set_retired(mapping);
    }

    if (((mapping->state == CIS_MAPPING_RETIRED) && !is_pinned(mapping)) ||
        (is_left_to_nobody(mapping) &&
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

static void set_closed(cis_mapping_t *mapping)
{
    /* A failed open is no news, or a post that waits would wake itself. */
    if ((mapping->state == CIS_MAPPING_CLOSING) || mapping->is_revoked) {
        cis_news_announce();
    }

    cis_fd_close(&mapping->handle.fd);
    cis_ranges_remove(&mapping->peer->mappings, &mapping->range);
    pass_receipt_on(mapping, mapping->state == CIS_MAPPING_CLOSING);
    set_state(mapping, CIS_MAPPING_CLOSED, NULL);
    cis_peer_put(mapping->peer);
}

/* Moves it on if its holders allow. That may free it. */
static void settle(cis_mapping_t *mapping)
{
    cis_assert_lock(true);
    if ((mapping->state == CIS_MAPPING_NEW) &&
        (mapping->is_revoked || (mapping->uses < CIS_USE_KEY))) {
        set_closed(mapping);
    }

    if ((mapping->state == CIS_MAPPING_OPEN) && (mapping->uses == 0)) {
        mapping->idle_since = INFINITY;
        set_state(mapping, CIS_MAPPING_IDLE, &cache.idle);
        if (mapping->peer->abandoned) {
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
        set_state(mapping, CIS_MAPPING_OPEN, NULL);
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

    while (!(uses & CIS_USE_NO_PINS) && (uses != CIS_USE_PIN)) {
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
    if (cis_mapping_is_open(mapping)) {
        set_retired(mapping);
        settle(mapping);
    }
}

static bool is_in_dead_ctx(const cis_mapping_t *mapping)
{
    return (mapping->ctx != NULL) && cis_ctx_is_dead(mapping->ctx);
}

bool cis_mapping_is_valid(const cis_mapping_t *mapping)
{
    return !mapping->is_revoked &&
           ((mapping->words == NULL) ||
            ((cis_region_state(mapping->words, mapping->region.id) ==
              CIS_WORD_VALID) &&
             !cis_words_owner_is_gone(mapping->words)));
}

static cis_mapping_t *find(const cis_peer_t *peer, const cis_region_t *region,
                           int device)
{
    cis_ranges_for_each (range, &peer->mappings, region->base,
                         region->base + 1) {
        cis_mapping_t *mapping = cis_mapping_at(range);

        if ((mapping->region.id == region->id) && (mapping->device == device) &&
            (mapping->state < CIS_MAPPING_RETIRED) && !mapping->is_revoked &&
            !is_in_dead_ctx(mapping)) {
            return mapping;
        }
    }

    return NULL;
}

static cis_mapping_t *create(cis_peer_t *peer, const cis_region_t *region,
                             int device, bool subscribes)
{
    const cis_subscribe_t subscribe = {cis_head(CIS_MESSAGE_SUBSCRIBE),
                                       region->id, region->base};
    cis_mapping_t *mapping          = malloc(sizeof(*mapping));

    if (mapping != NULL) {
        *mapping = (cis_mapping_t){.region     = *region,
                                   .words      = peer->words,
                                   .device     = device,
                                   .is_watched = peer->link != NULL,
                                   .uses       = CIS_USE_NO_PINS,
                                   .handle     = CIS_NO_HANDLE,
                                   .peer       = cis_peer_hold(peer)};
        ucs_list_head_init(&mapping->link);
        cis_ranges_add(&peer->mappings, &mapping->range, region->base,
                       cis_region_end(region));
        if (subscribes) {
            cis_peer_send(peer, &subscribe.head);
        }
    }

    return mapping;
}

bool cis_mapping_set_add(cis_mapping_set_t *set, cis_peer_t *peer,
                         const cis_region_t *region, int device,
                         cis_handle_t handle, bool is_granted)
{
    cis_mapping_t *mapping = find(peer, region, device);

    if (mapping == NULL) {
        mapping = create(peer, region, device, !is_granted);
    }

    if (mapping == NULL) {
        cis_fd_close(&handle.fd);
        return false;
    }

    /* A descriptor is the best handle: it needs no IMEX channel. */
    if ((mapping->state == CIS_MAPPING_NEW) && (mapping->handle.fd < 0)) {
        mapping->handle = handle;
    } else {
        cis_fd_close(&handle.fd);
    }

    cis_mapping_get(set->at[set->count++] = mapping);
    return true;
}

void cis_mapping_set_clear(cis_mapping_set_t *set)
{
    while (set->count > 0) {
        cis_mapping_put(set->at[--set->count]);
    }
}

cis_mapping_t *cis_mapping_create_alias(const cis_mapping_t *source,
                                        const cis_local_map_t *map)
{
    cis_mapping_t *alias =
        create(source->peer, &source->region, source->device, false);

    if (alias != NULL) {
        alias->map        = *map;
        alias->is_alias   = true;
        alias->is_watched = source->is_watched;
        alias->is_lost    = source->is_lost;
        alias->is_revoked = source->is_revoked;
        alias->uses       = CIS_USE_NO_PINS | CIS_USE_PIN;
        alias->state      = CIS_MAPPING_RETIRED;
    }

    return alias;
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

/* change is 1 or -1. */
static void count(const cis_mapping_t *mapping, int change)
{
    int64_t bytes = change * (int64_t)mapping->region.size;

    ++cis_stats[(change > 0) ? CIS_STAT_OPENS : CIS_STAT_CLOSES];
    cis_stats[CIS_STAT_MAPPINGS] += change;
    cis_stats[CIS_STAT_MAPPED_BYTES] += bytes;
    cis_status_note_mapped(&mapping->peer->process, bytes);
}

void cis_mapping_opening(cis_mapping_t *mapping)
{
    mapping->state = CIS_MAPPING_OPENING;
}

void cis_mapping_opened(cis_mapping_t *mapping, const cis_local_map_t *map,
                        cis_ctx_t *ctx)
{
    cis_wake_waiters();
    if (map == NULL) {
        mapping->state = CIS_MAPPING_NEW;
        settle(mapping);
        return;
    }

    cis_fd_close(&mapping->handle.fd);
    mapping->map   = *map;
    mapping->shift = map->base - mapping->region.base;
    mapping->ctx   = (ctx == NULL) ? NULL : cis_ctx_get(ctx);
    mapping->uses &= ~CIS_USE_NO_PINS;
    set_state(mapping, CIS_MAPPING_OPEN, NULL);
    count(mapping, 1);
    ucs_debug("cuda_safe: opened " CIS_REGION_FMT " at 0x%llx on device %d",
              CIS_REGION_ARG(&mapping->region), map->base, mapping->device);
    if (!cis_process.has_hooks) {
        warn_of_no_hooks();
    }

    if (mapping->is_revoked || ((ctx != NULL) && (ctx->ends > 0))) {
        retire(mapping);
    } else if (!mapping->is_watched) {
        cis_thread_wake(&cis_worker); /* It has something to expire now. */
    }
}

void cis_mapping_revoke(cis_mapping_t *mapping, bool lost)
{
    ucs_debug("cuda_safe: revoking " CIS_REGION_FMT,
              CIS_REGION_ARG(&mapping->region));
    cis_stats[CIS_STAT_REVOCATIONS] +=
        cis_process.running && cis_mapping_is_open(mapping);
    mapping->is_revoked = true;
    mapping->is_lost    = mapping->is_lost || lost;
    retire(mapping);
    /* The application may not call progress for a long time. */
    if (is_pinned(mapping)) {
        cis_mappings_want_pins(true);
    }

    if (mapping->state == CIS_MAPPING_NEW) {
        settle(mapping);
    }
}

void cis_mappings_handle_revoke(cis_peer_t *peer, const cis_revoke_t *revoke)
{
    cis_ranges_for_each (range, &peer->mappings, revoke->base,
                         revoke->base + 1) {
        if (cis_mapping_at(range)->region.id == revoke->region) {
            cis_mapping_revoke(cis_mapping_at(range), false);
        }
    }

    answer(peer, revoke->region, revoke->base, revoke->receipt, false);
}

void cis_mappings_revoke(cis_peer_t *peer, bool watched, bool lost)
{
    cis_ranges_for_each (range, &peer->mappings, 0, UINT64_MAX) {
        if (cis_mapping_at(range)->is_watched == watched) {
            cis_mapping_revoke(cis_mapping_at(range), lost);
        }
    }
}

/* No peer goes meanwhile: a close is only queued, and whoever holds a NEW
 * mapping holds its peer too. */
static void for_all(void (*visit)(cis_mapping_t *, const void *),
                    const void *argument)
{
    const cis_peer_t *peer;

    ucs_list_for_each (peer, &cis_peers, link_in_all) {
        cis_ranges_for_each (range, &peer->mappings, 0, UINT64_MAX) {
            visit(cis_mapping_at(range), argument);
        }
    }
}

static void retire_if_dead(cis_mapping_t *mapping, const void *unused)
{
    if (cis_mapping_is_open(mapping) && is_in_dead_ctx(mapping)) {
        retire(mapping);
    }
}

void cis_mappings_retire_dead(void)
{
    static unsigned deaths_seen;
    unsigned deaths = cis_ctx_deaths;

    if (deaths != deaths_seen) {
        deaths_seen = deaths;
        for_all(retire_if_dead, NULL);
    }
}

static void leave_ctx(cis_mapping_t *mapping, const void *ctx)
{
    if (mapping->ctx != ctx) {
        return;
    }

    retire(mapping);
    if ((mapping->state == CIS_MAPPING_CLOSING) &&
        (mapping->closer != CIS_CLOSER_LAST)) {
        queue_close(mapping, (cis_ctx_is_dead(ctx) && !cis_thread_is_ours())
                                 ? CIS_BY_APPLICATION
                                 : closer_for(mapping, true));
    }
}

void cis_mappings_leave_ctx(const cis_ctx_t *ctx)
{
    for_all(leave_ctx, ctx);
}

/* Reading the clock here spares every release from it. */
static void expire(cis_mapping_t *mapping, const void *now_p)
{
    double now = *(const double *)now_p;

    if (mapping->is_watched || mapping->is_revoked) {
        return;
    }

    if (!cis_mapping_is_valid(mapping)) {
        cis_mapping_revoke(mapping, false);
    } else if (mapping->state == CIS_MAPPING_IDLE) {
        mapping->idle_since = ucs_min(mapping->idle_since, now);
        if ((now - mapping->idle_since) >=
            cis_process.settings.cache_idle_time) {
            retire(mapping);
            ++cis_stats[CIS_STAT_EXPIRIES];
        }
    }
}

void cis_mappings_expire(void)
{
    double now = cis_now();

    if (cache.unwatched > 0) {
        for_all(expire, &now);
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
    cis_local_map_close(mapping->region.kind, &mapping->map, mapping->ctx);
    ucs_debug("cuda_safe: closed " CIS_REGION_FMT,
              CIS_REGION_ARG(&mapping->region));
    if (mapping->ctx != NULL) {
        cis_ctx_put(mapping->ctx);
    }

    cis_lock();
    --closing;
    ++cache.closed;
    if (!mapping->is_alias) {
        count(mapping, -1);
    }

    set_closed(mapping);
    settle(mapping);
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
