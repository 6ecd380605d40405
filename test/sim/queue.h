/* SPDX-License-Identifier: BSD-3-Clause
 * Streams, and the work that waits in them. */

#ifndef CUDASIM_QUEUE_H
#define CUDASIM_QUEUE_H

#include "sim.h"

/* A place in a stream. It holds a reference, unless `stream` is NULL. */
typedef struct {
    sim_stream_t *stream;
    uint64_t position; /* Reached once this many operations are done */
} sim_mark_t;

typedef enum {
    SIM_OP_COPY,
    SIM_OP_FILL, /* A copy whose `src` is a byte */
    SIM_OP_WAIT,
    SIM_OP_FREE,
    SIM_OP_STORE, /* Writes `src` to the word at `dst` */
    SIM_OP_SPIN,  /* Until the word at `src` is set, or sim_now() is `size` */
    SIM_OP_HOST_FUNC,
    SIM_OP_CALLBACK
} sim_op_kind_t;

typedef struct {
    sim_op_kind_t kind;
    cudasim_counter_t route; /* Where its bytes are counted */
    bool synchronous;        /* Posted without a stream, so never held */
    bool doomed;             /* Its memory has gone; it will fault */
    bool by_kernel;          /* The module's, which needs a free SM */
    bool read_dropped, write_dropped; /* By a broken link */
    uint64_t order;                   /* Among all streams */
    CUdeviceptr dst, src;
    size_t size;
    sim_mark_t mark;
    CUhostFn host_func;
    CUstreamCallback callback;
    void *arg; /* For those two, or the region to free */
} sim_op_t;

struct sim_stream {
    uintptr_t handle; /* 0 for a legacy stream, or once it is destroyed */
    size_t refs;      /* The handle or context, marks, and being busy */
    sim_context_t *ctx;
    bool blocking; /* Ordered against the legacy stream */
    sim_op_t *ring;
    uint64_t capacity, done, posted;
    uint64_t queries; /* Since one of them last ran work */
    CUstreamCaptureStatus capture;
    CUstreamCaptureMode capture_mode;
    pthread_t capture_thread;
    LIST_ENTRY(sim_stream) busy_link;
    LIST_ENTRY(sim_stream) capture_link;
};

/* ---- queue.c ---- */

/* Monotonic nanoseconds. */
uint64_t sim_now(void);

void sim_queue_start(void);

/* Drops all work and ends the driver's thread. Drops the lock meanwhile. */
void sim_queue_stop(void);

bool sim_queue_in_callback(void);

/* Has the driver's thread look at the queues again. */
void sim_queue_poke(void);

/* Queues a copy of `op`, behind whatever the legacy stream's rules demand. */
void sim_queue_post(sim_stream_t *stream, const sim_op_t *op);

/* Whether the mark is reached: success, NOT_READY or the sticky error. */
CUresult sim_queue_query(sim_mark_t mark);

/* These drop the lock while they wait. */
CUresult sim_queue_wait(const sim_call_t *call, sim_mark_t mark);
CUresult sim_queue_wait_context(const sim_call_t *call,
                                const sim_context_t *ctx);

/* Orders the end of a stream against the legacy stream, and returns it. The
 * mark has no reference of its own. */
sim_mark_t sim_queue_end(sim_stream_t *stream);

/* Runs the copies that were posted without a stream, which their caller may
 * take for finished. */
void sim_queue_finish_synchronous(void);

/* Drops the work of a context, or of all if it is NULL, without running it. */
void sim_queue_drop(const sim_context_t *ctx);

/* Makes pending copies that touch the range fault; says if there were any. */
bool sim_queue_doom(CUdeviceptr base, size_t size);

void sim_queue_hold(bool imported, bool others);
void sim_queue_fault(uint64_t nth, CUresult error);
uint64_t sim_queue_step(uint64_t count);

/* ---- stream.c ---- */

/* Each passes on the status of the call, if that is an error. The first is for
 * posting: the caller drops its work if the stream is capturing. The second
 * invalidates a capture. */
CUresult sim_stream_get(const sim_call_t *call, CUstream handle,
                        sim_stream_t **stream_p);
CUresult sim_stream_get_uncaptured(const sim_call_t *call, CUstream handle,
                                   sim_stream_t **stream_p);

/* Any stream but the legacy one, whatever its capture. */
CUresult sim_stream_get_created(const sim_call_t *call, CUstream handle,
                                sim_stream_t **stream_p);

void sim_stream_put(sim_stream_t *stream);
void sim_streams_destroy(sim_context_t *ctx);

static inline bool sim_stream_is_legacy(CUstream handle)
{
    /* The per-thread stream is given no queue of its own. */
    return (handle == NULL) || (handle == CU_STREAM_LEGACY) ||
           (handle == CU_STREAM_PER_THREAD);
}

/* ---- event.c ---- */

void sim_events_destroy(const sim_context_t *ctx);

/* ---- capture.c ----
 * Each check invalidates the captures that the operation would disturb. */

CUresult sim_capture_check_unsafe(void);
CUresult sim_capture_check_context(const sim_context_t *ctx);
CUresult sim_capture_check_legacy(const sim_context_t *ctx);
void sim_capture_abandon(sim_stream_t *stream);

/* ---- batch.c ---- */

/* Queues unordered copies, of which a bad one faults only when it runs. */
void sim_batch_post_for_kernel(const sim_call_t *call, sim_stream_t *stream,
                               const CUdeviceptr *dsts, const CUdeviceptr *srcs,
                               const size_t *sizes, size_t count);

/* ---- module_kernel.c ---- */

CUresult sim_launch_module_kernel(const sim_call_t *call, sim_stream_t *stream,
                                  unsigned threads, void *const *extra);
void sim_run_module_kernel(char *dst, const char *src, size_t size);

/* ---- copy.c ---- */

/* Checks the memory of a copy or fill for `stream`, and sets its route. */
CUresult sim_copy_check(const sim_call_t *call, const sim_stream_t *stream,
                        sim_op_t *op);

/* Moves the bytes of a copy or fill. An error is a GPU fault. */
CUresult sim_copy_run(const sim_op_t *op);

#endif
