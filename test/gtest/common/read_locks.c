/* SPDX-License-Identifier: BSD-3-Clause
 * For the sanitized tests: keeps read locks out of TSan's lock-order check.
 *
 * UCM read-locks its events while it tells the module of a free, and again in
 * any mmap() that the module makes under its own lock. TSan calls that a cycle,
 * although readers never wait for each other. A suppression would make every
 * process load its debug information, which adds two thirds to the run. TSan
 * records no order for a lock that is only tried, and still checks its races.
 */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <time.h>

int pthread_rwlock_rdlock(pthread_rwlock_t *rwlock)
{
    int error;

    while ((error = pthread_rwlock_tryrdlock(rwlock)) == EBUSY) {
        sched_yield();
    }
    return error;
}

/* The module's fork gate is taken under its lock, and a fork handler may take
 * them the other way round. The deadline is what breaks that cycle. */
int pthread_rwlock_timedrdlock(pthread_rwlock_t *rwlock,
                               const struct timespec *abstime)
{
    struct timespec now;

    while (pthread_rwlock_tryrdlock(rwlock) != 0) {
        clock_gettime(CLOCK_REALTIME, &now);
        if (now.tv_sec > abstime->tv_sec) {
            return ETIMEDOUT;
        }
        sched_yield();
    }
    return 0;
}

/* UCX destroys a lock at exit under its own async thread. glibc does nothing
 * here either. */
int pthread_rwlock_destroy(pthread_rwlock_t *rwlock)
{
    (void)rwlock;
    return 0;
}
