/* SPDX-License-Identifier: BSD-3-Clause
 * The exporter's end of the channel.
 */
#include "export/server.h"
#include "base/stats.h"
#include "channel/channel.h"
#include "reaper.h"
#include "export/registration.h"

#include <ucs/debug/log_def.h>

#include <stdlib.h>

typedef struct {
    cis_conn_t conn; /* Its deadline is set while it is a stranger. */
    unsigned stranger_requests;
    bool stuck;
    unsigned notice_count;
    ucs_list_link_t notices;
    ucs_list_link_t subscriptions;
    ucs_list_link_t link;
} cis_client_t;

/* A client may have this export mapped. Ends with either of them. */
typedef struct {
    cis_client_t *client;
    ucs_list_link_t client_link;
    ucs_list_link_t export_link;
} cis_subscription_t;

/* A REVOKE or INVALIDATE that has no DONE yet. */
typedef struct {
    uint64_t sequence;
    cis_acks_t *acks; /* NULL if nobody waits. */
    bool overdue;
    ucs_list_link_t link;
} cis_notice_t;

static UCS_LIST_HEAD(clients); /* Oldest first. */
static size_t subscription_count;
static uint64_t last_sequence;

static void expel(cis_client_t *client)
{
    client->conn.misbehaved = true;
    cis_conn_drop(&client->conn);
}

static bool subscribe(cis_client_t *client, cis_export_t *export)
{
    cis_subscription_t *subscription;

    ucs_list_for_each (subscription, &export->subscriptions, export_link) {
        if (subscription->client == client) {
            return true;
        }
    }

    subscription = malloc(sizeof(*subscription));
    if (subscription == NULL) {
        return false;
    }

    subscription->client = client;
    ucs_list_add_tail(&client->subscriptions, &subscription->client_link);
    ucs_list_add_tail(&export->subscriptions, &subscription->export_link);
    if (subscription_count++ == 0) {
        cis_reaper_wake();
    }

    return true;
}

static void unsubscribe(cis_subscription_t *subscription)
{
    ucs_list_del(&subscription->client_link);
    ucs_list_del(&subscription->export_link);
    --subscription_count;
    free(subscription);
}

static void notice_end(cis_client_t *client, cis_notice_t *notice)
{
    if ((notice->acks != NULL) && (--notice->acks->pending == 0)) {
        cis_wake_waiters();
    }

    ucs_list_del(&notice->link);
    --client->notice_count;
    free(notice);
}

static void notify(cis_client_t *client, cis_message_type_t type,
                   const cis_export_t *export, uint64_t registration,
                   cis_acks_t *acks)
{
    cis_message_t message = cis_message_make(type, ++last_sequence);
    cis_notice_t *notice  = NULL;

    if (client->notice_count < CIS_MAX_UNANSWERED) {
        notice = malloc(sizeof(*notice));
    }

    if (notice == NULL) {
        expel(client); /* Hanging up revokes everything. */
        return;
    }

    notice->sequence = message.sequence;
    notice->overdue  = false;
    notice->acks     = client->stuck ? NULL : acks;
    if (notice->acks != NULL) {
        ++acks->pending;
    }

    ucs_list_add_tail(&client->notices, &notice->link);
    ++client->notice_count;

    message.export_id    = export->key.export_id;
    message.registration = registration;
    cis_conn_send(&client->conn, &message);
}

void cis_server_revoke(cis_export_t *export, cis_acks_t *acks)
{
    cis_subscription_t *subscription, *next;

    ucs_list_for_each_safe (subscription, next, &export->subscriptions,
                            export_link) {
        notify(subscription->client, CIS_MESSAGE_REVOKE, export, 0, acks);
        unsubscribe(subscription);
    }
}

void cis_server_invalidate(cis_export_t *export, uint64_t registration,
                           cis_acks_t *acks)
{
    cis_subscription_t *subscription;

    ucs_list_for_each (subscription, &export->subscriptions, export_link) {
        notify(subscription->client, CIS_MESSAGE_INVALIDATE, export,
               registration, acks);
    }
}

void cis_server_await(cis_acks_t *acks, double deadline)
{
    cis_client_t *client;
    cis_notice_t *notice;

    while ((acks->pending > 0) && cis_wait(deadline)) {
    }

    if (acks->pending == 0) {
        return;
    }

    ucs_list_for_each (client, &clients, link) {
        ucs_list_for_each (notice, &client->notices, link) {
            if (notice->acks == acks) {
                notice->acks    = NULL;
                notice->overdue = true;
                client->stuck   = true;
            }
        }
    }

    ++cis_stats[CIS_STAT_REVOKE_TIMEOUTS];
    cis_unlock();
    ucs_diag("cuda_safe: a peer did not let go of our memory within "
             "UCX_CUDA_IPC_SAFE_REVOKE_TIMEOUT; it stays occupied until then");
    cis_lock();
}

static bool handle_done(cis_client_t *client, const cis_message_t *message)
{
    cis_notice_t *notice;

    ucs_list_for_each (notice, &client->notices, link) {
        if (notice->sequence == message->sequence) {
            /* An answer that took no close says nothing of a stuck one. */
            client->stuck &= !notice->overdue && (message->first == 0);
            notice_end(client, notice);
            return true;
        }
    }

    return false;
}

/* Without the lock. Proves that the memory is still there even when no handle
 * is wanted: what the driver makes of a dead IPC handle is not documented. */
static cis_reason_t make_handles(const cis_memory_t *memory,
                                 const cis_message_t *request,
                                 cis_parcel_t *reply)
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

static cis_reason_t grant(cis_client_t *client, cis_export_t *export,
                          const cis_message_t *request, cis_parcel_t *reply)
{
    if ((request->registration <= export->invalidated) &&
        !cis_registration_is_live(request->registration)) {
        return CIS_REASON_STALE_KEY;
    }

    if (!subscribe(client, export)) {
        return CIS_REASON_EXPORT_FAILED;
    }

    reply->packet.head.registration = export->invalidated;
    cis_export_hold(export);
    return cis_export_unhold(export,
                             make_handles(&export->memory, request, reply));
}

static bool asks_within(const cis_message_t *request,
                        const cis_memory_t *memory)
{
    return (request->count == 0) ||
           ((memory->handle_types & request->handle_type) &&
            (((uint64_t)request->first + request->count) <=
             memory->chunk_count));
}

static bool handle_open(cis_client_t *client, const cis_message_t *request)
{
    cis_export_t *export = cis_export_find(&request->export_id);
    cis_parcel_t reply   = {
        .packet.head = cis_message_make(CIS_MESSAGE_REPLY, request->sequence)};
    cis_message_t *head = &reply.packet.head;
    bool sent           = false;

    if ((client->conn.queued >=
         (client->notice_count + CIS_MAX_UNREAD_REPLIES)) ||
        ((export != NULL) && !asks_within(request, &export->memory)) ||
        ((export == NULL) && (client->conn.deadline != 0) &&
         (++client->stranger_requests > CIS_MAX_STRANGER_REQUESTS))) {
        return false;
    }

    head->export_id = request->export_id;
    head->reason    = CIS_REASON_STALE_KEY;
    if (export != NULL) {
        client->conn.deadline = 0;
        head->reason          = grant(client, export, request, &reply);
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

    cis_parcel_close_fds(&reply);
    return true;
}

static bool client_received(cis_conn_t *conn, cis_parcel_t *parcel)
{
    cis_client_t *client         = ucs_container_of(conn, cis_client_t, conn);
    const cis_message_t *message = &parcel->packet.head;

    switch (message->type) {
    case CIS_MESSAGE_OPEN:
        return handle_open(client, message);
    case CIS_MESSAGE_DONE:
        return handle_done(client, message);
    default:
        return false;
    }
}

static void client_closed(cis_conn_t *conn)
{
    cis_client_t *client = ucs_container_of(conn, cis_client_t, conn);
    cis_subscription_t *subscription, *next_subscription;
    cis_notice_t *notice, *next_notice;

    ucs_list_for_each_safe (subscription, next_subscription,
                            &client->subscriptions, client_link) {
        unsubscribe(subscription);
    }

    ucs_list_for_each_safe (notice, next_notice, &client->notices, link) {
        notice_end(client, notice);
    }

    cis_stats[CIS_STAT_CLIENTS_DROPPED] += conn->misbehaved;
    ucs_list_del(&client->link);
    free(client);
}

static cis_conn_t *admit(void)
{
    static const cis_conn_ops_t ops = {client_received, client_closed};
    cis_client_t *client, *oldest_stranger = NULL;
    unsigned count = 0, strangers = 0;

    ucs_list_for_each (client, &clients, link) {
        count += !client->conn.dropped;
        if (!client->conn.dropped && (client->conn.deadline != 0) &&
            (strangers++ == 0)) {
            oldest_stranger = client;
        }
    }

    /* Newcomers win, or idle strangers could lock real importers out. */
    if ((strangers >= CIS_MAX_STRANGERS) ||
        ((count >= CIS_MAX_CLIENTS) && (strangers > 0))) {
        expel(oldest_stranger);
    } else if (count >= CIS_MAX_CLIENTS) {
        return NULL;
    }

    client = calloc(1, sizeof(*client));
    if (client == NULL) {
        return NULL;
    }

    client->conn.ops      = &ops;
    client->conn.deadline = cis_now() + cis_process.settings.peer_timeout;
    ucs_list_head_init(&client->notices);
    ucs_list_head_init(&client->subscriptions);
    ucs_list_add_tail(&clients, &client->link);
    return &client->conn;
}

bool cis_server_start(void)
{
    return cis_reaper_start() && cis_channel_listen(admit);
}

bool cis_server_has_subscribers(void)
{
    return subscription_count > 0;
}
