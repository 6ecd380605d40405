/* SPDX-License-Identifier: BSD-3-Clause
 * The copies of a batch, on their way to the driver.
 *
 * They form runs. The driver may do a run's copies in any order, so none of
 * them writes where another does, unless it is the very same copy; runs follow
 * each other in the stream. One thread uses a gather at a time. A zeroed one is
 * empty.
 */
#ifndef CIS_GATHER_H
#define CIS_GATHER_H

#include "mover.h"

/* Very large batches have crashed or hung some drivers. */
#define CIS_GATHER_CAPACITY 256

_Static_assert(CIS_GATHER_CAPACITY <= (UINT8_MAX + 1), "an index is a byte");

typedef struct {
    uint64_t start, end;
} cis_target_t;

typedef struct {
    unsigned count;
    unsigned cut_count;
    bool merge; /* The owner's to set: whether adjacent copies are joined. */
    /* Also the owner's: the largest copy that a run may hold more than once. */
    size_t most_repeated;
    bool has_repeats;
    /* Where the last copy's destination ends. 0 keeps the next one apart. */
    CUdeviceptr merge_end;

    CUdeviceptr dst[CIS_GATHER_CAPACITY];
    CUdeviceptr src[CIS_GATHER_CAPACITY];
    size_t size[CIS_GATHER_CAPACITY];
    uint16_t cuts[CIS_GATHER_CAPACITY]; /* Where each earlier run ends. */

    /* What the last run writes. */
    unsigned target_count;
    cis_target_t targets[CIS_GATHER_CAPACITY];
    uint8_t order[CIS_GATHER_CAPACITY]; /* Their indexes, by address. */
} cis_gather_t;

/* Orders later copies after those gathered so far. */
void cis_gather_cut(cis_gather_t *gather);

/* There must be room. target is the destination as its owner addresses it: one
 * chunk of a peer can be mapped here more than once. */
void cis_gather_add(cis_gather_t *gather, CUdeviceptr dst, CUdeviceptr src,
                    size_t size, uint64_t target);

/* Gives each run to cis_movers_start, until one fails. *run_p is the last. */
CUresult cis_gather_issue(cis_gather_t *gather, cis_movers_t *movers,
                          const cis_venue_t *venue, unsigned *run_p);

void cis_gather_clear(cis_gather_t *gather);

#endif
