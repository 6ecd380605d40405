/* SPDX-License-Identifier: BSD-3-Clause
 * Checks on keys and chunks of version 2.
 */
#include "span_key.h"

_Static_assert(sizeof(cis_span_key_t) == sizeof(cis_key_t), "one size for all");
_Static_assert(sizeof(cis_chunk_info_t) <= CIS_OPAQUE_SIZE, "fits a handle");

bool cis_is_span_key(const void *packed)
{
    return (cis_key_check_format(packed) == CIS_REASON_NEWER_KEY) &&
           (((const uint8_t *)packed)[offsetof(cis_span_key_t, version)] ==
            CIS_SPAN_VERSION);
}

/* Every slice has a key of its own, so a CRC would cost each message
 * microseconds. Each step can be undone, so any change to one word shows. */
static uint64_t check_of(const cis_span_key_t *key)
{
    uint64_t check = 0, word;

    for (size_t at = 0; at < offsetof(cis_span_key_t, check);
         at += sizeof(word)) {
        memcpy(&word, (const char *)key + at, sizeof(word));
        check = (check ^ word) * 0x9e3779b97f4a7c15U;
        check ^= check >> 32;
    }

    return check;
}

void cis_span_key_seal(cis_span_key_t *key)
{
    key->magic   = CIS_KEY_MAGIC;
    key->version = CIS_SPAN_VERSION;
    key->check   = check_of(key);
}

static bool is_in(const cis_segment_info_t *segment, uint64_t base,
                  uint64_t size)
{
    uint64_t offset = base - segment->base;

    return (size > 0) && (offset < segment->size) &&
           (size <= (segment->size - offset));
}

static bool is_chunk_of(const cis_segment_info_t *segment,
                        const cis_chunk_info_t *chunk)
{
    return is_in(segment, chunk->base, chunk->size) &&
           (chunk->handle_types > 0) &&
           (chunk->handle_types <= (CIS_HANDLE_FD | CIS_HANDLE_FABRIC));
}

cis_reason_t cis_span_key_parse(const void *packed, cis_span_key_t *key)
{
    const cis_segment_info_t *segment = &key->segment;

    memcpy(key, packed, sizeof(*key));
    return ((key->check == check_of(key)) && (segment->base != 0) &&
            (segment->size <= CIS_MAX_SEGMENT_SIZE) &&
            ((segment->base + segment->size) > segment->base) &&
            is_in(segment, key->start, key->end - key->start) &&
            (key->chunk_count > 0) && is_chunk_of(segment, &key->first) &&
            (key->first.base >= key->start) &&
            ((key->first.base + key->first.size) <= key->end))
               ? CIS_USABLE
               : CIS_REASON_DAMAGED_KEY;
}

bool cis_span_key_of_chunk(const cis_span_key_t *span,
                           const cis_chunk_info_t *chunk, cis_key_t *key)
{
    *key = (cis_key_t){
        .body = {.kind           = CIS_KIND_VMM,
                 .handle_types   = chunk->handle_types,
                 .chunk_count    = 1,
                 .process        = span->process,
                 .export_id      = chunk->export_id,
                 .serial         = chunk->serial,
                 .node           = span->node,
                 .network        = span->network,
                 .base           = chunk->base,
                 .size           = chunk->size,
                 .ticket.segment = span->segment},
        .tail = {.registration = span->registration, .flags = span->flags}};
    if (cis_id_equal(&chunk->export_id, &span->first.export_id)) {
        memcpy(key->body.ticket.handle, span->fabric, sizeof(span->fabric));
    }

    return is_chunk_of(&span->segment, chunk);
}
