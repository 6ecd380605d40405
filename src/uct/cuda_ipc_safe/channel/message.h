/* SPDX-License-Identifier: BSD-3-Clause
 * The messages on the channel. They follow the rules of base/wire.h.
 *
 * The table in words.h says whether memory may be used, so a message that is
 * late does no harm. Messages carry descriptors and relayed bytes, subscribe,
 * prompt closes and acknowledge. The functions keep no state.
 */

#ifndef CIS_MESSAGE_H
#define CIS_MESSAGE_H

#include "base/wire.h"

#define CIS_MESSAGE_MAGIC 0x4d534943U /* "CISM" */

/* Few enough descriptors for a process that is close to its limit. */
#define CIS_MAX_GRANTS 64

#define CIS_SCRATCH_PLACE 4096

/* Bytes. A socket's buffer holds three such messages. */
#define CIS_MAX_RELAYED ((size_t)64 << 10)

typedef enum {
    /* To an owner. */
    CIS_MESSAGE_KNOCK = 1, /* A head and one descriptor; see door.h. */
    CIS_MESSAGE_HELLO,
    CIS_MESSAGE_QUESTION,
    CIS_MESSAGE_SUBSCRIBE,
    CIS_MESSAGE_CLOSED,
    CIS_MESSAGE_DRAINED,
    /* To an importer. */
    CIS_MESSAGE_WORDS, /* A head and the descriptor of the table. */
    CIS_MESSAGE_ANSWER,
    CIS_MESSAGE_REVOKE,
    CIS_MESSAGE_DRAIN,
    CIS_MESSAGE_LAST
} cis_message_type_t;

typedef struct {
    uint32_t magic;
    uint8_t version;
    uint8_t type;
    uint16_t unused;
} cis_head_t;

/* An importer's first message. */
typedef struct {
    cis_head_t head;
    uint64_t secret;
    uint64_t wants_words; /* Not 0: answer with WORDS. */
} cis_hello_t;

enum {
    CIS_ASK_HANDLES = 1, /* With each region. */
    /* About the chunk at start and those that adjoin it. A free of that chunk
     * that may still be under way delays the answer. */
    CIS_ASK_RUN = 2,
    /* For scratch memory on the GPU that `region` names. The grant has its IPC
     * handle, and `next` is where the asker may write CIS_SCRATCH_PLACE bytes.
     */
    CIS_ASK_SCRATCH = 4,

    /* These two have the owner copy the range, as far as its first region goes,
     * and grant nothing. The bytes follow the answer, or the question. */
    CIS_ASK_READ  = 8,
    CIS_ASK_WRITE = 16,
    CIS_ASK_RELAY = CIS_ASK_READ | CIS_ASK_WRITE
};

/* Which regions lie between start and end? */
typedef struct {
    cis_head_t head;
    uint64_t sequence; /* The answer repeats it. */
    uint64_t region;   /* The one at start that is meant, or 0 for any chunk. */
    uint64_t start;
    uint64_t end;
    uint64_t flags;
    /* From the key. */
    uint64_t registration;
    uint64_t reservation;
    uint64_t latest;
} cis_question_msg_t;

/* A region that the importer may map. It subscribes the importer: the owner
 * will send a REVOKE when the region ends. */
typedef struct {
    cis_region_t region;
    uint64_t handle_type; /* For CIS_HANDLE_FD, it takes the next descriptor. */
    uint8_t fabric[CIS_OPAQUE_SIZE];
} cis_grant_t;

/* count grants follow it, in the order of their addresses, or else bytes. */
typedef struct {
    cis_head_t head;
    uint64_t sequence;
    uint64_t next; /* The owner has looked at the addresses before this. */
    uint16_t count;
    uint8_t reason;    /* cis_reason_t */
    uint8_t ask_again; /* The owner's socket or its queue was full. */
    uint32_t bytes;
} cis_answer_t;

/* Subscribes without waiting for a grant, for a handle that is in a key. */
typedef struct {
    cis_head_t head;
    uint64_t region;
    uint64_t base;
} cis_subscribe_t;

/* The region's word has changed: close it, if it is mapped. */
typedef struct {
    cis_head_t head;
    uint64_t region;
    uint64_t base;
    uint64_t receipt; /* Not 0: the owner waits for a CLOSED with it. */
} cis_revoke_t;

/* The region has no mapping left that is going to close soon. */
typedef struct {
    cis_head_t head;
    uint64_t receipt;
    uint64_t took_close; /* Not 0: a mapping had to be closed for it. */
} cis_closed_t;

/* DRAIN: a registration's word has changed. DRAINED answers it and all earlier
 * ones, once no copy runs under such a registration. */
typedef struct {
    cis_head_t head;
    uint64_t sequence;
} cis_drain_t;

/* Any message, without what follows it. */
typedef union {
    cis_head_t head;
    cis_hello_t hello;
    cis_question_msg_t question;
    cis_answer_t answer;
    cis_subscribe_t subscribe;
    cis_revoke_t revoke;
    cis_closed_t closed;
    cis_drain_t drain;
} cis_message_t;

typedef union {
    cis_message_t message;

    struct {
        cis_answer_t answer;
        union {
            cis_grant_t grants[CIS_MAX_GRANTS];
            uint8_t read[CIS_MAX_RELAYED];
        };
    };
    struct {
        cis_question_msg_t question;
        uint8_t written[CIS_MAX_RELAYED];
    };
} cis_packet_t;

static inline cis_head_t cis_head(cis_message_type_t type)
{
    cis_head_t head = {CIS_MESSAGE_MAGIC, CIS_WIRE_VERSION, (uint8_t)type, 0};

    return head;
}

/* How many bytes a question asks its owner to copy. */
static inline uint64_t cis_relayed_size(const cis_question_msg_t *question)
{
    return (question->flags & CIS_ASK_RELAY) ? (question->end - question->start)
                                             : 0;
}

/* How many bytes and descriptors make up a well-formed message. */
size_t cis_message_length(const cis_head_t *message);
unsigned cis_packet_fd_count(const cis_packet_t *packet);

/* Whether the first length bytes of packet are one well-formed message. */
bool cis_packet_is_valid(const cis_packet_t *packet, size_t length);

#endif
