/* SPDX-License-Identifier: BSD-3-Clause
 * Getting an rkey the mappings that it lacks.
 */

#include "resolve.h"

#include "base/process.h"
#include "base/stats.h"
#include "cuda/ctx_list.h"
#include "fetch.h"
#include "question.h"

/* A chunk may be replaced again between its opening and its pinning. */
#define CIS_PIN_TRIES 3

void cis_attempt_end(cis_attempt_t *attempt)
{
    attempt->failure    = CIS_USABLE;
    attempt->tried_link = 0;
    if (attempt->question != NULL) {
        cis_lock();
        cis_question_drop(attempt);
        cis_unlock();
    }
}

/* Whether the region was there when the key was packed. Only the owner knows
 * whether the key may reach later ones. */
static bool was_packed(const cis_mapping_t *mapping, const cis_key_t *key)
{
    return (mapping->region.id == key->region.id) ||
           ((key->region.kind == CIS_KIND_VMM) &&
            (mapping->region.kind == CIS_KIND_VMM) &&
            (mapping->words != NULL) &&
            (mapping->region.id <= key->ticket.span.latest));
}

/* For a copy, finds the mapping of start. Otherwise all from there on. */
static cis_reason_t resolve_unlocking(cis_purpose_t purpose, cis_rkey_t *rkey,
                                      uint64_t start, cis_ctx_t *ctx,
                                      cis_attempt_t *attempt)
{
    const cis_search_t search = {purpose, &rkey->key, rkey->peer, ctx, attempt};
    uint64_t end =
        (purpose == CIS_FOR_COPY) ? (start + 1) : (rkey->base + rkey->size);
    uint64_t cached = 0;

    if (!cis_process.running) {
        return CIS_REASON_NO_CONTEXT;
    }

    cis_mappings_retire_dead();
    if (cis_rkey_is_stale(rkey)) {
        /* It fails, but also removes the socket of an owner that has died. */
        return cis_fetch_unlocking(&search, rkey, start, 0);
    }

    cis_ranges_for_each (range, &rkey->peer->mappings, start, end) {
        cis_mapping_t *mapping = cis_mapping_at(range);

        if (cis_mapping_is_open(mapping) && (mapping->device == ctx->device) &&
            was_packed(mapping, &rkey->key) && cis_mapping_is_valid(mapping)) {
            if (!cis_rkey_add(rkey, mapping)) {
                return CIS_REASON_OUT_OF_MEMORY;
            }

            ++cached;
        }
    }

    if ((purpose == CIS_FOR_UNPACK) &&
        (cached >= cis_key_region_count(&rkey->key))) {
        ++cis_stats[CIS_STAT_CACHE_HITS];
        return CIS_USABLE;
    }

    return ((purpose == CIS_FOR_COPY) && (cached > 0))
               ? CIS_USABLE
               : cis_fetch_unlocking(&search, rkey, start, cached);
}

cis_reason_t cis_resolve_unpack(const cis_key_t *key, cis_ctx_t *ctx,
                                cis_rkey_t **rkey_p)
{
    cis_attempt_t attempt = {.question = NULL};
    cis_reason_t reason   = CIS_REASON_OUT_OF_MEMORY;
    cis_rkey_t *rkey      = NULL;

    cis_lock();
    attempt.patience = cis_process.settings.short_timeout;
    if (cis_id_equal(&key->owner.process, &cis_process.id)) {
        reason = CIS_REASON_OWN_PROCESS;
    } else {
        rkey = cis_rkey_create(key, ctx->device);
    }

    if (rkey != NULL) {
        reason =
            resolve_unlocking(CIS_FOR_UNPACK, rkey, rkey->base, ctx, &attempt);
        cis_question_drop(&attempt);
        if ((reason == CIS_USABLE) || (reason == CIS_NOT_YET)) {
            ++cis_stats[CIS_STAT_KEYS];
            *rkey_p = rkey;
            reason  = CIS_USABLE;
        } else {
            cis_rkey_put(rkey);
        }
    }

    cis_unlock();
    return reason;
}

cis_reason_t cis_resolve_all(cis_rkey_t *rkey, cis_ctx_t *ctx)
{
    cis_attempt_t attempt = {.question = NULL};
    cis_reason_t reason;

    cis_lock();
    reason =
        resolve_unlocking(CIS_FOR_POINTER, rkey, rkey->base, ctx, &attempt);
    cis_question_drop(&attempt);
    cis_unlock();
    return reason;
}

ucs_status_t cis_resolve_pin_held(cis_rkey_t *rkey, uint64_t address,
                                  int device, cis_scope_t *scope,
                                  cis_mapping_t **pin_p)
{
    cis_mapping_t *pin = cis_rkey_pin(
        rkey, address, (device == CIS_ANY_DEVICE) ? rkey->device : device);
    CUresult result;

    if (pin == NULL) {
        return UCS_ERR_NO_ELEM;
    }

    result =
        (pin->ctx == NULL) ? CUDA_SUCCESS : cis_scope_prove(scope, pin->ctx);
    if (result == CUDA_SUCCESS) {
        *pin_p = pin;
        return UCS_OK;
    }

    cis_mapping_unpin(pin);
    return (result == CUDA_ERROR_CONTEXT_IS_DESTROYED) ? UCS_ERR_NO_ELEM
                                                       : UCS_ERR_IO_ERROR;
}

ucs_status_t cis_resolve_pin(cis_rkey_t *rkey, uint64_t address, int device,
                             CUcontext owner, cis_scope_t *scope,
                             cis_attempt_t *attempt, cis_mapping_t **pin_p)
{
    ucs_status_t status = UCS_ERR_NO_ELEM, error = UCS_ERR_UNREACHABLE;
    cis_reason_t reason = CIS_USABLE;

    attempt->obstacle = CIS_OBSTACLE_NONE;
    for (int tries = 0; (status == UCS_ERR_NO_ELEM) && (reason == CIS_USABLE) &&
                        (tries < CIS_PIN_TRIES);
         ++tries) {
        /* A host buffer suits any context. */
        cis_ctx_t *ctx = (device == CIS_ANY_DEVICE)
                             ? cis_ctx_pick(rkey->device, owner)
                             : NULL;

        ctx = (ctx != NULL) ? ctx : cis_ctx_pick(device, owner);
        if (ctx == NULL) {
            attempt->obstacle = CIS_OBSTACLE_REFUSAL;
            return UCS_ERR_IO_ERROR;
        }

        cis_lock();
        reason = resolve_unlocking(CIS_FOR_COPY, rkey, address, ctx, attempt);
        error  = cis_status_of(rkey->peer->words);
        cis_unlock();
        status = cis_resolve_pin_held(rkey, address, ctx->device, scope, pin_p);
        cis_ctx_put(ctx);
    }

    if (status != UCS_ERR_NO_ELEM) {
        return status;
    }

    if (reason == CIS_NOT_YET) {
        return UCS_INPROGRESS;
    }

    attempt->obstacle = (reason == CIS_REASON_STALE_KEY) ? CIS_OBSTACLE_NONE
                                                         : CIS_OBSTACLE_REFUSAL;
    return error;
}
