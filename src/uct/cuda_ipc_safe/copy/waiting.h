/* SPDX-License-Identifier: BSD-3-Clause
 * Posts that cannot start yet, because their owner has not answered or an old
 * mapping has not closed, and posts that are being relayed (relay.h).
 *
 * They wait in their iface, and so do their endpoint's later posts, flushes and
 * fences, which keeps the order. Progress tries them again after
 * any news, and so does the resumer, a thread that may block in their opens.
 * Call these with the iface's mutex held.
 */

#ifndef CIS_WAITING_H
#define CIS_WAITING_H

#include "queue.h"

static inline bool cis_ep_queue_must_wait(const cis_ep_queue_t *ep)
{
    return (ep->waiting | ep->queue->iface->waiting_fences) != 0;
}

/* Takes a post that has no pins, a flush or a fence. */
void cis_waiting_add(cis_iface_queue_t *iface, cis_op_t *entry);

/* Starts what can start, if there has been news. */
void cis_waiting_resume(cis_iface_queue_t *iface);

/* Ends the endpoint's posts with UCS_ERR_CANCELED. */
void cis_waiting_cancel(cis_ep_queue_t *ep);

/* For the resumer, with only the process lock held. Returns when it is due
 * again. */
double cis_waiting_work_unlocking(void);

#endif
