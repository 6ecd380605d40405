/* SPDX-License-Identifier: BSD-3-Clause
 * How memory is described to another process. Part of the wire format.
 */

#ifndef CIS_TICKET_H
#define CIS_TICKET_H

#include <stdint.h>

typedef enum {
    CIS_KIND_NONE,
    CIS_KIND_LEGACY,
    CIS_KIND_VMM,
    CIS_KIND_POOL,
    CIS_KIND_LAST
} cis_kind_id_t;

typedef enum {
    CIS_HANDLE_NONE   = 0,
    CIS_HANDLE_FD     = 1,
    CIS_HANDLE_FABRIC = 2
} cis_handle_type_t;

#define CIS_OPAQUE_SIZE 64

/* The VMM chunks that a key covers. */
typedef struct {
    uint64_t start; /* Whole chunks, and the holes among them. */
    uint64_t end;
    /* Names the reservation. 0 if the range crosses reservations: such a key
     * has no holes, and reaches no chunk that is mapped later. */
    uint64_t reservation;
    /* A chunk with a greater id was not there when the key was packed, and is
     * reached only while the key's registration lives. */
    uint64_t latest;
    uint64_t chunk_count;
    /* With CIS_KEY_CHUNK_TABLE, the id and the address of that table. */
    uint64_t table;
    uint64_t table_base;
    uint64_t spare[2]; /* Zero. */
} cis_span_t;

/* What a key holds for one kind of memory. Unused parts are zero. */
typedef struct {
    /* An IPC handle, or the fabric handle of a pool or of the first chunk. */
    uint8_t handle[CIS_OPAQUE_SIZE];

    union {
        struct {
            uint8_t pointer[CIS_OPAQUE_SIZE];
            uint64_t id;
        } pool;

        cis_span_t span;
    };
} cis_ticket_t;

#endif
