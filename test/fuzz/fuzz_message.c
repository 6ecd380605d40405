/* SPDX-License-Identifier: BSD-3-Clause
 * Channel messages, received from a real socket pair. An input's first byte is
 * how many descriptors go with the message, and the rest is the message.
 */
#include "channel/socket.h"
#include "fuzz.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

/* More than any message may carry. */
#define MAX_FDS (CIS_MAX_HANDLES + 8)

static void send_raw(int socket, const uint8_t *data, size_t size, int fd,
                     unsigned fd_count)
{
    union {
        struct cmsghdr head;
        char bytes[CMSG_SPACE(MAX_FDS * sizeof(int))];
    } control            = {.bytes = {0}};
    struct iovec payload = {(void *)data, size};
    struct msghdr header = {.msg_iov = &payload, .msg_iovlen = 1};

    if (fd_count > 0) {
        header.msg_control      = &control;
        header.msg_controllen   = CMSG_SPACE(fd_count * sizeof(int));
        control.head.cmsg_level = SOL_SOCKET;
        control.head.cmsg_type  = SCM_RIGHTS;
        control.head.cmsg_len   = CMSG_LEN(fd_count * sizeof(int));
    }

    for (unsigned i = 0; i < fd_count; ++i) {
        memcpy(control.bytes + CMSG_LEN(i * sizeof(int)), &fd, sizeof(fd));
    }

    REQUIRE(sendmsg(socket, &header, 0) == (ssize_t)size);
}

/* What the exporter and the importer take for granted about a message. */
static void check_accepted(const cis_msg_with_fds_t *msg, const uint8_t *data,
                           size_t size, unsigned fd_count)
{
    const cis_message_t *head = &msg->packet.head;
    unsigned handles = (head->type == CIS_MESSAGE_REPLY) ? head->count : 0;

    if (head->type == CIS_MESSAGE_LIST) {
        REQUIRE((head->version == CIS_SPAN_VERSION) &&
                (head->first < head->count));
        REQUIRE((size == sizeof(*head)) && (fd_count == 0));
        return;
    }

    REQUIRE((head->magic == CIS_MESSAGE_MAGIC) &&
            (head->version == CIS_WIRE_VERSION));
    REQUIRE((head->type >= CIS_MESSAGE_OPEN) &&
            (head->type < CIS_MESSAGE_LAST));
    REQUIRE(head->count <= CIS_MAX_HANDLES);
    REQUIRE((head->count == 0) || (head->handle_type == CIS_HANDLE_FD) ||
            (head->handle_type == CIS_HANDLE_FABRIC));
    REQUIRE((handles == 0) || (head->reason == CIS_USABLE));
    REQUIRE(size == (sizeof(*head) + (handles * sizeof(cis_handle_t))));
    REQUIRE(memcmp(&msg->packet, data, size) == 0);

    REQUIRE(fd_count == ((head->handle_type == CIS_HANDLE_FD) ? handles : 0));
    REQUIRE(msg->fd_count == fd_count);
    for (unsigned i = 0; i < fd_count; ++i) {
        REQUIRE(fcntl(msg->fds[i], F_GETFD) == FD_CLOEXEC);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int sockets[2], witness[2];
    cis_msg_with_fds_t msg;
    unsigned fd_count;
    char byte;

    if ((size == 0) || (size > (2 * sizeof(cis_packet_t)))) {
        return 0;
    }

    fd_count = data[0] % (MAX_FDS + 1);
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, sockets) ==
            0);
    REQUIRE(pipe2(witness, O_NONBLOCK) == 0);
    send_raw(sockets[0], data + 1, size - 1, witness[1], fd_count);
    close(witness[1]);

    if (cis_socket_receive(sockets[1], &msg) == CIS_IO_DONE) {
        check_accepted(&msg, data + 1, size - 1, fd_count);
        cis_msg_close_fds(&msg);
    }

    /* The pipe ends only when every copy of its other end has been closed. */
    REQUIRE(read(witness[0], &byte, 1) == 0);
    REQUIRE(cis_socket_receive(sockets[1], &msg) == CIS_IO_LATER);

    close(witness[0]);
    close(sockets[0]);
    close(sockets[1]);
    return 0;
}
