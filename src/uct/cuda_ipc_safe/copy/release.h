/* SPDX-License-Identifier: BSD-3-Clause
 * Giving back the pins that a peer waits for, when the application makes no
 * progress: our worker drops what has not started, and finishes what has ended.
 * Completions stay for progress to call. Call it without any lock.
 */

#ifndef CIS_RELEASE_H
#define CIS_RELEASE_H

#include "queue.h"

/* What is left after a look at the queues. */
enum {
    CIS_LEFT_PINS  = 1, /* Another look may release more. */
    CIS_LEFT_DRAIN = 2  /* A copy may run under a key that is being taken. */
};

/* For the worker. Returns the flags above. */
unsigned cis_release_pins(void);

#endif
