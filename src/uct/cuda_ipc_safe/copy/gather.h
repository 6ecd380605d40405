/* SPDX-License-Identifier: BSD-3-Clause
 * The copies of a batch that has not been submitted yet.
 *
 * They form runs. The driver may do a run's copies in any order, so none of
 * them writes where another does; runs follow each other in the stream. One
 * thread uses a gather at a time. A zeroed one is empty.
 */
#ifndef CIS_GATHER_H
#define CIS_GATHER_H

#include "cuda/driver.h"

/* Very large batches have crashed or hung some drivers. */
#define CIS_GATHER_CAPACITY 256

#define CIS_GATHER_BUCKET_BITS 8

typedef struct {
    unsigned count;
    unsigned run; /* Where the last run starts. */
    unsigned cut_count;
    bool merge; /* The owner's to set: whether adjacent copies are joined. */
    /* Where the last copy's destination ends. 0 keeps the next one apart. */
    CUdeviceptr seam;

    /* Around all targets of the last run. Copies in order fall outside. */
    uint64_t low, high;

    /* For those that do not, the run's copies up to indexed are hashed by the
     * granule in which they start. None is larger than half a granule. */
    unsigned indexed;
    unsigned granule_bits;
    size_t half_granule; /* 0 while there is no index. */

    CUdeviceptr dst[CIS_GATHER_CAPACITY];
    CUdeviceptr src[CIS_GATHER_CAPACITY];
    size_t size[CIS_GATHER_CAPACITY];
    /* The destination as its owner addresses it: one chunk of a peer can be
     * mapped here more than once. */
    uint64_t target[CIS_GATHER_CAPACITY];
    uint16_t cuts[CIS_GATHER_CAPACITY]; /* Where each earlier run ends. */
    /* Chains of copies, which are counted from 1 here. */
    uint16_t buckets[1 << CIS_GATHER_BUCKET_BITS];
    uint16_t chain[CIS_GATHER_CAPACITY];
} cis_gather_t;

static inline void cis_gather_start_run(cis_gather_t *gather, unsigned first)
{
    gather->cuts[gather->cut_count++] = gather->run = first;
    gather->half_granule                            = 0;
}

/* Orders later copies after those gathered so far. */
static inline void cis_gather_cut(cis_gather_t *gather)
{
    if (gather->count > gather->run) {
        cis_gather_start_run(gather, gather->count);
        gather->seam = 0;
    }
}

/* Starts a new run with the last copy, if it overlaps another of its run. */
void cis_gather_separate_last(cis_gather_t *gather);

/* There must be room. */
static inline void cis_gather_add(cis_gather_t *gather, CUdeviceptr dst,
                                  CUdeviceptr src, size_t size, uint64_t target)
{
    size_t next  = gather->count;
    uint64_t end = target + size;

    if ((dst == gather->seam) && gather->merge &&
        (src == (gather->src[next - 1] + gather->size[next - 1]))) {
        gather->size[next - 1] += size;
    } else {
        gather->dst[next]    = dst;
        gather->src[next]    = src;
        gather->size[next]   = size;
        gather->target[next] = target;
        gather->count        = next + 1;
    }

    gather->seam = dst + size;
    if (ucs_unlikely(next == gather->run)) {
        gather->low  = target;
        gather->high = end;
    } else if (target >= gather->high) {
        gather->high = end;
    } else if (end <= gather->low) {
        gather->low = target;
    } else {
        cis_gather_separate_last(gather);
    }
}

CUresult cis_gather_issue_runs(cis_gather_t *gather, CUstream stream,
                               bool batch_copy);

/* In the stream's context: starts the copies. After a failure, some may have
 * started and the rest never will. */
static inline CUresult cis_gather_issue(cis_gather_t *gather, CUstream stream,
                                        bool batch_copy)
{
    return (gather->count == 1)
               ? CIS_CU(MemcpyAsync, gather->dst[0], gather->src[0],
                        gather->size[0], stream)
               : cis_gather_issue_runs(gather, stream, batch_copy);
}

static inline void cis_gather_clear(cis_gather_t *gather)
{
    gather->count        = 0;
    gather->run          = 0;
    gather->cut_count    = 0;
    gather->half_granule = 0;
    gather->seam         = 0;
}

#endif
