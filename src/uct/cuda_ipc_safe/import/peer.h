/* SPDX-License-Identifier: BSD-3-Clause
 * Another process, as the owner of memory that we import.
 *
 * Endpoints, rkeys, mappings and questions each hold a reference. With the last
 * one go the connection and the view of its validity words. Each paragraph of
 * the struct names its writer. Call everything with the lock held.
 */

#ifndef CIS_PEER_H
#define CIS_PEER_H

#include "base/ranges.h"
#include "channel/channel.h"
#include "channel/words.h"

/* A connection. It outlives its peer until the service thread has closed it. */
typedef struct {
    cis_conn_t conn;
    struct cis_peer *peer; /* NULL once we have hung up. */
} cis_link_t;

typedef struct cis_peer {
    cis_id_t process;
    unsigned refs;
    cis_link_t *link; /* NULL without a channel. */
    ucs_list_link_t link_in_all;

    /* importer.c */
    unsigned ep_count;
    bool abandoned; /* Its last endpoint has closed, so nothing is kept idle. */

    /* link.c */
    uint64_t node;            /* 0 until it has been reached. */
    const cis_words_t *words; /* Stays once it is set. NULL if out of reach. */
    uint64_t drain_asked; /* Its latest DRAIN, or 0 once that is answered. */
    uint64_t drain_seen;  /* The one that the worker is acting on. */

    /* question.c. A call has stopped waiting for its answer, so later calls do
     * not wait at all until its next message. */
    bool silent;
    ucs_list_link_t questions;

    cis_ranges_t mappings; /* mapping.c, by the peer's addresses. */
} cis_peer_t;

extern ucs_list_link_t cis_peers;

/* Finds or makes one, and returns a reference. NULL if out of memory. */
cis_peer_t *cis_peer_get(const cis_id_t *process);
cis_peer_t *cis_peer_hold(cis_peer_t *peer);
void cis_peer_put(cis_peer_t *peer);

/* link is connected, or NULL to hang up. */
void cis_peer_set_link(cis_peer_t *peer, cis_link_t *link);

/* Does nothing without a link. */
void cis_peer_send(cis_peer_t *peer, const cis_head_t *message);

/* A DRAIN is noted, then seen by the worker before it looks at the queues, and
 * answered when it has found nothing running. */

void cis_peers_see_drains(void);
void cis_peers_answer_drains(void);

#endif
