/* SPDX-License-Identifier: BSD-3-Clause
 * Flushes, fences and closing. Threading is as in queue.h.
 */
#ifndef CIS_DRAIN_H
#define CIS_DRAIN_H

#include "queue.h"

void cis_iface_queue_init(cis_iface_queue_t *parent,
                          const cis_copy_config_t *config,
                          cis_ep_queue_failed_t on_failure);

/* Its queues must be gone. Returns how many operations it drops uncompleted. */
unsigned cis_iface_queue_cleanup(cis_iface_queue_t *parent);

/* queue is zeroed. */
void cis_ep_queue_init(cis_ep_queue_t *queue, cis_iface_queue_t *parent);

/* Drains first. */
void cis_ep_queue_cleanup(cis_ep_queue_t *queue);

/* Waits a bounded time for the copies, and gives up streams and events. Copies
 * that outlast it fail, and keep their mappings for good. */
void cis_iface_queue_drain(cis_iface_queue_t *parent);

/* These follow the UCT calls of the same names. */
ucs_status_t cis_ep_queue_flush(cis_ep_queue_t *queue, bool cancel,
                                uct_completion_t *comp);
ucs_status_t cis_iface_queue_flush(cis_iface_queue_t *parent,
                                   uct_completion_t *comp);
void cis_ep_queue_fence(cis_ep_queue_t *queue);
void cis_iface_queue_fence(cis_iface_queue_t *parent);

#endif
