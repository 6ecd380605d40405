/* SPDX-License-Identifier: BSD-3-Clause
 * Starts the batches that are open, when the application makes no further call.
 *
 * The timer's thread looks at the ifaces twice in a millisecond while batches
 * are being opened, and sleeps otherwise. So a stream of posts costs no system
 * call, and an idle process does not wake. No batch that can block in the
 * driver is left to it. It needs the hooks, since it enters the application's
 * contexts.
 */

#ifndef CIS_TIMER_H
#define CIS_TIMER_H

#include "queue.h"

/* For the timer's thread, with the lock held. Returns when it is due again. */
double cis_timer_work_unlocking(void);

/* Without the lock, once exit has stopped the timer: starts what it was left.
 */
void cis_timer_stand_in(void);

#endif
