/* SPDX-License-Identifier: BSD-3-Clause
 * Finishing batches. Threading is as in queue.h.
 */
#ifndef CIS_PROGRESS_H
#define CIS_PROGRESS_H

#include "queue.h"

/* These follow the UCT calls of the same names. */
ucs_status_t cis_iface_queue_event_fd(cis_iface_queue_t *parent, int *fd_p);
ucs_status_t cis_iface_queue_arm(cis_iface_queue_t *parent);
unsigned cis_iface_queue_progress(cis_iface_queue_t *parent);

/* Submits, and finishes the batches that have ended. */
void cis_ep_queue_advance(cis_ep_queue_t *queue);

/* Fails the submitted batches without unpinning them. */
void cis_ep_queue_abandon(cis_ep_queue_t *queue);

/* Counts failed operations, and has on_failure called if the key asks. */
void cis_ep_queue_note_failure(cis_ep_queue_t *queue, ucs_status_t status,
                               unsigned op_count, uint32_t key_flags);

#endif
