/* SPDX-License-Identifier: BSD-3-Clause
 * A treap, ordered by start. Its depth is logarithmic, so it may recurse.
 */
#include "ranges.h"

#include <stdbool.h>
#include <stddef.h>

/* NOLINTBEGIN(misc-no-recursion) */

static bool is_after(const cis_range_t *a, const cis_range_t *b)
{
    return (a->start != b->start) ? (a->start > b->start)
                                  : ((uintptr_t)a > (uintptr_t)b);
}

/* As good as random, whatever order the ranges come in. */
static uint64_t priority(const cis_range_t *range)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15U;
    uint64_t hash               = (uintptr_t)range * golden_ratio;

    return (hash ^ (hash >> 32)) * golden_ratio;
}

static cis_range_t *updated(cis_range_t *node)
{
    node->reach = node->end;
    for (int side = 0; side < 2; ++side) {
        if ((node->child[side] != NULL) &&
            (node->child[side]->reach > node->reach)) {
            node->reach = node->child[side]->reach;
        }
    }

    return node;
}

static cis_range_t *with(cis_range_t *node, cis_range_t *range)
{
    cis_range_t *below;
    bool side;

    if (node == NULL) {
        return range;
    }

    side  = is_after(range, node);
    below = node->child[side] = with(node->child[side], range);
    if (priority(below) <= priority(node)) {
        return updated(node);
    }

    node->child[side]   = below->child[!side];
    below->child[!side] = updated(node);
    return updated(below);
}

static cis_range_t *joined(cis_range_t *left, cis_range_t *right)
{
    if ((left == NULL) || (right == NULL)) {
        return (left == NULL) ? right : left;
    }

    if (priority(left) > priority(right)) {
        left->child[1] = joined(left->child[1], right);
        return updated(left);
    }

    right->child[0] = joined(left, right->child[0]);
    return updated(right);
}

static cis_range_t *without(cis_range_t *node, const cis_range_t *range)
{
    bool side = is_after(range, node);

    if (node == range) {
        return joined(node->child[0], node->child[1]);
    }

    node->child[side] = without(node->child[side], range);
    return updated(node);
}

static cis_range_t *search(cis_range_t *node, uint64_t start, uint64_t end,
                           const cis_range_t *previous)
{
    for (; (node != NULL) && (node->reach > start); node = node->child[1]) {
        cis_range_t *found;

        if ((previous != NULL) && !is_after(node, previous)) {
            continue;
        }

        found = search(node->child[0], start, end, previous);
        if ((found != NULL) || (node->start >= end)) {
            return found;
        }

        if (node->end > start) {
            return node;
        }
    }

    return NULL;
}

/* NOLINTEND(misc-no-recursion) */

void cis_ranges_add(cis_ranges_t *set, cis_range_t *range, uint64_t start,
                    uint64_t end)
{
    *range    = (cis_range_t){.start = start, .end = end, .reach = end};
    set->root = with(set->root, range);
}

void cis_ranges_remove(cis_ranges_t *set, cis_range_t *range)
{
    set->root = without(set->root, range);
}

cis_range_t *cis_ranges_next(const cis_ranges_t *set, uint64_t start,
                             uint64_t end, const cis_range_t *previous)
{
    return search(set->root, start, end, previous);
}
