/* SPDX-License-Identifier: BSD-3-Clause
 * The importer's end of the channel.
 */

#include "link.h"

#include "base/process.h"
#include "question.h"

#include <ucs/debug/log_def.h>

#include <stdlib.h>

/* It may only have dropped us, as a new connection would show. */
static void lose_link(cis_peer_t *peer, cis_reason_t reason)
{
    cis_peer_hold(peer);
    cis_peer_set_link(peer, NULL);
    cis_mappings_revoke(peer, true, true);
    cis_questions_fail(peer, reason);
    cis_peer_put(peer);
}

static bool handle(cis_peer_t *peer, cis_msg_with_fds_t *msg)
{
    const cis_message_t *message = &msg->packet.message;

    switch (message->head.type) {
    case CIS_MESSAGE_WORDS:
        if (msg->fd_count == 0) {
            lose_link(peer, CIS_REASON_OUT_OF_MEMORY);
            return true;
        }

        if (peer->words == NULL) {
            peer->words = cis_words_map(msg->fds[0], &peer->process);
        }
        return peer->words != NULL;
    case CIS_MESSAGE_ANSWER:
        return (peer->words != NULL) && cis_questions_handle_answer(peer, msg);
    case CIS_MESSAGE_REVOKE:
        cis_mappings_handle_revoke(peer, &message->revoke);
        return true;
    case CIS_MESSAGE_DRAIN:
        peer->drain_asked = message->drain.sequence;
        cis_mappings_want_pins(true);
        return true;
    default:
        return false;
    }
}

static bool link_received(cis_conn_t *conn, cis_msg_with_fds_t *msg)
{
    cis_peer_t *peer = ucs_container_of(conn, cis_link_t, conn)->peer;
    bool is_good     = true;

    if (peer != NULL) {
        cis_peer_hold(peer);
        peer->silent = false;
        is_good      = handle(peer, msg);
        cis_peer_put(peer);
    }

    return is_good;
}

static void link_closed(cis_conn_t *conn)
{
    cis_link_t *link = ucs_container_of(conn, cis_link_t, conn);

    /* With words, they tell whether its keys are stale. */
    if (link->peer != NULL) {
        lose_link(link->peer, conn->misbehaved ? CIS_REASON_PEER_UNREACHABLE
                              : (link->peer->words != NULL)
                                  ? CIS_REASON_EXPORT_FAILED
                                  : CIS_REASON_STALE_KEY);
    }

    free(link);
}

void cis_link_warn_of_none(const cis_peer_t *peer, const cis_owner_t *owner)
{
    static bool warned;

    if (!warned && cis_process.settings.channel && (owner->network != 0)) {
        warned = true;
        ucs_warn("cuda_safe: no channel to a peer on this node, so its frees "
                 "and its death %s; run both as one user, and in "
                 "containers that share no network give both one directory "
                 "with UCX_CUDA_IPC_SAFE_CHANNEL_DIR",
                 (peer->words != NULL) ? "return its memory late"
                                       : "go unnoticed");
    }
}

static cis_reason_t connect_to(cis_peer_t *peer, const cis_owner_t *owner)
{
    static const cis_conn_ops_t ops = {link_received, link_closed};
    const cis_hello_t hello = {cis_head(CIS_MESSAGE_HELLO), owner->secret,
                               peer->words == NULL};
    cis_link_t *link        = calloc(1, sizeof(*link));
    cis_connect_t result;

    if (link == NULL) {
        return CIS_REASON_OUT_OF_MEMORY;
    }

    link->conn.ops = &ops;

    result = cis_channel_connect(&link->conn, owner);

    if (result == CIS_CONNECTED) {
        cis_peer_set_link(peer, link);
        cis_peer_send(peer, &hello.head);
        return CIS_USABLE;
    }

    free(link);
    return (result == CIS_CONNECT_DEAD)     ? CIS_REASON_STALE_KEY
           : (result == CIS_CONNECT_FAILED) ? CIS_REASON_OUT_OF_MEMORY
                                            : CIS_REASON_PEER_UNREACHABLE;
}

cis_reason_t cis_link_reach(cis_peer_t *peer, const cis_owner_t *owner)
{
    if (peer->link != NULL) {
        return CIS_USABLE;
    }

    peer->node = owner->node;
    if (owner->node != cis_process.node) {
        return CIS_REASON_NO_FABRIC;
    }

    if (peer->words == NULL) {
        peer->words = cis_words_open(owner);
    }

    return (cis_process.settings.channel && (owner->network != 0))
               ? connect_to(peer, owner)
               : CIS_REASON_PEER_UNREACHABLE;
}
