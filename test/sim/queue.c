/* SPDX-License-Identifier: BSD-3-Clause
 * Decides when posted work runs.
 *
 * Copies run under the lock, on whichever thread gets to them. Callbacks run
 * only on the driver's thread, because a caller may hold locks of its own. */

#include "queue.h"
#include "memory.h"

#include <sched.h>
#include <signal.h>
#include <time.h>

/* Long enough that a caller who forgot to wait sees old data. */
#define BACKGROUND_DELAY_NS 200000

/* The latest to become busy comes first: streams keep no order among them. */
static LIST_HEAD(, sim_stream) busy;

static uint64_t last_order;
static bool hold_imported, hold_others;
static uint64_t fault_countdown;
static CUresult fault_error;

static pthread_t worker;
static pthread_cond_t worker_wanted;
static bool worker_started, worker_idle;
static _Thread_local bool on_worker;

static sim_op_t *op_at(const sim_stream_t *stream, uint64_t position)
{
    return &stream->ring[position & (stream->capacity - 1)];
}

static sim_op_t *head_of(const sim_stream_t *stream)
{
    return op_at(stream, stream->done);
}

static bool is_copy(const sim_op_t *op)
{
    return op->kind <= SIM_OP_FILL;
}

static bool is_callback(const sim_op_t *op)
{
    return op->kind >= SIM_OP_HOST_FUNC;
}

static bool is_spin(const sim_op_t *op)
{
    return op->kind == SIM_OP_SPIN;
}

uint64_t sim_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return ((uint64_t)now.tv_sec * 1000000000) + (uint64_t)now.tv_nsec;
}

static bool is_reached(sim_mark_t mark)
{
    return (mark.stream == NULL) || (mark.stream->done >= mark.position);
}

/* Whether any thread may run it now. */
static bool is_ready(const sim_op_t *op)
{
    if (op->by_kernel && sim.kernel_running && (sim.sticky == CUDA_SUCCESS)) {
        return false;
    }

    if (is_copy(op)) {
        return op->synchronous || (sim.sticky != CUDA_SUCCESS) ||
               !((op->route == CUDASIM_BYTES_IMPORTED) ? hold_imported
                                                       : hold_others);
    }

    if (is_spin(op)) {
        return (sim.sticky != CUDA_SUCCESS) || (sim_now() >= op->size) ||
               __atomic_load_n((const uint32_t *)op->src, __ATOMIC_ACQUIRE);
    }

    return !is_callback(op) && is_reached(op->mark);
}

static bool runs_in_background(void)
{
    return !sim.settings.stepped || (sim.sticky != CUDA_SUCCESS);
}

/* Called whenever a stream has a new first operation. */
static void notify_worker(const sim_op_t *head)
{
    if (is_callback(head) || is_spin(head) ||
        (worker_idle && runs_in_background())) {
        worker_idle = false;
        pthread_cond_signal(&worker_wanted);
    }
}

void sim_queue_poke(void)
{
    if (sim.phase == SIM_RUNNING) {
        pthread_cond_signal(&worker_wanted);
    }

    sim_wake();
}

/* Takes the first operation off. That may free the stream. */
static void retire(sim_stream_t *stream)
{
    sim_op_t op = *head_of(stream);

    sim.counters[CUDASIM_PENDING_COPIES] -= is_copy(&op);
    sim.counters[CUDASIM_PENDING_CALLBACKS] -= is_callback(&op);
    sim.spins -= is_spin(&op);
    if (++stream->done == stream->posted) {
        LIST_REMOVE(stream, busy_link);
        sim_stream_put(stream);
    } else {
        notify_worker(head_of(stream));
    }

    if (op.kind == SIM_OP_WAIT) {
        sim_stream_put(op.mark.stream);
    } else if (op.kind == SIM_OP_FREE) {
        sim_region_remove(op.arg, "cuMemFreeAsync");
    }

    sim_wake();
}

static void run_head(sim_stream_t *stream)
{
    const sim_op_t *op = head_of(stream);

    if (is_copy(op) && (sim.sticky == CUDA_SUCCESS)) {
        bool counts = !op->synchronous && (fault_countdown > 0);

        fault_countdown -= counts;
        sim.sticky =
            (counts && (fault_countdown == 0)) ? fault_error : sim_copy_run(op);

        if (sim.sticky != CUDA_SUCCESS) {
            sim_queue_poke();
        }
    } else if ((op->kind == SIM_OP_STORE) && (sim.sticky == CUDA_SUCCESS)) {
        __atomic_store_n((uint32_t *)op->dst, (uint32_t)op->src,
                         __ATOMIC_RELEASE);
    }

    retire(stream);
}

/* Runs what is ready up to the mark, in the streams it waits for too. */
static void advance(sim_mark_t mark)
{
    while (!is_reached(mark)) {
        sim_stream_t *stream = mark.stream;

        while (!is_reached(head_of(stream)->mark)) {
            stream = head_of(stream)->mark.stream;
        }

        if (!is_ready(head_of(stream))) {
            return;
        }

        run_head(stream);
    }
}

static sim_stream_t *find_busy(bool (*wanted)(const sim_op_t *head))
{
    sim_stream_t *stream = LIST_FIRST(&busy);

    while ((stream != NULL) && !wanted(head_of(stream))) {
        stream = LIST_NEXT(stream, busy_link);
    }

    return stream;
}

static void run_all(bool (*wanted)(const sim_op_t *head))
{
    sim_stream_t *stream;

    while ((stream = find_busy(wanted)) != NULL) {
        run_head(stream);
    }
}

/* Waits and frees take no time of their own. */
static bool is_ready_bookkeeping(const sim_op_t *op)
{
    return !is_copy(op) && is_ready(op);
}

static void run_callback(sim_stream_t *stream)
{
    sim_op_t op       = *head_of(stream);
    CUstream handle   = (CUstream)stream->handle;
    uint64_t position = stream->done;
    CUresult status   = sim.sticky;

    stream->refs++;
    sim_unlock();
    if (op.kind == SIM_OP_CALLBACK) {
        op.callback(handle, status, op.arg);
    } else if (status == CUDA_SUCCESS) {
        op.host_func(op.arg);
    }

    sim_lock();
    if (stream->done == position) { /* Or its context has dropped it */
        retire(stream);
    }

    sim_stream_put(stream);
}

static void doze(void)
{
    struct timespec until;

    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_nsec += BACKGROUND_DELAY_NS;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    /* NOLINTNEXTLINE(*-spuriously-wake-up-functions,cert-con*): harmless */
    pthread_cond_timedwait(&worker_wanted, &sim.lock, &until);
}

static void *work(void *unused)
{
    on_worker = true;
    sim_lock();
    worker_started = true;
    sim_wake();
    while (sim.phase == SIM_RUNNING) {
        sim_stream_t *stream = find_busy(is_callback);

        if (stream != NULL) {
            run_callback(stream);
        } else if (runs_in_background() && (find_busy(is_ready) != NULL)) {
            doze();
            if (runs_in_background()) {
                run_all(is_ready);
            }
        } else if (find_busy(is_spin) != NULL) {
            doze();
            run_all(is_ready_bookkeeping);
        } else {
            worker_idle = true;
            pthread_cond_wait(&worker_wanted, &sim.lock);
            worker_idle = false;
        }
    }

    sim_unlock();
    return unused;
}

void sim_queue_start(void)
{
    pthread_condattr_t attr;
    sigset_t all, saved;

    pthread_condattr_init(&attr);
    pthread_condattr_setclock(&attr, CLOCK_MONOTONIC);
    pthread_cond_init(&worker_wanted, &attr);
    pthread_condattr_destroy(&attr);

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    if (pthread_create(&worker, NULL, work, NULL) != 0) {
        sim_fatal("cannot start the driver's thread");
    }

    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    pthread_setname_np(worker, "cudasim");

    /* Or its start could compete for the lock in a stepped measurement. */
    while (!worker_started) {
        pthread_cond_wait(&sim.changed, &sim.lock);
    }
}

void sim_queue_stop(void)
{
    sim_queue_drop(NULL);
    pthread_cond_signal(&worker_wanted);
    if (!on_worker) {
        sim_unlock();
        pthread_join(worker, NULL);
        sim_lock();
    }
}

bool sim_queue_in_callback(void)
{
    return on_worker;
}

static void grow(sim_stream_t *stream)
{
    uint64_t capacity = stream->capacity ? (2 * stream->capacity) : 64;
    sim_op_t *ring    = sim_calloc(capacity, sizeof(*ring));

    for (uint64_t i = stream->done; i < stream->posted; i++) {
        ring[i & (capacity - 1)] = *op_at(stream, i);
    }

    free(stream->ring);
    stream->ring     = ring;
    stream->capacity = capacity;
}

static void append(sim_stream_t *stream, const sim_op_t *op)
{
    sim_op_t *slot;

    if (stream->posted - stream->done == stream->capacity) {
        grow(stream);
    }

    slot        = op_at(stream, stream->posted);
    *slot       = *op;
    slot->order = ++last_order;
    if (op->mark.stream != NULL) {
        op->mark.stream->refs++;
    }

    sim.counters[CUDASIM_PENDING_COPIES] += is_copy(op);
    sim.counters[CUDASIM_PENDING_CALLBACKS] += is_callback(op);
    sim.spins += is_spin(op);
    if (stream->posted++ == stream->done) {
        stream->refs++;
        LIST_INSERT_HEAD(&busy, stream, busy_link);
        notify_worker(slot);
    }
}

static void wait_for(sim_stream_t *stream, sim_stream_t *other)
{
    if ((other != NULL) && (other->done < other->posted)) {
        append(stream, &(sim_op_t){.kind = SIM_OP_WAIT,
                                   .mark = {other, other->posted}});
    }
}

sim_mark_t sim_queue_end(sim_stream_t *stream)
{
    sim_stream_t *legacy = stream->ctx->legacy_stream;
    sim_stream_t *other;

    if (stream->blocking) {
        wait_for(stream, legacy);
    } else if (stream == legacy) {
        for (other = LIST_FIRST(&busy); other;
             other = LIST_NEXT(other, busy_link)) {
            if (other->blocking && (other->ctx == stream->ctx)) {
                wait_for(stream, other);
            }
        }
    }

    return (sim_mark_t){stream, stream->posted};
}

void sim_queue_post(sim_stream_t *stream, const sim_op_t *op)
{
    sim_queue_end(stream);
    append(stream, op);
    if (!is_copy(op)) {
        run_all(is_ready_bookkeeping);
    }
}

CUresult sim_queue_query(sim_mark_t mark)
{
    if (!is_reached(mark) && (sim.settings.queries > 0) &&
        (++mark.stream->queries >= sim.settings.queries)) {
        mark.stream->queries = 0;
        advance(mark);

        /* It waits for a callback or a release, which need the processor. */
        if (!is_reached(mark) && !sim.settings.stepped) {
            sim_unlock();
            sched_yield();
            sim_lock();
            return CUDA_ERROR_NOT_READY;
        }
    }

    if (sim.sticky != CUDA_SUCCESS) {
        return sim.sticky;
    }

    return is_reached(mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult sim_queue_wait(const sim_call_t *call, sim_mark_t mark)
{
    CUresult status = CUDA_SUCCESS;
    const sim_context_t *ctx;
    uint64_t ctx_id;

    if (is_reached(mark)) {
        return CUDA_SUCCESS;
    }

    ctx    = mark.stream->ctx;
    ctx_id = ctx->id;
    mark.stream->refs++;
    while ((status == CUDA_SUCCESS) && !is_reached(mark)) {
        advance(mark);
        status = sim.sticky;
        if ((status == CUDA_SUCCESS) && !is_reached(mark)) {
            status = sim_wait(call);
        }
    }

    sim_stream_put(mark.stream);
    return (!status && (ctx->id != ctx_id)) ? CUDA_ERROR_CONTEXT_IS_DESTROYED
                                            : status;
}

/* The stream whose first operation is the oldest. NULL filters match all. */
static sim_stream_t *find_oldest(const sim_context_t *ctx,
                                 bool (*wanted)(const sim_op_t *head))
{
    sim_stream_t *oldest = NULL;
    sim_stream_t *stream;

    for (stream = LIST_FIRST(&busy); stream;
         stream = LIST_NEXT(stream, busy_link)) {
        if ((!ctx || (stream->ctx == ctx)) &&
            (!wanted || wanted(head_of(stream))) &&
            (!oldest || (head_of(stream)->order < head_of(oldest)->order))) {
            oldest = stream;
        }
    }

    return oldest;
}

CUresult sim_queue_wait_context(const sim_call_t *call,
                                const sim_context_t *ctx)
{
    CUresult status = CUDA_SUCCESS;
    uint64_t order  = last_order;
    sim_stream_t *stream;

    while ((status == CUDA_SUCCESS) && (stream = find_oldest(ctx, NULL)) &&
           (head_of(stream)->order <= order)) {
        status = sim_queue_wait(call, (sim_mark_t){stream, stream->posted});
    }

    return status;
}

static bool is_ready_synchronous(const sim_op_t *op)
{
    return is_ready(op) && (op->synchronous || !is_copy(op));
}

void sim_queue_finish_synchronous(void)
{
    run_all(is_ready_synchronous);
}

void sim_queue_drop(const sim_context_t *ctx)
{
    sim_stream_t *stream;

    /* Oldest first, or a free could overtake a copy that it was waiting for. */
    while ((stream = find_oldest(ctx, NULL)) != NULL) {
        retire(stream);
    }
}

bool sim_queue_doom(CUdeviceptr base, size_t size)
{
    sim_range_t range = {base, size};
    bool found        = false;
    sim_stream_t *stream;

    for (stream = LIST_FIRST(&busy); stream;
         stream = LIST_NEXT(stream, busy_link)) {
        for (uint64_t i = stream->done; i < stream->posted; i++) {
            sim_op_t *op    = op_at(stream, i);
            sim_range_t dst = {op->dst, op->size}, src = {op->src, op->size};

            if (is_copy(op) && !op->doomed &&
                (!sim_range_compare(&range, &dst) ||
                 ((op->kind == SIM_OP_COPY) &&
                  !sim_range_compare(&range, &src)))) {
                op->doomed = found = true;
            }
        }
    }

    return found;
}

void sim_queue_hold(bool imported, bool others)
{
    hold_imported = imported;
    hold_others   = others;
    sim_queue_poke();
}

void sim_queue_fault(uint64_t nth, CUresult error)
{
    fault_countdown = nth;
    fault_error     = error;
    if ((nth == 0) && (sim.sticky == CUDA_SUCCESS)) {
        sim.sticky = error;
        run_all(is_ready);
        sim_queue_poke();
    }
}

uint64_t sim_queue_step(uint64_t count)
{
    sim_stream_t *stream;
    uint64_t ran = 0;

    run_all(is_ready_bookkeeping);
    while ((ran < count) && (stream = find_oldest(NULL, is_copy))) {
        run_head(stream);
        run_all(is_ready_bookkeeping);
        ran++;
    }

    return ran;
}
