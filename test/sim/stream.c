/* SPDX-License-Identifier: BSD-3-Clause
 * The stream calls. */

#include "queue.h"

static sim_stream_t *new_stream(sim_context_t *ctx)
{
    sim_stream_t *stream = sim_calloc(1, sizeof(*stream));

    stream->refs = 1;
    stream->ctx  = ctx;
    return stream;
}

void sim_stream_put(sim_stream_t *stream)
{
    if ((stream != NULL) && (--stream->refs == 0)) {
        free(stream->ring);
        free(stream);
    }
}

/* Its work goes on. */
static void destroy(sim_stream_t *stream)
{
    sim_capture_abandon(stream);
    sim_handle_delete(stream->handle);
    stream->handle = 0;
    sim.counters[CUDASIM_STREAMS]--;
    sim_stream_put(stream);
}

void sim_streams_destroy(sim_context_t *ctx)
{
    sim_stream_t *stream;
    size_t cursor = 0;

    sim_queue_drop(ctx);
    while ((stream = sim_handle_next(SIM_HANDLE_STREAM, &cursor)) != NULL) {
        if (stream->ctx == ctx) {
            destroy(stream);
        }
    }

    sim_stream_put(ctx->legacy_stream);
    ctx->legacy_stream = NULL;
}

CUresult sim_stream_get_created(const sim_call_t *call, CUstream handle,
                                sim_stream_t **stream_p)
{
    if (call->status != CUDA_SUCCESS) {
        return call->status;
    }

    *stream_p = sim_handle_get(call, SIM_HANDLE_STREAM, (uintptr_t)handle);
    return *stream_p ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult sim_stream_get(const sim_call_t *call, CUstream handle,
                        sim_stream_t **stream_p)
{
    sim_context_t *ctx;
    CUresult status;

    if (!sim_stream_is_legacy(handle)) {
        status = sim_stream_get_created(call, handle, stream_p);
        if ((status == CUDA_SUCCESS) &&
            ((*stream_p)->capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED)) {
            return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
        }

        return status;
    }

    status = sim_context_get(call, NULL, &ctx);
    if (status != CUDA_SUCCESS) {
        return status;
    }

    if (ctx->legacy_stream == NULL) {
        ctx->legacy_stream = new_stream(ctx);
    }

    *stream_p = ctx->legacy_stream;
    return sim_capture_check_legacy(ctx);
}

CUresult sim_stream_get_uncaptured(const sim_call_t *call, CUstream handle,
                                   sim_stream_t **stream_p)
{
    CUresult status = sim_stream_get(call, handle, stream_p);

    if ((status == CUDA_SUCCESS) && (*stream_p)->capture) {
        (*stream_p)->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }

    return status;
}

static CUresult create(const sim_call_t *call, CUstream *handle_p,
                       unsigned flags)
{
    sim_stream_t *stream;

    if (call->status != CUDA_SUCCESS) {
        return call->status;
    }

    if (flags > CU_STREAM_NON_BLOCKING) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    stream           = new_stream(call->ctx);
    stream->blocking = (flags != CU_STREAM_NON_BLOCKING);
    stream->handle   = sim_handle_new(SIM_HANDLE_STREAM, stream);
    sim.counters[CUDASIM_STREAMS]++;
    *handle_p = (CUstream)stream->handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
    SIM_CALL(cuStreamCreate);

    return create(&call, phStream, Flags);
}

/* There is only one priority, to which any is clamped. */
CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags,
                                    int priority)
{
    SIM_CALL(cuStreamCreateWithPriority);

    (void)priority;
    return create(&call, phStream, flags);
}

CUresult cuStreamDestroy(CUstream hStream)
{
    SIM_CALL(cuStreamDestroy);
    sim_stream_t *stream;
    CUresult status = sim_stream_get_created(&call, hStream, &stream);

    if (status == CUDA_SUCCESS) {
        destroy(stream);
    }

    return status;
}

CUresult cuStreamQuery(CUstream hStream)
{
    SIM_CALL(cuStreamQuery);
    sim_stream_t *stream;
    CUresult status = sim_stream_get_uncaptured(&call, hStream, &stream);

    return status ? status
                  : sim_queue_query((sim_mark_t){stream, stream->posted});
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    SIM_CALL(cuStreamSynchronize);
    sim_stream_t *stream;
    CUresult status = sim_stream_get_uncaptured(&call, hStream, &stream);

    return status ? status : sim_queue_wait(&call, sim_queue_end(stream));
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData)
{
    SIM_CALL(cuLaunchHostFunc);
    sim_op_t op = {.kind = SIM_OP_HOST_FUNC, .host_func = fn, .arg = userData};
    sim_stream_t *stream;
    CUresult status = sim_stream_get(&call, hStream, &stream);

    if ((status == CUDA_SUCCESS) && !stream->capture) {
        sim_queue_post(stream, &op);
    }

    return status;
}

CUresult cuStreamAddCallback(CUstream hStream, CUstreamCallback callback,
                             void *userData, unsigned flags)
{
    SIM_CALL(cuStreamAddCallback);
    sim_op_t op = {
        .kind = SIM_OP_CALLBACK, .callback = callback, .arg = userData};
    sim_stream_t *stream;
    CUresult status = sim_stream_get_uncaptured(&call, hStream, &stream);

    if (status != CUDA_SUCCESS) {
        return status;
    }

    if (flags != 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    sim_queue_post(stream, &op);
    return CUDA_SUCCESS;
}

SIM_ALIAS(cuStreamQuery_ptsz, cuStreamQuery);
SIM_ALIAS(cuStreamSynchronize_ptsz, cuStreamSynchronize);
SIM_ALIAS(cuLaunchHostFunc_ptsz, cuLaunchHostFunc);
SIM_ALIAS(cuStreamAddCallback_ptsz, cuStreamAddCallback);
