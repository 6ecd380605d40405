/* SPDX-License-Identifier: BSD-3-Clause
 * Asking an owner for regions and their handles.
 */

#include "question.h"

#include "base/news.h"

#include <stdlib.h>

cis_question_t *cis_question_ask(cis_peer_t *peer,
                                 const cis_question_msg_t *message)
{
    static uint64_t last_sequence;
    cis_question_t *question = malloc(sizeof(*question));

    if (question != NULL) {
        question->state            = CIS_QUESTION_ASKED;
        question->peer             = cis_peer_hold(peer);
        question->count            = 0;
        question->message          = *message;
        question->message.head     = cis_head(CIS_MESSAGE_QUESTION);
        question->message.sequence = ++last_sequence;
        ucs_list_add_tail(&peer->questions, &question->link);
        cis_peer_send(peer, &question->message.head);
    }

    return question;
}

bool cis_question_is(const cis_question_t *question, const cis_peer_t *peer,
                     const cis_question_msg_t *message)
{
    const cis_question_msg_t *asked = &question->message;

    return (question->peer == peer) && (asked->region == message->region) &&
           (asked->start == message->start) &&
           (asked->flags == message->flags) &&
           (asked->registration == message->registration) &&
           (asked->latest == message->latest);
}

void cis_question_take(cis_question_t *question)
{
    ucs_list_del(&question->link);
    ucs_list_head_init(&question->link);
}

void cis_question_end(cis_question_t *question)
{
    while (question->count > 0) {
        cis_source_end(&question->sources[--question->count]);
    }

    ucs_list_del(&question->link);
    cis_peer_put(question->peer);
    free(question);
}

static cis_question_t *find_asked(const cis_peer_t *peer, uint64_t sequence)
{
    cis_question_t *question;

    ucs_list_for_each (question, &peer->questions, link) {
        if ((question->message.sequence == sequence) &&
            (question->state == CIS_QUESTION_ASKED)) {
            return question;
        }
    }

    return NULL;
}

static bool fits(const cis_packet_t *packet, const cis_question_msg_t *asked)
{
    const cis_answer_t *answer = &packet->answer;
    bool all_fit = (answer->reason != CIS_USABLE) || answer->ask_again ||
                   (answer->next > asked->start);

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

/* Cuts the answer short before the grant for a region that we cannot take. */
static void stop_at(cis_question_t *question, const cis_region_t *region,
                    cis_reason_t reason)
{
    question->next = region->base;
    if (region->base <= question->message.start) {
        question->reason = reason;
    }
}

/* Every grant becomes an import, if only to be given back. question is NULL if
 * nobody wants the answer. */
static void take_grants(cis_peer_t *peer, cis_question_t *question,
                        cis_msg_with_fds_t *msg)
{
    unsigned fds_taken = 0;

    for (unsigned i = 0; i < msg->packet.answer.count; ++i) {
        const cis_grant_t *grant = &msg->packet.grants[i];
        bool has_fd              = grant->handle_type == CIS_HANDLE_FD;
        cis_source_t source      = {
            .import = cis_import_get(peer, &grant->region, true),
            .handle = {.type = grant->handle_type, .fd = -1}};

        memcpy(source.handle.fabric, grant->fabric, sizeof(grant->fabric));
        if (has_fd && (fds_taken < msg->fd_count)) {
            source.handle.fd      = msg->fds[fds_taken];
            msg->fds[fds_taken++] = -1;
        }

        if (question == NULL) {
            cis_source_end(&source);
        } else if ((source.import == NULL) ||
                   (has_fd && (source.handle.fd < 0))) {
            stop_at(question, &grant->region, CIS_REASON_OUT_OF_MEMORY);
            question = NULL;
            cis_source_end(&source);
        } else if ((question->message.flags & CIS_ASK_HANDLES) &&
                   (grant->handle_type == CIS_HANDLE_NONE)) {
            stop_at(question, &grant->region, CIS_REASON_EXPORT_FAILED);
            question = NULL;
            cis_source_end(&source);
        } else {
            question->sources[question->count++] = source;
        }
    }
}

bool cis_questions_handle_answer(cis_peer_t *peer, cis_msg_with_fds_t *msg)
{
    const cis_answer_t *answer = &msg->packet.answer;
    cis_question_t *question   = find_asked(peer, answer->sequence);

    if (question != NULL) {
        if (!fits(&msg->packet, &question->message)) {
            return false;
        }

        if (answer->ask_again) {
            cis_peer_send(peer, &question->message.head);
            return true;
        }

        question->state  = CIS_QUESTION_ANSWERED;
        question->reason = cis_reason_from_wire(answer->reason);
        question->next   = answer->next;
        cis_news_announce();
    }

    take_grants(peer, question, msg);
    return true;
}

void cis_questions_drop_revoked(cis_peer_t *peer)
{
    cis_question_t *question;

    ucs_list_for_each (question, &peer->questions, link) {
        for (unsigned i = 0; i < question->count; ++i) {
            cis_source_t *source = &question->sources[i];

            if ((source->import != NULL) && source->import->is_revoked) {
                cis_source_end(source);
            }
        }
    }
}

void cis_questions_fail(cis_peer_t *peer, cis_reason_t reason)
{
    cis_question_t *question;

    ucs_list_for_each (question, &peer->questions, link) {
        if (question->state == CIS_QUESTION_ASKED) {
            question->state  = CIS_QUESTION_ANSWERED;
            question->reason = reason;
        }
    }

    cis_news_announce();
}
