/* SPDX-License-Identifier: BSD-3-Clause
 * Opening a batch, and handing it to the driver.
 */
#include "submit.h"

#include <ucs/debug/log_def.h>

#include <sys/eventfd.h>

static CUresult follow_queue(cis_stream_t *stream, const cis_ep_queue_t *queue)
{
    CUresult result = CUDA_SUCCESS;

    for (const cis_stream_t *other                          = queue->streams;
         (other != NULL) && (result == CUDA_SUCCESS); other = other->next) {
        result = cis_stream_follow(stream, other);
    }

    return result;
}

/* A stream keeps its own order; a fence has to tie it to the others. */
static CUresult obey_fences(cis_ep_queue_t *queue, cis_stream_t *stream)
{
    cis_iface_queue_t *parent = queue->parent;
    CUresult result           = follow_queue(stream, queue);
    cis_ep_queue_t *other;

    if (stream->iface_fences != parent->fences) {
        ucs_list_for_each (other, &parent->active, active_link) {
            if ((other != queue) && (result == CUDA_SUCCESS)) {
                result = follow_queue(stream, other);
            }
        }
    }

    if (result == CUDA_SUCCESS) {
        stream->ep_fences    = queue->fences;
        stream->iface_fences = parent->fences;
    }

    return result;
}

static CUresult start_batch(cis_ep_queue_t *queue, cis_batch_t *batch,
                            cis_scope_t *scope)
{
    cis_iface_queue_t *parent = queue->parent;
    cis_stream_t *stream      = batch->stream;
    CUresult result           = cis_scope_enter(scope, stream->ctx);

    if (ucs_unlikely((stream->ep_fences != queue->fences) ||
                     (stream->iface_fences != parent->fences)) &&
        (result == CUDA_SUCCESS)) {
        result = obey_fences(queue, stream);
    }

    if (ucs_unlikely(result != CUDA_SUCCESS)) {
        return result;
    }

    result = cis_gather_issue(&queue->gather, stream->handle,
                              parent->config.batch_copy);

    /* After a refusal too, since the copies before it are running. */
    batch->state =
        (CIS_CU(EventRecord, batch->event, stream->handle) == CUDA_SUCCESS)
            ? CIS_BATCH_RECORDED
            : CIS_BATCH_UNRECORDED;
    stream->newest = batch;
    return result;
}

void cis_ep_queue_submit(cis_ep_queue_t *queue, cis_scope_t *scope)
{
    cis_iface_queue_t *parent = queue->parent;
    cis_batch_t *batch        = queue->open;

    batch->result = start_batch(queue, batch, scope);
    ucs_trace_data("cuda_safe: batch %p started %u copies: %d", batch,
                   queue->gather.count, batch->result);
    cis_gather_clear(&queue->gather);
    queue->local_size = 0;
    cis_traffic_add(&parent->traffic, CIS_STAT_BATCHES, 1);

    *((queue->oldest == NULL) ? &queue->oldest : &queue->newest->next) = batch;
    queue->newest                                                      = batch;
    queue->open                                                        = NULL;

    /* Whoever armed the iface before this post may be asleep by now. */
    if (ucs_unlikely(parent->armed) &&
        ((batch->state == CIS_BATCH_UNSTARTED) ||
         !cis_waker_arm(&batch->stream->waker, batch->stream->handle,
                        parent->event_fd))) {
        eventfd_write(parent->event_fd, 1);
    }
}

void cis_ep_queue_submit_now(cis_ep_queue_t *queue)
{
    cis_scope_t scope = CIS_SCOPE_INIT;

    if (queue->open != NULL) {
        cis_ep_queue_submit(queue, &scope);
        cis_scope_leave(&scope);
    }
}

static cis_stream_t *add_stream(cis_ep_queue_t *queue, cis_ctx_t *ctx,
                                cis_scope_t *scope)
{
    cis_stream_t **link = &queue->streams, *stream;

    /* A new context often replaces a dead one. */
    while ((stream = *link) != NULL) {
        if (cis_ctx_is_dead(stream->ctx) && !cis_ep_queue_is_active(queue)) {
            *link = stream->next;
            cis_stream_destroy(stream);
        } else {
            link = &stream->next;
        }
    }

    *link = cis_stream_create(ctx, scope);
    return *link;
}

static cis_stream_t *stream_in(cis_ep_queue_t *queue, cis_ctx_t *ctx,
                               cis_scope_t *scope)
{
    for (cis_stream_t *stream = queue->streams; stream != NULL;
         stream               = stream->next) {
        if (stream->ctx == ctx) {
            return stream;
        }
    }

    return add_stream(queue, ctx, scope);
}

static cis_batch_t *take_batch(cis_stream_t *stream, cis_scope_t *scope)
{
    cis_batch_t *batch = stream->spare;

    if (ucs_unlikely(batch == NULL)) {
        return cis_batch_create(stream, scope);
    }

    stream->spare = batch->next;
    return batch;
}

bool cis_ep_queue_open_batch(cis_ep_queue_t *queue, cis_ctx_t *ctx,
                             cis_scope_t *scope)
{
    cis_stream_t *stream = stream_in(queue, ctx, scope);
    cis_batch_t *batch   = (stream != NULL) ? take_batch(stream, scope) : NULL;

    if (ucs_unlikely(batch == NULL)) {
        return false;
    }

    *batch = (cis_batch_t){
        .stream = stream, .event = batch->event, .ops_end = &batch->ops};
    if (queue->oldest == NULL) {
        ucs_list_add_tail(&queue->parent->active, &queue->active_link);
    }

    queue->open = batch;
    queue->room = queue->parent->config.batch_max;
    return true;
}
