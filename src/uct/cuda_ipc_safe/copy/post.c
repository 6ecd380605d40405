/* SPDX-License-Identifier: BSD-3-Clause
 * Posting a put or a get.
 */
#include "post.h"
#include "submit.h"

#include <ucs/debug/log_def.h>

#include <inttypes.h>

static bool pin_in_open_batch(cis_peer_queue_t *queue, cis_op_t *op,
                              cis_binding_t *rkey)
{
    op->pin =
        cis_rkey_pin_in(rkey, op->remote, op->length, queue->open->stream->ctx);
    return op->pin != NULL;
}

static ucs_status_t pin(cis_peer_queue_t *queue, cis_op_t *op,
                        cis_binding_t *rkey, cis_local_t *local,
                        cis_scope_t *scope)
{
    ucs_status_t status;

    *local = queue->local;
    if (cis_local_holds(local, op) && pin_in_open_batch(queue, op, rkey)) {
        return UCS_OK;
    }

    status = cis_local_find(op, local);
    if ((status != UCS_OK) ||
        ((queue->open != NULL) &&
         (queue->open->stream->ctx->device == local->device) &&
         (queue->open->stream->ctx->handle == local->owner) &&
         pin_in_open_batch(queue, op, rkey))) {
        return status;
    }

    return cis_rkey_pin(rkey, op->remote, op->length, local->device,
                        local->owner, scope, &op->pin);
}

static ucs_status_t post_piece(const cis_op_t *piece, cis_binding_t *rkey)
{
    cis_peer_queue_t *queue = piece->ep->queue;
    cis_op_t *op            = cis_op_get(queue->iface);
    cis_scope_t scope       = CIS_SCOPE_INIT;
    ucs_status_t status;
    cis_local_t local;

    if (op == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *op    = *piece;
    status = pin(queue, op, rkey, &local, &scope);
    if (status == UCS_OK) {
        cis_local_describe(&local, op);
        status = cis_peer_queue_add(queue, op, &scope) ? UCS_INPROGRESS
                                                       : UCS_ERR_IO_ERROR;
    }

    if (status == UCS_INPROGRESS) {
        queue->local = local;
        if (cis_ep_queue_is_due(op->ep, op->length)) {
            cis_peer_queue_submit(queue, &scope);
        }
    } else {
        cis_op_put(queue->iface, op);
    }

    cis_scope_leave(&scope);
    return status;
}

static ucs_status_t measure(const uct_iov_t *iov, size_t iov_count,
                            size_t *total)
{
    *total = 0;
    if (iov_count > CIS_MAX_IOV) {
        return UCS_ERR_INVALID_PARAM;
    }

    for (size_t i = 0; i < iov_count; ++i) {
        size_t length;

        if ((iov[i].count > 1) && (iov[i].stride != 0) &&
            (iov[i].stride != iov[i].length)) {
            return UCS_ERR_UNSUPPORTED;
        }

        if (__builtin_mul_overflow(iov[i].length, iov[i].count, &length) ||
            __builtin_add_overflow(*total, length, total)) {
            return UCS_ERR_INVALID_ADDR;
        }
    }

    return UCS_OK;
}

ucs_status_t cis_post_check_range(const cis_binding_t *rkey, uint64_t remote,
                                  size_t length)
{
    if (rkey == NULL) {
        return UCS_ERR_INVALID_PARAM;
    }

    if (!cis_range_holds(rkey->window.base, rkey->window.size, remote,
                         length)) {
        ucs_diag("cuda_safe: remote range 0x%" PRIx64 " of %zu bytes is "
                 "outside its key, 0x%" PRIx64 " of %" PRIu64 " bytes",
                 remote, length, rkey->window.base, rkey->window.size);
        return UCS_ERR_INVALID_ADDR;
    }

    return UCS_OK;
}

static ucs_status_t check(const uct_iov_t *iov, size_t iov_count,
                          uint64_t remote, cis_binding_t *rkey)
{
    size_t total;
    ucs_status_t status = measure(iov, iov_count, &total);

    if ((status != UCS_OK) || (total == 0)) {
        return status;
    }

    status = cis_post_check_range(rkey, remote, total);
    if ((status == UCS_OK) && (iov_count > 1)) {
        status = cis_rkey_check_holes(rkey, remote, total);
    }

    return (status == UCS_OK) ? UCS_INPROGRESS : status;
}

static bool is_same_post(const cis_op_t *a, const cis_op_t *b)
{
    return (a->comp == b->comp) && (a->kind == b->kind) &&
           (a->local == b->local) && (a->remote == b->remote) &&
           (a->length == b->length);
}

/* In failover mode UCP repeats a refused post at once, without returning. So
 * the same post again gets its error from progress. */
static ucs_status_t refuse(const cis_op_t *piece)
{
    cis_iface_queue_t *iface = piece->ep->queue->iface;
    cis_op_t *last = &piece->ep->refused, *op = NULL;

    if ((piece->comp != NULL) &&
        (is_same_post(piece, last) ||
         ((piece->kind == CIS_GET) && iface->never_refuses_get))) {
        op = cis_op_get(iface);
    }

    *last = *piece;
    if (op == NULL) {
        return piece->status;
    }

    *op        = *piece;
    last->comp = NULL;
    cis_op_done(iface, op);
    cis_iface_queue_wake_if_due(iface);
    return UCS_INPROGRESS;
}

ucs_status_t cis_post_fail(cis_op_t *piece, ucs_status_t status)
{
    bool some_posted = !piece->is_first;

    piece->is_first = true;
    piece->status   = status;
    cis_op_note_failure(piece);
    if (!some_posted) {
        return refuse(piece);
    }

    /* Earlier pieces are on their way, so the caller must still wait. */
    if (piece->comp != NULL) {
        uct_completion_update_status(piece->comp, status);
    } else {
        piece->ep->error = status;
    }

    return UCS_INPROGRESS;
}

/* Each piece has a share in the completion, since they may end up in different
 * batches. */
static ucs_status_t post_pieces(cis_op_t *piece, const uct_iov_t *iov,
                                size_t iov_count, cis_binding_t *rkey)
{
    ucs_status_t status = check(iov, iov_count, piece->remote, rkey);

    for (size_t i = 0; (i < iov_count) && (status == UCS_INPROGRESS); ++i) {
        piece->local  = (uintptr_t)iov[i].buffer;
        piece->length = iov[i].length * iov[i].count;
        if (piece->length == 0) {
            continue;
        }

        status = post_piece(piece, rkey);
        if (status == UCS_INPROGRESS) {
            if ((piece->comp != NULL) && !piece->is_first) {
                ++piece->comp->count;
            }

            piece->remote += piece->length;
            piece->is_first = false;
        }
    }

    return UCS_STATUS_IS_ERR(status) ? cis_post_fail(piece, status) : status;
}

/* Nearly every post of a window: one piece, in the buffer and the context of
 * the one before it. It needs no driver call. False leaves all to post_pieces.
 */
static bool join_open_batch(cis_ep_queue_t *ep, cis_op_kind_t kind,
                            const uct_iov_t *iov, uint64_t remote,
                            cis_binding_t *rkey, uct_completion_t *comp)
{
    cis_peer_queue_t *queue = ep->queue;
    const size_t length     = iov->length;
    cis_binding_t *pinned;
    cis_op_t *op;

    if ((iov->count != 1) || (length == 0) || (rkey == NULL) ||
        (queue->iface->spare_ops == NULL) ||
        !cis_range_holds(queue->local.base, queue->local.size,
                         (uintptr_t)iov->buffer, length) ||
        !cis_range_holds(rkey->window.base, rkey->window.size, remote,
                         length)) {
        return false;
    }

    pinned = cis_rkey_pin_in(rkey, remote, length, queue->open->stream->ctx);
    if (pinned == NULL) {
        return false;
    }

    op  = cis_op_get(queue->iface);
    *op = (cis_op_t){.kind           = kind,
                     .ep             = ep,
                     .comp           = comp,
                     .pin            = pinned,
                     .local          = (uintptr_t)iov->buffer,
                     .local_base     = queue->local.base,
                     .remote         = remote,
                     .length         = length,
                     .is_first       = true,
                     .kernel_reaches = cis_local_suits_kernel(
                         &queue->local, pinned->window.ctx),
                     .peer_errors = cis_rkey_has_peer_errors(rkey)};
    cis_peer_queue_append(queue, op);
    if (cis_ep_queue_is_due(ep, length)) {
        cis_peer_queue_submit_now(queue);
    }

    return true;
}

ucs_status_t cis_ep_queue_post(cis_ep_queue_t *ep, cis_op_kind_t kind,
                               const uct_iov_t *iov, size_t iov_count,
                               uint64_t remote, cis_binding_t *rkey,
                               uct_completion_t *comp)
{
    ucs_status_t status = UCS_INPROGRESS;

    if (!cis_iface_queue_enter(ep->queue->iface)) {
        return UCS_ERR_IO_ERROR;
    }

    if ((iov_count != 1) ||
        !join_open_batch(ep, kind, iov, remote, rkey, comp)) {
        cis_op_t piece = {.kind        = kind,
                          .ep          = ep,
                          .comp        = comp,
                          .remote      = remote,
                          .is_first    = true,
                          .peer_errors = cis_rkey_has_peer_errors(rkey)};

        status = post_pieces(&piece, iov, iov_count, rkey);
    }

    cis_iface_queue_leave(ep->queue->iface);
    return status;
}
