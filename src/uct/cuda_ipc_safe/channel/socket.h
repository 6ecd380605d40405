/* SPDX-License-Identifier: BSD-3-Clause
 * Unix sockets that connect only processes of one user.
 *
 * All are close-on-exec and never block. The functions keep no state, and the
 * caller ends the descriptors that they return with cis_fd_close.
 */
#ifndef CIS_SOCKET_H
#define CIS_SOCKET_H

#include "message.h"

/* A message with its descriptors, which the holder must close. There are fewer
 * than the message says if this process had run out of them. */
typedef struct {
    cis_packet_t packet;
    int fds[CIS_MAX_GRANTS];
    unsigned fd_count;
} cis_msg_with_fds_t;

typedef enum {
    CIS_CONNECTED,
    CIS_CONNECT_ABSENT,  /* Nobody listens on that name in this namespace. */
    CIS_CONNECT_DEAD,    /* It did, and has ended. */
    CIS_CONNECT_FOREIGN, /* It is another user's. */
    CIS_CONNECT_FAILED
} cis_connect_t;

typedef enum {
    CIS_IO_DONE,
    CIS_IO_LATER,
    CIS_IO_CLOSED,
    CIS_IO_MALFORMED
} cis_io_t;

/* Each is followed by a process's id, in the abstract namespace. */
#define CIS_SOCKET_CHANNEL "cuda_ipc_safe/"
#define CIS_SOCKET_STATUS  "cuda_ipc_safe.status/"
#define CIS_SOCKET_DOOR    "cuda_ipc_safe.door/"

#define CIS_SOCKET_TYPE      (SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK)
#define CIS_SOCKET_PATH_SIZE 108

/* These three return -1 on failure. */
int cis_socket_listen_on(const char *path);
int cis_socket_listen(const char *prefix, const cis_id_t *process);
int cis_socket_accept(int listener);

cis_connect_t cis_socket_connect(const cis_id_t *process, int *fd_p);

cis_connect_t cis_socket_connect_to(const char *path, int *fd_p);

bool cis_socket_name(int fd, const char *prefix, const cis_id_t *process);
bool cis_socket_has_name(int fd, const char *prefix, const cis_id_t *process);

/* Whether the other end was opened by our own user. */
bool cis_socket_is_ours(int fd);

cis_io_t cis_socket_send(int fd, const cis_head_t *message, const int *fds,
                         unsigned fd_count);

/* Only after CIS_IO_DONE does msg hold a message and descriptors. */
cis_io_t cis_socket_receive(int fd, cis_msg_with_fds_t *msg);

void cis_msg_close_fds(cis_msg_with_fds_t *msg);

#endif
