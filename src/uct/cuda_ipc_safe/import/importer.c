/* SPDX-License-Identifier: BSD-3-Clause
 * The importer, as UCT's calls on keys and endpoints see it.
 */

#include "importer.h"

#include "base/process.h"
#include "base/stats.h"
#include "base/status.h"
#include "cuda/ctx_list.h"
#include "cuda/device.h"
#include "fetch.h"
#include "resolve.h"
#include "view.h"

#include <math.h>

static atomic_bool has_met_a_pool;

void cis_importer_close_due(void)
{
    if (!cis_is_forked()) {
        cis_lock();
        while (cis_mappings_close_next_unlocking(CIS_BY_APPLICATION)) {
        }

        cis_unlock();
    }
}

static cis_reason_t unpack(const cis_key_t *key, int device,
                           cis_rkey_t **rkey_p)
{
    cis_reason_t reason;
    cis_ctx_t *ctx;

    ctx = cis_ctx_pick(device, NULL);
    if ((ctx == NULL) && (device != CIS_ANY_DEVICE)) {
        ctx = cis_ctx_pick(CIS_ANY_DEVICE, NULL); /* It was only a hint. */
    }

    if (ctx == NULL) {
        return CIS_REASON_NO_CONTEXT;
    }

    /* The key's memory may lie where a dead list's did. */
    reason = cis_resolve_unpack(key, ctx, rkey_p);
    if ((reason == CIS_REASON_OPEN_REFUSED) && cis_views_collect()) {
        reason = cis_resolve_unpack(key, ctx, rkey_p);
    }

    cis_ctx_put(ctx);
    return reason;
}

/* A process in which all keys fall back is the one that users ask about. */
static void start_status(void)
{
    cis_lock();
    if (!cis_is_forked() && cis_process.running &&
        cis_process.settings.channel) {
        cis_channel_start();
    }

    cis_unlock();
}

ucs_status_t cis_importer_unpack(const void *packed,
                                 ucs_sys_device_t local_device,
                                 uct_rkey_t *rkey_p)
{
    cis_reason_t reason = CIS_REASON_NO_CONTEXT;
    cis_rkey_t *rkey    = NULL;
    cis_key_t key;

    /* UCX lets a process unpack without ever having opened a domain. */
    if (cis_driver_is_loaded() && !cis_is_forked()) {
        reason = cis_key_parse(packed, &key);
        if (reason == CIS_USABLE) {
            reason = unpack(&key, cis_device_of(local_device), &rkey);
        }

        if ((reason != CIS_USABLE) && (reason != CIS_REASON_DAMAGED_KEY) &&
            (reason != CIS_REASON_NEWER_KEY)) {
            cis_status_note_fallback(&key.owner.process, reason);
        }
    }

    cis_importer_progress();
    if (reason != CIS_USABLE) {
        start_status();
        cis_stats_count_fallback(reason);
        return UCS_ERR_UNREACHABLE;
    }

    if ((key.region.kind == CIS_KIND_POOL) && !has_met_a_pool) {
        has_met_a_pool = true;
    }

    *rkey_p = (uintptr_t)rkey;
    return UCS_OK;
}

bool cis_importer_has_met_a_pool(void)
{
    return has_met_a_pool;
}

void cis_importer_release(uct_rkey_t handle)
{
    cis_rkey_t *rkey = cis_rkey_of(handle);
    bool is_abandoned;

    if ((rkey == NULL) || cis_is_forked()) {
        return;
    }

    if (rkey->had_view) {
        cis_views_end_key(rkey);
    }

    cis_lock();
    --cis_stats[CIS_STAT_KEYS];
    is_abandoned = rkey->peer->abandoned;
    cis_rkey_put(rkey);
    if (is_abandoned) {
        cis_mappings_await_closes_unlocking(cis_process.settings.short_timeout);
    }

    cis_unlock();
    cis_importer_progress();
}

int cis_importer_compare(uct_rkey_t left, uct_rkey_t right)
{
    const cis_rkey_t *rkeys[] = {cis_rkey_of(left), cis_rkey_of(right)};
    uint64_t grants[2][5];

    if ((rkeys[0] == NULL) || (rkeys[1] == NULL)) {
        return (rkeys[0] != NULL) - (rkeys[1] != NULL);
    }

    for (int i = 0; i < 2; ++i) {
        const cis_key_t *key = &rkeys[i]->key;

        /* A VMM key follows its memory, whichever chunk came first. */
        grants[i][0] = key->owner.process.word[0];
        grants[i][1] = (key->region.kind == CIS_KIND_VMM) ? 0 : key->region.id;
        grants[i][2] = key->registration;
        grants[i][3] = rkeys[i]->base;
        grants[i][4] = rkeys[i]->size;
    }

    return memcmp(grants[0], grants[1], sizeof(*grants));
}

cis_peer_t *cis_importer_add_ep(const cis_id_t *process)
{
    cis_peer_t *peer;

    cis_lock();
    peer = cis_peer_get(process);
    if (peer != NULL) {
        ++peer->ep_count;
        peer->abandoned = false;
    }

    cis_unlock();
    return peer;
}

void cis_importer_remove_ep(cis_peer_t *peer)
{
    cis_lock();
    peer->abandoned = --peer->ep_count == 0;
    if (peer->abandoned && (peer->mappings.root != NULL)) {
        cis_ranges_for_each (range, &peer->mappings, 0, UINT64_MAX) {
            if (cis_mapping_at(range)->state == CIS_MAPPING_IDLE) {
                cis_mapping_close_now(cis_mapping_at(range));
            }
        }

        /* UCP destroys the endpoints of a dead peer, and without a channel that
         * is all we learn of it. Keys that are still held can open again. */
        cis_mappings_revoke(peer, false, false);
        cis_mappings_hurry_all();
        cis_mappings_await_closes_unlocking(cis_process.settings.short_timeout);
    }

    cis_peer_put(peer);
    cis_unlock();
}

void cis_importer_stop(void)
{
    cis_peer_t *peer;

    cis_lock();
    cis_fetch_await_callers_unlocking();
    cis_rkeys_free_spares();
    cis_unlock();
    cis_views_end(NULL);

    cis_lock();
    ucs_list_for_each (peer, &cis_peers, link_in_all) {
        cis_mappings_revoke(peer, true, true);
        cis_mappings_revoke(peer, false, true);
    }

    cis_mappings_hurry_all();
    cis_mappings_await_closes_unlocking(INFINITY);
    cis_unlock();
}
