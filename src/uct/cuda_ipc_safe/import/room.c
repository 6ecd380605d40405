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
            its = (mapping->lasting > 0) ? CIS_WAY_POINTER : CIS_WAY_COPYING;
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

/* Idle mappings to be closed. A member that is zero stands for any. */
typedef struct {
    int device;
    const cis_peer_t *peer;
    uint32_t gpu;
    const cis_region_t *unwatched_at;
    size_t bytes;
} cis_filter_t;

static bool passes(const cis_mapping_t *mapping, cis_filter_t filter)
{
    const cis_import_t *import = mapping->import;
    const cis_region_t *at     = filter.unwatched_at;

    return ((filter.device == CIS_ANY_DEVICE) ||
            (filter.device == mapping->device)) &&
           ((filter.peer == NULL) || (filter.peer == import->peer)) &&
           ((filter.gpu == 0) || (filter.gpu == import->region.gpu)) &&
           ((at == NULL) ||
            (!import->is_watched && (mapping->base < cis_region_end(at)) &&
             (at->base < cis_region_end(&import->region))));
}

static unsigned close_idle(cis_filter_t filter)
{
    cis_mapping_t *mapping, *next;
    unsigned count = 0;
    size_t closed  = 0;

    ucs_list_for_each_safe (mapping, next, &cis_cache->idle, link) {
        if (passes(mapping, filter) &&
            ((filter.bytes == 0) || (closed < filter.bytes))) {
            cis_mapping_close_now(mapping);
            closed += mapping->size;
            ++count;
        }
    }

    return count;
}

void cis_room_close_idle(const cis_peer_t *peer)
{
    close_idle((cis_filter_t){CIS_ANY_DEVICE, .peer = peer});
}

/* A peer GPU's slot comes free only with the last mapping of its memory. The
 * one used last goes, since a program that has too many visits them in turn. */
static unsigned evict_a_gpu(uint32_t wanted, uint32_t own, int device)
{
    cis_filter_t filter = {device, .gpu = wanted};

    for (ucs_list_link_t *link = cis_cache->idle.prev; link != &cis_cache->idle;
         link                  = link->prev) {
        const cis_mapping_t *mapping =
            ucs_container_of(link, cis_mapping_t, link);
        uint32_t gpu = mapping->import->region.gpu;
        bool can_go  = (gpu != wanted) && (gpu != own);

        if ((mapping->device == device) && (gpu != filter.gpu)) {
            filter.gpu = gpu;
            ucs_list_for_each (mapping, &cis_cache->open, link) {
                can_go &= !passes(mapping, filter);
            }
            if (can_go) {
                return close_idle(filter);
            }
        }
    }

    return 0;
}

bool cis_room_evict(const cis_import_t *import, size_t size, int device,
                    uint32_t own_gpu, CUresult result)
{
    unsigned count;

    if (result == CUDA_ERROR_TOO_MANY_PEERS) {
        count = evict_a_gpu(import->region.gpu, own_gpu, device);
    } else if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        count = close_idle((cis_filter_t){device, .bytes = size});
    } else {
        /* The first may be a dead process's, whose addresses the owner has. */
        count =
            close_idle((cis_filter_t){device, .unwatched_at = &import->region});
        count = (count > 0)
                    ? count
                    : close_idle((cis_filter_t){device, .peer = import->peer});
    }

    cis_stats[CIS_STAT_EVICTIONS] += count;
    return count > 0;
}
