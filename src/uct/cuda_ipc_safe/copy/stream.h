/* SPDX-License-Identifier: BSD-3-Clause
 * A stream to one peer in one context, and the batches that run on it.
 *
 * Call these with the iface's mutex held.
 */
#ifndef CIS_STREAM_H
#define CIS_STREAM_H

#include "import/importer.h"
#include "import/resolve.h"
#include "wakeup.h"

#include <uct/api/uct.h>

typedef enum {
    CIS_PUT,
    CIS_GET,
    CIS_FLUSH,
    CIS_FENCE /* Only while it waits. */
} cis_op_kind_t;

/* A copy within one mapping, or a flush, from its post until its completion is
 * called. */
typedef struct cis_op {
    struct cis_op *next;
    uct_completion_t *comp;
    struct cis_ep_queue *ep; /* Until it is done. */
    cis_mapping_t *pin; /* NULL for a flush, or a copy that will not start. */
    uint64_t registration;
    uint64_t local;
    uint64_t local_base; /* Of its allocation. */
    uint64_t remote;
    size_t length;
    ucs_status_t status;
    cis_op_kind_t kind;
    uint16_t run; /* Its run in the gather, while its batch is being started. */
    bool is_first; /* Of a post's pieces; it counts as the operation. */
    bool after_fence;
    bool kernel_reaches; /* Its local buffer. */
    bool peer_errors;    /* Its key has CIS_KEY_PEER_ERRORS. */
    bool is_retry;       /* Its own failed completion has posted it again. */
    bool was_lost;       /* Its memory had gone before its batch was tested. */

    /* Until it is in a batch. */
    bool holds_rkey;
    bool is_pageable; /* The driver may block on its local buffer. */
    cis_rkey_t *rkey;
    struct cis_stream *stream;
    struct cis_op *next_entry; /* Among those that wait. */
} cis_op_t;

static inline void cis_op_unpin(cis_op_t *op)
{
    if (op->pin != NULL) {
        cis_mapping_unpin(op->pin);
        op->pin = NULL;
    }
}

/* What one pass over a batch has read last. Start it zeroed. */
typedef struct {
    const cis_mapping_t *pin;
    uint64_t registration;
    cis_validity_t validity;
} cis_memo_t;

/* Of a pinned operation. */
static inline cis_validity_t cis_op_validity(const cis_op_t *op,
                                             cis_memo_t *memo)
{
    if ((memo->pin != op->pin) || (memo->registration != op->registration)) {
        *memo = (cis_memo_t){op->pin, op->registration,
                             cis_mapping_validity(op->pin, op->registration)};
    }

    return memo->validity;
}

/* Whether a copy has failed, given the validity that it found at its end. */
static inline bool cis_op_is_spoilt(const cis_op_t *op, cis_validity_t validity)
{
    return validity >= ((op->kind == CIS_PUT) ? CIS_INVALIDATED : CIS_FREED);
}

typedef enum {
    CIS_BATCH_UNSTARTED,
    CIS_BATCH_RECORDED,  /* Its event will tell when it has ended. */
    CIS_BATCH_UNRECORDED /* Only the whole stream can. */
} cis_batch_state_t;

/* Operations that share one event. */
typedef struct cis_batch {
    struct cis_batch *next;
    struct cis_stream *stream;
    CUevent event;
    cis_batch_state_t state;
    CUresult result;
    bool has_launch;
    double first_seen, last_seen; /* Running, if it has a launch; or 0. */
    cis_op_t *ops;
    cis_op_t **ops_end;
} cis_batch_t;

typedef struct cis_stream {
    cis_ctx_t *ctx; /* A reference. */
    CUstream handle;
    cis_batch_t *spare;
    cis_batch_t *newest; /* Of those submitted and not yet finished. */
    /* The fences of its queue and of the iface that the stream obeys. */
    unsigned queue_fences;
    unsigned iface_fences;
    cis_waker_t waker;
    struct cis_stream *next;
} cis_stream_t;

typedef enum {
    CIS_COPIES_RUNNING,
    CIS_COPIES_ENDED,
    CIS_COPIES_NOT_OURS, /* Only the application may ask in this context now. */
    CIS_COPIES_UNKNOWN   /* The driver will not say; they must stay pinned. */
} cis_copies_t;

/* These two return NULL on failure. */
cis_stream_t *cis_stream_create(cis_ctx_t *ctx, bool for_kernel,
                                cis_scope_t *scope);
cis_batch_t *cis_batch_create(cis_stream_t *stream, cis_scope_t *scope);

/* All its batches must be spare. Leaves a dead context's objects untouched. */
void cis_stream_destroy(cis_stream_t *stream);

/* Of a submitted batch. If it failed, its result says how. */
cis_copies_t cis_batch_test(cis_batch_t *batch, cis_scope_t *scope);

/* In stream's context: makes its stream wait for a submitted batch, if any. */
CUresult cis_stream_follow(cis_stream_t *stream, const cis_batch_t *other);

#endif
