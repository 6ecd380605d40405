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
#define MAX_FDS (CIS_MAX_GRANTS + 8)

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
    const cis_head_t *head = &msg->packet.message.head;
    bool is_answer         = head->type == CIS_MESSAGE_ANSWER;
    unsigned grants        = is_answer ? msg->packet.answer.count : 0;
    unsigned fds =
        (head->type == CIS_MESSAGE_KNOCK) || (head->type == CIS_MESSAGE_WORDS);
    const cis_question_msg_t *question = &msg->packet.question;
    bool is_write                      = (head->type == CIS_MESSAGE_QUESTION) &&
                                         (question->flags & CIS_ASK_WRITE);
    uint64_t bytes = is_answer  ? msg->packet.answer.bytes
                     : is_write ? (question->end - question->start)
                                : 0;
    uint64_t end   = 0;

    REQUIRE((head->magic == CIS_MESSAGE_MAGIC) &&
            (head->version == CIS_WIRE_VERSION));
    REQUIRE((head->type >= CIS_MESSAGE_KNOCK) &&
            (head->type < CIS_MESSAGE_LAST));
    REQUIRE(grants <= CIS_MAX_GRANTS);
    REQUIRE(bytes <= ((grants == 0) ? CIS_MAX_RELAYED : 0));
    REQUIRE(is_answer  ? (size == (sizeof(cis_answer_t) + bytes +
                                   (grants * sizeof(cis_grant_t))))
            : is_write ? (size == (sizeof(*question) + bytes))
                       : (size <= sizeof(cis_message_t)));
    REQUIRE(memcmp((const char *)&msg->packet, data, size) == 0);

    for (unsigned i = 0; i < grants; ++i) {
        const cis_grant_t *grant = &msg->packet.grants[i];

        REQUIRE((grant->region.base >= end) && (grant->region.size != 0));
        REQUIRE(!__builtin_add_overflow(grant->region.base, grant->region.size,
                                        &end));
        REQUIRE(grant->handle_type <= CIS_HANDLE_FABRIC);
        fds += grant->handle_type == CIS_HANDLE_FD;
    }

    REQUIRE(fd_count == fds);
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
