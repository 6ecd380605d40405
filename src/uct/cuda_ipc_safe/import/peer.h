/* SPDX-License-Identifier: BSD-3-Clause
 * What the importer knows about each exporting process.
 *
 * A peer lives while it is connected, or has an import or a waiter. Call
 * everything with the lock held, unless a comment says otherwise.
 */
#ifndef CIS_PEER_H
#define CIS_PEER_H

#include "channel/channel.h"

#include <stdatomic.h>

typedef struct cis_peer {
    cis_id_t process;
    ucs_list_link_t imports;
    ucs_list_link_t pending_acks; /* Oldest first. */
    size_t import_count;
    size_t most_imports;
    /* Its last endpoint has closed, so nothing of it is kept idle. */
    bool abandoned;
    /* Until then, its keys cost no other mapping on these devices its place. */
    double back_off_until;
    uint64_t back_off_devices;

    cis_conn_t conn;
    unsigned waiters; /* Threads that need it after a wait. */
    bool connected;
    bool gone;     /* It has hung up, and can no longer be found. */
    bool foreign;  /* It is another user's. */
    bool accepted; /* It has granted us something. */
    bool extended; /* Its keys have CIS_KEY_EXTENDED. */
    bool silent;   /* It has let SHORT_TIMEOUT pass, and said nothing since. */
    double no_requests_until; /* It has let PEER_TIMEOUT pass. */
    unsigned unanswered;      /* Questions about registrations. */
    ucs_list_link_t requests; /* For handles. */

    bool page_asked;
    uint64_t last_notice; /* The sequence of its last REVOKE or INVALIDATE. */
    /* These two may be read without the lock. The page stays once it is set. */
    _Atomic(const cis_page_t *) page;
    _Atomic uint64_t given_up; /* As far as we have acted on the page's. */
    ucs_list_link_t link;
} cis_peer_t;

/* These two need no lock. */

static inline uint64_t cis_peer_given_up(const cis_peer_t *peer)
{
    const cis_page_t *page = peer->page;

    return (page != NULL) ? __atomic_load_n(&page->given_up, __ATOMIC_SEQ_CST)
                          : 0;
}

static inline bool cis_peer_has_news(const cis_peer_t *peer)
{
    return cis_peer_given_up(peer) > peer->given_up;
}

/* NULL if there is none. */
cis_peer_t *cis_peer_find(const cis_id_t *process);

/* Finds or makes one. NULL if out of memory. */
cis_peer_t *cis_peer_get(const cis_id_t *process);

/* Frees the peers that nothing refers to. Unless all is set, those stay that
 * are backing off. */
void cis_peers_sweep(bool all);

/* Its connection has closed. A later key finds a new peer. */
void cis_peer_forget(cis_peer_t *peer);

/* While it backs off, its refused keys evict nothing on that device. */
bool cis_peer_backs_off(const cis_peer_t *peer, int device);
void cis_peer_back_off(cis_peer_t *peer, int device);

/* Counts an endpoint to a process. False if out of memory. */
bool cis_peer_add_ep(const cis_id_t *process);

/* Returns the peer if that was the last endpoint to it. */
cis_peer_t *cis_peer_remove_ep(const cis_id_t *process);

#endif
