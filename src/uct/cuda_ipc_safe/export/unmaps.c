/* SPDX-License-Identifier: BSD-3-Clause
 * The calls to cuMemUnmap that may still be in the driver.
 */

#include "unmaps.h"

#include <string.h>

/* A thread that has ended leaves its last one, so the oldest must make room. */
#define CIS_MOST_UNMAPS 256

static uint64_t dropped;
static unsigned count;
static struct {
    pthread_t thread;
    uint64_t start, end;
} unmaps[CIS_MOST_UNMAPS];

static void drop(unsigned i)
{
    memmove(&unmaps[i], &unmaps[i + 1], (--count - i) * sizeof(*unmaps));
    ++dropped;
}

uint64_t cis_unmaps_ended(void)
{
    return dropped;
}

/* Returns count if none overlaps the range. */
static unsigned index_of(uint64_t start, uint64_t end)
{
    unsigned i = 0;

    while ((i < count) &&
           ((start >= unmaps[i].end) || (end <= unmaps[i].start))) {
        ++i;
    }

    return i;
}

void cis_unmaps_add(uint64_t start, uint64_t end)
{
    unsigned i = 0;

    while ((i < count) && !pthread_equal(unmaps[i].thread, pthread_self())) {
        ++i;
    }

    if ((i < count) || (count == CIS_MOST_UNMAPS)) {
        drop(i % count);
    }

    unmaps[count].thread = pthread_self();
    unmaps[count].start  = start;
    unmaps[count++].end  = end;
}

void cis_unmaps_forget(uint64_t start, uint64_t end)
{
    for (unsigned i; (i = index_of(start, end)) < count;) {
        drop(i);
    }
}

const pthread_t *cis_unmaps_find(uint64_t start, uint64_t end)
{
    unsigned i = index_of(start, end);

    return (i < count) ? &unmaps[i].thread : NULL;
}
