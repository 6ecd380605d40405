/* SPDX-License-Identifier: BSD-3-Clause
 * One thing to measure, as the command line describes it.
 *
 * Each rank holds `pieces` pieces of `size` bytes per thread. A round moves the
 * next `window` of them, starting over after the last, and waits for all. Put
 * moves them from rank 0 to rank 1; get and tag move them the other way.
 */
#ifndef CIS_MEASURE_WORKLOAD_H
#define CIS_MEASURE_WORKLOAD_H

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    CIS_OP_PUT,
    CIS_OP_GET,
    CIS_OP_TAG,        /* Receives are posted ahead */
    CIS_OP_UNEXPECTED, /* Tag messages that arrive before their receives */
    CIS_OP_KEYS        /* Pack, unpack and release; nothing moves */
} cis_op_t;

typedef struct {
    cis_op_t op;
    size_t size;
    size_t window;
    size_t pieces;
    size_t allocations; /* That rank 1 spreads its pieces over */
    size_t owned_bytes; /* The least size of each of those */
    size_t threads;
    size_t random;      /* Not 0: pieces lie in random order, not ascending */
    size_t fresh;       /* Not 0: only the first round is warm-up */
    size_t empty_polls; /* Progress calls per round before any copy ends */
    size_t list;        /* Not 0: host_work puts a round as one list */
    size_t chunked;     /* Not 0: host_work's key is over two VMM chunks */
    size_t turns;   /* Not 0: host_work sends a round per turn, and copies end
                       every so many */
    size_t compute; /* Not 0: for so many milliseconds after posting, rank 0
                       calls nothing. Only the wait after that is timed, and a
                       round counts as one operation */
    size_t rounds;  /* At least */
    size_t milliseconds; /* At least, judging by the warm-up */
} cis_workload_t;

/* Parses "put,size=8,window=64". Fields that are left out are 1 or off. */
cis_workload_t cis_workload_parse(const char *text);

static inline bool cis_workload_is_tag(const cis_workload_t *workload)
{
    return workload->op == CIS_OP_TAG || workload->op == CIS_OP_UNEXPECTED;
}

/* Rounds that move every piece at least once. */
static inline size_t cis_workload_lap(const cis_workload_t *workload)
{
    return (workload->pieces + workload->window - 1) / workload->window;
}

static inline size_t cis_workload_piece(const cis_workload_t *workload,
                                        size_t round, size_t index)
{
    return (round * workload->window + index) % workload->pieces;
}

#endif
