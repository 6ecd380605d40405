/* SPDX-License-Identifier: BSD-3-Clause
 * Starting batches. Call these with the iface's mutex held.
 */
#ifndef CIS_SUBMIT_H
#define CIS_SUBMIT_H

#include "cuda/nvlink.h"
#include "queue.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/math.h>
#include <ucs/sys/string.h>

#include <inttypes.h>

/* With so many operations ahead of it, even a large one loses nothing by
 * gathering. */
#define CIS_DEEP_QUEUE 8

#define CIS_MOST_OPEN_BYTES (16 * UCS_MBYTE)

/* The operation is pinned in the open batch's context. */
static inline void cis_peer_queue_append(cis_peer_queue_t *queue, cis_op_t *op)
{
    ucs_trace_data("cuda_safe: %s %zu bytes, local 0x%" PRIx64
                   ", remote 0x%" PRIx64 ", in batch %p",
                   (op->kind == CIS_PUT) ? "put" : "get", op->length, op->local,
                   op->remote, queue->open);
    op->after_fence    = queue->after_fence;
    queue->after_fence = false;
    queue->open_bytes += op->length;
    ++queue->open_ops;
    cis_batch_append(queue->open, op);
    if (ucs_unlikely(!pthread_equal(queue->poster, pthread_self()))) {
        queue->has_one_poster = false;
    }
}

/* The queue's stream in ctx, which it makes if need be. NULL on failure. */
cis_stream_t *cis_peer_queue_stream(cis_peer_queue_t *queue, cis_ctx_t *ctx,
                                    cis_scope_t *scope);

/* A new context often replaces a dead one. */
void cis_peer_queue_drop_dead_streams(cis_peer_queue_t *queue);

/* Puts a pinned operation in the open batch, after submitting one of another
 * stream. False if no batch can be opened. */
bool cis_peer_queue_add(cis_peer_queue_t *queue, cis_op_t *op,
                        cis_scope_t *scope);

static inline bool cis_ep_queue_may_gather(const cis_ep_queue_t *ep,
                                           size_t length, uint32_t gpu)
{
    size_t most = ep->queue->iface->config.gather_max_size;
    int device  = ep->queue->local.device;

    if (most != UCS_MEMUNITS_AUTO) {
        return length <= most;
    }

    /* Over PCIe, a larger copy takes longer than the call that gathering saves.
     */
    return (length <= (64 * UCS_KBYTE)) ||
           ((length <= UCS_MBYTE) && (ep->outstanding > CIS_DEEP_QUEUE) &&
            (device != CIS_ANY_DEVICE) &&
            cis_nvlink_may_join(cis_device_gpu(device), gpu));
}

/* After a post of so many bytes, between the queue's local buffer and that GPU:
 * whether the open batch must start now. */
static inline bool cis_ep_queue_is_due(const cis_ep_queue_t *ep, size_t length,
                                       uint32_t gpu)
{
    const cis_peer_queue_t *queue = ep->queue;

    return (queue->oldest == NULL) ||
           (queue->open_ops >= queue->iface->config.batch_max) ||
           (queue->open_bytes >= CIS_MOST_OPEN_BYTES) ||
           !cis_ep_queue_may_gather(ep, length, gpu);
}

/* After a post that was not due, and opened the batch: submits it if the post
 * came after a pause, or seems to be one of a few, and otherwise has the timer
 * watch it. */
void cis_peer_queue_leave_open(cis_peer_queue_t *queue, cis_scope_t *scope);

/* For progress and an arm: whether the open batch is behind a running one, and
 * all another thread's. The caller then knows nothing of the burst's end, and
 * NIXL's progress thread would cut a long one into small batches. */
bool cis_peer_queue_is_anothers(const cis_peer_queue_t *queue);

/* For progress: whether the open batch, which is behind a running one and still
 * growing, had better gather more. */
bool cis_peer_queue_may_hold(cis_peer_queue_t *queue);

/* Fails and unpins the open batch's operations that may no longer start. */
void cis_peer_queue_drop_invalid(cis_peer_queue_t *queue);

/* Submits the open batch. A failure goes to its completions. */
void cis_peer_queue_submit(cis_peer_queue_t *queue, cis_scope_t *scope);

/* The same in a scope of its own, if there is an open batch. Our threads leave
 * one in an ending context to the thread that ends it. */
void cis_peer_queue_submit_now(cis_peer_queue_t *queue);

/* For one who is about to block with the mutex, which keeps the timer out. */
void cis_iface_queue_submit_all(cis_iface_queue_t *iface);

/* Orders later operations after those in batches. ep is NULL for all. */
void cis_iface_queue_put_fence(cis_iface_queue_t *iface, cis_ep_queue_t *ep);

#endif
