/* SPDX-License-Identifier: BSD-3-Clause
 * Finishing batches, calling completions, and waking a sleeping caller.
 */
#include "progress.h"
#include "submit.h"

#include <ucs/debug/log_def.h>

#include <limits.h>
#include <sys/eventfd.h>

void cis_ep_queue_note_failure(cis_ep_queue_t *queue, ucs_status_t status,
                               unsigned op_count, uint32_t key_flags)
{
    cis_iface_queue_t *parent = queue->parent;

    cis_traffic_add(&parent->traffic, CIS_STAT_FAILED_OPS, op_count);
    if ((key_flags & CIS_KEY_PEER_ERRORS) && (queue->failure == UCS_OK)) {
        queue->failure = status;
        ucs_list_add_tail(&parent->failed, &queue->failed_link);
    }
}

static void fail_batch(cis_ep_queue_t *queue, const cis_batch_t *batch)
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
    cis_ep_queue_note_failure(queue, status, op_count, batch->key_flags);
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

static void end_flushes(cis_ep_queue_t *queue, const cis_batch_t *batch)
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
static void finish_oldest(cis_ep_queue_t *queue)
{
    cis_iface_queue_t *parent = queue->parent;
    cis_batch_t *batch        = queue->oldest;
    cis_stream_t *stream      = batch->stream;
    bool orphaned             = false;

    for (cis_op_t *op = batch->pins; op != NULL; op = op->next_pin) {
        orphaned |= (op->pin->state & CIS_BINDING_ORPHANED) != 0;
        cis_binding_unpin(op->pin);
    }

    ucs_trace_data("cuda_safe: batch %p ended: %d", batch, batch->result);

    /* The driver reports no error for a copy from a dead process's memory. */
    if (ucs_likely((batch->result == CUDA_SUCCESS) && !orphaned)) {
        count_batch(&parent->traffic, batch);
    } else {
        fail_batch(queue, batch);
    }

    if (batch->has_flush) {
        end_flushes(queue, batch);
    }

    *((parent->done == NULL) ? &parent->done : parent->done_end) = batch->ops;
    parent->done_end = batch->ops_end;

    queue->oldest = batch->next;
    batch->next   = stream->spare;
    stream->spare = batch;
    if (stream->newest == batch) {
        stream->newest = NULL;
    }

    if (!cis_ep_queue_is_active(queue)) {
        ucs_list_del(&queue->active_link);
        queue->polled = false;
    }
}

static void leak_pins(cis_iface_queue_t *parent, cis_batch_t *batch)
{
    batch->pins = NULL;

    if (!parent->warned_of_leak) {
        parent->warned_of_leak = true;
        ucs_warn("cuda_safe: cannot tell that some copies have ended (%s); "
                 "the peer's memory stays mapped until this process exits",
                 (batch->result == CUDA_ERROR_TIMEOUT)
                     ? "UCX_CUDA_IPC_SAFE_DRAIN_TIMEOUT has passed"
                     : cis_driver_error_name(batch->result));
    }
}

void cis_ep_queue_abandon(cis_ep_queue_t *queue)
{
    while (queue->oldest != NULL) {
        queue->oldest->result = CUDA_ERROR_TIMEOUT;
        leak_pins(queue->parent, queue->oldest);
        finish_oldest(queue);
    }
}

static unsigned advance(cis_ep_queue_t *queue, cis_scope_t *scope,
                        unsigned limit)
{
    /* What is submitted now has hardly ended yet, so spare it the query. */
    const cis_batch_t *fresh = queue->open;
    unsigned finished        = 0;

    if (fresh != NULL) {
        cis_ep_queue_submit(queue, scope);
    }

    while ((finished < limit) && (queue->oldest != fresh)) {
        cis_copies_t copies = cis_batch_test(queue->oldest, scope);

        if (copies == CIS_COPIES_RUNNING) {
            break;
        }

        if (ucs_unlikely(copies == CIS_COPIES_UNKNOWN)) {
            leak_pins(queue->parent, queue->oldest);
        }

        finish_oldest(queue);
        ++finished;
    }

    return finished;
}

void cis_ep_queue_advance(cis_ep_queue_t *queue)
{
    cis_scope_t scope = CIS_SCOPE_INIT;

    advance(queue, &scope, UINT_MAX);
    cis_scope_leave(&scope);
}

static void advance_all(cis_iface_queue_t *parent, unsigned limit)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    cis_ep_queue_t *queue, *next;

    ucs_list_for_each_safe (queue, next, &parent->active, active_link) {
        limit -= advance(queue, &scope, limit);
    }

    cis_scope_leave(&scope);

    /* The first queue must not use up the limit every time. */
    if (ucs_unlikely(limit == 0) && !ucs_list_is_empty(&parent->active)) {
        queue =
            ucs_list_extract_head(&parent->active, cis_ep_queue_t, active_link);
        ucs_list_add_tail(&parent->active, &queue->active_link);
    }
}

/* Stops after what is there now, as a completion can add a flush. */
static unsigned complete_done(cis_iface_queue_t *parent)
{
    cis_op_t **end = parent->done_end;
    unsigned count = 0;
    bool was_last  = false;

    while (!was_last && (parent->done != NULL)) {
        cis_op_t *op           = parent->done;
        uct_completion_t *comp = op->comp;
        ucs_status_t status    = op->status;

        was_last     = &op->next == end;
        parent->done = op->next;

        cis_op_put(parent, op);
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

unsigned cis_iface_queue_progress(cis_iface_queue_t *parent)
{
    unsigned count;

    advance_all(parent, parent->config.max_poll);
    count = complete_done(parent);

    while (ucs_unlikely(!ucs_list_is_empty(&parent->failed))) {
        cis_ep_queue_t *queue =
            ucs_list_extract_head(&parent->failed, cis_ep_queue_t, failed_link);

        ucs_list_head_init(&queue->failed_link);
        parent->on_failure(queue, queue->failure);
        ++count;
    }

    return count;
}

static bool has_event_fd(cis_iface_queue_t *parent)
{
    if (parent->event_fd < 0) {
        parent->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    }

    return parent->event_fd >= 0;
}

ucs_status_t cis_iface_queue_event_fd(cis_iface_queue_t *parent, int *fd_p)
{
    if (!has_event_fd(parent)) {
        ucs_error("cuda_safe: cannot create an event descriptor: %m");
        return UCS_ERR_IO_ERROR;
    }

    *fd_p = parent->event_fd;
    return UCS_OK;
}

/* Batches finish in order, so only the oldest one's stream matters. */
static bool arm_queue(cis_ep_queue_t *queue, cis_scope_t *scope)
{
    cis_stream_t *stream = queue->oldest->stream;

    return (queue->oldest->state != CIS_BATCH_UNSTARTED) &&
           (cis_scope_enter(scope, stream->ctx) == CUDA_SUCCESS) &&
           cis_waker_arm(&stream->waker, stream->handle,
                         queue->parent->event_fd);
}

ucs_status_t cis_iface_queue_arm(cis_iface_queue_t *parent)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    cis_ep_queue_t *queue;
    eventfd_t signals;
    bool armed;

    /* The caller may ask for the descriptor only afterwards. */
    if (!has_event_fd(parent)) {
        return UCS_ERR_BUSY;
    }

    parent->armed = false;
    eventfd_read(parent->event_fd, &signals);
    advance_all(parent, UINT_MAX);

    armed = (parent->done == NULL) && ucs_list_is_empty(&parent->failed);
    ucs_list_for_each (queue, &parent->active, active_link) {
        armed = armed && arm_queue(queue, &scope);
    }

    cis_scope_leave(&scope);
    parent->armed = armed;
    return armed ? UCS_OK : UCS_ERR_BUSY;
}
