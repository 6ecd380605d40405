/* SPDX-License-Identifier: BSD-3-Clause
 * The importer's end of the channel.
 */
#include "peer.h"
#include "import.h"
#include "state.h"

#include <stdlib.h>

/* Seconds in which a silent exporter's keys fall back without a wait. */
#define CIS_BACK_OFF 1.0

/* Seconds before asking again for handles that the exporter could not send. */
#define CIS_RETRY_PAUSE 1e-3

typedef struct {
    cis_conn_t conn;
    cis_id_t process;
    bool accepted;       /* It has granted us something. */
    double silent_until; /* Not asked before then, having timed out. */
    ucs_list_link_t requests;
    ucs_list_link_t link;
} cis_peer_t;

/* On the asker's stack, and on its peer's list until peer is NULL. */
typedef struct {
    const cis_message_t *message;
    cis_msg_with_fds_t *reply;
    cis_reason_t reason;
    bool must_repeat;
    cis_peer_t *peer;
    ucs_list_link_t link;
} cis_request_t;

static void request_end(cis_request_t *request, cis_reason_t reason)
{
    request->reason = reason;
    request->peer   = NULL;
    ucs_list_del(&request->link);
    cis_wake_waiters();
}

static bool take_reply(cis_request_t *request, cis_msg_with_fds_t *msg)
{
    const cis_message_t *asked = request->message, *head = &msg->packet.head;
    cis_reason_t reason = cis_reason_from_wire(head->reason);

    if (reason == CIS_REASON_PEER_UNREACHABLE) {
        request->must_repeat = true;
        cis_wake_waiters();
        return true;
    }

    if (reason == CIS_USABLE) {
        if ((head->count != asked->count) || (head->first != asked->first) ||
            (head->handle_type != asked->handle_type)) {
            return false;
        }

        if (msg->fd_count < cis_message_fd_count(head)) {
            reason = CIS_REASON_OUT_OF_MEMORY;
        } else {
            *request->reply = *msg;
            msg->fd_count   = 0;
        }
    }

    request_end(request, reason);
    return true;
}

static bool handle_reply(cis_peer_t *peer, cis_msg_with_fds_t *msg)
{
    cis_request_t *request;

    peer->accepted |= msg->packet.head.reason != CIS_REASON_STALE_KEY;
    ucs_list_for_each (request, &peer->requests, link) {
        if (request->message->sequence == msg->packet.head.sequence) {
            if (!take_reply(request, msg)) {
                return false;
            }
            break; /* Otherwise it came too late, which does no harm. */
        }
    }

    /* The exporter would soon drop us as unverified, maybe just when a good
     * key arrives. */
    if (!peer->accepted && ucs_list_is_empty(&peer->requests)) {
        cis_conn_drop(&peer->conn);
    }

    return true;
}

static bool peer_received(cis_conn_t *conn, cis_msg_with_fds_t *msg)
{
    cis_peer_t *peer = ucs_container_of(conn, cis_peer_t, conn);

    peer->silent_until = 0;
    switch (msg->packet.head.type) {
    case CIS_MESSAGE_REPLY:
        return handle_reply(peer, msg);
    case CIS_MESSAGE_REVOKE:
    case CIS_MESSAGE_INVALIDATE:
        return cis_import_obey(conn, &msg->packet.head);
    default:
        return false;
    }
}

static void peer_closed(cis_conn_t *conn)
{
    cis_peer_t *peer = ucs_container_of(conn, cis_peer_t, conn);
    cis_request_t *request, *next;

    ucs_list_for_each_safe (request, next, &peer->requests, link) {
        request_end(request, conn->misbehaved ? CIS_REASON_PEER_UNREACHABLE
                                              : CIS_REASON_STALE_KEY);
    }

    cis_imports_orphan(conn);
    ucs_list_del(&peer->link);
    --cis_stats[CIS_STAT_PEERS];
    free(peer);
}

static cis_reason_t peer_create(const cis_key_body_t *key, cis_conn_t **conn_p)
{
    static const cis_conn_ops_t ops = {peer_received, peer_closed};
    cis_peer_t *peer                = calloc(1, sizeof(*peer));
    cis_connect_t result;

    if (peer == NULL) {
        return CIS_REASON_OUT_OF_MEMORY;
    }

    peer->conn.ops = &ops;
    errno          = 0;
    result         = cis_channel_connect(&peer->conn, &key->process);
    if (result == CIS_CONNECTED) {
        peer->process = key->process;
        ucs_list_head_init(&peer->requests);
        ucs_list_add_tail(&cis_importer.peers, &peer->link);
        ++cis_stats[CIS_STAT_PEERS];
        *conn_p = &peer->conn;
        return CIS_USABLE;
    }

    free(peer);
    if (result == CIS_CONNECT_FAILED) {
        return cis_reason_or_shortage(CIS_REASON_PEER_UNREACHABLE);
    }

    /* Silence in its own namespace means that the exporter is gone. */
    return (key->network == cis_process.network) ? CIS_REASON_STALE_KEY
                                                 : CIS_USABLE;
}

cis_reason_t cis_peer_connect(const cis_key_body_t *key, cis_conn_t **conn_p)
{
    cis_peer_t *peer;

    *conn_p = NULL;
    if (!cis_process.settings.channel || (key->network == 0) ||
        (key->node != cis_process.node)) {
        return CIS_USABLE;
    }

    ucs_list_for_each (peer, &cis_importer.peers, link) {
        if (!peer->conn.dropped &&
            cis_id_equal(&peer->process, &key->process)) {
            *conn_p = &peer->conn;
            return CIS_USABLE;
        }
    }

    return peer_create(key, conn_p);
}

cis_reason_t cis_peer_ask_unlocking(cis_conn_t *conn, cis_message_t message,
                                    cis_msg_with_fds_t *reply)
{
    cis_peer_t *peer      = ucs_container_of(conn, cis_peer_t, conn);
    cis_request_t request = {.message = &message, .reply = reply, .peer = peer};
    double now            = cis_now();
    double deadline       = now + cis_process.settings.peer_timeout;

    if (now < peer->silent_until) {
        return CIS_REASON_PEER_UNREACHABLE;
    }

    message.sequence = ++cis_importer.last_sequence;
    ucs_list_add_tail(&peer->requests, &request.link);
    cis_conn_send(&peer->conn, &message);

    while ((request.peer != NULL) && cis_process.running &&
           cis_wait(deadline)) {
        double pause_end = cis_now() + CIS_RETRY_PAUSE;

        while (request.must_repeat && cis_wait(pause_end)) {
        }

        if (request.must_repeat && (request.peer != NULL)) {
            request.must_repeat = false;
            cis_conn_send(&peer->conn, &message);
        }
    }

    if (request.peer != NULL) {
        peer->silent_until = cis_now() + CIS_BACK_OFF;
        request_end(&request, CIS_REASON_PEER_UNREACHABLE);
    }

    return request.reason;
}

void cis_peer_hang_up_all(void)
{
    cis_peer_t *peer;

    ucs_list_for_each (peer, &cis_importer.peers, link) {
        cis_conn_drop(&peer->conn);
    }
}
