/* SPDX-License-Identifier: BSD-3-Clause
 * Decides what to measure, and has the measuring program do it.
 *
 * Each run has processes of its own and a time limit, so a crash or a hang
 * costs only its own figures. */
#include "compare.h"

#include "../child.h"
#include "../util.h"
#include "ask.h"
#include "print.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* A window of 0 posts all pieces at once. */
static const struct {
    const char *name;
    cis_unit_t unit;
    const char *op;
    size_t size, window, pieces, quick_pieces;
} workloads[CIS_SPEED_ROWS] = {
    {"latency, 8 B put", CIS_UNIT_LATENCY, "put", 8, 1, 256, 64},
    {"latency, 8 B tag", CIS_UNIT_LATENCY, "tag", 8, 1, 256, 64},
    {"message rate, 4 KiB put", CIS_UNIT_RATE, "put", 4 * KIB, 64, 256, 256},
    {"message rate, 4 KiB tag", CIS_UNIT_RATE, "tag", 4 * KIB, 64, 256, 256},
    {"scattered, 45 KiB get", CIS_UNIT_BANDWIDTH, "get", 45 * KIB, 0, 10000,
     500},
    {"bandwidth, 16 MiB put", CIS_UNIT_BANDWIDTH, "put", 16 * MIB, 0, 16, 2},
    {"bandwidth, 16 MiB get", CIS_UNIT_BANDWIDTH, "get", 16 * MIB, 0, 16, 2}};

static const char *const transports[] = {CIS_TRANSPORT_NAMES, "cuda_safe"};
static const char *const columns[]    = {CIS_COLUMN_NAMES};

static cis_results_t results = {
    .safety = {{"freed", "memory that its owner frees", "comes back"},
               {"killed", "memory of a killed owner", "comes back"},
               {"stale", "a read of freed memory gives", "an error"}}};

static unsigned time_limit;

/* Takes over `job`. */
static cis_child_t measure(int column, char *job)
{
    static char *const kernel_on[] = {CIS_SETTING "KERNEL=y", NULL};

    return cis_ask(transports[column], job,
                   (column == CIS_KERNEL) ? kernel_on : NULL, time_limit);
}

static cis_outcome_t find_outcome(int transport, char *job)
{
    cis_child_t child   = measure(transport, job);
    cis_outcome_t found = {.outcome = cis_field(child.answer, "outcome")};

    if (found.outcome == NULL) {
        found.failure = cis_explain(&child, child.answer);
        results.ok &= transport == CIS_STOCK;
    }
    cis_child_free(&child);
    return found;
}

/* The job for the rows from `first` on that have not failed. */
static char *speed_job(int transport, size_t first)
{
    char *job = cis_format("speed %s", transports[transport]);

    for (size_t row = first; row < CIS_SPEED_ROWS; ++row) {
        size_t pieces =
            results.quick ? workloads[row].quick_pieces : workloads[row].pieces;
        char *shorter = job;

        if (results.speed[row].times[transport].failure == NULL) {
            job = cis_format(
                "%s %s,size=%zu,window=%zu,pieces=%zu,random=1,milliseconds=%d",
                shorter, workloads[row].op, workloads[row].size,
                workloads[row].window ? workloads[row].window : pieces, pieces,
                results.quick ? 20 : 400);
            free(shorter);
        }
    }
    return job;
}

/* Only a whole run is sure to have work for the kernel, and to report. */
static bool went_without_kernel(const cis_child_t *child, bool from_first_row)
{
    return cis_counted(child, "kernel_fallbacks") > 0 ||
           (from_first_row && child->failure == NULL &&
            cis_counted(child, "kernel_launches") == 0);
}

/* Times rows from `row` on, until one fails. Returns the row after that one. */
static size_t time_rows(int transport, size_t row)
{
    cis_child_t child = measure(transport, speed_job(transport, row));
    const char *line = child.answer, *failure = NULL;
    const bool no_kernel =
        transport == CIS_KERNEL && went_without_kernel(&child, row == 0);

    for (; row < CIS_SPEED_ROWS; ++row) {
        cis_times_t *times = &results.speed[row].times[transport];
        double operations  = cis_number(line, "operations");

        if (times->failure != NULL) {
            continue;
        }

        if (operations > 0 && no_kernel) {
            times->failure = CIS_NO_KERNEL;
            line           = cis_next_line(line);
        } else if (operations > 0) {
            times->seconds[times->count++] =
                cis_number(line, "seconds") / operations;
            line = cis_next_line(line);
        } else if (failure == NULL) {
            times->failure = failure = cis_explain(&child, line);
            results.ok &= transport == CIS_STOCK;
        } else if (*line == '\0') {
            /* It hung, and so might each of the others. */
            times->failure = "not tried after a hang";
        } else {
            break;
        }
    }
    cis_child_free(&child);
    return row;
}

static void time_transport(int transport)
{
    size_t row = 0;

    while (row < CIS_SPEED_ROWS) {
        row = results.speed[row].times[transport].failure
                  ? (row + 1)
                  : time_rows(transport, row);
    }
}

static void show_progress(unsigned steps, const char *what, const char *whose)
{
    static unsigned step;

    fprintf(stderr, "[%u/%u] %s: %s\n", ++step, steps, whose, what);
}

static void check_safety(cis_safety_t *row, int transport)
{
    cis_outcome_t *found = &row->found[transport];

    *found = find_outcome(
        transport, cis_format("%s %s", row->name, transports[transport]));
    if (transport == CIS_SAFE && found->outcome != NULL) {
        results.ok &= strcmp(found->outcome, row->promise) == 0;
    }
}

int cis_compare(bool quick, bool json, bool may_fault, unsigned seconds)
{
    const unsigned turns = quick ? 2 : CIS_MAX_TURNS;
    const unsigned steps =
        (turns * CIS_COLUMNS) + (CIS_SAFETY_ROWS * CIS_TRANSPORTS) + 1;

    time_limit      = seconds;
    results.quick   = quick;
    results.ok      = true;
    results.machine = cis_ask_machine("compare", seconds);
    for (size_t row = 0; row < CIS_SPEED_ROWS; ++row) {
        results.speed[row] = (cis_speed_t){.name = workloads[row].name,
                                           .unit = workloads[row].unit,
                                           .size = workloads[row].size};
    }

    /* The order turns, so that neither always finds the GPU cold or hot. */
    for (unsigned i = 0; i < turns * CIS_COLUMNS; ++i) {
        int transport = (int)((i + (i / CIS_COLUMNS)) % CIS_COLUMNS);

        show_progress(steps, "speed", columns[transport]);
        time_transport(transport);
    }

    show_progress(steps, "a close behind a kernel", "driver");
    results.closing = find_outcome(CIS_SAFE, cis_format("closing"));

    /* Last of all comes stock's stale read, which may fault the GPU. */
    for (cis_safety_t *row = results.safety;
         row < results.safety + CIS_SAFETY_ROWS; ++row) {
        for (int transport = 0; transport < CIS_TRANSPORTS; ++transport) {
            show_progress(steps, row->name, transports[transport]);
            if (!may_fault && transport == CIS_STOCK &&
                strcmp(row->name, "stale") == 0) {
                row->found[transport].outcome = "not tried";
            } else {
                check_safety(row, transport);
            }
        }
    }

    fputc('\n', stderr);
    cis_results_print_text(&results, json ? stderr : stdout);
    if (json) {
        cis_results_print_json(&results);
    }
    return results.ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
