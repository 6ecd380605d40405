/* SPDX-License-Identifier: BSD-3-Clause
 * The exporter's end of the channel.
 */
#include "server.h"
#include "export.h"
#include "registration.h"
#include "state.h"

#include <stdlib.h>

/* Beyond these limits a client is dropped. It is unverified until it has named
 * an export, and has only PEER_TIMEOUT to do so. */
#define CIS_MAX_CLIENTS        1024
#define CIS_MAX_UNVERIFIED     128
#define CIS_MAX_WRONG_IDS      64
#define CIS_MAX_UNREAD_REPLIES 256

/* Without the lock. Proves that the memory is still there even when no handle
 * is wanted: what the driver makes of a dead IPC handle is not documented. */
static cis_reason_t make_handles(const cis_memory_t *memory,
                                 const cis_message_t *request,
                                 cis_msg_with_fds_t *reply)
{
    cis_reason_t reason =
        (request->count == 0) ? cis_memory_check(memory, 0, 1) : CIS_USABLE;

    for (unsigned i = 0; (i < request->count) && (reason == CIS_USABLE); ++i) {
        int fd;

        reason =
            cis_memory_share(memory, request->first + i, request->handle_type,
                             &reply->packet.handles[i], &fd);
        if (fd >= 0) {
            reply->fds[reply->fd_count++] = fd;
        }
    }

    return reason;
}

static cis_reason_t grant_unlocking(cis_client_t *client, cis_export_t *export,
                                    const cis_message_t *request,
                                    cis_msg_with_fds_t *reply)
{
    cis_reason_t reason;

    if ((request->registration <= export->max_invalidated) &&
        !cis_registration_is_live(request->registration)) {
        return CIS_REASON_STALE_KEY;
    }

    if (!cis_client_subscribe(client, &export->subscribers)) {
        return CIS_REASON_EXPORT_FAILED;
    }

    reply->packet.head.registration = export->max_invalidated;
    ++export->holds;
    cis_unlock();
    reason = make_handles(&export->memory, request, reply);
    cis_lock();
    return cis_export_unhold(export, reason);
}

static bool asks_within(const cis_message_t *request,
                        const cis_memory_t *memory)
{
    return (request->count == 0) ||
           ((memory->handle_types & request->handle_type) &&
            (((uint64_t)request->first + request->count) <=
             memory->chunk_count));
}

static bool handle_open_unlocking(cis_client_t *client,
                                  const cis_message_t *request)
{
    cis_export_t *export     = cis_export_find(&request->export_id);
    cis_msg_with_fds_t reply = {
        .packet.head = cis_message_make(CIS_MESSAGE_REPLY, request->sequence)};
    cis_message_t *head = &reply.packet.head;
    bool sent           = false;

    if ((client->conn.queued >=
         (client->pending_count + CIS_MAX_UNREAD_REPLIES)) ||
        ((export != NULL) && !asks_within(request, &export->memory)) ||
        ((export == NULL) && (client->conn.deadline != 0) &&
         (++client->wrong_ids > CIS_MAX_WRONG_IDS))) {
        return false;
    }

    head->export_id = request->export_id;
    head->reason    = CIS_REASON_STALE_KEY;
    if (export != NULL) {
        client->conn.deadline = 0;
        head->reason = grant_unlocking(client, export, request, &reply);
    }

    if ((head->reason == CIS_USABLE) && (request->count > 0)) {
        head->handle_type = request->handle_type;
        head->first       = request->first;
        head->count       = request->count;
        sent              = cis_conn_try_send(&client->conn, &reply);

        /* Descriptors in a queue would pin memory for a stalled client. */
        head->count  = 0;
        head->reason = CIS_REASON_PEER_UNREACHABLE;
    }

    if (!sent) {
        cis_conn_send(&client->conn, head);
    }

    cis_msg_close_fds(&reply);
    return true;
}

static bool received_unlocking(cis_conn_t *conn, cis_msg_with_fds_t *msg)
{
    cis_client_t *client         = ucs_container_of(conn, cis_client_t, conn);
    const cis_message_t *message = &msg->packet.head;

    switch (message->type) {
    case CIS_MESSAGE_OPEN:
        return handle_open_unlocking(client, message);
    case CIS_MESSAGE_DONE:
        return cis_client_done(client, message);
    default:
        return false;
    }
}

cis_conn_t *cis_server_admit(void)
{
    static const cis_conn_ops_t ops = {received_unlocking, cis_client_closed};
    cis_client_t *client, *oldest = NULL;
    unsigned count = 0, unverified = 0;

    ucs_list_for_each (client, &cis_exporter.clients, link) {
        count += !client->conn.dropped;
        if (!client->conn.dropped && (client->conn.deadline != 0) &&
            (unverified++ == 0)) {
            oldest = client;
        }
    }

    /* Newcomers win, or idle callers could lock real importers out. */
    if ((unverified >= CIS_MAX_UNVERIFIED) ||
        ((count >= CIS_MAX_CLIENTS) && (unverified > 0))) {
        cis_client_expel(oldest);
    } else if (count >= CIS_MAX_CLIENTS) {
        return NULL;
    }

    client = calloc(1, sizeof(*client));
    if (client == NULL) {
        return NULL;
    }

    client->conn.ops      = &ops;
    client->conn.deadline = cis_now() + cis_process.settings.peer_timeout;
    ucs_list_head_init(&client->pending_acks);
    ucs_list_head_init(&client->subscriptions);
    ucs_list_add_tail(&cis_exporter.clients, &client->link);
    return &client->conn;
}
