/* SPDX-License-Identifier: BSD-3-Clause
 * Copies through CUDA IPC without UCX.
 */
#include "bare.h"

#include "pair.h"

#include <stdlib.h>

void cis_bare_open(cis_bare_t *bare, const cis_area_t *area)
{
    size_t exported      = cis_pair_rank == 1 ? area->own.allocations : 0;
    CUipcMemHandle *mine = cis_calloc(exported, sizeof(*mine));

    for (size_t i = 0; i < exported; ++i) {
        CIS_CUDA(IpcGetMemHandle(&mine[i], area->own.bases[i]));
    }
    bare->area    = area;
    bare->handles = cis_pair_swap(mine, exported * sizeof(*mine));
    bare->mapped  = area->peer;
    bare->mapped.bases =
        cis_calloc(area->peer.allocations, sizeof(CUdeviceptr));
    CIS_CUDA(StreamCreate(&bare->stream, CU_STREAM_NON_BLOCKING));
    free(mine);
}

void cis_bare_close(cis_bare_t *bare)
{
    for (size_t i = 0; i < bare->mapped.allocations; ++i) {
        if (bare->mapped.bases[i] != 0) {
            CIS_CUDA(IpcCloseMemHandle(bare->mapped.bases[i]));
        }
    }
    CIS_CUDA(StreamDestroy(bare->stream));
    free(bare->mapped.bases);
    free(bare->handles);
}

static CUdeviceptr mapped_address(cis_bare_t *bare, size_t piece)
{
    size_t allocation = cis_side_allocation(&bare->mapped, piece);

    if (bare->mapped.bases[allocation] == 0) {
        CIS_CUDA(IpcOpenMemHandle(&bare->mapped.bases[allocation],
                                  bare->handles[allocation],
                                  CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    }
    return cis_area_address(bare->area, &bare->mapped, piece);
}

void cis_bare_run_round(cis_bare_t *bare, size_t round)
{
    const cis_area_t *area         = bare->area;
    const cis_workload_t *workload = area->workload;
    bool put                       = workload->op == CIS_OP_PUT;

    for (size_t i = 0; i < workload->window; ++i) {
        size_t piece       = cis_workload_piece(workload, round, i);
        CUdeviceptr own    = cis_area_address(area, &area->own, piece);
        CUdeviceptr remote = mapped_address(bare, piece);

        CIS_CUDA(MemcpyDtoDAsync(put ? remote : own, put ? own : remote,
                                 workload->size, bare->stream));
    }
    CIS_CUDA(StreamSynchronize(bare->stream));
}
