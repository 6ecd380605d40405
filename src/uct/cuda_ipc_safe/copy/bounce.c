/* SPDX-License-Identifier: BSD-3-Clause
 * Copies through the host.
 */
#include "bounce.h"

#include "cuda/ctx_list.h"
#include "cuda/memory.h"
#include "local.h"

#include <ucs/sys/math.h>

#include <stdlib.h>

#define CIS_BOUNCE_SIZE (4 * UCS_MBYTE)

static CUresult copy_and_wait(CUdeviceptr to, CUdeviceptr from, size_t size,
                              CUstream stream)
{
    CUresult result = CIS_CU(MemcpyAsync, to, from, size, stream);

    return (result == CUDA_SUCCESS) ? CIS_CU_TWICE(StreamSynchronize, stream)
                                    : result;
}

/* A bounce takes long, and the worker cannot stop it. */
static bool has_lost_its_memory(cis_op_t *op)
{
    if (cis_mapping_validity(op->pin, op->registration) != CIS_VALID) {
        op->status = cis_status_of(op->pin->words);
    }

    return op->status != UCS_OK;
}

static CUresult bounce(cis_op_t *op, CUstream stream, cis_ctx_t *home,
                       CUdeviceptr host)
{
    /* A put may read what an earlier get writes. */
    CUresult result = CIS_CU_TWICE(StreamSynchronize, stream);

    for (size_t at = 0; (at < op->length) && (result == CUDA_SUCCESS);
         at += CIS_BOUNCE_SIZE) {
        const size_t size        = ucs_min(op->length - at, CIS_BOUNCE_SIZE);
        const CUdeviceptr local  = op->local + at;
        const CUdeviceptr mapped = op->remote + op->pin->shift + at;

        if (op->kind == CIS_PUT) {
            result = cis_memory_copy(home, host, local, size);
        }

        if ((result != CUDA_SUCCESS) || has_lost_its_memory(op)) {
            break;
        }

        result = (op->kind == CIS_PUT)
                     ? copy_and_wait(mapped, host, size, stream)
                     : copy_and_wait(host, mapped, size, stream);
        if ((result == CUDA_SUCCESS) && (op->kind == CIS_GET)) {
            result = cis_memory_copy(home, local, host, size);
        }
    }

    return result;
}

CUresult cis_bounce_start(cis_op_t *op, const cis_stream_t *stream)
{
    const CUdeviceptr mapped = op->remote + op->pin->shift;
    cis_local_t local        = {.size = 0};
    CUresult result          = CUDA_ERROR_OUT_OF_MEMORY;
    cis_ctx_t *home;
    void *host;

    if (has_lost_its_memory(op)) {
        return CUDA_SUCCESS;
    }

    if (cis_local_find(op, &local) != UCS_OK) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    if (!cis_local_needs_bounce(&local, stream->ctx)) {
        return CIS_CU(MemcpyAsync, (op->kind == CIS_PUT) ? mapped : op->local,
                      (op->kind == CIS_PUT) ? op->local : mapped, op->length,
                      stream->handle);
    }

    home = cis_ctx_pick(local.device, local.owner);
    if (home == NULL) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    host = malloc(ucs_min(op->length, CIS_BOUNCE_SIZE));
    if (host != NULL) {
        result = bounce(op, stream->handle, home, (uintptr_t)host);
    }

    free(host);
    cis_ctx_put(home);
    return result;
}
