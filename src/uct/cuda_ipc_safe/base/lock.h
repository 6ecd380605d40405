/* SPDX-License-Identifier: BSD-3-Clause
 * The process-wide lock, bounded waits and background threads.
 *
 * One lock guards all that threads share: exports, imports, connections and
 * the registries. It is never held across a driver call, a blocking system
 * call or a completion, and put, get and progress do not take it in steady
 * state. It is not recursive. Having only one lets fork find every table in a
 * consistent state.
 *
 * It is a plain futex lock, since each rendezvous message takes it three times,
 * and pthread's calls would be half of what a cached key costs.
 */
#ifndef CIS_SYNC_H
#define CIS_SYNC_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* For variables: -fvisibility misses declarations, which costs every access. */
#define CIS_HIDDEN __attribute__((visibility("hidden")))

enum {
    CIS_UNLOCKED,
    CIS_LOCKED,
    CIS_CONTENDED
};

/* A condition to wait on with the lock. A zeroed one is ready. */
typedef struct {
    atomic_uint signals;
    unsigned waiters; /* Under the lock. */
} cis_cond_t;

extern CIS_HIDDEN atomic_uint cis_process_lock;

/* True in a child of fork. CUDA is unusable there and our threads are gone, so
 * the child may only release things. Written before the child has threads. */
extern CIS_HIDDEN bool cis_forked;

__attribute__((cold)) void cis_lock_contended(void);
__attribute__((cold)) void cis_unlock_contended(void);

static inline void cis_lock(void)
{
    unsigned expected = CIS_UNLOCKED;

    if (!atomic_compare_exchange_strong(&cis_process_lock, &expected,
                                        CIS_LOCKED)) {
        cis_lock_contended();
    }
}

static inline void cis_unlock(void)
{
    if (atomic_fetch_sub(&cis_process_lock, 1) != CIS_LOCKED) {
        cis_unlock_contended();
    }
}

/* Monotonic seconds. Deadlines are on this clock, and may be infinite. */
double cis_now(void);

/* With the lock held: sleeps without it until cond is signalled. Returns false
 * if the deadline has passed. The caller checks its condition again. */
bool cis_wait_on(cis_cond_t *cond, double deadline);

/* With the lock held: wakes all that wait on cond. */
void cis_signal(cis_cond_t *cond);

/* The same on the condition that all application threads share. */
bool cis_wait(double deadline);
void cis_wake_waiters(void);

/* Call it once. in_child runs after fork with the lock held. */
bool cis_sync_init(void (*in_child)(void));

/* Starts a joinable thread that takes no signal meant for the application. */
bool cis_thread_start(pthread_t *thread, const char *name,
                      void *(*body)(void *));

#endif
