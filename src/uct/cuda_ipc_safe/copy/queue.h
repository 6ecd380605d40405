/* SPDX-License-Identifier: BSD-3-Clause
 * Copies from post to completion: a queue per endpoint, an engine per iface.
 *
 * A copy on an idle queue, or a large one, is submitted at once. Small ones
 * behind it gather in the open batch until it is full, or until the next
 * progress, flush or arm. Batches finish in order. Their operations then wait
 * in the engine for progress to complete them, so they outlive their queue.
 *
 * Everything here belongs to the thread that owns the iface, and takes no lock
 * in steady state. Only cis_engine_progress calls back, and the callbacks may
 * call anything but cis_engine_cleanup.
 */
#ifndef CIS_QUEUE_H
#define CIS_QUEUE_H

#include "base/stats.h"
#include "copy/gather.h"
#include "copy/stream.h"

#include <stdlib.h>

/* Filled by UCX's config parser, hence the types. */
typedef struct {
    unsigned max_poll;
    int gather;
    size_t gather_max_size;
    unsigned batch_max;
    int merge;
    int batch_copy;
    double drain_timeout;
} cis_engine_config_t;

struct cis_queue;

/* The peer waits for an operation that has failed; only failing the endpoint
 * can tell it. */
typedef void (*cis_queue_failed_t)(struct cis_queue *queue,
                                   ucs_status_t status);

typedef struct {
    ucs_list_link_t active; /* Queues with a batch. */
    cis_op_t *done;         /* To be completed. */
    cis_op_t **done_end;    /* Valid unless done is NULL. */
    ucs_list_link_t failed; /* Queues to be reported to on_failure. */
    bool armed;
    unsigned fences;
    cis_op_t *spare_ops; /* As many as were ever outstanding. */
    cis_engine_config_t config;
    cis_traffic_t traffic;
    ucs_list_link_t queues;
    cis_queue_failed_t on_failure;
    int event_fd; /* -1 until it is asked for. */
    bool warned_of_leak;
} cis_engine_t;

typedef struct cis_queue {
    cis_engine_t *engine;

    /* The open batch, or NULL. The next five are about it. */
    cis_batch_t *open;
    unsigned room;      /* For this many more operations. */
    cis_lease_t *lease; /* Pinned last. */
    cis_direction_t direction;
    /* The local allocation used last. With an operation outstanding in it, it
     * cannot have been freed, so the driver need not be asked again. */
    uint64_t local_base;
    size_t local_size; /* 0 without an open batch. */

    cis_batch_t *oldest; /* Submitted, and not finished. */
    cis_batch_t *newest;
    cis_lane_t *lanes;
    unsigned fences;

    /* A failure that a flush must report: one that a waiting flush covers, or
     * one that had no completion to go to. */
    ucs_status_t error;
    unsigned flushes; /* Waiting with a completion. */
    bool polled;      /* Waiting without. */

    ucs_status_t failure; /* Not UCS_OK once it is, or was, in engine.failed. */
    ucs_list_link_t active_link;
    ucs_list_link_t failed_link;
    ucs_list_link_t link;
    cis_gather_t gather;
} cis_queue_t;

void cis_engine_init(cis_engine_t *engine, const cis_engine_config_t *config,
                     cis_queue_failed_t on_failure);

/* Its queues must be gone. Returns how many operations it drops uncompleted. */
unsigned cis_engine_cleanup(cis_engine_t *engine);

/* queue is zeroed. */
void cis_queue_init(cis_queue_t *queue, cis_engine_t *engine);

/* Drains first. */
void cis_queue_cleanup(cis_queue_t *queue);

/* Waits a bounded time for the copies, and gives up streams and events. Copies
 * that outlast it fail, and keep their mappings for good. */
void cis_engine_drain(cis_engine_t *engine);

/* These follow the UCT calls of the same names. */
ucs_status_t cis_queue_flush(cis_queue_t *queue, bool cancel,
                             uct_completion_t *comp);
ucs_status_t cis_engine_flush(cis_engine_t *engine, uct_completion_t *comp);
void cis_queue_fence(cis_queue_t *queue);
void cis_engine_fence(cis_engine_t *engine);
ucs_status_t cis_engine_event_fd(cis_engine_t *engine, int *fd_p);
ucs_status_t cis_engine_arm(cis_engine_t *engine);
unsigned cis_engine_progress(cis_engine_t *engine);

/* Between the files of this directory: */

/* There must be no open batch. */
bool cis_queue_open_batch(cis_queue_t *queue, cis_ctx_t *ctx,
                          cis_scope_t *scope);

/* Submits the open batch. A failure goes to its completions. */
void cis_queue_submit(cis_queue_t *queue, cis_scope_t *scope);

/* The same in a scope of its own, if there is an open batch. */
void cis_queue_submit_now(cis_queue_t *queue);

/* Submits, and finishes the batches that have ended. */
void cis_queue_advance(cis_queue_t *queue);

/* Fails the submitted batches without unpinning them. */
void cis_queue_abandon(cis_queue_t *queue);

/* Counts failed operations, and has on_failure called if the key asks. */
void cis_queue_note_failure(cis_queue_t *queue, ucs_status_t status,
                            unsigned op_count, uint32_t key_flags);

static inline cis_op_t *cis_op_get(cis_engine_t *engine)
{
    cis_op_t *op = engine->spare_ops;

    if (ucs_unlikely(op == NULL)) {
        return malloc(sizeof(*op));
    }

    engine->spare_ops = op->next;
    return op;
}

static inline void cis_op_put(cis_engine_t *engine, cis_op_t *op)
{
    op->next          = engine->spare_ops;
    engine->spare_ops = op;
}

static inline bool cis_queue_is_active(const cis_queue_t *queue)
{
    return (queue->oldest != NULL) || (queue->open != NULL);
}

static inline bool cis_engine_is_idle(const cis_engine_t *engine)
{
    return (engine->active.next == &engine->active) && (engine->done == NULL) &&
           (engine->failed.next == &engine->failed);
}

#endif
