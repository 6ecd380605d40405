/* SPDX-License-Identifier: BSD-3-Clause
 * The device memory of one thread's pieces, on both ranks.
 *
 * A gap follows every piece, so no two copies can be merged, and a copy that
 * runs over is noticed. Both ranks call each function at the same point.
 */
#ifndef BENCH_AREA_H
#define BENCH_AREA_H

#include "workload.h"

#include <cuda.h>

/* Slot s is in allocation s % allocations. */
typedef struct {
    size_t allocations;
    size_t allocation_size;
    CUdeviceptr *bases;
    size_t *slot_of_piece;
} side_t;

typedef struct {
    const workload_t *workload;
    unsigned seed;
    size_t stride;
    side_t own;
    side_t peer; /* Addresses in the other process */
} area_t;

/* Allocates, and fills the source with data that depends on `seed`. */
void area_create(area_t *area, const workload_t *workload, unsigned seed);

/* The peer must have closed its keys. */
void area_destroy(area_t *area);

/* Wipes the destination. */
void area_clear(const area_t *area);

/* Fails unless every byte of the destination, gaps included, is as it should be
 * after the pieces from `first_piece` on have moved. */
void area_check(const area_t *area, size_t first_piece);

static inline size_t side_allocation(const side_t *side, size_t piece)
{
    return side->slot_of_piece[piece] % side->allocations;
}

static inline CUdeviceptr area_address(const area_t *area, const side_t *side,
                                       size_t piece)
{
    return side->bases[side_allocation(side, piece)] +
           side->slot_of_piece[piece] / side->allocations * area->stride;
}

#endif
