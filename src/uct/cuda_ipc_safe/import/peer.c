/* SPDX-License-Identifier: BSD-3-Clause
 * Another process, as the owner of memory that we import.
 */

#include "peer.h"

#include "base/process.h"
#include "base/stats.h"
#include "base/table.h"

#include <stdlib.h>

/* Static, so that a key may be released at any time after the last close. */
UCS_LIST_HEAD(cis_peers);
static cis_table_t by_process;

static uint64_t name_of(const cis_id_t *process)
{
    return cis_mix(process->word[0], process->word[1]);
}

cis_peer_t *cis_peer_hold(cis_peer_t *peer)
{
    ++peer->refs;
    return peer;
}

cis_peer_t *cis_peer_get(const cis_id_t *process)
{
    cis_peer_t *peer = cis_table_get(&by_process, name_of(process));

    if (peer != NULL) {
        return cis_peer_hold(peer);
    }

    peer = calloc(1, sizeof(*peer));
    if ((peer == NULL) || !cis_table_set(&by_process, name_of(process), peer)) {
        free(peer);
        return NULL;
    }

    peer->process = *process;
    ucs_list_head_init(&peer->questions);
    ucs_list_add_tail(&cis_peers, &peer->link_in_all);
    return cis_peer_hold(peer);
}

void cis_peer_put(cis_peer_t *peer)
{
    cis_assert_lock(true);
    if (--peer->refs > 0) {
        return;
    }

    cis_peer_set_link(peer, NULL);
    cis_words_unmap(peer->words);
    cis_table_remove(&by_process, name_of(&peer->process));
    ucs_list_del(&peer->link_in_all);
    free(peer);
    if (ucs_list_is_empty(&cis_peers)) {
        cis_table_clear(&by_process);
    }
}

void cis_peer_set_link(cis_peer_t *peer, cis_link_t *link)
{
    cis_stats[CIS_STAT_PEERS] += (link != NULL) - (peer->link != NULL);
    if (peer->link != NULL) {
        peer->link->peer = NULL;
        cis_conn_drop(&peer->link->conn);
    }

    if (link != NULL) {
        link->peer = peer;
    }

    peer->link        = link;
    peer->silent      = false;
    peer->drain_asked = peer->drain_seen = 0;
}

void cis_peer_send(cis_peer_t *peer, const cis_head_t *message)
{
    if (peer->link != NULL) {
        cis_conn_send(&peer->link->conn, message);
    }
}

void cis_peers_see_drains(void)
{
    cis_peer_t *peer;

    ucs_list_for_each (peer, &cis_peers, link_in_all) {
        peer->drain_seen = peer->drain_asked;
    }
}

void cis_peers_answer_drains(void)
{
    cis_peer_t *peer;

    ucs_list_for_each (peer, &cis_peers, link_in_all) {
        const cis_drain_t drained = {cis_head(CIS_MESSAGE_DRAINED),
                                     peer->drain_seen};

        if (peer->drain_seen != 0) {
            cis_peer_send(peer, &drained.head);
        }

        if (peer->drain_asked == peer->drain_seen) {
            peer->drain_asked = 0;
        }

        peer->drain_seen = 0;
    }
}
