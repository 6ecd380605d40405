/* SPDX-License-Identifier: BSD-3-Clause
 * Calling completions, and waking a sleeping caller.
 */
#include "progress.h"
#include "finish.h"
#include "submit.h"
#include "waiting.h"

#include <ucs/debug/log_def.h>

#include <limits.h>
#include <sys/eventfd.h>

static unsigned advance(cis_peer_queue_t *queue, cis_scope_t *scope,
                        unsigned limit, bool may_hold)
{
    unsigned finished = cis_peer_queue_finish(queue, scope, limit, NULL);

    if ((queue->open != NULL) && !cis_peer_queue_is_anothers(queue) &&
        !(may_hold && cis_peer_queue_may_hold(queue))) {
        cis_peer_queue_submit(queue, scope);
    }

    return finished;
}

static void advance_all(cis_iface_queue_t *iface, unsigned limit, bool may_hold)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    cis_peer_queue_t *queue, *next;

    if (ucs_unlikely(iface->waiting != NULL)) {
        cis_waiting_resume(iface);
    }

    ucs_list_for_each_safe (queue, next, &iface->active, active_link) {
        limit -= advance(queue, &scope, limit, may_hold);
    }

    cis_scope_leave(&scope);

    /* The first queue must not use up the limit every time. */
    if (ucs_unlikely(limit == 0) && !ucs_list_is_empty(&iface->active)) {
        queue = ucs_list_extract_head(&iface->active, cis_peer_queue_t,
                                      active_link);
        ucs_list_add_tail(&iface->active, &queue->active_link);
    }
}

static cis_op_t *next_to_complete(cis_iface_queue_t *iface)
{
    return atomic_load_explicit(&iface->completing, memory_order_relaxed);
}

/* Stops after what is there now, as a completion can add a flush. A progress
 * call inside a completion goes on with the same operations, in order. */
static unsigned complete_done(cis_iface_queue_t *iface)
{
    cis_op_t *used = NULL, *first_used, *op;
    unsigned count = 0;

    if (next_to_complete(iface) == NULL) {
        atomic_store_explicit(&iface->completing, iface->done,
                              memory_order_relaxed);
        iface->done = NULL;
    }

    first_used = next_to_complete(iface);
    if (first_used == NULL) {
        return 0;
    }

    cis_iface_queue_leave(iface);
    for (op = first_used; op != NULL; op = next_to_complete(iface)) {
        uct_completion_t *comp = op->comp;

        atomic_store_explicit(&iface->completing, op->next,
                              memory_order_relaxed);
        op->next = used;
        used     = op;
        ++count;
        if (comp != NULL) {
            uct_completion_update_status(comp, op->status);
            if (--comp->count != 0) {
                continue;
            }

            if (ucs_likely(comp->status == UCS_OK)) {
                comp->func(comp);
            } else {
                cis_failing_op = op;
                comp->func(comp);
                cis_failing_op = NULL;
            }
        }
    }

    cis_iface_queue_enter(iface);
    first_used->next = iface->spare_ops;
    iface->spare_ops = used;
    return count;
}

cis_ep_queue_t *cis_iface_queue_next_failed(cis_iface_queue_t *iface,
                                            cis_op_t *repeated)
{
    cis_ep_queue_t *ep = NULL;

    cis_iface_queue_enter(iface);
    if (!ucs_list_is_empty(&iface->failed)) {
        ep = ucs_list_head(&iface->failed, cis_ep_queue_t, failed_link);
        cis_list_leave(&ep->failed_link);
        *repeated = ep->repeated;
        if (repeated->comp != NULL) {
            ep->repeated.comp = NULL;
            ep->failure       = UCS_OK;
        }
    }

    cis_iface_queue_leave(iface);
    return ep;
}

unsigned cis_iface_queue_progress(cis_iface_queue_t *iface, bool *failures)
{
    unsigned count;

    /* Relaxed: the mutex orders them for whoever acts on them. */
    atomic_store_explicit(&iface->armed, false, memory_order_relaxed);
    cis_importer_progress();
    if (!atomic_load_explicit(&iface->busy, memory_order_relaxed) ||
        !cis_iface_queue_enter(iface)) {
        return 0;
    }

    advance_all(iface, iface->config.max_poll, true);
    count     = complete_done(iface);
    *failures = !ucs_list_is_empty(&iface->failed);
    cis_iface_queue_leave(iface);
    cis_importer_progress();
    return count;
}

/* With the mutex held, if it returns true. */
static bool enter_with_event_fd(cis_iface_queue_t *iface)
{
    if (!cis_iface_queue_enter(iface)) {
        return false;
    }

    if (iface->event_fd < 0) {
        iface->event_fd = CIS_FD_FROM(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    }

    if (iface->event_fd < 0) {
        cis_iface_queue_leave(iface);
        return false;
    }

    return true;
}

ucs_status_t cis_iface_queue_event_fd(cis_iface_queue_t *iface, int *fd_p)
{
    if (!enter_with_event_fd(iface)) {
        ucs_error("cuda_safe: cannot create an event descriptor: %m");
        return UCS_ERR_IO_ERROR;
    }

    *fd_p = iface->event_fd;
    cis_iface_queue_leave(iface);
    return UCS_OK;
}

/* Batches finish in order, so only the oldest one's stream matters. */
static bool arm_queue(cis_peer_queue_t *queue, cis_scope_t *scope)
{
    cis_stream_t *stream = queue->oldest->stream;

    return (queue->oldest->state != CIS_BATCH_UNSTARTED) &&
           (cis_scope_enter(scope, stream->ctx) == CUDA_SUCCESS) &&
           cis_waker_arm(&stream->waker, stream->handle,
                         queue->iface->event_fd);
}

ucs_status_t cis_iface_queue_arm(cis_iface_queue_t *iface)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    cis_peer_queue_t *queue;
    eventfd_t signals;
    bool armed;

    /* The caller may ask for the descriptor only afterwards. */
    if (!enter_with_event_fd(iface)) {
        return UCS_ERR_BUSY;
    }

    iface->armed = false;
    eventfd_read(iface->event_fd, &signals);
    advance_all(iface, UINT_MAX, false);

    armed =
        !cis_iface_queue_has_done(iface) && ucs_list_is_empty(&iface->failed);
    if (iface->waiting != NULL) {
        cis_news_listen(&iface->listener, iface->event_fd);
        armed = armed && (cis_news == iface->news_seen);
    }

    ucs_list_for_each (queue, &iface->active, active_link) {
        armed = armed && arm_queue(queue, &scope);
    }

    cis_scope_leave(&scope);
    iface->armed = armed;
    cis_iface_queue_leave(iface);
    return armed ? UCS_OK : UCS_ERR_BUSY;
}
