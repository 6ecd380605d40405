/* SPDX-License-Identifier: BSD-3-Clause
 * A comparison from start to end: the speeds, the safety checks, the report. */
#include "compare.h"

#include "../util.h"
#include "ask.h"
#include "json.h"
#include "plan.h"
#include "plot.h"
#include "print.h"
#include "turns.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static cis_safety_t safety[] = {
    {"freed", "memory that its owner frees", .promise = "comes back"},
    {"killed", "memory of a killed owner", .promise = "comes back"},
    {"stale", "a read of freed memory gives", .promise = "an error"}};

static cis_results_t results;
static unsigned steps;

static void show_progress(const char *what, const char *whose)
{
    static unsigned step;

    fprintf(stderr, "[%u/%u] %s: %s\n", ++step, steps, whose, what);
}

/* Takes over `job`. */
static cis_outcome_t find_outcome(int column, char *job, unsigned seconds)
{
    cis_child_t child =
        cis_ask(cis_columns[column].transport, job, NULL, seconds);
    cis_outcome_t found = {.outcome = cis_field(child.answer, "outcome"),
                           .note    = cis_field(child.answer, "note")};

    if (found.outcome == NULL && found.note == NULL) {
        found.failure = cis_explain(&child, child.answer);
        results.ok &= column == CIS_STOCK;
    }
    cis_child_free(&child);
    return found;
}

static void check_promise(cis_safety_t *row, int column, unsigned seconds)
{
    cis_outcome_t *found = &row->found[column];

    *found = find_outcome(
        column, cis_format("%s %s", row->name, cis_columns[column].transport),
        seconds);
    if (column == CIS_SAFE && found->outcome != NULL) {
        results.ok &= strcmp(found->outcome, row->promise) == 0;
    }
}

static void check_safety(bool may_fault, unsigned seconds)
{
    show_progress("a close behind a kernel", "driver");
    results.closing = find_outcome(CIS_SAFE, cis_format("closing"), seconds);

    /* Last of all comes stock's stale read, which may fault the GPU. */
    for (cis_safety_t *row = safety; row < safety + CIS_COUNT(safety); ++row) {
        for (int column = 0; column < CIS_TRANSPORTS; ++column) {
            show_progress(row->name, cis_columns[column].name);
            if (!may_fault && column == CIS_STOCK &&
                strcmp(row->name, "stale") == 0) {
                row->found[column].outcome = "not tried";
            } else {
                check_promise(row, column, seconds);
            }
        }
    }
}

static FILE *open_plot(const char *path, const char *mode)
{
    const char *suffix = strrchr(path, '.');
    FILE *file;

    if (suffix == NULL || strcasecmp(suffix, ".svg") != 0) {
        cis_die(CIS_EXIT_USAGE,
                "the plot is SVG, so its name must end in .svg, unlike '%s'",
                path);
    }
    file = fopen(path, mode);
    if (file == NULL) {
        cis_die(CIS_EXIT_BROKEN, "cannot write %s: %s", path, strerror(errno));
    }
    return file;
}

static void write_plot(const char *path)
{
    FILE *file = open_plot(path, "we");

    cis_results_plot(&results, file);
    if (ferror(file) || fclose(file) != 0) {
        cis_die(CIS_EXIT_BROKEN, "cannot write %s: %s", path, strerror(errno));
    }
}

int cis_compare(bool quick, bool json, bool may_fault, const char *plot,
                unsigned seconds)
{
    const char *plan = cis_getenv(CIS_PLAN_VARIABLE);

    results = (cis_results_t){.quick = quick, .ok = true};
    if (plan != NULL) {
        cis_plan_read(&results, plan);
    } else {
        cis_plan_default(&results);
        results.safety      = safety;
        results.safety_rows = CIS_COUNT(safety);
        steps               = 1 + (CIS_COUNT(safety) * CIS_TRANSPORTS);
    }
    steps += cis_turns_count(&results);

    results.machine = cis_ask_machine("compare", seconds);
    /* A bad name must not cost the whole run, nor a bad run the last plot. */
    if (plot != NULL) {
        fclose(open_plot(plot, "ae"));
    }

    cis_turns_take(&results, seconds, show_progress);
    if (results.safety_rows > 0) {
        check_safety(may_fault, seconds);
    }

    fputc('\n', stderr);
    cis_results_print_text(&results, json ? stderr : stdout);
    if (json) {
        cis_results_print_json(&results);
    }
    if (plot != NULL) {
        write_plot(plot);
    }
    return results.ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
