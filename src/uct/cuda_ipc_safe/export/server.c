/* SPDX-License-Identifier: BSD-3-Clause
 * The exporter's end of the channel.
 */
#include "server.h"
#include "base/thread.h"
#include "channel/page.h"
#include "registration.h"
#include "segment.h"
#include "state.h"

#include <ucs/sys/math.h>

#include <math.h>
#include <stdlib.h>

/* Beyond these limits a client is dropped. It is unverified until it has named
 * an export, and has only PEER_TIMEOUT to do so. */
#define CIS_MAX_CLIENTS        1024
#define CIS_MAX_UNVERIFIED     128
#define CIS_MAX_WRONG_IDS      64
#define CIS_MAX_UNREAD_REPLIES 256

/* Seconds. An importer that is dropped loses the copies that it has begun. */
#define CIS_LEAST_TIME_TO_VERIFY 1.0

/* Further requests of a client are answered without the driver. */
#define CIS_MAX_REQUESTS 64

/* Seconds between looks at memory whose free may be under way. */
#define CIS_FREE_POLL 1e-3

/* An OPEN that waits for the worker. */
typedef struct {
    cis_client_t *client; /* NULL once it has hung up. */
    cis_message_t message;
    double not_before;
    ucs_list_link_t link;
} cis_request_t;

/* Without the lock. Proves that the memory is still there even when no handle
 * is wanted: what the driver makes of a dead IPC handle is not documented. */
static cis_reason_t make_handles(const cis_memory_t *memory,
                                 const cis_message_t *request,
                                 cis_msg_with_fds_t *reply)
{
    cis_reason_t reason = CIS_USABLE;

    if ((request->count == 0) &&
        (cis_memory_check(memory, 0, 1) == CIS_REASON_STALE_KEY)) {
        return CIS_REASON_STALE_KEY;
    }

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

static bool asks_within(const cis_message_t *request,
                        const cis_memory_t *memory)
{
    return (request->count == 0) ||
           ((memory->handle_types & request->handle_type) &&
            (((uint64_t)request->first + request->count) <=
             memory->chunk_count));
}

static cis_reason_t standing(const cis_export_t *export,
                             const cis_message_t *request)
{
    return ((export == NULL) || (export->state == CIS_EXPORT_FREEING) ||
            ((request->registration <= export->max_invalidated) &&
             !cis_registration_is_live(request->registration)))
               ? CIS_REASON_STALE_KEY
               : CIS_USABLE;
}

static void send_reply(cis_client_t *client, cis_msg_with_fds_t *reply)
{
    cis_message_t *head = &reply->packet.head;

    if (head->count > 0) {
        if (cis_conn_try_send(&client->conn, reply)) {
            return;
        }

        /* Descriptors in a queue would pin memory for a stalled client. */
        head->count  = 0;
        head->reason = CIS_REASON_PEER_UNREACHABLE;
    }

    cis_conn_send(&client->conn, head);
}

/* reply has the handles, if the request asks for any and is granted. */
static void answer(cis_client_t *client, const cis_message_t *request,
                   cis_reason_t reason, cis_msg_with_fds_t *reply)
{
    const cis_export_t *export = cis_export_find(&request->export_id);
    cis_message_t *head        = &reply->packet.head;

    *head           = cis_message_make(CIS_MESSAGE_REPLY, request->sequence);
    head->export_id = request->export_id;
    head->reason    = reason;
    if ((export != NULL) && (export->state == CIS_EXPORT_LIVE)) {
        head->registration = export->max_invalidated;
    }

    if ((reason == CIS_USABLE) && (request->count > 0)) {
        head->handle_type = request->handle_type;
        head->first       = request->first;
        head->count       = request->count;
    }

    send_reply(client, reply);
}

/* Without the driver. An importer asks again for handles. */
static cis_reason_t verdict_at_once(const cis_export_t *export,
                                    const cis_message_t *request)
{
    if ((standing(export, request) != CIS_USABLE) ||
        (export->state != CIS_EXPORT_LIVE)) {
        return CIS_REASON_STALE_KEY;
    }

    if (request->count == 0) {
        return CIS_USABLE;
    }

    return cis_process.exiting ? CIS_REASON_EXPORT_FAILED
                               : CIS_REASON_PEER_UNREACHABLE;
}

/* Memory that is still there a while after its free was reported has not been
 * freed. Returns whether it is too early to tell. */
static bool wait_for_free_unlocking(const cis_message_t *request)
{
    cis_export_t *export = cis_export_find(&request->export_id);

    if ((export == NULL) || (export->state != CIS_EXPORT_FREED) ||
        cis_process.exiting ||
        (cis_export_check_unlocking(export, 0, export->memory.chunk_count) !=
         CIS_USABLE)) {
        return false;
    }

    if ((export->state == CIS_EXPORT_FREED) &&
        (cis_now() < (export->freed_at + cis_process.settings.short_timeout))) {
        return true;
    }

    cis_export_revive(export);
    return false;
}

static void serve_unlocking(const cis_request_t *request)
{
    const cis_message_t *message = &request->message;
    cis_export_t *export         = cis_export_find(&message->export_id);
    cis_reason_t reason          = verdict_at_once(export, message);
    cis_msg_with_fds_t reply     = {.fd_count = 0};

    if ((reason != CIS_REASON_STALE_KEY) && !cis_process.exiting) {
        ++export->holds;
        cis_unlock();
        reason = make_handles(&export->memory, message, &reply);
        cis_lock();
        reason = cis_export_unhold(export, reason);
    }

    /* The subscription is gone if a free came meanwhile, however that ended. */
    if ((reason == CIS_USABLE) && ((standing(export, message) != CIS_USABLE) ||
                                   (export->state != CIS_EXPORT_LIVE))) {
        reason = CIS_REASON_STALE_KEY;
    }

    if (request->client != NULL) {
        answer(request->client, message, reason, &reply);
        --request->client->requests;
    }

    cis_msg_close_fds(&reply);
}

static void list_unlocking(const cis_request_t *request)
{
    const cis_message_t *message = &request->message;
    cis_msg_with_fds_t reply     = {
        .packet.head = cis_message_make(CIS_MESSAGE_REPLY, message->sequence)};
    cis_message_t *head = &reply.packet.head;
    cis_extent_t segment;

    head->reason = CIS_REASON_STALE_KEY;
    if (cis_segment_find(&message->export_id, &segment)) {
        uint64_t at = segment.base + ((uint64_t)message->first * CIS_LIST_UNIT);
        uint64_t end =
            segment.base +
            ucs_min((uint64_t)message->count * CIS_LIST_UNIT, segment.size);
        uint64_t md_bit =
            cis_process.exiting
                ? 0
                : cis_registration_covers(message->registration, at, end);

        head->reason = cis_segment_list_unlocking(segment, &at, end, &md_bit,
                                                  &reply.packet);
        head->first =
            (at < end) ? ((at - segment.base) / CIS_LIST_UNIT) : message->count;
        /* An invalidation meanwhile has missed the chunks exported after it. */
        head->registration =
            (md_bit != 0) && cis_registration_is_live(message->registration);
    }

    head->handle_type = CIS_HANDLE_FABRIC;
    head->count       = (head->reason == CIS_USABLE) ? head->count : 0;
    if (request->client != NULL) {
        send_reply(request->client, &reply);
        --request->client->requests;
    }
}

double cis_server_work_unlocking(void)
{
    double now = cis_now(), next = INFINITY;
    cis_request_t *request;

    ucs_list_for_each (request, &cis_exporter.requests, link) {
        if (request->not_before > now) {
            next = ucs_min(next, request->not_before);
        } else if (wait_for_free_unlocking(&request->message)) {
            request->not_before = now + CIS_FREE_POLL;
            return 0;
        } else {
            if (request->message.type == CIS_MESSAGE_LIST) {
                list_unlocking(request);
            } else {
                serve_unlocking(request);
            }

            ucs_list_del(&request->link);
            free(request);
            return 0;
        }
    }

    return next;
}

static bool pass_to_worker(cis_client_t *client, const cis_message_t *message)
{
    cis_request_t *request =
        (client->requests < CIS_MAX_REQUESTS) ? malloc(sizeof(*request)) : NULL;

    if (request != NULL) {
        *request = (cis_request_t){.client = client, .message = *message};
        ucs_list_add_tail(&cis_exporter.requests, &request->link);
        ++client->requests;
        cis_thread_wake(&cis_worker);
    }

    return request != NULL;
}

static void send_page(cis_client_t *client, const cis_message_t *request)
{
    cis_msg_with_fds_t reply = {.fd_count = 1, .fds = {-1}};
    cis_page_t *page         = cis_page_create(&reply.fds[0]);

    if (page != NULL) {
        page->leaving = cis_process.exiting || !cis_process.running;
        cis_page_unmap(client->page);
        client->page = page;
    }

    answer(client, request,
           (page != NULL) ? CIS_USABLE : CIS_REASON_EXPORT_FAILED, &reply);
    cis_msg_close_fds(&reply);
}

/* Whether the client may go on, having named something that we have or not. */
static bool admits_request(cis_client_t *client, bool is_known)
{
    if (is_known) {
        client->conn.deadline = 0;
    }

    return (client->conn.queued <
            (kh_size(&client->pending_acks) + CIS_MAX_UNREAD_REPLIES)) &&
           ((client->conn.deadline == 0) ||
            (++client->wrong_ids <= CIS_MAX_WRONG_IDS));
}

static bool handle_list(cis_client_t *client, const cis_message_t *request)
{
    cis_msg_with_fds_t reply = {.fd_count = 0};
    cis_extent_t segment;
    bool is_known = cis_segment_find(&request->export_id, &segment);

    if (!admits_request(client, is_known)) {
        return false;
    }

    if (!is_known || !pass_to_worker(client, request)) {
        answer(client, request,
               is_known ? CIS_REASON_PEER_UNREACHABLE : CIS_REASON_STALE_KEY,
               &reply);
    }

    return true;
}

static bool handle_open(cis_client_t *client, const cis_message_t *request)
{
    cis_export_t *export     = cis_export_find(&request->export_id);
    bool wants_page          = (request->first == CIS_PAGE_INDEX) &&
                               (request->count == 1) &&
                               (request->handle_type == CIS_HANDLE_FD);
    cis_msg_with_fds_t reply = {.fd_count = 0};

    if (!admits_request(client, export != NULL) ||
        ((export != NULL) && !wants_page &&
         !asks_within(request, &export->memory))) {
        return false;
    }

    if ((export == NULL) || (export->state == CIS_EXPORT_FREEING)) {
        answer(client, request, CIS_REASON_STALE_KEY, &reply);
    } else if (wants_page) {
        send_page(client, request);
    } else if (!cis_client_subscribe(client, &export->subscribers)) {
        /* Also for a stale registration: its importer may have others. */
        answer(client, request, CIS_REASON_EXPORT_FAILED, &reply);
    } else if ((standing(export, request) != CIS_USABLE) ||
               !pass_to_worker(client, request)) {
        answer(client, request, verdict_at_once(export, request), &reply);
    }

    return true;
}

static bool client_received(cis_conn_t *conn, cis_msg_with_fds_t *msg)
{
    cis_client_t *client         = ucs_container_of(conn, cis_client_t, conn);
    const cis_message_t *message = &msg->packet.head;
    cis_export_t *export;

    if (message->type == CIS_MESSAGE_LIST) {
        return handle_list(client, message);
    }

    if (message->type != CIS_MESSAGE_DONE) {
        return (message->type == CIS_MESSAGE_OPEN) &&
               handle_open(client, message);
    }

    if (message->sequence != CIS_UNSUBSCRIBE) {
        return cis_client_done(client, message);
    }

    export = cis_export_find(&message->export_id);
    if (export != NULL) {
        cis_client_unsubscribe(client, &export->subscribers);
    }

    return true;
}

static void client_closed(cis_conn_t *conn)
{
    cis_client_t *client = ucs_container_of(conn, cis_client_t, conn);
    cis_request_t *request;

    ucs_list_for_each (request, &cis_exporter.requests, link) {
        if (request->client == client) {
            request->client = NULL;
        }
    }

    cis_client_destroy(client);
}

cis_conn_t *cis_server_admit(void)
{
    static const cis_conn_ops_t ops = {client_received, client_closed};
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

    client->conn.ops = &ops;
    client->conn.deadline =
        cis_now() +
        ucs_max(cis_process.settings.peer_timeout, CIS_LEAST_TIME_TO_VERIFY);

    ucs_list_head_init(&client->subscriptions);
    ucs_list_add_tail(&cis_exporter.clients, &client->link);
    return &client->conn;
}
