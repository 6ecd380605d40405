/* SPDX-License-Identifier: BSD-3-Clause
 * A context on a device whose own the process has ended.
 *
 * Stock moves a host buffer by a route that needs none. We have accepted the
 * key by then, so a copy that its owner cannot relay must find a context or
 * fail. Any thread may call these, without the lock.
 */
#ifndef CIS_REVIVE_H
#define CIS_REVIVE_H

#include "context.h"

/* Returns a reference to a live context on the device, and starts the primary
 * one if there is none. NULL on failure. */
cis_ctx_t *cis_revive(int device);

/* Once the last domain has closed: releases what was started. */
void cis_revive_undo(void);

#endif
