/* SPDX-License-Identifier: BSD-3-Clause
 * The end of a context, and proving that one is alive.
 */
#include "context.h"

#include "base/news.h"
#include "base/process.h"

#include <math.h>

atomic_uint cis_ctx_deaths;

static unsigned ends; /* Of all contexts. Under the lock. */
static _Thread_local bool is_releasing;

bool cis_ctx_unref(cis_ctx_t *ctx)
{
    unsigned refs = ctx->refs;
    bool is_last;

    while (refs > 1) {
        if (atomic_compare_exchange_weak(&ctx->refs, &refs, refs - 1)) {
            return false;
        }
    }

    cis_lock();
    is_last = --ctx->refs == 0;
    if (is_last) {
        ucs_list_del(&ctx->link);
    }

    cis_unlock();
    return is_last;
}

void cis_ctx_unkeep(cis_ctx_t *ctx)
{
    cis_lock();
    ctx->refs -= ctx->kept;
    ctx->kept = false;
    cis_unlock();
}

static void mark_dead(cis_ctx_t *ctx)
{
    atomic_store_explicit(&ctx->dead, true, memory_order_relaxed);
    atomic_fetch_add(&cis_ctx_deaths, 1);
    cis_ctx_unkeep(ctx);
}

void cis_ctx_begin_end(cis_ctx_t *ctx)
{
    cis_lock();
    ++ctx->ends;
    ++ends;
    cis_unlock();
}

void cis_ctx_seal(cis_ctx_t *ctx)
{
    cis_lock();
    ++ctx->seals;
    while ((ctx->guests > 0) && cis_wait(INFINITY)) {
    }

    cis_unlock();
}

void cis_ctx_finish_end(cis_ctx_t *ctx, bool has_ended)
{
    if (has_ended) {
        mark_dead(ctx);
    }

    cis_lock();
    --ctx->seals;
    --ctx->ends;
    --ends;
    cis_news_announce();
    cis_unlock();
}

bool cis_ctx_any_is_ending(void)
{
    return ends > 0;
}

void cis_ctx_count_releases(cis_ctx_t *ctx, int change)
{
    cis_lock();
    ctx->releases += change;
    while ((change > 0) && (ctx->arriving > 0) && cis_wait(INFINITY)) {
    }

    cis_wake_waiters();
    cis_unlock();
}

void cis_ctx_release_primary(int device)
{
    bool was_releasing = is_releasing;

    is_releasing = true;
    CIS_CU_RELEASE(DevicePrimaryCtxRelease, device);
    is_releasing = was_releasing;
}

bool cis_ctx_is_releasing(void)
{
    return is_releasing;
}

static CUresult ask_state(const cis_ctx_t *ctx, bool *alive)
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

static CUresult ask_sentinel(const cis_ctx_t *ctx, bool *alive)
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

static CUresult ask_driver(cis_ctx_t *ctx)
{
    bool alive = false;
    CUresult result;

    if (cis_ctx_is_dead(ctx)) {
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    }

    result =
        ctx->is_primary ? ask_state(ctx, &alive) : ask_sentinel(ctx, &alive);
    if ((result == CUDA_SUCCESS)
            ? !alive
            : (cis_driver_is_final(result) && !cis_driver_is_fault(result))) {
        mark_dead(ctx);
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    }

    return result;
}

CUresult cis_ctx_probe(cis_ctx_t *ctx)
{
    if (!cis_process.has_hooks) {
        return ask_driver(ctx);
    }

    return cis_ctx_is_dead(ctx) ? CUDA_ERROR_CONTEXT_IS_DESTROYED
                                : CUDA_SUCCESS;
}

CUresult cis_ctx_probe_primary(cis_ctx_t *ctx)
{
    return ask_driver(ctx);
}
