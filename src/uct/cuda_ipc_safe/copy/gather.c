/* SPDX-License-Identifier: BSD-3-Clause
 * Finding overlaps among gathered copies, and handing them to the driver.
 */
#include "copy/gather.h"

#include <string.h>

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

/* A copy that reaches into the range starts in one of two granules. */
static inline bool index_hits(cis_gather_t *gather, uint64_t target,
                              uint64_t end)
{
    const uint16_t *low  = bucket_of(gather, target - gather->half_granule);
    const uint16_t *high = bucket_of(gather, end - 1);

    return bucket_hits(gather, low, target, end) ||
           ((high != low) && bucket_hits(gather, high, target, end));
}

/* Otherwise the copy lies in a gap, and the bounds stay as they are. */
static inline void separate_if(cis_gather_t *gather, bool overlaps,
                               uint64_t target, uint64_t end)
{
    if (overlaps) {
        cis_gather_start_run(gather, gather->count - 1);
        gather->low  = target;
        gather->high = end;
    }
}

/* For a run that has no index yet, or has outgrown its granule. */
static __attribute__((noinline)) void separate_slowly(cis_gather_t *gather)
{
    unsigned last   = gather->count - 1;
    uint64_t target = gather->target[last];
    uint64_t end    = target + gather->size[last];
    size_t largest  = 1;

    /* Benchmarks write the same buffer over and over. */
    if ((last - gather->run) == 1) {
        separate_if(gather, hits(gather, gather->run, target, end), target,
                    end);
        return;
    }

    for (unsigned i = gather->run; i <= last; ++i) {
        largest = (gather->size[i] > largest) ? gather->size[i] : largest;
    }

    gather->granule_bits = 65 - __builtin_clzll((largest - 1) | 1);
    gather->half_granule = (size_t)1 << (gather->granule_bits - 1);
    gather->indexed      = last;
    memset(gather->buckets, 0, sizeof(gather->buckets));
    for (unsigned i = gather->run; i < last; ++i) {
        index_copy(gather, i);
    }

    separate_if(gather, index_hits(gather, target, end), target, end);
}

/* The last copy stays out of the index, since merging may still extend it. */
void cis_gather_separate_last(cis_gather_t *gather)
{
    size_t last     = gather->count - 1;
    uint64_t target = gather->target[last];
    uint64_t end    = target + gather->size[last];

    if (ucs_unlikely(gather->size[last] > gather->half_granule)) {
        separate_slowly(gather);
        return;
    }

    for (size_t i = gather->indexed; i < last; ++i) {
        if (ucs_unlikely(gather->size[i] > gather->half_granule)) {
            separate_slowly(gather);
            return;
        }

        index_copy(gather, i);
    }

    gather->indexed = last;
    separate_if(gather, index_hits(gather, target, end), target, end);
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
