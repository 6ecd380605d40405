/* SPDX-License-Identifier: BSD-3-Clause
 * Finding overlaps among gathered copies, and handing them to the driver.
 */
#include "gather.h"

#include <ucs/sys/compiler_def.h>

#include <string.h>

void cis_gather_cut(cis_gather_t *gather)
{
    if (gather->target_count > 0) {
        gather->cuts[gather->cut_count++] = gather->count;
        gather->target_count              = 0;
        gather->merge_end                 = 0;
    }
}

/* The place in the order of the first target that ends after address. */
static uint8_t *place_after(cis_gather_t *gather, uint64_t address)
{
    const cis_target_t *targets = gather->targets;
    uint8_t *first              = gather->order;
    size_t left                 = gather->target_count;

    if ((left == 0) || (targets[first[left - 1]].end <= address)) {
        return first + left;
    }

    for (size_t half; (half = left / 2) > 0; left -= half) {
        first += (targets[first[half - 1]].end <= address) ? half : 0;
    }

    return first;
}

static bool is_in_last_run(const cis_gather_t *gather, CUdeviceptr dst,
                           CUdeviceptr src, size_t size)
{
    unsigned first =
        (gather->cut_count == 0) ? 0 : gather->cuts[gather->cut_count - 1];

    for (unsigned i = first; i < gather->count; ++i) {
        if ((gather->dst[i] == dst) && (gather->src[i] == src) &&
            (gather->size[i] == size)) {
            return true;
        }
    }

    return false;
}

static void append(cis_gather_t *gather, CUdeviceptr dst, CUdeviceptr src,
                   size_t size)
{
    gather->dst[gather->count]    = dst;
    gather->src[gather->count]    = src;
    gather->size[gather->count++] = size;
}

void cis_gather_add(cis_gather_t *gather, CUdeviceptr dst, CUdeviceptr src,
                    size_t size, uint64_t target)
{
    uint8_t *at   = place_after(gather, target);
    uint8_t *end  = &gather->order[gather->target_count];
    unsigned last = gather->count - 1, index;

    if (ucs_unlikely((at < end) &&
                     (gather->targets[*at].start < (target + size)))) {
        if ((size <= gather->most_repeated) &&
            is_in_last_run(gather, dst, src, size)) {
            append(gather, dst, src, size);
            gather->has_repeats = true;
            gather->merge_end   = 0;
            return;
        }

        cis_gather_cut(gather);
        at = end = gather->order;
    }

    if (gather->merge && (dst == gather->merge_end) && (gather->count > 0) &&
        (src == (gather->src[last] + gather->size[last]))) {
        gather->size[last] += size;
    } else {
        append(gather, dst, src, size);
    }

    gather->merge_end      = dst + size;
    index                  = gather->target_count++;
    gather->targets[index] = (cis_target_t){target, target + size};
    memmove(at + 1, at, end - at);
    *at = index;
}

void cis_gather_clear(cis_gather_t *gather)
{
    gather->count        = 0;
    gather->cut_count    = 0;
    gather->has_repeats  = false;
    gather->target_count = 0;
    gather->merge_end    = 0;
}

CUresult cis_gather_issue(cis_gather_t *gather, cis_movers_t *movers,
                          const cis_venue_t *venue, unsigned *run_p)
{
    CUresult result = CUDA_SUCCESS;
    unsigned first  = 0;

    cis_gather_cut(gather);
    for (unsigned i = 0; (i < gather->cut_count) && (result == CUDA_SUCCESS);
         first      = gather->cuts[i++]) {
        const cis_run_t run = {.venue       = *venue,
                               .has_repeats = gather->has_repeats,
                               .dst         = &gather->dst[first],
                               .src         = &gather->src[first],
                               .size        = &gather->size[first],
                               .count       = gather->cuts[i] - first};

        *run_p = i;
        result = cis_movers_start(movers, &run);
    }

    return result;
}
