/* SPDX-License-Identifier: BSD-3-Clause
 * VMM reservations, which are shared chunk by chunk: each chunk is an export,
 * and a key is a span of addresses. Call everything with the lock held.
 */
#ifndef CIS_SEGMENT_H
#define CIS_SEGMENT_H

#include "base/span_key.h"
#include "export.h"

/* Exports the chunks under a range of a reservation, for the domain with
 * md_bit. Fills all of the key but its registration, flags and seal. buffer_id
 * is that of the first byte. */
cis_reason_t cis_segment_pack_unlocking(cis_extent_t reservation,
                                        cis_extent_t range, uint64_t buffer_id,
                                        uint64_t md_bit, cis_span_key_t *key);

/* False if there is none by that name. */
bool cis_segment_find(const cis_id_t *id, cis_extent_t *reservation);

/* Lists chunks from *at up to end, as many as the packet holds, and moves *at
 * to where the next list starts. With an md_bit it exports what is there now,
 * and with 0 it names only what is exported already. It clears *md_bit where
 * the key may not follow: in another reservation, or in one of our mirrors. */
cis_reason_t cis_segment_list_unlocking(cis_extent_t reservation, uint64_t *at,
                                        uint64_t end, uint64_t *md_bit,
                                        cis_packet_t *packet);

void cis_segments_free(void);

#endif
