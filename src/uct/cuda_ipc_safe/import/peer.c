/* SPDX-License-Identifier: BSD-3-Clause
 * What the importer knows about each exporting process.
 */
#include "peer.h"
#include "channel/page.h"
#include "state.h"

#include <stdlib.h>

/* Seconds between two evictions for one peer's refused keys. */
#define CIS_EVICTION_BACK_OFF 10.0

cis_peer_t *cis_peer_find(const cis_id_t *process)
{
    cis_peer_t *peer =
        cis_table_get(&cis_importer.by_process, process->word[0]);

    return ((peer != NULL) && cis_id_equal(&peer->process, process)) ? peer
                                                                     : NULL;
}

void cis_peer_forget(cis_peer_t *peer)
{
    if (cis_peer_find(&peer->process) == peer) {
        cis_table_remove(&cis_importer.by_process, peer->process.word[0]);
    }

    peer->gone = true;
}

void cis_peers_sweep(bool all)
{
    double now = cis_now();
    cis_peer_t *peer, *next;

    ucs_list_for_each_safe (peer, next, &cis_importer.peers, link) {
        if (!peer->connected && (peer->waiters == 0) &&
            ucs_list_is_empty(&peer->imports) &&
            (all || peer->gone || (now >= peer->back_off_until))) {
            cis_peer_forget(peer);
            cis_page_unmap(peer->page);
            ucs_list_del(&peer->link);
            free(peer);
        }
    }

    if (kh_size(&cis_importer.by_process) == 0) {
        cis_table_clear(&cis_importer.by_process);
    }
}

cis_peer_t *cis_peer_get(const cis_id_t *process)
{
    cis_peer_t *peer = cis_peer_find(process);

    if ((peer != NULL) && !(peer->connected && peer->conn.dropped)) {
        return peer;
    }

    cis_peers_sweep(false);
    peer = calloc(1, sizeof(*peer));
    if ((peer == NULL) ||
        !cis_table_set(&cis_importer.by_process, process->word[0], peer)) {
        free(peer);
        return NULL;
    }

    peer->process = *process;
    ucs_list_head_init(&peer->imports);
    ucs_list_head_init(&peer->pending_acks);
    ucs_list_head_init(&peer->requests);
    ucs_list_add_tail(&cis_importer.peers, &peer->link);
    return peer;
}

static uint64_t bit_of(int device)
{
    return (uint64_t)1 << (device % 64);
}

bool cis_peer_backs_off(const cis_peer_t *peer, int device)
{
    return (peer->back_off_devices & bit_of(device)) &&
           (cis_now() < peer->back_off_until);
}

void cis_peer_back_off(cis_peer_t *peer, int device)
{
    double now = cis_now();

    peer->back_off_devices =
        bit_of(device) |
        ((now < peer->back_off_until) ? peer->back_off_devices : 0);
    peer->back_off_until = now + CIS_EVICTION_BACK_OFF;
}

static uintptr_t ep_count(const cis_id_t *process)
{
    return (uintptr_t)cis_table_get(&cis_importer.ep_counts, process->word[0]);
}

bool cis_peer_add_ep(const cis_id_t *process)
{
    cis_peer_t *peer = cis_peer_find(process);

    if (peer != NULL) {
        peer->abandoned = false;
    }

    return cis_table_set(&cis_importer.ep_counts, process->word[0],
                         (void *)(ep_count(process) + 1));
}

cis_peer_t *cis_peer_remove_ep(const cis_id_t *process)
{
    uintptr_t left   = ep_count(process) - 1;
    cis_peer_t *peer = cis_peer_find(process);

    if (left > 0) {
        cis_table_set(&cis_importer.ep_counts, process->word[0], (void *)left);
        return NULL;
    }

    cis_table_remove(&cis_importer.ep_counts, process->word[0]);
    if (kh_size(&cis_importer.ep_counts) == 0) {
        cis_table_clear(&cis_importer.ep_counts);
    }

    if (peer != NULL) {
        peer->abandoned = true;
    }

    return peer;
}
