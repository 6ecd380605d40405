/* SPDX-License-Identifier: BSD-3-Clause
 * The queues of all ifaces, for the threads that work on them unasked.
 */

#ifndef CIS_IFACES_H
#define CIS_IFACES_H

#include "queue.h"

/* The mutex guards the list, and is taken before any iface's. */
extern pthread_mutex_t cis_ifaces_lock;
extern ucs_list_link_t cis_ifaces;

/* Call these without any lock. After the second, no other thread of ours
 * touches the iface. */
void cis_ifaces_add(cis_iface_queue_t *iface);
void cis_ifaces_remove(cis_iface_queue_t *iface);

#endif
