/* SPDX-License-Identifier: BSD-3-Clause
 * Checks on the messages that arrive from another process.
 */

#include "message.h"

_Static_assert(sizeof(cis_question_msg_t) == 72, "version 3");
_Static_assert(sizeof(cis_answer_t) == 32, "version 3");
_Static_assert(sizeof(cis_grant_t) == 112, "version 3");

static const size_t lengths[CIS_MESSAGE_LAST] = {
    [CIS_MESSAGE_KNOCK]     = sizeof(cis_head_t),
    [CIS_MESSAGE_HELLO]     = sizeof(cis_hello_t),
    [CIS_MESSAGE_QUESTION]  = sizeof(cis_question_msg_t),
    [CIS_MESSAGE_SUBSCRIBE] = sizeof(cis_subscribe_t),
    [CIS_MESSAGE_CLOSED]    = sizeof(cis_closed_t),
    [CIS_MESSAGE_DRAINED]   = sizeof(cis_drain_t),
    [CIS_MESSAGE_WORDS]     = sizeof(cis_head_t),
    [CIS_MESSAGE_ANSWER]    = sizeof(cis_answer_t),
    [CIS_MESSAGE_REVOKE]    = sizeof(cis_revoke_t),
    [CIS_MESSAGE_DRAIN]     = sizeof(cis_drain_t)};

static unsigned grant_count(const cis_head_t *message)
{
    return (message->type == CIS_MESSAGE_ANSWER)
               ? ((const cis_answer_t *)message)->count
               : 0;
}

static uint64_t byte_count(const cis_head_t *message)
{
    const cis_question_msg_t *question = (const cis_question_msg_t *)message;

    if (message->type == CIS_MESSAGE_ANSWER) {
        return ((const cis_answer_t *)message)->bytes;
    }

    return ((message->type == CIS_MESSAGE_QUESTION) &&
            (question->flags & CIS_ASK_WRITE))
               ? cis_relayed_size(question)
               : 0;
}

size_t cis_message_length(const cis_head_t *message)
{
    return lengths[message->type] + byte_count(message) +
           (grant_count(message) * sizeof(cis_grant_t));
}

unsigned cis_packet_fd_count(const cis_packet_t *packet)
{
    const cis_head_t *head = &packet->message.head;
    unsigned count =
        (head->type == CIS_MESSAGE_KNOCK) || (head->type == CIS_MESSAGE_WORDS);

    for (unsigned i = 0; i < grant_count(head); ++i) {
        count += packet->grants[i].handle_type == CIS_HANDLE_FD;
    }

    return count;
}

static bool grants_are_valid(const cis_packet_t *packet)
{
    uint64_t end = 0;

    for (unsigned i = 0; i < grant_count(&packet->message.head); ++i) {
        const cis_grant_t *grant = &packet->grants[i];

        if (!cis_region_is_consistent(&grant->region) ||
            (grant->region.base < end) ||
            (grant->handle_type > CIS_HANDLE_FABRIC)) {
            return false;
        }

        end = cis_region_end(&grant->region);
    }

    return true;
}

bool cis_packet_is_valid(const cis_packet_t *packet, size_t length)
{
    const cis_head_t *head = &packet->message.head;

    return (length >= sizeof(*head)) && (head->magic == CIS_MESSAGE_MAGIC) &&
           (head->version == CIS_WIRE_VERSION) &&
           (head->type >= CIS_MESSAGE_KNOCK) &&
           (head->type < CIS_MESSAGE_LAST) && (length >= lengths[head->type]) &&
           (grant_count(head) <= CIS_MAX_GRANTS) &&
           (byte_count(head) <=
            ((grant_count(head) == 0) ? CIS_MAX_RELAYED : 0)) &&
           (length == cis_message_length(head)) && grants_are_valid(packet);
}
