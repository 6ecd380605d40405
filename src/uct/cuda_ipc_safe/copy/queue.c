/* SPDX-License-Identifier: BSD-3-Clause
 * The iface's mutex, and operations.
 */
#include "queue.h"

#include <stdlib.h>
#include <sys/eventfd.h>

_Thread_local const cis_op_t *cis_failing_op;

void cis_iface_queue_wake_if_due(cis_iface_queue_t *iface)
{
    if (iface->armed && (iface->done != NULL)) {
        eventfd_write(iface->event_fd, 1);
    }
}

void cis_op_put(cis_iface_queue_t *iface, cis_op_t *op)
{
    op->next         = iface->spare_ops;
    iface->spare_ops = op;
}

void cis_ops_put(cis_iface_queue_t *iface, cis_op_t *ops)
{
    for (cis_op_t *next; ops != NULL; ops = next) {
        next = ops->next;
        cis_op_put(iface, ops);
    }
}

bool cis_iface_queue_add_ops(cis_iface_queue_t *iface)
{
    cis_op_block_t *block = malloc(sizeof(*block));

    if (block == NULL) {
        return false;
    }

    block->next      = iface->op_blocks;
    iface->op_blocks = block;
    for (size_t i = 0; i < ucs_static_array_size(block->ops); ++i) {
        cis_op_put(iface, &block->ops[i]);
    }

    return true;
}

void cis_op_note_failure(const cis_op_t *op)
{
    cis_ep_queue_t *ep       = op->ep;
    cis_iface_queue_t *iface = ep->queue->iface;

    cis_traffic_add(&iface->traffic, CIS_STAT_FAILED_OPS, op->is_first);
    if ((op->peer_errors || op->is_retry) && (ep->failure == UCS_OK)) {
        if (!op->peer_errors) {
            ep->repeated = *op;
        }

        ep->failure = op->status;
        ucs_list_add_tail(&iface->failed, &ep->failed_link);
    }
}
