/* SPDX-License-Identifier: BSD-3-Clause
 * Preloaded, answers SO_PEERCRED with the caller's own process and user, as
 * gVisor did until November 2025. */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int getsockopt(int fd, int level, int optname, void *optval, socklen_t *optlen)
{
    if (level == SOL_SOCKET && optname == SO_PEERCRED) {
        *(struct ucred *)optval =
            (struct ucred){getpid(), geteuid(), getegid()};
        return 0;
    }

    return (int)syscall(SYS_getsockopt, fd, level, optname, optval, optlen);
}
