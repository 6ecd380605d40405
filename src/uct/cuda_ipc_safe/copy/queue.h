/* SPDX-License-Identifier: BSD-3-Clause
 * Copies from post to completion.
 *
 * An iface has a queue for each peer, which the endpoints to that peer share. A
 * copy on an idle queue, or a large or pageable one, is submitted at once.
 * Others gather in the open batch until it is full, until a flush, until
 * progress or an arm finds no reason to hold it, or until the timer finds it
 * old. Batches finish in order. Their operations then wait in the iface for
 * progress to complete them, and outlive their endpoint.
 *
 * The iface's mutex guards all of it. Its own thread almost never contends:
 * the others are UCX's async thread during wire-up, our timer, our resumer, and
 * our worker while a peer waits for a pin. It is taken before the process lock,
 * and is not held during callbacks, which only progress makes and which may
 * call anything but cis_iface_queue_cleanup.
 */
#ifndef CIS_QUEUE_H
#define CIS_QUEUE_H

#include "base/news.h"
#include "base/stats.h"
#include "base/status.h"
#include "base/table.h"
#include "gather.h"
#include "local.h"
#include "stream.h"

/* Filled by UCX's config parser, hence the types. */
typedef struct {
    unsigned max_poll;
    int gather;
    size_t gather_max_size;
    double gather_time;
    unsigned long batch_max;
    int merge;
    int batch_copy;
    ucs_on_off_auto_value_t prefer_copy_engine;
    cis_kernel_config_t kernel;
    double drain_timeout;
} cis_copy_config_t;

typedef struct cis_op_block {
    struct cis_op_block *next;
    cis_op_t ops[64];
} cis_op_block_t;

typedef struct {
    pthread_mutex_t mutex;
    /* These two may be used without it. */
    atomic_bool busy;
    atomic_bool armed;

    ucs_list_link_t active; /* Peer queues with a batch. */
    cis_op_t *done;         /* To be completed. */
    cis_op_t **done_end;    /* Valid unless done is NULL. */
    /* Those of them that progress has taken, to call without the mutex. Only it
     * writes this, and others need only see whether there are any. */
    _Atomic(cis_op_t *) completing;
    ucs_list_link_t failed; /* Endpoints that are to be reported. */
    cis_op_t *spare_ops;
    cis_op_block_t *op_blocks; /* For as many as were ever outstanding. */

    /* See waiting.h. */
    cis_op_t *waiting;
    cis_op_t **waiting_end;
    unsigned waiting_fences; /* Of the whole iface. */
    unsigned news_seen;
    bool is_polling; /* A relay must be tried again, even with no news. */
    uint64_t resumptions;
    uint64_t relayed_in; /* The last in which a relay copied a piece alone. */
    cis_listener_t listener;

    /* See timer.h. */
    double hold_time;   /* A batch that has been open so long is started. */
    double gathered_at; /* When a post last left a new batch open. */
    bool timer_is_running;

    /* The first batch after a fence waits for all streams that ran before it,
     * and becomes the gate: other streams need wait only for that. */
    unsigned fences;
    ucs_list_link_t unfenced; /* Active queues with a post since the fence. */
    ucs_list_link_t fenced;   /* Those that the next gate must wait for. */
    cis_batch_t *gate;        /* NULL once it has finished. */

    cis_copy_config_t config;
    unsigned long list_batch_max;
    cis_traffic_t traffic;
    cis_table_t peers; /* By the first word of their id. */
    ucs_list_link_t eps;
    int event_fd; /* -1 until it is asked for. */
    bool warned_of_leak;
    bool never_refuses_get; /* Its completion gets the error instead. */

    /* For ifaces.c, under the process lock. */
    ucs_list_link_t link;
    unsigned visitors;
    bool is_leaving;
    cis_movers_t movers;
    cis_gather_t gather;
} cis_iface_queue_t;

typedef struct {
    cis_iface_queue_t *iface;
    unsigned ep_count;

    /* The open batch, or NULL. The rest of this paragraph is about it. */
    cis_batch_t *open;
    unsigned open_ops;
    size_t open_bytes;
    double opened_at; /* 0 until a post has left it open. */
    double grown_at;  /* When progress last saw it grow, to seen_ops. */
    unsigned seen_ops;
    pthread_t poster;    /* Of its first operation. */
    bool has_one_poster; /* That thread of the application's posted them all. */
    /* The local allocation used last. With an operation outstanding in it, it
     * cannot have been freed, so the driver need not be asked again. Its size
     * is 0 without an open batch. */
    cis_local_t local;

    cis_batch_t *oldest; /* Submitted, and not finished. */
    cis_batch_t *newest;
    double submitted_at;   /* The newest. */
    bool is_streaming;     /* Progress has started a batch since it was idle. */
    size_t burst_ops;      /* Submitted since it was idle. */
    bool has_short_bursts; /* By the last that had more than one operation. */
    double gathered_at;    /* When a long burst last left a batch open. */
    cis_stream_t *streams;
    unsigned fences;
    bool after_fence; /* For the next operation. */
    bool is_doubtful; /* The memory of a running copy may have gone. */

    ucs_list_link_t active_link;
    /* Each to itself, unless in that list. */
    ucs_list_link_t unfenced_link;
    ucs_list_link_t fenced_link;
} cis_peer_queue_t;

/* Of an endpoint's first waiting post; see relay.h. */
typedef enum {
    CIS_RELAY_OFF,
    CIS_RELAY_ON,
    CIS_RELAY_ASKING, /* A piece is with the owner. */
    CIS_RELAY_REFUSED,
    CIS_RELAY_ALONE /* Without the owner. */
} cis_relay_state_t;

typedef struct cis_ep_queue {
    cis_peer_queue_t *queue;
    cis_peer_t *peer; /* A reference. */
    cis_tally_t tally;
    unsigned outstanding; /* Its operations in batches. */
    cis_batch_t *last;    /* The newest of those, if there are any. */

    unsigned waiting;       /* Its entries among the iface's. */
    uint64_t blocked_in;    /* The resumption in which one could not start. */
    cis_attempt_t attempt;  /* Of the post that is being pinned. */
    cis_local_t last_local; /* The buffer of that post's last operation. */
    cis_relay_state_t relay;
    uint64_t relay_closes; /* The cache's count when that began. */

    /* A failure that a flush must report: one that a waiting flush covers, or
     * one that had no completion to go to. */
    ucs_status_t error;
    unsigned flushes; /* Waiting with a completion. */
    bool polled;      /* Waiting without. */

    cis_op_t refused;  /* The post that failed last. */
    cis_op_t repeated; /* One that its failed completion posted again. */

    ucs_status_t failure; /* Not UCS_OK once it is, or was, in failed. */
    ucs_list_link_t failed_link;
    ucs_list_link_t link;
} cis_ep_queue_t;

/* The failed operation whose completion this thread is calling, or NULL. */
extern _Thread_local const cis_op_t *cis_failing_op;

static inline bool cis_iface_queue_has_done(const cis_iface_queue_t *iface)
{
    return (iface->done != NULL) ||
           (atomic_load_explicit(&iface->completing, memory_order_relaxed) !=
            NULL);
}

/* Takes the mutex. False in a forked child, which must leave the queue alone.
 */
static inline bool cis_iface_queue_enter(cis_iface_queue_t *iface)
{
    return !cis_is_forked() && (pthread_mutex_lock(&iface->mutex) == 0);
}

static inline void cis_iface_queue_leave(cis_iface_queue_t *iface)
{
    /* Relaxed: whoever acts on it takes the mutex. */
    atomic_store_explicit(&iface->busy,
                          !ucs_list_is_empty(&iface->active) ||
                              (iface->waiting != NULL) ||
                              cis_iface_queue_has_done(iface) ||
                              !ucs_list_is_empty(&iface->failed),
                          memory_order_relaxed);
    pthread_mutex_unlock(&iface->mutex);
}

/* The rest is called with the mutex held. */

/* For one who has finished batches: a sleeper cannot count on their streams'
 * callbacks any more. */
void cis_iface_queue_wake_if_due(cis_iface_queue_t *iface);

/* False if out of memory. */
bool cis_iface_queue_add_ops(cis_iface_queue_t *iface);

/* NULL if out of memory. */
static inline cis_op_t *cis_op_get(cis_iface_queue_t *iface)
{
    cis_op_t *op;

    if (ucs_unlikely(iface->spare_ops == NULL) &&
        !cis_iface_queue_add_ops(iface)) {
        return NULL;
    }

    op               = iface->spare_ops;
    iface->spare_ops = op->next;
    return op;
}

void cis_op_put(cis_iface_queue_t *iface, cis_op_t *op);

/* The same for a chain of them, which may be empty. */
void cis_ops_put(cis_iface_queue_t *iface, cis_op_t *ops);

/* The first of a chain that has bytes left to move, or NULL. */
static inline cis_op_t *cis_ops_skip_empty(cis_op_t *ops)
{
    while ((ops != NULL) && (ops->length == 0)) {
        ops = ops->next;
    }

    return ops;
}

/* Leaves it for progress to complete. */
static inline void cis_op_done(cis_iface_queue_t *iface, cis_op_t *op)
{
    *((iface->done == NULL) ? &iface->done : iface->done_end) = op;

    op->next        = NULL;
    iface->done_end = &op->next;
}

static inline void cis_batch_append(cis_batch_t *batch, cis_op_t *op)
{
    op->next        = NULL;
    *batch->ops_end = op;
    batch->ops_end  = &op->next;
    op->ep->last    = batch;
    ++op->ep->outstanding;
}

/* Counts a failed operation, and has its endpoint reported if its key asks:
 * the peer waits for the operation, and only that can tell it. */
void cis_op_note_failure(const cis_op_t *op);

static inline bool cis_ep_queue_is_idle(const cis_ep_queue_t *ep)
{
    return (ep->outstanding | ep->waiting) == 0;
}

static inline bool cis_peer_queue_is_active(const cis_peer_queue_t *queue)
{
    return (queue->oldest != NULL) || (queue->open != NULL);
}

/* For links that point to themselves while in no list. */
static inline void cis_list_leave(ucs_list_link_t *link)
{
    ucs_list_del(link);
    ucs_list_head_init(link);
}

#endif
