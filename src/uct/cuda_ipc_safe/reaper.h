/* SPDX-License-Identifier: BSD-3-Clause
 * The thread for slow and periodic work: it closes revoked mappings, expires
 * idle ones that have no channel, and looks for memory freed unnoticed.
 *
 * A close can wait for the application's kernel, so it must not run on the
 * thread that answers peers. Call everything with the lock held.
 */
#ifndef CIS_REAPER_H
#define CIS_REAPER_H

#include <stdbool.h>

/* Does nothing if it runs already. */
bool cis_reaper_start(void);

/* There is something to close, or something new to watch. */
void cis_reaper_wake(void);

/* Joins the thread, without the lock meanwhile. */
void cis_reaper_stop(void);

#endif
