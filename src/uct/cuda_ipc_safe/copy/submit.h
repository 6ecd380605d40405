/* SPDX-License-Identifier: BSD-3-Clause
 * Starting batches. Threading is as in queue.h.
 */
#ifndef CIS_SUBMIT_H
#define CIS_SUBMIT_H

#include "queue.h"

/* There must be no open batch. */
bool cis_ep_queue_open_batch(cis_ep_queue_t *queue, cis_ctx_t *ctx,
                             cis_scope_t *scope);

/* Submits the open batch. A failure goes to its completions. */
void cis_ep_queue_submit(cis_ep_queue_t *queue, cis_scope_t *scope);

/* The same in a scope of its own, if there is an open batch. */
void cis_ep_queue_submit_now(cis_ep_queue_t *queue);

#endif
