/* SPDX-License-Identifier: BSD-3-Clause
 * Memory of our own on each GPU, on which importers try their link to it; see
 * import/proof.h.
 *
 * It is allocated at the first request, and stays until its context ends or the
 * last domain closes.
 */
#ifndef CIS_SCRATCH_H
#define CIS_SCRATCH_H

#include "export.h"

/* For the worker, with the lock held. Yields the export as
 * cis_export_get_unlocking does, and the address of CIS_SCRATCH_PLACE bytes in
 * it that nobody else has been given lately. */
cis_reason_t cis_scratch_get_unlocking(uint32_t gpu, uint64_t md_mask,
                                       cis_export_t **export_p,
                                       uint64_t *place_p);

/* Without the lock, once the worker has stopped. */
void cis_scratch_destroy(void);

#endif
