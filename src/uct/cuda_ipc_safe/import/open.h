/* SPDX-License-Identifier: BSD-3-Clause
 * Opening NEW mappings, by calling the driver. It never waits for a peer. Call
 * it with the lock held.
 */

#ifndef CIS_OPEN_H
#define CIS_OPEN_H

#include "mapping.h"

/* Why a copy has got no mapping of memory that is there. */
typedef enum {
    CIS_OBSTACLE_NONE,
    CIS_OBSTACLE_CLOSE, /* An old one's, which may be behind a kernel. */
    CIS_OBSTACLE_REFUSAL
} cis_obstacle_t;

/* One copy's search for its mappings, over as many calls as that takes. A
 * zeroed one is ready, and has no patience. */
typedef struct {
    double patience;         /* Seconds left for waits, of SHORT_TIMEOUT. */
    cis_reason_t failure;    /* Of its first try, if it is on its second. */
    uint64_t tried_link;     /* Names one whose proof gave no verdict, or 0. */
    cis_obstacle_t obstacle; /* In its latest call. */
    struct cis_question *question; /* The one that it waits for, or NULL. */
} cis_attempt_t;

typedef enum {
    CIS_FOR_UNPACK, /* It can still fall back. */
    CIS_FOR_COPY,   /* It can stay pending. */
    CIS_FOR_POINTER /* It can do neither. */
} cis_purpose_t;

/* What one call is looking for: mappings for a key, on the device of ctx. That
 * is NULL for a relay. */
typedef struct {
    cis_purpose_t purpose;
    const cis_key_t *key;
    cis_peer_t *peer;
    cis_ctx_t *ctx;
    cis_attempt_t *attempt;
} cis_search_t;

/* Opens the set's mappings in order, and leaves those that are no longer
 * valid as they are, which is no failure. After a failure the earlier ones stay
 * open. CIS_NOT_YET means that an old mapping has yet to close, or a context to
 * end. */
cis_reason_t cis_open_unlocking(const cis_search_t *search,
                                const cis_mapping_set_t *set);

#endif
