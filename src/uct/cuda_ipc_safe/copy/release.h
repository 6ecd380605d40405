/* SPDX-License-Identifier: BSD-3-Clause
 * Giving back the pins that a peer waits for, when the application makes no
 * progress: our worker drops what has not started, and finishes what has ended.
 * Completions stay for progress to call. Call these without any lock.
 */
#ifndef CIS_RELEASE_H
#define CIS_RELEASE_H

#include "queue.h"

void cis_release_watch(cis_iface_queue_t *iface);

/* After this, the worker does not touch the iface. */
void cis_release_unwatch(cis_iface_queue_t *iface);

/* Has the worker call it too, for pins that no queue holds. It returns whether
 * to look again. */
void cis_release_also(bool (*release_others)(void));

#endif
