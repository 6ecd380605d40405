/* SPDX-License-Identifier: BSD-3-Clause
 * Starts the batches that are open, when the application makes no further call.
 */

#include "timer.h"

#include "ifaces.h"
#include "submit.h"

#include <math.h>

/* In nanoseconds. Whoever holds an iface for longer is blocked, and has
 * submitted its batches before that. */
#define CIS_STAND_IN_WAIT 100000000

static void start_overdue(cis_iface_queue_t *iface, double now)
{
    cis_peer_queue_t *queue;

    ucs_list_for_each (queue, &iface->active, active_link) {
        if (now >= (queue->opened_at + iface->hold_time)) {
            cis_peer_queue_submit_now(queue);
        }
    }
}

/* Returns when the iface needs another look. */
static double look_at(cis_iface_queue_t *iface, double now)
{
    const double later = now + iface->hold_time;
    const cis_peer_queue_t *queue;
    double due;

    if (pthread_mutex_trylock(&iface->mutex) != 0) {
        return later;
    }

    start_overdue(iface, now);
    due = ((now - iface->gathered_at) < (2 * iface->hold_time)) ? later
                                                                : INFINITY;
    ucs_list_for_each (queue, &iface->active, active_link) {
        double start = queue->opened_at + iface->hold_time;

        if (queue->open != NULL) {
            due = ucs_min(due, (start > now) ? start : later);
        }
    }

    iface->timer_is_running = due < INFINITY;
    cis_iface_queue_wake_if_due(iface);
    cis_iface_queue_leave(iface);
    return due;
}

double cis_timer_work_unlocking(void)
{
    double due = INFINITY, now = cis_now();

    cis_unlock();
    cis_ifaces_for_each (iface) {
        double wanted = look_at(iface, now);

        due = ucs_min(due, wanted);
    }

    cis_lock();
    return due;
}

void cis_timer_stand_in(void)
{
    const struct timespec until = cis_realtime_in(CIS_STAND_IN_WAIT);

    cis_ifaces_for_each (iface) {
        if (pthread_mutex_timedlock(&iface->mutex, &until) == 0) {
            cis_iface_queue_submit_all(iface);
            cis_iface_queue_wake_if_due(iface);
            cis_iface_queue_leave(iface);
        }
    }
}
