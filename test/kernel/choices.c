/* SPDX-License-Identifier: BSD-3-Clause
 * What tune chooses, on made-up times. */

#include "../../src/tools/compare/choose.h"

#include <stdio.h>
#include <stdlib.h>

/* The mover has these times, and all others take 1. */
static const struct {
    const char *name;
    cis_mover_t mover;
    double times[CIS_TUNE_ROWS];
    cis_choice_t wanted;
} cases[] = {
    {"a small win",
     CIS_MOVER_LOOP,
     {.9, .9, .9, .9, .9, .9, .9, .9},
     {CIS_MOVER_BATCH, 0, 0}},
    {"a clear win",
     CIS_MOVER_LOOP,
     {1, .7, .7, .7, .7, .7, .7, 1},
     {CIS_MOVER_LOOP, 0, 0}},
    {"a win with a loss",
     CIS_MOVER_LOOP,
     {.1, .1, .1, .1, .1, .1, .1, 1.1},
     {CIS_MOVER_BATCH, 0, 0}},
    {"a failed loop", CIS_MOVER_LOOP, {0}, {CIS_MOVER_BATCH, 0, 0}},
    {"a failed kernel", CIS_MOVER_KERNEL, {0}, {CIS_MOVER_BATCH, 0, 0}},
    {"a kernel for put only",
     CIS_MOVER_KERNEL,
     {.1, .1, .1, .1, .9, .9, .9, .9},
     {CIS_MOVER_BATCH, 0, 0}},
    {"a kernel in the middle",
     CIS_MOVER_KERNEL,
     {2, .9, .5, .2, .2, .5, 1.1, .9},
     {CIS_MOVER_BATCH, 15, 45 << 10}},
    {"a kernel throughout",
     CIS_MOVER_KERNEL,
     {.5, .5, .5, .5, .5, .5, .5, .5},
     {CIS_MOVER_BATCH, 3, 1 << 20}}};

int main(void)
{
    int status = EXIT_SUCCESS;

    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); ++i) {
        cis_tune_times_t times;
        cis_choice_t choice;

        for (cis_mover_t mover = 0; mover < CIS_MOVERS; ++mover) {
            for (int row = 0; row < CIS_TUNE_ROWS; ++row) {
                times.of[mover][row] =
                    (mover == cases[i].mover) ? cases[i].times[row] : 1;
            }
        }

        choice = cis_choose(&times);
        if (choice.copies != cases[i].wanted.copies ||
            choice.min_pieces != cases[i].wanted.min_pieces ||
            choice.max_size != cases[i].wanted.max_size) {
            fprintf(stderr, "tune chooses wrongly after %s\n", cases[i].name);
            status = EXIT_FAILURE;
        }
    }
    return status;
}
