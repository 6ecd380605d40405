/* SPDX-License-Identifier: BSD-3-Clause
 * Opening a batch, and handing it to the driver.
 */
#include "submit.h"

#include "base/process.h"
#include "base/thread.h"
#include "cuda/device.h"

#include <ucs/debug/log_def.h>

#include <sys/eventfd.h>

/* Seconds without a post, after which no more is taken to be coming. It is less
 * than a submission costs, so holding in vain loses less than gathering won. */
#define CIS_GATHER_LULL 1e-6

/* Gathering so few operations saves less than it delays them. */
#define CIS_SHORT_BURST 4

static CUresult follow_queue(cis_stream_t *stream,
                             const cis_peer_queue_t *queue)
{
    CUresult result = CUDA_SUCCESS;

    for (const cis_stream_t *other                          = queue->streams;
         (other != NULL) && (result == CUDA_SUCCESS); other = other->next) {
        result = cis_stream_follow(stream, other->newest);
    }

    return result;
}

/* A stream keeps its own order; a fence has to tie it to the others. */
static CUresult obey_fences(cis_peer_queue_t *queue, cis_stream_t *stream)
{
    cis_iface_queue_t *iface = queue->iface;
    CUresult result          = CUDA_SUCCESS;
    cis_peer_queue_t *other;

    if (stream->queue_fences != queue->fences) {
        result = follow_queue(stream, queue);
    }

    /* The last gate is in a fenced queue too, so a new one needs only those. */
    if (ucs_list_is_empty(&iface->fenced) &&
        (stream->iface_fences != iface->fences) && (result == CUDA_SUCCESS)) {
        result = cis_stream_follow(stream, iface->gate);
    }

    ucs_list_for_each (other, &iface->fenced, fenced_link) {
        result =
            (result == CUDA_SUCCESS) ? follow_queue(stream, other) : result;
    }

    if (result == CUDA_SUCCESS) {
        stream->queue_fences = queue->fences;
        stream->iface_fences = iface->fences;
    }

    return result;
}

static void become_gate(cis_iface_queue_t *iface, cis_batch_t *batch)
{
    while (!ucs_list_is_empty(&iface->fenced)) {
        cis_list_leave(iface->fenced.next);
    }

    iface->gate                 = batch;
    batch->stream->iface_fences = ++iface->fences;
}

static inline bool drop_if_invalid(cis_op_t *op, cis_memo_t *memo)
{
    if ((op->pin != NULL) && (cis_op_validity(op, memo) != CIS_VALID)) {
        op->status = cis_status_of(op->pin->words);
        cis_op_unpin(op);
    }

    return op->pin == NULL;
}

/* One copy cannot span two allocations, but it can span a mirror's chunks. */
static bool may_merge(const cis_op_t *a, const cis_op_t *b)
{
    return (a->local_base == b->local_base) &&
           ((a->pin == b->pin) ||
            ((a->pin->ctx == NULL) &&
             (a->pin->map.private_data == b->pin->map.private_data)));
}

void cis_peer_queue_drop_invalid(cis_peer_queue_t *queue)
{
    cis_memo_t memo = {.pin = NULL};

    for (cis_op_t *op   = (queue->open != NULL) ? queue->open->ops : NULL;
         op != NULL; op = op->next) {
        drop_if_invalid(op, &memo);
    }
}

static CUfunction kernel_for(const cis_iface_queue_t *iface,
                             const cis_batch_t *batch)
{
    CUfunction kernel = cis_kernel_is_on(&iface->movers.kernel)
                            ? batch->stream->ctx->copy_kernel
                            : NULL;

    for (const cis_op_t *op = batch->ops; (op != NULL) && (kernel != NULL);
         op                 = op->next) {
        kernel = ((op->pin == NULL) || op->kernel_reaches) ? kernel : NULL;
    }

    return kernel;
}

/* Returns whether any copy is to or from another GPU than the stream's. */
static bool gather_ops(cis_gather_t *gather, cis_batch_t *batch)
{
    const uint32_t gpu   = cis_device_gpu(batch->stream->ctx->device);
    const cis_op_t *last = NULL;
    cis_memo_t memo      = {.pin = NULL};
    bool crosses_gpus    = false;

    cis_gather_clear(gather);
    for (cis_op_t *op = batch->ops; op != NULL; op = op->next) {
        uint64_t mapped;

        if (op->after_fence) {
            cis_gather_cut(gather);
        }

        if (drop_if_invalid(op, &memo)) {
            continue;
        }

        if ((last != NULL) && (last->kind != op->kind)) {
            cis_gather_cut(gather); /* A get could read what a put writes. */
        } else if ((last != NULL) && !may_merge(last, op)) {
            gather->merge_end = 0;
        }

        mapped = op->remote + op->pin->shift;
        last   = op;
        crosses_gpus |= op->pin->region.gpu != gpu;
        if (op->kind == CIS_PUT) {
            cis_gather_add(gather, mapped, op->local, op->length, op->remote);
        } else {
            cis_gather_add(gather, op->local, mapped, op->length, op->local);
        }

        op->run = gather->cut_count;
    }

    return crosses_gpus;
}

/* After the driver has refused a copy of that run: tries its operations and the
 * later ones alone, so that only a bad one fails. Some may be running already,
 * but doing those again is harmless. */
static CUresult start_one_by_one(cis_batch_t *batch, unsigned run)
{
    for (cis_op_t *op = batch->ops; op != NULL; op = op->next) {
        CUdeviceptr mapped;
        CUresult result;

        if ((op->pin == NULL) || (op->run < run)) {
            continue;
        }

        mapped = op->remote + op->pin->shift;
        result = CIS_CU(MemcpyAsync, (op->kind == CIS_PUT) ? mapped : op->local,
                        (op->kind == CIS_PUT) ? op->local : mapped, op->length,
                        batch->stream->handle);
        if (cis_driver_is_final(result)) {
            return result;
        }

        if (cis_driver_log("cuMemcpyAsync", result) != CUDA_SUCCESS) {
            op->status = UCS_ERR_IO_ERROR;
        }
    }

    return CUDA_SUCCESS;
}

static CUresult start_batch(cis_peer_queue_t *queue, cis_batch_t *batch,
                            cis_scope_t *scope)
{
    cis_iface_queue_t *iface = queue->iface;
    cis_stream_t *stream     = batch->stream;
    CUresult result          = cis_scope_enter(scope, stream->ctx);
    uint64_t launches        = iface->traffic.value[CIS_STAT_KERNEL_LAUNCHES];
    cis_venue_t venue = {stream->handle, kernel_for(iface, batch), false};
    unsigned run      = 0;

    if (result == CUDA_SUCCESS) {
        result = obey_fences(queue, stream);
    }

    iface->gather.most_repeated =
        (venue.kernel != NULL) ? iface->movers.kernel.config.max_size : 0;

    /* Last, to leave a revocation the least time to come between. */
    venue.crosses_gpus = gather_ops(&iface->gather, batch);
    if ((result != CUDA_SUCCESS) || (iface->gather.count == 0)) {
        return result;
    }

    result = cis_gather_issue(&iface->gather, &iface->movers, &venue, &run);
    if (ucs_unlikely(result != CUDA_SUCCESS) && !cis_driver_is_final(result)) {
        result = start_one_by_one(batch, run);
    }
    batch->has_launch =
        iface->traffic.value[CIS_STAT_KERNEL_LAUNCHES] != launches;
    ucs_trace_data("cuda_safe: batch %p started %u copies: %d", batch,
                   iface->gather.count, result);

    /* After a refusal too, since the copies before it are running. */
    batch->state =
        (CIS_CU(EventRecord, batch->event, stream->handle) == CUDA_SUCCESS)
            ? CIS_BATCH_RECORDED
            : CIS_BATCH_UNRECORDED;
    stream->newest = batch;
    if (!ucs_list_is_empty(&iface->fenced)) {
        become_gate(iface, batch);
    }

    return result;
}

void cis_peer_queue_submit(cis_peer_queue_t *queue, cis_scope_t *scope)
{
    cis_iface_queue_t *iface = queue->iface;
    cis_batch_t *batch       = queue->open;

    batch->result = start_batch(queue, batch, scope);
    cis_traffic_add(&iface->traffic, CIS_STAT_BATCHES, 1);

    *((queue->oldest == NULL) ? &queue->oldest : &queue->newest->next) = batch;

    queue->newest       = batch;
    queue->open         = NULL;
    queue->submitted_at = cis_now();
    queue->local.size   = 0;
    queue->burst_ops += queue->open_ops;

    /* Whoever armed the iface before this post may be asleep by now. */
    if (iface->armed &&
        ((batch->state == CIS_BATCH_UNSTARTED) ||
         !cis_waker_arm(&batch->stream->waker, batch->stream->handle,
                        iface->event_fd))) {
        eventfd_write(iface->event_fd, 1);
    }
}

void cis_peer_queue_submit_now(cis_peer_queue_t *queue)
{
    cis_scope_t scope = CIS_SCOPE_INIT;

    if ((queue->open != NULL) &&
        (!cis_thread_is_ours() ||
         (cis_scope_enter(&scope, queue->open->stream->ctx) !=
          CUDA_ERROR_NOT_PERMITTED))) {
        cis_peer_queue_submit(queue, &scope);
    }

    cis_scope_leave(&scope);
}

void cis_iface_queue_submit_all(cis_iface_queue_t *iface)
{
    cis_peer_queue_t *queue;

    ucs_list_for_each (queue, &iface->active, active_link) {
        cis_peer_queue_submit_now(queue);
    }
}

void cis_peer_queue_drop_dead_streams(cis_peer_queue_t *queue)
{
    cis_stream_t **link = &queue->streams, *stream;

    while (((stream = *link) != NULL) && !cis_peer_queue_is_active(queue)) {
        if (cis_ctx_is_dead(stream->ctx)) {
            *link = stream->next;
            cis_stream_destroy(stream);
        } else {
            link = &stream->next;
        }
    }
}

cis_stream_t *cis_peer_queue_stream(cis_peer_queue_t *queue, cis_ctx_t *ctx,
                                    cis_scope_t *scope)
{
    cis_stream_t **link = &queue->streams;

    while ((*link != NULL) && ((*link)->ctx != ctx)) {
        link = &(*link)->next;
    }

    if (*link == NULL) {
        *link = cis_stream_create(
            ctx, cis_kernel_is_on(&queue->iface->movers.kernel), scope);
    }

    return *link;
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

static void become_active(cis_peer_queue_t *queue)
{
    if (queue->burst_ops > 1) {
        queue->has_short_bursts = queue->burst_ops <= CIS_SHORT_BURST;
    }

    queue->burst_ops    = 0;
    queue->is_streaming = false;
    ucs_list_add_tail(&queue->iface->active, &queue->active_link);
}

static bool open_batch(cis_peer_queue_t *queue, cis_stream_t *stream,
                       cis_scope_t *scope)
{
    cis_batch_t *batch = take_batch(stream, scope);

    if (ucs_unlikely(batch == NULL)) {
        return false;
    }

    *batch = (cis_batch_t){
        .stream = stream, .event = batch->event, .ops_end = &batch->ops};
    if (queue->oldest == NULL) {
        become_active(queue);
    }

    if (ucs_list_is_empty(&queue->unfenced_link)) {
        ucs_list_add_tail(&queue->iface->unfenced, &queue->unfenced_link);
    }

    queue->open           = batch;
    queue->open_ops       = 0;
    queue->open_bytes     = 0;
    queue->seen_ops       = 0;
    queue->opened_at      = 0;
    queue->poster         = pthread_self();
    queue->has_one_poster = !cis_thread_is_ours();
    return true;
}

bool cis_peer_queue_add(cis_peer_queue_t *queue, cis_op_t *op,
                        cis_scope_t *scope)
{
    if ((queue->open != NULL) && (queue->open->stream != op->stream)) {
        cis_peer_queue_submit(queue, scope);
    }

    if ((queue->open == NULL) && !open_batch(queue, op->stream, scope)) {
        return false;
    }

    cis_peer_queue_append(queue, op);
    return true;
}

static bool start_timer(cis_iface_queue_t *iface)
{
    iface->timer_is_running =
        iface->timer_is_running || cis_thread_summon(&cis_timer);
    return iface->timer_is_running && !cis_process.exiting;
}

void cis_peer_queue_leave_open(cis_peer_queue_t *queue, cis_scope_t *scope)
{
    cis_iface_queue_t *iface = queue->iface;
    double now               = cis_now();
    bool seems_short =
        queue->has_short_bursts &&
        ((queue->burst_ops + queue->open_ops) <= CIS_SHORT_BURST);

    /* A short one right after a long one is most likely more of the same, but
     * it does not keep the timer awake. */
    if ((seems_short &&
         ((now - queue->gathered_at) >= (2 * iface->hold_time))) ||
        ((now - queue->submitted_at) >= iface->hold_time) ||
        !start_timer(iface)) {
        cis_peer_queue_submit(queue, scope);
        return;
    }

    queue->opened_at = now;
    if (!seems_short) {
        iface->gathered_at = queue->gathered_at = now;
    }
}

static bool is_young(const cis_peer_queue_t *queue, double now)
{
    return (now - queue->opened_at) < queue->iface->config.gather_time;
}

bool cis_peer_queue_is_anothers(const cis_peer_queue_t *queue)
{
    return (queue->oldest != NULL) && queue->has_one_poster &&
           !pthread_equal(queue->poster, pthread_self()) &&
           is_young(queue, cis_now());
}

bool cis_peer_queue_may_hold(cis_peer_queue_t *queue)
{
    double now;

    /* The first progress after a burst is most likely the start of a wait. */
    if ((queue->oldest == NULL) || !queue->is_streaming) {
        queue->is_streaming = true;
        return false;
    }

    now = cis_now();
    if (queue->seen_ops != queue->open_ops) {
        queue->seen_ops = queue->open_ops;
        queue->grown_at = now;
    }

    return is_young(queue, now) && ((now - queue->grown_at) < CIS_GATHER_LULL);
}

void cis_iface_queue_put_fence(cis_iface_queue_t *iface, cis_ep_queue_t *ep)
{
    cis_peer_queue_t *queue, *next;

    if (ep != NULL) {
        if (ep->outstanding > 0) {
            ep->queue->after_fence = true;
            ++ep->queue->fences;
        }

        return;
    }

    /* Other streams can wait only for what has been submitted. */
    ucs_list_for_each (queue, &iface->unfenced, unfenced_link) {
        cis_peer_queue_submit_now(queue);
    }

    ucs_list_for_each_safe (queue, next, &iface->unfenced, unfenced_link) {
        cis_list_leave(&queue->unfenced_link);
        cis_list_leave(&queue->fenced_link);
        ucs_list_add_tail(&iface->fenced, &queue->fenced_link);
    }
}
