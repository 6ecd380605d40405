/* SPDX-License-Identifier: BSD-3-Clause
 * The importer's end of the channel.
 */
#include "request.h"
#include "channel/page.h"
#include "import.h"

#include <ucs/sys/math.h>

/* Seconds in which a silent exporter's handles are not asked for. */
#define CIS_BACK_OFF 1.0

/* Seconds before asking again for handles that the exporter could not send. */
#define CIS_RETRY_PAUSE 1e-3

/* The sequence of an OPEN says what it was for, so that an answer can be acted
 * on when nobody waits for it any more. Others are counted from 1. */
#define CIS_SEQUENCE_PAGE    0
#define CIS_SEQUENCE_CONFIRM ((uint64_t)1 << 63) /* Plus the registration. */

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

static bool fits(const cis_message_t *reply, const cis_message_t *asked)
{
    if (asked->type == CIS_MESSAGE_LIST) {
        return (reply->handle_type == CIS_HANDLE_FABRIC) &&
               (reply->first > asked->first);
    }

    return (reply->count == asked->count) && (reply->first == asked->first) &&
           (reply->handle_type == asked->handle_type);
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
        if (!fits(head, asked)) {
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

static void take_page(cis_peer_t *peer, const cis_msg_with_fds_t *msg)
{
    if ((peer->page == NULL) && (msg->fd_count == 1)) {
        peer->page = cis_page_map(msg->fds[0]);
    }

    peer->page_asked = peer->page != NULL;
}

static bool handle_reply(cis_peer_t *peer, cis_msg_with_fds_t *msg)
{
    const cis_message_t *head = &msg->packet.head;
    cis_request_t *request;

    peer->accepted |= head->reason != CIS_REASON_STALE_KEY;
    if (head->sequence == CIS_SEQUENCE_PAGE) {
        take_page(peer, msg);
        return true;
    }

    if (head->sequence & CIS_SEQUENCE_CONFIRM) {
        if (head->count != 0) {
            return false;
        }

        peer->unanswered -= peer->unanswered > 0;
        cis_import_hear(peer, head, head->sequence & ~CIS_SEQUENCE_CONFIRM);
    }

    ucs_list_for_each (request, &peer->requests, link) {
        if (request->message->sequence == head->sequence) {
            if (!take_reply(request, msg)) {
                return false;
            }
            break; /* Otherwise it came too late, which does no harm. */
        }
    }

    /* The exporter would soon drop us as unverified, maybe just when a good key
     * arrives. */
    if (!peer->accepted && (peer->unanswered == 0) &&
        ucs_list_is_empty(&peer->requests)) {
        cis_conn_drop(&peer->conn);
    }

    return true;
}

static bool peer_received(cis_conn_t *conn, cis_msg_with_fds_t *msg)
{
    cis_peer_t *peer = ucs_container_of(conn, cis_peer_t, conn);

    peer->silent            = false;
    peer->no_requests_until = 0;
    switch (msg->packet.head.type) {
    case CIS_MESSAGE_REPLY:
        return handle_reply(peer, msg);
    case CIS_MESSAGE_REVOKE:
    case CIS_MESSAGE_INVALIDATE:
        return cis_import_obey(peer, &msg->packet.head);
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

    cis_imports_orphan(peer);
    cis_peer_forget(peer);
    peer->connected = false;
    --cis_stats[CIS_STAT_PEERS];
    cis_peers_sweep(false);
    cis_wake_waiters();
}

cis_reason_t cis_peer_connect(cis_peer_t *peer, const cis_key_t *key)
{
    static const cis_conn_ops_t ops = {peer_received, peer_closed};

    if (peer->connected || peer->foreign || !cis_process.settings.channel ||
        (key->body.network == 0) || (key->body.node != cis_process.node)) {
        return CIS_USABLE;
    }

    peer->conn.ops = &ops;
    errno          = 0;
    switch (cis_channel_connect(&peer->conn, key)) {
    case CIS_CONNECTED:
        peer->connected = true;
        peer->extended  = key->tail.flags & CIS_KEY_EXTENDED;
        ++cis_stats[CIS_STAT_PEERS];
        return CIS_USABLE;
    case CIS_CONNECT_ABSENT:
        return CIS_USABLE;
    case CIS_CONNECT_DEAD:
        return CIS_REASON_STALE_KEY;
    case CIS_CONNECT_FOREIGN:
        peer->foreign = true;
        return CIS_USABLE;
    default:
        return cis_reason_or_shortage(CIS_REASON_PEER_UNREACHABLE);
    }
}

static cis_message_t open_message(const cis_binding_t *binding,
                                  uint64_t sequence)
{
    cis_message_t message = cis_message_make(CIS_MESSAGE_OPEN, sequence);

    message.export_id    = cis_binding_set(binding)->key.export_id;
    message.registration = binding->registration;
    return message;
}

static void send_confirm(const cis_binding_t *binding)
{
    cis_message_t message = open_message(binding, CIS_SEQUENCE_PAGE);
    cis_peer_t *peer      = binding->peer;

    if (peer->extended && !peer->page_asked) {
        peer->page_asked    = true;
        message.handle_type = CIS_HANDLE_FD;
        message.first       = CIS_PAGE_INDEX;
        message.count       = 1;
        cis_conn_send(&peer->conn, &message);
    }

    message =
        open_message(binding, CIS_SEQUENCE_CONFIRM | binding->registration);
    cis_conn_send(&peer->conn, &message);
    ++peer->unanswered;
}

cis_reason_t cis_peer_confirm_unlocking(cis_binding_t *binding,
                                        cis_confirm_t how)
{
    bool insist                    = how == CIS_WAIT_OR_REFUSE;
    const cis_settings_t *settings = &cis_process.settings;
    /* An owner may take SHORT_TIMEOUT to see that a free was refused. */
    double patience     = settings->short_timeout * (insist ? 4 : 1);
    double deadline     = cis_now() + ucs_min(patience, settings->peer_timeout);
    cis_mappings_t *set = cis_binding_set(binding);
    cis_peer_t *peer    = binding->peer;
    cis_trust_t trust;

    while (!(binding->state & CIS_BINDING_RETIRED) &&
           ((trust = cis_import_trust(set, binding->registration)) !=
            CIS_TRUST_STALE)) {
        if (trust == CIS_TRUST_GOOD) {
            return CIS_USABLE;
        }

        if (trust == CIS_TRUST_UNKNOWN) {
            if (!cis_import_note_asked(set, binding->registration)) {
                return CIS_REASON_OUT_OF_MEMORY;
            }

            send_confirm(binding);
        }

        if (how == CIS_WAIT_NOT) {
            return CIS_USABLE;
        }

        if (peer->silent || !cis_process.running || !cis_wait(deadline)) {
            peer->silent = true;
            return insist ? CIS_REASON_PEER_UNREACHABLE : CIS_USABLE;
        }
    }

    return peer->conn.misbehaved ? CIS_REASON_PEER_UNREACHABLE
                                 : cis_import_refusal(set);
}

static bool is_retired(const cis_binding_t *binding)
{
    return (binding != NULL) && (binding->state & CIS_BINDING_RETIRED);
}

/* It is given up if binding, which may be NULL, is retired meanwhile. */
static cis_reason_t ask_unlocking(cis_peer_t *peer,
                                  const cis_binding_t *binding,
                                  cis_message_t message,
                                  cis_msg_with_fds_t *reply)
{
    cis_request_t request = {.message = &message, .reply = reply, .peer = peer};
    double now            = cis_now();
    double deadline       = now + cis_process.settings.peer_timeout;

    if (now < peer->no_requests_until) {
        return CIS_REASON_PEER_UNREACHABLE;
    }

    message.sequence = ++cis_importer.last_sequence;
    ucs_list_add_tail(&peer->requests, &request.link);
    cis_conn_send(&peer->conn, &message);

    while ((request.peer != NULL) && cis_process.running &&
           !is_retired(binding) && cis_wait(deadline)) {
        double pause_end = cis_now() + CIS_RETRY_PAUSE;

        while (request.must_repeat && cis_wait(pause_end)) {
        }

        if (request.must_repeat && (request.peer != NULL)) {
            request.must_repeat = false;
            cis_conn_send(&peer->conn, &message);
        }
    }

    if (request.peer != NULL) {
        peer->no_requests_until =
            is_retired(binding) ? 0 : (cis_now() + CIS_BACK_OFF);
        request_end(&request, CIS_REASON_PEER_UNREACHABLE);
    }

    return request.reason;
}

cis_reason_t cis_peer_ask_unlocking(const cis_binding_t *binding,
                                    cis_message_t message,
                                    cis_msg_with_fds_t *reply)
{
    if (!binding->peer->connected || (binding->state & CIS_BINDING_RETIRED)) {
        return binding->peer->conn.misbehaved
                   ? CIS_REASON_PEER_UNREACHABLE
                   : cis_import_refusal(cis_binding_set(binding));
    }

    message.export_id    = cis_binding_set(binding)->key.export_id;
    message.registration = binding->registration;
    return ask_unlocking(binding->peer, binding, message, reply);
}

cis_reason_t cis_peer_list_unlocking(const cis_key_t *key,
                                     cis_message_t message,
                                     cis_msg_with_fds_t *reply)
{
    cis_peer_t *peer =
        cis_process.running ? cis_peer_get(&key->body.process) : NULL;
    cis_reason_t reason;

    if (peer == NULL) {
        return cis_process.running ? CIS_REASON_OUT_OF_MEMORY
                                   : CIS_REASON_NO_CONTEXT;
    }

    reason = cis_peer_connect(peer, key);
    if ((reason == CIS_USABLE) && !peer->connected) {
        return (key->body.node != cis_process.node)
                   ? CIS_REASON_NO_FABRIC
                   : CIS_REASON_PEER_UNREACHABLE;
    }

    return (reason == CIS_USABLE) ? ask_unlocking(peer, NULL, message, reply)
                                  : reason;
}

void cis_peer_hang_up_all(void)
{
    cis_peer_t *peer;

    ucs_list_for_each (peer, &cis_importer.peers, link) {
        if (peer->connected) {
            cis_conn_drop(&peer->conn);
        }
    }
}
