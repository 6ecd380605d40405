/* SPDX-License-Identifier: BSD-3-Clause
 * What fork does to us.
 *
 * Our handlers do not take the process lock: other handlers, before or after
 * ours, may deregister memory or wait for a thread that does. So a child cannot
 * trust our tables, and every entry point leaves them alone there. The child
 * only closes its copies of our descriptors, which would keep GPU memory
 * occupied and the parent looking alive. Any thread may call these.
 */
#ifndef CIS_FORK_H
#define CIS_FORK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

/* Call it once. */
bool cis_fork_init(void);

/* Forks under way. It stays above 0 in a child. */
extern atomic_uint cis_forks;
bool cis_fork_is_child(void);

/* True in a child, also in handlers that run before ours. */
static inline bool cis_is_forked(void)
{
    return (cis_forks > 0) && cis_fork_is_child();
}

/* A deadline for pthread's timed locks, which go by the wall clock. */
struct timespec cis_realtime_in(long nanoseconds);

/* Around a call that makes descriptors, and cis_fd_own for each, so that no
 * fork comes between. Pass the result of the one to the other. */
bool cis_fork_defer(void);
void cis_fork_allow(bool deferred);

/* Has children close it. Returns fd, which may be negative. */
int cis_fd_own(int fd);

/* Closes what was owned, and sets it to -1, unless it is that already. */
void cis_fd_close(int *fd);

/* An owned descriptor from a call that returns one. */
#define CIS_FD_FROM(call)                                                      \
    ({                                                                         \
        bool deferred_ = cis_fork_defer();                                     \
        int fd_        = cis_fd_own(call);                                     \
        cis_fork_allow(deferred_);                                             \
        fd_;                                                                   \
    })

#endif
