/* SPDX-License-Identifier: BSD-3-Clause
 * The life of a mapping. Nothing else changes its state.
 *
 *   OPENING -> OPEN -> RETIRED -> CLOSING -> CLOSED
 *      '-------------------------^   when the open fails
 *
 *   OPEN     takes bindings. Without one it is idle, and may be evicted.
 *   RETIRED  takes no new work: it was revoked, evicted or expired, or its
 *            context died. It moves on when no binding is pinned. Until then a
 *            chunk whose context died can become OPEN in another.
 *   CLOSING  is in a queue, or with the driver.
 *   CLOSED   is freed with its last binding.
 */
#include "mapping.h"
#include "base/thread.h"
#include "cuda/ctx_list.h"
#include "cuda/memory.h"

#include <ucs/debug/log_def.h>

#include <stdlib.h>

typedef struct cis_mapping {
    enum {
        CIS_OPENING,
        CIS_OPEN,
        CIS_RETIRED,
        CIS_CLOSING,
        CIS_CLOSED
    } state;
    cis_mappings_t *set;
    cis_window_t window; /* Its ctx is a reference, until it is closed. */
    cis_closer_t closer; /* While CLOSING; CIS_CLOSER_LAST once it has begun. */
    cis_local_map_t map; /* Zero if it never opened. */
    double idle_since;   /* 0 until the worker has seen it idle. */
    ucs_list_link_t bindings;
    ucs_list_link_t link;
    ucs_list_link_t queue_link; /* Among the idle, or those to be closed. */
} cis_mapping_t;

cis_mappings_t *cis_binding_set(const cis_binding_t *binding)
{
    return binding->mapping->set;
}

static bool is_pinned(unsigned state)
{
    return state >= CIS_BINDING_POINTER;
}

/* Of one registration, or of any if that is 0. */
static bool has_pins(const cis_mapping_t *mapping, uint64_t registration)
{
    const cis_binding_t *binding;

    ucs_list_for_each (binding, &mapping->bindings, link) {
        if (((registration == 0) || (binding->registration == registration)) &&
            is_pinned(binding->state)) {
            return true;
        }
    }

    return false;
}

bool cis_mappings_pinned(const cis_mappings_t *set, uint64_t registration)
{
    const cis_mapping_t *mapping;
    bool pinned = false;

    ucs_list_for_each (mapping, &set->list, link) {
        pinned |= has_pins(mapping, registration);
    }

    return pinned;
}

bool cis_mappings_closed(const cis_mappings_t *set)
{
    const cis_mapping_t *mapping;
    bool closed = true;

    ucs_list_for_each (mapping, &set->list, link) {
        closed &= mapping->state == CIS_CLOSED;
    }

    return closed;
}

static void count_open(const cis_mapping_t *mapping, size_t sign)
{
    cis_importer.open_count += sign;
    cis_importer.open_bytes += sign * mapping->map.size;
    cis_importer.expirable_count += sign * mapping->set->expires;
    if ((sign == 1) && mapping->set->expires) {
        cis_thread_wake(&cis_worker);
    }
}

static void flag(cis_mapping_t *mapping, uint64_t registration, unsigned flags)
{
    unsigned losses = cis_importer.losses + 1;
    cis_binding_t *binding;

    ucs_list_for_each (binding, &mapping->bindings, link) {
        if ((registration != 0) && (binding->registration != registration)) {
            continue;
        }

        if (flags & ~binding->state & CIS_BINDING_LOST_READS) {
            binding->lost_at = losses;
        }

        binding->state |= flags;
    }

    cis_importer.losses += (flags & CIS_BINDING_LOST_READS) != 0;
}

static void retire(cis_mapping_t *mapping, unsigned flags)
{
    flag(mapping, 0, CIS_BINDING_RETIRED | flags);
    if (mapping->state == CIS_OPEN) {
        if (ucs_list_is_empty(&mapping->bindings)) {
            ucs_list_del(&mapping->queue_link);
        }

        count_open(mapping, -1);
        mapping->state = CIS_RETIRED;
    }
}

/* Our threads enter only primary contexts. VMM needs none, and the IPC mappings
 * of a dead context went with it. */
static bool can_close_in_background(const cis_mapping_t *mapping)
{
    cis_kind_id_t kind   = mapping->set->key.kind;
    const cis_ctx_t *ctx = mapping->window.ctx;

    return cis_process.running && !cis_process.exiting &&
           (cis_process.settings.close == CIS_CLOSE_BACKGROUND) &&
           ((kind == CIS_KIND_VMM) ||
            (cis_ctx_is_dead(ctx) ? (kind == CIS_KIND_LEGACY)
                                  : cis_ctx_is_primary(ctx)));
}

static cis_closer_t closer_for(const cis_mapping_t *mapping, bool is_urgent)
{
    if (can_close_in_background(mapping)) {
        return (mapping->set->key.kind == CIS_KIND_POOL) ? CIS_BY_WORKER
                                                         : CIS_BY_REAPER;
    }

    if (is_urgent || !cis_process.running) {
        return CIS_BY_CALLER;
    }

    return (cis_process.settings.close == CIS_CLOSE_LAZY) ? CIS_BY_NOBODY
                                                          : CIS_BY_PROGRESS;
}

static void queue_close(cis_mapping_t *mapping, cis_closer_t closer)
{
    if (mapping->state == CIS_CLOSING) {
        ucs_list_del(&mapping->queue_link);
    } else {
        retire(mapping, 0);
    }

    /* Our threads leave the application's closes to it. */
    if ((closer == CIS_BY_CALLER) && cis_thread_is_ours()) {
        closer = closer_for(mapping, false);
    }

    mapping->state  = CIS_CLOSING;
    mapping->closer = closer;
    ucs_list_add_tail(&cis_importer.to_close[closer], &mapping->queue_link);
    if (closer == CIS_BY_PROGRESS) {
        cis_importer.progress_has_work = true;
    } else if ((closer == CIS_BY_REAPER) || (closer == CIS_BY_WORKER)) {
        cis_thread_wake((closer == CIS_BY_REAPER) ? &cis_reaper : &cis_worker);
    }
}

static bool is_idle(const cis_mapping_t *mapping)
{
    return (mapping->state == CIS_OPEN) &&
           ucs_list_is_empty(&mapping->bindings);
}

static cis_mapping_t *mapping_on(const cis_mappings_t *set, int device)
{
    cis_mapping_t *mapping;

    ucs_list_for_each (mapping, &set->list, link) {
        if ((mapping->state <= CIS_OPEN) &&
            (mapping->window.device == device) &&
            !cis_ctx_is_dead(mapping->window.ctx)) {
            return mapping;
        }
    }

    return NULL;
}

bool cis_mappings_opening(const cis_mappings_t *set, int device)
{
    const cis_mapping_t *mapping = mapping_on(set, device);

    return (mapping != NULL) && (mapping->state == CIS_OPENING);
}

cis_ctx_t *cis_mappings_other_ctx(const cis_mappings_t *set,
                                  const cis_ctx_t *ctx)
{
    const cis_mapping_t *mapping = mapping_on(set, ctx->device);

    return ((mapping != NULL) && (mapping->state == CIS_OPEN) &&
            (mapping->window.ctx != ctx))
               ? mapping->window.ctx
               : NULL;
}

static cis_mapping_t *mapping_create(cis_mappings_t *set, cis_ctx_t *ctx)
{
    cis_mapping_t *mapping = calloc(1, sizeof(*mapping));

    if (mapping != NULL) {
        mapping->set    = set;
        mapping->window = (cis_window_t){.base   = set->key.base,
                                         .size   = set->key.size,
                                         .ctx    = cis_ctx_get(ctx),
                                         .device = ctx->device};
        ucs_list_head_init(&mapping->bindings);
        ucs_list_add_head(&set->list, &mapping->link);
    }

    return mapping;
}

cis_binding_t *cis_mappings_bind(cis_mappings_t *set,
                                 const cis_key_tail_t *tail, cis_ctx_t *ctx,
                                 bool *is_new)
{
    cis_mapping_t *mapping = mapping_on(set, ctx->device);
    cis_binding_t *binding = malloc(sizeof(*binding));

    cis_assert_lock(true);
    *is_new = mapping == NULL;
    if ((binding != NULL) && *is_new) {
        mapping = mapping_create(set, ctx);
    }

    if ((binding == NULL) || (mapping == NULL)) {
        free(binding);
        return NULL;
    }

    if (!*is_new && ucs_list_is_empty(&mapping->bindings)) {
        ucs_list_del(&mapping->queue_link);
    }

    *binding = (cis_binding_t){.window       = mapping->window,
                               .registration = tail->registration,
                               .key_flags    = tail->flags,
                               .mapping      = mapping,
                               .peer         = set->peer};
    ucs_list_add_head(&mapping->bindings, &binding->link);
    return binding;
}

void cis_mapping_move_unlocking(cis_binding_t *binding, cis_ctx_t *ctx)
{
    cis_ctx_t *old = binding->window.ctx;

    binding->window.ctx = binding->mapping->window.ctx = cis_ctx_get(ctx);
    cis_unlock();
    cis_ctx_put(old);
    cis_lock();
}

/* A copy's pin may look into the old context, and be chained through its
 * binding, which must then stay the only one that its span has for the chunk.
 */
static bool can_revive(const cis_mapping_t *mapping)
{
    const cis_binding_t *binding;
    bool can = (mapping->state == CIS_RETIRED) && has_pins(mapping, 0) &&
               cis_ctx_is_dead(mapping->window.ctx);

    ucs_list_for_each (binding, &mapping->bindings, link) {
        can &= binding->state < CIS_BINDING_PIN;
    }

    return can;
}

cis_ctx_t *cis_mappings_revive(cis_mappings_t *set, cis_ctx_t *ctx)
{
    cis_mapping_t *mapping;

    if (set->revoked || !cis_key_is_chunk(&set->key)) {
        return NULL;
    }

    ucs_list_for_each (mapping, &set->list, link) {
        if ((mapping->window.device == ctx->device) && can_revive(mapping)) {
            cis_ctx_t *dead = mapping->window.ctx;

            mapping->window.ctx = cis_ctx_get(ctx);
            mapping->state      = CIS_OPEN;
            count_open(mapping, 1);
            return dead;
        }
    }

    return NULL;
}

void cis_mapping_opened(cis_binding_t *binding, const cis_local_map_t *map)
{
    cis_mapping_t *mapping = binding->mapping;

    cis_wake_waiters();
    if (map == NULL) {
        queue_close(mapping, CIS_BY_CALLER);
        return;
    }

    mapping->map          = *map;
    mapping->state        = CIS_OPEN;
    mapping->window.shift = map->base - mapping->window.base;
    binding->window       = mapping->window;

    count_open(mapping, 1);
    ++cis_stats[CIS_STAT_OPENS];
    ++cis_stats[CIS_STAT_MAPPINGS];
    cis_stats[CIS_STAT_MAPPED_BYTES] += map->size;
    ucs_debug("cuda_safe: opened " CIS_KEY_FMT " at 0x%llx on device %d",
              CIS_KEY_ARG(&mapping->set->key), map->base,
              mapping->window.device);

    if (mapping->set->revoked) {
        retire(mapping, 0);
    }
}

void cis_mappings_revoke(cis_mappings_t *set, unsigned flags)
{
    cis_mapping_t *mapping;

    set->revoked = true;
    ucs_list_for_each (mapping, &set->list, link) {
        cis_stats[CIS_STAT_REVOCATIONS] +=
            cis_process.running && (mapping->state == CIS_OPEN);
        retire(mapping, CIS_BINDING_REVOKED | flags);
    }
}

void cis_mappings_flag(cis_mappings_t *set, uint64_t registration,
                       unsigned flags)
{
    cis_mapping_t *mapping;

    ucs_list_for_each (mapping, &set->list, link) {
        flag(mapping, registration, flags);
    }
}

void cis_mappings_retire_dead(cis_mappings_t *set)
{
    cis_mapping_t *mapping;

    ucs_list_for_each (mapping, &set->list, link) {
        if ((mapping->state == CIS_OPEN) &&
            cis_ctx_is_dead(mapping->window.ctx)) {
            retire(mapping, 0);
        }
    }
}

void cis_mappings_end_pointers(cis_mappings_t *set)
{
    cis_mapping_t *mapping;
    cis_binding_t *binding;

    ucs_list_for_each (mapping, &set->list, link) {
        ucs_list_for_each (binding, &mapping->bindings, link) {
            binding->state &= ~CIS_BINDING_POINTER;
        }
    }
}

void cis_mappings_settle(cis_mappings_t *set)
{
    cis_mapping_t *mapping, *next;

    cis_assert_lock(true);
    ucs_list_for_each_safe (mapping, next, &set->list, link) {
        if ((mapping->state == CIS_RETIRED) && !has_pins(mapping, 0)) {
            queue_close(mapping, closer_for(mapping, false));
        } else if ((mapping->state == CIS_CLOSED) &&
                   ucs_list_is_empty(&mapping->bindings)) {
            ucs_list_del(&mapping->link);
            free(mapping);
        }
    }
}

static void binding_settle(cis_binding_t *binding)
{
    cis_mapping_t *mapping = binding->mapping;
    unsigned state         = binding->state;

    if ((state & CIS_BINDING_RELEASED) && !is_pinned(state)) {
        ucs_list_del(&binding->link);
        free(binding);
        if (is_idle(mapping)) {
            mapping->idle_since = 0;
            ucs_list_add_tail(&cis_importer.idle, &mapping->queue_link);
            if (mapping->set->peer->abandoned) {
                queue_close(mapping, closer_for(mapping, true));
            }

            cis_cache_trim(0, 0);
        }
    }

    /* Only a retired binding can have held up a close or an answer. */
    if (state & CIS_BINDING_RETIRED) {
        mapping->set->changed(mapping->set);
    }
}

void cis_binding_end(cis_binding_t *binding)
{
    binding->state |= CIS_BINDING_RELEASED;
    binding->state &= ~CIS_BINDING_POINTER;
    binding_settle(binding);
}

void cis_bindings_end_unlocking(cis_binding_t *chain)
{
    bool is_abandoned = (chain != NULL) && chain->peer->abandoned;

    for (cis_binding_t *next; chain != NULL; chain = next) {
        next = chain->next;
        cis_binding_end(chain);
    }

    if (is_abandoned) {
        cis_cache_await_unlocking(cis_process.settings.short_timeout);
    }

    cis_cache_finish_unlocking();
}

/* With a flag set somebody may be waiting to close or free, and the count must
 * drop under the lock. Otherwise the binding is not touched after it has. */
void cis_binding_unpin(cis_binding_t *binding)
{
    unsigned state = binding->state;

    while (!(state & (CIS_BINDING_RETIRED | CIS_BINDING_RELEASED))) {
        if (atomic_compare_exchange_weak(&binding->state, &state,
                                         state - CIS_BINDING_PIN)) {
            return;
        }
    }

    cis_lock();
    binding->state -= CIS_BINDING_PIN;
    binding_settle(binding);
    cis_cache_finish_unlocking();
    cis_unlock();
}

bool cis_binding_hold(cis_binding_t *binding)
{
    unsigned before;

    cis_lock();
    before = atomic_fetch_or(&binding->state, CIS_BINDING_HELD);
    cis_unlock();
    return !(before & CIS_BINDING_HELD);
}

void cis_binding_let_go(cis_binding_t *binding)
{
    cis_lock();
    binding->state &= ~CIS_BINDING_HELD;
    binding_settle(binding);
    cis_cache_finish_unlocking();
    cis_unlock();
}

bool cis_mappings_in_use(const cis_mappings_t *set, int device)
{
    const cis_mapping_t *mapping = mapping_on(set, device);

    return (mapping != NULL) && !is_idle(mapping);
}

static bool is_on(const cis_mapping_t *mapping, int device)
{
    return (device == CIS_ANY_DEVICE) || (mapping->window.device == device);
}

unsigned cis_mappings_drop_idle(cis_mappings_t *set, int device)
{
    cis_mapping_t *mapping;
    unsigned count = 0;

    ucs_list_for_each (mapping, &set->list, link) {
        if (is_idle(mapping) && is_on(mapping, device)) {
            queue_close(mapping, closer_for(mapping, true));
            ++count;
        }
    }

    return count;
}

static void hurry(cis_mapping_t *mapping)
{
    cis_closer_t closer = closer_for(mapping, true);

    if ((mapping->closer != CIS_CLOSER_LAST) && (mapping->closer != closer)) {
        queue_close(mapping, closer);
    }
}

cis_obstacle_t cis_mappings_hurry(cis_mappings_t *set)
{
    cis_obstacle_t obstacle = CIS_OBSTACLE_NONE;
    cis_mapping_t *mapping;

    ucs_list_for_each (mapping, &set->list, link) {
        if (mapping->map.size == 0) {
            continue; /* It never opened, or has yet to. */
        }

        if (mapping->state == CIS_CLOSING) {
            hurry(mapping);
            obstacle = CIS_OBSTACLE_CLOSING;
        } else if ((mapping->state == CIS_RETIRED) &&
                   (obstacle == CIS_OBSTACLE_NONE)) {
            obstacle = CIS_OBSTACLE_PINNED;
        }
    }

    return obstacle;
}

void cis_cache_hurry_all(void)
{
    cis_mapping_t *mapping, *next;

    for (int closer = CIS_BY_PROGRESS; closer < CIS_CLOSER_LAST; ++closer) {
        ucs_list_for_each_safe (mapping, next, &cis_importer.to_close[closer],
                                queue_link) {
            hurry(mapping);
        }
    }
}

/* The caller closes these, as stock does at its limits: they must be gone
 * before the next one opens. */
void cis_cache_trim(size_t more_count, size_t more_bytes)
{
    const cis_settings_t *limits = &cis_process.settings;

    while (
        !ucs_list_is_empty(&cis_importer.idle) &&
        (!limits->cache ||
         (cis_importer.open_count + more_count > limits->cache_max_regions) ||
         (cis_importer.open_bytes + more_bytes > limits->cache_max_size))) {
        queue_close(
            ucs_list_head(&cis_importer.idle, cis_mapping_t, queue_link),
            CIS_BY_CALLER);
        cis_stats[CIS_STAT_EVICTIONS] += limits->cache != 0;
    }
}

bool cis_cache_evict(int device, size_t size)
{
    cis_mapping_t *mapping, *next;
    size_t evicted = 0;

    ucs_list_for_each_safe (mapping, next, &cis_importer.idle, queue_link) {
        if ((evicted < size) && is_on(mapping, device)) {
            queue_close(mapping, closer_for(mapping, true));
            evicted += mapping->map.size;
            ++cis_stats[CIS_STAT_EVICTIONS];
        }
    }

    return evicted > 0;
}

/* Reading the clock here spares every release from it. */
void cis_cache_expire(void)
{
    double now = cis_now();
    cis_mapping_t *mapping, *next;

    ucs_list_for_each_safe (mapping, next, &cis_importer.idle, queue_link) {
        if (mapping->idle_since == 0) {
            mapping->idle_since = now;
        }

        if (mapping->set->expires && ((now - mapping->idle_since) >=
                                      cis_process.settings.cache_idle_time)) {
            queue_close(mapping, closer_for(mapping, false));
            ++cis_stats[CIS_STAT_EXPIRIES];
        }
    }
}

bool cis_cache_close_next_unlocking(cis_closer_t closer)
{
    ucs_list_link_t *queue = &cis_importer.to_close[closer];
    cis_mapping_t *mapping;
    bool was_open;

    if (ucs_list_is_empty(queue)) {
        if (closer == CIS_BY_PROGRESS) {
            cis_importer.progress_has_work = false;
        }

        return false;
    }

    mapping         = ucs_list_extract_head(queue, cis_mapping_t, queue_link);
    was_open        = mapping->map.size != 0;
    mapping->closer = CIS_CLOSER_LAST;
    cis_importer.last_close = cis_now();
    ++cis_importer.closing;
    cis_unlock();
    if (was_open) {
        cis_local_map_close(mapping->set->key.kind, &mapping->map,
                            mapping->window.ctx);
        ucs_debug("cuda_safe: closed " CIS_KEY_FMT,
                  CIS_KEY_ARG(&mapping->set->key));
    }
    cis_ctx_put(mapping->window.ctx);
    cis_lock();
    --cis_importer.closing;

    cis_importer.closed += was_open;
    cis_stats[CIS_STAT_CLOSES] += was_open;
    cis_stats[CIS_STAT_MAPPINGS] -= was_open;
    cis_stats[CIS_STAT_MAPPED_BYTES] -= mapping->map.size;
    mapping->state = CIS_CLOSED;
    mapping->set->changed(mapping->set);
    cis_wake_waiters();
    return true;
}

void cis_cache_finish_unlocking(void)
{
    while (!cis_thread_is_ours() &&
           cis_cache_close_next_unlocking(CIS_BY_CALLER)) {
    }
}

void cis_cache_await_unlocking(double patience)
{
    ucs_list_link_t *queues = cis_importer.to_close;

    cis_cache_finish_unlocking();
    if (cis_importer.closing == 0) {
        cis_importer.last_close = cis_now();
    }

    while (((cis_importer.closing > 0) ||
            !ucs_list_is_empty(&queues[CIS_BY_REAPER]) ||
            !ucs_list_is_empty(&queues[CIS_BY_WORKER])) &&
           cis_wait(cis_importer.last_close + patience)) {
    }
}
