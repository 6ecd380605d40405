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

static bool is_source(const area_t *area)
{
    return pair_rank == (area->workload->op == OP_PUT ? 0 : 1);
}

/* Each rank has an order of its own, which the other can work out too. */
static void lay_out(const area_t *area, side_t *side, int rank)
{
    size_t pieces = area->workload->pieces;
    size_t *slots = checked_calloc(pieces, sizeof(*slots));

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
}

/* Writes what the slot of a piece holds: its data, then the gap. */
static void draw(const area_t *area, size_t piece, int gap, uint64_t *slot)
{
    size_t size   = area->workload->size;
    uint64_t word = mix(mix(area->seed) + piece);

    for (size_t i = 0; i * sizeof(word) < size; ++i) {
        /* No byte is zero, so a wiped one never passes. */
        slot[i] = (word + i * 0x9e3779b97f4a7c15) | 0x0101010101010101;
    }
    memset((char *)slot + size, gap, area->stride - size);
}

static void fill(const area_t *area)
{
    uint64_t *slot = checked_calloc(1, area->stride);

    for (size_t piece = 0; piece < area->workload->pieces; ++piece) {
        draw(area, piece, SOURCE_GAP, slot);
        CUDA(cuMemcpyHtoD(area_address(area, &area->own, piece), slot,
                          area->stride));
    }
    CUDA(cuCtxSynchronize());
    free(slot);
}

void area_create(area_t *area, const workload_t *workload, unsigned seed)
{
    side_t *own = &area->own;

    area->workload = workload;
    area->seed     = seed;
    area->stride = (workload->size + 2 * ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    lay_out(area, own, pair_rank);
    lay_out(area, &area->peer, 1 - pair_rank);

    own->bases = checked_calloc(own->allocations, sizeof(*own->bases));
    for (size_t i = 0; i < own->allocations; ++i) {
        CUDA(cuMemAlloc(&own->bases[i], own->allocation_size));
    }
    if (is_source(area)) {
        fill(area);
    }
    area->peer.bases =
        pair_swap(own->bases, own->allocations * sizeof(*own->bases));
}

void area_destroy(area_t *area)
{
    pair_barrier();
    for (size_t i = 0; i < area->own.allocations; ++i) {
        CUDA(cuMemFree(area->own.bases[i]));
    }
    free(area->own.bases);
    free(area->own.slot_of_piece);
    free(area->peer.bases);
    free(area->peer.slot_of_piece);
}

void area_clear(const area_t *area)
{
    pair_barrier();
    if (!is_source(area)) {
        for (size_t i = 0; i < area->own.allocations; ++i) {
            CUDA(cuMemsetD8(area->own.bases[i], WIPED,
                            area->own.allocation_size));
        }
        CUDA(cuCtxSynchronize());
    }
    pair_barrier();
}

static void check_destination(const area_t *area, size_t first_piece)
{
    uint64_t *expected = checked_calloc(1, area->stride);
    uint64_t *found    = checked_calloc(1, area->stride);

    for (size_t piece = 0; piece < area->workload->pieces; ++piece) {
        if (piece >= first_piece) {
            draw(area, piece, WIPED, expected);
        }
        CUDA(cuMemcpyDtoH(found, area_address(area, &area->own, piece),
                          area->stride));
        if (memcmp(found, expected, area->stride) != 0) {
            fail("wrong data in or after piece %zu of %zu bytes", piece,
                 area->workload->size);
        }
    }
    free(expected);
    free(found);
}

void area_check(const area_t *area, size_t first_piece)
{
    pair_barrier();
    if (!is_source(area)) {
        check_destination(area, first_piece);
    }
    pair_barrier();
}
