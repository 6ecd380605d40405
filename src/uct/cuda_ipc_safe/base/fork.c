/* SPDX-License-Identifier: BSD-3-Clause
 * What fork does to us.
 */
#include "fork.h"

#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <unistd.h>

/* The kernel's default for fs.nr_open. Untouched pages cost nothing. */
#define CIS_MAX_FDS (1 << 20)

/* In nanoseconds. Another fork handler may be waiting for a lock that the
 * caller holds. A stray descriptor in the child is better than a deadlock. */
#define CIS_GATE_WAIT 1000000000

static struct {
    pid_t pid;
    bool is_child;
    /* Shared while descriptors come or go, exclusive during a fork. */
    pthread_rwlock_t gate;
    atomic_bool gate_is_stuck; /* Until this fork has ended. */
    _Atomic uint64_t owned[CIS_MAX_FDS / 64];
} state = {.gate = PTHREAD_RWLOCK_INITIALIZER};

atomic_uint cis_forks;
static _Thread_local bool holds_gate;

bool cis_fork_is_child(void)
{
    return state.is_child || (getpid() != state.pid);
}

struct timespec cis_realtime_in(long nanoseconds)
{
    struct timespec then;

    clock_gettime(CLOCK_REALTIME, &then);
    then.tv_nsec += nanoseconds;
    then.tv_sec += then.tv_nsec / 1000000000;
    then.tv_nsec %= 1000000000;
    return then;
}

bool cis_fork_defer(void)
{
    struct timespec deadline = cis_realtime_in(CIS_GATE_WAIT);

    if (holds_gate || state.gate_is_stuck) {
        return false;
    }

    if (pthread_rwlock_timedrdlock(&state.gate, &deadline) != 0) {
        state.gate_is_stuck = true;
        return false;
    }

    return true;
}

void cis_fork_allow(bool deferred)
{
    if (deferred) {
        pthread_rwlock_unlock(&state.gate);
    }
}

static uint64_t bit_of(int fd)
{
    return (uint64_t)1 << (fd % 64);
}

int cis_fd_own(int fd)
{
    if ((fd >= 0) && (fd < CIS_MAX_FDS)) {
        state.owned[fd / 64] |= bit_of(fd);
    }

    return fd;
}

void cis_fd_close(int *fd)
{
    int saved_errno = errno;
    bool deferred;

    if (*fd < 0) {
        return;
    }

    deferred = cis_fork_defer();
    if (*fd < CIS_MAX_FDS) {
        state.owned[*fd / 64] &= ~bit_of(*fd);
    }

    close(*fd);
    cis_fork_allow(deferred);
    *fd   = -1;
    errno = saved_errno;
}

static void before_fork(void)
{
    struct timespec deadline = cis_realtime_in(CIS_GATE_WAIT);

    ++cis_forks;
    holds_gate = !state.is_child &&
                 (pthread_rwlock_timedwrlock(&state.gate, &deadline) == 0);
}

static void in_parent(void)
{
    cis_fork_allow(holds_gate);
    holds_gate          = false;
    state.gate_is_stuck = false;
    --cis_forks;
}

static void in_child(void)
{
    for (int word = 0; (word < (CIS_MAX_FDS / 64)) && !state.is_child; ++word) {
        for (uint64_t bits = state.owned[word]; bits != 0; bits &= bits - 1) {
            close((64 * word) + __builtin_ctzll(bits));
        }
    }

    state.is_child = true;
}

bool cis_fork_init(void)
{
    state.pid = getpid();
    return pthread_atfork(before_fork, in_parent, in_child) == 0;
}
