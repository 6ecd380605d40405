/* SPDX-License-Identifier: BSD-3-Clause
 * Finding overlaps among gathered copies, and handing them to the driver.
 */
#include "gather.h"
#include "base/stats.h"

#include <string.h>

#define CIS_MAX_REFUSALS 3

void cis_gather_cut(cis_gather_t *gather)
{
    if (gather->target_count > 0) {
        gather->cuts[gather->cut_count++] = gather->count;
        gather->target_count              = 0;
        gather->merge_end                 = 0;
    }
}

/* The first target that ends after address. */
static unsigned target_after(const cis_gather_t *gather, uint64_t address)
{
    unsigned low = 0, high = gather->target_count;

    while (low < high) {
        unsigned middle = (low + high) / 2;

        if (gather->targets[middle].end <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }

    return low;
}

void cis_gather_add(cis_gather_t *gather, CUdeviceptr dst, CUdeviceptr src,
                    size_t size, uint64_t target)
{
    unsigned at = target_after(gather, target), last = gather->count - 1;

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

static CUresult issue_run(cis_gather_t *gather, unsigned first, unsigned end,
                          CUstream stream)
{
    CUresult result = CUDA_SUCCESS;

    if (gather->batch_copy && ((end - first) > 1)) {
        CUmemcpyAttributes attributes = {.srcAccessOrder =
                                             CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
        size_t applies_from           = 0, failed;

        result = CIS_CU(MemcpyBatchAsync, &gather->dst[first],
                        &gather->src[first], &gather->size[first], end - first,
                        &attributes, &applies_from, 1, &failed, stream);
        if (result == CUDA_SUCCESS) {
            gather->refusals = 0;
            return result;
        }

        gather->batch_copy = ++gather->refusals < CIS_MAX_REFUSALS;
        cis_lock();
        ++cis_stats[CIS_STAT_BATCH_REFUSALS];
        cis_unlock();

        /* Part of it may have started, but doing a copy twice is harmless. */
        cis_driver_log("cuMemcpyBatchAsync", result);
        result = CUDA_SUCCESS;
    }

    for (unsigned i = first; (i < end) && (result == CUDA_SUCCESS); ++i) {
        result = CIS_CU(MemcpyAsync, gather->dst[i], gather->src[i],
                        gather->size[i], stream);
    }

    return result;
}

CUresult cis_gather_issue(cis_gather_t *gather, CUstream stream)
{
    CUresult result = CUDA_SUCCESS;
    unsigned first  = 0;

    cis_gather_cut(gather);
    for (unsigned i = 0; (i < gather->cut_count) && (result == CUDA_SUCCESS);
         first      = gather->cuts[i++]) {
        result = issue_run(gather, first, gather->cuts[i], stream);
    }

    return result;
}
