/* SPDX-License-Identifier: BSD-3-Clause
 * An endpoint's stream in one context, and the batches that run on it.
 *
 * Everything here belongs to the thread that owns the iface.
 */
#ifndef CIS_STREAM_H
#define CIS_STREAM_H

#include "import/rkey.h"
#include "wakeup.h"

#include <uct/api/uct.h>

typedef enum {
    CIS_PUT,
    CIS_GET
} cis_direction_t;

/* A copy or a flush, from its post until its completion is called. */
typedef struct cis_op {
    struct cis_op *next;
    uct_completion_t *comp;
    ucs_status_t status;
    bool is_flush;
    /* Only in the batch's list of pins. Later copies through the same binding
     * need none of their own. */
    cis_binding_t *pin;
    struct cis_op *next_pin;
} cis_op_t;

typedef enum {
    CIS_BATCH_UNSTARTED,
    CIS_BATCH_RECORDED,  /* Its event will tell when it has ended. */
    CIS_BATCH_UNRECORDED /* Only the whole stream can. */
} cis_batch_state_t;

/* Operations that share one event, and one outcome. */
typedef struct cis_batch {
    struct cis_batch *next;
    struct cis_stream *stream;
    CUevent event;
    cis_batch_state_t state;
    CUresult result;
    cis_op_t *ops;
    cis_op_t **ops_end;
    cis_op_t *pins;
    unsigned op_count[2]; /* By direction. */
    uint64_t bytes[2];
    uint32_t key_flags;
    bool has_flush;
} cis_batch_t;

typedef struct cis_stream {
    cis_ctx_t *ctx; /* A reference. */
    CUstream handle;
    cis_batch_t *spare;
    cis_batch_t *newest; /* Of those submitted and not yet finished. */
    /* The fences of the endpoint and of the iface that the stream obeys. */
    unsigned ep_fences;
    unsigned iface_fences;
    cis_waker_t waker;
    struct cis_stream *next;
} cis_stream_t;

typedef enum {
    CIS_COPIES_RUNNING,
    CIS_COPIES_ENDED,
    CIS_COPIES_UNKNOWN /* The driver will not say; they must stay pinned. */
} cis_copies_t;

/* These two return NULL on failure. */
cis_stream_t *cis_stream_create(cis_ctx_t *ctx, cis_scope_t *scope);
cis_batch_t *cis_batch_create(cis_stream_t *stream, cis_scope_t *scope);

/* All its batches must be spare. Leaves a dead context's objects untouched. */
void cis_stream_destroy(cis_stream_t *stream);

/* Of a submitted batch. If it failed, its result says how. */
cis_copies_t cis_batch_test(cis_batch_t *batch, cis_scope_t *scope);

/* In stream's context: makes its stream wait for what other has submitted. */
CUresult cis_stream_follow(cis_stream_t *stream, const cis_stream_t *other);

#endif
