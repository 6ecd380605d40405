/* SPDX-License-Identifier: BSD-3-Clause
 * The event calls. An event is a place in a stream. */

#include "queue.h"

typedef struct {
    uintptr_t handle;
    const sim_context_t *ctx;
    sim_mark_t mark;
    bool captured; /* Last recorded in a capturing stream */
} event_t;

static void destroy(event_t *event)
{
    sim_handle_delete(event->handle);
    sim_stream_put(event->mark.stream);
    sim.counters[CUDASIM_EVENTS]--;
    free(event);
}

void sim_events_destroy(const sim_context_t *ctx)
{
    size_t cursor = 0;
    event_t *event;

    while ((event = sim_handle_next(SIM_HANDLE_EVENT, &cursor)) != NULL) {
        if (event->ctx == ctx) {
            destroy(event);
        }
    }
}

static CUresult get_event(const sim_call_t *call, CUevent handle,
                          event_t **event_p)
{
    if (call->status != CUDA_SUCCESS) {
        return call->status;
    }

    *event_p = sim_handle_get(call, SIM_HANDLE_EVENT, (uintptr_t)handle);
    return *event_p ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult get_mark(const sim_call_t *call, CUevent handle,
                         sim_mark_t *mark)
{
    event_t *event;
    CUresult status = get_event(call, handle, &event);

    if (status != CUDA_SUCCESS) {
        return status;
    }

    *mark = event->mark;
    return event->captured ? CUDA_ERROR_CAPTURED_EVENT : CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    SIM_CALL(cuEventCreate);
    event_t *event;

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if (Flags & ~(unsigned)(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    event         = sim_calloc(1, sizeof(*event));
    event->ctx    = call.ctx;
    event->handle = sim_handle_new(SIM_HANDLE_EVENT, event);
    sim.counters[CUDASIM_EVENTS]++;
    *phEvent = (CUevent)event->handle;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent)
{
    SIM_CALL(cuEventDestroy);
    event_t *event;
    CUresult status = get_event(&call, hEvent, &event);

    if (status == CUDA_SUCCESS) {
        destroy(event);
    }

    return status;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    SIM_CALL(cuEventRecord);
    sim_stream_t *stream;
    event_t *event;
    CUresult status = get_event(&call, hEvent, &event);

    if (status == CUDA_SUCCESS) {
        status = sim_stream_get(&call, hStream, &stream);
    }

    if (status != CUDA_SUCCESS) {
        return status;
    }

    if (event->ctx != stream->ctx) {
        sim_misuse("cuEventRecord in a stream of another context");
        return CUDA_ERROR_INVALID_HANDLE;
    }

    stream->refs++;
    sim_stream_put(event->mark.stream);
    event->mark     = sim_queue_end(stream);
    event->captured = (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE);
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent hEvent)
{
    SIM_CALL(cuEventQuery);
    sim_mark_t mark;
    CUresult status = get_mark(&call, hEvent, &mark);

    return status ? status : sim_queue_query(mark);
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    SIM_CALL(cuEventSynchronize);
    sim_mark_t mark;
    CUresult status = get_mark(&call, hEvent, &mark);

    return status ? status : sim_queue_wait(&call, mark);
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags)
{
    SIM_CALL(cuStreamWaitEvent);
    sim_op_t op = {.kind = SIM_OP_WAIT};
    sim_stream_t *stream;
    CUresult status = get_mark(&call, hEvent, &op.mark);

    (void)Flags;
    if (status == CUDA_SUCCESS) {
        status = sim_stream_get_uncaptured(&call, hStream, &stream);
    }

    if (status == CUDA_SUCCESS) {
        sim_queue_post(stream, &op);
    }

    return status;
}

/* Open MPI 4 wants to find these two. No event here can be shared. */
CUresult cuIpcGetEventHandle(CUipcEventHandle *pHandle, CUevent event)
{
    SIM_CALL(cuIpcGetEventHandle);
    event_t *self;
    CUresult status = get_event(&call, event, &self);

    (void)pHandle;
    return status ? status : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuIpcOpenEventHandle(CUevent *phEvent, CUipcEventHandle handle)
{
    SIM_CALL(cuIpcOpenEventHandle);

    (void)phEvent;
    (void)handle;
    return call.status ? call.status : CUDA_ERROR_INVALID_HANDLE;
}

SIM_ALIAS(cuEventRecord_ptsz, cuEventRecord);
SIM_ALIAS(cuStreamWaitEvent_ptsz, cuStreamWaitEvent);
