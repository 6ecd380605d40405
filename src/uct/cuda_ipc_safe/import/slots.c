/* SPDX-License-Identifier: BSD-3-Clause
 * Mappings in order.
 */

#include "slots.h"

#include <stdlib.h>

/* The first on the device that ends after address, or where that would be. */
static size_t index_after(const cis_slots_t *slots, int device,
                          uint64_t address)
{
    size_t low = 0, high = slots->count;

    while (low < high) {
        size_t middle             = (low + high) / 2;
        const cis_mapping_t *slot = slots->at[middle];

        if ((slot->device < device) ||
            ((slot->device == device) &&
             (cis_region_end(&slot->region) <= address))) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }

    return low;
}

cis_mapping_t *cis_slots_find(const cis_slots_t *slots, int device,
                              uint64_t start, uint64_t end)
{
    size_t index = index_after(slots, device, start);

    return ((start < end) && (index < slots->count) &&
            (slots->at[index]->device == device) &&
            (slots->at[index]->region.base < end))
               ? slots->at[index]
               : NULL;
}

bool cis_slots_insert(cis_slots_t *slots, cis_mapping_t *mapping)
{
    size_t index = index_after(slots, mapping->device, mapping->region.base);

    if (slots->count == slots->capacity) {
        size_t capacity    = (2 * slots->capacity) + 4;
        cis_mapping_t **at = (cis_mapping_t **)realloc((void *)slots->at,
                                                       capacity * sizeof(*at));

        if (at == NULL) {
            return false;
        }

        slots->at       = at;
        slots->capacity = capacity;
    }

    memmove((void *)&slots->at[index + 1], (void *)&slots->at[index],
            (slots->count++ - index) * sizeof(*slots->at));
    slots->at[index] = mapping;
    return true;
}

void cis_slots_remove(cis_slots_t *slots, const cis_mapping_t *mapping)
{
    size_t index = index_after(slots, mapping->device, mapping->region.base);

    memmove((void *)&slots->at[index], (void *)&slots->at[index + 1],
            (--slots->count - index) * sizeof(*slots->at));
}
