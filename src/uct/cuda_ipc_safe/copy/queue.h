/* SPDX-License-Identifier: BSD-3-Clause
 * Copies from post to completion: a queue for each endpoint and each iface.
 *
 * A copy on an idle queue, or a large one, is submitted at once. Small ones
 * behind it gather in the open batch until it is full, or until the next
 * progress, flush or arm. Batches finish in order. Their operations then wait
 * in the iface's queue for progress to complete them, and outlive the endpoint.
 *
 * Everything here belongs to the thread that owns the iface, and takes no lock
 * in steady state. Only progress calls back, and the callbacks may call
 * anything but cis_iface_queue_cleanup.
 */
#ifndef CIS_QUEUE_H
#define CIS_QUEUE_H

#include "base/stats.h"
#include "gather.h"
#include "stream.h"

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
} cis_copy_config_t;

struct cis_ep_queue;

/* The peer waits for an operation that has failed; only failing the endpoint
 * can tell it. */
typedef void (*cis_ep_queue_failed_t)(struct cis_ep_queue *queue,
                                      ucs_status_t status);

typedef struct {
    ucs_list_link_t active; /* Queues with a batch. */
    cis_op_t *done;         /* To be completed. */
    cis_op_t **done_end;    /* Valid unless done is NULL. */
    ucs_list_link_t failed; /* Queues to be reported to on_failure. */
    bool armed;
    unsigned fences;
    cis_op_t *spare_ops; /* As many as were ever outstanding. */
    cis_copy_config_t config;
    cis_traffic_t traffic;
    ucs_list_link_t queues;
    cis_ep_queue_failed_t on_failure;
    int event_fd; /* -1 until it is asked for. */
    bool warned_of_leak;
} cis_iface_queue_t;

typedef struct cis_ep_queue {
    cis_iface_queue_t *parent;

    /* The open batch, or NULL. The next five are about it. */
    cis_batch_t *open;
    unsigned room;          /* For this many more operations. */
    cis_binding_t *binding; /* Pinned last. */
    cis_direction_t direction;
    /* The local allocation used last. With an operation outstanding in it, it
     * cannot have been freed, so the driver need not be asked again. */
    uint64_t local_base;
    size_t local_size; /* 0 without an open batch. */

    cis_batch_t *oldest; /* Submitted, and not finished. */
    cis_batch_t *newest;
    cis_stream_t *streams;
    unsigned fences;

    /* A failure that a flush must report: one that a waiting flush covers, or
     * one that had no completion to go to. */
    ucs_status_t error;
    unsigned flushes; /* Waiting with a completion. */
    bool polled;      /* Waiting without. */

    ucs_status_t
        failure; /* Not UCS_OK once it is, or was, in parent->failed. */
    ucs_list_link_t active_link;
    ucs_list_link_t failed_link;
    ucs_list_link_t link;
    cis_gather_t gather;
} cis_ep_queue_t;

static inline cis_op_t *cis_op_get(cis_iface_queue_t *parent)
{
    cis_op_t *op = parent->spare_ops;

    if (ucs_unlikely(op == NULL)) {
        return malloc(sizeof(*op));
    }

    parent->spare_ops = op->next;
    return op;
}

static inline void cis_op_put(cis_iface_queue_t *parent, cis_op_t *op)
{
    op->next          = parent->spare_ops;
    parent->spare_ops = op;
}

static inline bool cis_ep_queue_is_active(const cis_ep_queue_t *queue)
{
    return (queue->oldest != NULL) || (queue->open != NULL);
}

static inline bool cis_iface_queue_is_idle(const cis_iface_queue_t *parent)
{
    return (parent->active.next == &parent->active) && (parent->done == NULL) &&
           (parent->failed.next == &parent->failed);
}

#endif
