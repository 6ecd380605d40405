/* SPDX-License-Identifier: BSD-3-Clause
 * Tensors as PyTorch has them: slices of a segment that grows and shrinks. */

#include "mpi_check.h"

#include <inttypes.h>

#define SLICES_CHUNKS  24
#define SLICES_STEPS   30
#define SLICES_EACH    5
#define SLICES_LONGEST (5 * MIB)

/* The same in every rank, so that each knows what it will be sent. */
static size_t below(size_t limit)
{
    static uint64_t state = 1;

    state = (state * 6364136223846793005U) + 1442695040888963407U;
    return (state >> 33) % limit;
}

static void exchange(const buffer_t *source, const buffer_t *target,
                     size_t mapped, uint64_t seed)
{
    const size_t length =
        1 + below((mapped < SLICES_LONGEST) ? mapped : SLICES_LONGEST);
    char *from = source->base + below(mapped - length + 1);
    char *to   = target->base + below(mapped - length + 1);

    pattern_write(from, length, seed + job.rank);
    route_begin();
    MPI_Sendrecv(from, (int)length, MPI_BYTE, job.next, 0, to, (int)length,
                 MPI_BYTE, job.previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    pattern_check(to, length, seed + job.previous);
    route_end(length, 0);
}

void check_slices(void)
{
    buffer_t source, target;
    size_t chunks = SLICES_CHUNKS, made = chunks;
    uint64_t opens = plugin_counter("opens");

    if ((job.memory != MEMORY_VMM) && (job.memory != MEMORY_VMM_FABRIC)) {
        fail("this check needs --memory=vmm or vmm_fabric");
    }

    source = buffer_alloc(chunks * 2 * MIB);
    target = buffer_alloc(source.size);
    chunks = source.size / source.chunk_size;
    for (uint64_t step = 0; step < SLICES_STEPS; ++step) {
        const size_t wanted = 1 + below(source.size / source.chunk_size);

        made += (wanted > chunks) ? (wanted - chunks) : 0;
        buffer_resize(&source, chunks, wanted);
        buffer_resize(&target, chunks, wanted);
        chunks = wanted;
        for (uint64_t i = 0; i < SLICES_EACH; ++i) {
            exchange(&source, &target, chunks * source.chunk_size,
                     ((step * SLICES_EACH) + i) * job.size);
        }
    }

    opens = plugin_counter("opens") - opens;
    if (opens > made) {
        fail("%" PRIu64 " opens for %zu chunks", opens, made);
    }

    say("%d slices, %" PRIu64 " opens for %zu chunks",
        SLICES_STEPS * SLICES_EACH, opens, made);
    buffer_resize(&source, chunks, source.size / source.chunk_size);
    buffer_resize(&target, chunks, target.size / target.chunk_size);
    buffer_free(&source);
    buffer_free(&target);
}
