/* SPDX-License-Identifier: BSD-3-Clause
 * What hands copies to the GPU.
 */
#include "mover.h"
#include "base/stats.h"

#define CIS_MAX_REFUSALS 3

/* Without the request, the driver may copy with a kernel, which waits for a
 * free SM. Within one GPU, though, a copy engine is many times slower. */
static bool wants_copy_engine(const cis_movers_t *movers, const cis_run_t *run)
{
    return (movers->prefer_copy_engine == UCS_CONFIG_AUTO)
               ? run->venue.crosses_gpus
               : (movers->prefer_copy_engine == UCS_CONFIG_ON);
}

static bool start_as_batch(cis_movers_t *movers, const cis_run_t *run)
{
    CUmemcpyAttributes attributes = {
        .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
        .flags          = wants_copy_engine(movers, run)
                              ? CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE
                              : 0};
    size_t applies_from = 0, failed;
    CUresult result;

    /* The batch call forbids two copies to one place, even equal ones. */
    if (!movers->batch_copy || (run->count < 2) || run->has_repeats) {
        return false;
    }

    result = CIS_CU(MemcpyBatchAsync, run->dst, run->src, run->size, run->count,
                    &attributes, &applies_from, 1, &failed, run->venue.stream);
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
                        run->venue.stream);
    }

    return result;
}
