/* SPDX-License-Identifier: BSD-3-Clause
 * Our background threads. runtime.c gives each its work and stops it; whoever
 * has something for one starts and wakes it. Call these with the lock held.
 */
#ifndef CIS_THREAD_H
#define CIS_THREAD_H

#include "lock.h"

typedef struct {
    const char *name;
    /* Does some work, and may release the lock meanwhile. Returns when to be
     * called again, unless the thread is woken before. */
    double (*work)(void);
    pthread_t handle;
    pthread_cond_t wake;
    bool started;
    bool working;
    double working_since;
    bool woken;
    bool stopping;
} cis_thread_t;

/* Makes the closes and other calls that can wait for kernels or frees. */
extern cis_thread_t cis_reaper;

/* Makes the channel's other driver calls, so that neither holds it up. */
extern cis_thread_t cis_worker;

/* Starts the copies that the application has left; see copy/timer.h. */
extern cis_thread_t cis_timer;

/* Starts the posts that had to wait; see copy/waiting.h. */
extern cis_thread_t cis_resumer;

/* at_exit is registered when the first thread starts. The driver and the CUDA
 * runtime are in use by then, so their exit handlers run after it. */
void cis_threads_init(void (*at_exit)(void));

/* Needs no lock. */
bool cis_thread_is_ours(void);

/* Does nothing if it runs already. It takes no signal. */
bool cis_thread_start(cis_thread_t *thread);

void cis_thread_wake(cis_thread_t *thread);

/* Without the lock: starts and wakes one that works in the application's
 * contexts. False if none may enter those now. */
bool cis_thread_summon(cis_thread_t *thread);

/* Joins it, if it was started. */
void cis_thread_stop_unlocking(cis_thread_t *thread);

#endif
