/* SPDX-License-Identifier: BSD-3-Clause
 * Working inside one of the application's contexts, and leaving no trace.
 */
#include "scope.h"
#include "base/thread.h"

CUresult cis_scope_push(cis_scope_t *scope, CUcontext handle)
{
    CUresult result = CIS_CU_TWICE(CtxPushCurrent, handle);

    scope->pushed  = result == CUDA_SUCCESS;
    scope->current = scope->pushed;
    return result;
}

static void pop(cis_scope_t *scope)
{
    CUcontext popped;

    if (scope->pushed) {
        cis_driver_log("cuCtxPopCurrent", CIS_CU_TWICE(CtxPopCurrent, &popped));
        scope->pushed = false;
    }

    if (scope->retained) {
        CIS_CU_RELEASE(DevicePrimaryCtxRelease, scope->retained_device);
        scope->retained = false;
    }
}

/* An application cannot know when our threads are at work, so it cannot keep
 * from ending a context under them. They stay out of those that it can destroy,
 * and hold a primary one against its last release. */
static CUresult hold(cis_scope_t *scope, cis_ctx_t *ctx)
{
    CUcontext handle;
    CUresult result;

    if (!cis_ctx_is_primary(ctx)) {
        return CUDA_ERROR_NOT_PERMITTED;
    }

    result = CIS_CU_TWICE(DevicePrimaryCtxRetain, &handle, ctx->device);
    scope->retained        = result == CUDA_SUCCESS;
    scope->retained_device = ctx->device;
    return scope->retained ? cis_ctx_probe(ctx) : result;
}

CUresult cis_scope_prove(cis_scope_t *scope, cis_ctx_t *ctx)
{
    CUresult result = CUDA_SUCCESS;

    if (scope->ctx_id == ctx->id) {
        return result;
    }

    pop(scope);

    /* Asking about the thread's own context is always safe, and usually
     * settles both questions in one call. */
    scope->current = (CIS_CU(CtxGetId, NULL, &scope->ctx_id) == CUDA_SUCCESS) &&
                     (scope->ctx_id == ctx->id);
    if (!scope->current) {
        result        = cis_ctx_probe(ctx);
        scope->ctx_id = (result == CUDA_SUCCESS) ? ctx->id : CIS_NO_CTX_ID;
    }

    return result;
}

void cis_scope_relax(cis_scope_t *scope)
{
    if (!scope->relaxed) {
        scope->relaxed = CIS_CU_TWICE(ThreadExchangeStreamCaptureMode,
                                      &scope->saved_mode) == CUDA_SUCCESS;
    }
}

CUresult cis_scope_enter(cis_scope_t *scope, cis_ctx_t *ctx)
{
    CUresult result = cis_scope_prove(scope, ctx);

    if ((result == CUDA_SUCCESS) && !scope->current && !scope->retained &&
        cis_thread_is_ours()) {
        result = hold(scope, ctx);
    }

    if (result != CUDA_SUCCESS) {
        scope->ctx_id = CIS_NO_CTX_ID;
        return result;
    }

    cis_scope_relax(scope);
    return scope->current ? CUDA_SUCCESS : cis_scope_push(scope, ctx->handle);
}

void cis_scope_leave(cis_scope_t *scope)
{
    pop(scope);
    if (scope->saved_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
        (void)CIS_CU_TWICE(ThreadExchangeStreamCaptureMode, &scope->saved_mode);
    }
}
