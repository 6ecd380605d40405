/* SPDX-License-Identifier: BSD-3-Clause
 * Times each mover over IPC, and prints settings. All else that it prints is a
 * comment of a ucx.conf. */
#include "tune.h"

#include "../util.h"
#include "ask.h"
#include "choose.h"

#include <stdio.h>
#include <stdlib.h>

#define MOVER(name, batch, kernel)                                             \
    {                                                                          \
        name,                                                                  \
        {                                                                      \
            CIS_SETTING "BATCH_COPY=" batch, CIS_SETTING "KERNEL=" kernel,     \
                CIS_SETTING "KERNEL_MIN_PIECES=2",                             \
                CIS_SETTING "KERNEL_MAX_SIZE=1m", NULL                         \
        }                                                                      \
    }

static const struct {
    const char *name;
    char *settings[5];
} movers[CIS_MOVERS] = {[CIS_MOVER_BATCH]  = MOVER("batch", "y", "n"),
                        [CIS_MOVER_LOOP]   = MOVER("loop", "n", "n"),
                        [CIS_MOVER_KERNEL] = MOVER("kernel", "y", "y")};

static cis_times_t samples[CIS_MOVERS][CIS_TUNE_ROWS];
static const char *failures[CIS_MOVERS];

static char *speed_job(bool quick)
{
    char *job = cis_format("speed cuda_safe");

    for (const cis_tune_row_t *row = cis_tune_rows;
         row < cis_tune_rows + CIS_TUNE_ROWS; ++row) {
        char *shorter = job;

        job = cis_format(
            "%s %s,size=%zu,window=%u,pieces=%u,random=1,milliseconds=%d",
            shorter, row->op, row->size, row->window, row->window,
            quick ? 0 : 100);
        free(shorter);
    }
    return job;
}

static void time_mover(cis_mover_t mover, bool quick, unsigned seconds)
{
    cis_child_t child =
        cis_ask("cuda_safe", speed_job(quick), movers[mover].settings, seconds);
    const char *line = child.answer;

    for (int row = 0; row < CIS_TUNE_ROWS && failures[mover] == NULL; ++row) {
        cis_times_t *times = &samples[mover][row];
        double operations  = cis_number(line, "operations");

        if (operations > 0) {
            cis_times_add(times, cis_number(line, "seconds") / operations);
            line = cis_next_line(line);
        } else {
            failures[mover] = cis_explain(&child, line);
        }
    }

    if (failures[mover] == NULL && mover == CIS_MOVER_KERNEL &&
        (cis_counted(&child, "kernel_launches") == 0 ||
         cis_counted(&child, "kernel_fallbacks") > 0)) {
        failures[mover] = CIS_NO_KERNEL;
    }
    cis_child_free(&child);
}

static void print_times(cis_tune_times_t *medians)
{
    printf("# Median microseconds per piece; every byte was checked.\n#%22s",
           "");
    for (int mover = 0; mover < CIS_MOVERS; ++mover) {
        printf(" %12s", movers[mover].name);
    }

    for (int row = 0; row < CIS_TUNE_ROWS; ++row) {
        printf("\n# %s %3u of %7zu B ", cis_tune_rows[row].op,
               cis_tune_rows[row].window, cis_tune_rows[row].size);
        for (int mover = 0; mover < CIS_MOVERS; ++mover) {
            if (failures[mover] != NULL) {
                printf(" %12s", "failed");
                continue;
            }
            medians->of[mover][row] =
                cis_summarise(&samples[mover][row]).median;
            printf(" %12.3f", medians->of[mover][row] * 1e6);
        }
    }

    putchar('\n');
    for (int mover = 0; mover < CIS_MOVERS; ++mover) {
        if (failures[mover] != NULL) {
            printf("# %s: %s\n", movers[mover].name, failures[mover]);
        }
    }
}

static void print_switch(const char *mark, const char *name, bool on)
{
    printf("%s" CIS_SETTING "%s=%c\n", mark, name, on ? 'y' : 'n');
}

/* `mark` comes before each setting. Defaults are printed too, so that they
 * outrank the lines of an earlier run in the same file. */
static void print_choice(const cis_choice_t *choice, const char *mark)
{
    if (choice->copies == CIS_MOVER_BATCH && choice->min_pieces == 0) {
        puts("# Nothing beats the default by 20%, so keep it.");
    }

    print_switch(mark, "BATCH_COPY", choice->copies != CIS_MOVER_LOOP);
    print_switch(mark, "KERNEL", choice->min_pieces > 0);
    if (choice->min_pieces > 0) {
        printf("%s" CIS_SETTING "KERNEL_MIN_PIECES=%u\n%s" CIS_SETTING
               "KERNEL_MAX_SIZE=%zu\n",
               mark, choice->min_pieces, mark, choice->max_size);
    }

    puts("# The kernel needs a free SM, which an idle GPU always has. In a job "
         "it can\n"
         "# wait behind other kernels, and it deadlocks with one that fills "
         "the GPU\n"
         "# and waits for a transfer. Making a worker waits for running "
         "kernels too.");
}

int cis_tune(bool quick, unsigned seconds)
{
    const cis_machine_t machine = cis_ask_machine("tune", seconds);
    const char *doubt =
        quick ? "A quick run is too short for steady speeds." : NULL;
    const unsigned steps     = (quick ? 1 : 3) * CIS_MOVERS;
    cis_tune_times_t medians = {0};
    cis_choice_t choice;
    char *heading;

    /* The order turns, so that none always finds the GPU cold or hot. */
    for (unsigned i = 0; i < steps; ++i) {
        cis_mover_t mover = (i + (i / CIS_MOVERS)) % CIS_MOVERS;

        fprintf(stderr, "[%u/%u] %s\n", i + 1, steps, movers[mover].name);
        if (failures[mover] == NULL) {
            time_mover(mover, quick, seconds);
        }
        if (failures[CIS_MOVER_BATCH] != NULL) {
            cis_die(EXIT_FAILURE, "cannot tune: %s", failures[CIS_MOVER_BATCH]);
        }
    }

    heading = cis_describe(&machine);
    printf("# %s\n", heading);
    free(heading);
    print_times(&medians);

    doubt = cis_caveat(&machine) ? cis_caveat(&machine) : doubt;
    if (doubt != NULL) {
        printf("# %s\n# So any setting below is a comment.\n", doubt);
    }
    choice = cis_choose(&medians);
    print_choice(&choice, (doubt != NULL) ? "# " : "");
    return EXIT_SUCCESS;
}
