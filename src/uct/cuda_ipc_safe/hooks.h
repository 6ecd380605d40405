/* SPDX-License-Identifier: BSD-3-Clause
 * Hooks on the driver's calls that end a context, and on the one free that UCM
 * misses. They are set with UCM's own patching, catch callers however they
 * found the function, and stay for the life of the process. The other frees
 * are reported by UCM.
 */

#ifndef CIS_HOOKS_H
#define CIS_HOOKS_H

/* Sets them, or tells the runtime why it cannot. Any thread may call it, any
 * number of times, without the lock, once the driver is loaded. */
void cis_hooks_set(void);

#endif
