/* SPDX-License-Identifier: BSD-3-Clause
 * The importer's end of the channel: connects to an owner, and acts on its
 * messages, on the service thread. Call everything with the lock held.
 */

#ifndef CIS_LINK_H
#define CIS_LINK_H

#include "peer.h"

/* Gets the peer its words and a link, as far as each can be had.
 * CIS_REASON_STALE_KEY if it is dead; any other reason says why there is no
 * link. */
cis_reason_t cis_link_reach(cis_peer_t *peer, const cis_owner_t *owner);

/* For a mapping that is about to do without a link: warns once, unless one of
 * the two has turned its channel off. */
void cis_link_warn_of_none(const cis_peer_t *peer, const cis_owner_t *owner);

#endif
