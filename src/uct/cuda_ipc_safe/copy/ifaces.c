/* SPDX-License-Identifier: BSD-3-Clause
 * The queues of all ifaces.
 */

#include "ifaces.h"

pthread_mutex_t cis_ifaces_lock = PTHREAD_MUTEX_INITIALIZER;
UCS_LIST_HEAD(cis_ifaces);

void cis_ifaces_add(cis_iface_queue_t *iface)
{
    pthread_mutex_lock(&cis_ifaces_lock);
    ucs_list_add_tail(&cis_ifaces, &iface->link);
    pthread_mutex_unlock(&cis_ifaces_lock);
}

void cis_ifaces_remove(cis_iface_queue_t *iface)
{
    pthread_mutex_lock(&cis_ifaces_lock);
    ucs_list_del(&iface->link);
    pthread_mutex_unlock(&cis_ifaces_lock);
}
