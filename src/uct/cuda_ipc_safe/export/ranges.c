/* SPDX-License-Identifier: BSD-3-Clause
 * A set of address ranges that may overlap, searchable by overlap.
 */
#include "ranges.h"

#include <stdlib.h>
#include <string.h>

/* The number of ranges that start below address. */
static size_t count_below(const cis_ranges_t *set, uint64_t address)
{
    size_t low = 0, high = set->count;

    while (low < high) {
        size_t middle = low + ((high - low) / 2);

        if (set->ranges[middle].start < address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }

    return low;
}

static void update_reach(cis_ranges_t *set, size_t from)
{
    uint64_t reach = (from > 0) ? set->ranges[from - 1].reach : 0;

    for (size_t i = from; i < set->count; ++i) {
        cis_range_t *range = &set->ranges[i];

        reach = (range->end > reach) ? range->end : reach;
        if ((i > from) && (range->reach == reach)) {
            return; /* The rest follows from this one, as it did before. */
        }

        range->reach = reach;
    }
}

bool cis_ranges_add(cis_ranges_t *set, uint64_t start, uint64_t end, void *item)
{
    size_t at = count_below(set, start);

    if (set->count == set->capacity) {
        size_t capacity    = (2 * set->capacity) + 16;
        cis_range_t *grown = realloc(set->ranges, capacity * sizeof(*grown));

        if (grown == NULL) {
            return false;
        }

        set->ranges   = grown;
        set->capacity = capacity;
    }

    memmove(&set->ranges[at + 1], &set->ranges[at],
            (set->count++ - at) * sizeof(*set->ranges));
    set->ranges[at] = (cis_range_t){.start = start, .end = end, .item = item};
    update_reach(set, at);
    return true;
}

void cis_ranges_remove(cis_ranges_t *set, uint64_t start, const void *item)
{
    size_t at = count_below(set, start);

    while (set->ranges[at].item != item) {
        ++at;
    }

    memmove(&set->ranges[at], &set->ranges[at + 1],
            (--set->count - at) * sizeof(*set->ranges));
    update_reach(set, at);
}

void cis_ranges_visit(cis_ranges_t *set, uint64_t start, uint64_t end,
                      void (*visit)(void *item, void *arg), void *arg)
{
    /* Downwards, so that a removal moves only what has been visited. */
    for (size_t i = count_below(set, end);
         (i > 0) && (set->ranges[i - 1].reach > start); --i) {
        if (set->ranges[i - 1].end > start) {
            visit(set->ranges[i - 1].item, arg);
        }
    }
}

void cis_ranges_free(cis_ranges_t *set)
{
    free(set->ranges);
    *set = (cis_ranges_t){.count = 0};
}
