/* SPDX-License-Identifier: BSD-3-Clause
 * Copying through the host.
 */

#include "relay.h"

#include "cuda/ctx_list.h"
#include "cuda/memory.h"
#include "cuda/revive.h"
#include "finish.h"
#include "import/question.h"
#include "submit.h"

#include <limits.h>
#include <stdlib.h>

/* A piece that passes through no channel may be larger. */
#define CIS_MAX_ALONE (4 * UCS_MBYTE)

bool cis_relay_has_owner(const cis_op_t *op)
{
    bool has_link;

    cis_lock();
    has_link = op->rkey->peer->link != NULL;
    cis_unlock();
    return has_link && (op->ep->relay != CIS_RELAY_REFUSED);
}

static uint64_t closes(void)
{
    uint64_t count;

    cis_lock();
    count = cis_cache->closed;
    cis_unlock();
    return count;
}

ucs_status_t cis_relay_begin(const cis_op_t *op, bool has_owner)
{
    cis_ep_queue_t *ep = op->ep;
    cis_local_t local  = {.size = 0};

    while ((op = op->next) != NULL) {
        ucs_status_t status =
            cis_local_holds(&local, op) ? UCS_OK : cis_local_find(op, &local);

        if (status != UCS_OK) {
            return status;
        }
    }

    ucs_debug("cuda_safe: relaying a copy that has no mapping");
    cis_attempt_end(&ep->attempt);
    ep->relay        = has_owner ? CIS_RELAY_ON : CIS_RELAY_ALONE;
    ep->relay_closes = closes();
    return UCS_INPROGRESS;
}

/* No stream orders a piece behind our batches, so those that a fence may have
 * put before it must have ended. */
static bool has_its_turn(cis_ep_queue_t *ep)
{
    cis_iface_queue_t *iface = ep->queue->iface;
    cis_scope_t scope        = CIS_SCOPE_INIT;
    cis_peer_queue_t *queue, *next;

    ucs_list_for_each_safe (queue, next, &iface->active, active_link) {
        cis_peer_queue_finish(queue, &scope, UINT_MAX, NULL);
    }

    cis_scope_leave(&scope);
    return (ep->outstanding == 0) && ucs_list_is_empty(&iface->fenced) &&
           (iface->gate == NULL);
}

/* Between bytes and the operation's local buffer. */
static ucs_status_t copy_local(const cis_op_t *op, void *bytes, size_t size)
{
    cis_local_t local   = {.size = 0};
    ucs_status_t status = cis_local_find(op, &local);
    bool is_get         = op->kind == CIS_GET;

    if (status != UCS_OK) {
        return status;
    }

    /* Not all of the driver's host memory is open to the CPU. */
    if (!local.is_pageable && !local.ends_early) {
        return (cis_memory_move(op->local, bytes, size, is_get) == CUDA_SUCCESS)
                   ? UCS_OK
                   : UCS_ERR_IO_ERROR;
    }

    memcpy(is_get ? (void *)op->local : bytes,
           is_get ? bytes : (void *)op->local, size);
    return UCS_OK;
}

/* Cuts *size to what the owner has copied. */
static ucs_status_t ask(const cis_op_t *op, void *bytes, size_t *size)
{
    cis_ep_queue_t *ep        = op->ep;
    cis_rkey_t *rkey          = op->rkey;
    const cis_search_t search = {CIS_FOR_COPY, &rkey->key, rkey->peer, NULL,
                                 &ep->attempt};
    cis_question_msg_t question =
        cis_question_about(&rkey->key, op->remote, op->remote + *size);
    cis_reason_t reason = CIS_REASON_PEER_UNREACHABLE;
    cis_mapping_set_t answer;
    double patience = 0;
    ucs_status_t error;

    question.flags = (op->kind == CIS_PUT) ? CIS_ASK_WRITE : CIS_ASK_READ;
    cis_lock();
    if ((rkey->peer->link != NULL) || (ep->relay == CIS_RELAY_ASKING)) {
        reason = cis_question_ask_unlocking(&search, &question, bytes,
                                            &patience, &answer);
    }

    error = cis_status_of(rkey->peer->words);
    cis_unlock();

    switch (reason) {
    case CIS_USABLE:
        ep->relay = CIS_RELAY_ON;
        *size     = answer.next - op->remote;
        return UCS_OK;
    case CIS_NOT_YET:
        ep->relay = CIS_RELAY_ASKING;
        return UCS_INPROGRESS;
    default:
        ep->relay = CIS_RELAY_REFUSED;
        return (reason == CIS_REASON_STALE_KEY) ? error : UCS_ERR_NO_ELEM;
    }
}

/* Cuts *size to what the mapping holds. ctx is on its device. */
static ucs_status_t copy_mapped(const cis_op_t *op, const cis_mapping_t *pin,
                                cis_ctx_t *ctx, void *bytes, size_t *size)
{
    const CUdeviceptr mapped = op->remote + pin->shift, host = (uintptr_t)bytes;
    const bool is_put = op->kind == CIS_PUT;

    *size = ucs_min(*size, cis_region_end(&pin->region) - op->remote);
    if (cis_mapping_validity(pin, op->registration) != CIS_VALID) {
        return cis_status_of(pin->words);
    }

    if (cis_memory_copy((pin->ctx != NULL) ? pin->ctx : ctx,
                        is_put ? mapped : host, is_put ? host : mapped,
                        *size) != CUDA_SUCCESS) {
        return UCS_ERR_IO_ERROR;
    }

    return cis_op_is_spoilt(op, cis_mapping_validity(pin, op->registration))
               ? cis_status_of(pin->words)
               : UCS_OK;
}

/* Checked first, so that no context is started only to fail. */
static ucs_status_t status_of_key(const cis_rkey_t *rkey)
{
    ucs_status_t status;

    cis_lock();
    status =
        cis_rkey_is_stale(rkey) ? cis_status_of(rkey->peer->words) : UCS_OK;
    cis_unlock();
    return status;
}

/* Lets go of the iface, until the next progress or the resumer's next look. */
static ucs_status_t step_aside(cis_iface_queue_t *iface)
{
    iface->is_polling = true;
    iface->news_seen  = cis_news - 1;
    return UCS_INPROGRESS;
}

/* A last release is reported only afterwards, so the driver is asked. */
static bool is_ending(cis_ctx_t *ctx)
{
    return (ctx->ends > 0) || ((ctx->is_primary ? cis_ctx_probe_primary(ctx)
                                                : cis_ctx_probe(ctx)) ==
                               CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

static ucs_status_t copy_alone(const cis_op_t *op, void *bytes, size_t *size)
{
    cis_rkey_t *rkey    = op->rkey;
    ucs_status_t status = status_of_key(rkey);
    cis_ctx_t *ctx      = (status == UCS_OK) ? cis_revive(rkey->device) : NULL;
    cis_scope_t scope   = CIS_SCOPE_INIT;
    cis_mapping_t *pin;

    if (ctx == NULL) {
        return (status != UCS_OK) ? status : UCS_ERR_IO_ERROR;
    }

    status = cis_resolve_pin_held(rkey, op->remote, ctx->device, &scope, &pin);
    if (status == UCS_ERR_NO_ELEM) {
        status = cis_resolve_pin(rkey, op->remote, ctx->device, NULL, &scope,
                                 &op->ep->attempt, &pin);
    }

    if (status == UCS_OK) {
        status = copy_mapped(op, pin, ctx, bytes, size);
        cis_mapping_unpin(pin);
    }

    /* The context is our choice, so the application is free to end it. */
    if (UCS_STATUS_IS_ERR(status) && is_ending(ctx)) {
        status = step_aside(op->ep->queue->iface);
    }

    cis_scope_leave(&scope);
    cis_ctx_put(ctx);
    return status;
}

static ucs_status_t move_piece(cis_op_t *op)
{
    const bool is_alone = op->ep->relay == CIS_RELAY_ALONE;
    size_t size =
        ucs_min(op->length, is_alone ? CIS_MAX_ALONE : CIS_MAX_RELAYED);
    void *bytes         = malloc(size);
    ucs_status_t status = (bytes != NULL) ? UCS_OK : UCS_ERR_NO_MEMORY;

    if ((status == UCS_OK) && (op->kind == CIS_PUT) &&
        (op->ep->relay != CIS_RELAY_ASKING)) {
        status = copy_local(op, bytes, size);
    }

    if (status == UCS_OK) {
        status =
            is_alone ? copy_alone(op, bytes, &size) : ask(op, bytes, &size);
    }

    if ((status == UCS_OK) && (op->kind == CIS_GET)) {
        status = copy_local(op, bytes, size);
    }

    if (status == UCS_OK) {
        op->local += size;
        op->remote += size;
        op->length -= size;
        cis_lock();
        cis_stats[CIS_STAT_RELAYED_BYTES] += size;
        cis_unlock();
    }

    free(bytes);
    return status;
}

ucs_status_t cis_relay(cis_op_t *ops)
{
    cis_ep_queue_t *ep       = ops->ep;
    cis_iface_queue_t *iface = ep->queue->iface;
    ucs_status_t status      = UCS_OK;

    while ((status == UCS_OK) && ((ops = cis_ops_skip_empty(ops)) != NULL)) {
        cis_iface_queue_submit_all(iface);

        /* A close may have made way for the mapping. */
        if ((ep->relay == CIS_RELAY_ON) && (closes() != ep->relay_closes)) {
            ep->relay = CIS_RELAY_OFF;
            return UCS_ERR_NO_ELEM;
        }

        if ((ep->relay != CIS_RELAY_ASKING) && !has_its_turn(ep)) {
            iface->is_polling = true;
            return UCS_INPROGRESS;
        }

        /* The owner's pieces give way in each round trip. */
        if ((ep->relay == CIS_RELAY_ALONE) &&
            (iface->relayed_in == iface->resumptions)) {
            return step_aside(iface);
        }

        status = move_piece(ops);
        if ((ep->relay == CIS_RELAY_ALONE) && (status == UCS_OK)) {
            iface->relayed_in = iface->resumptions;
        }
    }

    return status;
}
