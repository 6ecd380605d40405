/* SPDX-License-Identifier: BSD-3-Clause
 * The importer's end of the channel: one connection to each exporter.
 *
 * A connection is freed after a hang-up, so a pointer to one is good only until
 * the lock is released. Call everything with the lock held.
 */
#ifndef CIS_PEER_H
#define CIS_PEER_H

#include "channel/channel.h"

/* Finds or connects to a key's exporter. It yields NULL, and CIS_USABLE, where
 * no channel can be had by design. */
cis_reason_t cis_peer_connect(const cis_key_body_t *key, cis_conn_t **conn_p);

/* Sends an OPEN, and waits a bounded time. On success the caller owns the
 * reply's descriptors, and all that it asked for are there. */
cis_reason_t cis_peer_ask_unlocking(cis_conn_t *conn, cis_message_t message,
                                    cis_msg_with_fds_t *reply);

void cis_peer_hang_up_all(void);

#endif
