/* SPDX-License-Identifier: BSD-3-Clause
 * The process-wide lock, bounded waits and background threads.
 */
#include "base/lock.h"

#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

atomic_uint cis_process_lock;
bool cis_forked;

static cis_cond_t changed;
static void (*child_hook)(void);

static void futex(atomic_uint *word, int op, unsigned value,
                  const struct timespec *timeout)
{
    syscall(SYS_futex, word, op | FUTEX_PRIVATE_FLAG, value, timeout, NULL, 0);
}

void cis_lock_contended(void)
{
    while (atomic_exchange(&cis_process_lock, CIS_CONTENDED) != CIS_UNLOCKED) {
        futex(&cis_process_lock, FUTEX_WAIT, CIS_CONTENDED, NULL);
    }
}

void cis_unlock_contended(void)
{
    atomic_store(&cis_process_lock, CIS_UNLOCKED);
    futex(&cis_process_lock, FUTEX_WAKE, 1, NULL);
}

double cis_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

bool cis_wait_on(cis_cond_t *cond, double deadline)
{
    /* Sleeping in slices keeps an infinite deadline within a time_t. */
    const double longest_sleep = 1e6;
    unsigned signals           = cond->signals;
    double left                = deadline - cis_now();
    struct timespec timeout;

    if (cis_forked || (left <= 0)) {
        return false;
    }

    left            = (left < longest_sleep) ? left : longest_sleep;
    timeout.tv_sec  = (time_t)left;
    timeout.tv_nsec = (long)((left - (double)timeout.tv_sec) * 1e9);

    ++cond->waiters;
    cis_unlock();
    futex(&cond->signals, FUTEX_WAIT, signals, &timeout);
    cis_lock();
    --cond->waiters;
    return true;
}

void cis_signal(cis_cond_t *cond)
{
    if (cond->waiters > 0) {
        ++cond->signals;
        futex(&cond->signals, FUTEX_WAKE, INT_MAX, NULL);
    }
}

bool cis_wait(double deadline)
{
    return cis_wait_on(&changed, deadline);
}

void cis_wake_waiters(void)
{
    cis_signal(&changed);
}

static void after_fork_in_child(void)
{
    cis_forked = true;
    child_hook();
    cis_unlock();
}

bool cis_sync_init(void (*in_child)(void))
{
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
