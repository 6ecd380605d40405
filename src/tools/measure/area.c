/* SPDX-License-Identifier: BSD-3-Clause
 * Lays out, fills and checks the pieces.
 */
#include "area.h"

#include "pair.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    ALIGNMENT  = 256,
    SOURCE_GAP = 0x55,
    WIPED      = 0
};

static uint64_t mix(uint64_t value)
{
    value = (value + 1) * 0x9e3779b97f4a7c15;
    return (value ^ (value >> 29)) * 0xbf58476d1ce4e5b9;
}

static bool is_source(const cis_area_t *area)
{
    return cis_pair_rank == (area->workload->op == CIS_OP_PUT ? 0 : 1);
}

/* Each rank has an order of its own, which the other can work out too. */
static void lay_out(const cis_area_t *area, cis_side_t *side, int rank)
{
    size_t pieces = area->workload->pieces;
    size_t *slots = cis_calloc(pieces, sizeof(*slots));

    for (size_t i = 0; i < pieces; ++i) {
        size_t other =
            area->workload->random ? (mix(2 * i + rank) >> 16) % (i + 1) : i;

        slots[i]     = slots[other];
        slots[other] = i;
    }

    side->slot_of_piece = slots;
    side->allocations   = rank == 0 ? 1 : area->workload->allocations;
    side->allocation_size =
        (pieces + side->allocations - 1) / side->allocations * area->stride;
    if (rank == 1 && side->allocation_size < area->workload->owned_bytes) {
        side->allocation_size = area->workload->owned_bytes;
    }
}

/* Writes what the slot of a piece holds: its data, then the gap. */
static void draw(const cis_area_t *area, size_t piece, int gap, uint64_t *slot)
{
    size_t size   = area->workload->size;
    uint64_t word = mix(mix(area->seed) + piece);

    for (size_t i = 0; i * sizeof(word) < size; ++i) {
        /* No byte is zero, so a wiped one never passes. */
        slot[i] = (word + i * 0x9e3779b97f4a7c15) | 0x0101010101010101;
    }
    memset((char *)slot + size, gap, area->stride - size);
}

static void fill(const cis_area_t *area)
{
    uint64_t *slot = cis_calloc(1, area->stride);

    for (size_t piece = 0; piece < area->workload->pieces; ++piece) {
        draw(area, piece, SOURCE_GAP, slot);
        CIS_CUDA(MemcpyHtoD(cis_area_address(area, &area->own, piece), slot,
                            area->stride));
    }
    CIS_CUDA(CtxSynchronize());
    free(slot);
}

void cis_area_create(cis_area_t *area, const cis_workload_t *workload,
                     unsigned seed)
{
    cis_side_t *own = &area->own;

    area->workload = workload;
    area->seed     = seed;
    area->stride = (workload->size + 2 * ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    lay_out(area, own, cis_pair_rank);
    lay_out(area, &area->peer, 1 - cis_pair_rank);

    own->bases = cis_calloc(own->allocations, sizeof(*own->bases));
    for (size_t i = 0; i < own->allocations; ++i) {
        CIS_CUDA(MemAlloc(&own->bases[i], own->allocation_size));
    }
    if (is_source(area)) {
        fill(area);
    }
    area->peer.bases =
        cis_pair_swap(own->bases, own->allocations * sizeof(*own->bases));
}

void cis_area_destroy(cis_area_t *area)
{
    cis_pair_barrier();
    cis_area_free(area);
}

void cis_area_free(cis_area_t *area)
{
    for (size_t i = 0; i < area->own.allocations; ++i) {
        CIS_CUDA(MemFree(area->own.bases[i]));
    }
    free(area->own.bases);
    free(area->own.slot_of_piece);
    free(area->peer.bases);
    free(area->peer.slot_of_piece);
}

void cis_area_clear(const cis_area_t *area)
{
    cis_pair_barrier();
    if (!is_source(area)) {
        for (size_t i = 0; i < area->own.allocations; ++i) {
            CIS_CUDA(
                MemsetD8(area->own.bases[i], WIPED, area->own.allocation_size));
        }
        CIS_CUDA(CtxSynchronize());
    }
    cis_pair_barrier();
}

/* Returns the number of pieces if none is wrong. */
static size_t find_wrong_piece(const cis_area_t *area, size_t first_piece)
{
    uint64_t *expected = cis_calloc(1, area->stride);
    uint64_t *found    = cis_calloc(1, area->stride);
    size_t piece;

    for (piece = 0; piece < area->workload->pieces; ++piece) {
        if (piece >= first_piece) {
            draw(area, piece, WIPED, expected);
        }
        CIS_CUDA(MemcpyDtoH(found, cis_area_address(area, &area->own, piece),
                            area->stride));
        if (memcmp(found, expected, area->stride) != 0) {
            break;
        }
    }
    free(expected);
    free(found);
    return piece;
}

void cis_area_check(const cis_area_t *area, size_t first_piece)
{
    cis_pair_barrier();
    if (!is_source(area)) {
        size_t piece = find_wrong_piece(area, first_piece);

        if (piece < area->workload->pieces) {
            cis_fail("wrong data in or after piece %zu of %zu bytes", piece,
                     area->workload->size);
        }
    }
    cis_pair_barrier();
}

bool cis_area_holds(const cis_area_t *area, unsigned seed)
{
    cis_area_t other = *area;

    other.seed = seed;
    return find_wrong_piece(&other, 0) == area->workload->pieces;
}
