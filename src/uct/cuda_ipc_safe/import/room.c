/* SPDX-License-Identifier: BSD-3-Clause
 * Making room for an open.
 */

#include "room.h"

#include "base/process.h"
#include "base/stats.h"

#include <ucs/sys/math.h>

/* Later ones overrule earlier ones. */
typedef enum {
    CIS_WAY_CLEAR,
    CIS_WAY_CLOSING,
    CIS_WAY_COPYING, /* Only progress may be able to end that. */
    CIS_WAY_POINTER,
    CIS_WAY_NEWER /* The import itself has been replaced. */
} cis_way_t;

static cis_way_t replace(cis_import_t *old)
{
    cis_way_t way = CIS_WAY_CLEAR;
    cis_mapping_t *mapping;

    /* With words, they tell what became of its copies. */
    if (!old->is_revoked) {
        cis_mappings_revoke(old, old->words == NULL);
    }

    ucs_list_for_each (mapping, &old->mappings, import_link) {
        cis_way_t its = CIS_WAY_CLOSING;

        if (mapping->state == CIS_MAPPING_RETIRED) {
            its = (mapping->views > 0) ? CIS_WAY_POINTER : CIS_WAY_COPYING;
        }

        cis_mapping_close_now(mapping);
        way = ucs_max(way, its);
    }

    return way;
}

static cis_way_t clear_way_in(const cis_peer_t *peer,
                              const cis_import_t *import)
{
    const cis_region_t *region = &import->region;
    cis_way_t way              = CIS_WAY_CLEAR;

    cis_ranges_for_each (range, &peer->imports, region->base,
                         cis_region_end(region)) {
        cis_import_t *other = cis_import_at(range);
        cis_way_t its       = CIS_WAY_CLEAR;

        if (other->region.memory == region->memory) {
            continue;
        }

        if (other->region.id < region->id) {
            its = replace(other);
        } else if (peer == import->peer) {
            return CIS_WAY_NEWER;
        }

        /* Chunks get addresses of their own, so they are in nobody's way. */
        if ((other->region.kind == region->kind) &&
            (region->kind != CIS_KIND_VMM)) {
            way = ucs_max(way, its);
        }
    }

    return way;
}

/* An owner is a new peer after it has reopened its domain, but keeps the half
 * of its id that has its process number. */
static cis_way_t clear_way(const cis_import_t *import)
{
    cis_way_t way = CIS_WAY_CLEAR;
    const cis_peer_t *peer;

    ucs_list_for_each (peer, &cis_peers, link_in_all) {
        if ((peer->node == import->peer->node) &&
            (peer->process.word[1] == import->peer->process.word[1])) {
            cis_way_t its = clear_way_in(peer, import);

            way = ucs_max(way, its);
        }
    }

    return way;
}

cis_reason_t cis_room_clear_way_unlocking(const cis_import_t *import,
                                          double *patience)
{
    static const cis_reason_t reasons[] = {
        [CIS_WAY_CLEAR]   = CIS_USABLE,
        [CIS_WAY_CLOSING] = CIS_NOT_YET,
        [CIS_WAY_COPYING] = CIS_NOT_YET,
        [CIS_WAY_POINTER] = CIS_REASON_OPEN_REFUSED,
        [CIS_WAY_NEWER]   = CIS_REASON_STALE_KEY};
    cis_way_t way;

    while (((way = clear_way(import)) == CIS_WAY_CLOSING) &&
           cis_process.running &&
           (cis_mappings_close_next_unlocking(CIS_BY_APPLICATION) ||
            cis_wait_within(patience))) {
    }

    return reasons[way];
}

static bool is_on(const cis_mapping_t *mapping, int device)
{
    return (device == CIS_ANY_DEVICE) || (mapping->device == device);
}

static bool is_from(const cis_mapping_t *mapping, uint32_t gpu, int device)
{
    return is_on(mapping, device) && (mapping->import->region.gpu == gpu);
}

unsigned cis_room_close_idle(const cis_peer_t *peer, int device)
{
    cis_mapping_t *mapping, *next;
    unsigned count = 0;

    ucs_list_for_each_safe (mapping, next, &cis_cache->idle, link) {
        if ((mapping->import->peer == peer) && is_on(mapping, device)) {
            cis_mapping_close_now(mapping);
            ++count;
        }
    }

    return count;
}

static bool gpu_is_in_use(uint32_t gpu, int device)
{
    const cis_mapping_t *mapping;

    ucs_list_for_each (mapping, &cis_cache->open, link) {
        if (is_from(mapping, gpu, device)) {
            return true;
        }
    }

    return false;
}

/* A peer GPU's slot comes free only with the last mapping of its memory. The
 * one used last goes, since a program that has too many visits them in turn. */
static unsigned evict_a_gpu(uint32_t wanted, uint32_t own, int device)
{
    uint32_t gpu = wanted;
    cis_mapping_t *mapping, *next;
    bool found     = false;
    unsigned count = 0;

    for (const ucs_list_link_t *link                = cis_cache->idle.prev;
         (link != &cis_cache->idle) && !found; link = link->prev) {
        mapping = ucs_container_of(link, cis_mapping_t, link);
        if (is_on(mapping, device) && (mapping->import->region.gpu != gpu)) {
            gpu = mapping->import->region.gpu;
            found =
                (gpu != wanted) && (gpu != own) && !gpu_is_in_use(gpu, device);
        }
    }

    ucs_list_for_each_safe (mapping, next, &cis_cache->idle, link) {
        if (found && is_from(mapping, gpu, device)) {
            cis_mapping_close_now(mapping);
            ++count;
        }
    }

    return count;
}

static unsigned evict_bytes(size_t size, int device)
{
    cis_mapping_t *mapping, *next;
    unsigned count = 0;
    size_t evicted = 0;

    ucs_list_for_each_safe (mapping, next, &cis_cache->idle, link) {
        if ((evicted < size) && is_on(mapping, device)) {
            cis_mapping_close_now(mapping);
            evicted += mapping->size;
            ++count;
        }
    }

    return count;
}

/* They may be those of a dead process, whose addresses the owner has now. */
static unsigned evict_unwatched_at(const cis_region_t *region, int device)
{
    cis_mapping_t *mapping, *next;
    unsigned count = 0;

    ucs_list_for_each_safe (mapping, next, &cis_cache->idle, link) {
        if (!mapping->import->is_watched && is_on(mapping, device) &&
            (mapping->base < cis_region_end(region)) &&
            (region->base < (mapping->base + mapping->size))) {
            cis_mapping_close_now(mapping);
            ++count;
        }
    }

    return count;
}

bool cis_room_evict(const cis_import_t *import, size_t size, int device,
                    uint32_t own_gpu, CUresult result)
{
    unsigned count;

    if (result == CUDA_ERROR_TOO_MANY_PEERS) {
        count = evict_a_gpu(import->region.gpu, own_gpu, device);
    } else if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        count = evict_bytes(size, device);
    } else {
        count = evict_unwatched_at(&import->region, device);
        count = (count > 0) ? count : cis_room_close_idle(import->peer, device);
    }

    cis_stats[CIS_STAT_EVICTIONS] += count;
    return count > 0;
}
