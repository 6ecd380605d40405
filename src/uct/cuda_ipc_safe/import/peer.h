/* SPDX-License-Identifier: BSD-3-Clause
 * The importer's end of the channel: one connection to each exporter.
 *
 * The channel owns a peer, and frees it after a hang-up, so a pointer to one
 * is good only until the lock is released. Call everything with the lock held.
 */
#ifndef CIS_PEER_H
#define CIS_PEER_H

#include "channel/channel.h"

typedef struct cis_peer {
    cis_conn_t conn;
    cis_id_t process;
    bool accepted;       /* It has granted us something. */
    double silent_until; /* Not asked before then, having timed out. */
    ucs_list_link_t requests;
    ucs_list_link_t link;
} cis_peer_t;

/* Finds or connects to a key's exporter. It yields NULL, and CIS_USABLE, where
 * no channel can be had by design. */
cis_reason_t cis_peer_for(const cis_key_body_t *key, cis_peer_t **peer_p);

/* Sends an OPEN, and waits a bounded time without the lock. On success the
 * caller owns the reply's descriptors, and all that it asked for are there. */
cis_reason_t cis_peer_ask(cis_peer_t *peer, cis_message_t message,
                          cis_parcel_t *reply);

void cis_peer_hang_up_all(void);

#endif
