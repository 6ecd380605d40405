/* SPDX-License-Identifier: BSD-3-Clause
 * Finding overlaps among gathered copies, and handing them to the driver.
 */
#include "gather.h"

#include <string.h>

void cis_gather_cut(cis_gather_t *gather)
{
    if (gather->target_count > 0) {
        gather->cuts[gather->cut_count++] = gather->count;
        gather->target_count              = 0;
        gather->merge_end                 = 0;
    }
}

/* The first target that ends after address. */
static size_t target_after(const cis_gather_t *gather, uint64_t address)
{
    size_t low = 0;

    for (size_t left = gather->target_count; left > 0; left /= 2) {
        if (gather->targets[low + (left / 2)].end <= address) {
            low += (left / 2) + 1;
            --left;
        }
    }

    return low;
}

void cis_gather_add(cis_gather_t *gather, CUdeviceptr dst, CUdeviceptr src,
                    size_t size, uint64_t target)
{
    size_t at     = target_after(gather, target);
    unsigned last = gather->count - 1;

    if ((at < gather->target_count) &&
        (gather->targets[at].start < (target + size))) {
        cis_gather_cut(gather);
        at = 0;
    }

    memmove(&gather->targets[at + 1], &gather->targets[at],
            (gather->target_count++ - at) * sizeof(*gather->targets));
    gather->targets[at].start = target;
    gather->targets[at].end   = target + size;

    if (gather->merge && (dst == gather->merge_end) &&
        (src == (gather->src[last] + gather->size[last]))) {
        gather->size[last] += size;
    } else {
        gather->dst[gather->count]    = dst;
        gather->src[gather->count]    = src;
        gather->size[gather->count++] = size;
    }

    gather->merge_end = dst + size;
}

void cis_gather_clear(cis_gather_t *gather)
{
    gather->count        = 0;
    gather->cut_count    = 0;
    gather->target_count = 0;
    gather->merge_end    = 0;
}

CUresult cis_gather_issue(cis_gather_t *gather, cis_movers_t *movers,
                          CUstream stream, CUfunction kernel, unsigned *run_p)
{
    CUresult result = CUDA_SUCCESS;
    unsigned first  = 0;

    cis_gather_cut(gather);
    for (unsigned i = 0; (i < gather->cut_count) && (result == CUDA_SUCCESS);
         first      = gather->cuts[i++]) {
        const cis_run_t run = {.stream = stream,
                               .kernel = kernel,
                               .dst    = &gather->dst[first],
                               .src    = &gather->src[first],
                               .size   = &gather->size[first],
                               .count  = gather->cuts[i] - first};

        *run_p = i;
        result = cis_movers_start(movers, &run);
    }

    return result;
}
