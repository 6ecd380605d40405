/* SPDX-License-Identifier: BSD-3-Clause
 * Opening mappings.
 */

#include "open.h"

#include "base/process.h"
#include "channel/door.h"
#include "cuda/access.h"
#include "cuda/ctx_list.h"
#include "cuda/device.h"
#include "cuda/memory.h"
#include "cuda/vmm.h"
#include "refusal.h"
#include "room.h"

#include <math.h>

/* With each but the first following a close, or a change of context. */
#define CIS_OPEN_TRIES 12

/* One allocation, or chunks that adjoin, while their mappings are OPENING. */
typedef struct {
    const cis_search_t *search;
    cis_mapping_t *const *mappings;
    unsigned count;
    size_t size;
    cis_ctx_t *ctx; /* A reference, unless it is the search's. */
    bool has_evicted;
    cis_local_map_t maps[CIS_MAX_GRANTS];
} cis_opening_t;

static CUresult give_access(const cis_opening_t *opening)
{
    CUdeviceptr base = opening->maps[0].base;
    int device       = opening->ctx->device;
    CUresult result;

    if (opening->search->purpose != CIS_FOR_UNPACK) {
        return cis_mirror_give_access(base, opening->size, device);
    }

    cis_lock();
    result = cis_access_give_unlocking(base, opening->size, device);
    cis_unlock();
    return result;
}

/* After CUDA_ERROR_TIMEOUT the chunks are still mapped. */
static CUresult map_chunks(cis_opening_t *opening)
{
    unsigned mapped = 0;
    size_t offset   = 0;
    cis_mirror_t *mirror;
    CUresult result = cis_mirror_create(opening->size, &mirror);

    if (result != CUDA_SUCCESS) {
        return result;
    }

    while ((mapped < opening->count) && (result == CUDA_SUCCESS)) {
        const cis_mapping_t *chunk = opening->mappings[mapped];
        cis_local_map_t *map       = &opening->maps[mapped];

        *map   = cis_mirror_place(mirror, offset, chunk->region.size);
        result = cis_local_map_open(CIS_KIND_VMM, NULL, &chunk->handle,
                                    opening->ctx, map);
        offset += map->size;
        mapped += result == CUDA_SUCCESS;
    }

    if (result == CUDA_SUCCESS) {
        result = give_access(opening);
    }

    while ((result != CUDA_SUCCESS) && (result != CUDA_ERROR_TIMEOUT) &&
           (mapped > 0)) {
        cis_local_map_close(CIS_KIND_VMM, &opening->maps[--mapped], NULL);
    }

    cis_mirror_put(mirror);
    return result;
}

static CUresult call_driver_unlocking(cis_opening_t *opening)
{
    const cis_key_t *key = opening->search->key;
    CUresult result;

    cis_unlock();
    opening->maps[0].size = opening->size;
    result = (key->region.kind == CIS_KIND_VMM)
                 ? map_chunks(opening)
                 : cis_local_map_open(key->region.kind, &key->ticket,
                                      &opening->mappings[0]->handle,
                                      opening->ctx, opening->maps);
    cis_lock();
    return result;
}

/* Closes what is dead, or else evicts what can help. Returns whether anything
 * has been closed since the count was closes. */
static bool make_room_unlocking(cis_opening_t *opening, CUresult result,
                                uint64_t closes)
{
    double patience = cis_process.settings.short_timeout;
    int device      = opening->ctx->device;
    uint32_t own_gpu;

    cis_unlock();
    own_gpu = cis_device_gpu(device);
    cis_lock();

    cis_mappings_hurry_all();
    cis_mappings_await_closes_unlocking(patience);
    if ((cis_cache->closed == closes) && !opening->has_evicted &&
        cis_refusal_may_evict(opening->search->key, device) &&
        cis_room_evict(opening->mappings[0], opening->size, own_gpu, result)) {
        opening->has_evicted = true;
        if (result == CUDA_ERROR_TOO_MANY_PEERS) {
            cis_refusal_stop_evicting(opening->search->key, device);
        }

        cis_mappings_await_closes_unlocking(patience);
    }

    return cis_cache->closed != closes;
}

/* On each device, only one context may open the IPC handles of an owner. Moves
 * the opening to the context that does, if that is another. */
static bool change_ctx(cis_opening_t *opening)
{
    cis_ranges_for_each (range, &opening->search->peer->mappings, 0,
                         UINT64_MAX) {
        const cis_mapping_t *other = cis_mapping_at(range);

        if ((other->region.kind == CIS_KIND_LEGACY) &&
            (other->state < CIS_MAPPING_RETIRED) && (other->ctx != NULL) &&
            (other->ctx != opening->ctx) && !cis_ctx_is_dead(other->ctx) &&
            (other->device == opening->ctx->device)) {
            opening->ctx = cis_ctx_get(other->ctx);
            return true;
        }
    }

    return false;
}

static CUresult try_unlocking(cis_opening_t *opening)
{
    bool is_legacy = opening->search->key->region.kind == CIS_KIND_LEGACY;
    bool try_again = true;
    CUresult result;

    cis_mappings_trim(opening->count, opening->size);
    while (cis_mappings_close_next_unlocking(CIS_BY_APPLICATION)) {
    }

    for (int tries = 1; try_again; ++tries) {
        uint64_t closes = cis_cache->closed;

        result = call_driver_unlocking(opening);
        if ((result == CUDA_SUCCESS) || (tries == CIS_OPEN_TRIES) ||
            !cis_mapping_is_valid(opening->mappings[0])) {
            break;
        }

        try_again =
            ((result == CUDA_ERROR_OUT_OF_MEMORY) ||
             (result == CUDA_ERROR_TOO_MANY_PEERS) ||
             (result == CUDA_ERROR_ALREADY_MAPPED))
                ? make_room_unlocking(opening, result, closes)
                : (is_legacy && (opening->ctx == opening->search->ctx) &&
                   change_ctx(opening));
    }

    if ((result != CUDA_SUCCESS) && opening->has_evicted) {
        cis_refusal_stop_evicting(opening->search->key, opening->ctx->device);
    }

    return result;
}

static cis_reason_t reason_of(const cis_opening_t *opening, CUresult result)
{
    if (result == CUDA_SUCCESS) {
        return CIS_USABLE;
    }

    if (result == CUDA_ERROR_TIMEOUT) {
        return CIS_REASON_GPU_BUSY;
    }

    if (!cis_mapping_is_valid(opening->mappings[0])) {
        return CIS_REASON_STALE_KEY;
    }

    /* A context that is ending may be the one that has the owner's handles. */
    if (cis_ctx_any_is_ending() || cis_ctx_is_dead(opening->ctx)) {
        return CIS_NOT_YET;
    }

    /* The driver takes such a handle for one of this process. */
    if ((result == CUDA_ERROR_INVALID_CONTEXT) &&
        (opening->search->key->region.kind == CIS_KIND_LEGACY) &&
        cis_door_has_our_pid(&opening->search->key->owner.process)) {
        return CIS_REASON_EQUAL_PIDS;
    }

    return ((result == CUDA_ERROR_NOT_PERMITTED) &&
            (opening->mappings[0]->handle.type == CIS_HANDLE_FABRIC))
               ? CIS_REASON_NO_FABRIC
               : cis_driver_import_reason(result);
}

static bool is_wanted(const cis_mapping_t *mapping)
{
    return (mapping->state == CIS_MAPPING_NEW) && cis_mapping_is_valid(mapping);
}

static bool follows(const cis_region_t *region, const cis_region_t *before)
{
    return (cis_region_end(before) == region->base) &&
           (before->gpu == region->gpu);
}

/* Opens the first of up to most mappings, and those that can go with it. */
static cis_reason_t open_run_unlocking(const cis_search_t *search,
                                       cis_mapping_t *const *run, unsigned most)
{
    cis_opening_t opening = {search, run, .ctx = search->ctx};
    bool is_vmm           = search->key->region.kind == CIS_KIND_VMM;
    cis_reason_t reason   = CIS_USABLE;
    unsigned count        = 0;

    while ((count == 0) ||
           ((count < most) && is_wanted(run[count]) &&
            follows(&run[count]->region, &run[count - 1]->region))) {
        cis_mapping_opening(run[count]);
        opening.size += run[count++]->region.size;
    }

    opening.count = count;
    for (unsigned i = 0; (i < count) && (reason == CIS_USABLE); ++i) {
        reason =
            cis_room_clear_way_unlocking(run[i], &search->attempt->patience);
    }

    if (reason == CIS_NOT_YET) {
        search->attempt->obstacle = CIS_OBSTACLE_CLOSE;
    } else if (reason == CIS_USABLE) {
        reason = reason_of(&opening, try_unlocking(&opening));
    }

    for (unsigned i = 0; i < count; ++i) {
        bool is_late = is_vmm && (reason == CIS_REASON_GPU_BUSY);

        cis_mapping_opened(
            run[i],
            ((reason == CIS_USABLE) || is_late) ? &opening.maps[i] : NULL,
            is_vmm ? NULL : opening.ctx);
        if (is_late) {
            cis_mapping_close_on_reaper(run[i]);
        }
    }

    if (opening.ctx != search->ctx) {
        cis_unlock();
        cis_ctx_put(opening.ctx);
        cis_lock();
    }

    return reason;
}

cis_reason_t cis_open_unlocking(const cis_search_t *search,
                                const cis_mapping_set_t *set)
{
    cis_reason_t reason = CIS_USABLE;

    for (unsigned i = 0; (i < set->count) && (reason == CIS_USABLE); ++i) {
        const cis_mapping_t *mapping = set->at[i];

        /* That takes no longer than opening it ourselves would. */
        while (mapping->state == CIS_MAPPING_OPENING) {
            cis_wait(INFINITY);
        }

        if (is_wanted(mapping)) {
            reason = open_run_unlocking(search, &set->at[i], set->count - i);
        }

        /* It has been closed for a cause of our own, so a new try may work. */
        if ((reason == CIS_USABLE) && (mapping->state != CIS_MAPPING_OPEN) &&
            cis_mapping_is_valid(mapping)) {
            reason =
                cis_ctx_any_is_ending() ? CIS_NOT_YET : CIS_REASON_OPEN_REFUSED;
        }
    }

    return reason;
}
