/* SPDX-License-Identifier: BSD-3-Clause
 * Flushes and fences.
 */
#include "flush.h"
#include "drain.h"
#include "submit.h"
#include "waiting.h"

static ucs_status_t take_error(cis_ep_queue_t *ep)
{
    ucs_status_t status = ep->error;

    ep->error = UCS_OK;
    return status;
}

static ucs_status_t take_idle_errors(cis_iface_queue_t *iface)
{
    ucs_status_t status = UCS_OK;
    cis_ep_queue_t *ep;

    ucs_list_for_each (ep, &iface->eps, link) {
        if ((ep->error != UCS_OK) && cis_ep_queue_is_idle(ep)) {
            status = take_error(ep);
        }
    }

    return status;
}

static bool flush_active(cis_ep_queue_t *ep, uct_completion_t *comp)
{
    cis_op_t *op;

    cis_peer_queue_submit_now(ep->queue);
    if (comp == NULL) {
        ep->polled = true;
        return true;
    }

    op = cis_op_get(ep->queue->iface);
    if (op == NULL) {
        return false;
    }

    *op = (cis_op_t){.kind = CIS_FLUSH, .comp = comp, .ep = ep};
    ++ep->flushes;
    if (ep->waiting > 0) {
        cis_waiting_add(ep->queue->iface, op);
    } else {
        cis_batch_append(ep->last, op);
    }

    return true;
}

/* With the copies ended, a flush must still not overtake their completions. ep
 * is NULL for all endpoints. */
static ucs_status_t flush_ended(cis_iface_queue_t *iface, cis_ep_queue_t *ep,
                                uct_completion_t *comp)
{
    ucs_status_t status;
    cis_op_t *op = NULL;

    if (cis_iface_queue_has_done(iface)) {
        op = (comp != NULL) ? cis_op_get(iface) : NULL;
        if (op == NULL) {
            return (comp != NULL) ? UCS_ERR_NO_MEMORY : UCS_INPROGRESS;
        }
    }

    status = (ep != NULL) ? take_error(ep) : take_idle_errors(iface);
    if (op == NULL) {
        return status;
    }

    *op = (cis_op_t){.kind = CIS_FLUSH, .comp = comp, .status = status};
    cis_op_done(iface, op);
    return UCS_INPROGRESS;
}

ucs_status_t cis_ep_queue_flush(cis_ep_queue_t *ep, bool cancel,
                                uct_completion_t *comp)
{
    cis_iface_queue_t *iface = ep->queue->iface;
    ucs_status_t status;

    if (!cis_iface_queue_enter(iface)) {
        return UCS_OK;
    }

    /* A copy cannot be called back, and UCP reports a forced close as done on
     * return from here, upon which the application may free its buffers. */
    if (cancel) {
        cis_ep_queue_wait(ep, cis_now() + iface->config.drain_timeout);
        ep->error = UCS_OK;
    }

    if (!cis_ep_queue_is_idle(ep)) {
        status = flush_active(ep, comp) ? UCS_INPROGRESS : UCS_ERR_NO_MEMORY;
    } else {
        status = flush_ended(iface, ep, comp);
    }

    cis_iface_queue_leave(iface);
    return status;
}

static ucs_status_t flush_all(cis_iface_queue_t *iface, uct_completion_t *comp)
{
    ucs_status_t status = UCS_OK;
    cis_ep_queue_t *ep;
    int shares = 0;

    ucs_list_for_each (ep, &iface->eps, link) {
        if (cis_ep_queue_is_idle(ep)) {
            continue;
        }

        if (flush_active(ep, comp)) {
            ++shares;
        } else {
            status = UCS_ERR_NO_MEMORY;
        }
    }

    if (shares == 0) {
        return (status == UCS_OK) ? flush_ended(iface, NULL, comp) : status;
    }

    if (comp != NULL) {
        comp->count += shares - 1;
        uct_completion_update_status(comp, status);
        uct_completion_update_status(comp, take_idle_errors(iface));
    }

    return UCS_INPROGRESS;
}

ucs_status_t cis_iface_queue_flush(cis_iface_queue_t *iface,
                                   uct_completion_t *comp)
{
    ucs_status_t status = UCS_OK;

    if (cis_iface_queue_enter(iface)) {
        status = flush_all(iface, comp);
        cis_iface_queue_leave(iface);
    }

    return status;
}

ucs_status_t cis_iface_queue_fence(cis_iface_queue_t *iface, cis_ep_queue_t *ep)
{
    ucs_status_t status = UCS_OK;
    cis_op_t *op;

    if (!cis_iface_queue_enter(iface)) {
        return status;
    }

    if ((ep != NULL) ? (ep->waiting == 0) : (iface->waiting == NULL)) {
        cis_iface_queue_put_fence(iface, ep);
    } else {
        op = cis_op_get(iface);
        if (op == NULL) {
            status = UCS_ERR_NO_MEMORY;
        } else {
            *op = (cis_op_t){.kind = CIS_FENCE, .ep = ep};
            cis_waiting_add(iface, op);
        }
    }

    cis_iface_queue_leave(iface);
    return status;
}
