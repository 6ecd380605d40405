/* SPDX-License-Identifier: BSD-3-Clause
 * Making room for an open: closing what is in its way, and evicting the thing
 * that ran out. Call these with the lock held.
 */

#ifndef CIS_ROOM_H
#define CIS_ROOM_H

#include "mapping.h"

/* Revokes the older mappings whose addresses the owner has reused for this one,
 * and has them closed. The driver might otherwise hand one of them out again.
 * It waits for that within *patience, and then answers CIS_NOT_YET. */
cis_reason_t cis_room_clear_way_unlocking(const cis_mapping_t *wanted,
                                          double *patience);

/* Evicts idle mappings that may be why the driver gave result for size bytes
 * from wanted on. own_gpu is its device's. Returns whether there were any. */
bool cis_room_evict(const cis_mapping_t *wanted, size_t size, uint32_t own_gpu,
                    CUresult result);

#endif
