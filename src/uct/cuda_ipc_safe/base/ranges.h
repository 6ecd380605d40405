/* SPDX-License-Identifier: BSD-3-Clause
 * A set of address ranges that may overlap, searchable by overlap.
 *
 * UCX's page table takes no overlapping ranges, and aborts when it runs out of
 * memory. Ranges are embedded in their owners, and each call takes logarithmic
 * time. The caller provides the locking. A zeroed set is empty.
 */
#ifndef CIS_RANGES_H
#define CIS_RANGES_H

#include <stdint.h>

typedef struct cis_range {
    uint64_t start;
    uint64_t end;
    uint64_t reach; /* The highest end in this subtree. */
    struct cis_range *child[2];
} cis_range_t;

typedef struct {
    cis_range_t *root;
} cis_ranges_t;

void cis_ranges_add(cis_ranges_t *set, cis_range_t *range, uint64_t start,
                    uint64_t end);
void cis_ranges_remove(cis_ranges_t *set, cis_range_t *range);

/* The next range after previous, or the first if that is NULL, that overlaps
 * start to end. NULL if there is none. */
cis_range_t *cis_ranges_next(const cis_ranges_t *set, uint64_t start,
                             uint64_t end, const cis_range_t *previous);

/* The body may remove range, and must leave the set alone otherwise. */
#define cis_ranges_for_each(range, set, start, end)                            \
    for (cis_range_t * (range) = cis_ranges_next(set, start, end, NULL),       \
                       *next_;                                                 \
         ((range) != NULL) &&                                                  \
         (next_ = cis_ranges_next(set, start, end, range), 1);                 \
         (range) = next_)

#endif
