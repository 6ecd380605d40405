/* SPDX-License-Identifier: BSD-3-Clause
 * Connections between processes of one user, and the thread that serves them.
 *
 * Call everything with the lock held. Nothing here blocks on a peer: what a
 * socket will not take waits in a queue.
 */
#ifndef CIS_CHANNEL_H
#define CIS_CHANNEL_H

#include "socket.h"

#include <ucs/datastruct/list.h>

typedef struct cis_conn cis_conn_t;

/* Called on the service thread, or when that stops, with the lock held. */
typedef struct {
    /* A well-formed message. It must not wait, and may take the descriptors by
     * zeroing fd_count. False drops the peer. */
    bool (*received)(cis_conn_t *conn, cis_msg_with_fds_t *msg);
    /* The last call; the owner frees the connection here and nowhere else. */
    void (*closed)(cis_conn_t *conn);
} cis_conn_ops_t;

/* Embedded in its owner, which sets ops before handing it over. */
struct cis_conn {
    const cis_conn_ops_t *ops;
    double deadline; /* The owner's to set: it is dropped then, unless 0. */
    int fd;
    bool dropped;
    bool misbehaved; /* Dropped for what it sent, or failed to. */
    unsigned queued;
    ucs_list_link_t queue;
    ucs_list_link_t link;
};

/* Call it once. admit returns a zeroed connection with its ops set, or NULL to
 * turn a caller away. */
void cis_channel_init(cis_conn_t *(*admit)(void));

/* Starts the thread, which also answers `ucx-cuda-safe status`. */
bool cis_channel_start(void);

/* Listens under this process's id, if it does not yet. */
bool cis_channel_listen(void);

/* Fills the members that say where this process listens. */
void cis_channel_describe(cis_owner_t *owner);

/* conn is zeroed but for its ops, and stays the caller's on failure. */
cis_connect_t cis_channel_connect(cis_conn_t *conn, const cis_owner_t *owner);

/* Sends a message without grants, now or later. If that is impossible, or
 * the peer has left too many unread, it drops the connection. */
void cis_conn_send(cis_conn_t *conn, const cis_head_t *message);

/* Sends at once or not at all. The descriptors stay the caller's. */
bool cis_conn_try_send(cis_conn_t *conn, const cis_msg_with_fds_t *msg);

/* Hangs up. The closed callback follows later. */
void cis_conn_drop(cis_conn_t *conn);

/* The same, for a peer that has passed a limit. */
void cis_conn_expel(cis_conn_t *conn);

/* Waits until what has arrived so far has been read, or until deadline. */
void cis_channel_catch_up_unlocking(double deadline);

/* Joins the thread, and closes everything. */
void cis_channel_stop_unlocking(void);

#endif
