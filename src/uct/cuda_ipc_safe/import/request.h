/* SPDX-License-Identifier: BSD-3-Clause
 * The importer's end of the channel: one connection to each exporter. Call
 * everything with the lock held.
 */
#ifndef CIS_REQUEST_H
#define CIS_REQUEST_H

#include "mapping.h"

/* Connects to a key's exporter, if there can be a channel to it. Whatever the
 * answer, peer->connected says whether there is one. */
cis_reason_t cis_peer_connect(cis_peer_t *peer, const cis_key_t *key);

typedef enum {
    CIS_WAIT_NOT, /* A request for handles follows, and will be waited for. */
    CIS_WAIT_BRIEFLY,
    CIS_WAIT_OR_REFUSE /* A little longer, and a silent owner is a refusal. */
} cis_confirm_t;

/* Subscribes to the binding's export, and asks whether its registration is
 * good. The answer is acted on whenever it comes. */
cis_reason_t cis_peer_confirm_unlocking(cis_binding_t *binding,
                                        cis_confirm_t how);

/* Sends an OPEN for handles, and waits up to PEER_TIMEOUT. On success the
 * caller owns the reply's descriptors, and all that it asked for are there. */
cis_reason_t cis_peer_ask_unlocking(const cis_binding_t *binding,
                                    cis_message_t message,
                                    cis_msg_with_fds_t *reply);

/* The same for a LIST to the key's exporter, which it connects to. */
cis_reason_t cis_peer_list_unlocking(const cis_key_t *key,
                                     cis_message_t message,
                                     cis_msg_with_fds_t *reply);

void cis_peer_hang_up_all(void);

#endif
