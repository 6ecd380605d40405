/* SPDX-License-Identifier: BSD-3-Clause
 * The process-wide lock, and bounded waits under it.
 */
#include "lock.h"

#include <ucs/sys/math.h>

#include <assert.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed;

#ifdef CIS_ASSERTIONS
static _Thread_local bool is_held;

void cis_assert_lock(bool held)
{
    assert(is_held == held);
}

#define CIS_NOTE_HELD(held) (cis_assert_lock(!(held)), is_held = (held))
#else
#define CIS_NOTE_HELD(held) ((void)0)
#endif

void cis_lock(void)
{
    CIS_NOTE_HELD(true);
    if (!cis_is_forked()) {
        pthread_mutex_lock(&lock);
    }
}

void cis_unlock(void)
{
    CIS_NOTE_HELD(false);
    if (!cis_is_forked()) {
        pthread_mutex_unlock(&lock);
    }
}

double cis_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

bool cis_lock_within(double seconds)
{
    double deadline = cis_now() + seconds;

    while (pthread_mutex_trylock(&lock) != 0) {
        if (cis_now() >= deadline) {
            return false;
        }

        usleep(100);
    }

    CIS_NOTE_HELD(true);
    return true;
}

void cis_cond_init(pthread_cond_t *cond)
{
    pthread_condattr_t attributes;

    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool cis_wait_on(pthread_cond_t *cond, double deadline)
{
    double now = cis_now();
    /* Sleeping in slices keeps an infinite deadline within a time_t. */
    double end           = ucs_min(deadline, now + 1e6);
    struct timespec wake = {.tv_sec = (time_t)end};

    cis_assert_lock(true);
    if (deadline <= now) {
        return false;
    }

    wake.tv_nsec = (long)((end - (double)wake.tv_sec) * 1e9);
    pthread_cond_timedwait(cond, &lock, &wake);
    return true;
}

void cis_signal(pthread_cond_t *cond)
{
    cis_assert_lock(true);
    pthread_cond_broadcast(cond);
}

bool cis_wait(double deadline)
{
    return cis_wait_on(&changed, deadline);
}

bool cis_wait_within(double *patience)
{
    double start = cis_now();
    bool waited  = cis_wait(start + *patience);

    *patience -= cis_now() - start;
    return waited;
}

void cis_wake_waiters(void)
{
    cis_signal(&changed);
}

void cis_lock_init(void)
{
    cis_cond_init(&changed);
}
