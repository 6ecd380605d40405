/* SPDX-License-Identifier: BSD-3-Clause
 * From a key to a binding.
 *
 * The binding exists before the exporter is asked, so that a revocation that
 * follows its answer has something to mark. Functions run with the lock held
 * unless they say otherwise.
 */
#include "open.h"
#include "base/thread.h"
#include "cuda/memory.h"
#include "import.h"
#include "peer.h"
#include "state.h"

#include <ucs/sys/math.h>

#include <math.h>

/* The first try, one after closing stale mappings, one after evicting. */
#define CIS_OPEN_TRIES 3

/* Hands the driver one handle at a time, so that few descriptors are open. */
typedef struct {
    cis_handle_iter_t super;
    const cis_binding_t *binding;
    unsigned fetched; /* Chunks, in all. */
    unsigned taken;   /* Of those in the message. */
    cis_reason_t failure;
    cis_msg_with_fds_t msg;
} cis_fetch_t;

static cis_reason_t ask_unlocking(const cis_binding_t *binding,
                                  cis_message_t request,
                                  cis_msg_with_fds_t *reply)
{
    cis_mappings_t *set = cis_binding_set(binding);

    if ((cis_import_conn(set) == NULL) ||
        (binding->state & CIS_BINDING_RETIRED)) {
        return CIS_REASON_STALE_KEY;
    }

    request.export_id    = set->key.export_id;
    request.registration = binding->registration;
    return cis_peer_ask_unlocking(cis_import_conn(set), request, reply);
}

static cis_reason_t confirm_unlocking(cis_binding_t *binding)
{
    cis_mappings_t *set = cis_binding_set(binding);
    cis_msg_with_fds_t reply;
    cis_reason_t reason;

    if (set->expires) {
        cis_imports_supersede(&set->key); /* Nobody else will tell us. */
        return CIS_USABLE;
    }

    reason =
        ask_unlocking(binding, cis_message_make(CIS_MESSAGE_OPEN, 0), &reply);
    if (reason != CIS_USABLE) {
        return reason;
    }

    if (binding->state & CIS_BINDING_RETIRED) {
        return CIS_REASON_STALE_KEY;
    }

    cis_import_verify(set, binding->registration,
                      reply.packet.head.registration);
    return CIS_USABLE;
}

static bool ticket_has_fabric_handle(const cis_key_body_t *key)
{
    return (key->handle_types & CIS_HANDLE_FABRIC) && (key->chunk_count == 1);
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
        reason = ask_unlocking(fetch->binding, request, &fetch->msg);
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
    /* A descriptor needs no IMEX channel, so it is the safer choice. */
    bool by_fd        = !set->expires && (key->handle_types & CIS_HANDLE_FD);
    cis_fetch_t fetch = {
        .super   = {.ticket      = &key->ticket,
                    .serial      = key->serial,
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

/* Returns whether anything has been closed since the count was closes. */
static bool make_room_unlocking(const cis_key_body_t *key, CUresult result,
                                uint64_t closes)
{
    double deadline = cis_now() + cis_process.settings.peer_timeout;

    if (result == CUDA_ERROR_ALREADY_MAPPED) {
        cis_imports_supersede(key);
    }

    cis_cache_flush_unlocking(deadline);
    if (cis_importer.closed == closes) {
        cis_cache_evict_all();
        cis_cache_flush_unlocking(deadline);
    }

    return cis_importer.closed != closes;
}

/* On each device, only one context may open the IPC handles of an exporter.
 * Moves the mapping to the context that does, if that is another. */
static bool change_ctx_unlocking(cis_binding_t *binding)
{
    const cis_key_body_t *key = &cis_binding_set(binding)->key;
    cis_ctx_t *other = (key->kind == CIS_KIND_LEGACY)
                           ? cis_imports_other_ctx(key, binding->window.ctx)
                           : NULL;

    if (other != NULL) {
        cis_mapping_move_unlocking(binding, other);
    }

    return other != NULL;
}

static cis_reason_t open_unlocking(cis_binding_t *binding, cis_local_map_t *map)
{
    const cis_key_body_t *key = &cis_binding_set(binding)->key;
    cis_reason_t reason;

    cis_cache_trim(1, key->size);
    cis_cache_close_evicted_unlocking();

    for (int tries = 1;; ++tries) {
        uint64_t closes = cis_importer.closed;
        CUresult result = open_once_unlocking(binding, map, &reason);
        bool is_crowded = (result == CUDA_ERROR_OUT_OF_MEMORY) ||
                          (result == CUDA_ERROR_TOO_MANY_PEERS) ||
                          (result == CUDA_ERROR_ALREADY_MAPPED);

        if (result == CUDA_SUCCESS) {
            return CIS_USABLE;
        }

        if (binding->state & CIS_BINDING_RETIRED) {
            return CIS_REASON_STALE_KEY; /* No wonder that it failed. */
        }

        if ((tries == CIS_OPEN_TRIES) ||
            !(is_crowded ? make_room_unlocking(key, result, closes)
                         : change_ctx_unlocking(binding))) {
            return reason;
        }
    }
}

static cis_reason_t import_create(const cis_key_body_t *key,
                                  cis_mappings_t **set_p)
{
    bool is_remote = key->node != cis_process.node;
    cis_conn_t *conn;
    cis_reason_t reason = cis_peer_connect(key, &conn);

    if (reason != CIS_USABLE) {
        return reason;
    }

    if ((conn == NULL) && !ticket_has_fabric_handle(key) &&
        (is_remote || (key->kind != CIS_KIND_LEGACY))) {
        return is_remote ? CIS_REASON_NO_FABRIC : CIS_REASON_PEER_UNREACHABLE;
    }

    *set_p =
        cis_thread_start(&cis_reaper) ? cis_import_create(key, conn) : NULL;
    return (*set_p != NULL) ? CIS_USABLE : CIS_REASON_OUT_OF_MEMORY;
}

static cis_reason_t find_unlocking(const cis_key_body_t *key, int device,
                                   cis_mappings_t **set_p)
{
    if (cis_id_equal(&key->process, &cis_process.id)) {
        return CIS_REASON_OWN_PROCESS;
    }

    while (cis_process.running) {
        *set_p = cis_import_find(key);
        if (*set_p == NULL) {
            return import_create(key, set_p);
        }

        if (memcmp(&(*set_p)->key, key, sizeof(*key)) != 0) {
            return CIS_REASON_DAMAGED_KEY;
        }

        if (!cis_mappings_opening(*set_p, device)) {
            return CIS_USABLE;
        }

        cis_wait(INFINITY); /* No longer than opening it ourselves would be. */
    }

    return CIS_REASON_NO_CONTEXT;
}

static cis_reason_t bind_unlocking(cis_mappings_t *set,
                                   const cis_key_tail_t *tail, cis_ctx_t *ctx,
                                   cis_binding_t **binding_p)
{
    cis_reason_t reason = CIS_USABLE;
    cis_binding_t *binding;
    cis_local_map_t map;
    bool is_new;

    binding = cis_mappings_bind(set, tail, ctx, &is_new);
    if (binding == NULL) {
        cis_import_settle(set);
        return CIS_REASON_OUT_OF_MEMORY;
    }

    if (is_new || !cis_import_trusts(set, tail->registration)) {
        reason = confirm_unlocking(binding);
    }

    if (is_new) {
        reason =
            (reason == CIS_USABLE) ? open_unlocking(binding, &map) : reason;
        cis_mapping_opened(binding, (reason == CIS_USABLE) ? &map : NULL);
    }

    if ((reason == CIS_USABLE) && !(binding->state & CIS_BINDING_RETIRED)) {
        cis_stats[CIS_STAT_CACHE_HITS] += !is_new;
        *binding_p = binding;
        return CIS_USABLE;
    }

    cis_binding_end(binding);
    return (reason == CIS_USABLE) ? CIS_REASON_STALE_KEY : reason;
}

cis_reason_t cis_binding_open(const cis_key_t *key, cis_ctx_t *ctx,
                              cis_binding_t *rkey, cis_binding_t **binding_p)
{
    cis_mappings_t *set;
    cis_reason_t reason;

    cis_lock();
    ++cis_importer.opening;
    cis_imports_retire_dead();

    reason = find_unlocking(&key->body, ctx->device, &set);
    if (reason == CIS_USABLE) {
        reason = bind_unlocking(set, &key->tail, ctx, binding_p);
    }

    if ((reason == CIS_USABLE) && (rkey == NULL)) {
        ++cis_stats[CIS_STAT_KEYS];
    } else if (reason == CIS_USABLE) {
        /* Second in the chain, so that dead ones end up behind live ones. */
        (*binding_p)->next = rkey->next;
        rkey->next         = *binding_p;
    }

    if ((--cis_importer.opening == 0) && !cis_process.running) {
        cis_wake_waiters();
    }

    cis_cache_close_evicted_unlocking();
    cis_unlock();
    return reason;
}
