/* SPDX-License-Identifier: BSD-3-Clause
 * Working inside one of the application's contexts, and leaving no trace.
 *
 * A scope lives on its thread's stack. Start it as CIS_SCOPE_INIT, and always
 * end it with cis_scope_leave. Given the same context again, it makes no driver
 * call. Do not hold the lock.
 */
#ifndef CIS_SCOPE_H
#define CIS_SCOPE_H

#include "context.h"

#include <limits.h>

typedef struct {
    /* The context proved alive. An id, so that the scope needs no reference. */
    unsigned long long ctx_id;
    CUstreamCaptureMode saved_mode; /* Relaxed if there is none to restore. */
    bool current;
    bool pushed;
    bool relaxed;
} cis_scope_t;

#define CIS_NO_CTX_ID ULLONG_MAX
#define CIS_SCOPE_INIT                                                         \
    {.ctx_id = CIS_NO_CTX_ID, .saved_mode = CU_STREAM_CAPTURE_MODE_RELAXED}

/* handle is alive, and the scope has pushed nothing yet. */
static inline CUresult cis_scope_push(cis_scope_t *scope, CUcontext handle)
{
    CUresult result = CIS_CU_TWICE(CtxPushCurrent, handle);

    scope->pushed  = result == CUDA_SUCCESS;
    scope->current = scope->pushed;
    return result;
}

static inline void cis_scope_pop(cis_scope_t *scope)
{
    CUcontext popped;

    if (ucs_unlikely(scope->pushed)) {
        cis_driver_log("cuCtxPopCurrent", CIS_CU_TWICE(CtxPopCurrent, &popped));
        scope->pushed = false;
    }
}

/* Checks that ctx is alive. CUDA_ERROR_CONTEXT_IS_DESTROYED says it is not. */
static inline CUresult cis_scope_prove(cis_scope_t *scope, cis_ctx_t *ctx)
{
    CUresult result = CUDA_SUCCESS;

    if (scope->ctx_id == ctx->id) {
        return result;
    }

    cis_scope_pop(scope);

    /* Asking about the thread's own context is always safe, and usually
     * settles both questions in one call. */
    scope->current = (CIS_CU(CtxGetId, NULL, &scope->ctx_id) == CUDA_SUCCESS) &&
                     (scope->ctx_id == ctx->id);
    if (ucs_unlikely(!scope->current)) {
        result        = cis_ctx_probe(ctx);
        scope->ctx_id = (result == CUDA_SUCCESS) ? ctx->id : CIS_NO_CTX_ID;
    }

    return result;
}

/* Keeps our calls from breaking a graph that the application is capturing. */
static inline void cis_scope_relax(cis_scope_t *scope)
{
    if (!scope->relaxed) {
        scope->relaxed = CIS_CU_TWICE(ThreadExchangeStreamCaptureMode,
                                      &scope->saved_mode) == CUDA_SUCCESS;
    }
}

/* Proves ctx alive, makes it current, and relaxes the capture mode. */
static inline CUresult cis_scope_enter(cis_scope_t *scope, cis_ctx_t *ctx)
{
    CUresult result = cis_scope_prove(scope, ctx);

    if (ucs_unlikely(result != CUDA_SUCCESS)) {
        return result;
    }

    cis_scope_relax(scope);
    return ucs_likely(scope->current) ? CUDA_SUCCESS
                                      : cis_scope_push(scope, ctx->handle);
}

/* Restores the thread's context stack and capture mode. */
static inline void cis_scope_leave(cis_scope_t *scope)
{
    cis_scope_pop(scope);
    if (scope->saved_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
        (void)CIS_CU_TWICE(ThreadExchangeStreamCaptureMode, &scope->saved_mode);
    }
}

#endif
