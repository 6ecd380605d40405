/* SPDX-License-Identifier: BSD-3-Clause
 * The life of queues and engines, and the calls that wait for or order copies.
 */
#include "copy/queue.h"

#include <ucs/sys/math.h>

#include <limits.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Microseconds between two looks at a draining queue, doubling up to this. */
#define CIS_LONGEST_NAP 1000

void cis_engine_init(cis_engine_t *engine, const cis_engine_config_t *config,
                     cis_queue_failed_t on_failure)
{
    *engine                  = (cis_engine_t){.config = *config,

                                              .on_failure = on_failure,
                                              .event_fd   = -1};
    engine->config.batch_max = config->gather ? config->batch_max : 1;
    engine->config.batch_copy =
        config->batch_copy && (cis_driver.MemcpyBatchAsync != NULL);
    ucs_list_head_init(&engine->active);
    ucs_list_head_init(&engine->failed);
    ucs_list_head_init(&engine->queues);

    cis_traffic_attach(&engine->traffic);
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

unsigned cis_engine_cleanup(cis_engine_t *engine)
{
    if (engine->event_fd >= 0) {
        close(engine->event_fd);
    }

    cis_traffic_detach(&engine->traffic);
    free_ops(engine->spare_ops);

    /* No completion: UCP frees its requests before it closes its ifaces. */
    return free_ops(engine->done);
}

void cis_queue_init(cis_queue_t *queue, cis_engine_t *engine)
{
    queue->engine       = engine;
    queue->gather.merge = engine->config.merge;
    ucs_list_head_init(&queue->failed_link);
    ucs_list_add_tail(&engine->queues, &queue->link);
}

/* Polls, because a wait in the driver has no time limit. */
static void wait_for_copies(cis_queue_t *queue, double deadline)
{
    useconds_t nap = 1;

    cis_queue_submit_now(queue);
    while (cis_queue_is_active(queue)) {
        cis_queue_advance(queue);
        if (cis_now() >= deadline) {
            cis_queue_abandon(queue);
        } else if (cis_queue_is_active(queue)) {
            usleep(nap);
            nap = ucs_min(2 * nap, CIS_LONGEST_NAP);
        }
    }

    /* A sleeper cannot count on the stream's callback any more. */
    if (queue->engine->armed && (queue->engine->done != NULL)) {
        eventfd_write(queue->engine->event_fd, 1);
    }
}

static void drain(cis_queue_t *queue, double deadline)
{
    wait_for_copies(queue, deadline);
    while (queue->lanes != NULL) {
        cis_lane_t *lane = queue->lanes;

        queue->lanes = lane->next;
        cis_lane_destroy(lane);
    }
}

void cis_queue_cleanup(cis_queue_t *queue)
{
    cis_engine_t *engine = queue->engine;

    drain(queue, cis_now() + engine->config.drain_timeout);
    ucs_list_del(&queue->failed_link);
    ucs_list_del(&queue->link);
}

void cis_engine_drain(cis_engine_t *engine)
{
    double deadline = cis_now() + engine->config.drain_timeout;
    cis_queue_t *queue;

    ucs_list_for_each (queue, &engine->queues, link) {
        drain(queue, deadline);
    }
}

static ucs_status_t take_error(cis_queue_t *queue)
{
    ucs_status_t status = queue->error;

    queue->error = UCS_OK;
    return status;
}

/* Appends a flush to a list of operations. */
static bool add_flush(cis_engine_t *engine, cis_op_t ***end,
                      uct_completion_t *comp, ucs_status_t status)
{
    cis_op_t *op = cis_op_get(engine);

    if (op == NULL) {
        return false;
    }

    *op   = (cis_op_t){.comp = comp, .status = status, .is_flush = true};
    **end = op;
    *end  = &op->next;
    return true;
}

static bool flush_active(cis_queue_t *queue, uct_completion_t *comp)
{
    cis_queue_submit_now(queue);
    if (comp == NULL) {
        queue->polled = true;
        return true;
    }

    if (!add_flush(queue->engine, &queue->newest->ops_end, comp, UCS_OK)) {
        return false;
    }

    queue->newest->has_flush = true;
    ++queue->flushes;
    return true;
}

/* With the copies ended, a flush must still not overtake their completions. */
static ucs_status_t flush_done(cis_engine_t *engine, uct_completion_t *comp,
                               ucs_status_t status)
{
    if (engine->done == NULL) {
        return status;
    }

    return add_flush(engine, &engine->done_end, comp, status)
               ? UCS_INPROGRESS
               : UCS_ERR_NO_MEMORY;
}

ucs_status_t cis_queue_flush(cis_queue_t *queue, bool cancel,
                             uct_completion_t *comp)
{
    cis_engine_t *engine = queue->engine;

    /* A copy cannot be called back, and UCP reports a forced close as done on
     * return from here, upon which the application may free its buffers. */
    if (cancel) {
        wait_for_copies(queue, cis_now() + engine->config.drain_timeout);
        queue->error = UCS_OK;
    }

    if (cis_queue_is_active(queue)) {
        return flush_active(queue, comp) ? UCS_INPROGRESS : UCS_ERR_NO_MEMORY;
    }

    if ((comp == NULL) && (engine->done != NULL)) {
        return UCS_INPROGRESS;
    }

    return flush_done(engine, comp, take_error(queue));
}

static ucs_status_t take_idle_errors(cis_engine_t *engine)
{
    ucs_status_t status = UCS_OK;
    cis_queue_t *queue;

    ucs_list_for_each (queue, &engine->queues, link) {
        if ((queue->error != UCS_OK) && !cis_queue_is_active(queue)) {
            status = take_error(queue);
        }
    }

    return status;
}

ucs_status_t cis_engine_flush(cis_engine_t *engine, uct_completion_t *comp)
{
    ucs_status_t status = UCS_OK;
    cis_queue_t *queue;
    int shares = 0;

    if (ucs_list_is_empty(&engine->active)) {
        return ((comp == NULL) && (engine->done != NULL))
                   ? UCS_INPROGRESS
                   : flush_done(engine, comp, take_idle_errors(engine));
    }

    ucs_list_for_each (queue, &engine->active, active_link) {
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
        uct_completion_update_status(comp, take_idle_errors(engine));
    }

    return UCS_INPROGRESS;
}

void cis_queue_fence(cis_queue_t *queue)
{
    if (cis_queue_is_active(queue)) {
        cis_gather_cut(&queue->gather);
        ++queue->fences;
    }
}

void cis_engine_fence(cis_engine_t *engine)
{
    cis_queue_t *queue;

    /* Other streams can wait only for what has been submitted. */
    ucs_list_for_each (queue, &engine->active, active_link) {
        cis_queue_submit_now(queue);
    }

    engine->fences += !ucs_list_is_empty(&engine->active);
}
