/* SPDX-License-Identifier: BSD-3-Clause
 * Starting batches. Call these with the iface's mutex held.
 */
#ifndef CIS_SUBMIT_H
#define CIS_SUBMIT_H

#include "queue.h"

/* There must be no open batch. */
bool cis_peer_queue_open_batch(cis_peer_queue_t *queue, cis_ctx_t *ctx,
                               cis_scope_t *scope);

/* Fails and unpins the open batch's operations whose keys have been revoked. */
void cis_peer_queue_drop_revoked(cis_peer_queue_t *queue);

/* Submits the open batch. A failure goes to its completions. */
void cis_peer_queue_submit(cis_peer_queue_t *queue, cis_scope_t *scope);

/* The same in a scope of its own, if there is an open batch. */
void cis_peer_queue_submit_now(cis_peer_queue_t *queue);

#endif
