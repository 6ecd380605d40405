/* SPDX-License-Identifier: BSD-3-Clause
 * Proving the link to another GPU of this node, before the first use.
 *
 * Some PCIe machines report peer access and lose the bytes. So a pattern goes
 * to scratch memory of the owner's and comes back, once for each pair of GPUs
 * that NVLink does not join. A link that cannot be tried is trusted, as stock
 * trusts it. Call it with the lock held.
 */

#ifndef CIS_PROOF_H
#define CIS_PROOF_H

#include "open.h"

/* Of the link from the search's device to its key's GPU: CIS_USABLE,
 * CIS_REASON_BAD_LINK, or CIS_NOT_YET while the owner has not answered. */
cis_reason_t cis_proof_get_unlocking(const cis_search_t *search);

#endif
