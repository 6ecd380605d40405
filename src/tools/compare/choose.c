/* SPDX-License-Identifier: BSD-3-Clause
 * What tune measures, and which mover it takes from the times. */
#include "choose.h"

#include <stdbool.h>

/* How much faster is a clear win, and how much slower is still noise. */
#define CLEARLY 1.2
#define NOISE   0.97

const cis_tune_row_t cis_tune_rows[CIS_TUNE_ROWS] = {
    {"put", 4 << 10, 4},    {"put", 4 << 10, 16},  {"put", 8, 64},
    {"put", 4 << 10, 256},  {"get", 4 << 10, 256}, {"get", 45 << 10, 256},
    {"get", 256 << 10, 64}, {"get", 1 << 20, 64}};

static double speedup(const cis_tune_times_t *times, cis_mover_t mover,
                      cis_mover_t over, int row)
{
    return (times->of[mover][row] > 0)
               ? (times->of[over][row] / times->of[mover][row])
               : 0;
}

/* It would get every run, so it must win on the geometric mean and lose none.
 */
static bool wins_overall(const cis_tune_times_t *times, cis_mover_t mover,
                         cis_mover_t over)
{
    double product = 1;

    for (int row = 0; row < CIS_TUNE_ROWS; ++row) {
        if (speedup(times, mover, over, row) < NOISE) {
            return false;
        }
        product *= speedup(times, mover, over, row) / CLEARLY;
    }
    return product >= 1;
}

cis_choice_t cis_choose(const cis_tune_times_t *times)
{
    cis_choice_t choice = {.copies = CIS_MOVER_BATCH};
    int first = CIS_TUNE_PIVOT - 1, last = CIS_TUNE_PIVOT;

    if (wins_overall(times, CIS_MOVER_LOOP, CIS_MOVER_BATCH)) {
        choice.copies = CIS_MOVER_LOOP;
    }

    /* The kernel must win long runs of small pieces, both put and get. Its
     * range goes on from there for as long as it is the faster. */
    if (speedup(times, CIS_MOVER_KERNEL, choice.copies, first) < CLEARLY ||
        speedup(times, CIS_MOVER_KERNEL, choice.copies, last) < CLEARLY) {
        return choice;
    }

    while (first > 0 &&
           speedup(times, CIS_MOVER_KERNEL, choice.copies, first - 1) > 1) {
        --first;
    }
    while (last + 1 < CIS_TUNE_ROWS &&
           speedup(times, CIS_MOVER_KERNEL, choice.copies, last + 1) > 1) {
        ++last;
    }

    /* A window's first piece goes alone, and no batch is as long as 256. */
    choice.min_pieces = (cis_tune_rows[first].window > 64)
                            ? 128
                            : (cis_tune_rows[first].window - 1);
    choice.max_size   = cis_tune_rows[last].size;
    return choice;
}
