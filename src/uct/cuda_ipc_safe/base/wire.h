/* SPDX-License-Identifier: BSD-3-Clause
 * Everything that travels between processes: keys, addresses and messages.
 *
 * All of it is little-endian, has no padding, may lie at any alignment, and
 * begins with a version. What has another version is refused unread. The
 * functions keep no state.
 */
#ifndef CIS_WIRE_H
#define CIS_WIRE_H

#include "id.h"
#include "reason.h"
#include "ticket.h"

#include <inttypes.h>
#include <stddef.h>
#include <string.h>

#define CIS_WIRE_VERSION  1
#define CIS_SPAN_VERSION  2           /* See span_key.h. */
#define CIS_KEY_MAGIC     0x4b534943U /* "CISK" */
#define CIS_MESSAGE_MAGIC 0x4d534943U /* "CISM" */

/* The part of a key that is the same for all registrations of an export. */
typedef struct {
    uint32_t magic;
    uint8_t version;
    uint8_t kind;   /* CIS_KIND_NONE in a key that only gives a reason. */
    uint8_t reason; /* cis_reason_t */
    uint8_t handle_types;
    uint32_t checksum; /* CRC-32 of the body, with this field zero. */
    uint32_t chunk_count;
    cis_id_t process;
    cis_id_t export_id;
    uint64_t serial; /* Grows with each export of the process. */
    uint64_t node;
    uint64_t network; /* The namespace that its channel is in; 0 for none. */
    uint64_t base;
    uint64_t size;
    cis_ticket_t ticket;
} cis_key_body_t;

/* By their bytes, which no padding comes between. */
static inline bool cis_key_body_equal(const cis_key_body_t *a,
                                      const cis_key_body_t *b)
{
    return memcmp((const char *)a, (const char *)b, sizeof(*a)) == 0;
}

/* Names an export in the log of either side. Its id is a secret. */
#define CIS_KEY_FMT "export %04x/%" PRIu64 " 0x%" PRIx64 "+%" PRIu64
#define CIS_KEY_ARG(body)                                                      \
    (uint16_t)(body)->process.word[0], (body)->serial, (body)->base,           \
        (body)->size

enum {
    /* The exporter handles peer failures, and would wait without one. */
    CIS_KEY_PEER_ERRORS = 1,
    /* The exporter knows CIS_PAGE_INDEX and CIS_UNSUBSCRIBE. */
    CIS_KEY_EXTENDED = 2,
    /* 0, or a digest of the directory in which it has a socket. */
    CIS_KEY_DIRECTORY = 0xffc,
    /* From this bit up: 0, or 1 + its descriptor of its door. */
    CIS_KEY_DOOR_SHIFT = 12
};

typedef struct {
    uint64_t registration; /* Grows with each registration, from 1. */
    uint32_t flags;
    uint32_t check;
} cis_key_tail_t;

typedef struct {
    cis_key_body_t body;
    cis_key_tail_t tail;
} cis_key_t;

typedef struct __attribute__((packed)) {
    uint8_t version;
    uint64_t node;
    uint64_t fabric; /* 0 for none. */
} cis_device_address_t;

typedef struct __attribute__((packed)) {
    uint8_t version;
    cis_id_t process;
} cis_iface_address_t;

typedef enum {
    /* To the exporter: is this registration's key to the export good? Then
     * tell me when it ends, and send the handles of count chunks. */
    CIS_MESSAGE_OPEN = 1,
    /* Its answer. registration is the latest one that was invalidated. The
     * reason CIS_REASON_PEER_UNREACHABLE means: the socket was full, so ask
     * again. */
    CIS_MESSAGE_REPLY,
    /* To the importer: close the export. */
    CIS_MESSAGE_REVOKE,
    /* To the importer: stop using this registration's keys to the export. */
    CIS_MESSAGE_INVALIDATE,
    /* Answers either, once it has taken effect. first is 1 if that took a
     * close. */
    CIS_MESSAGE_DONE,
    /* Version 2, to the exporter: which chunks has the segment export_id from
     * unit first up to unit count? The REPLY has them as fabric handles, the
     * unit to go on from in first, and 1 in registration if that still lives.
     */
    CIS_MESSAGE_LIST,
    CIS_MESSAGE_LAST
} cis_message_type_t;

/* An OPEN for one descriptor from this chunk asks for the page below. */
#define CIS_PAGE_INDEX UINT32_MAX

/* A DONE with this sequence says that the export is no longer mapped. */
#define CIS_UNSUBSCRIBE 0

/* Shared memory that the exporter writes and one importer reads. A message can
 * lie unread while the importer starts or ends a copy, as when it has just been
 * continued; this cannot. Accesses are atomic and sequentially consistent. */
typedef struct {
    /* The exporter has stopped waiting for an answer to the REVOKE or
     * INVALIDATE with this sequence. Written before it goes on. When it hangs
     * up, this is a sequence that it never sends. */
    uint64_t given_up;
    /* Not 0: it is exiting or closing its last domain, and has not died. */
    uint64_t leaving;
} cis_page_t;

/* Few enough descriptors for a process that is close to its limit. */
#define CIS_MAX_HANDLES 32

typedef struct {
    uint32_t magic;
    uint8_t version;
    uint8_t type;
    uint8_t reason;      /* REPLY: why not. */
    uint8_t handle_type; /* OPEN and REPLY, when count is not 0. */
    uint64_t sequence;   /* Chosen by the asker, repeated in the answer. */
    cis_id_t export_id;
    uint64_t registration;
    uint32_t first;
    uint32_t count;
} cis_message_t;

/* A REPLY is followed by count handles, and for CIS_HANDLE_FD comes with as
 * many descriptors. Other messages are the head alone. */
typedef struct {
    cis_message_t head;
    cis_handle_t handles[CIS_MAX_HANDLES];
} cis_packet_t;

/* Cheap enough for every pack, and changed by any one flipped bit. */
static inline uint32_t cis_key_tail_check(uint32_t checksum,
                                          const cis_key_tail_t *tail)
{
    return checksum ^ (uint32_t)tail->registration ^
           (uint32_t)(tail->registration >> 32) ^ tail->flags;
}

static inline bool cis_key_tail_is_intact(const cis_key_t *key)
{
    return key->tail.check ==
           cis_key_tail_check(key->body.checksum, &key->tail);
}

static inline bool cis_key_is_chunk(const cis_key_body_t *body)
{
    return (body->kind == CIS_KIND_VMM) && (body->ticket.segment.size != 0);
}

/* body was sealed. Writes sizeof(cis_key_t) bytes. */
static inline void cis_key_write(const cis_key_body_t *body,
                                 uint64_t registration, uint32_t flags,
                                 void *packed)
{
    cis_key_tail_t tail = {.registration = registration, .flags = flags};

    tail.check = cis_key_tail_check(body->checksum, &tail);
    memcpy(packed, body, sizeof(*body));
    memcpy((char *)packed + sizeof(*body), &tail, sizeof(tail));
}

/* Reads five bytes. UCX gives no length, so only after this is it known that a
 * whole cis_key_t is there. */
static inline cis_reason_t cis_key_check_format(const void *packed)
{
    uint8_t version = ((const uint8_t *)packed)[sizeof(uint32_t)];
    uint32_t magic;

    memcpy(&magic, packed, sizeof(magic));
    if ((magic != CIS_KEY_MAGIC) || (version < CIS_WIRE_VERSION)) {
        return CIS_REASON_DAMAGED_KEY;
    }

    return (version > CIS_WIRE_VERSION) ? CIS_REASON_NEWER_KEY : CIS_USABLE;
}

/* Sets the magic, the version and the checksum. */
void cis_key_seal(cis_key_body_t *body);

/* CIS_USABLE only for an intact, consistent key to shareable memory. */
cis_reason_t cis_key_parse(const void *packed, cis_key_t *key);

/* length is SIZE_MAX if unknown. data may be NULL. */
bool cis_device_address_parse(const void *data, size_t length,
                              cis_device_address_t *address);
bool cis_iface_address_parse(const void *data, size_t length,
                             cis_id_t *process);

static inline cis_message_t cis_message_make(cis_message_type_t type,
                                             uint64_t sequence)
{
    cis_message_t message;

    memset(&message, 0, sizeof(message));
    message.magic    = CIS_MESSAGE_MAGIC;
    message.version  = CIS_WIRE_VERSION;
    message.type     = type;
    message.sequence = sequence;
    return message;
}

/* How many bytes and descriptors make up the message. */
size_t cis_message_length(const cis_message_t *message);
unsigned cis_message_fd_count(const cis_message_t *message);

/* Whether the first length bytes of packet are one well-formed message. */
bool cis_packet_is_valid(const cis_packet_t *packet, size_t length);

#endif
