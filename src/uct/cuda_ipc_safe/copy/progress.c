/* SPDX-License-Identifier: BSD-3-Clause
 * Finishing batches, calling completions, and waking a sleeping caller.
 */
#include "copy/queue.h"
#include "base/wire.h"

#include <ucs/debug/log_def.h>

#include <limits.h>
#include <sys/eventfd.h>

void cis_queue_note_failure(cis_queue_t *queue, ucs_status_t status,
                            unsigned op_count, uint32_t key_flags)
{
    cis_engine_t *engine = queue->engine;

    cis_traffic_add(&engine->traffic, CIS_STAT_FAILED_OPS, op_count);
    if ((key_flags & CIS_KEY_PEER_ERRORS) && (queue->failure == UCS_OK)) {
        queue->failure = status;
        ucs_list_add_tail(&engine->failed, &queue->failed_link);
    }
}

static __attribute__((cold)) void fail_batch(cis_queue_t *queue,
                                             const cis_batch_t *batch)
{
    unsigned op_count   = batch->op_count[CIS_PUT] + batch->op_count[CIS_GET];
    bool tell_flush     = (queue->flushes > 0) || queue->polled;
    ucs_status_t status = UCS_ERR_IO_ERROR;

    if (batch->result == CUDA_SUCCESS) {
        status = UCS_ERR_UNREACHABLE;
    } else if (batch->result == CUDA_ERROR_TIMEOUT) {
        status = UCS_ERR_TIMED_OUT;
    }

    for (cis_op_t *op = batch->ops; op != NULL; op = op->next) {
        op->status = status;
        tell_flush |= op->comp == NULL;
    }

    if (tell_flush) {
        queue->error = status;
    }

    ucs_diag("cuda_safe: %u operation(s) failed: %s", op_count,
             (batch->result == CUDA_SUCCESS)
                 ? "the memory's owner is gone"
                 : cis_driver_error_name(batch->result));
    cis_queue_note_failure(queue, status, op_count, batch->key_flags);
}

static void count_batch(cis_traffic_t *traffic, const cis_batch_t *batch)
{
    if (batch->bytes[CIS_PUT] != 0) {
        cis_traffic_add(traffic, CIS_STAT_PUT_OPS, batch->op_count[CIS_PUT]);
        cis_traffic_add(traffic, CIS_STAT_PUT_BYTES, batch->bytes[CIS_PUT]);
    }

    if (batch->bytes[CIS_GET] != 0) {
        cis_traffic_add(traffic, CIS_STAT_GET_OPS, batch->op_count[CIS_GET]);
        cis_traffic_add(traffic, CIS_STAT_GET_BYTES, batch->bytes[CIS_GET]);
    }
}

static void end_flushes(cis_queue_t *queue, const cis_batch_t *batch)
{
    for (cis_op_t *op = batch->ops; op != NULL; op = op->next) {
        if (op->is_flush) {
            op->status = queue->error;
            --queue->flushes;
        }
    }

    if ((queue->flushes == 0) && !queue->polled) {
        queue->error = UCS_OK;
    }
}

/* Unpins before any completion runs: a completion tells the peer that it may
 * free, and the free then need not wait for us. */
static inline __attribute__((always_inline)) void
finish_oldest(cis_queue_t *queue)
{
    cis_engine_t *engine = queue->engine;
    cis_batch_t *batch   = queue->oldest;
    cis_lane_t *lane     = batch->lane;
    bool orphaned        = false;

    for (cis_op_t *op = batch->pins; op != NULL; op = op->next_pin) {
        orphaned |= cis_lease_is_orphaned(op->pin);
        cis_lease_unpin(op->pin);
    }

    /* The driver reports no error for a copy from a dead process's memory. */
    if (ucs_likely((batch->result == CUDA_SUCCESS) && !orphaned)) {
        count_batch(&engine->traffic, batch);
    } else {
        fail_batch(queue, batch);
    }

    if (batch->has_flush) {
        end_flushes(queue, batch);
    }

    *((engine->done == NULL) ? &engine->done : engine->done_end) = batch->ops;
    engine->done_end = batch->ops_end;

    queue->oldest = batch->next;
    batch->next   = lane->spare;
    lane->spare   = batch;
    if (lane->newest == batch) {
        lane->newest = NULL;
    }

    if (!cis_queue_is_active(queue)) {
        ucs_list_del(&queue->active_link);
        queue->polled = false;
    }
}

static __attribute__((cold)) void leak_pins(cis_engine_t *engine,
                                            cis_batch_t *batch)
{
    batch->pins = NULL;

    if (!engine->warned_of_leak) {
        engine->warned_of_leak = true;
        ucs_warn("cuda_safe: cannot tell that some copies have ended (%s); "
                 "the peer's memory stays mapped until this process exits",
                 (batch->result == CUDA_ERROR_TIMEOUT)
                     ? "UCX_CUDA_IPC_SAFE_DRAIN_TIMEOUT has passed"
                     : cis_driver_error_name(batch->result));
    }
}

void cis_queue_abandon(cis_queue_t *queue)
{
    while (queue->oldest != NULL) {
        queue->oldest->result = CUDA_ERROR_TIMEOUT;
        leak_pins(queue->engine, queue->oldest);
        finish_oldest(queue);
    }
}

static inline __attribute__((always_inline)) unsigned
advance(cis_queue_t *queue, cis_scope_t *scope, unsigned limit)
{
    /* What is submitted now has hardly ended yet, so spare it the query. */
    const cis_batch_t *fresh = queue->open;
    unsigned finished        = 0;

    if (fresh != NULL) {
        cis_queue_submit(queue, scope);
    }

    while ((finished < limit) && (queue->oldest != fresh)) {
        cis_copies_t copies = cis_batch_test(queue->oldest, scope);

        if (copies == CIS_COPIES_RUNNING) {
            break;
        }

        if (ucs_unlikely(copies == CIS_COPIES_UNKNOWN)) {
            leak_pins(queue->engine, queue->oldest);
        }

        finish_oldest(queue);
        ++finished;
    }

    return finished;
}

void cis_queue_advance(cis_queue_t *queue)
{
    cis_scope_t scope = CIS_SCOPE_INIT;

    advance(queue, &scope, UINT_MAX);
    cis_scope_leave(&scope);
}

static void advance_all(cis_engine_t *engine, unsigned limit)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    cis_queue_t *queue, *next;

    ucs_list_for_each_safe (queue, next, &engine->active, active_link) {
        limit -= advance(queue, &scope, limit);
    }

    cis_scope_leave(&scope);

    /* The first queue must not use up the limit every time. */
    if (ucs_unlikely(limit == 0) && !ucs_list_is_empty(&engine->active)) {
        queue =
            ucs_list_extract_head(&engine->active, cis_queue_t, active_link);
        ucs_list_add_tail(&engine->active, &queue->active_link);
    }
}

/* Stops after what is there now, as a completion can add a flush. */
static unsigned complete_done(cis_engine_t *engine)
{
    cis_op_t **end = engine->done_end;
    unsigned count = 0;
    bool was_last  = false;

    while (!was_last && (engine->done != NULL)) {
        cis_op_t *op           = engine->done;
        uct_completion_t *comp = op->comp;
        ucs_status_t status    = op->status;

        was_last     = &op->next == end;
        engine->done = op->next;

        cis_op_put(engine, op);
        ++count;
        if (comp != NULL) {
            uct_completion_update_status(comp, status);
            if (--comp->count == 0) {
                comp->func(comp);
            }
        }
    }

    return count;
}

unsigned cis_engine_progress(cis_engine_t *engine)
{
    unsigned count;

    advance_all(engine, engine->config.max_poll);
    count = complete_done(engine);

    while (ucs_unlikely(!ucs_list_is_empty(&engine->failed))) {
        cis_queue_t *queue =
            ucs_list_extract_head(&engine->failed, cis_queue_t, failed_link);

        ucs_list_head_init(&queue->failed_link);
        engine->on_failure(queue, queue->failure);
        ++count;
    }

    return count;
}

static bool has_event_fd(cis_engine_t *engine)
{
    if (engine->event_fd < 0) {
        engine->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    }

    return engine->event_fd >= 0;
}

ucs_status_t cis_engine_event_fd(cis_engine_t *engine, int *fd_p)
{
    if (!has_event_fd(engine)) {
        ucs_error("cuda_safe: cannot create an event descriptor: %m");
        return UCS_ERR_IO_ERROR;
    }

    *fd_p = engine->event_fd;
    return UCS_OK;
}

/* Batches finish in order, so only the oldest one's stream matters. */
static bool arm_queue(cis_queue_t *queue, cis_scope_t *scope)
{
    cis_lane_t *lane = queue->oldest->lane;

    return (queue->oldest->state != CIS_BATCH_UNSTARTED) &&
           (cis_scope_enter(scope, lane->ctx) == CUDA_SUCCESS) &&
           cis_waker_arm(&lane->waker, lane->stream, queue->engine->event_fd);
}

ucs_status_t cis_engine_arm(cis_engine_t *engine)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    cis_queue_t *queue;
    eventfd_t signals;
    bool armed;

    /* The caller may ask for the descriptor only afterwards. */
    if (!has_event_fd(engine)) {
        return UCS_ERR_BUSY;
    }

    engine->armed = false;
    eventfd_read(engine->event_fd, &signals);
    advance_all(engine, UINT_MAX);

    armed = (engine->done == NULL) && ucs_list_is_empty(&engine->failed);
    ucs_list_for_each (queue, &engine->active, active_link) {
        armed = armed && arm_queue(queue, &scope);
    }

    cis_scope_leave(&scope);
    engine->armed = armed;
    return armed ? UCS_OK : UCS_ERR_BUSY;
}
