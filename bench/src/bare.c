/* SPDX-License-Identifier: BSD-3-Clause
 * Copies through CUDA IPC without UCX.
 */
#include "bare.h"

#include "pair.h"

#include <stdlib.h>

void bare_open(bare_t *bare, const area_t *area)
{
    size_t exported      = pair_rank == 1 ? area->own.allocations : 0;
    CUipcMemHandle *mine = checked_calloc(exported, sizeof(*mine));

    for (size_t i = 0; i < exported; ++i) {
        CUDA(cuIpcGetMemHandle(&mine[i], area->own.bases[i]));
    }
    bare->area    = area;
    bare->handles = pair_swap(mine, exported * sizeof(*mine));
    bare->mapped  = area->peer;
    bare->mapped.bases =
        checked_calloc(area->peer.allocations, sizeof(CUdeviceptr));
    CUDA(cuStreamCreate(&bare->stream, CU_STREAM_NON_BLOCKING));
    free(mine);
}

void bare_close(bare_t *bare)
{
    for (size_t i = 0; i < bare->mapped.allocations; ++i) {
        if (bare->mapped.bases[i] != 0) {
            CUDA(cuIpcCloseMemHandle(bare->mapped.bases[i]));
        }
    }
    CUDA(cuStreamDestroy(bare->stream));
    free(bare->mapped.bases);
    free(bare->handles);
}

static CUdeviceptr mapped_address(bare_t *bare, size_t piece)
{
    size_t allocation = side_allocation(&bare->mapped, piece);

    if (bare->mapped.bases[allocation] == 0) {
        CUDA(cuIpcOpenMemHandle(&bare->mapped.bases[allocation],
                                bare->handles[allocation],
                                CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    }
    return area_address(bare->area, &bare->mapped, piece);
}

void bare_run_round(bare_t *bare, size_t round)
{
    const area_t *area         = bare->area;
    const workload_t *workload = area->workload;
    bool put                   = workload->op == OP_PUT;

    for (size_t i = 0; i < workload->window; ++i) {
        size_t piece       = workload_piece(workload, round, i);
        CUdeviceptr own    = area_address(area, &area->own, piece);
        CUdeviceptr remote = mapped_address(bare, piece);

        CUDA(cuMemcpyDtoDAsync(put ? remote : own, put ? own : remote,
                               workload->size, bare->stream));
    }
    CUDA(cuStreamSynchronize(bare->stream));
}
