/* SPDX-License-Identifier: BSD-3-Clause
 * Opening a batch, and handing it to the driver.
 */
#include "copy/queue.h"

#include <sys/eventfd.h>

static CUresult follow_queue(cis_lane_t *lane, const cis_queue_t *queue)
{
    CUresult result = CUDA_SUCCESS;

    for (const cis_lane_t *other                            = queue->lanes;
         (other != NULL) && (result == CUDA_SUCCESS); other = other->next) {
        result = cis_lane_follow(lane, other);
    }

    return result;
}

/* A stream keeps its own order; a fence has to tie it to the others. */
static __attribute__((noinline)) CUresult obey_fences(cis_queue_t *queue,
                                                      cis_lane_t *lane)
{
    cis_engine_t *engine = queue->engine;
    CUresult result      = follow_queue(lane, queue);
    cis_queue_t *other;

    if (lane->iface_fences != engine->fences) {
        ucs_list_for_each (other, &engine->active, active_link) {
            if ((other != queue) && (result == CUDA_SUCCESS)) {
                result = follow_queue(lane, other);
            }
        }
    }

    if (result == CUDA_SUCCESS) {
        lane->ep_fences    = queue->fences;
        lane->iface_fences = engine->fences;
    }

    return result;
}

static CUresult start_batch(cis_queue_t *queue, cis_batch_t *batch,
                            cis_scope_t *scope)
{
    cis_engine_t *engine = queue->engine;
    cis_lane_t *lane     = batch->lane;
    CUresult result      = cis_scope_enter(scope, lane->ctx);

    if (ucs_unlikely((lane->ep_fences != queue->fences) ||
                     (lane->iface_fences != engine->fences)) &&
        (result == CUDA_SUCCESS)) {
        result = obey_fences(queue, lane);
    }

    if (ucs_unlikely(result != CUDA_SUCCESS)) {
        return result;
    }

    result = cis_gather_issue(&queue->gather, lane->stream,
                              engine->config.batch_copy);

    /* After a refusal too, since the copies before it are running. */
    batch->state =
        (CIS_CU(EventRecord, batch->event, lane->stream) == CUDA_SUCCESS)
            ? CIS_BATCH_RECORDED
            : CIS_BATCH_UNRECORDED;
    lane->newest = batch;
    return result;
}

void cis_queue_submit(cis_queue_t *queue, cis_scope_t *scope)
{
    cis_engine_t *engine = queue->engine;
    cis_batch_t *batch   = queue->open;

    batch->result = start_batch(queue, batch, scope);
    cis_gather_clear(&queue->gather);
    queue->local_size = 0;
    cis_traffic_add(&engine->traffic, CIS_STAT_BATCHES, 1);

    *((queue->oldest == NULL) ? &queue->oldest : &queue->newest->next) = batch;
    queue->newest                                                      = batch;
    queue->open                                                        = NULL;

    /* Whoever armed the iface before this post may be asleep by now. */
    if (ucs_unlikely(engine->armed) &&
        ((batch->state == CIS_BATCH_UNSTARTED) ||
         !cis_waker_arm(&batch->lane->waker, batch->lane->stream,
                        engine->event_fd))) {
        eventfd_write(engine->event_fd, 1);
    }
}

void cis_queue_submit_now(cis_queue_t *queue)
{
    cis_scope_t scope = CIS_SCOPE_INIT;

    if (queue->open != NULL) {
        cis_queue_submit(queue, &scope);
        cis_scope_leave(&scope);
    }
}

static __attribute__((noinline)) cis_lane_t *
add_lane(cis_queue_t *queue, cis_ctx_t *ctx, cis_scope_t *scope)
{
    cis_lane_t **link = &queue->lanes, *lane;

    /* A new context often replaces a dead one. */
    while ((lane = *link) != NULL) {
        if (cis_ctx_is_dead(lane->ctx) && !cis_queue_is_active(queue)) {
            *link = lane->next;
            cis_lane_destroy(lane);
        } else {
            link = &lane->next;
        }
    }

    *link = cis_lane_create(ctx, scope);
    return *link;
}

static cis_lane_t *lane_in(cis_queue_t *queue, cis_ctx_t *ctx,
                           cis_scope_t *scope)
{
    for (cis_lane_t *lane = queue->lanes; lane != NULL; lane = lane->next) {
        if (lane->ctx == ctx) {
            return lane;
        }
    }

    return add_lane(queue, ctx, scope);
}

static cis_batch_t *take_batch(cis_lane_t *lane, cis_scope_t *scope)
{
    cis_batch_t *batch = lane->spare;

    if (ucs_unlikely(batch == NULL)) {
        return cis_batch_create(lane, scope);
    }

    lane->spare = batch->next;
    return batch;
}

bool cis_queue_open_batch(cis_queue_t *queue, cis_ctx_t *ctx,
                          cis_scope_t *scope)
{
    cis_lane_t *lane   = lane_in(queue, ctx, scope);
    cis_batch_t *batch = (lane != NULL) ? take_batch(lane, scope) : NULL;

    if (ucs_unlikely(batch == NULL)) {
        return false;
    }

    *batch = (cis_batch_t){
        .lane = lane, .event = batch->event, .ops_end = &batch->ops};
    if (queue->oldest == NULL) {
        ucs_list_add_tail(&queue->engine->active, &queue->active_link);
    }

    queue->open = batch;
    queue->room = queue->engine->config.batch_max;
    return true;
}
