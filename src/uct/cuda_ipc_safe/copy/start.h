/* SPDX-License-Identifier: BSD-3-Clause
 * Starting a post: a chain of operations, which start all or not at all, unless
 * they are relayed. Call these with the iface's mutex held.
 */

#ifndef CIS_START_H
#define CIS_START_H

#include "queue.h"

/* The rkey's mapping of address, pinned, if a copy in ctx can use it. */
static inline cis_mapping_t *cis_pin_in(cis_rkey_t *rkey, uint64_t address,
                                        const cis_ctx_t *ctx)
{
    cis_mapping_t *pin = cis_rkey_pin(rkey, address, ctx->device);

    if ((pin != NULL) && (pin->ctx != ctx) && (pin->ctx != NULL)) {
        cis_mapping_unpin(pin);
        return NULL;
    }

    return pin;
}

/* Checks the local buffers, splits the operations where their mappings end, and
 * pins those. Unless it answers UCS_OK, nothing is left pinned. UCS_INPROGRESS
 * means that the post has to wait for news, or is to be relayed. */
ucs_status_t cis_post_pin(cis_op_t *post, cis_scope_t *scope);

/* Puts the operations of a pinned post in batches. It takes them all; a failure
 * from here on goes to their completion. */
void cis_post_start(cis_op_t *post, cis_scope_t *scope);

#endif
