/* SPDX-License-Identifier: BSD-3-Clause
 * How memory is described to another process. Part of the wire format.
 */
#ifndef CIS_TICKET_H
#define CIS_TICKET_H

#include "id.h"

typedef enum {
    CIS_KIND_NONE,
    CIS_KIND_LEGACY,
    CIS_KIND_VMM,
    CIS_KIND_POOL,
    CIS_KIND_LAST
} cis_kind_id_t;

typedef enum {
    CIS_HANDLE_FD     = 1,
    CIS_HANDLE_FABRIC = 2
} cis_handle_type_t;

#define CIS_OPAQUE_SIZE 64

/* A VMM reservation. Its id is a password, like an export's. */
typedef struct {
    cis_id_t id;
    uint64_t base;
    uint64_t size;
} cis_segment_info_t;

/* What a key tells an importer about the memory. Unused parts are zero. */
typedef struct {
    /* An IPC handle, or the fabric handle of a pool or of a lone chunk. */
    uint8_t handle[CIS_OPAQUE_SIZE];
    union {
        uint8_t pool_pointer[CIS_OPAQUE_SIZE];
        /* Not on the wire: an importer notes here whose chunk it is. */
        cis_segment_info_t segment;
    };
    uint64_t pool_id;
} cis_ticket_t;

/* The driver's handle to one chunk, or to the pool. */
typedef struct {
    uint64_t size;
    uint8_t fabric[CIS_OPAQUE_SIZE];
} cis_handle_t;

#endif
