/* SPDX-License-Identifier: BSD-3-Clause
 * Finishing batches: unpinning, and deciding each operation's outcome. Call
 * these with the iface's mutex held.
 */
#ifndef CIS_FINISH_H
#define CIS_FINISH_H

#include "queue.h"

/* Finishes batches that have ended, up to limit of them and not as far as stop,
 * which may be NULL. Returns how many. */
unsigned cis_peer_queue_finish(cis_peer_queue_t *queue, cis_scope_t *scope,
                               unsigned limit, const cis_batch_t *stop);

/* For an operation that is in no batch, and has no pin. */
void cis_op_finish_unstarted(cis_op_t *op, ucs_status_t status);

/* Fails the endpoint's submitted operations without unpinning them. */
void cis_ep_queue_abandon(cis_ep_queue_t *ep);

/* Forgets the batches, from which all operations have been abandoned. */
void cis_peer_queue_discard(cis_peer_queue_t *queue);

#endif
