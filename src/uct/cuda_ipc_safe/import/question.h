/* SPDX-License-Identifier: BSD-3-Clause
 * Asking an owner for regions, their handles or a relay, without having to
 * wait.
 *
 * A question belongs to the attempt that asked it, and may outlast that call.
 * The service thread makes the answer's grants into mappings, and leaves them
 * in the question. Call everything with the lock held.
 */

#ifndef CIS_QUESTION_H
#define CIS_QUESTION_H

#include "open.h"

/* For the key's regions between start and end, with no flags. */
static inline cis_question_msg_t
cis_question_about(const cis_key_t *key, uint64_t start, uint64_t end)
{
    cis_question_msg_t message = {
        .start = start, .end = end, .registration = key->registration};

    if (key->region.kind == CIS_KIND_VMM) {
        message.reservation = key->ticket.span.reservation;
        message.latest      = key->ticket.span.latest;
    } else {
        message.region = key->region.id;
    }

    return message;
}

/* Asks the search's peer, which has a link, unless the attempt has asked that
 * already. CIS_NOT_YET if *patience ends first. Otherwise the answer is in
 * *set, which was empty. The message needs no head and no sequence. bytes is
 * NULL, or what a relay writes or reads. */
cis_reason_t cis_question_ask_unlocking(const cis_search_t *search,
                                        const cis_question_msg_t *message,
                                        void *bytes, double *patience,
                                        cis_mapping_set_t *set);

/* Drops the attempt's question, if it has one. An answer may still come. */
void cis_question_drop(cis_attempt_t *attempt);

/* For the service thread. False if the answer is malformed. */
bool cis_questions_handle_answer(cis_peer_t *peer, cis_msg_with_fds_t *msg);

/* The link has closed, so the open questions get this answer. */
void cis_questions_fail(cis_peer_t *peer, cis_reason_t reason);

#endif
