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
    CIS_WAY_NEWER /* The wanted region itself has been replaced. */
} cis_way_t;

static cis_way_t clear_one(cis_mapping_t *other, const cis_mapping_t *wanted)
{
    if (other->region.memory == wanted->region.memory) {
        return CIS_WAY_CLEAR;
    }

    if (other->region.id >= wanted->region.id) {
        return (other->peer == wanted->peer) ? CIS_WAY_NEWER : CIS_WAY_CLEAR;
    }

    /* With words, they tell what became of its copies. */
    if (!other->is_revoked) {
        cis_mapping_revoke(other, other->words == NULL);
    }

    cis_mapping_close_now(other);
    /* Chunks get addresses of their own, so they are in nobody's way. */
    if ((other->state == CIS_MAPPING_CLOSED) ||
        (other->region.kind != wanted->region.kind) ||
        (other->region.kind == CIS_KIND_VMM)) {
        return CIS_WAY_CLEAR;
    }

    return (other->state != CIS_MAPPING_RETIRED) ? CIS_WAY_CLOSING
           : (other->lasting > 0)                ? CIS_WAY_POINTER
                                                 : CIS_WAY_COPYING;
}

/* An owner is a new peer after it has reopened its domain, but keeps the half
 * of its id that has its process number. */
static cis_way_t clear_way(const cis_mapping_t *wanted)
{
    cis_way_t way = CIS_WAY_CLEAR;
    const cis_peer_t *peer;

    ucs_list_for_each (peer, &cis_peers, link_in_all) {
        if ((peer->node == wanted->peer->node) &&
            (peer->process.word[1] == wanted->peer->process.word[1])) {
            cis_ranges_for_each (range, &peer->mappings, wanted->range.start,
                                 wanted->range.end) {
                cis_way_t its = clear_one(cis_mapping_at(range), wanted);

                way = ucs_max(way, its);
            }
        }
    }

    return way;
}

cis_reason_t cis_room_clear_way_unlocking(const cis_mapping_t *wanted,
                                          double *patience)
{
    static const cis_reason_t reasons[] = {
        [CIS_WAY_CLEAR]   = CIS_USABLE,
        [CIS_WAY_CLOSING] = CIS_NOT_YET,
        [CIS_WAY_COPYING] = CIS_NOT_YET,
        [CIS_WAY_POINTER] = CIS_REASON_OPEN_REFUSED,
        [CIS_WAY_NEWER]   = CIS_REASON_STALE_KEY};
    cis_way_t way;

    while (((way = clear_way(wanted)) == CIS_WAY_CLOSING) &&
           cis_process.running &&
           (cis_mappings_close_next_unlocking(CIS_BY_APPLICATION) ||
            cis_wait_within(patience))) {
    }

    return reasons[way];
}

/* Idle mappings to be closed on a device. Other members that are zero stand for
 * any. */
typedef struct {
    int device;
    const cis_peer_t *peer;
    uint32_t gpu;
    const cis_range_t *unwatched_at;
    size_t bytes;
} cis_filter_t;

static bool passes(const cis_mapping_t *mapping, cis_filter_t filter)
{
    const cis_range_t *at = filter.unwatched_at;

    return (filter.device == mapping->device) &&
           ((filter.peer == NULL) || (filter.peer == mapping->peer)) &&
           ((filter.gpu == 0) || (filter.gpu == mapping->region.gpu)) &&
           ((at == NULL) ||
            (!mapping->is_watched && (mapping->range.start < at->end) &&
             (at->start < mapping->range.end)));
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
            closed += mapping->region.size;
            ++count;
        }
    }

    return count;
}

static bool any_is_held(cis_filter_t filter)
{
    const cis_peer_t *peer;

    ucs_list_for_each (peer, &cis_peers, link_in_all) {
        cis_ranges_for_each (range, &peer->mappings, 0, UINT64_MAX) {
            if ((cis_mapping_at(range)->state == CIS_MAPPING_OPEN) &&
                passes(cis_mapping_at(range), filter)) {
                return true;
            }
        }
    }

    return false;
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
        uint32_t gpu = mapping->region.gpu;

        if ((mapping->device == device) && (gpu != filter.gpu)) {
            filter.gpu = gpu;
            if ((gpu != wanted) && (gpu != own) && !any_is_held(filter)) {
                return close_idle(filter);
            }
        }
    }

    return 0;
}

bool cis_room_evict(const cis_mapping_t *wanted, size_t size, uint32_t own_gpu,
                    CUresult result)
{
    int device = wanted->device;
    unsigned count;

    if (result == CUDA_ERROR_TOO_MANY_PEERS) {
        count = evict_a_gpu(wanted->region.gpu, own_gpu, device);
    } else if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        count = close_idle((cis_filter_t){device, .bytes = size});
    } else {
        /* The first may be a dead process's, whose addresses the owner has. */
        count =
            close_idle((cis_filter_t){device, .unwatched_at = &wanted->range});
        count = (count > 0)
                    ? count
                    : close_idle((cis_filter_t){device, .peer = wanted->peer});
    }

    cis_stats[CIS_STAT_EVICTIONS] += count;
    return count > 0;
}
