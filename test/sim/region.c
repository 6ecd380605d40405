/* SPDX-License-Identifier: BSD-3-Clause
 * The index of a process's allocations and mappings. */

#include "memory.h"
#include "queue.h"

#include <search.h>

static void *tree;
static LIST_HEAD(, sim_region) regions;

static cudasim_counter_t gauge_of(const sim_region_t *region)
{
    switch (region->kind) {
    case SIM_REGION_IPC:
        return CUDASIM_IPC_MAPPINGS;
    case SIM_REGION_VMM:
        return CUDASIM_VMM_MAPPINGS;
    case SIM_REGION_PINNED:
    case SIM_REGION_REGISTERED:
        return CUDASIM_HOST_ALLOCATIONS;
    default:
        return region->imported ? CUDASIM_POOL_IMPORTS : CUDASIM_ALLOCATIONS;
    }
}

void sim_region_add(sim_region_t *region)
{
    uint64_t *imported = &sim.counters[CUDASIM_IMPORTED_BYTES];
    uint64_t *peak     = &sim.counters[CUDASIM_PEAK_IMPORTED_BYTES];
    static uint64_t last_buffer_id;

    region->buffer_id = ++last_buffer_id;
    sim_tree_add(&tree, region, sim_range_compare);
    LIST_INSERT_HEAD(&regions, region, link);

    sim.counters[gauge_of(region)]++;
    *imported += region->imported ? region->range.size : 0;
    *peak = (*imported > *peak) ? *imported : *peak;
}

sim_region_t *sim_region_overlapping(CUdeviceptr base, size_t size)
{
    sim_range_t key = {base, size};

    return sim_tree_find(&tree, &key, sim_range_compare);
}

sim_region_t *sim_region_find(CUdeviceptr address)
{
    sim_region_t *region = sim_region_overlapping(address, 1);

    return (region && !region->freeing) ? region : NULL;
}

void sim_region_remove(sim_region_t *region, const char *who)
{
    if (sim_queue_doom(region->range.base, region->range.size) && who) {
        sim_misuse("%s of %#llx under a pending copy", who, region->range.base);
    }

    sim.counters[gauge_of(region)]--;
    if (region->imported) {
        sim.counters[CUDASIM_IMPORTED_BYTES] -= region->range.size;
    }

    tdelete(region, &tree, sim_range_compare);
    LIST_REMOVE(region, link);
    if (region->destroy != NULL) {
        region->destroy(region);
    }

    free(region);
}

bool sim_region_is_stale(const sim_region_t *region)
{
    if (!region->imported || (region->export == NULL)) {
        return false;
    }

    /* Asking about the owner takes a system call. */
    return region->export->revoked ||
           (!sim.settings.stepped && !sim_object_owner_lives(region->export));
}

void sim_regions_destroy(const sim_context_t *ctx)
{
    sim_region_t *next;

    for (sim_region_t *region = LIST_FIRST(&regions); region; region = next) {
        next = LIST_NEXT(region, link);
        if (region->ctx == ctx) {
            sim_region_remove(region, NULL);
        }
    }
}
