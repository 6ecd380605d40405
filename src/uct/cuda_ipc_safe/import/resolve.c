/* SPDX-License-Identifier: BSD-3-Clause
 * Getting an rkey the mappings that it lacks.
 */

#include "resolve.h"

#include "base/process.h"
#include "base/stats.h"
#include "base/thread.h"
#include "chunks.h"
#include "cuda/ctx_list.h"
#include "cuda/device.h"
#include "cuda/revive.h"
#include "link.h"
#include "proof.h"
#include "refusal.h"

#include <math.h>
#include <stdlib.h>

/* A chunk may be replaced again between its opening and its pinning. */
#define CIS_PIN_TRIES 3

typedef enum {
    CIS_FOR_UNPACK,
    CIS_FOR_COPY,
    CIS_FOR_POINTER
} cis_purpose_t;

typedef struct {
    cis_purpose_t purpose;
    cis_rkey_t *rkey;
    cis_ctx_t *ctx;
    cis_attempt_t *attempt;
    uint64_t found;           /* Regions that the rkey has been given. */
    cis_chunk_table_t *table; /* The key's, once it has been read. */
} cis_search_t;

static unsigned callers; /* Threads that are fetching. Under the lock. */

static void drop_question(cis_attempt_t *attempt)
{
    if (attempt->question != NULL) {
        cis_question_end(attempt->question);
        attempt->question = NULL;
    }
}

void cis_attempt_end(cis_attempt_t *attempt)
{
    attempt->failure     = CIS_USABLE;
    attempt->trusts_link = false;
    if (attempt->question != NULL) {
        cis_lock();
        drop_question(attempt);
        cis_unlock();
    }
}

static bool is_vmm(const cis_key_t *key)
{
    return key->region.kind == CIS_KIND_VMM;
}

static uint64_t region_count(const cis_key_t *key)
{
    return is_vmm(key) ? key->ticket.span.chunk_count : 1;
}

static uint64_t first_region_state(const cis_rkey_t *rkey)
{
    return (rkey->peer->words == NULL)
               ? CIS_WORD_VALID
               : cis_region_state(rkey->peer->words, rkey->key.region.id);
}

/* Whether asking would be in vain. A VMM key outlives its first chunk, and a
 * free that has gone to the driver may have been refused. */
static bool is_stale(const cis_rkey_t *rkey)
{
    const cis_words_t *words = rkey->peer->words;
    uint64_t state           = first_region_state(rkey);

    if (words == NULL) {
        return (rkey->whole != NULL) && rkey->whole->is_lost;
    }

    return (cis_registration_validity(words, rkey->key.registration) !=
            CIS_VALID) ||
           (!is_vmm(&rkey->key) && (state != CIS_WORD_VALID) &&
            (state != CIS_WORD_GONE));
}

/* Gives the rkey the cached mappings of regions that were there when its key
 * was packed. Only the owner knows whether it may reach later ones. */
static cis_reason_t add_cached(cis_search_t *search, uint64_t start,
                               uint64_t end)
{
    const cis_key_t *key = &search->rkey->key;

    cis_mappings_retire_dead();
    cis_ranges_for_each (range, &search->rkey->peer->imports, start, end) {
        const cis_import_t *import = cis_import_at(range);
        cis_mapping_t *mapping = cis_mapping_find(import, search->ctx->device);

        if ((mapping != NULL) && (mapping->state != CIS_MAPPING_OPENING) &&
            ((import->region.id == key->region.id) ||
             (is_vmm(key) && (import->region.kind == CIS_KIND_VMM) &&
              (import->words != NULL) &&
              (import->region.id <= key->ticket.span.latest))) &&
            cis_import_is_valid(import)) {
            if (!cis_rkey_add(search->rkey, mapping)) {
                return CIS_REASON_OUT_OF_MEMORY;
            }

            ++search->found;
        }
    }

    return CIS_USABLE;
}

static cis_reason_t open_unlocking(cis_search_t *search, cis_source_t *sources,
                                   unsigned count)
{
    cis_reason_t reason;

    cis_unlock();
    reason =
        cis_open(&search->rkey->key, sources, count, search->ctx,
                 &search->attempt->patience, search->purpose == CIS_FOR_UNPACK);
    cis_lock();

    for (unsigned i = 0; i < count; ++i) {
        cis_mapping_t *mapping = sources[i].mapping;

        if ((mapping != NULL) && (mapping->state == CIS_MAPPING_OPEN)) {
            reason = cis_rkey_add(search->rkey, mapping)
                         ? reason
                         : CIS_REASON_OUT_OF_MEMORY;
            ++search->found;
        } else if ((mapping != NULL) && (reason == CIS_USABLE) &&
                   cis_import_is_valid(sources[i].import)) {
            reason = CIS_NOT_YET; /* Its context has begun to end. */
        }
    }

    return reason;
}

/* What an open of the key's first region can do without the owner. */
typedef struct {
    bool suffices;
    cis_handle_t handle;
} cis_own_handle_t;

static cis_own_handle_t own_handle_unlocking(const cis_key_t *key)
{
    static const uint8_t none[CIS_OPAQUE_SIZE];
    cis_own_handle_t own = {.handle = {.type = CIS_HANDLE_NONE, .fd = -1}};

    if (key->region.kind == CIS_KIND_LEGACY) {
        own.suffices = key->owner.node == cis_process.node;
    } else if ((key->region.handle_types & CIS_HANDLE_FABRIC) &&
               !(key->flags & CIS_KEY_CHUNK_TABLE) &&
               (memcmp(key->ticket.handle, none, sizeof(none)) != 0)) {
        own.suffices    = true;
        own.handle.type = CIS_HANDLE_FABRIC;
        memcpy(own.handle.fabric, key->ticket.handle, CIS_OPAQUE_SIZE);
    } else if (key->region.kind == CIS_KIND_POOL) {
        cis_unlock();
        own.suffices = cis_pool_is_imported(key->ticket.pool.id);
        cis_lock();
    }

    return own;
}

static cis_reason_t open_own_unlocking(cis_search_t *search,
                                       const cis_handle_t *handle)
{
    cis_source_t source = {.handle = *handle};
    cis_reason_t reason;

    drop_question(search->attempt);
    source.import =
        cis_import_get(search->rkey->peer, &search->rkey->key.region, false);
    reason = (source.import == NULL) ? CIS_REASON_OUT_OF_MEMORY
                                     : open_unlocking(search, &source, 1);
    cis_source_end(&source);
    return reason;
}

static cis_question_msg_t question_for(const cis_search_t *search,
                                       uint64_t start, uint64_t end)
{
    const cis_key_t *key        = &search->rkey->key;
    cis_question_msg_t question = {
        .start        = key->region.base,
        .end          = cis_region_end(&key->region),
        .flags        = (key->region.handle_types != 0) ? CIS_ASK_HANDLES : 0,
        .registration = key->registration};

    if (!is_vmm(key)) {
        question.region = key->region.id;
        return question;
    }

    question.start       = start;
    question.end         = end;
    question.reservation = key->ticket.span.reservation;
    question.latest      = key->ticket.span.latest;
    if ((search->purpose == CIS_FOR_COPY) ||
        (search->rkey->size == key->region.size)) {
        question.flags |= CIS_ASK_RUN;
    }

    return question;
}

/* CIS_USABLE once the attempt's question is answered. */
static cis_reason_t ask_unlocking(cis_search_t *search,
                                  const cis_question_msg_t *message)
{
    cis_attempt_t *attempt = search->attempt;
    cis_peer_t *peer       = search->rkey->peer;
    bool insists           = search->purpose == CIS_FOR_POINTER;

    if ((attempt->question == NULL) ||
        !cis_question_is(attempt->question, peer, message)) {
        drop_question(attempt);
        attempt->question = cis_question_ask(peer, message);
        if (attempt->question == NULL) {
            return CIS_REASON_OUT_OF_MEMORY;
        }
    }

    while (attempt->question->state == CIS_QUESTION_ASKED) {
        if (!cis_process.running) {
            return CIS_REASON_NO_CONTEXT;
        }

        if ((peer->silent && !insists) ||
            !cis_wait_within(&attempt->patience)) {
            peer->silent = true;
            return CIS_NOT_YET;
        }
    }

    return CIS_USABLE;
}

static cis_reason_t open_answer_unlocking(cis_search_t *search, uint64_t *next)
{
    cis_question_t *question = search->attempt->question;
    cis_reason_t reason =
        is_stale(search->rkey) ? CIS_REASON_STALE_KEY : question->reason;

    cis_question_take(question);
    if (reason == CIS_USABLE) {
        *next  = question->next;
        reason = open_unlocking(search, question->sources, question->count);
    }

    drop_question(search->attempt);
    return reason;
}

static cis_reason_t open_listed_unlocking(cis_search_t *search, uint64_t end,
                                          uint64_t *at)
{
    cis_rkey_t *rkey    = search->rkey;
    cis_reason_t reason = CIS_USABLE;
    cis_source_t sources[CIS_MAX_GRANTS];
    unsigned count;

    if (search->table == NULL) {
        reason = cis_chunks_read_unlocking(
            rkey->peer, &rkey->key, &search->table, search->ctx,
            &search->attempt->patience, search->purpose == CIS_FOR_UNPACK);
    }
    if (reason == CIS_USABLE) {
        count  = cis_chunks_pick(search->table, rkey->peer, &rkey->key, at, end,
                                 sources);
        reason = open_unlocking(search, sources, count);
        while (count > 0) {
            cis_source_end(&sources[--count]);
        }
    }

    /* A chunk may have gone since the table was read. */
    if (reason != CIS_USABLE) {
        free(search->table);
        search->table = NULL;
    }

    return reason;
}

static cis_reason_t prove_link_unlocking(cis_search_t *search)
{
    const cis_key_t *key             = &search->rkey->key;
    const cis_question_msg_t message = {
        .region = key->region.gpu, .end = UINT64_MAX, .flags = CIS_ASK_SCRATCH};
    cis_attempt_t *attempt = search->attempt;
    cis_reason_t reason =
        cis_proof_recall_unlocking(search->ctx->device, key->region.gpu);

    if (reason != CIS_NOT_YET) {
        return reason;
    }
    if (attempt->trusts_link ||
        (cis_link_reach(search->rkey->peer, &key->owner) != CIS_USABLE)) {
        return CIS_USABLE;
    }

    reason = ask_unlocking(search, &message);
    if (reason == CIS_USABLE) {
        cis_question_take(attempt->question);
        reason = cis_proof_make_unlocking(key, attempt->question, search->ctx,
                                          &attempt->patience);
        drop_question(attempt);
        attempt->trusts_link = true;
    }

    return reason;
}

/* Opens regions from start on, and yields where to go on from. */
static cis_reason_t fetch_unlocking(cis_search_t *search, uint64_t start,
                                    uint64_t end, uint64_t *next)
{
    cis_rkey_t *rkey                 = search->rkey;
    const cis_key_t *key             = &rkey->key;
    const cis_question_msg_t message = question_for(search, start, end);
    cis_own_handle_t own             = own_handle_unlocking(key);
    cis_reason_t reason              = cis_link_reach(rkey->peer, &key->owner);
    bool has_link                    = reason == CIS_USABLE;

    if ((reason == CIS_REASON_STALE_KEY) || is_stale(rkey)) {
        return CIS_REASON_STALE_KEY;
    }

    if (!has_link && (key->flags & CIS_KEY_CHUNK_TABLE)) {
        if (reason == CIS_REASON_PEER_UNREACHABLE) {
            cis_link_warn_of_none(rkey->peer, &key->owner);
        }
        return open_listed_unlocking(search, end, next);
    }

    own.suffices &= (key->region.base < end) &&
                    (cis_region_end(&key->region) > start) &&
                    (has_link || (region_count(key) == 1));

    /* A first open asks even so, since the owner alone can notice a free that
     * its hooks have missed. */
    if (has_link) {
        bool is_needless =
            rkey->peer->silent && (search->purpose == CIS_FOR_UNPACK);

        reason = is_needless ? CIS_NOT_YET : ask_unlocking(search, &message);
        if (reason == CIS_USABLE) {
            reason = open_answer_unlocking(search, next);

            /* An owner that is exiting makes no more handles. */
            if ((reason != CIS_REASON_EXPORT_FAILED) || !own.suffices) {
                return reason;
            }
        } else if ((reason != CIS_NOT_YET) || (rkey->peer->words == NULL)) {
            return reason;
        }
    }

    if (first_region_state(rkey) != CIS_WORD_VALID) {
        return (!has_link ||
                (!is_vmm(key) && (search->purpose == CIS_FOR_UNPACK)))
                   ? CIS_REASON_STALE_KEY
                   : reason;
    }

    if (own.suffices && (reason == CIS_REASON_PEER_UNREACHABLE)) {
        cis_link_warn_of_none(rkey->peer, &key->owner);
    }

    *next = cis_region_end(&key->region);
    return own.suffices ? open_own_unlocking(search, &own.handle) : reason;
}

static bool may_pass(cis_reason_t reason)
{
    return (reason == CIS_REASON_OPEN_REFUSED) ||
           (reason == CIS_REASON_OUT_OF_MEMORY) ||
           (reason == CIS_REASON_TOO_MANY_PEERS) ||
           (reason == CIS_REASON_EXPORT_FAILED);
}

/* Fetches the rkey's gaps from at on, until it has been given wanted regions.
 * A copy needs only the first gap. */
static cis_reason_t fill_unlocking(cis_search_t *search, uint64_t at,
                                   uint64_t wanted)
{
    cis_rkey_t *rkey       = search->rkey;
    int device             = search->ctx->device;
    cis_attempt_t *attempt = search->attempt;
    uint64_t end;
    /* Only those that have another way are refused untried. */
    cis_reason_t reason =
        ((search->purpose == CIS_FOR_UNPACK) || (device != rkey->device))
            ? cis_refusal_recall(&rkey->key, device)
            : CIS_USABLE;

    if (reason != CIS_USABLE) {
        return reason;
    }

    if (!cis_thread_start(&cis_worker) || !cis_thread_start(&cis_reaper)) {
        return CIS_REASON_OUT_OF_MEMORY;
    }

    ++callers;
    reason = prove_link_unlocking(search);
    while ((reason == CIS_USABLE) && (search->found < wanted) &&
           ((end = cis_rkey_next_gap(rkey, device, &at)) > at)) {
        uint64_t next = at;

        if (search->purpose == CIS_FOR_POINTER) {
            attempt->patience = cis_process.settings.peer_timeout;
        }

        reason = cis_process.running ? fetch_unlocking(search, at, end, &next)
                                     : CIS_REASON_NO_CONTEXT;
        if (may_pass(reason) && (attempt->failure == CIS_USABLE)) {
            /* NIXL unpacks once for a peer's whole life. */
            attempt->failure = reason;
            reason           = CIS_USABLE;
        } else if (search->purpose == CIS_FOR_COPY) {
            break;
        } else {
            at = next;
        }
    }

    free(search->table);
    if ((--callers == 0) && !cis_process.running) {
        cis_wake_waiters();
    }

    if ((reason == CIS_USABLE) &&
        (is_stale(rkey) ||
         ((search->found == 0) && (search->purpose != CIS_FOR_POINTER)))) {
        return CIS_REASON_STALE_KEY;
    }

    /* A key is accepted untried only if nothing speaks against it. */
    if ((reason == CIS_NOT_YET) && (search->purpose == CIS_FOR_UNPACK)) {
        cis_unlock();
        reason = cis_device_may_reach(device, rkey->key.region.gpu)
                     ? attempt->failure
                     : CIS_REASON_NO_PEER_ACCESS;
        cis_lock();
        return (reason != CIS_USABLE)
                   ? reason
                   : cis_refusal_of_route(&rkey->key, device);
    }

    cis_refusal_note(&rkey->key, device, reason);
    return reason;
}

/* From the cache as far as it has start to end, and then from the owner. */
static cis_reason_t search_unlocking(cis_search_t *search, uint64_t start,
                                     uint64_t end, uint64_t wanted)
{
    cis_reason_t reason;

    if (!cis_process.running) {
        return CIS_REASON_NO_CONTEXT;
    }

    reason =
        is_stale(search->rkey) ? CIS_USABLE : add_cached(search, start, end);
    if (reason != CIS_USABLE) {
        return reason;
    }

    if (search->found < wanted) {
        return fill_unlocking(search, start, wanted);
    }

    cis_stats[CIS_STAT_CACHE_HITS] += search->purpose == CIS_FOR_UNPACK;
    return CIS_USABLE;
}

cis_reason_t cis_resolve_unpack(const cis_key_t *key, cis_ctx_t *ctx,
                                cis_rkey_t **rkey_p)
{
    cis_attempt_t attempt = {.question = NULL};
    cis_search_t search   = {CIS_FOR_UNPACK, NULL, ctx, &attempt, 0, NULL};
    cis_reason_t reason   = CIS_REASON_OUT_OF_MEMORY;

    cis_lock();
    attempt.patience = cis_process.settings.short_timeout;
    if (cis_id_equal(&key->owner.process, &cis_process.id)) {
        reason = CIS_REASON_OWN_PROCESS;
    } else {
        search.rkey = cis_rkey_create(key, ctx->device);
    }
    if (search.rkey != NULL) {
        reason = search_unlocking(&search, cis_key_start(key), cis_key_end(key),
                                  region_count(key));
        drop_question(&attempt);
        if ((reason == CIS_USABLE) || (reason == CIS_NOT_YET)) {
            ++cis_stats[CIS_STAT_KEYS];
            *rkey_p = search.rkey;
            reason  = CIS_USABLE;
        } else {
            cis_rkey_put(search.rkey);
        }
    }

    cis_unlock();
    return reason;
}

cis_reason_t cis_resolve_all(cis_rkey_t *rkey, cis_ctx_t *ctx)
{
    cis_attempt_t attempt = {.question = NULL};
    cis_search_t search   = {CIS_FOR_POINTER, rkey, ctx, &attempt, 0, NULL};
    cis_reason_t reason;

    cis_lock();
    attempt.patience = cis_process.settings.peer_timeout;
    reason = search_unlocking(&search, rkey->base, rkey->base + rkey->size,
                              UINT64_MAX);
    drop_question(&attempt);
    cis_unlock();
    return reason;
}

/* UCS_ERR_NO_ELEM if the rkey has no such mapping in a live context. */
static ucs_status_t pin_existing(cis_rkey_t *rkey, uint64_t address, int device,
                                 cis_scope_t *scope, cis_mapping_t **pin_p)
{
    cis_mapping_t *pin = cis_rkey_pin(rkey, address, device);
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
    int chosen          = (device == CIS_ANY_DEVICE) ? rkey->device : device;
    ucs_status_t status = pin_existing(rkey, address, chosen, scope, pin_p);
    ucs_status_t error  = UCS_ERR_UNREACHABLE;
    cis_reason_t reason = CIS_USABLE;

    for (int tries = 0; (status == UCS_ERR_NO_ELEM) && (reason == CIS_USABLE) &&
                        (tries < CIS_PIN_TRIES);
         ++tries) {
        cis_search_t search = {CIS_FOR_COPY, rkey, cis_ctx_pick(chosen, owner),
                               attempt,      0,    NULL};

        if ((search.ctx == NULL) && (device == CIS_ANY_DEVICE)) {
            search.ctx = cis_revive_unless_any(chosen);
        }

        if (search.ctx == NULL) {
            error = UCS_ERR_IO_ERROR;
            break;
        }

        chosen = search.ctx->device;
        cis_lock();
        reason = search_unlocking(&search, address, address + 1, 1);
        error  = cis_status_of(rkey->peer->words);
        cis_unlock();
        cis_ctx_put(search.ctx);
        status = pin_existing(rkey, address, chosen, scope, pin_p);
    }

    /* It is too late to fall back. The copy goes through the key's device, and
     * from there by way of the host. */
    if ((status == UCS_ERR_NO_ELEM) && (reason != CIS_NOT_YET)) {
        status = pin_existing(rkey, address, rkey->device, scope, pin_p);
    }

    if (status != UCS_ERR_NO_ELEM) {
        return status;
    }

    return (reason == CIS_NOT_YET) ? UCS_INPROGRESS : error;
}

void cis_resolve_await_callers_unlocking(void)
{
    while ((callers > 0) && cis_wait(INFINITY)) {
    }
}
