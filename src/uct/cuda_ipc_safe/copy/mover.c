/* SPDX-License-Identifier: BSD-3-Clause
 * What hands copies to the GPU.
 */
#include "mover.h"
#include "base/stats.h"

#define CIS_MAX_REFUSALS 3

static bool start_as_batch(cis_movers_t *movers, const cis_run_t *run)
{
    CUmemcpyAttributes attributes = {
        .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
        .flags          = movers->prefer_copy_engine
                              ? CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE
                              : 0};
    size_t applies_from = 0, failed;
    CUresult result;

    if (!movers->batch_copy || (run->count < 2)) {
        return false;
    }

    result = CIS_CU(MemcpyBatchAsync, run->dst, run->src, run->size, run->count,
                    &attributes, &applies_from, 1, &failed, run->stream);
    if (cis_driver_log("cuMemcpyBatchAsync", result) == CUDA_SUCCESS) {
        movers->refusals = 0;
        return true;
    }

    movers->batch_copy = ++movers->refusals < CIS_MAX_REFUSALS;
    cis_lock();
    ++cis_stats[CIS_STAT_BATCH_REFUSALS];
    cis_unlock();
    return false;
}

CUresult cis_movers_start(cis_movers_t *movers, const cis_run_t *run)
{
    CUresult result = CUDA_SUCCESS;

    /* One that declines may have started a part. Doing that again is harmless,
     * since the batch ends only after both. */
    if (cis_kernel_start(&movers->kernel, run) || start_as_batch(movers, run)) {
        return result;
    }

    for (unsigned i = 0; (i < run->count) && (result == CUDA_SUCCESS); ++i) {
        result = CIS_CU(MemcpyAsync, run->dst[i], run->src[i], run->size[i],
                        run->stream);
    }

    return result;
}
