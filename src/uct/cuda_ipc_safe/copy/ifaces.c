/* SPDX-License-Identifier: BSD-3-Clause
 * The queues of all ifaces.
 */

#include "ifaces.h"

#include <math.h>

static UCS_LIST_HEAD(ifaces); /* Under the lock. */

void cis_ifaces_add(cis_iface_queue_t *iface)
{
    cis_lock();
    ucs_list_add_tail(&ifaces, &iface->link);
    cis_unlock();
}

void cis_ifaces_remove(cis_iface_queue_t *iface)
{
    cis_lock();
    iface->is_leaving = true;
    while ((iface->visitors > 0) && cis_wait(INFINITY)) {
    }

    ucs_list_del(&iface->link);
    cis_unlock();
}

cis_iface_queue_t *cis_ifaces_next(cis_iface_queue_t *iface)
{
    ucs_list_link_t *link = (iface == NULL) ? &ifaces : &iface->link;

    cis_lock();
    if ((iface != NULL) && (--iface->visitors == 0) && iface->is_leaving) {
        cis_wake_waiters();
    }

    do {
        link  = link->next;
        iface = (link == &ifaces)
                    ? NULL
                    : ucs_container_of(link, cis_iface_queue_t, link);
    } while ((iface != NULL) && iface->is_leaving);

    if (iface != NULL) {
        ++iface->visitors;
    }

    cis_unlock();
    return iface;
}
