/* SPDX-License-Identifier: BSD-3-Clause
 * Flushes and fences. These follow the UCT calls of the same names, and take
 * the iface's mutex.
 */
#ifndef CIS_FLUSH_H
#define CIS_FLUSH_H

#include "queue.h"

ucs_status_t cis_ep_queue_flush(cis_ep_queue_t *ep, bool cancel,
                                uct_completion_t *comp);
ucs_status_t cis_iface_queue_flush(cis_iface_queue_t *iface,
                                   uct_completion_t *comp);
/* ep is NULL for all endpoints. */
ucs_status_t cis_iface_queue_fence(cis_iface_queue_t *iface,
                                   cis_ep_queue_t *ep);

#endif
