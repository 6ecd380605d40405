/* SPDX-License-Identifier: BSD-3-Clause
 * The iface's mutex, and operations.
 */
#include "queue.h"

#include <stdlib.h>
#include <sys/eventfd.h>

bool cis_iface_queue_enter(cis_iface_queue_t *iface)
{
    return !cis_is_forked() && (pthread_mutex_lock(&iface->mutex) == 0);
}

void cis_iface_queue_leave(cis_iface_queue_t *iface)
{
    /* Relaxed: whoever acts on it takes the mutex. */
    atomic_store_explicit(&iface->busy,
                          !ucs_list_is_empty(&iface->active) ||
                              (iface->done != NULL) ||
                              !ucs_list_is_empty(&iface->failed),
                          memory_order_relaxed);
    pthread_mutex_unlock(&iface->mutex);
}

void cis_iface_queue_wake_if_due(cis_iface_queue_t *iface)
{
    if (iface->armed && (iface->done != NULL)) {
        eventfd_write(iface->event_fd, 1);
    }
}

cis_op_t *cis_op_get(cis_iface_queue_t *iface)
{
    cis_op_t *op = iface->spare_ops;

    if (op == NULL) {
        return malloc(sizeof(*op));
    }

    iface->spare_ops = op->next;
    return op;
}

void cis_op_put(cis_iface_queue_t *iface, cis_op_t *op)
{
    op->next         = iface->spare_ops;
    iface->spare_ops = op;
}

void cis_op_done(cis_iface_queue_t *iface, cis_op_t *op)
{
    *((iface->done == NULL) ? &iface->done : iface->done_end) = op;

    op->next        = NULL;
    iface->done_end = &op->next;
}

void cis_batch_append(cis_batch_t *batch, cis_op_t *op)
{
    op->next        = NULL;
    *batch->ops_end = op;
    batch->ops_end  = &op->next;
    op->ep->last    = batch;
    ++op->ep->outstanding;
}

void cis_op_note_failure(const cis_op_t *op)
{
    cis_ep_queue_t *ep       = op->ep;
    cis_iface_queue_t *iface = ep->queue->iface;

    cis_traffic_add(&iface->traffic, CIS_STAT_FAILED_OPS, op->is_first);
    if (op->peer_errors && (ep->failure == UCS_OK)) {
        ep->failure = op->status;
        ucs_list_add_tail(&iface->failed, &ep->failed_link);
    }
}
