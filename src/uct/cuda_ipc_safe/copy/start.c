/* SPDX-License-Identifier: BSD-3-Clause
 * Starting a post.
 */

#include "start.h"

#include "cuda/ctx_list.h"
#include "finish.h"
#include "relay.h"
#include "submit.h"

/* A chunk is mapped for a whole device, so its copies may run in any context
 * there. The local buffer's own is the one that is sure to outlive them. */
static cis_stream_t *stream_for_chunk(cis_peer_queue_t *queue, int device,
                                      CUcontext owner, cis_scope_t *scope)
{
    cis_stream_t *stream;
    cis_ctx_t *ctx;

    for (stream = queue->streams; stream != NULL; stream = stream->next) {
        if ((stream->ctx->device == device) && (stream->ctx->ends == 0) &&
            ((owner == NULL) || (owner == stream->ctx->handle)) &&
            (cis_scope_prove(scope, stream->ctx) == CUDA_SUCCESS)) {
            return stream;
        }
    }

    ctx = cis_ctx_pick(device, owner);
    if (ctx != NULL) {
        stream = cis_peer_queue_stream(queue, ctx, scope);
        cis_ctx_put(ctx);
    }

    return stream;
}

/* For an operation that has met its attempt's obstacle, with that status. */
static ucs_status_t go_round(cis_op_t *op, const cis_local_t *local,
                             ucs_status_t status, cis_scope_t *scope)
{
    cis_ep_queue_t *ep = op->ep;
    int device         = op->rkey->device;
    bool has_owner     = cis_relay_has_owner(op);
    bool is_on_gpu = (local->device != CIS_ANY_DEVICE) && !local->is_managed &&
                     (local->pool == NULL);

    /* With such a buffer stock waits for the close too, and then is fast. */
    if (is_on_gpu && (ep->attempt.obstacle == CIS_OBSTACLE_CLOSE)) {
        return status;
    }

    /* The key's GPU can copy cuMemAlloc memory of another. With peer access
     * that would take a link which nobody has tested. */
    if (is_on_gpu && (local->owner != NULL) &&
        !cis_device_may_reach(device, cis_device_gpu(local->device)) &&
        (cis_resolve_pin_held(op->rkey, op->remote, device, scope, &op->pin) ==
         UCS_OK)) {
        return UCS_OK;
    }

    /* Alone, we need the mapping on the key's GPU that this one has not got. */
    if (!has_owner && ((ep->attempt.obstacle == CIS_OBSTACLE_CLOSE) ||
                       (local->device == device))) {
        return status;
    }

    return cis_relay_begin(op, has_owner);
}

/* local is the buffer of the operation before, and stream is the one that was
 * proved alive for it, or NULL. */
static ucs_status_t pin_op(cis_op_t *op, cis_local_t *local,
                           cis_stream_t *stream, cis_scope_t *scope)
{
    cis_ep_queue_t *ep = op->ep;
    ucs_status_t status;

    if (!cis_local_holds(local, op)) {
        status = cis_local_find(op, local);
        if (status != UCS_OK) {
            return status;
        }

        if ((stream != NULL) && ((stream->ctx->device != local->device) ||
                                 (stream->ctx->handle != local->owner))) {
            stream = NULL;
        }
    }

    op->stream = stream;
    op->pin =
        (stream == NULL) ? NULL : cis_pin_in(op->rkey, op->remote, stream->ctx);
    if (op->pin != NULL) {
        return UCS_OK;
    }

    status = cis_resolve_pin_held(op->rkey, op->remote, local->device, scope,
                                  &op->pin);
    if (status == UCS_ERR_NO_ELEM) {
        cis_iface_queue_submit_all(ep->queue->iface);
        status = cis_resolve_pin(op->rkey, op->remote, local->device,
                                 local->owner, scope, &ep->attempt, &op->pin);
        if ((status != UCS_OK) && (ep->attempt.obstacle != CIS_OBSTACLE_NONE)) {
            status = go_round(op, local, status, scope);
        }
    }

    if (status != UCS_OK) {
        return status;
    }

    op->stream =
        (op->pin->ctx != NULL)
            ? cis_peer_queue_stream(ep->queue, op->pin->ctx, scope)
            : stream_for_chunk(ep->queue, op->pin->device, local->owner, scope);
    return (op->stream != NULL) ? UCS_OK : UCS_ERR_IO_ERROR;
}

/* Leaves what lies beyond the operation's mapping, or its local buffer, to a
 * new one after it. */
static bool split(cis_op_t *op, const cis_local_t *local)
{
    size_t inside = cis_region_end(&op->pin->region) - op->remote;
    cis_op_t *rest;

    if (local->ends_early) {
        inside = ucs_min(inside, local->base + local->size - op->local);
    }

    if (op->length <= inside) {
        return true;
    }

    rest = cis_op_get(op->ep->queue->iface);
    if (rest == NULL) {
        return false;
    }

    *rest            = *op;
    rest->pin        = NULL;
    rest->is_first   = false;
    rest->holds_rkey = false;
    rest->local += inside;
    rest->remote += inside;
    rest->length -= inside;
    op->length = inside;
    op->next   = rest;
    return true;
}

ucs_status_t cis_post_pin(cis_op_t *post, cis_scope_t *scope)
{
    cis_ep_queue_t *ep      = post->ep;
    cis_peer_queue_t *queue = ep->queue;
    cis_local_t local       = queue->local;
    cis_stream_t *stream = (queue->open != NULL) ? queue->open->stream : NULL;
    ucs_status_t status  = UCS_OK;

    cis_peer_queue_drop_dead_streams(queue);
    for (cis_op_t *op = post; (op != NULL) && (status == UCS_OK);
         op           = op->next) {
        status = pin_op(op, &local, stream, scope);
        if ((status == UCS_OK) && !split(op, &local)) {
            status = UCS_ERR_NO_MEMORY;
        }

        if (status == UCS_OK) {
            stream = op->stream;
            cis_local_describe(&local, op);
        }
    }

    for (cis_op_t *op = post; (op != NULL) && (status != UCS_OK);
         op           = op->next) {
        cis_op_unpin(op);
    }

    if (status != UCS_INPROGRESS) {
        cis_attempt_end(&ep->attempt);
    }

    ep->last_local = local;
    return status;
}

void cis_post_start(cis_op_t *post, cis_scope_t *scope)
{
    cis_ep_queue_t *ep      = post->ep;
    cis_peer_queue_t *queue = ep->queue;
    size_t total            = 0;
    uint32_t gpu            = 0;
    bool is_added = true, may_block = false;

    for (const cis_op_t *op = post; op != NULL; op = op->next) {
        may_block |= op->is_pageable;
    }

    if (ucs_unlikely(may_block)) {
        cis_iface_queue_submit_all(queue->iface);
    }

    for (cis_op_t *op = post, *next; op != NULL; op = next) {
        next = op->next;
        gpu  = op->pin->region.gpu;
        total += op->length;
        if ((queue->open != NULL) &&
            (queue->open_ops >= queue->iface->list_batch_max)) {
            cis_peer_queue_submit(queue, scope);
        }

        /* Each has a share in the completion, since they may end up in
         * different batches. */
        if ((op != post) && (op->comp != NULL)) {
            ++op->comp->count;
        }

        is_added = is_added && cis_peer_queue_add(queue, op, scope);
        if (!is_added) {
            cis_op_unpin(op);
            cis_op_finish_unstarted(op, UCS_ERR_IO_ERROR);
        }
    }

    if (!is_added) {
        cis_iface_queue_wake_if_due(queue->iface);
        return;
    }

    queue->local = ep->last_local;
    if (may_block || cis_ep_queue_is_due(ep, total, gpu)) {
        cis_peer_queue_submit(queue, scope);
    } else if (queue->opened_at == 0) {
        cis_peer_queue_leave_open(queue, scope);
    }
}
