/* SPDX-License-Identifier: BSD-3-Clause
 * Proving the link to another GPU of this node, before the first use.
 *
 * Some PCIe machines report peer access and lose the bytes. So a pattern goes
 * to scratch memory of the owner's and comes back, once for each pair of GPUs
 * that NVLink does not join. A link that cannot be tried is trusted, as stock
 * trusts it. Call these with the lock held.
 */
#ifndef CIS_PROOF_H
#define CIS_PROOF_H

#include "question.h"

/* CIS_USABLE, CIS_REASON_BAD_LINK, or CIS_NOT_YET if it has yet to be tried. */
cis_reason_t cis_proof_recall_unlocking(int device, uint32_t gpu);

/* Tries it from ctx's device, with the answer to a CIS_ASK_SCRATCH about the
 * key's GPU. The caller has taken that, and ends it. */
cis_reason_t cis_proof_make_unlocking(const cis_key_t *key,
                                      cis_question_t *answer, cis_ctx_t *ctx,
                                      double *patience);

#endif
