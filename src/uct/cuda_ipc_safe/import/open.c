/* SPDX-License-Identifier: BSD-3-Clause
 * From imports and their handles to mappings.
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
    const cis_key_t *key;
    cis_source_t *sources;
    unsigned count;
    size_t size;
    cis_ctx_t *ctx; /* A reference. */
    double *patience;
    bool may_fall_back;
    bool has_evicted;
    cis_local_map_t maps[CIS_MAX_GRANTS];
} cis_opening_t;

void cis_source_end(cis_source_t *source)
{
    cis_fd_close(&source->handle.fd);
    if (source->mapping != NULL) {
        cis_mapping_put(source->mapping);
    }

    if (source->import != NULL) {
        cis_import_put(source->import);
    }

    source->mapping = NULL;
    source->import  = NULL;
}

static bool is_wanted(const cis_source_t *source)
{
    return (source->import != NULL) && cis_import_is_valid(source->import);
}

static bool follows(const cis_source_t *source, const cis_source_t *before)
{
    const cis_region_t *a = &before->import->region;
    const cis_region_t *b = &source->import->region;

    return (cis_region_end(a) == b->base) && (a->gpu == b->gpu);
}

/* Gives the first source the mapping that there is, or else new ones to as many
 * sources as can be opened together. False if out of memory. */
static bool claim_unlocking(cis_opening_t *opening, unsigned most)
{
    cis_source_t *source = opening->sources;
    int device           = opening->ctx->device;
    cis_mapping_t *found = NULL;

    /* That takes no longer than opening it ourselves would. */
    while (is_wanted(source) &&
           ((found = cis_mapping_find(source->import, device)) != NULL) &&
           (found->state == CIS_MAPPING_OPENING)) {
        cis_wait(INFINITY);
    }

    if (is_wanted(source) && (found != NULL)) {
        cis_mapping_get(source->mapping = found);
        return true;
    }

    for (; (opening->count < most) && is_wanted(source) &&
           (cis_mapping_find(source->import, device) == NULL) &&
           ((opening->count == 0) || follows(source, source - 1));
         ++source) {
        source->mapping = cis_mapping_create(source->import, device);
        if (source->mapping == NULL) {
            return opening->count > 0;
        }

        opening->size += source->mapping->size;
        ++opening->count;
    }

    return true;
}

static CUresult give_access(const cis_opening_t *opening)
{
    CUdeviceptr base = opening->maps[0].base;
    int device       = opening->ctx->device;
    CUresult result;

    if (!opening->may_fall_back) {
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
        const cis_source_t *source = &opening->sources[mapped];
        cis_local_map_t *map       = &opening->maps[mapped];

        *map   = cis_mirror_place(mirror, offset, source->mapping->size);
        result = cis_local_map_open(CIS_KIND_VMM, NULL, &source->handle,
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
    const cis_key_t *key = opening->key;
    CUresult result;

    cis_unlock();
    opening->maps[0].size = opening->size;
    result = (key->region.kind == CIS_KIND_VMM)
                 ? map_chunks(opening)
                 : cis_local_map_open(key->region.kind, &key->ticket,
                                      &opening->sources->handle, opening->ctx,
                                      opening->maps);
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
        cis_refusal_may_evict(opening->key, device) &&
        cis_room_evict(opening->sources->import, opening->size, device, own_gpu,
                       result)) {
        opening->has_evicted = true;
        if (result == CUDA_ERROR_TOO_MANY_PEERS) {
            cis_refusal_stop_evicting(opening->key, device);
        }

        cis_mappings_await_closes_unlocking(patience);
    }

    return cis_cache->closed != closes;
}

/* On each device, only one context may open the IPC handles of an owner. Moves
 * the opening to the context that does, if that is another. */
static bool change_ctx_unlocking(cis_opening_t *opening)
{
    cis_ctx_t *old = opening->ctx;

    cis_ranges_for_each (range, &opening->sources->import->peer->imports, 0,
                         UINT64_MAX) {
        const cis_import_t *import   = cis_import_at(range);
        const cis_mapping_t *mapping = cis_mapping_find(import, old->device);

        if ((import->region.kind == CIS_KIND_LEGACY) && (mapping != NULL) &&
            (mapping->ctx != NULL) && (mapping->ctx != old)) {
            opening->ctx = cis_ctx_get(mapping->ctx);
            cis_unlock();
            cis_ctx_put(old);
            cis_lock();
            return true;
        }
    }

    return false;
}

static CUresult try_unlocking(cis_opening_t *opening)
{
    bool is_legacy = opening->key->region.kind == CIS_KIND_LEGACY;
    bool try_again = true;
    CUresult result;

    cis_mappings_trim(opening->count, opening->size);
    while (cis_mappings_close_next_unlocking(CIS_BY_APPLICATION)) {
    }

    for (int tries = 1; try_again; ++tries) {
        uint64_t closes = cis_cache->closed;

        result = call_driver_unlocking(opening);
        if ((result == CUDA_SUCCESS) || (tries == CIS_OPEN_TRIES) ||
            !is_wanted(opening->sources)) {
            break;
        }

        try_again = ((result == CUDA_ERROR_OUT_OF_MEMORY) ||
                     (result == CUDA_ERROR_TOO_MANY_PEERS) ||
                     (result == CUDA_ERROR_ALREADY_MAPPED))
                        ? make_room_unlocking(opening, result, closes)
                        : (is_legacy && change_ctx_unlocking(opening));
    }

    if ((result != CUDA_SUCCESS) && opening->has_evicted) {
        cis_refusal_stop_evicting(opening->key, opening->ctx->device);
    }

    return result;
}

static cis_reason_t reason_of(const cis_opening_t *opening, CUresult result)
{
    if (result == CUDA_ERROR_TIMEOUT) {
        return CIS_REASON_GPU_BUSY;
    }

    if ((result != CUDA_SUCCESS) && !is_wanted(opening->sources)) {
        return CIS_REASON_STALE_KEY;
    }

    /* The context that is ending may be the one that has the owner's handles.
     */
    if ((result != CUDA_SUCCESS) &&
        (cis_ctx_any_is_ending() || cis_ctx_is_dead(opening->ctx))) {
        return CIS_NOT_YET;
    }

    /* The driver takes such a handle for one of this process. */
    if ((result == CUDA_ERROR_INVALID_CONTEXT) &&
        (opening->key->region.kind == CIS_KIND_LEGACY) &&
        cis_door_has_our_pid(&opening->key->owner.process)) {
        return CIS_REASON_EQUAL_PIDS;
    }

    return ((result == CUDA_ERROR_NOT_PERMITTED) &&
            (opening->sources->handle.type == CIS_HANDLE_FABRIC))
               ? CIS_REASON_NO_FABRIC
               : cis_driver_import_reason(result);
}

static cis_reason_t open_unlocking(cis_opening_t *opening)
{
    bool is_vmm         = opening->key->region.kind == CIS_KIND_VMM;
    cis_reason_t reason = CIS_USABLE;

    for (unsigned i = 0; (i < opening->count) && (reason == CIS_USABLE); ++i) {
        reason = cis_room_clear_way_unlocking(opening->sources[i].import,
                                              opening->patience);
    }

    if (reason == CIS_USABLE) {
        reason = reason_of(opening, try_unlocking(opening));
    }

    for (unsigned i = 0; i < opening->count; ++i) {
        cis_source_t *source = &opening->sources[i];
        bool is_mapped       = (reason == CIS_USABLE) ||
                               (is_vmm && (reason == CIS_REASON_GPU_BUSY));

        cis_mapping_opened(source->mapping,
                           is_mapped ? &opening->maps[i] : NULL,
                           is_vmm ? NULL : opening->ctx);
        if (reason != CIS_USABLE) {
            if (is_mapped) {
                cis_mapping_close_on_reaper(source->mapping);
            }

            cis_mapping_put(source->mapping);
            source->mapping = NULL;
        }
    }

    return reason;
}

cis_reason_t cis_open(const cis_key_t *key, cis_source_t *sources,
                      unsigned count, cis_ctx_t *ctx, double *patience,
                      bool may_fall_back)
{
    cis_reason_t reason = CIS_USABLE;

    for (unsigned done = 0; (done < count) && (reason == CIS_USABLE);) {
        cis_opening_t opening = {.key           = key,
                                 .sources       = &sources[done],
                                 .ctx           = cis_ctx_get(ctx),
                                 .patience      = patience,
                                 .may_fall_back = may_fall_back};

        cis_lock();
        if (!claim_unlocking(&opening, count - done)) {
            reason = CIS_REASON_OUT_OF_MEMORY;
        } else if (opening.count > 0) {
            reason = open_unlocking(&opening);
        }

        cis_unlock();
        cis_ctx_put(opening.ctx);
        done += (opening.count > 0) ? opening.count : 1;
    }

    return reason;
}
