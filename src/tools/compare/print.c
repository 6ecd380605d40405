/* SPDX-License-Identifier: BSD-3-Clause
 * Prints a comparison as a table, with its notes. */
#include "print.h"

#include <stdlib.h>
#include <string.h>

enum {
    CELL_MAX    = 48,
    CELL_WIDTH  = 21,
    RATIO_WIDTH = 9
};

typedef struct {
    FILE *out;
    int name_width;
    bool shown[CIS_COLUMNS];
} table_t;

static void widen(table_t *table, const char *name)
{
    if ((int)strlen(name) > table->name_width) {
        table->name_width = (int)strlen(name);
    }
}

static table_t lay_out(const cis_results_t *results, FILE *out)
{
    table_t table = {.out = out};

    for (size_t i = 0; i < results->speed_rows; ++i) {
        widen(&table, results->speed[i].name);
        for (int column = 0; column < CIS_COLUMNS; ++column) {
            table.shown[column] |= results->speed[i].times[column].wanted;
        }
    }
    for (size_t i = 0; i < results->safety_rows; ++i) {
        widen(&table, results->safety[i].question);
    }
    return table;
}

/* The ratio follows the two columns that it compares. NULL is a dash. */
static void print_line(const table_t *table, const char *name,
                       const char *const cells[CIS_COLUMNS], const char *ratio)
{
    int padding = table->name_width - fprintf(table->out, "%s", name);

    for (int column = 0; column < CIS_COLUMNS; ++column) {
        const char *cell = cells[column] ? cells[column] : "-";

        if (table->shown[column]) {
            fprintf(table->out, "%*s  %s", padding, "", cell);
            padding = CELL_WIDTH - (int)strnlen(cell, CELL_WIDTH);
        }
        if (column == CIS_STOCK) {
            fprintf(table->out, "%*s  %s", padding, "", ratio);
            padding = RATIO_WIDTH - (int)strnlen(ratio, RATIO_WIDTH);
        }
    }
    fputc('\n', table->out);
}

static void print_failure(FILE *out, int column, const char *failure)
{
    if (failure != NULL) {
        fprintf(out, "    %s: %s\n", cis_columns[column].name, failure);
    }
}

static void print_speed(const table_t *table, const cis_speed_t *row)
{
    char texts[CIS_COLUMNS][CELL_MAX], factor[CELL_MAX] = "-";
    const char *cells[CIS_COLUMNS] = {0};
    cis_ratio_t ratio              = {0};

    for (int column = 0; column < CIS_COLUMNS; ++column) {
        const cis_times_t *times = &row->times[column];

        if (cis_times_valid(times)) {
            cis_summary_t summary = cis_summarise(times);

            /* A single turn has no spread. */
            snprintf(texts[column], CELL_MAX,
                     (times->count > 1) ? "%.4g %s (%.0f%%)" : "%.4g %s",
                     cis_figure(row, summary.median), cis_unit_names[row->unit],
                     summary.spread * 100);
            cells[column] = texts[column];
        } else if (times->failure != NULL) {
            cells[column] = "failed";
        }
    }
    if (cis_ratio(row, CIS_SAFE, &ratio)) {
        snprintf(factor, sizeof(factor), "%.3g", ratio.median);
    }

    print_line(table, row->name, cells, ratio.undecided ? "undecided" : factor);
    for (int column = 0; column < CIS_COLUMNS; ++column) {
        print_failure(table->out, column, row->times[column].failure);
    }
}

static void print_safety(const table_t *table, const cis_safety_t *row)
{
    const char *cells[CIS_COLUMNS] = {0};

    for (int column = 0; column < CIS_TRANSPORTS; ++column) {
        const cis_outcome_t *found = &row->found[column];

        cells[column] = found->failure ? "failed" : found->outcome;
    }
    print_line(table, row->question, cells, "-");
    for (int column = 0; column < CIS_TRANSPORTS; ++column) {
        print_failure(table->out, column, row->found[column].failure);
    }
}

static void print_closing(const cis_outcome_t *closing, FILE *out)
{
    const cis_advice_t *advice = cis_advise(closing);

    fputs("\nClosing a mapping behind a kernel ", out);
    if (advice != NULL) {
        fprintf(out, "%s.\nUse UCX_CUDA_IPC_SAFE_CLOSE=%s (%s).\n",
                advice->meaning, advice->setting, advice->remark);
    } else if (closing->note != NULL) {
        fprintf(out, "was not tried: %s.\n", closing->note);
    } else {
        fprintf(out, "failed: %s\n", closing->failure);
    }
}

static void print_notes(const cis_results_t *results, FILE *out)
{
    const char *no_kernel = NULL;

    fputs("\nSpeeds are medians, with the spread; a ratio above 1 favours "
          "cuda_safe.\n"
          "A ratio is undecided if the two spreads overlap.\n"
          "The copy kernel is off by default: see `ucx-cuda-safe tune`.\n",
          out);
    for (size_t i = 0; i < results->speed_rows && no_kernel == NULL; ++i) {
        no_kernel = results->speed[i].times[CIS_KERNEL].note;
    }
    if (no_kernel != NULL) {
        fprintf(out, "Its figures are left out: %s.\n", no_kernel);
    }
    if (results->quick) {
        fputs("A quick run is too short for steady speeds.\n", out);
    }
    if (cis_caveat(&results->machine) != NULL) {
        fprintf(out, "%s\n", cis_caveat(&results->machine));
    }
}

void cis_results_print_text(const cis_results_t *results, FILE *out)
{
    const table_t table = lay_out(results, out);
    char *machine       = cis_describe(&results->machine);
    const char *headings[CIS_COLUMNS];

    fprintf(out, "%s\n\n", machine);
    free(machine);
    for (int column = 0; column < CIS_COLUMNS; ++column) {
        headings[column] = cis_columns[column].heading;
    }
    print_line(&table, "", headings, "ratio");

    for (size_t i = 0; i < results->speed_rows; ++i) {
        print_speed(&table, &results->speed[i]);
    }
    for (size_t i = 0; i < results->safety_rows; ++i) {
        print_safety(&table, &results->safety[i]);
    }
    if (results->safety_rows > 0) {
        print_closing(&results->closing, out);
    }
    print_notes(results, out);
}
