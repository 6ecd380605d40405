/* SPDX-License-Identifier: BSD-3-Clause
 * The life of queues, which ends by waiting for their copies.
 */
#include "drain.h"
#include "base/process.h"
#include "finish.h"
#include "ifaces.h"
#include "kernel/pieces.h"
#include "submit.h"
#include "waiting.h"

#include <ucs/sys/math.h>
#include <ucs/sys/string.h>

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* Microseconds between two looks at a draining queue, doubling up to this. */
#define CIS_LONGEST_NAP 1000

#define CIS_BATCH_OPS 64

/* Seconds. The timer finds a batch within twice this. */
#define CIS_HOLD_TIME 4e-4

/* A list delays nobody, so its batches are as large as the mover takes. */
static void size_batches(cis_iface_queue_t *iface)
{
    unsigned long *most = &iface->config.batch_max;

    if (*most != UCS_ULUNITS_AUTO) {
        iface->list_batch_max = *most;
    } else if (cis_kernel_is_on(&iface->movers.kernel)) {
        iface->list_batch_max = *most = CIS_LAUNCH_PIECES;
    } else {
        iface->list_batch_max = CIS_GATHER_CAPACITY;
        *most                 = CIS_BATCH_OPS;
    }

    if (!iface->config.gather || !cis_process.has_hooks) {
        *most = 1;
    }
}

void cis_iface_queue_init(cis_iface_queue_t *iface,
                          const cis_copy_config_t *config)
{
    *iface = (cis_iface_queue_t){.mutex       = PTHREAD_MUTEX_INITIALIZER,
                                 .config      = *config,
                                 .waiting_end = &iface->waiting,
                                 .event_fd    = -1};

    iface->gather.merge = config->merge;
    iface->movers.batch_copy =
        config->batch_copy && (cis_driver.MemcpyBatchAsync != NULL);
    iface->movers.prefer_copy_engine = config->prefer_copy_engine;
    cis_kernel_init(&iface->movers.kernel, &config->kernel, &iface->traffic);
    size_batches(iface);
    iface->hold_time = ucs_max(config->gather_time, CIS_HOLD_TIME);

    ucs_list_head_init(&iface->active);
    ucs_list_head_init(&iface->failed);
    ucs_list_head_init(&iface->unfenced);
    ucs_list_head_init(&iface->fenced);
    ucs_list_head_init(&iface->eps);

    cis_traffic_attach(&iface->traffic);
    cis_ifaces_add(iface);
}

unsigned cis_iface_queue_cleanup(cis_iface_queue_t *iface)
{
    unsigned copies = 0;

    cis_ifaces_remove(iface);
    cis_news_stop_listening(&iface->listener);
    cis_fd_close(&iface->event_fd);
    cis_traffic_detach(&iface->traffic);
    cis_table_clear(&iface->peers);

    /* No completion: UCP frees its requests before it closes its ifaces. */
    for (const cis_op_t *op = iface->done; op != NULL; op = op->next) {
        copies += op->kind != CIS_FLUSH;
    }

    while (iface->op_blocks != NULL) {
        cis_op_block_t *block = iface->op_blocks;

        iface->op_blocks = block->next;
        free(block);
    }

    return copies;
}

static cis_peer_queue_t *queue_for(cis_iface_queue_t *iface, uint64_t peer)
{
    cis_peer_queue_t *queue = cis_table_get(&iface->peers, peer);

    if (queue != NULL) {
        return queue;
    }

    queue = calloc(1, sizeof(*queue));
    if ((queue == NULL) || !cis_table_set(&iface->peers, peer, queue)) {
        free(queue);
        return NULL;
    }

    queue->iface = iface;
    /* One who has set a longer GATHER_TIME expects long bursts. */
    queue->has_short_bursts = iface->hold_time <= CIS_HOLD_TIME;
    queue->gathered_at      = -INFINITY;
    ucs_list_head_init(&queue->unfenced_link);
    ucs_list_head_init(&queue->fenced_link);
    return queue;
}

bool cis_ep_queue_init(cis_ep_queue_t *ep, cis_iface_queue_t *iface,
                       const cis_id_t *peer)
{
    ep->peer = cis_importer_add_ep(peer);
    if (ep->peer == NULL) {
        return false;
    }

    cis_iface_queue_enter(iface);
    ep->queue = queue_for(iface, peer->word[0]);
    if (ep->queue != NULL) {
        ++ep->queue->ep_count;
        ucs_list_head_init(&ep->failed_link);
        ucs_list_add_tail(&iface->eps, &ep->link);
    }
    cis_iface_queue_leave(iface);

    if (ep->queue == NULL) {
        cis_importer_remove_ep(ep->peer);
    } else {
        cis_tally_attach(&ep->tally, peer);
    }

    return ep->queue != NULL;
}

/* Polls, because a wait in the driver has no time limit. */
void cis_ep_queue_wait(cis_ep_queue_t *ep, double deadline)
{
    cis_iface_queue_t *iface = ep->queue->iface;
    useconds_t nap           = 1;

    cis_waiting_cancel(ep);
    while (ep->outstanding > 0) {
        cis_scope_t scope = CIS_SCOPE_INIT;

        cis_peer_queue_submit_now(ep->queue);
        cis_peer_queue_finish(ep->queue, &scope, UINT_MAX, ep->last->next);
        cis_scope_leave(&scope);
        if ((ep->outstanding > 0) && (cis_now() >= deadline)) {
            cis_ep_queue_abandon(ep);
        } else if (ep->outstanding > 0) {
            cis_iface_queue_leave(iface);
            usleep(nap);
            nap = ucs_min(2 * nap, CIS_LONGEST_NAP);
            cis_iface_queue_enter(iface);
        }
    }

    cis_iface_queue_wake_if_due(iface);
}

/* It has no operation left. */
static void destroy_streams(cis_peer_queue_t *queue)
{
    cis_peer_queue_discard(queue);
    while (queue->streams != NULL) {
        cis_stream_t *stream = queue->streams;

        queue->streams = stream->next;
        cis_stream_destroy(stream);
    }
}

void cis_ep_queue_cleanup(cis_ep_queue_t *ep)
{
    cis_peer_queue_t *queue  = ep->queue;
    cis_iface_queue_t *iface = queue->iface;

    cis_iface_queue_enter(iface);
    cis_ep_queue_wait(ep, cis_now() + iface->config.drain_timeout);
    ucs_list_del(&ep->failed_link);
    ucs_list_del(&ep->link);
    if (--queue->ep_count == 0) {
        destroy_streams(queue);
        cis_table_remove(&iface->peers, ep->peer->process.word[0]);
        free(queue);
    }
    cis_iface_queue_leave(iface);

    cis_tally_detach(&ep->tally);
    cis_importer_remove_ep(ep->peer);
}

void cis_iface_queue_drain(cis_iface_queue_t *iface)
{
    double deadline = cis_now() + iface->config.drain_timeout;
    cis_ep_queue_t *ep;

    cis_iface_queue_enter(iface);
    ucs_list_for_each (ep, &iface->eps, link) {
        cis_ep_queue_wait(ep, deadline);
    }

    ucs_list_for_each (ep, &iface->eps, link) {
        destroy_streams(ep->queue);
    }
    cis_iface_queue_leave(iface);
}

static bool runs_in(const cis_peer_queue_t *queue, const cis_ctx_t *ctx)
{
    bool runs = (queue->open != NULL) && (queue->open->stream->ctx == ctx);

    for (const cis_batch_t *batch = queue->oldest; batch != NULL;
         batch                    = batch->next) {
        runs |= batch->stream->ctx == ctx;
    }

    return runs;
}

/* Returns whether copies still run in ctx. */
static bool try_to_leave(cis_peer_queue_t *queue, const cis_ctx_t *ctx)
{
    cis_stream_t **link = &queue->streams, *stream;
    cis_scope_t scope   = CIS_SCOPE_INIT;

    if (runs_in(queue, ctx)) {
        cis_peer_queue_submit_now(queue);
        cis_peer_queue_finish(queue, &scope, UINT_MAX, NULL);
        cis_scope_leave(&scope);
        if (runs_in(queue, ctx)) {
            return true;
        }
    }

    while (((stream = *link) != NULL) && (stream->ctx != ctx)) {
        link = &stream->next;
    }

    if (stream != NULL) {
        *link = stream->next;
        cis_stream_destroy(stream);
    }

    return false;
}

void cis_iface_queues_leave_ctx(const cis_ctx_t *ctx)
{
    double start   = cis_now();
    useconds_t nap = 1;

    for (bool again = true; again; nap = ucs_min(2 * nap, CIS_LONGEST_NAP)) {
        cis_ep_queue_t *ep;

        again = false;
        cis_ifaces_for_each (iface) {
            cis_iface_queue_enter(iface);
            ucs_list_for_each (ep, &iface->eps, link) {
                again |= try_to_leave(ep->queue, ctx) &&
                         (cis_now() < (start + iface->config.drain_timeout));
            }

            cis_iface_queue_wake_if_due(iface);
            cis_iface_queue_leave(iface);
        }

        if (again) {
            usleep(nap);
        }
    }
}
