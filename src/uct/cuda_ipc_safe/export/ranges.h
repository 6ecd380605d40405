/* SPDX-License-Identifier: BSD-3-Clause
 * A set of address ranges that may overlap, searchable by overlap.
 *
 * UCX's page table takes no overlapping ranges, and aborts when it runs out of
 * memory. The caller provides the locking. A zeroed set is empty.
 */
#ifndef CIS_RANGES_H
#define CIS_RANGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t start;
    uint64_t end;
    uint64_t reach; /* The highest end up to here, which bounds a search. */
    void *item;
} cis_range_t;

typedef struct {
    cis_range_t *ranges; /* Sorted by start. */
    size_t count;
    size_t capacity;
} cis_ranges_t;

bool cis_ranges_add(cis_ranges_t *set, uint64_t start, uint64_t end,
                    void *item);

/* item was added with this start. */
void cis_ranges_remove(cis_ranges_t *set, uint64_t start, const void *item);

/* Visits each item that overlaps the range. The visitor may remove the item
 * that it was given, and must leave the set alone otherwise. */
void cis_ranges_visit(cis_ranges_t *set, uint64_t start, uint64_t end,
                      void (*visit)(void *item, void *arg), void *arg);

void cis_ranges_free(cis_ranges_t *set);

#endif
