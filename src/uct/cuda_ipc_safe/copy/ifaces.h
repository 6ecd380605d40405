/* SPDX-License-Identifier: BSD-3-Clause
 * The queues of all ifaces, for the threads that work on them unasked. Call
 * these without any lock.
 */

#ifndef CIS_IFACES_H
#define CIS_IFACES_H

#include "queue.h"

/* After the second, no other thread of ours touches the iface. */
void cis_ifaces_add(cis_iface_queue_t *iface);
void cis_ifaces_remove(cis_iface_queue_t *iface);

/* The one after iface, or the first after NULL. It stays until it is passed
 * back, so a visit may take long, and must go on to the end of the list. */
cis_iface_queue_t *cis_ifaces_next(cis_iface_queue_t *iface);

#define cis_ifaces_for_each(iface)                                             \
    for (cis_iface_queue_t * (iface) = cis_ifaces_next(NULL); (iface) != NULL; \
         (iface)                     = cis_ifaces_next(iface))

#endif
