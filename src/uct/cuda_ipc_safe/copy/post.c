/* SPDX-License-Identifier: BSD-3-Clause
 * Posting a put, a get or a list.
 */

#include "post.h"

#include "base/process.h"
#include "start.h"
#include "submit.h"
#include "waiting.h"

#include <ucs/debug/log_def.h>

#include <inttypes.h>

/* A post while its chain of operations is being made. */
typedef struct {
    cis_op_t piece; /* The one that was looked at last. */
    cis_op_t *ops;
    cis_op_t **end;
} cis_draft_t;

static bool has_peer_errors(const cis_rkey_t *rkey)
{
    return (rkey != NULL) && (rkey->key.flags & CIS_KEY_PEER_ERRORS);
}

static void draft_init(cis_draft_t *draft, cis_ep_queue_t *ep,
                       cis_op_kind_t kind, uct_completion_t *comp)
{
    draft->piece = (cis_op_t){.kind = kind, .ep = ep, .comp = comp};
    draft->ops   = NULL;
    draft->end   = &draft->ops;
}

static bool is_same_post(const cis_op_t *a, const cis_op_t *b)
{
    return (a->comp == b->comp) && (a->kind == b->kind) &&
           (a->local == b->local) && (a->remote == b->remote) &&
           (a->length == b->length);
}

/* The operation may be only a part of the post, or what a relay has left. */
static bool repeats(const cis_op_t *post, const cis_op_t *failed)
{
    return (failed != NULL) && (post->comp == failed->comp) &&
           (post->kind == failed->kind) &&
           ((post->local - post->remote) == (failed->local - failed->remote)) &&
           cis_range_holds(post->remote, post->length, failed->remote,
                           failed->length);
}

static ucs_status_t draft_add(cis_draft_t *draft, void *buffer, size_t length,
                              uint64_t remote, cis_rkey_t *rkey)
{
    cis_op_t *piece = &draft->piece, *op;

    if (length == 0) {
        return UCS_OK;
    }

    piece->local       = (uintptr_t)buffer;
    piece->remote      = remote;
    piece->length      = length;
    piece->peer_errors = has_peer_errors(rkey);
    piece->is_retry    = repeats(piece, cis_failing_op);
    if (rkey == NULL) {
        return UCS_ERR_INVALID_PARAM;
    }

    if (!cis_range_holds(rkey->base, rkey->size, remote, length)) {
        ucs_diag("cuda_safe: remote range 0x%" PRIx64 " of %zu bytes is "
                 "outside its key, 0x%" PRIx64 " of %" PRIu64 " bytes",
                 remote, length, rkey->base, rkey->size);
        return UCS_ERR_INVALID_ADDR;
    }

    op = cis_op_get(piece->ep->queue->iface);
    if (op == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *op              = *piece;
    op->rkey         = rkey;
    op->registration = rkey->key.registration;
    op->is_first     = draft->ops == NULL;
    *draft->end      = op;
    draft->end       = &op->next;
    return UCS_OK;
}

/* In failover mode UCP repeats a refused post at once, without returning. So
 * the same post again gets its error from progress. If it comes once more from
 * inside that completion, it is a retry, whose failure ends the endpoint. */
static ucs_status_t refuse(cis_op_t *piece, ucs_status_t status)
{
    cis_ep_queue_t *ep       = piece->ep;
    cis_iface_queue_t *iface = ep->queue->iface;
    bool is_repeated =
        (piece->comp != NULL) && is_same_post(piece, &ep->refused);
    cis_op_t *op = NULL;

    piece->is_first = true;
    piece->status   = status;
    cis_op_note_failure(piece);
    if (is_repeated || ((piece->comp != NULL) && (piece->kind == CIS_GET) &&
                        iface->never_refuses_get)) {
        op = cis_op_get(iface);
    }

    ep->refused = *piece;
    if (op == NULL) {
        return status;
    }

    *op              = *piece;
    ep->refused.comp = NULL;
    cis_op_done(iface, op);
    cis_iface_queue_wake_if_due(iface);
    return UCS_INPROGRESS;
}

/* status says how making the chain went. */
static ucs_status_t draft_post(cis_draft_t *draft, ucs_status_t status)
{
    cis_ep_queue_t *ep       = draft->piece.ep;
    cis_iface_queue_t *iface = ep->queue->iface;
    cis_scope_t scope        = CIS_SCOPE_INIT;

    if ((status == UCS_OK) && (draft->ops == NULL)) {
        return UCS_OK;
    }

    if (status == UCS_OK) {
        ep->attempt.patience = cis_process.settings.short_timeout;
        status = cis_ep_queue_must_wait(ep) ? UCS_INPROGRESS
                                            : cis_post_pin(draft->ops, &scope);
    }

    if (status == UCS_OK) {
        cis_post_start(draft->ops, &scope);
    } else if (status == UCS_INPROGRESS) {
        cis_waiting_add(iface, draft->ops);
    } else {
        cis_ops_put(iface, draft->ops);
    }

    cis_scope_leave(&scope);
    return UCS_STATUS_IS_ERR(status) ? refuse(&draft->piece, status)
                                     : UCS_INPROGRESS;
}

static ucs_status_t draft_add_vector(cis_draft_t *draft, const uct_iov_t *iov,
                                     size_t iov_count, uint64_t remote,
                                     cis_rkey_t *rkey)
{
    ucs_status_t status =
        (iov_count > CIS_MAX_IOV) ? UCS_ERR_INVALID_PARAM : UCS_OK;

    draft->piece.peer_errors = has_peer_errors(rkey);
    for (size_t i = 0; (i < iov_count) && (status == UCS_OK); ++i) {
        size_t length;

        if ((iov[i].count > 1) && (iov[i].stride != 0) &&
            (iov[i].stride != iov[i].length)) {
            return UCS_ERR_UNSUPPORTED;
        }

        if (__builtin_mul_overflow(iov[i].length, iov[i].count, &length)) {
            return UCS_ERR_INVALID_ADDR;
        }

        status = draft_add(draft, iov[i].buffer, length, remote, rkey);
        remote += length;
    }

    return status;
}

/* Nearly every post of a window: one piece, in the buffer and the context of
 * the one before it. It needs no driver call. False leaves all to a draft. */
static bool join_open_batch(cis_ep_queue_t *ep, cis_op_kind_t kind,
                            const uct_iov_t *iov, uint64_t remote,
                            cis_rkey_t *rkey, uct_completion_t *comp)
{
    cis_peer_queue_t *queue = ep->queue;
    const size_t length     = iov->length;
    cis_mapping_t *pin;
    cis_op_t *op;

    if ((iov->count != 1) || (length == 0) || (rkey == NULL) ||
        (queue->iface->spare_ops == NULL) || cis_ep_queue_must_wait(ep) ||
        !cis_range_holds(queue->local.base, queue->local.size,
                         (uintptr_t)iov->buffer, length) ||
        !cis_range_holds(rkey->base, rkey->size, remote, length)) {
        return false;
    }

    pin = cis_pin_in(rkey, remote, queue->open->stream->ctx);
    if (pin == NULL) {
        return false;
    }

    if ((remote + length) > cis_region_end(&pin->region)) {
        cis_mapping_unpin(pin);
        return false;
    }

    op               = cis_op_get(queue->iface);
    op->kind         = kind;
    op->ep           = ep;
    op->comp         = comp;
    op->pin          = pin;
    op->registration = rkey->key.registration;
    op->local        = (uintptr_t)iov->buffer;
    op->local_base   = queue->local.base;
    op->remote       = remote;
    op->length       = length;
    op->status       = UCS_OK;
    op->is_first     = true;
    op->is_retry     = false;
    op->peer_errors  = has_peer_errors(rkey);
    op->kernel_reaches =
        cis_local_suits_kernel(&queue->local, queue->open->stream->ctx);
    cis_peer_queue_append(queue, op);
    if (cis_ep_queue_is_due(ep, length, pin->region.gpu)) {
        cis_peer_queue_submit_now(queue);
    }

    return true;
}

/* Inlined, its draft would slow the posts that need none. */
static __attribute__((noinline)) ucs_status_t post_by_draft(
    cis_ep_queue_t *ep, cis_op_kind_t kind, const uct_iov_t *iov,
    size_t iov_count, uint64_t remote, cis_rkey_t *rkey, uct_completion_t *comp)
{
    cis_draft_t draft;

    draft_init(&draft, ep, kind, comp);
    return draft_post(&draft,
                      draft_add_vector(&draft, iov, iov_count, remote, rkey));
}

ucs_status_t cis_ep_queue_post(cis_ep_queue_t *ep, cis_op_kind_t kind,
                               const uct_iov_t *iov, size_t iov_count,
                               uint64_t remote, uct_rkey_t rkey,
                               uct_completion_t *comp)
{
    cis_iface_queue_t *iface = ep->queue->iface;
    cis_rkey_t *key          = cis_rkey_of(rkey);
    ucs_status_t status      = UCS_INPROGRESS;

    if (!cis_iface_queue_enter(iface)) {
        return UCS_ERR_IO_ERROR;
    }

    if ((iov_count != 1) ||
        !join_open_batch(ep, kind, iov, remote, key, comp)) {
        status = post_by_draft(ep, kind, iov, iov_count, remote, key, comp);
    }

    cis_iface_queue_leave(iface);
    return status;
}

ucs_status_t cis_ep_queue_post_list(cis_ep_queue_t *ep, cis_op_kind_t kind,
                                    const cis_list_t *list,
                                    uct_completion_t *comp)
{
    ucs_status_t status = UCS_OK;
    cis_draft_t draft;

    if (!cis_iface_queue_enter(ep->queue->iface)) {
        return UCS_ERR_IO_ERROR;
    }

    draft_init(&draft, ep, kind, comp);
    for (size_t i = 0; (i < list->count) && (status == UCS_OK); ++i) {
        status = draft_add(&draft, list->buffers[i], list->lengths[i],
                           list->remotes[i], cis_rkey_of(list->rkeys[i]));
    }

    status = draft_post(&draft, status);
    cis_iface_queue_leave(ep->queue->iface);
    return status;
}
