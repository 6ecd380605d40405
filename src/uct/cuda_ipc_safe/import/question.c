/* SPDX-License-Identifier: BSD-3-Clause
 * Asking an owner for regions, their handles or a relay.
 */

#include "question.h"

#include "base/news.h"
#include "base/process.h"

#include <stdlib.h>

typedef struct cis_question {
    cis_peer_t *peer; /* A reference. */
    int device;
    ucs_list_link_t link;
    cis_reason_t reason; /* CIS_NOT_YET until it is answered. */
    cis_mapping_set_t answer;
    cis_question_msg_t message;
    uint8_t bytes[]; /* Of a relay. */
} cis_question_t;

void cis_question_drop(cis_attempt_t *attempt)
{
    cis_question_t *question = attempt->question;

    if (question != NULL) {
        cis_mapping_set_clear(&question->answer);
        ucs_list_del(&question->link);
        cis_peer_put(question->peer);
        free(question);
        attempt->question = NULL;
    }
}

/* Where its range ends does not matter. */
static bool is_same(const cis_question_t *question, const cis_peer_t *peer,
                    int device, const cis_question_msg_t *message)
{
    const cis_question_msg_t *asked = &question->message;

    return (question->peer == peer) && (question->device == device) &&
           (asked->region == message->region) &&
           (asked->start == message->start) &&
           (asked->flags == message->flags) &&
           (asked->registration == message->registration) &&
           (asked->latest == message->latest);
}

cis_reason_t cis_question_ask_unlocking(const cis_search_t *search,
                                        const cis_question_msg_t *message,
                                        void *bytes, double *patience,
                                        cis_mapping_set_t *set)
{
    static uint64_t last_sequence;
    cis_question_t *question = search->attempt->question;
    cis_peer_t *peer         = search->peer;
    int device = (search->ctx == NULL) ? CIS_ANY_DEVICE : search->ctx->device;
    bool waits = *patience > 0;
    cis_reason_t reason;

    if ((question == NULL) || !is_same(question, peer, device, message)) {
        cis_question_drop(search->attempt);
        search->attempt->question = question =
            malloc(sizeof(*question) + cis_relayed_size(message));
        if (question == NULL) {
            return CIS_REASON_OUT_OF_MEMORY;
        }

        *question =
            (cis_question_t){cis_peer_hold(peer), device, .reason = CIS_NOT_YET,
                             .message = *message};
        if (message->flags & CIS_ASK_WRITE) {
            memcpy(question->bytes, bytes, cis_relayed_size(message));
        }

        question->message.head     = cis_head(CIS_MESSAGE_QUESTION);
        question->message.sequence = ++last_sequence;
        ucs_list_add_tail(&peer->questions, &question->link);
        cis_peer_send(peer, &question->message.head);
    }

    while ((reason = question->reason) == CIS_NOT_YET) {
        if (!cis_process.running) {
            return CIS_REASON_NO_CONTEXT;
        }

        if ((peer->silent && (search->purpose != CIS_FOR_POINTER)) ||
            !cis_wait_within(patience)) {
            peer->silent |= waits;
            return CIS_NOT_YET;
        }
    }

    if ((reason == CIS_USABLE) && (message->flags & CIS_ASK_READ)) {
        memcpy(bytes, question->bytes, question->answer.next - message->start);
    }

    *set                   = question->answer;
    question->answer.count = 0;
    cis_question_drop(search->attempt);
    return reason;
}

static cis_question_t *find_asked(const cis_peer_t *peer, uint64_t sequence)
{
    cis_question_t *question;

    ucs_list_for_each (question, &peer->questions, link) {
        if ((question->message.sequence == sequence) &&
            (question->reason == CIS_NOT_YET)) {
            return question;
        }
    }

    return NULL;
}

static bool fits(const cis_packet_t *packet, const cis_question_msg_t *asked)
{
    const cis_answer_t *answer = &packet->answer;
    bool is_done = (answer->reason == CIS_USABLE) && !answer->ask_again;
    bool is_read = is_done && (asked->flags & CIS_ASK_READ);
    bool all_fit =
        (!is_done || (answer->next > asked->start)) &&
        (answer->bytes == (is_read ? (answer->next - asked->start) : 0)) &&
        (!(asked->flags & CIS_ASK_RELAY) ||
         ((answer->count == 0) && (answer->next <= asked->end)));

    for (unsigned i = 0; i < answer->count; ++i) {
        const cis_region_t *region = &packet->grants[i].region;

        all_fit &= (region->base < asked->end) &&
                   (cis_region_end(region) > asked->start) &&
                   ((asked->flags & CIS_ASK_SCRATCH)
                        ? (region->kind == CIS_KIND_LEGACY)
                    : (asked->region == 0) ? (region->kind == CIS_KIND_VMM)
                                           : (region->id == asked->region));
    }

    return all_fit;
}

/* *fds counts the descriptors taken. */
static cis_reason_t take_grant(cis_question_t *question,
                               const cis_grant_t *grant,
                               cis_msg_with_fds_t *msg, unsigned *fds)
{
    cis_handle_t handle = cis_fabric_handle(grant->fabric);

    handle.type = grant->handle_type;
    if ((question->message.flags & CIS_ASK_HANDLES) &&
        (handle.type == CIS_HANDLE_NONE)) {
        return CIS_REASON_EXPORT_FAILED;
    }

    if (handle.type == CIS_HANDLE_FD) {
        if (*fds == msg->fd_count) {
            return CIS_REASON_OUT_OF_MEMORY;
        }

        handle.fd          = msg->fds[*fds];
        msg->fds[(*fds)++] = -1;
    }

    return cis_mapping_set_add(&question->answer, question->peer,
                               &grant->region, question->device, handle, true)
               ? CIS_USABLE
               : CIS_REASON_OUT_OF_MEMORY;
}

bool cis_questions_handle_answer(cis_peer_t *peer, cis_msg_with_fds_t *msg)
{
    const cis_answer_t *answer = &msg->packet.answer;
    cis_question_t *question   = find_asked(peer, answer->sequence);
    unsigned fds               = 0;

    if ((question == NULL) || !fits(&msg->packet, &question->message)) {
        return question == NULL;
    }

    if (answer->ask_again) {
        cis_peer_send(peer, &question->message.head);
        return true;
    }

    question->reason      = cis_reason_from_wire(answer->reason);
    question->answer.next = answer->next;
    memcpy(question->bytes, msg->packet.read, answer->bytes);
    for (unsigned i = 0; i < answer->count; ++i) {
        const cis_grant_t *grant = &msg->packet.grants[i];
        cis_reason_t reason      = take_grant(question, grant, msg, &fds);

        /* The answer ends before a region that we cannot take. */
        if (reason != CIS_USABLE) {
            question->answer.next = grant->region.base;
            if (grant->region.base <= question->message.start) {
                question->reason = reason;
            }

            break;
        }
    }

    cis_news_announce();
    return true;
}

void cis_questions_fail(cis_peer_t *peer, cis_reason_t reason)
{
    cis_question_t *question;

    ucs_list_for_each (question, &peer->questions, link) {
        if (question->reason == CIS_NOT_YET) {
            question->reason = reason;
        }
    }

    cis_news_announce();
}
