/* SPDX-License-Identifier: BSD-3-Clause
 * Mappings in the order of their device, and then of their owner's addresses.
 * None overlap. The caller provides the locking, and holds the mappings. Zeroed
 * slots are empty.
 */

#ifndef CIS_SLOTS_H
#define CIS_SLOTS_H

#include "mapping.h"

typedef struct {
    cis_mapping_t **at;
    size_t count;
    size_t capacity;
} cis_slots_t;

/* The first on the device that overlaps start to end, or NULL. */
cis_mapping_t *cis_slots_find(const cis_slots_t *slots, int device,
                              uint64_t start, uint64_t end);

/* False if out of memory. */
bool cis_slots_insert(cis_slots_t *slots, cis_mapping_t *mapping);
void cis_slots_remove(cis_slots_t *slots, const cis_mapping_t *mapping);

#endif
