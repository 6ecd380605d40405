/* SPDX-License-Identifier: BSD-3-Clause
 * The life of queues, which ends by waiting for their copies. These take the
 * iface's mutex, unless a comment says otherwise. None is for a forked child.
 */
#ifndef CIS_DRAIN_H
#define CIS_DRAIN_H

#include "queue.h"

void cis_iface_queue_init(cis_iface_queue_t *iface,
                          const cis_copy_config_t *config);

/* Its endpoints must be gone. Returns how many operations it drops. */
unsigned cis_iface_queue_cleanup(cis_iface_queue_t *iface);

/* ep is zeroed. False if out of memory. */
bool cis_ep_queue_init(cis_ep_queue_t *ep, cis_iface_queue_t *iface,
                       const cis_id_t *peer);

/* Waits for its copies first. */
void cis_ep_queue_cleanup(cis_ep_queue_t *ep);

/* With the mutex held, which it releases while it sleeps. Posts that wait are
 * cancelled. Copies that outlast the deadline fail, and keep their mappings for
 * good. */
void cis_ep_queue_wait(cis_ep_queue_t *ep, double deadline);

/* Waits for all endpoints, and gives up streams and events. */
void cis_iface_queue_drain(cis_iface_queue_t *iface);

/* For a context that is about to end: waits for all ifaces' copies in it, up to
 * DRAIN_TIMEOUT, and gives up its streams and events. */
void cis_iface_queues_leave_ctx(const cis_ctx_t *ctx);

#endif
