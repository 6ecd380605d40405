/* SPDX-License-Identifier: BSD-3-Clause
 * The life of queues, and the calls that wait for or order copies.
 */
#include "drain.h"
#include "progress.h"
#include "submit.h"

#include <ucs/sys/math.h>

#include <limits.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Microseconds between two looks at a draining queue, doubling up to this. */
#define CIS_LONGEST_NAP 1000

void cis_iface_queue_init(cis_iface_queue_t *parent,
                          const cis_copy_config_t *config,
                          cis_ep_queue_failed_t on_failure)
{
    *parent = (cis_iface_queue_t){
        .config = *config, .on_failure = on_failure, .event_fd = -1};
    parent->config.batch_max = config->gather ? config->batch_max : 1;
    parent->config.batch_copy =
        config->batch_copy && (cis_driver.MemcpyBatchAsync != NULL);
    ucs_list_head_init(&parent->active);
    ucs_list_head_init(&parent->failed);
    ucs_list_head_init(&parent->queues);

    cis_traffic_attach(&parent->traffic);
}

/* Returns how many were copies. */
static unsigned free_ops(cis_op_t *op)
{
    unsigned copies = 0;

    while (op != NULL) {
        cis_op_t *next = op->next;

        copies += !op->is_flush;
        free(op);
        op = next;
    }

    return copies;
}

unsigned cis_iface_queue_cleanup(cis_iface_queue_t *parent)
{
    if (parent->event_fd >= 0) {
        close(parent->event_fd);
    }

    cis_traffic_detach(&parent->traffic);
    free_ops(parent->spare_ops);

    /* No completion: UCP frees its requests before it closes its ifaces. */
    return free_ops(parent->done);
}

void cis_ep_queue_init(cis_ep_queue_t *queue, cis_iface_queue_t *parent)
{
    queue->parent       = parent;
    queue->gather.merge = parent->config.merge;
    ucs_list_head_init(&queue->failed_link);
    ucs_list_add_tail(&parent->queues, &queue->link);
}

/* Polls, because a wait in the driver has no time limit. */
static void wait_for_copies(cis_ep_queue_t *queue, double deadline)
{
    useconds_t nap = 1;

    cis_ep_queue_submit_now(queue);
    while (cis_ep_queue_is_active(queue)) {
        cis_ep_queue_advance(queue);
        if (cis_now() >= deadline) {
            cis_ep_queue_abandon(queue);
        } else if (cis_ep_queue_is_active(queue)) {
            usleep(nap);
            nap = ucs_min(2 * nap, CIS_LONGEST_NAP);
        }
    }

    /* A sleeper cannot count on the stream's callback any more. */
    if (queue->parent->armed && (queue->parent->done != NULL)) {
        eventfd_write(queue->parent->event_fd, 1);
    }
}

static void drain(cis_ep_queue_t *queue, double deadline)
{
    wait_for_copies(queue, deadline);
    while (queue->streams != NULL) {
        cis_stream_t *stream = queue->streams;

        queue->streams = stream->next;
        cis_stream_destroy(stream);
    }
}

void cis_ep_queue_cleanup(cis_ep_queue_t *queue)
{
    cis_iface_queue_t *parent = queue->parent;

    drain(queue, cis_now() + parent->config.drain_timeout);
    ucs_list_del(&queue->failed_link);
    ucs_list_del(&queue->link);
}

void cis_iface_queue_drain(cis_iface_queue_t *parent)
{
    double deadline = cis_now() + parent->config.drain_timeout;
    cis_ep_queue_t *queue;

    ucs_list_for_each (queue, &parent->queues, link) {
        drain(queue, deadline);
    }
}

static ucs_status_t take_error(cis_ep_queue_t *queue)
{
    ucs_status_t status = queue->error;

    queue->error = UCS_OK;
    return status;
}

/* Appends a flush to a list of operations. */
static bool add_flush(cis_iface_queue_t *parent, cis_op_t ***end,
                      uct_completion_t *comp, ucs_status_t status)
{
    cis_op_t *op = cis_op_get(parent);

    if (op == NULL) {
        return false;
    }

    *op   = (cis_op_t){.comp = comp, .status = status, .is_flush = true};
    **end = op;
    *end  = &op->next;
    return true;
}

static bool flush_active(cis_ep_queue_t *queue, uct_completion_t *comp)
{
    cis_ep_queue_submit_now(queue);
    if (comp == NULL) {
        queue->polled = true;
        return true;
    }

    if (!add_flush(queue->parent, &queue->newest->ops_end, comp, UCS_OK)) {
        return false;
    }

    queue->newest->has_flush = true;
    ++queue->flushes;
    return true;
}

/* A flush that is polled gives its outcome only with its last answer. */
static bool can_report(const cis_iface_queue_t *parent,
                       const uct_completion_t *comp)
{
    return (comp != NULL) || (parent->done == NULL);
}

/* With the copies ended, a flush must still not overtake their completions. */
static ucs_status_t flush_done(cis_iface_queue_t *parent,
                               uct_completion_t *comp, ucs_status_t status)
{
    if (parent->done == NULL) {
        return status;
    }

    return ((comp == NULL) ||
            add_flush(parent, &parent->done_end, comp, status))
               ? UCS_INPROGRESS
               : UCS_ERR_NO_MEMORY;
}

ucs_status_t cis_ep_queue_flush(cis_ep_queue_t *queue, bool cancel,
                                uct_completion_t *comp)
{
    cis_iface_queue_t *parent = queue->parent;

    /* A copy cannot be called back, and UCP reports a forced close as done on
     * return from here, upon which the application may free its buffers. */
    if (cancel) {
        wait_for_copies(queue, cis_now() + parent->config.drain_timeout);
        queue->error = UCS_OK;
    }

    if (cis_ep_queue_is_active(queue)) {
        return flush_active(queue, comp) ? UCS_INPROGRESS : UCS_ERR_NO_MEMORY;
    }

    return flush_done(parent, comp,
                      can_report(parent, comp) ? take_error(queue) : UCS_OK);
}

static ucs_status_t take_idle_errors(cis_iface_queue_t *parent)
{
    ucs_status_t status = UCS_OK;
    cis_ep_queue_t *queue;

    ucs_list_for_each (queue, &parent->queues, link) {
        if ((queue->error != UCS_OK) && !cis_ep_queue_is_active(queue)) {
            status = take_error(queue);
        }
    }

    return status;
}

ucs_status_t cis_iface_queue_flush(cis_iface_queue_t *parent,
                                   uct_completion_t *comp)
{
    ucs_status_t status = UCS_OK;
    cis_ep_queue_t *queue;
    int shares = 0;

    if (ucs_list_is_empty(&parent->active)) {
        return flush_done(parent, comp,
                          can_report(parent, comp) ? take_idle_errors(parent)
                                                   : UCS_OK);
    }

    ucs_list_for_each (queue, &parent->active, active_link) {
        if (flush_active(queue, comp)) {
            ++shares;
        } else {
            status = UCS_ERR_NO_MEMORY;
        }
    }

    if (shares == 0) {
        return status;
    }

    if (comp != NULL) {
        comp->count += shares - 1;
        uct_completion_update_status(comp, status);
        uct_completion_update_status(comp, take_idle_errors(parent));
    }

    return UCS_INPROGRESS;
}

void cis_ep_queue_fence(cis_ep_queue_t *queue)
{
    if (cis_ep_queue_is_active(queue)) {
        cis_gather_cut(&queue->gather);
        ++queue->fences;
    }
}

void cis_iface_queue_fence(cis_iface_queue_t *parent)
{
    cis_ep_queue_t *queue;

    /* Other streams can wait only for what has been submitted. */
    ucs_list_for_each (queue, &parent->active, active_link) {
        cis_ep_queue_submit_now(queue);
    }

    parent->fences += !ucs_list_is_empty(&parent->active);
}
