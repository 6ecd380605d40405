/* SPDX-License-Identifier: BSD-3-Clause
 * The process-wide lock, bounded waits and background threads.
 *
 * One lock guards all that threads share: exports, imports, connections and
 * the registries. It is never held across a driver call, a blocking system
 * call or a completion, and put, get and progress do not take it in steady
 * state. It is not recursive. Having only one lets fork find every table in a
 * consistent state.
 */
#ifndef CIS_SYNC_H
#define CIS_SYNC_H

#include <pthread.h>
#include <stdbool.h>

extern pthread_mutex_t cis_process_lock;

/* True in a child of fork. CUDA is unusable there and our threads are gone, so
 * the child may only release things. Written before the child has threads. */
extern bool cis_forked;

static inline void cis_lock(void)
{
    pthread_mutex_lock(&cis_process_lock);
}

static inline void cis_unlock(void)
{
    pthread_mutex_unlock(&cis_process_lock);
}

/* Monotonic seconds. Deadlines are on this clock, and may be infinite. */
double cis_now(void);

/* With the lock held: sleeps without it until cond is signalled. Returns false
 * if the deadline has passed. The caller checks its condition again. */
bool cis_wait_on(pthread_cond_t *cond, double deadline);

/* The same on the condition that all application threads share. */
bool cis_wait(double deadline);
void cis_wake_waiters(void);

/* Prepares a condition for cis_wait_on. */
void cis_cond_init(pthread_cond_t *cond);

/* Call once, before any wait. in_child runs after fork with the lock held. */
bool cis_sync_init(void (*in_child)(void));

/* Starts a joinable thread that takes no signal meant for the application. */
bool cis_thread_start(pthread_t *thread, const char *name,
                      void *(*body)(void *));

#endif
