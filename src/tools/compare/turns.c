/* SPDX-License-Identifier: BSD-3-Clause
 * Has the measuring program time each group of rows, column by column.
 *
 * Each run has processes of its own and a time limit, so a crash or a hang
 * costs only its own figures. */
#include "turns.h"

#include "../util.h"
#include "ask.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The rows from `first` up to `end`, in one column. */
typedef struct {
    cis_speed_t *first, *end;
    int column;
} turn_t;

static bool is_pending(const cis_times_t *times)
{
    return times->wanted && times->failure == NULL && times->note == NULL;
}

static char *speed_job(const turn_t *turn)
{
    char *job = cis_format("speed %s", cis_columns[turn->column].transport);

    for (const cis_speed_t *row = turn->first; row < turn->end; ++row) {
        char *shorter = job;

        if (is_pending(&row->times[turn->column])) {
            job = cis_format("%s %s", shorter, row->workload);
            free(shorter);
        }
    }
    return job;
}

static cis_child_t ask(const turn_t *turn, unsigned seconds)
{
    const cis_column_t *column = &cis_columns[turn->column];
    char *const variant[]      = {column->setting, NULL};

    return cis_ask_program(
        turn->first->program,
        (turn->column == CIS_STOCK) ? "cuda_ipc" : "cuda_safe", speed_job(turn),
        column->setting ? variant : NULL, seconds);
}

/* Only a run that ends well reports its counters. */
static bool went_without_kernel(const turn_t *turn, const cis_child_t *child)
{
    bool had_work = false;

    for (const cis_speed_t *row = turn->first; row < turn->end; ++row) {
        had_work |= row->launches && is_pending(&row->times[CIS_KERNEL]);
    }
    return cis_counted(child, "kernel_fallbacks") > 0 ||
           (had_work && child->failure == NULL &&
            cis_counted(child, "kernel_launches") == 0);
}

/* A run that failed has said why in its answer. */
static void show_warnings(const cis_child_t *child)
{
    for (const char *at = child->output; *at != '\0' && child->failure == NULL;
         at             = cis_next_line(at)) {
        char *line = cis_format("%.*s", (int)strcspn(at, "\n"), at);

        if (strstr(line, " UCX  WARN ") || strstr(line, " UCX  ERROR ")) {
            fprintf(stderr, "%s\n", line);
        }
        free(line);
    }
}

/* Runs the turn, and moves its start past the rows that are answered. That is
 * not all of them if one ended the run with an error. */
static void time_rows(turn_t *turn, unsigned seconds)
{
    cis_child_t child = ask(turn, seconds);
    const char *line  = child.answer;
    const bool no_kernel =
        turn->column == CIS_KERNEL && went_without_kernel(turn, &child);
    bool explained = false, hung = false;

    show_warnings(&child);
    for (; turn->first < turn->end; ++turn->first) {
        cis_times_t *times = &turn->first->times[turn->column];
        double operations  = cis_number(line, "operations");

        if (!is_pending(times)) {
            continue;
        }

        if (operations > 0 && no_kernel) {
            times->note = CIS_NO_KERNEL;
        } else if (operations > 0) {
            cis_times_add(times, cis_number(line, "seconds") / operations);
        } else if (*line != '\0') {
            times->failure = cis_explain(&child, line);
            explained      = true;
        } else if (explained) {
            break;
        } else {
            /* Each of the other rows might hang as well. */
            times->failure =
                hung ? "not tried after a hang" : cis_explain(&child, line);
            hung = true;
        }
        line = cis_next_line(line);
    }
    cis_child_free(&child);
}

static void take_turn(turn_t turn, unsigned seconds)
{
    while (turn.first < turn.end) {
        if (is_pending(&turn.first->times[turn.column])) {
            time_rows(&turn, seconds);
        } else {
            ++turn.first;
        }
    }
}

static size_t end_of_group(const cis_results_t *results, size_t first)
{
    size_t end = first + 1;

    while (end < results->speed_rows &&
           strcmp(results->speed[end].group, results->speed[first].group) ==
               0) {
        ++end;
    }
    return end;
}

/* Lists the columns of the group's first row, and returns how many. */
static unsigned list_columns(const cis_speed_t *row, int columns[CIS_COLUMNS])
{
    unsigned count = 0;

    for (int column = 0; column < CIS_COLUMNS; ++column) {
        if (row->times[column].wanted) {
            columns[count++] = column;
        }
    }
    return count;
}

unsigned cis_turns_count(const cis_results_t *results)
{
    int columns[CIS_COLUMNS];
    unsigned count = 0;

    for (size_t i = 0; i < results->speed_rows; i = end_of_group(results, i)) {
        count +=
            results->speed[i].turns * list_columns(&results->speed[i], columns);
    }
    return count;
}

void cis_turns_take(cis_results_t *results, unsigned seconds,
                    void (*announce)(const char *what, const char *whose))
{
    for (size_t i = 0; i < results->speed_rows; i = end_of_group(results, i)) {
        turn_t turn = {.first = &results->speed[i],
                       .end   = &results->speed[end_of_group(results, i)]};
        int columns[CIS_COLUMNS];
        const unsigned count = list_columns(turn.first, columns);

        /* The order rotates, so that none always finds the GPU cold or hot. */
        for (unsigned round = 0; round < turn.first->turns; ++round) {
            for (unsigned place = 0; place < count; ++place) {
                turn.column = columns[(round + place) % count];
                announce(turn.first->group, cis_columns[turn.column].name);
                take_turn(turn, seconds);
            }
        }
    }

    for (size_t i = 0; i < results->speed_rows; ++i) {
        for (int column = 0; column < CIS_COLUMNS; ++column) {
            results->ok &= column == CIS_STOCK ||
                           results->speed[i].times[column].failure == NULL;
        }
    }
}
