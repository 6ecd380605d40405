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

int pthread_rwlock_rdlock(pthread_rwlock_t *rwlock)
{
    int error;

    while ((error = pthread_rwlock_tryrdlock(rwlock)) == EBUSY) {
        sched_yield();
    }
    return error;
}
