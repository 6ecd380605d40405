/* SPDX-License-Identifier: BSD-3-Clause
 * Finishing batches: unpinning, and deciding each operation's outcome.
 */
#include "finish.h"

#include <ucs/debug/log_def.h>

static void finish_op(cis_iface_queue_t *iface, cis_op_t *op)
{
    cis_ep_queue_t *ep = op->ep;
    bool is_put        = op->kind == CIS_PUT;

    if (op->kind == CIS_FLUSH) {
        op->status = ep->error;
        if ((--ep->flushes == 0) && !ep->polled) {
            ep->error = UCS_OK;
        }
    } else if (op->status == UCS_OK) {
        cis_traffic_add(&iface->traffic,
                        is_put ? CIS_STAT_PUT_OPS : CIS_STAT_GET_OPS,
                        op->is_first);
        cis_traffic_add(&iface->traffic,
                        is_put ? CIS_STAT_PUT_BYTES : CIS_STAT_GET_BYTES,
                        op->length);
        cis_count(&ep->tally.bytes[is_put], op->length);
    } else {
        cis_op_note_failure(op);
        if ((op->comp == NULL) || (ep->flushes > 0) || ep->polled) {
            ep->error = op->status;
        }
    }

    --ep->outstanding;
    ep->polled &= !cis_ep_queue_is_idle(ep);
    cis_op_done(iface, op);
}

void cis_op_finish_unstarted(cis_op_t *op, ucs_status_t status)
{
    op->status = status;
    ++op->ep->outstanding;
    finish_op(op->ep->queue->iface, op);
}

static void warn_of_leak(cis_iface_queue_t *iface, const char *why)
{
    if (!iface->warned_of_leak) {
        iface->warned_of_leak = true;
        ucs_warn("cuda_safe: cannot tell that some copies have ended (%s); "
                 "the peer's memory stays mapped until this process exits",
                 why);
    }
}

/* Of a copy that has ended. The driver reports no error for one that met freed
 * or dead memory. */
static ucs_status_t outcome(const cis_op_t *op, CUresult result,
                            cis_memo_t *memo)
{
    if (result != CUDA_SUCCESS) {
        return UCS_ERR_IO_ERROR;
    }

    return cis_op_is_spoilt(op, cis_op_validity(op, memo))
               ? cis_status_of(op->pin->words)
               : op->status;
}

/* Unpins before any completion runs: a completion tells the peer that it may
 * free, and the free then need not wait for us. */
static void finish_oldest(cis_peer_queue_t *queue, bool unpin)
{
    cis_iface_queue_t *iface = queue->iface;
    cis_batch_t *batch       = queue->oldest;
    cis_stream_t *stream     = batch->stream;
    cis_memo_t memo          = {.pin = NULL};
    unsigned failed          = 0;

    ucs_trace_data("cuda_safe: batch %p ended: %d", batch, batch->result);
    for (cis_op_t *op = batch->ops, *next; op != NULL; op = next) {
        next = op->next;
        if (op->pin != NULL) {
            op->status = outcome(op, batch->result, &memo);
            if (unpin) {
                cis_mapping_unpin(op->pin);
            } else {
                cis_mapping_count_lasting(op->pin, 1);
            }
        }

        failed += op->status != UCS_OK;
        finish_op(iface, op);
    }

    if (failed > 0) {
        ucs_diag("cuda_safe: %u operation(s) failed: %s", failed,
                 (batch->result == CUDA_SUCCESS)
                     ? "the memory's owner is gone, or has taken it back"
                     : cis_driver_error_name(batch->result));
    }

    if (batch->has_launch) {
        cis_kernel_note_end(&iface->movers.kernel,
                            batch->last_seen - batch->first_seen);
    }

    queue->oldest = batch->next;
    batch->next   = stream->spare;
    stream->spare = batch;
    if (stream->newest == batch) {
        stream->newest = NULL;
    }

    if (iface->gate == batch) {
        iface->gate = NULL;
    }

    if (!cis_peer_queue_is_active(queue)) {
        ucs_list_del(&queue->active_link);
        cis_list_leave(&queue->unfenced_link);
        cis_list_leave(&queue->fenced_link);
    }
}

/* Notes which copies have lost their memory, before their batch is tested.
 * Returns whether any has, or is about to. */
static bool note_losses(cis_peer_queue_t *queue)
{
    cis_memo_t memo = {.pin = NULL};
    bool any        = false;

    for (cis_batch_t *batch = queue->oldest; batch != NULL;
         batch              = batch->next) {
        for (cis_op_t *op = batch->ops; op != NULL; op = op->next) {
            cis_validity_t validity =
                (op->pin == NULL) ? CIS_VALID : cis_op_validity(op, &memo);

            op->was_lost = validity >= CIS_FREED;
            any |= validity != CIS_VALID;
        }
    }

    return any;
}

static bool all_were_lost(const cis_batch_t *batch)
{
    for (const cis_op_t *op = batch->ops; op != NULL; op = op->next) {
        if ((op->pin != NULL) && !op->was_lost) {
            return false;
        }
    }

    return true;
}

/* The oldest batch was seen running. A put that is that late has not arrived
 * before its memory went. That batch itself may have been running for another
 * copy's sake, though. */
static void fail_late_copies(cis_peer_queue_t *queue)
{
    cis_batch_t *oldest = queue->oldest;

    for (cis_batch_t *batch   = all_were_lost(oldest) ? oldest : oldest->next;
         batch != NULL; batch = batch->next) {
        for (cis_op_t *op = batch->ops; op != NULL; op = op->next) {
            if ((batch->stream == oldest->stream) && op->was_lost) {
                op->status = cis_status_of(op->pin->words);
            }
        }
    }
}

/* Only time between two sightings counts, so an application that is slow to
 * call progress does not make a launch late. */
static void note_running(cis_batch_t *batch)
{
    batch->last_seen = cis_now();
    if (batch->first_seen == 0) {
        batch->first_seen = batch->last_seen;
    }
}

/* A REVOKE can be late, so a batch that is seen running gets this much of a
 * look without one. */
static bool starts_invalid(const cis_batch_t *batch)
{
    const cis_op_t *op = batch->ops;

    return (op != NULL) && (op->pin != NULL) &&
           (cis_mapping_validity(op->pin, op->registration) != CIS_VALID);
}

unsigned cis_peer_queue_finish(cis_peer_queue_t *queue, cis_scope_t *scope,
                               unsigned limit, const cis_batch_t *stop)
{
    unsigned finished = 0;

    if (ucs_unlikely(queue->is_doubtful)) {
        queue->is_doubtful = note_losses(queue);
    }

    for (; (finished < limit) && (queue->oldest != stop); ++finished) {
        cis_copies_t copies = cis_batch_test(queue->oldest, scope);

        if ((copies == CIS_COPIES_RUNNING) && !queue->is_doubtful &&
            (starts_invalid(queue->oldest) || starts_invalid(queue->newest))) {
            queue->is_doubtful = note_losses(queue);
            copies             = cis_batch_test(queue->oldest, scope);
        }
        if ((copies == CIS_COPIES_RUNNING) && queue->oldest->has_launch) {
            note_running(queue->oldest);
        }

        if ((copies == CIS_COPIES_RUNNING) && queue->is_doubtful) {
            fail_late_copies(queue);
        }

        if ((copies == CIS_COPIES_RUNNING) || (copies == CIS_COPIES_NOT_OURS)) {
            break;
        }

        if (copies == CIS_COPIES_UNKNOWN) {
            warn_of_leak(queue->iface,
                         cis_driver_error_name(queue->oldest->result));
        }

        finish_oldest(queue, copies == CIS_COPIES_ENDED);
    }

    return finished;
}

void cis_ep_queue_abandon(cis_ep_queue_t *ep)
{
    cis_iface_queue_t *iface = ep->queue->iface;

    warn_of_leak(iface, "UCX_CUDA_IPC_SAFE_DRAIN_TIMEOUT has passed");
    for (cis_batch_t *batch = ep->queue->oldest; batch != NULL;
         batch              = batch->next) {
        batch->ops_end = &batch->ops;
        while (*batch->ops_end != NULL) {
            cis_op_t *op = *batch->ops_end;

            if (op->ep == ep) {
                *batch->ops_end = op->next;
                op->status      = UCS_ERR_TIMED_OUT;
                if (op->pin != NULL) {
                    cis_mapping_count_lasting(op->pin, 1);
                }
                finish_op(iface, op);
            } else {
                batch->ops_end = &op->next;
            }
        }
    }
}

void cis_peer_queue_discard(cis_peer_queue_t *queue)
{
    while (queue->oldest != NULL) {
        finish_oldest(queue, false);
    }
}
