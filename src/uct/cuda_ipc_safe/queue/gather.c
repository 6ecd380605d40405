/* SPDX-License-Identifier: BSD-3-Clause
 * Finding overlaps among gathered copies, and handing them to the driver.
 */
#include "gather.h"

#include <string.h>

/* Searching this few copies is cheaper than indexing them. */
#define CIS_SHORT_RUN 4

static inline bool hits(const cis_gather_t *gather, size_t i, uint64_t target,
                        uint64_t end)
{
    return (gather->target[i] < end) &&
           (target < (gather->target[i] + gather->size[i]));
}

static inline uint16_t *bucket_of(cis_gather_t *gather, uint64_t address)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15U;

    return &gather
                ->buckets[((address >> gather->granule_bits) * golden_ratio) >>
                          (64 - CIS_GATHER_BUCKET_BITS)];
}

static inline void index_copy(cis_gather_t *gather, size_t i)
{
    uint16_t *bucket = bucket_of(gather, gather->target[i]);

    gather->chain[i] = *bucket;
    *bucket          = i + 1;
}

static inline bool bucket_hits(const cis_gather_t *gather,
                               const uint16_t *bucket, uint64_t target,
                               uint64_t end)
{
    for (size_t i = *bucket; i != 0; i = gather->chain[i - 1]) {
        if (ucs_unlikely(hits(gather, i - 1, target, end))) {
            return true;
        }
    }

    return false;
}

/* A copy that reaches into the range starts in one of two granules. The last
 * copy stays out of the index, since merging may still extend it. */
static inline bool search_index(cis_gather_t *gather, uint64_t target,
                                uint64_t end)
{
    const uint16_t *low  = bucket_of(gather, target - gather->half_granule);
    const uint16_t *high = bucket_of(gather, end - 1);

    return hits(gather, gather->count - 1, target, end) ||
           bucket_hits(gather, low, target, end) ||
           ((high != low) && bucket_hits(gather, high, target, end));
}

static __attribute__((noinline)) bool
search_slowly(cis_gather_t *gather, uint64_t target, size_t size)
{
    bool is_new    = gather->half_granule == 0;
    unsigned last  = gather->count - 1;
    size_t largest = size;

    if ((last - gather->run) < CIS_SHORT_RUN) {
        for (unsigned i = gather->run; i <= last; ++i) {
            if (hits(gather, i, target, target + size)) {
                return true;
            }
        }

        return false;
    }

    for (unsigned i = is_new ? gather->run : gather->indexed; i < last; ++i) {
        largest = (gather->size[i] > largest) ? gather->size[i] : largest;
    }

    if (largest > gather->half_granule) {
        gather->granule_bits = 65 - __builtin_clzll((largest - 1) | 1);
        gather->half_granule = (size_t)1 << (gather->granule_bits - 1);
        gather->indexed      = gather->run;
        memset(gather->buckets, 0, sizeof(gather->buckets));
    }

    while (gather->indexed < last) {
        index_copy(gather, gather->indexed++);
    }

    return search_index(gather, target, target + size);
}

bool cis_gather_overlaps(cis_gather_t *gather, uint64_t target, size_t size)
{
    size_t next = gather->indexed;

    /* Usually the index is one copy behind. */
    if (ucs_unlikely((size > gather->half_granule) ||
                     ((next + 2) != gather->count) ||
                     (gather->size[next] > gather->half_granule))) {
        return search_slowly(gather, target, size);
    }

    index_copy(gather, next);
    gather->indexed = next + 1;
    return search_index(gather, target, target + size);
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

CUresult cis_gather_issue_runs(cis_gather_t *gather, CUstream stream,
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
