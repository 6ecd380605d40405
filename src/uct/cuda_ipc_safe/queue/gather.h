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

#define CIS_GATHER_FILTER_BITS 12

typedef struct {
    unsigned count;
    unsigned run; /* Where the last run starts. */
    unsigned cut_count;
    bool may_merge; /* The next copy is within the last one's allocations. */

    /* Around all targets of the last run. Most copies fall outside. */
    uint64_t low, high;

    /* For those that do not: the granules that the run's first copies touch
     * carry the stamp in the filter. A stale stamp only costs a search. */
    unsigned filtered;
    unsigned granule_bits;
    uint8_t stamp;
    bool filter_useless;

    CUdeviceptr dst[CIS_GATHER_CAPACITY];
    CUdeviceptr src[CIS_GATHER_CAPACITY];
    size_t size[CIS_GATHER_CAPACITY];
    /* The destination as its owner addresses it: one chunk of a peer can be
     * mapped here more than once. */
    uint64_t target[CIS_GATHER_CAPACITY];
    uint16_t cuts[CIS_GATHER_CAPACITY]; /* Where each earlier run ends. */
    uint8_t filter[1 << CIS_GATHER_FILTER_BITS];
} cis_gather_t;

/* Orders later copies after those gathered so far. */
static inline void cis_gather_cut(cis_gather_t *gather)
{
    if (gather->count > gather->run) {
        gather->cuts[gather->cut_count++] = gather->count;
        gather->run                       = gather->count;
        gather->may_merge                 = false;
    }
}

/* Whether a copy of the last run writes into the range. */
bool cis_gather_overlaps(cis_gather_t *gather, uint64_t target, size_t size);

/* There must be room. merge allows later copies to extend this one. */
static inline void cis_gather_add(cis_gather_t *gather, CUdeviceptr dst,
                                  CUdeviceptr src, size_t size, uint64_t target,
                                  bool merge)
{
    uint64_t end  = target + size;
    unsigned next = gather->count;

    if (ucs_unlikely(next == gather->run)) {
        gather->low  = target;
        gather->high = end;
    } else if (target >= gather->high) {
        gather->high = end;
    } else if (end <= gather->low) {
        gather->low = target;
    } else if (cis_gather_overlaps(gather, target, size)) {
        cis_gather_cut(gather);
        gather->low  = target;
        gather->high = end;
    } else {
        /* It lies in a gap, and so within the bounds. */
    }

    if (gather->may_merge &&
        (dst == (gather->dst[next - 1] + gather->size[next - 1])) &&
        (src == (gather->src[next - 1] + gather->size[next - 1]))) {
        gather->size[next - 1] += size;
        if (gather->filtered >= next) {
            gather->filtered = next - 1;
        }
        return;
    }

    gather->dst[next]    = dst;
    gather->src[next]    = src;
    gather->size[next]   = size;
    gather->target[next] = target;
    gather->count        = next + 1;
    gather->may_merge    = merge;
}

/* In the stream's context: starts the copies. After a failure, some may have
 * started and the rest never will. */
CUresult cis_gather_issue(cis_gather_t *gather, CUstream stream,
                          bool batch_copy);

static inline void cis_gather_clear(cis_gather_t *gather)
{
    gather->count     = 0;
    gather->run       = 0;
    gather->cut_count = 0;
    gather->filtered  = 0;
    gather->may_merge = false;
}

#endif
