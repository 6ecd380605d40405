/* SPDX-License-Identifier: BSD-3-Clause
 * A peer's export as we know it, and the events that take it away from under
 * its rkeys. Call everything with the lock held.
 */
#ifndef CIS_IMPORT_H
#define CIS_IMPORT_H

#include "base/span_key.h"
#include "mapping.h"

/* What we know about one registration's keys to an export. */
typedef enum {
    CIS_TRUST_UNKNOWN,
    CIS_TRUST_ASKED,
    CIS_TRUST_GOOD,
    CIS_TRUST_STALE
} cis_trust_t;

/* The mappings of the export that a key names, or NULL. Compare their key. */
cis_mappings_t *cis_import_find(const cis_key_body_t *key);

/* Follow it with a binding, or else with cis_import_settle. */
cis_mappings_t *cis_import_create(const cis_key_body_t *key, cis_peer_t *peer);

/* Sends the answers that have become due, and frees what is no longer needed,
 * which may be the import itself. */
void cis_import_settle(cis_mappings_t *set);

cis_trust_t cis_import_trust(cis_mappings_t *set, uint64_t registration);

/* False if out of memory. */
bool cis_import_note_asked(cis_mappings_t *set, uint64_t registration);

/* Acts on the exporter's answer about a registration, early or late. */
void cis_import_hear(cis_peer_t *peer, const cis_message_t *reply,
                     uint64_t registration);

/* Why the exporter refused the import. */
cis_reason_t cis_import_refusal(cis_mappings_t *set);

/* Acts on a REVOKE or INVALIDATE, and answers it now or when it has taken
 * effect. False if it cannot, and the caller must hang up. */
bool cis_import_obey(cis_peer_t *peer, const cis_message_t *message);

/* Acts on all that the peer, which may be NULL, has stopped waiting for. */
void cis_imports_catch_up_unlocking(cis_peer_t *peer);

/* Copies the key of the first chunk between start and end that we have, that
 * was there when the span was packed, and whose end we would have heard of. */
bool cis_import_next_chunk_unlocking(const cis_span_key_t *span, uint64_t start,
                                     uint64_t end, cis_key_body_t *chunk);

/* The peer has hung up. */
void cis_imports_orphan(cis_peer_t *peer);

/* Revokes the exporter's older imports whose addresses this key has reused. */
void cis_imports_supersede(const cis_key_body_t *key);

/* Hurries the closes of what lies at the key's addresses and is of no more use.
 * Returns what is still in the way. */
cis_obstacle_t cis_imports_clear_way(const cis_key_body_t *key);

/* A context other than ctx, on its device, that has opened an IPC handle of
 * the peer; or NULL. */
cis_ctx_t *cis_imports_other_ctx(cis_peer_t *peer, cis_ctx_t *ctx);

/* Whether an rkey holds one of the peer's mappings on the device. */
bool cis_imports_in_use(cis_peer_t *peer, int device);

/* Has the peer's idle mappings on the device closed, and says if it has any. */
bool cis_imports_drop_idle(cis_peer_t *peer, int device, bool is_eviction);

/* Evicts the idle mappings at the key's addresses that have no channel. */
bool cis_imports_evict_unwatched(const cis_key_body_t *key, int device);

/* Retires the mappings of contexts that were found dead since the last call. */
void cis_imports_retire_dead(void);

/* Closes every mapping that no copy has pinned. Rkeys stay safe to release. */
void cis_imports_end_unlocking(void);

#endif
