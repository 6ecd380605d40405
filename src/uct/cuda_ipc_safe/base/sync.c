/* SPDX-License-Identifier: BSD-3-Clause
 * The process-wide lock, bounded waits and background threads.
 */
#include "sync.h"

#include <signal.h>
#include <time.h>

pthread_mutex_t cis_process_lock = PTHREAD_MUTEX_INITIALIZER;
bool cis_forked;

static pthread_cond_t changed;
static void (*child_hook)(void);

double cis_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

bool cis_wait_on(pthread_cond_t *cond, double deadline)
{
    /* Sleeping in slices keeps an infinite deadline within a time_t. */
    const double longest_sleep = 1e6;
    double now                 = cis_now();
    struct timespec until;

    if (cis_forked || (now >= deadline)) {
        return false;
    }

    if (deadline > (now + longest_sleep)) {
        deadline = now + longest_sleep;
    }

    until.tv_sec  = (time_t)deadline;
    until.tv_nsec = (long)((deadline - (double)until.tv_sec) * 1e9);
    pthread_cond_timedwait(cond, &cis_process_lock, &until);
    return true;
}

bool cis_wait(double deadline)
{
    return cis_wait_on(&changed, deadline);
}

void cis_wake_waiters(void)
{
    pthread_cond_broadcast(&changed);
}

void cis_cond_init(pthread_cond_t *cond)
{
    pthread_condattr_t attr;

    pthread_condattr_init(&attr);
    pthread_condattr_setclock(&attr, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &attr);
    pthread_condattr_destroy(&attr);
}

static void after_fork_in_child(void)
{
    cis_forked = true;
    cis_cond_init(&changed); /* Its waiters did not come along. */
    child_hook();
    cis_unlock();
}

bool cis_sync_init(void (*in_child)(void))
{
    cis_cond_init(&changed);
    child_hook = in_child;
    return pthread_atfork(cis_lock, cis_unlock, after_fork_in_child) == 0;
}

bool cis_thread_start(pthread_t *thread, const char *name,
                      void *(*body)(void *))
{
    sigset_t all, saved;
    bool started;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    started = pthread_create(thread, NULL, body, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);

    if (started) {
        pthread_setname_np(*thread, name);
    }

    return started;
}
