/* SPDX-License-Identifier: BSD-3-Clause
 * Working inside one of the application's contexts, and leaving no trace.
 */
#include "scope.h"
#include "base/process.h"
#include "base/thread.h"

#include <math.h>
#include <stdlib.h>

/* That of the thread's outermost scope, which covers those within it. */
static _Thread_local const cis_ctx_t *outer_hold;

CUresult cis_scope_push(cis_scope_t *scope, CUcontext handle)
{
    CUresult result = CIS_CU_TWICE(CtxPushCurrent, handle);

    scope->pushed  = result == CUDA_SUCCESS;
    scope->current = scope->pushed;
    return result;
}

static void depart(cis_ctx_t *ctx)
{
    --ctx->guests;
    if (ctx->seals > 0) {
        cis_lock();
        cis_wake_waiters();
        cis_unlock();
    }

    /* The application's threads visit only records without a sentinel. */
    if (!cis_thread_is_ours() && cis_ctx_unref(ctx)) {
        free(ctx);
    }
}

static void pop(cis_scope_t *scope)
{
    CUcontext popped;

    if (scope->pushed) {
        cis_driver_log("cuCtxPopCurrent", CIS_CU_TWICE(CtxPopCurrent, &popped));
        scope->pushed = false;
    }

    if (ucs_likely(scope->held == NULL)) {
        return;
    }

    if (scope->retained) {
        cis_ctx_release_primary(scope->held->device);
    }

    outer_hold = (outer_hold == scope->held) ? NULL : outer_hold;
    depart(scope->held);
    scope->held     = NULL;
    scope->retained = false;
}

static bool arrive(const cis_scope_t *scope, cis_ctx_t *ctx)
{
    bool may_enter;

    cis_lock();
    while (
        ((ctx->releases > 0) || ((ctx->ends > 0) && scope->outwaits_an_end)) &&
        cis_wait(INFINITY)) {
    }

    may_enter = cis_process.has_hooks && (ctx->ends == 0);
    ctx->arriving += may_enter;
    ctx->guests += may_enter;
    cis_unlock();
    return may_enter;
}

/* An application cannot know when our threads are at work, so it cannot keep
 * from ending a context under them. Nobody can tell beforehand which release is
 * the last, so they retain a primary context, and the last one may be theirs.
 */
static CUresult hold(cis_scope_t *scope, cis_ctx_t *ctx)
{
    CUcontext handle;
    CUresult result;

    if (cis_ctx_is_dead(ctx) || !arrive(scope, ctx)) {
        return cis_ctx_is_dead(ctx) ? CUDA_ERROR_CONTEXT_IS_DESTROYED
                                    : CUDA_ERROR_NOT_PERMITTED;
    }

    scope->held = ctx;
    outer_hold  = (outer_hold == NULL) ? ctx : outer_hold;
    result      = cis_ctx_probe(ctx);
    if ((result == CUDA_SUCCESS) && ctx->is_primary) {
        result = CIS_CU_TWICE(DevicePrimaryCtxRetain, &handle, ctx->device);
        scope->retained = result == CUDA_SUCCESS;
    }

    cis_lock();
    --ctx->arriving;
    cis_wake_waiters();
    cis_unlock();
    return result;
}

/* A peer's memory is mapped in one context and used from all, so a thread of
 * the application can be inside one that another is free to end. It never
 * waits, since it may hold a mutex that the other needs. */
static CUresult visit(cis_scope_t *scope, cis_ctx_t *ctx)
{
    scope->held = cis_ctx_get(ctx);
    ++ctx->guests;
    return (ctx->seals > 0) ? CUDA_ERROR_CONTEXT_IS_DESTROYED
                            : cis_ctx_probe(ctx);
}

CUresult cis_scope_prove(cis_scope_t *scope, cis_ctx_t *ctx)
{
    CUresult result = CUDA_SUCCESS;

    if (scope->ctx_id == ctx->id) {
        return result;
    }

    pop(scope);
    if (ucs_unlikely(cis_thread_is_ours()) && (outer_hold != ctx)) {
        result         = hold(scope, ctx);
        scope->current = false;
        scope->ctx_id  = (result == CUDA_SUCCESS) ? ctx->id : CIS_NO_CTX_ID;
        return result;
    }

    /* Asking about the thread's own context is always safe, and usually
     * settles both questions in one call. */
    scope->current = (CIS_CU(CtxGetId, NULL, &scope->ctx_id) == CUDA_SUCCESS) &&
                     (scope->ctx_id == ctx->id);
    if (!scope->current) {
        result        = (cis_process.has_hooks && (ctx->sentinel == NULL) &&
                         !cis_thread_is_ours())
                            ? visit(scope, ctx)
                            : cis_ctx_probe(ctx);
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
