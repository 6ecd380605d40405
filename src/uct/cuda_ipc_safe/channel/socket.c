/* SPDX-License-Identifier: BSD-3-Clause
 * Unix sockets that connect only processes of one user.
 */
#include "socket.h"
#include "base/fork.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

typedef struct {
    struct sockaddr_un address;
    socklen_t length;
} cis_name_t;

/* What the kernel reports for any user that our namespace cannot name. */
#define CIS_UNMAPPED_UID 65534

typedef union {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(CIS_MAX_GRANTS * sizeof(int))];
} cis_control_t;

/* An abstract name leaves no file behind, however the process ends. */
static cis_name_t name_of(const char *prefix, const cis_id_t *process)
{
    cis_name_t name = {.address.sun_family = AF_UNIX};

    name.length = offsetof(struct sockaddr_un, sun_path) + 1 +
                  snprintf(name.address.sun_path + 1, CIS_SOCKET_PATH_SIZE - 1,
                           "%s%016" PRIx64 "%016" PRIx64, prefix,
                           process->word[0], process->word[1]);
    return name;
}

static cis_name_t name_at(const char *path)
{
    cis_name_t name = {.address.sun_family = AF_UNIX,
                       .length             = sizeof(name.address)};

    snprintf(name.address.sun_path, CIS_SOCKET_PATH_SIZE, "%s", path);
    return name;
}

static bool bind_to(int fd, cis_name_t name)
{
    return bind(fd, (struct sockaddr *)&name.address, name.length) == 0;
}

bool cis_socket_name(int fd, const char *prefix, const cis_id_t *process)
{
    return bind_to(fd, name_of(prefix, process));
}

bool cis_socket_has_name(int fd, const char *prefix, const cis_id_t *process)
{
    cis_name_t expected = name_of(prefix, process);
    cis_name_t name     = {.length = sizeof(name.address)};

    return (getsockname(fd, (struct sockaddr *)&name.address, &name.length) ==
            0) &&
           (name.length == expected.length) &&
           (memcmp(&name.address, &expected.address, name.length) == 0);
}

static int listen_on(cis_name_t name)
{
    int fd = CIS_FD_FROM(socket(AF_UNIX, CIS_SOCKET_TYPE, 0));

    if ((fd >= 0) && (!bind_to(fd, name) || (listen(fd, SOMAXCONN) != 0))) {
        cis_fd_close(&fd);
    }

    return fd;
}

int cis_socket_listen(const char *prefix, const cis_id_t *process)
{
    return listen_on(name_of(prefix, process));
}

int cis_socket_listen_on(const char *path)
{
    return listen_on(name_at(path));
}

int cis_socket_accept(int listener)
{
    return CIS_FD_FROM(
        accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

static cis_connect_t connect_to(cis_name_t name, int *fd_p)
{
    int fd               = CIS_FD_FROM(socket(AF_UNIX, CIS_SOCKET_TYPE, 0));
    cis_connect_t result = CIS_CONNECT_FAILED;

    if (fd < 0) {
        return result;
    }

    if (connect(fd, (struct sockaddr *)&name.address, name.length) != 0) {
        result = (errno == ECONNREFUSED) ? CIS_CONNECT_ABSENT : result;
    } else if (cis_socket_is_ours(fd)) {
        *fd_p = fd;
        return CIS_CONNECTED;
    } else {
        result = CIS_CONNECT_FOREIGN;
    }

    cis_fd_close(&fd);
    return result;
}

cis_connect_t cis_socket_connect(const cis_id_t *process, int *fd_p)
{
    return connect_to(name_of(CIS_SOCKET_CHANNEL, process), fd_p);
}

cis_connect_t cis_socket_connect_to(const char *path, int *fd_p)
{
    return connect_to(name_at(path), fd_p);
}

static bool every_user_is_mapped(void)
{
    int fd       = open("/proc/self/uid_map", O_RDONLY | O_CLOEXEC);
    char map[64] = "";
    bool all;

    if (fd < 0) {
        return false;
    }

    all = (read(fd, map, sizeof(map) - 1) > 0) &&
          (strstr(map, " 4294967295") != NULL);
    close(fd);
    return all;
}

bool cis_socket_is_ours(int fd)
{
    struct ucred peer;
    socklen_t length = sizeof(peer);

    return (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0) &&
           (peer.uid == geteuid()) &&
           ((peer.uid != CIS_UNMAPPED_UID) || every_user_is_mapped());
}

static cis_io_t io_failure(void)
{
    return ((errno == EAGAIN) || (errno == EINTR) || (errno == ETOOMANYREFS))
               ? CIS_IO_LATER
               : CIS_IO_CLOSED;
}

cis_io_t cis_socket_send(int fd, const cis_head_t *message, const int *fds,
                         unsigned fd_count)
{
    struct iovec data     = {(void *)message, cis_message_length(message)};
    struct msghdr header  = {.msg_iov = &data, .msg_iovlen = 1};
    size_t fds_size       = fd_count * sizeof(*fds);
    cis_control_t control = {.bytes = {0}};

    if (fd_count > 0) {
        header.msg_control       = control.bytes;
        header.msg_controllen    = CMSG_SPACE(fds_size);
        control.align.cmsg_level = SOL_SOCKET;
        control.align.cmsg_type  = SCM_RIGHTS;
        control.align.cmsg_len   = CMSG_LEN(fds_size);
        memcpy(control.bytes + CMSG_LEN(0), fds, fds_size);
    }

    return (sendmsg(fd, &header, MSG_NOSIGNAL) < 0) ? io_failure()
                                                    : CIS_IO_DONE;
}

cis_io_t cis_socket_receive(int fd, cis_msg_with_fds_t *msg)
{
    struct iovec data = {&msg->packet, sizeof(msg->packet)};
    cis_control_t control;
    struct msghdr header = {.msg_iov        = &data,
                            .msg_iovlen     = 1,
                            .msg_control    = control.bytes,
                            .msg_controllen = sizeof(control.bytes)};
    bool deferred        = cis_fork_defer();
    ssize_t length       = recvmsg(fd, &header, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *rights;
    unsigned expected;

    msg->fd_count = 0;

    /* We ask for no other kind, and the kernel joins rights into one. */
    rights = (length < 0) ? NULL : CMSG_FIRSTHDR(&header);
    if ((rights != NULL) && (rights->cmsg_level == SOL_SOCKET) &&
        (rights->cmsg_type == SCM_RIGHTS)) {
        msg->fd_count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(msg->fds, control.bytes + CMSG_LEN(0),
               msg->fd_count * sizeof(int));
    }

    for (unsigned i = 0; i < msg->fd_count; ++i) {
        cis_fd_own(msg->fds[i]);
    }

    cis_fork_allow(deferred);
    if (length < 0) {
        return io_failure();
    }

    if (!(header.msg_flags & MSG_TRUNC) &&
        cis_packet_is_valid(&msg->packet, length)) {
        /* Truncation with too few is our own shortage, not the peer's fault. */
        expected = cis_packet_fd_count(&msg->packet);
        if ((header.msg_flags & MSG_CTRUNC) ? (msg->fd_count < expected)
                                            : (msg->fd_count == expected)) {
            return CIS_IO_DONE;
        }
    }

    cis_msg_close_fds(msg);
    return (length == 0) ? CIS_IO_CLOSED : CIS_IO_MALFORMED;
}

void cis_msg_close_fds(cis_msg_with_fds_t *msg)
{
    while (msg->fd_count > 0) {
        cis_fd_close(&msg->fds[--msg->fd_count]);
    }
}
