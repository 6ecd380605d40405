/* SPDX-License-Identifier: BSD-3-Clause
 * The module's copy kernel, run from its own source.
 *
 * Each piece of a launch becomes a copy of its own, as in a batch, so that
 * holds, faults and stale mappings apply to it. */

#include "../../src/uct/cuda_ipc_safe/copy/kernel/pieces.h"
#include "queue.h"

#include <stddef.h>

/* Whether the kernel's search gives each piece exactly its own tiles. */
static bool is_well_formed(const cis_launch_t *launch, size_t size)
{
    unsigned tile = 0;

    if ((launch->count == 0) || (launch->count > CIS_LAUNCH_PIECES) ||
        (size < offsetof(cis_launch_t, pieces) +
                    (launch->count * sizeof(cis_piece_t)))) {
        return false;
    }

    for (unsigned i = 0; i < launch->count; i++) {
        const cis_piece_t *piece = &launch->pieces[i];

        if ((piece->first_tile != tile) || (piece->length == 0) ||
            (cis_piece_of(launch, tile) != i)) {
            return false;
        }

        tile += ((piece->length - 1) / CIS_TILE_BYTES) + 1;
    }

    return tile == launch->tiles;
}

CUresult sim_launch_module_kernel(const sim_call_t *call, sim_stream_t *stream,
                                  unsigned threads, void *const *extra)
{
    CUdeviceptr dsts[CIS_LAUNCH_PIECES], srcs[CIS_LAUNCH_PIECES];
    size_t sizes[CIS_LAUNCH_PIECES];
    const cis_launch_t *launch;
    size_t size;

    if ((extra == NULL) || (extra[0] != CU_LAUNCH_PARAM_BUFFER_POINTER) ||
        (extra[2] != CU_LAUNCH_PARAM_BUFFER_SIZE) ||
        (extra[4] != CU_LAUNCH_PARAM_END)) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    launch = extra[1];
    size   = *(const size_t *)extra[3];
    if ((size > sizeof(*launch)) ||
        (sim.settings.whole_params && (size < sizeof(*launch)))) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    if ((threads != CIS_BLOCK_THREADS) || !is_well_formed(launch, size)) {
        sim_misuse("the copy kernel was launched with a wrong block or table");
        return CUDA_ERROR_INVALID_VALUE;
    }

    for (unsigned i = 0; i < launch->count; i++) {
        dsts[i]  = launch->pieces[i].dst;
        srcs[i]  = launch->pieces[i].src;
        sizes[i] = launch->pieces[i].length;
    }

    sim_batch_post_for_kernel(call, stream, dsts, srcs, sizes, launch->count);
    return CUDA_SUCCESS;
}

void sim_run_module_kernel(char *dst, const char *src, size_t size)
{
    static cis_launch_t launch; /* Under the lock */

    launch.count = launch.tiles = 0;
    cis_launch_add(&launch, (uintptr_t)dst, (uintptr_t)src, size);
    for (unsigned thread = 0; thread < CIS_BLOCK_THREADS; thread++) {
        cis_copy_as_thread(&launch, 1, 0, thread);
    }
}
