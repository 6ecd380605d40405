/* SPDX-License-Identifier: BSD-3-Clause
 * From a key to a binding.
 *
 * The binding exists before the exporter is asked, so that a revocation that
 * follows its answer has something to mark. Functions run with the lock held
 * unless they say otherwise.
 */
#include "open.h"
#include "base/thread.h"
#include "cuda/ctx_list.h"
#include "cuda/memory.h"
#include "import.h"
#include "request.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/math.h>

#include <math.h>

/* With each but the first following a close, or a change of context. */
#define CIS_OPEN_TRIES 12

/* Not a refusal: the open has to wait for a close. */
#define CIS_OPEN_LATER CIS_REASON_LAST

/* What one key has cost the cache so far. */
typedef enum {
    CIS_EVICTED_NOTHING,
    CIS_EVICTED_A_PEER, /* Others may be on the same GPU. */
    CIS_EVICTED_ALL_THAT_HELPS
} cis_evicted_t;

/* Hands the driver one handle at a time, so that few descriptors are open. */
typedef struct {
    cis_handle_iter_t super;
    const cis_binding_t *binding;
    unsigned fetched; /* Chunks, in all. */
    unsigned taken;   /* Of those in the message. */
    cis_reason_t failure;
    cis_msg_with_fds_t msg;
} cis_fetch_t;

static bool ticket_has_fabric_handle(const cis_key_body_t *key)
{
    static const uint8_t none[CIS_OPAQUE_SIZE];

    return (key->handle_types & CIS_HANDLE_FABRIC) && (key->chunk_count == 1) &&
           (memcmp(key->ticket.handle, none, sizeof(none)) != 0);
}

/* Without the lock. */
static cis_reason_t fetch_more(cis_fetch_t *fetch)
{
    const cis_key_body_t *key = &cis_binding_set(fetch->binding)->key;
    cis_message_t request     = cis_message_make(CIS_MESSAGE_OPEN, 0);
    cis_packet_t *packet      = &fetch->msg.packet;
    cis_reason_t reason       = CIS_USABLE;

    cis_msg_close_fds(&fetch->msg);
    request.handle_type = fetch->super.handle_type;
    request.first       = fetch->fetched;
    request.count = ucs_min(key->chunk_count - fetch->fetched, CIS_MAX_HANDLES);

    if (request.count == 0) {
        return CIS_REASON_DAMAGED_KEY; /* Its chunks fall short of its size. */
    }

    if ((request.handle_type == CIS_HANDLE_FABRIC) &&
        ticket_has_fabric_handle(key)) {
        packet->head            = request;
        packet->handles[0].size = key->size;
        memcpy(packet->handles[0].fabric, key->ticket.handle, CIS_OPAQUE_SIZE);
    } else {
        cis_lock();
        reason = cis_peer_ask_unlocking(fetch->binding, request, &fetch->msg);
        cis_unlock();
    }

    fetch->fetched += request.count;
    fetch->taken = 0;
    return reason;
}

/* Without the lock. */
static bool fetch_next(cis_handle_iter_t *iter, const cis_handle_t **handle,
                       int *fd)
{
    cis_fetch_t *fetch      = ucs_container_of(iter, cis_fetch_t, super);
    cis_msg_with_fds_t *msg = &fetch->msg;

    if (fetch->taken == msg->packet.head.count) {
        fetch->failure = fetch_more(fetch);
        if (fetch->failure != CIS_USABLE) {
            return false;
        }
    }

    *handle = &msg->packet.handles[fetch->taken];
    *fd     = (msg->fd_count > 0) ? msg->fds[fetch->taken] : -1;
    ++fetch->taken;
    return true;
}

static CUresult open_once_unlocking(const cis_binding_t *binding,
                                    cis_local_map_t *map, cis_reason_t *reason)
{
    const cis_mappings_t *set = cis_binding_set(binding);
    const cis_key_body_t *key = &set->key;
    /* A descriptor needs no IMEX channel, so it is the safer choice, but it
     * takes an owner that answers. */
    bool by_fd        = !set->expires && (key->handle_types & CIS_HANDLE_FD) &&
                        !(set->peer->silent && ticket_has_fabric_handle(key));
    cis_fetch_t fetch = {
        .super   = {.ticket      = &key->ticket,
                    .base        = key->base,
                    .size        = key->size,
                    .handle_type = by_fd ? CIS_HANDLE_FD : CIS_HANDLE_FABRIC,
                    .next        = fetch_next},
        .binding = binding};
    CUresult result;

    cis_unlock();
    result =
        cis_local_map_open(key->kind, &fetch.super, binding->window.ctx, map);
    cis_msg_close_fds(&fetch.msg);
    cis_lock();

    if (fetch.failure != CIS_USABLE) {
        *reason = fetch.failure;
    } else if ((result == CUDA_ERROR_NOT_PERMITTED) && !by_fd &&
               (key->kind != CIS_KIND_LEGACY)) {
        *reason = CIS_REASON_NO_FABRIC;
    } else {
        *reason = cis_driver_import_reason(result);
    }

    return result;
}

/* The old mapping is in the way until it is closed, for stock too. But stock
 * opens only when it copies, which a key that is being unpacked may never do.
 */
static cis_reason_t clear_way_unlocking(const cis_key_body_t *key, unsigned how)
{
    double deadline = (how & CIS_OPEN_IN_USE)
                          ? INFINITY
                          : (cis_now() + cis_process.settings.short_timeout);
    cis_obstacle_t obstacle;

    while (
        ((obstacle = cis_imports_clear_way(key)) == CIS_OBSTACLE_CLOSING) &&
        (cis_cache_close_next_unlocking(CIS_BY_CALLER) || cis_wait(deadline))) {
    }

    if (obstacle == CIS_OBSTACLE_NONE) {
        return CIS_USABLE;
    }

    return (obstacle == CIS_OBSTACLE_CLOSING) ? CIS_OPEN_LATER
                                              : CIS_REASON_OPEN_REFUSED;
}

/* A peer GPU's slot comes free only with the last mapping of its memory. The
 * key's own peer may have more than one GPU. */
static cis_evicted_t evict_for_a_slot(cis_peer_t *own, int device)
{
    cis_peer_t *peer;

    ucs_list_for_each (peer, &cis_importer.peers, link) {
        if ((peer != own) && !cis_imports_in_use(peer, device) &&
            cis_imports_drop_idle(peer, device, true)) {
            return CIS_EVICTED_A_PEER;
        }
    }

    return cis_imports_drop_idle(own, device, true) ? CIS_EVICTED_ALL_THAT_HELPS
                                                    : CIS_EVICTED_NOTHING;
}

static cis_evicted_t evict_for(const cis_binding_t *binding, CUresult result)
{
    const cis_key_body_t *key = &cis_binding_set(binding)->key;
    int device                = binding->window.device;

    if (result == CUDA_ERROR_TOO_MANY_PEERS) {
        return evict_for_a_slot(binding->peer, device);
    }

    return ((result == CUDA_ERROR_OUT_OF_MEMORY)
                ? cis_cache_evict(device, key->size)
                : (cis_imports_evict_unwatched(key, device) ||
                   cis_imports_drop_idle(binding->peer, device, true)))
               ? CIS_EVICTED_ALL_THAT_HELPS
               : CIS_EVICTED_NOTHING;
}

/* Closes what is dead, or else evicts what can help. Returns whether anything
 * has been closed since the count was closes. */
static bool make_room_unlocking(const cis_binding_t *binding, CUresult result,
                                uint64_t closes, cis_evicted_t *evicted)
{
    double patience = cis_process.settings.short_timeout;
    cis_evicted_t more;

    if (result != CUDA_ERROR_ALREADY_MAPPED) {
        cis_cache_hurry_all();
        cis_cache_await_unlocking(patience);
    }

    if (cis_importer.closed != closes) {
        return true;
    }

    if ((*evicted == CIS_EVICTED_ALL_THAT_HELPS) ||
        cis_peer_backs_off(binding->peer, binding->window.device)) {
        return false;
    }

    more = evict_for(binding, result);
    if (more == CIS_EVICTED_NOTHING) {
        return false;
    }

    *evicted = more;
    cis_cache_await_unlocking(patience);
    return cis_importer.closed != closes;
}

/* On each device, only one context may open the IPC handles of an exporter.
 * Moves the mapping to the context that does, if that is another. */
static bool change_ctx_unlocking(cis_binding_t *binding)
{
    const cis_key_body_t *key = &cis_binding_set(binding)->key;
    cis_ctx_t *other =
        (key->kind == CIS_KIND_LEGACY)
            ? cis_imports_other_ctx(binding->peer, binding->window.ctx)
            : NULL;

    if (other != NULL) {
        cis_mapping_move_unlocking(binding, other);
    }

    return other != NULL;
}

static cis_reason_t open_unlocking(cis_binding_t *binding, unsigned how,
                                   cis_local_map_t *map)
{
    const cis_key_body_t *key = &cis_binding_set(binding)->key;
    cis_evicted_t evicted     = CIS_EVICTED_NOTHING;
    cis_reason_t reason;
    bool try_again = true;

    /* The driver would not say so: it gives a freed pool allocation's pointer
     * for its successor, and knows nothing of our mirrors. */
    reason = (key->kind == CIS_KIND_LEGACY) ? CIS_USABLE
                                            : clear_way_unlocking(key, how);
    if (reason != CIS_USABLE) {
        /* What is in the way may be all that is left of this very key. */
        cis_reason_t word =
            cis_peer_confirm_unlocking(binding, CIS_WAIT_BRIEFLY);

        return (word == CIS_USABLE) ? reason : word;
    }

    cis_cache_trim(1, key->size);
    cis_cache_finish_unlocking();

    for (int tries = 1; try_again; ++tries) {
        uint64_t closes = cis_importer.closed;
        CUresult result = open_once_unlocking(binding, map, &reason);
        bool is_crowded = (result == CUDA_ERROR_OUT_OF_MEMORY) ||
                          (result == CUDA_ERROR_TOO_MANY_PEERS) ||
                          (result == CUDA_ERROR_ALREADY_MAPPED);

        if ((result != CUDA_SUCCESS) &&
            (binding->state & CIS_BINDING_RETIRED)) {
            /* No wonder that it failed. */
            return binding->peer->conn.misbehaved
                       ? CIS_REASON_PEER_UNREACHABLE
                       : cis_import_refusal(cis_binding_set(binding));
        }

        if (result == CUDA_ERROR_ALREADY_MAPPED) {
            cis_reason_t obstacle = clear_way_unlocking(key, how);

            if (obstacle != CIS_USABLE) {
                return obstacle;
            }
        }

        try_again =
            (result != CUDA_SUCCESS) && (tries < CIS_OPEN_TRIES) &&
            (is_crowded ? make_room_unlocking(binding, result, closes, &evicted)
                        : change_ctx_unlocking(binding));
    }

    /* Also after taking a slot, or peers would take it from each other in turn.
     */
    if ((reason == CIS_USABLE) ? (evicted == CIS_EVICTED_A_PEER)
                               : (evicted != CIS_EVICTED_NOTHING)) {
        cis_peer_back_off(binding->peer, binding->window.device);
    }

    return reason;
}

static void warn_of_no_channel(void)
{
    if (!cis_importer.warned_of_no_channel) {
        cis_importer.warned_of_no_channel = true;
        ucs_warn("cuda_safe: no channel to a peer on this node, so its frees "
                 "and its death go unnoticed; run both as one user, and in "
                 "containers that share no network give both one directory "
                 "with UCX_CUDA_IPC_SAFE_CHANNEL_DIR");
    }
}

static cis_reason_t import_create(const cis_key_t *key, cis_mappings_t **set_p)
{
    const cis_key_body_t *body = &key->body;
    bool is_remote             = body->node != cis_process.node;
    bool has_handle  = ticket_has_fabric_handle(body) ||
                       (!is_remote && (body->kind == CIS_KIND_LEGACY));
    cis_peer_t *peer = cis_peer_get(&body->process);
    cis_reason_t reason;

    if ((peer == NULL) || !cis_thread_start(&cis_worker) ||
        !cis_thread_start(&cis_reaper)) {
        return CIS_REASON_OUT_OF_MEMORY;
    }

    reason = cis_peer_connect(peer, key);
    if ((reason == CIS_REASON_STALE_KEY) ||
        ((reason != CIS_USABLE) && !has_handle)) {
        return reason;
    }

    if ((!peer->connected || (body->network == 0)) && !has_handle) {
        return is_remote ? CIS_REASON_NO_FABRIC : CIS_REASON_PEER_UNREACHABLE;
    }

    if (!has_handle && (cis_now() < peer->no_requests_until)) {
        return CIS_REASON_PEER_UNREACHABLE;
    }

    if (!peer->connected && !is_remote && cis_process.settings.channel &&
        (body->network != 0) && (reason == CIS_USABLE)) {
        warn_of_no_channel();
    }

    *set_p = cis_import_create(body, peer);
    if ((*set_p != NULL) && (*set_p)->expires) {
        cis_imports_supersede(body); /* Nobody else will tell us. */
    }

    return (*set_p != NULL) ? CIS_USABLE : CIS_REASON_OUT_OF_MEMORY;
}

/* A chunk that came from a list has no fabric handle. */
static bool is_same_export(const cis_key_body_t *a, const cis_key_body_t *b)
{
    return cis_key_is_chunk(a)
               ? ((memcmp(a, b, offsetof(cis_key_body_t, ticket)) == 0) &&
                  (memcmp(&a->ticket.segment, &b->ticket.segment,
                          sizeof(a->ticket.segment)) == 0))
               : cis_key_body_equal(a, b);
}

static cis_reason_t find_unlocking(const cis_key_t *whole, int device,
                                   cis_mappings_t **set_p)
{
    const cis_key_body_t *key = &whole->body;

    if (cis_id_equal(&key->process, &cis_process.id)) {
        return CIS_REASON_OWN_PROCESS;
    }

    while (cis_process.running) {
        *set_p = cis_import_find(key);
        if (*set_p == NULL) {
            return import_create(whole, set_p);
        }

        if (!is_same_export(&(*set_p)->key, key)) {
            return CIS_REASON_DAMAGED_KEY;
        }

        if (!cis_mappings_opening(*set_p, device)) {
            return CIS_USABLE;
        }

        cis_wait(INFINITY); /* No longer than opening it ourselves would be. */
    }

    return CIS_REASON_NO_CONTEXT;
}

static cis_reason_t confirm_unlocking(cis_binding_t *binding, unsigned how,
                                      bool is_new)
{
    const cis_mappings_t *set = cis_binding_set(binding);

    if (is_new && (set->key.kind == CIS_KIND_VMM) &&
        !ticket_has_fabric_handle(&set->key)) {
        return cis_peer_confirm_unlocking(binding, CIS_WAIT_NOT);
    }

    if (!(how & CIS_OPEN_REVOKED)) {
        return cis_peer_confirm_unlocking(binding, CIS_WAIT_BRIEFLY);
    }

    return set->expires
               ? CIS_REASON_STALE_KEY
               : cis_peer_confirm_unlocking(binding, CIS_WAIT_OR_REFUSE);
}

static cis_reason_t bind_unlocking(cis_mappings_t *set,
                                   const cis_key_tail_t *tail, cis_ctx_t *ctx,
                                   unsigned how, cis_binding_t **binding_p,
                                   bool *was_open)
{
    cis_reason_t reason;
    cis_binding_t *binding;
    cis_local_map_t map;
    bool is_new;

    binding = cis_mappings_bind(set, tail, ctx, &is_new);
    if (binding == NULL) {
        cis_import_settle(set);
        return CIS_REASON_OUT_OF_MEMORY;
    }

    reason = confirm_unlocking(binding, how, is_new);
    if (is_new) {
        reason = (reason == CIS_USABLE) ? open_unlocking(binding, how, &map)
                                        : reason;
        cis_mapping_opened(binding, (reason == CIS_USABLE) ? &map : NULL);
    }

    if ((reason == CIS_OPEN_LATER) ||
        ((reason == CIS_USABLE) && !(binding->state & CIS_BINDING_RETIRED))) {
        *binding_p = binding;
        *was_open  = !is_new;
        return CIS_USABLE;
    }

    cis_binding_end(binding);
    return (reason == CIS_USABLE) ? CIS_REASON_STALE_KEY : reason;
}

cis_reason_t cis_binding_open(const cis_key_t *key, cis_ctx_t *ctx,
                              unsigned how, cis_binding_t **binding_p,
                              bool *was_open)
{
    cis_ctx_t *dead = NULL;
    cis_mappings_t *set;
    cis_reason_t reason;

    cis_lock();
    ++cis_importer.opening;
    cis_imports_retire_dead();

    reason = find_unlocking(key, ctx->device, &set);
    if (reason == CIS_USABLE) {
        dead   = cis_mappings_revive(set, ctx);
        reason = bind_unlocking(set, &key->tail, ctx, how, binding_p, was_open);
    }

    if ((--cis_importer.opening == 0) && !cis_process.running) {
        cis_wake_waiters();
    }

    cis_cache_finish_unlocking();
    cis_unlock();
    if (dead != NULL) {
        cis_ctx_put(dead);
    }

    return reason;
}
