/* SPDX-License-Identifier: BSD-3-Clause
 * A stream to one peer in one context, and the batches that run on it.
 *
 * Call these with the iface's mutex held.
 */
#ifndef CIS_STREAM_H
#define CIS_STREAM_H

#include "import/rkey.h"
#include "wakeup.h"

#include <uct/api/uct.h>

typedef enum {
    CIS_PUT,
    CIS_GET,
    CIS_FLUSH
} cis_op_kind_t;

/* A contiguous copy or a flush, from its post until its completion is called.
 */
typedef struct cis_op {
    struct cis_op *next;
    uct_completion_t *comp;
    struct cis_ep_queue *ep; /* Until it is done. */
    cis_binding_t *pin; /* NULL for a flush, or a copy that will not start. */
    uint64_t local;
    uint64_t local_base; /* Of its allocation. */
    uint64_t remote;
    size_t length;
    ucs_status_t status;
    cis_op_kind_t kind;
    bool is_first; /* Of a vector's pieces; it counts as the operation. */
    bool after_fence;
    bool kernel_reaches; /* Its local buffer. */
    bool peer_errors;    /* Its key has CIS_KEY_PEER_ERRORS. */
} cis_op_t;

static inline uint64_t cis_op_end(const cis_op_t *op)
{
    return op->remote + op->length;
}

/* The state of the last pin that one pass over a batch has asked about. Start
 * it zeroed. */
typedef struct {
    const cis_binding_t *pin;
    unsigned state;
} cis_pin_memo_t;

static inline unsigned cis_op_pin_state(const cis_op_t *op,
                                        cis_pin_memo_t *memo)
{
    const cis_window_t *window = &op->pin->window;

    if (cis_op_end(op) > (window->base + window->size)) {
        return cis_pin_state(op->pin, cis_op_end(op));
    }

    if (memo->pin != op->pin) {
        memo->pin   = op->pin;
        memo->state = cis_pin_state(op->pin, cis_op_end(op));
    }

    return memo->state;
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
    CIS_COPIES_NOT_OURS, /* Only the application may ask in this context. */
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
