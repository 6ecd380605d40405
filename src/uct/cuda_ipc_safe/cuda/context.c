/* SPDX-License-Identifier: BSD-3-Clause
 * Proving that a context is alive.
 */
#include "context.h"

atomic_uint cis_ctx_deaths;

void cis_ctx_unkeep(cis_ctx_t *ctx)
{
    cis_lock();
    ctx->refs -= ctx->kept;
    ctx->kept = false;
    cis_unlock();
}

static CUresult probe_primary(const cis_ctx_t *ctx, bool *alive)
{
    unsigned long long id = 0;
    unsigned flags;
    CUresult result;
    int active = 0;

    result =
        CIS_CU_TWICE(DevicePrimaryCtxGetState, ctx->device, &flags, &active);
    if ((result == CUDA_SUCCESS) && active) {
        /* A primary context keeps its handle through a reset, not its id. */
        result = CIS_CU_TWICE(CtxGetId, ctx->handle, &id);
    }

    *alive = active && (id == ctx->id);
    return result;
}

static CUresult probe_sentinel(const cis_ctx_t *ctx, bool *alive)
{
    CUdeviceptr address = (CUdeviceptr)ctx->sentinel;
    unsigned long long id;
    CUresult result = cis_driver_buffer_id(address, &id);

    if (result != CUDA_SUCCESS) {
        result = cis_driver_buffer_id(address, &id);
    }

    *alive = id == ctx->sentinel_id;
    return result;
}

CUresult cis_ctx_probe(cis_ctx_t *ctx)
{
    bool alive = false;
    CUresult result;

    if (cis_ctx_is_dead(ctx)) {
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    }

    result = (ctx->sentinel == NULL) ? probe_primary(ctx, &alive)
                                     : probe_sentinel(ctx, &alive);
    if ((result == CUDA_SUCCESS)
            ? !alive
            : (cis_driver_is_final(result) && !cis_driver_is_fault(result))) {
        atomic_store_explicit(&ctx->dead, true, memory_order_relaxed);
        atomic_fetch_add(&cis_ctx_deaths, 1);
        cis_ctx_unkeep(ctx);
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    }

    return result;
}
