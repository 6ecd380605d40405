/* SPDX-License-Identifier: BSD-3-Clause
 * Version 2 of the wire format: the key to a span of a segment, which is a VMM
 * reservation, and the list of its chunks. All other keys and messages are
 * still version 1. The functions keep no state.
 */
#ifndef CIS_SPAN_KEY_H
#define CIS_SPAN_KEY_H

#include "wire.h"

/* A LIST counts a segment's addresses in these. */
#define CIS_LIST_UNIT        4096
#define CIS_MAX_SEGMENT_SIZE ((uint64_t)UINT32_MAX * CIS_LIST_UNIT)

/* One chunk, which is an export of its own. In the reply to a LIST, each lies
 * in the place of a fabric handle. */
typedef struct {
    cis_id_t export_id;
    uint64_t serial;
    uint64_t base;
    uint64_t size;
    uint64_t handle_types;
} cis_chunk_info_t;

typedef struct {
    uint32_t magic;
    uint8_t version;
    uint8_t unused[3];
    uint32_t chunk_count; /* Those that were there when it was packed. */
    uint32_t flags;       /* As in a version 1 key's tail. */
    cis_id_t process;
    uint64_t node;
    uint64_t network;
    uint64_t registration;
    /* The exporter's latest. A chunk with a later one was not there then, and
     * is reached only while the registration lives. */
    uint64_t serial;
    cis_segment_info_t segment;
    uint64_t start; /* Whole chunks, and the holes among them. */
    uint64_t end;
    cis_chunk_info_t first;
    uint8_t fabric[CIS_OPAQUE_SIZE]; /* Of the first chunk, or zero. */
    uint64_t unused_too;
    uint64_t check;
} cis_span_key_t;

/* Reads five bytes. */
bool cis_is_span_key(const void *packed);

/* Sets the magic, the version and the check. */
void cis_span_key_seal(cis_span_key_t *key);

/* CIS_USABLE only for an intact, consistent key. */
cis_reason_t cis_span_key_parse(const void *packed, cis_span_key_t *key);

/* The key that version 1 would have to one of its chunks, unsealed. False if
 * the chunk is not one of its segment's. */
bool cis_span_key_of_chunk(const cis_span_key_t *span,
                           const cis_chunk_info_t *chunk, cis_key_t *key);

#endif
