/* SPDX-License-Identifier: BSD-3-Clause
 * Stream capture, as far as other work can break it. Graphs cannot run. */

#include "queue.h"

static LIST_HEAD(, sim_stream) captures;
static _Thread_local CUstreamCaptureMode thread_mode;

typedef bool disturbs_t(const sim_stream_t *stream, const sim_context_t *ctx);

static CUresult invalidate(disturbs_t *disturbs, const sim_context_t *ctx,
                           CUresult error)
{
    CUresult status = CUDA_SUCCESS;
    sim_stream_t *stream;

    for (stream = LIST_FIRST(&captures); stream;
         stream = LIST_NEXT(stream, capture_link)) {
        if (disturbs(stream, ctx)) {
            stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
            status          = error;
        }
    }

    return status;
}

static bool forbids_unsafe(const sim_stream_t *stream, const sim_context_t *ctx)
{
    (void)ctx;
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) {
        return false;
    }

    if (pthread_equal(stream->capture_thread, pthread_self())) {
        return stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    }

    return (thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL) &&
           (stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
}

static bool is_in_context(const sim_stream_t *stream, const sim_context_t *ctx)
{
    return stream->ctx == ctx;
}

static bool follows_legacy(const sim_stream_t *stream, const sim_context_t *ctx)
{
    return (stream->ctx == ctx) && stream->blocking;
}

CUresult sim_capture_check_unsafe(void)
{
    return invalidate(forbids_unsafe, NULL,
                      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult sim_capture_check_context(const sim_context_t *ctx)
{
    return invalidate(is_in_context, ctx,
                      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult sim_capture_check_legacy(const sim_context_t *ctx)
{
    return invalidate(follows_legacy, ctx, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
}

void sim_capture_abandon(sim_stream_t *stream)
{
    if (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
        LIST_REMOVE(stream, capture_link);
    }
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    SIM_CALL(cuThreadExchangeStreamCaptureMode);
    CUstreamCaptureMode old = thread_mode;

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if ((unsigned)*mode > CU_STREAM_CAPTURE_MODE_RELAXED) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    thread_mode = *mode;
    *mode       = old;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    SIM_CALL(cuStreamBeginCapture);
    sim_stream_t *stream;
    CUresult status = sim_stream_get(&call, hStream, &stream);

    if (status != CUDA_SUCCESS) {
        return status;
    }

    if (sim_stream_is_legacy(hStream)) {
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }

    if (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        return CUDA_ERROR_ILLEGAL_STATE;
    }

    stream->capture        = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture_mode   = mode;
    stream->capture_thread = pthread_self();
    LIST_INSERT_HEAD(&captures, stream, capture_link);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    SIM_CALL(cuStreamEndCapture);
    sim_stream_t *stream;
    CUresult status = sim_stream_get_created(&call, hStream, &stream);
    static char empty_graph;

    if (status != CUDA_SUCCESS) {
        return status;
    }

    if (stream->capture == CU_STREAM_CAPTURE_STATUS_NONE) {
        return CUDA_ERROR_ILLEGAL_STATE;
    }

    if ((stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) &&
        !pthread_equal(stream->capture_thread, pthread_self())) {
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    }

    if (stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE) {
        *phGraph = (CUgraph)sim_handle_new(SIM_HANDLE_GRAPH, &empty_graph);
    } else {
        *phGraph = NULL;
        status   = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    }

    sim_capture_abandon(stream);
    return status;
}

CUresult cuStreamIsCapturing(CUstream hStream,
                             CUstreamCaptureStatus *captureStatus)
{
    SIM_CALL(cuStreamIsCapturing);
    sim_stream_t *stream = NULL;
    CUresult status = sim_stream_is_legacy(hStream)
                          ? call.status
                          : sim_stream_get_created(&call, hStream, &stream);

    if (status == CUDA_SUCCESS) {
        *captureStatus =
            stream ? stream->capture : CU_STREAM_CAPTURE_STATUS_NONE;
    }

    return status;
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    SIM_CALL(cuGraphDestroy);

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if (sim_handle_get(&call, SIM_HANDLE_GRAPH, (uintptr_t)hGraph) == NULL) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    sim_handle_delete((uintptr_t)hGraph);
    return CUDA_SUCCESS;
}

SIM_ALIAS(cuStreamBeginCapture_v2_ptsz, cuStreamBeginCapture);
SIM_ALIAS(cuStreamEndCapture_ptsz, cuStreamEndCapture);
SIM_ALIAS(cuStreamIsCapturing_ptsz, cuStreamIsCapturing);
