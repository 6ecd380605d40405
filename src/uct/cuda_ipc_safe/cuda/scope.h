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

    /* A guest's context cannot end until the scope does. */
    cis_ctx_t *held;
    bool retained;
    bool outwaits_an_end; /* The owner's to set, if it holds no mutex. */
} cis_scope_t;

#define CIS_NO_CTX_ID ULLONG_MAX
#define CIS_SCOPE_INIT                                                         \
    {.ctx_id = CIS_NO_CTX_ID, .saved_mode = CU_STREAM_CAPTURE_MODE_RELAXED}

/* handle is alive, and the scope has pushed nothing yet. */
CUresult cis_scope_push(cis_scope_t *scope, CUcontext handle);

/* Checks that ctx is alive. CUDA_ERROR_CONTEXT_IS_DESTROYED says that it is
 * not, or that the driver is about to end it. Our own threads get
 * CUDA_ERROR_NOT_PERMITTED while it is ending, or if there are no hooks. */
CUresult cis_scope_prove(cis_scope_t *scope, cis_ctx_t *ctx);

/* Keeps our calls from breaking a graph that the application is capturing. */
void cis_scope_relax(cis_scope_t *scope);

/* Proves ctx alive, makes it current, and relaxes the capture mode. */
CUresult cis_scope_enter(cis_scope_t *scope, cis_ctx_t *ctx);

/* Restores the thread's context stack and capture mode. */
void cis_scope_leave(cis_scope_t *scope);

#endif
