/* SPDX-License-Identifier: BSD-3-Clause
 * The events that take mappings away from under their keys. Call everything
 * with the lock held; the reaper does the closing.
 */
#ifndef CIS_REVOKE_H
#define CIS_REVOKE_H

#include "import/peer.h"

/* Retires the mappings of contexts that were found dead since the last call. */
void cis_revoke_dead_contexts(void);

/* Revokes the exporter's older imports whose addresses this key has reused. */
void cis_revoke_superseded(const cis_key_body_t *key);

/* Acts on a REVOKE or INVALIDATE, and answers it now or when it has taken
 * effect. False if it cannot, and the caller must hang up. */
bool cis_revoke_obey(cis_peer_t *peer, const cis_message_t *notice);

/* Revokes all that came from the peer. */
void cis_revoke_peer(const cis_peer_t *peer);

/* Closes every mapping that no copy has pinned, without the lock meanwhile.
 * Keys stay safe to release. */
void cis_revoke_all(void);

#endif
