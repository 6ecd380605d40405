/* SPDX-License-Identifier: BSD-3-Clause
 * Asking an owner for regions and their handles, without having to wait.
 *
 * A question belongs to whoever asked it, and may outlast that call. The
 * service thread puts the answer in it. Only question.c writes a question,
 * until its asker takes the answer. Call everything with the lock held.
 */

#ifndef CIS_QUESTION_H
#define CIS_QUESTION_H

#include "open.h"

typedef enum {
    CIS_QUESTION_ASKED,
    CIS_QUESTION_ANSWERED
} cis_question_state_t;

typedef struct {
    cis_question_state_t state;
    cis_peer_t *peer; /* A reference. */
    cis_question_msg_t message;
    ucs_list_link_t link;

    /* The answer. */
    cis_reason_t reason;
    uint64_t next; /* The owner has looked at the addresses before this. */
    unsigned count;
    cis_source_t sources[CIS_MAX_GRANTS];
} cis_question_t;

/* The peer has a link. Sets the head and the sequence. NULL if out of memory.
 */
cis_question_t *cis_question_ask(cis_peer_t *peer,
                                 const cis_question_msg_t *message);

/* Whether it is that question, but for where its range ends. */
bool cis_question_is(const cis_question_t *question, const cis_peer_t *peer,
                     const cis_question_msg_t *message);

/* Makes an answer the caller's alone, to use without the lock. */
void cis_question_take(cis_question_t *question);

/* Frees it in any state, with its sources. An answer may still come. */
void cis_question_end(cis_question_t *question);

/* These three are for the service thread. */

/* False if the answer is malformed. */
bool cis_questions_handle_answer(cis_peer_t *peer, cis_msg_with_fds_t *msg);

/* An answer that nobody has taken must not keep a revoked region's memory. */
void cis_questions_drop_revoked(cis_peer_t *peer);

/* The link has closed, so the open questions get this answer. */
void cis_questions_fail(cis_peer_t *peer, cis_reason_t reason);

#endif
