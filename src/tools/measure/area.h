/* SPDX-License-Identifier: BSD-3-Clause
 * The device memory of one thread's pieces, on both ranks.
 *
 * A gap follows every piece, so no two copies can be merged, and a copy that
 * runs over is noticed. Both ranks call each function at the same point, unless
 * it says otherwise.
 */
#ifndef CIS_MEASURE_AREA_H
#define CIS_MEASURE_AREA_H

#include "gpu.h"
#include "workload.h"

/* Slot s is in allocation s % allocations. */
typedef struct {
    size_t allocations;
    size_t allocation_size;
    CUdeviceptr *bases;
    size_t *slot_of_piece;
} cis_side_t;

typedef struct {
    const cis_workload_t *workload;
    unsigned seed;
    size_t stride;
    cis_side_t own;
    cis_side_t peer; /* Addresses in the other process */
} cis_area_t;

/* Allocates, and fills the source with data that depends on `seed`. */
void cis_area_create(cis_area_t *area, const cis_workload_t *workload,
                     unsigned seed);

/* The peer must have closed its keys. */
void cis_area_destroy(cis_area_t *area);

/* The same in one rank, whatever keys the other has. */
void cis_area_free(cis_area_t *area);

/* Wipes the destination. */
void cis_area_clear(const cis_area_t *area);

/* Fails unless every byte of the destination, gaps included, is as it should be
 * after the pieces from `first_piece` on have moved. */
void cis_area_check(const cis_area_t *area, size_t first_piece);

/* In the rank with the destination: whether all pieces came from a source with
 * this seed. */
bool cis_area_holds(const cis_area_t *area, unsigned seed);

static inline size_t cis_side_allocation(const cis_side_t *side, size_t piece)
{
    return side->slot_of_piece[piece] % side->allocations;
}

static inline CUdeviceptr cis_area_address(const cis_area_t *area,
                                           const cis_side_t *side, size_t piece)
{
    return side->bases[cis_side_allocation(side, piece)] +
           side->slot_of_piece[piece] / side->allocations * area->stride;
}

#endif
