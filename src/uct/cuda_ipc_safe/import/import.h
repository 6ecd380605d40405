/* SPDX-License-Identifier: BSD-3-Clause
 * A peer's export as we know it, and the events that take it away from under
 * its rkeys. Call everything with the lock held.
 */
#ifndef CIS_IMPORT_H
#define CIS_IMPORT_H

#include "channel/channel.h"
#include "mapping.h"

/* The mappings of the export that a key names, or NULL. Compare their key. */
cis_mappings_t *cis_import_find(const cis_key_body_t *key);

/* Follow it with a binding, or else with cis_import_settle. conn leads to the
 * exporter, or is NULL. */
cis_mappings_t *cis_import_create(const cis_key_body_t *key, cis_conn_t *conn);

/* Sends the answers that have become due, and frees what is no longer needed,
 * which may be the import itself. */
void cis_import_settle(cis_mappings_t *set);

/* NULL without a channel, or after a hang-up. */
cis_conn_t *cis_import_conn(cis_mappings_t *set);

/* Whether the registration's keys are good without asking the exporter. */
bool cis_import_trusts(cis_mappings_t *set, uint64_t registration);

/* Notes the exporter's word that registration is good, and that none after
 * max_invalidated has been invalidated. */
void cis_import_verify(cis_mappings_t *set, uint64_t registration,
                       uint64_t max_invalidated);

/* A context other than ctx, on its device, that has opened an IPC handle of
 * the key's exporter; or NULL. */
cis_ctx_t *cis_imports_other_ctx(const cis_key_body_t *key, cis_ctx_t *ctx);

/* Acts on a REVOKE or INVALIDATE, and answers it now or when it has taken
 * effect. False if it cannot, and the caller must hang up. */
bool cis_import_obey(cis_conn_t *conn, const cis_message_t *message);

void cis_imports_orphan(const cis_conn_t *conn);

/* Revokes the exporter's older imports whose addresses this key has reused. */
void cis_imports_supersede(const cis_key_body_t *key);

/* Retires the mappings of contexts that were found dead since the last call. */
void cis_imports_retire_dead(void);

/* Closes every mapping that no copy has pinned. Rkeys stay safe to release. */
void cis_imports_end_unlocking(void);

#endif
