/* SPDX-License-Identifier: BSD-3-Clause
 * Keys and addresses, which UCP carries between processes.
 *
 * All are little-endian, have no padding, may lie at any alignment, and begin
 * with a version. One with another version is refused unread. The functions
 * keep no state.
 */

#ifndef CIS_WIRE_H
#define CIS_WIRE_H

#include "id.h"
#include "reason.h"
#include "ticket.h"

#include <inttypes.h>
#include <stddef.h>
#include <string.h>

#define CIS_WIRE_VERSION 3
#define CIS_KEY_MAGIC    0x4b534943U /* "CISK" */

#define CIS_CHUNK_TABLE_SIZE ((size_t)2 << 20)

/* The process that packed a key, and the ways to reach it. */
typedef struct {
    cis_id_t process;
    uint64_t secret; /* Its channel admits those who know this. */
    uint64_t node;
    uint32_t network;   /* The namespace of its channel; 0 without a channel. */
    uint32_t directory; /* A digest of its CHANNEL_DIR, or 0. */
    int32_t door;       /* Its descriptor of the socket in door.h, or -1. */
    int32_t words;      /* Its descriptor of the table in words.h. */
} cis_owner_t;

/* One allocation, or one VMM chunk. */
typedef struct {
    uint64_t id; /* Names its validity word. Later regions have greater ids. */
    uint64_t base;
    uint64_t size;
    uint64_t memory; /* Stays the same if its owner exports it anew. */
    uint32_t gpu;    /* A digest of the GPU's UUID. */
    uint8_t kind;    /* cis_kind_id_t */
    uint8_t handle_types;
    uint16_t unused;
} cis_region_t;

#define CIS_REGION_FMT         "region %" PRIx64 " 0x%" PRIx64 "+%" PRIu64
#define CIS_REGION_ARG(region) (region)->id, (region)->base, (region)->size

enum {
    /* The owner handles peer failures, and would wait without one. */
    CIS_KEY_PEER_ERRORS = 1,
    /* The ticket's handle is not the first chunk's, but that of the table in
     * chunk_table.h. */
    CIS_KEY_CHUNK_TABLE = 2
};

/* A range and its first region. Only a VMM range has further regions. */
typedef struct {
    uint32_t magic;
    uint8_t version;
    uint8_t reason; /* Unless it is CIS_USABLE, only the process counts. */
    uint16_t flags;
    cis_owner_t owner;
    uint64_t registration; /* Names its validity word. */
    cis_region_t region;
    cis_ticket_t ticket;
    uint64_t check;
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

static inline uint64_t cis_region_end(const cis_region_t *region)
{
    return region->base + region->size;
}

static inline uint64_t cis_key_start(const cis_key_t *key)
{
    return (key->region.kind == CIS_KIND_VMM) ? key->ticket.span.start
                                              : key->region.base;
}

static inline uint64_t cis_key_end(const cis_key_t *key)
{
    return (key->region.kind == CIS_KIND_VMM) ? key->ticket.span.end
                                              : cis_region_end(&key->region);
}

/* When it was packed. */
static inline uint64_t cis_key_region_count(const cis_key_t *key)
{
    return (key->region.kind == CIS_KIND_VMM) ? key->ticket.span.chunk_count
                                              : 1;
}

static inline cis_region_t cis_key_table(const cis_key_t *key)
{
    cis_region_t table = key->region;

    table.id = table.memory = key->ticket.span.table;
    table.base              = key->ticket.span.table_base;
    table.size              = CIS_CHUNK_TABLE_SIZE;
    return table;
}

bool cis_region_is_consistent(const cis_region_t *region);

/* Sets the magic, the version and the check. */
void cis_key_seal(cis_key_t *key);

/* CIS_USABLE only for an intact, consistent key to shareable memory. UCX gives
 * no length, so this reads only five bytes of a key of another version. */
cis_reason_t cis_key_parse(const void *packed, cis_key_t *key);

/* length is SIZE_MAX if unknown. data may be NULL. */
bool cis_device_address_parse(const void *data, size_t length,
                              cis_device_address_t *address);
bool cis_iface_address_parse(const void *data, size_t length,
                             cis_id_t *process);

#endif
