/* SPDX-License-Identifier: BSD-3-Clause
 * A stream to one peer in one context, and the batches that run on it.
 */
#include "stream.h"
#include "base/process.h"
#include "base/thread.h"
#include "cuda/ctx_list.h"

#include <stdlib.h>

/* Non-blocking, so that the application's default stream is not tied in. Only
 * kernels heed a priority, which the driver clamps to the highest there is. */
static CUresult create_handle(CUstream *handle, bool for_kernel)
{
    return for_kernel
               ? CIS_CU_TWICE(StreamCreateWithPriority, handle,
                              CU_STREAM_NON_BLOCKING, INT16_MIN)
               : CIS_CU_TWICE(StreamCreate, handle, CU_STREAM_NON_BLOCKING);
}

cis_stream_t *cis_stream_create(cis_ctx_t *ctx, bool for_kernel,
                                cis_scope_t *scope)
{
    cis_stream_t *stream = calloc(1, sizeof(*stream));

    if ((stream == NULL) || (cis_scope_enter(scope, ctx) != CUDA_SUCCESS) ||
        (create_handle(&stream->handle, for_kernel) != CUDA_SUCCESS)) {
        free(stream);
        return NULL;
    }

    stream->ctx = cis_ctx_get(ctx);
    return stream;
}

cis_batch_t *cis_batch_create(cis_stream_t *stream, cis_scope_t *scope)
{
    cis_batch_t *batch = calloc(1, sizeof(*batch));

    if ((batch == NULL) ||
        (cis_scope_enter(scope, stream->ctx) != CUDA_SUCCESS) ||
        (CIS_CU_TWICE(EventCreate, &batch->event, CU_EVENT_DISABLE_TIMING) !=
         CUDA_SUCCESS)) {
        free(batch);
        return NULL;
    }

    batch->stream = stream;
    return batch;
}

void cis_stream_destroy(cis_stream_t *stream)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    bool alive        = cis_scope_enter(&scope, stream->ctx) == CUDA_SUCCESS;

    while (stream->spare != NULL) {
        cis_batch_t *batch = stream->spare;

        if (alive) {
            CIS_CU_RELEASE(EventDestroy, batch->event);
        }

        stream->spare = batch->next;
        free(batch);
    }

    if (alive) {
        CIS_CU_RELEASE(StreamDestroy, stream->handle);
    }

    cis_scope_leave(&scope);
    cis_waker_cleanup(&stream->waker);
    cis_ctx_put(stream->ctx);
    free(stream);
}

static CUresult query(const cis_batch_t *batch)
{
    if (ucs_likely(batch->state == CIS_BATCH_RECORDED)) {
        CUresult result = CIS_CU(EventQuery, batch->event);

        if (ucs_likely((result == CUDA_SUCCESS) ||
                       (result == CUDA_ERROR_NOT_READY))) {
            return result;
        }
    }

    /* An error alone does not show that the copies have stopped. After a real
     * fault the stream reports it too. */
    return CIS_CU(StreamQuery, batch->stream->handle);
}

cis_copies_t cis_batch_test(cis_batch_t *batch, cis_scope_t *scope)
{
    CUresult result;

    if (ucs_unlikely(batch->state == CIS_BATCH_UNSTARTED)) {
        return CIS_COPIES_ENDED;
    }

    /* A query needs no current context, and the hooks vouch for its life. */
    if (ucs_likely(cis_process.has_hooks && !cis_thread_is_ours() &&
                   !cis_ctx_is_dead(batch->stream->ctx))) {
        cis_scope_relax(scope);
        result = CUDA_SUCCESS;
    } else {
        result = cis_scope_enter(scope, batch->stream->ctx);
    }

    if (ucs_likely(result == CUDA_SUCCESS)) {
        result = query(batch);
    }

    if (ucs_likely(result == CUDA_SUCCESS)) {
        return CIS_COPIES_ENDED;
    }

    if (result == CUDA_ERROR_NOT_READY) {
        return CIS_COPIES_RUNNING;
    }

    if (cis_thread_is_ours() && !cis_driver_is_final(result)) {
        return CIS_COPIES_NOT_OURS;
    }

    batch->result = result;
    return cis_driver_is_final(result) ? CIS_COPIES_ENDED : CIS_COPIES_UNKNOWN;
}

CUresult cis_stream_follow(cis_stream_t *stream, const cis_batch_t *other)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    CUresult result;

    if ((other == NULL) || (other->stream == stream)) {
        return CUDA_SUCCESS;
    }

    result = cis_scope_prove(&scope, other->stream->ctx);
    cis_scope_leave(&scope);
    if (result != CUDA_SUCCESS) {
        return (result == CUDA_ERROR_CONTEXT_IS_DESTROYED) ? CUDA_SUCCESS
                                                           : result;
    }

    /* Without an event there is no way to keep the order. */
    return (other->state == CIS_BATCH_RECORDED)
               ? CIS_CU(StreamWaitEvent, stream->handle, other->event, 0)
               : CUDA_ERROR_INVALID_HANDLE;
}
