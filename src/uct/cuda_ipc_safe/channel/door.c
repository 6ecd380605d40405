/* SPDX-License-Identifier: BSD-3-Clause
 * Reaching a process that shares our process ids, but not our network.
 */
#include "door.h"
#include "base/fork.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* The same on every architecture that CUDA has, and newer than glibc 2.28. */
#define CIS_SYS_PIDFD_OPEN  434
#define CIS_SYS_PIDFD_GETFD 438

static uint32_t pid_namespace(void)
{
    struct stat info;

    return (stat("/proc/self/ns/pid", &info) == 0) ? info.st_ino : 0;
}

bool cis_door_make_id(cis_id_t *process)
{
    bool made = cis_id_generate(process);

    process->word[1] = ((uint64_t)pid_namespace() << 32) | (uint32_t)getpid();
    return made;
}

static bool make_pair(int *one, int *other)
{
    bool deferred = cis_fork_defer();
    int fds[2]    = {-1, -1};
    bool made     = socketpair(AF_UNIX, CIS_SOCKET_TYPE, 0, fds) == 0;

    *one   = cis_fd_own(made ? fds[0] : -1);
    *other = cis_fd_own(made ? fds[1] : -1);
    cis_fork_allow(deferred);
    return made;
}

/* The name tells a caller that the number still stands for this door. */
void cis_door_open(const cis_id_t *process, cis_door_t *door)
{
    if (make_pair(&door->inner, &door->outer) &&
        !cis_socket_name(door->outer, CIS_SOCKET_DOOR, process)) {
        cis_fd_close(&door->inner);
        cis_fd_close(&door->outer);
    }
}

int cis_door_accept(int inner)
{
    cis_msg_with_fds_t msg;
    cis_io_t result = cis_socket_receive(inner, &msg);

    if ((result == CIS_IO_DONE) && (msg.fd_count == 1) &&
        (fcntl(msg.fds[0], F_SETFL, O_NONBLOCK) == 0)) {
        return msg.fds[0];
    }

    cis_msg_close_fds(&msg);
    errno = (result == CIS_IO_CLOSED) ? EPIPE : EAGAIN;
    return -1;
}

static cis_connect_t knock(int door, int *fd_p)
{
    const cis_head_t message = cis_head(CIS_MESSAGE_KNOCK);
    int theirs;

    if (make_pair(fd_p, &theirs) &&
        (cis_socket_send(door, &message, &theirs, 1) != CIS_IO_DONE)) {
        cis_fd_close(fd_p);
    }

    cis_fd_close(&theirs);
    return (*fd_p >= 0) ? CIS_CONNECTED : CIS_CONNECT_FAILED;
}

bool cis_door_has_our_pid(const cis_id_t *process)
{
    return (pid_t)process->word[1] == getpid();
}

pid_t cis_door_pid(const cis_id_t *process)
{
    uint32_t namespace = process->word[1] >> 32;

    return ((namespace != 0) && (namespace == pid_namespace()))
               ? (pid_t)process->word[1]
               : 0;
}

cis_connect_t cis_door_connect(const cis_id_t *process, int outer, int *fd_p)
{
    pid_t pid = cis_door_pid(process);
    cis_connect_t result;
    int pidfd, door;

    if (pid == 0) {
        return CIS_CONNECT_ABSENT;
    }

    pidfd = CIS_FD_FROM((int)syscall(CIS_SYS_PIDFD_OPEN, pid, 0));
    door =
        (pidfd < 0)
            ? -1
            : CIS_FD_FROM((int)syscall(CIS_SYS_PIDFD_GETFD, pidfd, outer, 0));
    if (door < 0) {
        result = ((errno == ESRCH) || (errno == EBADF)) ? CIS_CONNECT_DEAD
                                                        : CIS_CONNECT_ABSENT;
    } else if (!cis_socket_has_name(door, CIS_SOCKET_DOOR, process)) {
        result = CIS_CONNECT_DEAD;
    } else {
        result =
            cis_socket_is_ours(door) ? knock(door, fd_p) : CIS_CONNECT_FOREIGN;
    }

    cis_fd_close(&door);
    cis_fd_close(&pidfd);
    return result;
}
