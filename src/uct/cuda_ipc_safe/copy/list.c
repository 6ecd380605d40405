/* SPDX-License-Identifier: BSD-3-Clause
 * Posting a scatter-gather list.
 */
#include "list.h"
#include "post.h"
#include "submit.h"

/* local is where the element before it was found. */
static ucs_status_t pin_element(cis_op_t *op, cis_binding_t *rkey,
                                cis_local_t *local, cis_scope_t *scope)
{
    ucs_status_t status = cis_post_check_range(rkey, op->remote, op->length);

    if ((status == UCS_OK) && !cis_local_holds(local, op)) {
        status = cis_local_find(op, local);
    }

    if (status == UCS_OK) {
        status = cis_rkey_pin(rkey, op->remote, op->length, local->device,
                              local->owner, scope, &op->pin);
    }

    if (status == UCS_OK) {
        cis_local_describe(local, op);
    }

    return status;
}

/* Chains an operation for each element that is not empty, as far as it gets.
 * piece is left as the last that it looked at. */
static ucs_status_t pin_all(cis_op_t *piece, const cis_list_t *list,
                            cis_op_t **end, cis_scope_t *scope)
{
    cis_iface_queue_t *iface = piece->ep->queue->iface;
    cis_local_t local        = {.size = 0};

    for (size_t i = 0; i < list->count; ++i) {
        cis_binding_t *rkey;
        ucs_status_t status;
        cis_op_t *op;

        if (list->lengths[i] == 0) {
            continue;
        }

        rkey               = cis_rkey_binding(list->rkeys[i]);
        piece->local       = (uintptr_t)list->buffers[i];
        piece->remote      = list->remotes[i];
        piece->length      = list->lengths[i];
        piece->peer_errors = cis_rkey_has_peer_errors(rkey);

        op = cis_op_get(iface);
        if (op == NULL) {
            return UCS_ERR_NO_MEMORY;
        }

        *op    = *piece;
        status = pin_element(op, rkey, &local, scope);
        if (status != UCS_OK) {
            cis_op_put(iface, op);
            return status;
        }

        *end = op;
        end  = &op->next;
    }

    return UCS_OK;
}

/* Takes operations off the chain. */
static ucs_status_t add_all(cis_op_t *piece, cis_op_t **ops, cis_scope_t *scope)
{
    cis_peer_queue_t *queue = piece->ep->queue;
    size_t total            = 0;

    while (*ops != NULL) {
        cis_op_t *op = *ops;

        if ((queue->open != NULL) &&
            (queue->open_ops >= queue->iface->list_batch_max)) {
            cis_peer_queue_submit(queue, scope);
        }

        *ops         = op->next;
        op->is_first = piece->is_first;
        if (!cis_peer_queue_add(queue, op, scope)) {
            cis_op_put(queue->iface, op);
            return UCS_ERR_IO_ERROR;
        }

        if ((piece->comp != NULL) && !piece->is_first) {
            ++piece->comp->count;
        }

        piece->is_first = false;
        total += op->length;
    }

    if (cis_ep_queue_is_due(piece->ep, total)) {
        cis_peer_queue_submit(queue, scope);
    }

    return UCS_INPROGRESS;
}

ucs_status_t cis_ep_queue_post_list(cis_ep_queue_t *ep, cis_op_kind_t kind,
                                    const cis_list_t *list,
                                    uct_completion_t *comp)
{
    cis_op_t piece = {.kind = kind, .ep = ep, .comp = comp, .is_first = true};
    cis_iface_queue_t *iface = ep->queue->iface;
    cis_scope_t scope        = CIS_SCOPE_INIT;
    cis_op_t *ops            = NULL;
    ucs_status_t status;

    if (!cis_iface_queue_enter(iface)) {
        return UCS_ERR_IO_ERROR;
    }

    status = pin_all(&piece, list, &ops, &scope);
    if ((status == UCS_OK) && (ops != NULL)) {
        status = add_all(&piece, &ops, &scope);
    }

    cis_scope_leave(&scope);
    for (cis_op_t *next; ops != NULL; ops = next) {
        next = ops->next;
        cis_pin_release(ops->pin, cis_op_end(ops));
        cis_op_put(iface, ops);
    }

    if (UCS_STATUS_IS_ERR(status)) {
        status = cis_post_fail(&piece, status);
    }

    cis_iface_queue_leave(iface);
    return status;
}
