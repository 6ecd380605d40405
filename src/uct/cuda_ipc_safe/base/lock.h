/* SPDX-License-Identifier: BSD-3-Clause
 * The process-wide lock, and bounded waits under it.
 *
 * One lock guards all that threads share: exports, imports, connections and
 * the registries. It is never held across a driver call, a blocking system
 * call or a completion, and put, get and progress do not take it in steady
 * state. It is not recursive.
 *
 * A function that is called with it held keeps it throughout, unless it is one
 * of the waits below or its name ends in _unlocking. contrib/lint checks that.
 */
#ifndef CIS_LOCK_H
#define CIS_LOCK_H

#include "fork.h"

#include <pthread.h>
#include <stdbool.h>

/* They do nothing in a forked child, where a lost thread may hold it. */
void cis_lock(void);
void cis_unlock(void);

/* For exit(), which a signal handler may call over a thread that holds it. */
bool cis_lock_within(double seconds);

#ifdef CIS_ASSERTIONS
void cis_assert_lock(bool held);
#else
#define cis_assert_lock(held) ((void)0)
#endif

/* Monotonic seconds. Deadlines are on this clock, and may be infinite. */
double cis_now(void);

void cis_cond_init(pthread_cond_t *cond);

/* With the lock held: sleeps without it until cond is signalled. Returns false
 * if the deadline has passed. The caller checks its condition again. */
bool cis_wait_on(pthread_cond_t *cond, double deadline);

/* With the lock held: wakes all that wait on cond. */
void cis_signal(pthread_cond_t *cond);

/* The same on the condition that all application threads share. */
bool cis_wait(double deadline);
void cis_wake_waiters(void);

/* As cis_wait, for at most *patience seconds, from which it takes its time. */
bool cis_wait_within(double *patience);

/* Call it once, before any wait. */
void cis_lock_init(void);

#endif
