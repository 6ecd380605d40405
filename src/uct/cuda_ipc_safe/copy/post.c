/* SPDX-License-Identifier: BSD-3-Clause
 * Posting a put or a get.
 */
#include "post.h"
#include "progress.h"
#include "submit.h"

#include <ucs/debug/log_def.h>

#include <inttypes.h>

/* One contiguous part of an operation. */
typedef struct {
    cis_direction_t direction;
    uint64_t local;
    uint64_t remote;
    size_t length;
    uct_completion_t *comp;
    bool is_first; /* It counts as the operation. */
} cis_piece_t;

/* The allocation that holds a local buffer. */
typedef struct {
    CUcontext owner;
    CUdeviceptr base;
    size_t size;
    unsigned memory_type;
    int device;
} cis_local_t;

static void use_binding(cis_ep_queue_t *queue, cis_op_t *op,
                        cis_binding_t *binding)
{
    op->pin           = binding;
    op->next_pin      = queue->open->pins;
    queue->open->pins = op;
    queue->binding    = binding;
    queue->open->key_flags |= binding->key_flags;
    queue->gather.merge_end = 0; /* A copy cannot span two mappings. */
}

/* Gives the operation a binding in the open batch's context, if there is one.
 */
static bool join_open_batch(cis_ep_queue_t *queue, cis_op_t *op,
                            cis_binding_t *rkey)
{
    for (cis_binding_t *binding = rkey; binding != NULL;
         binding                = binding->next) {
        if (binding == queue->binding) {
            return !(binding->state & CIS_BINDING_RETIRED);
        }

        if ((binding->window.ctx == queue->open->stream->ctx) &&
            cis_binding_pin(binding)) {
            use_binding(queue, op, binding);
            return true;
        }
    }

    return false;
}

/* Returns whether the batch should be submitted now. */
static bool append(cis_ep_queue_t *queue, cis_op_t *op, cis_piece_t piece)
{
    uint64_t mapped    = piece.remote + queue->binding->window.shift;
    cis_batch_t *batch = queue->open;

    ucs_trace_data("cuda_safe: %s %zu bytes, local 0x%" PRIx64
                   ", remote 0x%" PRIx64 ", in batch %p",
                   (piece.direction == CIS_PUT) ? "put" : "get", piece.length,
                   piece.local, piece.remote, batch);
    op->next        = NULL;
    op->comp        = piece.comp;
    op->status      = UCS_OK;
    op->is_flush    = false;
    *batch->ops_end = op;
    batch->ops_end  = &op->next;
    batch->op_count[piece.direction] += piece.is_first;
    batch->bytes[piece.direction] += piece.length;
    if (ucs_unlikely(piece.length > queue->parent->config.gather_max_size)) {
        queue->room = 1;
    }

    /* A get could read what a put of the same run writes. */
    if (ucs_unlikely(queue->direction != piece.direction)) {
        queue->direction = piece.direction;
        cis_gather_cut(&queue->gather);
    }

    if (piece.direction == CIS_PUT) {
        cis_gather_add(&queue->gather, mapped, piece.local, piece.length,
                       piece.remote);
    } else {
        cis_gather_add(&queue->gather, piece.local, mapped, piece.length,
                       piece.local);
    }

    return --queue->room == 0;
}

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
static bool spans_reservations(const cis_local_t *local,
                               const cis_piece_t *piece)
{
    uint64_t last = piece->local + piece->length - 1;
    cis_local_t tail;

    return (local->memory_type == CU_MEMORYTYPE_DEVICE) &&
           (local->owner == NULL) && (last >= piece->local) &&
           (query_local(last, &tail) == CUDA_SUCCESS) &&
           (tail.memory_type == CU_MEMORYTYPE_DEVICE) && (tail.owner == NULL);
}

/* A bad copy would end the application's use of CUDA, so look first. */
static ucs_status_t locate(const cis_piece_t *piece, cis_local_t *local)
{
    if (ucs_unlikely(query_local(piece->local, local) != CUDA_SUCCESS)) {
        return UCS_ERR_IO_ERROR;
    }

    if (ucs_unlikely((local->memory_type == 0) ||
                     !cis_range_holds(local->base, local->size, piece->local,
                                      piece->length)) &&
        !spans_reservations(local, piece)) {
        ucs_diag("cuda_safe: local buffer 0x%" PRIx64 " of %zu bytes is not "
                 "within one CUDA allocation",
                 piece->local, piece->length);
        return UCS_ERR_INVALID_ADDR;
    }

    if (local->memory_type != CU_MEMORYTYPE_DEVICE) {
        local->device = CIS_ANY_DEVICE;
    }

    return UCS_OK;
}

/* Finds the operation a binding, and an open batch in that binding's context.
 */
static ucs_status_t place(cis_ep_queue_t *queue, cis_op_t *op,
                          cis_binding_t *rkey, const cis_piece_t *piece,
                          cis_scope_t *scope)
{
    cis_binding_t *binding;
    cis_local_t local;
    ucs_status_t status = locate(piece, &local);

    if (ucs_unlikely(status != UCS_OK)) {
        return status;
    }

    if ((queue->open == NULL) ||
        (queue->open->stream->ctx->device != local.device) ||
        (queue->open->stream->ctx->handle != local.owner) ||
        !join_open_batch(queue, op, rkey)) {
        status = cis_rkey_pin(rkey, local.device, local.owner, scope, &binding);
        if (ucs_unlikely(status != UCS_OK)) {
            return status;
        }

        if ((queue->open != NULL) &&
            (queue->open->stream->ctx != binding->window.ctx)) {
            cis_ep_queue_submit(queue, scope);
        }

        if ((queue->open == NULL) &&
            !cis_ep_queue_open_batch(queue, binding->window.ctx, scope)) {
            cis_binding_unpin(binding);
            return UCS_ERR_IO_ERROR;
        }

        use_binding(queue, op, binding);
    }

    queue->local_base       = local.base;
    queue->local_size       = local.size;
    queue->gather.merge_end = 0;
    return UCS_OK;
}

static ucs_status_t post_piece(cis_ep_queue_t *queue, cis_binding_t *rkey,
                               const cis_piece_t *piece)
{
    cis_op_t *op        = cis_op_get(queue->parent);
    cis_scope_t scope   = CIS_SCOPE_INIT;
    ucs_status_t status = UCS_OK;

    if (ucs_unlikely(op == NULL)) {
        status = UCS_ERR_NO_MEMORY;
    } else if (!cis_range_holds(queue->local_base, queue->local_size,
                                piece->local, piece->length) ||
               !join_open_batch(queue, op, rkey)) {
        status = place(queue, op, rkey, piece, &scope);
    }

    if (ucs_likely(status == UCS_OK)) {
        status = UCS_INPROGRESS;
        if (append(queue, op, *piece) || (queue->oldest == NULL)) {
            cis_ep_queue_submit(queue, &scope);
        }
    } else {
        free(op);
        cis_ep_queue_note_failure(queue, status, 1, rkey->key_flags);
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

static ucs_status_t check(const uct_iov_t *iov, size_t iov_count,
                          uint64_t remote, const cis_binding_t *rkey)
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

    return UCS_INPROGRESS;
}

/* Each piece has a share in the completion, since they may end up in different
 * batches. */
ucs_status_t cis_ep_queue_post(cis_ep_queue_t *queue, cis_direction_t direction,
                               const uct_iov_t *iov, size_t iov_count,
                               uint64_t remote, cis_binding_t *rkey,
                               uct_completion_t *comp)
{
    cis_piece_t piece   = {.direction = direction,
                           .remote    = remote,
                           .comp      = comp,
                           .is_first  = true};
    ucs_status_t status = check(iov, iov_count, remote, rkey);

    if (UCS_STATUS_IS_ERR(status)) {
        cis_ep_queue_note_failure(queue, status, 1, rkey ? rkey->key_flags : 0);
    }

    for (size_t i = 0; (i < iov_count) && (status == UCS_INPROGRESS); ++i) {
        piece.local  = (uintptr_t)iov[i].buffer;
        piece.length = iov[i].length * iov[i].count;
        if (piece.length == 0) {
            continue;
        }

        status = post_piece(queue, rkey, &piece);
        if (status == UCS_INPROGRESS) {
            if ((comp != NULL) && !piece.is_first) {
                ++comp->count;
            }

            piece.remote += piece.length;
            piece.is_first = false;
        }
    }

    if (piece.is_first || (status == UCS_INPROGRESS)) {
        return status;
    }

    /* Earlier pieces are on their way, so the caller must still wait. */
    if (comp != NULL) {
        uct_completion_update_status(comp, status);
    } else {
        queue->error = status;
    }

    return UCS_INPROGRESS;
}
