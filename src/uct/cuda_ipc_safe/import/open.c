/* SPDX-License-Identifier: BSD-3-Clause
 * Getting a lease the long way: asking the exporter and opening a mapping.
 *
 * The lease exists before the exporter is asked, so that a revocation that
 * follows its answer has something to mark. Functions run with the lock held
 * unless they say otherwise, and many release it for a while.
 */
#include "import/open.h"
#include "base/stats.h"
#include "import/mapping.h"
#include "runtime.h"
#include "reaper.h"
#include "import/revoke.h"

#include <ucs/sys/math.h>

#include <math.h>

/* The first try, one after closing stale mappings, one after evicting. */
#define CIS_OPEN_TRIES 3

/* Hands the driver one handle at a time, so that few descriptors are open. */
typedef struct {
    cis_source_t super;
    const cis_lease_t *lease;
    unsigned fetched; /* Chunks, in all. */
    unsigned taken;   /* Of those in the parcel. */
    cis_reason_t failure;
    cis_parcel_t parcel;
} cis_feed_t;

static cis_reason_t ask(const cis_lease_t *lease, cis_message_t request,
                        cis_parcel_t *reply)
{
    const cis_import_t *import = lease->mapping->import;

    if ((import->peer == NULL) || cis_lease_is_retired(lease)) {
        return CIS_REASON_STALE_KEY;
    }

    request.export_id    = import->key.export_id;
    request.registration = lease->registration;
    return cis_peer_ask(import->peer, request, reply);
}

static cis_reason_t confirm(cis_lease_t *lease)
{
    cis_import_t *import = lease->mapping->import;
    cis_parcel_t reply;
    cis_reason_t reason;

    if (!import->has_channel) {
        cis_revoke_superseded(&import->key); /* Nobody else will tell us. */
        return CIS_USABLE;
    }

    reason = ask(lease, cis_message_make(CIS_MESSAGE_OPEN, 0), &reply);
    if (reason != CIS_USABLE) {
        return reason;
    }

    if (cis_lease_is_retired(lease)) {
        return CIS_REASON_STALE_KEY;
    }

    cis_import_verify(import, lease->registration,
                      reply.packet.head.registration);
    return CIS_USABLE;
}

static bool ticket_has_fabric_handle(const cis_key_body_t *key)
{
    return (key->handle_types & CIS_HANDLE_FABRIC) && (key->chunk_count == 1);
}

/* Without the lock. */
static cis_reason_t feed_refill(cis_feed_t *feed)
{
    const cis_key_body_t *key = &feed->lease->mapping->import->key;
    cis_message_t request     = cis_message_make(CIS_MESSAGE_OPEN, 0);
    cis_packet_t *packet      = &feed->parcel.packet;
    cis_reason_t reason       = CIS_USABLE;

    cis_parcel_close_fds(&feed->parcel);
    request.handle_type = feed->super.handle_type;
    request.first       = feed->fetched;
    request.count = ucs_min(key->chunk_count - feed->fetched, CIS_MAX_HANDLES);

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
        reason = ask(feed->lease, request, &feed->parcel);
        cis_unlock();
    }

    feed->fetched += request.count;
    feed->taken = 0;
    return reason;
}

/* Without the lock. */
static bool feed_next(cis_source_t *source, const cis_handle_t **handle,
                      int *fd)
{
    cis_feed_t *feed     = ucs_container_of(source, cis_feed_t, super);
    cis_parcel_t *parcel = &feed->parcel;

    if (feed->taken == parcel->packet.head.count) {
        feed->failure = feed_refill(feed);
        if (feed->failure != CIS_USABLE) {
            return false;
        }
    }

    *handle = &parcel->packet.handles[feed->taken];
    *fd     = (parcel->fd_count > 0) ? parcel->fds[feed->taken] : -1;
    ++feed->taken;
    return true;
}

static CUresult open_once(const cis_lease_t *lease, cis_view_t *view,
                          cis_reason_t *reason)
{
    const cis_import_t *import = lease->mapping->import;
    const cis_key_body_t *key  = &import->key;
    /* A descriptor needs no IMEX channel, so it is the safer choice. */
    bool by_fd = import->has_channel && (key->handle_types & CIS_HANDLE_FD);
    cis_feed_t feed = {
        .super = {.ticket      = &key->ticket,
                  .serial      = key->serial,
                  .size        = key->size,
                  .handle_type = by_fd ? CIS_HANDLE_FD : CIS_HANDLE_FABRIC,
                  .next        = feed_next},
        .lease = lease};
    CUresult result;

    cis_unlock();
    result =
        cis_view_open(key->kind, &feed.super, lease->mapping->place.ctx, view);
    cis_parcel_close_fds(&feed.parcel);
    cis_lock();

    if (feed.failure != CIS_USABLE) {
        *reason = feed.failure;
    } else if ((result == CUDA_ERROR_NOT_PERMITTED) && !by_fd &&
               (key->kind != CIS_KIND_LEGACY)) {
        *reason = CIS_REASON_NO_FABRIC;
    } else {
        *reason = cis_driver_import_reason(result);
    }

    return result;
}

/* Returns whether anything has been closed since the count was closes. */
static bool clear_the_way(const cis_key_body_t *key, CUresult result,
                          uint64_t closes)
{
    double deadline = cis_now() + cis_process.settings.peer_timeout;

    if (result == CUDA_ERROR_ALREADY_MAPPED) {
        cis_revoke_superseded(key);
    }

    cis_cache_flush(deadline);
    if (cis_stats[CIS_STAT_CLOSES] == closes) {
        cis_cache_evict_all();
        cis_cache_flush(deadline);
    }

    return cis_stats[CIS_STAT_CLOSES] != closes;
}

/* On each device, only one context may open the IPC handles of an exporter.
 * Moves the mapping to the context that does, if that is another. */
static bool join_rival(cis_mapping_t *mapping)
{
    const cis_key_body_t *key = &mapping->import->key;
    cis_ctx_t *old            = mapping->place.ctx;
    cis_import_t *import;
    cis_mapping_t *other;

    ucs_list_for_each (import, &cis_cache.all_imports, link) {
        ucs_list_for_each (other, &import->mappings, link) {
            if ((other->state == CIS_MAPPING_OPEN) &&
                (other->place.ctx != old) &&
                (other->place.device == old->device) &&
                !cis_ctx_is_dead(other->place.ctx) &&
                (import->key.kind == CIS_KIND_LEGACY) &&
                cis_id_equal(&import->key.process, &key->process)) {
                mapping->place.ctx = cis_ctx_get(other->place.ctx);
                cis_unlock();
                cis_ctx_put(old);
                cis_lock();
                return true;
            }
        }
    }

    return false;
}

static cis_reason_t open_view(cis_lease_t *lease, cis_view_t *view)
{
    const cis_key_body_t *key = &lease->mapping->import->key;
    cis_reason_t reason;

    cis_cache_make_room(key->size);
    cis_cache_close_evicted();

    for (int tries = 1;; ++tries) {
        uint64_t closes = cis_stats[CIS_STAT_CLOSES];
        CUresult result = open_once(lease, view, &reason);
        bool is_crowded = (result == CUDA_ERROR_OUT_OF_MEMORY) ||
                          (result == CUDA_ERROR_TOO_MANY_PEERS) ||
                          (result == CUDA_ERROR_ALREADY_MAPPED);

        if (result == CUDA_SUCCESS) {
            return CIS_USABLE;
        }

        if (cis_lease_is_retired(lease)) {
            return CIS_REASON_STALE_KEY; /* No wonder that it failed. */
        }

        if ((tries == CIS_OPEN_TRIES) ||
            !(is_crowded ? clear_the_way(key, result, closes)
                         : ((key->kind == CIS_KIND_LEGACY) &&
                            join_rival(lease->mapping)))) {
            return reason;
        }
    }
}

static cis_reason_t begin_mapping(const cis_key_t *key, cis_ctx_t *ctx,
                                  cis_lease_t **lease_p)
{
    const cis_key_body_t *body = &key->body;
    bool is_remote             = body->node != cis_process.node;
    cis_peer_t *peer;
    cis_reason_t reason = cis_peer_for(body, &peer);

    if (reason != CIS_USABLE) {
        return reason;
    }

    if ((peer == NULL) && !ticket_has_fabric_handle(body) &&
        (is_remote || cis_kind_needs_handles(body->kind))) {
        return is_remote ? CIS_REASON_NO_FABRIC : CIS_REASON_PEER_UNREACHABLE;
    }

    *lease_p = cis_reaper_start() ? cis_mapping_begin(key, peer, ctx) : NULL;
    return (*lease_p != NULL) ? CIS_USABLE : CIS_REASON_OUT_OF_MEMORY;
}

static cis_mapping_t *mapping_on(cis_import_t *import, int device)
{
    cis_mapping_t *mapping;

    ucs_list_for_each (mapping, &import->mappings, link) {
        if ((mapping->state <= CIS_MAPPING_OPEN) &&
            (mapping->place.device == device) &&
            !cis_ctx_is_dead(mapping->place.ctx)) {
            return mapping;
        }
    }

    return NULL;
}

static cis_reason_t take_lease(const cis_key_t *key, cis_ctx_t *ctx,
                               cis_lease_t **lease_p)
{
    while (cis_process.running) {
        cis_import_t *import = cis_import_find(key->body.export_id.word[0]);
        cis_mapping_t *mapping =
            import ? mapping_on(import, ctx->device) : NULL;

        if ((import != NULL) &&
            (memcmp(&import->key, &key->body, sizeof(key->body)) != 0)) {
            return CIS_REASON_DAMAGED_KEY;
        }

        if (mapping == NULL) {
            return begin_mapping(key, ctx, lease_p);
        }

        if (mapping->state == CIS_MAPPING_OPEN) {
            *lease_p = cis_lease_create(mapping, &key->tail);
            return (*lease_p != NULL) ? CIS_USABLE : CIS_REASON_OUT_OF_MEMORY;
        }

        cis_wait(INFINITY); /* No longer than opening it ourselves would be. */
    }

    return CIS_REASON_NO_CONTEXT;
}

static cis_reason_t make_usable(cis_lease_t *lease)
{
    cis_reason_t reason = CIS_USABLE;
    cis_view_t view;

    if (lease->mapping->state == CIS_MAPPING_OPENING) {
        reason = confirm(lease);
        if (reason == CIS_USABLE) {
            reason = open_view(lease, &view);
        }

        cis_mapping_finish(lease, (reason == CIS_USABLE) ? &view : NULL);
    } else {
        if (!cis_import_trusts(lease->mapping->import, lease->registration)) {
            reason = confirm(lease);
        }

        cis_stats[CIS_STAT_CACHE_HITS] += reason == CIS_USABLE;
    }

    return ((reason == CIS_USABLE) && cis_lease_is_retired(lease))
               ? CIS_REASON_STALE_KEY
               : reason;
}

static void hand_over(cis_lease_t *lease, cis_lease_t *owner)
{
    if (owner == NULL) {
        ++cis_stats[CIS_STAT_KEYS];
        return;
    }

    /* Second in the chain, so that dead leases end up behind live ones. */
    atomic_store_explicit(&lease->next, owner->next, memory_order_relaxed);
    atomic_store_explicit(&owner->next, lease, memory_order_release);
}

cis_reason_t cis_attach(const cis_key_t *key, cis_ctx_t *ctx,
                        cis_lease_t *owner, cis_lease_t **lease_p)
{
    cis_reason_t reason;

    cis_lock();
    ++cis_process.attaching;
    cis_revoke_dead_contexts();

    reason = cis_id_equal(&key->body.process, &cis_process.id)
                 ? CIS_REASON_OWN_PROCESS
                 : take_lease(key, ctx, lease_p);
    if (reason == CIS_USABLE) {
        reason = make_usable(*lease_p);
        if (reason == CIS_USABLE) {
            hand_over(*lease_p, owner);
        } else {
            cis_lease_end(*lease_p);
        }
    }

    if ((--cis_process.attaching == 0) && !cis_process.running) {
        cis_wake_waiters();
    }

    cis_cache_unlock();
    return reason;
}
