/* SPDX-License-Identifier: BSD-3-Clause
 * Getting an rkey the mappings that are not in the cache.
 */

#include "fetch.h"

#include "base/process.h"
#include "base/thread.h"
#include "chunks.h"
#include "cuda/device.h"
#include "link.h"
#include "proof.h"
#include "question.h"
#include "refusal.h"

#include <math.h>
#include <stdlib.h>

/* One step of a fetch: a gap of the rkey, and what was found at its start. */
typedef struct {
    const cis_search_t *search;
    cis_rkey_t *rkey;
    uint64_t start;
    uint64_t end;
    cis_mapping_set_t found;
    cis_chunk_table_t *table; /* The key's, once it has been read. */
} cis_gap_t;

static unsigned callers; /* Under the lock. */

/* Whether the gap has the key's first region, and the key is enough to open
 * that. If so, it yields the handle. */
static bool key_suffices_unlocking(const cis_gap_t *gap, cis_handle_t *handle)
{
    static const uint8_t none[CIS_OPAQUE_SIZE];
    const cis_key_t *key = gap->search->key;
    bool suffices        = false;

    *handle = CIS_NO_HANDLE;
    if (key->region.kind == CIS_KIND_LEGACY) {
        suffices = key->owner.node == cis_process.node;
    } else if ((key->region.handle_types & CIS_HANDLE_FABRIC) &&
               !(key->flags & CIS_KEY_CHUNK_TABLE) &&
               (memcmp(key->ticket.handle, none, sizeof(none)) != 0)) {
        suffices = true;
        *handle  = cis_fabric_handle(key->ticket.handle);
    } else if (key->region.kind == CIS_KIND_POOL) {
        cis_unlock();
        suffices = cis_pool_is_imported(key->ticket.pool.id);
        cis_lock();
    }

    return suffices && (key->region.base < gap->end) &&
           (cis_region_end(&key->region) > gap->start);
}

static cis_reason_t find_in_key(cis_gap_t *gap, const cis_handle_t *handle)
{
    const cis_search_t *search = gap->search;

    cis_question_drop(search->attempt);
    cis_mapping_set_clear(&gap->found);
    gap->found.next = cis_region_end(&search->key->region);
    return cis_mapping_set_add(&gap->found, search->peer, &search->key->region,
                               search->ctx->device, *handle, false)
               ? CIS_USABLE
               : CIS_REASON_OUT_OF_MEMORY;
}

static cis_reason_t ask_unlocking(cis_gap_t *gap, double *patience)
{
    const cis_search_t *search  = gap->search;
    const cis_key_t *key        = search->key;
    cis_question_msg_t question = cis_question_about(key, gap->start, gap->end);

    question.flags = (key->region.handle_types != 0) ? CIS_ASK_HANDLES : 0;
    if ((search->purpose == CIS_FOR_COPY) ||
        (gap->rkey->size == key->region.size)) {
        question.flags |= CIS_ASK_RUN;
    }

    /* An unpack would drop its question before an answer could come. */
    return (search->peer->silent && (search->purpose == CIS_FOR_UNPACK))
               ? CIS_NOT_YET
               : cis_question_ask_unlocking(search, &question, NULL, patience,
                                            &gap->found);
}

static cis_reason_t find_unlocking(cis_gap_t *gap)
{
    const cis_search_t *search = gap->search;
    const cis_key_t *key       = search->key;
    double brief               = cis_process.settings.short_timeout;
    cis_handle_t handle;
    bool suffices       = key_suffices_unlocking(gap, &handle);
    cis_reason_t reason = cis_link_reach(search->peer, &key->owner);

    if ((reason == CIS_REASON_STALE_KEY) || cis_rkey_is_stale(gap->rkey)) {
        return CIS_REASON_STALE_KEY;
    }

    if (reason == CIS_USABLE) {
        /* A pointer waits long only for what the owner alone can give. */
        bool is_brief = (search->purpose == CIS_FOR_POINTER) && suffices &&
                        (key->region.base <= gap->start) &&
                        (search->peer->words != NULL) &&
                        (cis_rkey_first_state(gap->rkey) == CIS_WORD_VALID);

        reason =
            ask_unlocking(gap, is_brief ? &brief : &search->attempt->patience);
        if ((reason != CIS_NOT_YET) && cis_rkey_is_stale(gap->rkey)) {
            return CIS_REASON_STALE_KEY;
        }

        /* The owner is silent, or is exiting and makes no more handles. */
        if (((reason != CIS_NOT_YET) && (reason != CIS_REASON_EXPORT_FAILED)) ||
            (search->peer->words == NULL)) {
            return reason;
        }

        if (cis_rkey_first_state(gap->rkey) == CIS_WORD_VALID) {
            return suffices ? find_in_key(gap, &handle) : reason;
        }

        return ((key->region.kind != CIS_KIND_VMM) &&
                (search->purpose == CIS_FOR_UNPACK))
                   ? CIS_REASON_STALE_KEY
                   : reason;
    }

    if (!(key->flags & CIS_KEY_CHUNK_TABLE)) {
        if (cis_rkey_first_state(gap->rkey) != CIS_WORD_VALID) {
            return CIS_REASON_STALE_KEY;
        }

        if (!suffices || (cis_key_region_count(key) > 1)) {
            return reason;
        }
    }

    if (reason == CIS_REASON_PEER_UNREACHABLE) {
        cis_link_warn_of_none(search->peer, &key->owner);
    }

    return suffices ? find_in_key(gap, &handle)
                    : cis_chunks_find_unlocking(search, &gap->table, gap->start,
                                                gap->end, &gap->found);
}

/* Adds to *given how many regions the rkey has gained. */
static cis_reason_t fill_unlocking(cis_gap_t *gap, uint64_t *given)
{
    cis_reason_t reason =
        cis_process.running ? find_unlocking(gap) : CIS_REASON_NO_CONTEXT;

    if (reason == CIS_USABLE) {
        reason = cis_open_unlocking(gap->search, &gap->found);
        for (unsigned i = 0; i < gap->found.count; ++i) {
            if (gap->found.at[i]->state == CIS_MAPPING_OPEN) {
                ++*given;
                reason = cis_rkey_add(gap->rkey, gap->found.at[i])
                             ? reason
                             : CIS_REASON_OUT_OF_MEMORY;
            }
        }
    }

    /* A chunk may have gone since the table was read. */
    if (reason != CIS_USABLE) {
        free(gap->table);
        gap->table = NULL;
    }

    cis_mapping_set_clear(&gap->found);
    return reason;
}

static bool may_pass(cis_reason_t reason)
{
    return (reason == CIS_REASON_OPEN_REFUSED) ||
           (reason == CIS_REASON_OUT_OF_MEMORY) ||
           (reason == CIS_REASON_TOO_MANY_PEERS) ||
           (reason == CIS_REASON_EXPORT_FAILED);
}

/* A pointer cannot be pending, so each of its steps waits anew, and longer. */
static void renew_patience(const cis_search_t *search)
{
    if (search->purpose == CIS_FOR_POINTER) {
        search->attempt->patience = cis_process.settings.peer_timeout;
    }
}

static cis_reason_t fill_gaps_unlocking(cis_gap_t *gap, uint64_t given)
{
    const cis_search_t *search = gap->search;
    cis_reason_t reason;

    renew_patience(search);
    reason = cis_proof_get_unlocking(search);
    while ((reason == CIS_USABLE) &&
           ((search->purpose != CIS_FOR_UNPACK) ||
            (given < cis_key_region_count(search->key))) &&
           ((gap->end = cis_rkey_next_gap(gap->rkey, search->ctx->device,
                                          &gap->start)) > gap->start)) {
        renew_patience(search);
        reason = fill_unlocking(gap, &given);
        /* NIXL unpacks once for a peer's whole life, so we try twice. */
        if (may_pass(reason) && (search->attempt->failure == CIS_USABLE)) {
            search->attempt->failure = reason;
            reason                   = CIS_USABLE;
        } else if (search->purpose == CIS_FOR_COPY) {
            break;
        } else {
            gap->start = gap->found.next;
        }
    }

    return ((reason == CIS_USABLE) &&
            (cis_rkey_is_stale(gap->rkey) ||
             ((given == 0) && (search->purpose != CIS_FOR_POINTER))))
               ? CIS_REASON_STALE_KEY
               : reason;
}

cis_reason_t cis_fetch_unlocking(const cis_search_t *search, cis_rkey_t *rkey,
                                 uint64_t start, uint64_t cached)
{
    cis_gap_t gap  = {.search = search, .rkey = rkey, .start = start};
    bool is_unpack = search->purpose == CIS_FOR_UNPACK;
    int device     = search->ctx->device;
    /* Only those that have another way are refused untried. */
    cis_reason_t reason = (is_unpack || (device != rkey->device))
                              ? cis_refusal_recall(search->key, device)
                              : CIS_USABLE;

    if (reason != CIS_USABLE) {
        return reason;
    }

    if (!cis_thread_start(&cis_worker) || !cis_thread_start(&cis_reaper)) {
        return CIS_REASON_OUT_OF_MEMORY;
    }

    ++callers;
    reason = fill_gaps_unlocking(&gap, cached);
    free(gap.table);
    if ((--callers == 0) && !cis_process.running) {
        cis_wake_waiters();
    }

    /* A key is accepted untried only if nothing speaks against it. */
    if ((reason == CIS_NOT_YET) && is_unpack) {
        cis_unlock();
        reason = cis_device_may_reach(device, search->key->region.gpu)
                     ? search->attempt->failure
                     : CIS_REASON_NO_PEER_ACCESS;
        cis_lock();
        return (reason != CIS_USABLE)
                   ? reason
                   : cis_refusal_of_route(search->key, device);
    }

    cis_refusal_note(search->key, device, reason);
    return reason;
}

void cis_fetch_await_callers_unlocking(void)
{
    while ((callers > 0) && cis_wait(INFINITY)) {
    }
}
