/* SPDX-License-Identifier: BSD-3-Clause
 * Posting a put or a get.
 */
#include "post.h"
#include "submit.h"

#include <ucs/debug/log_def.h>

#include <inttypes.h>

/* The allocation that holds a local buffer. */
typedef struct {
    CUcontext owner;
    CUdeviceptr base;
    size_t size;
    unsigned memory_type;
    int device;
} cis_local_t;

static CUresult query_local(uint64_t address, cis_local_t *local)
{
    static CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *data[] = {&local->owner, &local->base, &local->size,
                    &local->memory_type, &local->device};

    *local = (cis_local_t){.owner = NULL};
    return CIS_CU(PointerGetAttributes, ucs_static_array_size(attributes),
                  attributes, data, address);
}

/* Only VMM reservations can be joined into one buffer. */
static bool spans_reservations(const cis_local_t *local, const cis_op_t *op)
{
    uint64_t last = op->local + op->length - 1;
    cis_local_t tail;

    return (local->memory_type == CU_MEMORYTYPE_DEVICE) &&
           (local->owner == NULL) && (last >= op->local) &&
           (query_local(last, &tail) == CUDA_SUCCESS) &&
           (tail.memory_type == CU_MEMORYTYPE_DEVICE) && (tail.owner == NULL);
}

/* A bad copy would end the application's use of CUDA, so look first. */
static ucs_status_t locate(const cis_op_t *op, cis_local_t *local)
{
    if (ucs_unlikely(query_local(op->local, local) != CUDA_SUCCESS)) {
        return UCS_ERR_IO_ERROR;
    }

    if (ucs_unlikely((local->memory_type == 0) ||
                     !cis_range_holds(local->base, local->size, op->local,
                                      op->length)) &&
        !spans_reservations(local, op)) {
        ucs_diag("cuda_safe: local buffer 0x%" PRIx64 " of %zu bytes is not "
                 "within one CUDA allocation",
                 op->local, op->length);
        return UCS_ERR_INVALID_ADDR;
    }

    if (local->memory_type != CU_MEMORYTYPE_DEVICE) {
        local->device = CIS_ANY_DEVICE;
    }

    return UCS_OK;
}

static bool pin_in_open_batch(cis_peer_queue_t *queue, cis_op_t *op,
                              cis_binding_t *rkey)
{
    op->pin =
        cis_rkey_pin_in(rkey, op->remote, op->length, queue->open->stream->ctx);
    return op->pin != NULL;
}

/* Pins a binding for the operation, and opens a batch in its context. */
static ucs_status_t place(cis_peer_queue_t *queue, cis_op_t *op,
                          cis_binding_t *rkey, cis_scope_t *scope)
{
    cis_local_t local;
    ucs_status_t status;

    if (cis_range_holds(queue->local_base, queue->local_size, op->local,
                        op->length) &&
        pin_in_open_batch(queue, op, rkey)) {
        return UCS_OK;
    }

    status = locate(op, &local);
    if (status != UCS_OK) {
        return status;
    }

    if ((queue->open == NULL) ||
        (queue->open->stream->ctx->device != local.device) ||
        (queue->open->stream->ctx->handle != local.owner) ||
        !pin_in_open_batch(queue, op, rkey)) {
        status = cis_rkey_pin(rkey, op->remote, op->length, local.device,
                              local.owner, scope, &op->pin);
        if (status != UCS_OK) {
            return status;
        }

        if ((queue->open != NULL) &&
            (queue->open->stream->ctx != op->pin->window.ctx)) {
            cis_peer_queue_submit(queue, scope);
        }

        if ((queue->open == NULL) &&
            !cis_peer_queue_open_batch(queue, op->pin->window.ctx, scope)) {
            cis_pin_release(op->pin, cis_op_end(op));
            return UCS_ERR_IO_ERROR;
        }
    }

    queue->local_base = local.base;
    queue->local_size = local.size;
    return UCS_OK;
}

static ucs_status_t post_piece(const cis_op_t *piece, cis_binding_t *rkey)
{
    cis_peer_queue_t *queue = piece->ep->queue;
    cis_op_t *op            = cis_op_get(queue->iface);
    cis_scope_t scope       = CIS_SCOPE_INIT;
    ucs_status_t status;

    if (op == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *op    = *piece;
    status = place(queue, op, rkey, &scope);
    if (status == UCS_OK) {
        ucs_trace_data("cuda_safe: %s %zu bytes, local 0x%" PRIx64
                       ", remote 0x%" PRIx64 ", in batch %p",
                       (op->kind == CIS_PUT) ? "put" : "get", op->length,
                       op->local, op->remote, queue->open);
        op->local_base     = queue->local_base;
        op->after_fence    = queue->after_fence;
        queue->after_fence = false;
        cis_batch_append(queue->open, op);
        if ((--queue->room == 0) || (queue->oldest == NULL) ||
            (op->length > queue->iface->config.gather_max_size)) {
            cis_peer_queue_submit(queue, &scope);
        }
    } else {
        cis_op_put(queue->iface, op);
    }

    cis_scope_leave(&scope);
    return (status == UCS_OK) ? UCS_INPROGRESS : status;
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

static ucs_status_t check(const uct_iov_t *iov, size_t iov_count,
                          uint64_t remote, cis_binding_t *rkey)
{
    size_t total;
    ucs_status_t status = measure(iov, iov_count, &total);

    if ((status != UCS_OK) || (total == 0)) {
        return status;
    }

    if (rkey == NULL) {
        return UCS_ERR_INVALID_PARAM;
    }

    if (!cis_range_holds(rkey->window.base, rkey->window.size, remote, total)) {
        ucs_diag("cuda_safe: remote range 0x%" PRIx64 " of %zu bytes is "
                 "outside its key, 0x%" PRIx64 " of %" PRIu64 " bytes",
                 remote, total, rkey->window.base, rkey->window.size);
        return UCS_ERR_INVALID_ADDR;
    }

    status =
        (iov_count > 1) ? cis_rkey_check_holes(rkey, remote, total) : UCS_OK;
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

/* Each piece has a share in the completion, since they may end up in different
 * batches. */
static ucs_status_t post_pieces(cis_op_t *piece, const uct_iov_t *iov,
                                size_t iov_count, cis_binding_t *rkey)
{
    ucs_status_t status = check(iov, iov_count, piece->remote, rkey);
    bool some_posted;

    for (size_t i = 0; (i < iov_count) && (status == UCS_INPROGRESS); ++i) {
        piece->local  = (uintptr_t)iov[i].buffer;
        piece->length = iov[i].length * iov[i].count;
        if ((piece->length > 0) &&
            ((status = post_piece(piece, rkey)) == UCS_INPROGRESS)) {
            if ((piece->comp != NULL) && !piece->is_first) {
                ++piece->comp->count;
            }

            piece->remote += piece->length;
            piece->is_first = false;
        }
    }

    if (!UCS_STATUS_IS_ERR(status)) {
        return status;
    }

    some_posted     = !piece->is_first;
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

ucs_status_t cis_ep_queue_post(cis_ep_queue_t *ep, cis_op_kind_t kind,
                               const uct_iov_t *iov, size_t iov_count,
                               uint64_t remote, cis_binding_t *rkey,
                               uct_completion_t *comp)
{
    cis_op_t piece = {.kind        = kind,
                      .ep          = ep,
                      .comp        = comp,
                      .remote      = remote,
                      .is_first    = true,
                      .peer_errors = (rkey != NULL) &&
                                     (rkey->key_flags & CIS_KEY_PEER_ERRORS)};
    ucs_status_t status = UCS_ERR_IO_ERROR;

    if (cis_iface_queue_enter(ep->queue->iface)) {
        status = post_pieces(&piece, iov, iov_count, rkey);
        cis_iface_queue_leave(ep->queue->iface);
    }

    return status;
}
