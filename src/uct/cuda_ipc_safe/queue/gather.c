/* SPDX-License-Identifier: BSD-3-Clause
 * Finding overlaps among gathered copies, and handing them to the driver.
 */
#include "gather.h"

/* Searching this few copies is cheaper than filtering them. */
#define CIS_SHORT_RUN 4

static uint8_t *filter_slot(cis_gather_t *gather, uint64_t address)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15U;

    return &gather->filter[((address >> gather->granule_bits) * golden_ratio) >>
                           (64 - CIS_GATHER_FILTER_BITS)];
}

/* Marks the range. Returns whether a range marked earlier may overlap it. */
static inline bool filter_add(cis_gather_t *gather, uint64_t target,
                              size_t size)
{
    uint8_t *first = filter_slot(gather, target);
    uint8_t *last  = filter_slot(gather, target + size - 1);
    uint8_t stamp  = gather->stamp;
    bool seen      = (*first == stamp) || (*last == stamp);

    *first = stamp;
    *last  = stamp;

    /* A larger range has granules in the middle, which we did not mark. */
    if (ucs_unlikely(((size - 1) >> gather->granule_bits) != 0)) {
        gather->filter_useless = true;
    }

    return seen;
}

static __attribute__((noinline)) void filter_catch_up(cis_gather_t *gather,
                                                      size_t size)
{
    if (gather->filtered <= gather->run) {
        gather->filtered       = gather->run;
        gather->granule_bits   = 64 - __builtin_clzll((size - 1) | 1);
        gather->filter_useless = false;
        ++gather->stamp;
    }

    for (unsigned i = gather->filtered; i < gather->count; ++i) {
        filter_add(gather, gather->target[i], gather->size[i]);
    }
}

bool cis_gather_overlaps(cis_gather_t *gather, uint64_t target, size_t size)
{
    if ((gather->count - gather->run) > CIS_SHORT_RUN) {
        if (ucs_unlikely(gather->filtered != gather->count)) {
            filter_catch_up(gather, size);
        }

        gather->filtered = gather->count + 1;
        if (ucs_likely(!filter_add(gather, target, size) &&
                       !gather->filter_useless)) {
            return false;
        }
    }

    for (unsigned i = gather->run; i < gather->count; ++i) {
        if ((gather->target[i] < (target + size)) &&
            (target < (gather->target[i] + gather->size[i]))) {
            gather->filtered = 0; /* A new run starts, with a new stamp. */
            return true;
        }
    }

    return false;
}

static CUresult issue_run(cis_gather_t *gather, unsigned first, unsigned end,
                          CUstream stream, bool batch_copy)
{
    CUresult result = CUDA_SUCCESS;

    if (batch_copy && ((end - first) > 1)) {
        CUmemcpyAttributes attributes = {.srcAccessOrder =
                                             CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
        size_t applies_from           = 0, failed;

        result = CIS_CU(MemcpyBatchAsync, &gather->dst[first],
                        &gather->src[first], &gather->size[first], end - first,
                        &attributes, &applies_from, 1, &failed, stream);
        if (ucs_likely(result == CUDA_SUCCESS)) {
            return result;
        }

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

CUresult cis_gather_issue(cis_gather_t *gather, CUstream stream,
                          bool batch_copy)
{
    CUresult result = CUDA_SUCCESS;
    unsigned first  = 0;

    cis_gather_cut(gather);
    for (unsigned i = 0; (i < gather->cut_count) && (result == CUDA_SUCCESS);
         first      = gather->cuts[i++]) {
        result = issue_run(gather, first, gather->cuts[i], stream, batch_copy);
    }

    return result;
}
