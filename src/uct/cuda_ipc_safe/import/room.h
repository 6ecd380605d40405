/* SPDX-License-Identifier: BSD-3-Clause
 * Making room for an open: closing what is in its way, and evicting the thing
 * that ran out. Call everything with the lock held.
 */

#ifndef CIS_ROOM_H
#define CIS_ROOM_H

#include "mapping.h"

/* Revokes the older imports whose addresses the owner has reused for this one,
 * and has them closed. The driver might otherwise hand out their mapping again.
 * It waits for that within *patience, and then answers CIS_NOT_YET. */
cis_reason_t cis_room_clear_way_unlocking(const cis_import_t *import,
                                          double *patience);

/* Evicts idle mappings that may be why the driver gave result for size bytes of
 * the import. own_gpu is the device's. Returns whether there were any. */
bool cis_room_evict(const cis_import_t *import, size_t size, int device,
                    uint32_t own_gpu, CUresult result);

/* Has the peer's idle mappings closed. */
void cis_room_close_idle(const cis_peer_t *peer);

#endif
