/* SPDX-License-Identifier: BSD-3-Clause
 * One thing to measure, as the command line describes it.
 *
 * Each rank holds `pieces` pieces of `size` bytes per thread. A round moves the
 * next `window` of them, starting over after the last, and waits for all. Put
 * moves them from rank 0 to rank 1; get and tag move them the other way.
 */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    OP_PUT,
    OP_GET,
    OP_TAG,        /* Receives are posted ahead */
    OP_UNEXPECTED, /* Tag messages that arrive before their receives */
    OP_KEYS        /* Pack, unpack and release; nothing moves */
} op_t;

typedef struct {
    op_t op;
    size_t size;
    size_t window;
    size_t pieces;
    size_t allocations; /* That rank 1 spreads its pieces over */
    size_t threads;
    size_t random;       /* Not 0: pieces lie in random order, not ascending */
    size_t fresh;        /* Not 0: only the first round is warm-up */
    size_t empty_polls;  /* Progress calls per round before any copy ends */
    size_t rounds;       /* At least */
    size_t milliseconds; /* At least, judging by the warm-up */
} workload_t;

/* Parses "put,size=8,window=64". Fields that are left out are 1 or off. */
workload_t workload_parse(const char *text);

static inline bool workload_is_tag(const workload_t *workload)
{
    return workload->op == OP_TAG || workload->op == OP_UNEXPECTED;
}

/* Rounds that move every piece at least once. */
static inline size_t workload_lap(const workload_t *workload)
{
    return (workload->pieces + workload->window - 1) / workload->window;
}

static inline size_t workload_piece(const workload_t *workload, size_t round,
                                    size_t index)
{
    return (round * workload->window + index) % workload->pieces;
}

#endif
