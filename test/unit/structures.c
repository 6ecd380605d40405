/* SPDX-License-Identifier: BSD-3-Clause
 * The module's data structures against plain models, on seeded random input.
 */
#include "base/ranges.h"
#include "base/table.h"
#include "copy/gather.h"

#include <stdio.h>
#include <string.h>

#define ITEMS 200

typedef struct {
    cis_range_t range;
    bool present, visited;

} item_t;

static uint64_t below(uint64_t limit)
{
    static uint64_t state = 1;

    state = (state * 6364136223846793005U) + 1442695040888963407U;
    return (state >> 33) % limit;
}

static bool meets_its_run(const cis_gather_t *gather, unsigned first,
                          unsigned copy)
{
    for (unsigned i = first; i < copy; ++i) {
        if ((gather->dst[i] < (gather->dst[copy] + gather->size[copy])) &&
            (gather->dst[copy] < (gather->dst[i] + gather->size[i]))) {
            return true;
        }
    }

    return false;
}

/* Every run ends at an overlap, and nowhere else. */
static bool runs_are_exact(cis_gather_t *gather, uint64_t bytes)
{
    unsigned first = 0;

    cis_gather_cut(gather);
    for (unsigned run = 0; run < gather->cut_count; ++run) {
        unsigned end = gather->cuts[run];

        for (unsigned i = first; i < end; ++i) {
            bytes -= gather->size[i];
            if (meets_its_run(gather, first, i)) {
                return false;
            }
        }

        if ((end < gather->count) && !meets_its_run(gather, first, end)) {
            return false;
        }

        first = end;
    }

    return (first == gather->count) && (bytes == 0);
}

static bool gather_cuts_at_overlaps(void)
{
    static cis_gather_t gather = {.merge = true};
    bool has_merged = false, has_cut = false;

    for (int round = 0; round < 4000; ++round) {
        uint64_t largest = (uint64_t)1 << below(17);
        uint64_t area    = largest << (4 + below(12));
        unsigned copies  = 1 + below(CIS_GATHER_CAPACITY);
        uint64_t target = 1, bytes = 0;

        for (unsigned i = 0; i < copies; ++i) {
            size_t size = 1 + below((below(16) == 0) ? 8 * largest : largest);

            target = (below(4) == 0) ? target : 1 + below(area);
            cis_gather_add(&gather, target, target + area, size, target);
            target += size;
            bytes += size;
        }

        has_merged |= gather.count < copies;
        has_cut |= gather.cut_count > 0;
        if (!runs_are_exact(&gather, bytes)) {
            return false;
        }

        cis_gather_clear(&gather);
    }

    return has_merged && has_cut;
}

static bool ranges_find_what_overlaps(void)
{
    static item_t items[ITEMS];
    cis_ranges_t set = {0};
    bool right       = true;

    for (int round = 0; (round < 5000) && right; ++round) {
        uint64_t start = below(10000), end = start + 1 + below(100);
        item_t *item = &items[below(ITEMS)];
        bool expected[ITEMS];

        if (!item->present) {
            uint64_t from = below(10000);

            cis_ranges_add(&set, &item->range, from,
                           from + 1 + below(below(10) ? 20 : 2000));
            item->present = true;
        }

        for (int i = 0; i < ITEMS; ++i) {
            items[i].visited = false;
            expected[i] = items[i].present && (items[i].range.start < end) &&
                          (start < items[i].range.end);
        }

        /* Removes every other one, as the body may. */
        cis_ranges_for_each (range, &set, start, end) {
            item          = (item_t *)range;
            item->visited = !item->visited;
            if (below(2) == 0) {
                cis_ranges_remove(&set, range);
                item->present = false;
            }
        }

        for (int i = 0; i < ITEMS; ++i) {
            right &= items[i].visited == expected[i];
        }
    }

    return right;
}

static bool table_finds_its_keys(void)
{
    static item_t items[ITEMS];
    cis_table_t table = {0};
    bool right        = true;

    for (int round = 0; (round < 5000) && right; ++round) {
        uint64_t key = below(ITEMS);

        items[key].present = below(2);
        if (items[key].present) {
            right = cis_table_set(&table, key << 32, &items[key]);
        } else {
            cis_table_remove(&table, key << 32);
        }

        for (key = 0; key < ITEMS; ++key) {
            right &= cis_table_get(&table, key << 32) ==
                     (items[key].present ? &items[key] : NULL);
        }
    }

    cis_table_clear(&table);
    return right;
}

static int report(const char *name, bool passed)
{
    printf("%s %s\n", passed ? "ok" : "not ok", name);
    return !passed;
}

#define RUN(test) report(#test, test())

int main(void)
{
    int failed = RUN(gather_cuts_at_overlaps);

    failed += RUN(ranges_find_what_overlaps);

    failed += RUN(table_finds_its_keys);
    return failed;
}
