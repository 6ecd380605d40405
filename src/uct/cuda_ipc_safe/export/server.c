/* SPDX-License-Identifier: BSD-3-Clause
 * The owner's end of the channel.
 */

#include "server.h"

#include "base/process.h"
#include "base/thread.h"
#include "channel/words.h"
#include "export.h"
#include "registration.h"
#include "scratch.h"

#include <ucs/sys/math.h>

#include <math.h>
#include <stdlib.h>

/* A client with more questions than this at the worker must ask again. */
#define CIS_MAX_REQUESTS 64

/* Seconds between looks at memory whose free may be under way. */
#define CIS_FREE_POLL 1e-3

/* A question that waits for the worker. */
typedef struct {
    cis_client_t *client; /* NULL once it has hung up. */
    double not_before;
    ucs_list_link_t link;
    cis_question_msg_t question;
    uint8_t written[];
} cis_request_t;

static UCS_LIST_HEAD(requests); /* Oldest first. Under the lock. */

static cis_reason_t add_grant_unlocking(cis_export_t *export, uint64_t flags,
                                        cis_msg_with_fds_t *reply)
{
    cis_grant_t grant   = {.region = export->region};
    cis_handle_t handle = {.type = CIS_HANDLE_NONE, .fd = -1};
    cis_reason_t reason;

    /* A descriptor needs no IMEX channel, so it is the safer choice. */
    if (flags & CIS_ASK_HANDLES) {
        handle.type = (grant.region.handle_types & CIS_HANDLE_FD)
                          ? CIS_HANDLE_FD
                          : grant.region.handle_types;
    }

    reason = cis_export_share_unlocking(export, &handle);
    if (reason == CIS_USABLE) {
        grant.handle_type = handle.type;
        memcpy(grant.fabric, handle.fabric, sizeof(grant.fabric));
        reply->packet.grants[reply->packet.answer.count++] = grant;
        if (handle.type == CIS_HANDLE_FD) {
            reply->fds[reply->fd_count++] = handle.fd;
        }
    }

    return reason;
}

/* Yields the chunk at *at if the question's key reaches it, and moves *at on.
 * While its registration lives, a key reaches whatever is there now. */
static cis_reason_t next_chunk_unlocking(const cis_question_msg_t *question,
                                         uint64_t *at, cis_export_t **export_p)
{
    uint64_t md_bit = (cis_process.exiting || (question->reservation == 0))
                          ? 0
                          : cis_registration_covers(question->registration, *at,
                                                    question->end);
    cis_export_t *export = cis_export_first(*at, question->end);
    cis_reason_t reason;

    if (md_bit != 0) {
        reason = cis_export_next_chunk_unlocking(at, md_bit, &export);
        if (reason != CIS_USABLE) {
            return (reason == CIS_REASON_VMM_NOT_EXPORTABLE)
                       ? CIS_REASON_VMM_HOLE
                       : reason;
        }
    } else if ((export == NULL) || (export->range.start > *at)) {
        *at = (export == NULL) ? question->end : export->range.start;
        return CIS_REASON_VMM_HOLE;
    }

    *at       = export->range.end;
    *export_p = export;
    return ((export->region.kind == CIS_KIND_VMM) &&
            ((export->region.id <= question->latest) ||
             ((md_bit != 0) &&
              (cis_export_reservation(export) == question->reservation))))
               ? CIS_USABLE
               : CIS_REASON_VMM_HOLE;
}

static cis_reason_t list_chunks_unlocking(const cis_question_msg_t *question,
                                          cis_msg_with_fds_t *reply)
{
    cis_answer_t *answer = &reply->packet.answer;
    bool wants_run       = question->flags & CIS_ASK_RUN;
    uint64_t at          = question->start;

    while ((at < question->end) && (answer->count < CIS_MAX_GRANTS) &&
           cis_process.running) {
        cis_export_t *export;
        cis_reason_t reason = next_chunk_unlocking(question, &at, &export);
        bool is_hole;

        if (reason == CIS_USABLE) {
            reason = add_grant_unlocking(export, question->flags, reply);
        }

        /* A chunk that is being freed is a hole, unless it is the one wanted.
         */
        is_hole = (reason == CIS_REASON_VMM_HOLE) ||
                  (reason == CIS_REASON_STALE_KEY) ||
                  ((reason == CIS_NOT_YET) && !wants_run);
        if ((reason != CIS_USABLE) && !is_hole) {
            return (answer->count > 0) ? CIS_USABLE : reason;
        }

        answer->next = at;
        if (is_hole && wants_run) {
            break;
        }
    }

    return cis_process.running ? CIS_USABLE : CIS_REASON_STALE_KEY;
}

static cis_reason_t relay_unlocking(cis_request_t *request, cis_packet_t *reply)
{
    const cis_question_msg_t *question = &request->question;
    bool is_write                      = question->flags & CIS_ASK_WRITE;
    uint64_t at                        = question->start;
    cis_export_t *export               = cis_export_find(question->region, at);
    cis_reason_t reason = (export != NULL) ? CIS_USABLE : CIS_REASON_STALE_KEY;
    cis_extent_t range  = {.base = at};

    if (question->region == 0) {
        reason = next_chunk_unlocking(question, &at, &export);
    }

    if (reason == CIS_USABLE) {
        reply->answer.next = ucs_min(question->end, export->range.end);
        range.size         = reply->answer.next - range.base;
        reason             = cis_export_copy_unlocking(
            export, question->registration, range,
            is_write ? request->written : reply->read, is_write);
    }

    reply->answer.bytes =
        ((reason == CIS_USABLE) && !is_write) ? range.size : 0;
    return (reason == CIS_REASON_VMM_HOLE) ? CIS_REASON_STALE_KEY : reason;
}

static cis_reason_t look_up_unlocking(const cis_question_msg_t *question,
                                      cis_msg_with_fds_t *reply)
{
    cis_export_t *export;

    if ((question->flags & CIS_ASK_SCRATCH) && !cis_process.exiting) {
        cis_grant_t *grant = reply->packet.grants;
        cis_reason_t reason =
            cis_scratch_get_unlocking(question->region, cis_domains_mask(),
                                      &export, &reply->packet.answer.next);

        if (reason == CIS_USABLE) {
            *grant = (cis_grant_t){.region = export->region};
            memcpy(grant->fabric, export->ticket.handle, sizeof(grant->fabric));
            reply->packet.answer.count = 1;
        }
        return reason;
    }

    if (question->region == 0) {
        return list_chunks_unlocking(question, reply);
    }

    export = cis_export_find(question->region, question->start);
    reply->packet.answer.next = question->end;
    return (export == NULL)
               ? CIS_REASON_STALE_KEY
               : add_grant_unlocking(export, question->flags, reply);
}

static void send_answer(cis_client_t *client, cis_msg_with_fds_t *reply)
{
    cis_answer_t *answer = &reply->packet.answer;
    bool is_laden        = (answer->count > 0) || (answer->bytes > 0);

    /* Descriptors or bytes in a queue would pin memory for a stalled client. */
    if (!is_laden || !cis_conn_try_send(&client->conn, reply)) {
        answer->ask_again = is_laden;
        answer->bytes = answer->count = 0;
        cis_conn_send(&client->conn, &answer->head);
    }

    for (unsigned i = 0; i < answer->count; ++i) {
        const cis_region_t *region = &reply->packet.grants[i].region;

        cis_export_subscribe(client, region->id, region->base);
    }
}

static void serve_unlocking(cis_request_t *request)
{
    cis_msg_with_fds_t reply;
    cis_reason_t reason = CIS_REASON_STALE_KEY;

    reply.fd_count = 0;
    reply.packet.answer =
        (cis_answer_t){.head     = cis_head(CIS_MESSAGE_ANSWER),
                       .sequence = request->question.sequence};
    if (request->client != NULL) {
        reason = (request->question.flags & CIS_ASK_RELAY)
                     ? relay_unlocking(request, &reply.packet)
                     : look_up_unlocking(&request->question, &reply);
    }

    if (reason == CIS_NOT_YET) {
        request->not_before = cis_now() + CIS_FREE_POLL;
        return;
    }

    if (request->client != NULL) {
        reply.packet.answer.reason = reason;
        send_answer(request->client, &reply);
    }

    cis_msg_close_fds(&reply);
    ucs_list_del(&request->link);
    free(request);
}

double cis_server_work_unlocking(void)
{
    double now = cis_now(), next = INFINITY;
    cis_request_t *request;

    ucs_list_for_each (request, &requests, link) {
        if (request->not_before <= now) {
            serve_unlocking(request);
            return 0;
        }

        next = ucs_min(next, request->not_before);
    }

    return next;
}

static bool handle_question(cis_client_t *client,
                            const cis_question_msg_t *question)
{
    cis_answer_t refusal = {.head     = cis_head(CIS_MESSAGE_ANSWER),
                            .sequence = question->sequence,
                            .reason   = CIS_REASON_OUT_OF_MEMORY};
    cis_request_t *request;
    unsigned count = 0;

    if ((question->start >= question->end) ||
        (cis_relayed_size(question) > CIS_MAX_RELAYED)) {
        return false;
    }

    ucs_list_for_each (request, &requests, link) {
        count += request->client == client;
    }

    request = (count < CIS_MAX_REQUESTS)
                  ? malloc(sizeof(*request) + cis_relayed_size(question))
                  : NULL;
    if (request == NULL) {
        refusal.ask_again = count >= CIS_MAX_REQUESTS;
        cis_conn_send(&client->conn, &refusal.head);
        return true;
    }

    *request = (cis_request_t){.client = client};
    memcpy((char *)request + offsetof(cis_request_t, question), question,
           cis_message_length(&question->head));
    ucs_list_add_tail(&requests, &request->link);
    cis_thread_wake(&cis_worker);
    return true;
}

static bool handle_hello(cis_client_t *client, const cis_hello_t *hello)
{
    cis_msg_with_fds_t words;

    if ((hello->head.type != CIS_MESSAGE_HELLO) ||
        (hello->secret != cis_process.secret)) {
        return false;
    }

    client->conn.deadline     = 0;
    words.packet.message.head = cis_head(CIS_MESSAGE_WORDS);
    words.fds[0]              = cis_words_fd();
    words.fd_count            = 1;
    if (hello->wants_words && !cis_conn_try_send(&client->conn, &words)) {
        cis_conn_drop(&client->conn);
    }

    return true;
}

static bool client_received(cis_conn_t *conn, cis_msg_with_fds_t *msg)
{
    cis_client_t *client         = ucs_container_of(conn, cis_client_t, conn);
    const cis_message_t *message = &msg->packet.message;

    if (conn->deadline != 0) {
        return handle_hello(client, &message->hello);
    }

    switch (message->head.type) {
    case CIS_MESSAGE_QUESTION:
        return handle_question(client, &message->question);
    case CIS_MESSAGE_SUBSCRIBE:
        cis_export_subscribe(client, message->subscribe.region,
                             message->subscribe.base);
        return true;
    case CIS_MESSAGE_CLOSED:
        cis_client_handle_closed(client, &message->closed);
        return true;
    case CIS_MESSAGE_DRAINED:
        cis_client_handle_drained(client, message->drain.sequence);
        return true;
    default:
        return false;
    }
}

static void client_closed(cis_conn_t *conn)
{
    cis_client_t *client = ucs_container_of(conn, cis_client_t, conn);
    cis_request_t *request;

    ucs_list_for_each (request, &requests, link) {
        if (request->client == client) {
            request->client = NULL;
        }
    }

    cis_client_destroy(client);
}

cis_conn_t *cis_server_admit(void)
{
    static const cis_conn_ops_t ops = {client_received, client_closed};
    cis_client_t *client            = cis_client_admit(&ops);

    return (client == NULL) ? NULL : &client->conn;
}
