/* SPDX-License-Identifier: BSD-3-Clause
 * Works out medians, ratios and advice, and prints them. */
#include "config.h"

#include "../util.h"
#include "print.h"

#include <stdlib.h>
#include <string.h>

#define ROW "%-29s %-25s %-25s %-6s %s\n"

typedef struct {
    const char *outcome; /* Of the job "closing" */
    const char *meaning;
    const char *setting; /* For UCX_CUDA_IPC_SAFE_CLOSE */
    const char *remark;
} advice_t;

static const char *const transports[] = {CIS_COLUMN_NAMES};
static const char *const units[]      = {[CIS_UNIT_LATENCY]   = "us",
                                         [CIS_UNIT_RATE]      = "M/s",
                                         [CIS_UNIT_BANDWIDTH] = "GB/s"};

/* NULL if that could not be measured. */
static const advice_t *advise(const cis_outcome_t *closing)
{
    static const advice_t advice[] = {
        {"returns", "does not wait for it", "background", "the default"},
        {"waits", "waits for it, but blocks no other thread", "background",
         "the default"},
        {"blocks", "waits for it, and blocks other threads", "progress",
         "or lazy, if a kernel can wait for its own process"}};

    for (size_t i = 0; closing->outcome && i < CIS_COUNT(advice); ++i) {
        if (strcmp(closing->outcome, advice[i].outcome) == 0) {
            return &advice[i];
        }
    }
    return NULL;
}

const char *cis_caveat(const cis_machine_t *machine)
{
    if (machine->simulated) {
        return "This is a simulated driver: the speeds mean nothing, and the "
               "outcomes are the simulator's guesses.";
    }
    return machine->one_card
               ? "Both processes share one card: the speeds say nothing about "
                 "NVLink or PCIe, "
                 "and the driver may not combine the copies of a batch."
               : NULL;
}

static int by_value(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;

    return (left > right) - (left < right);
}

double cis_median(const cis_times_t *times, double *spread_p)
{
    cis_times_t sorted = *times;
    unsigned last      = times->count - 1;
    double middle;

    qsort(sorted.seconds, times->count, sizeof(double), by_value);
    middle    = (sorted.seconds[last / 2] + sorted.seconds[(last + 1) / 2]) / 2;
    *spread_p = (sorted.seconds[last] - sorted.seconds[0]) / middle;
    return middle;
}

static double figure(const cis_speed_t *row, double seconds)
{
    switch (row->unit) {
    case CIS_UNIT_LATENCY:
        return seconds * 1e6;
    case CIS_UNIT_RATE:
        return 1e-6 / seconds;
    default:
        return (double)row->size * 1e-9 / seconds;
    }
}

/* Above 1 where cuda_safe is the faster; 0 if either failed. */
static double ratio(const cis_speed_t *row)
{
    double spread;

    if (row->times[CIS_SAFE].failure || row->times[CIS_STOCK].failure) {
        return 0;
    }
    return cis_median(&row->times[CIS_STOCK], &spread) /
           cis_median(&row->times[CIS_SAFE], &spread);
}

static void print_failure(FILE *out, int transport, const char *failure)
{
    if (failure != NULL) {
        fprintf(out, "    %s: %s\n", transports[transport], failure);
    }
}

static void print_speed(FILE *out, const cis_speed_t *row)
{
    char cells[CIS_COLUMNS][48] = {"failed", "failed", "failed"},
         factor[16]             = "-";

    for (int i = 0; i < CIS_COLUMNS; ++i) {
        if (row->times[i].failure == NULL) {
            double spread, seconds = cis_median(&row->times[i], &spread);

            snprintf(cells[i], sizeof(cells[i]), "%.4g %s (%.0f%%)",
                     figure(row, seconds), units[row->unit], spread * 100);
        }
    }
    if (ratio(row) > 0) {
        snprintf(factor, sizeof(factor), "%.2f", ratio(row));
    }

    fprintf(out, ROW, row->name, cells[CIS_SAFE], cells[CIS_STOCK], factor,
            cells[CIS_KERNEL]);
    for (int i = 0; i < CIS_COLUMNS; ++i) {
        print_failure(out, i, row->times[i].failure);
    }
}

static void print_safety(FILE *out, const cis_safety_t *row)
{
    const cis_outcome_t *found = row->found;

    fprintf(out, ROW, row->question,
            found[CIS_SAFE].failure ? "failed" : found[CIS_SAFE].outcome,
            found[CIS_STOCK].failure ? "failed" : found[CIS_STOCK].outcome, "-",
            "-");
    for (int i = 0; i < CIS_TRANSPORTS; ++i) {
        print_failure(out, i, found[i].failure);
    }
}

void cis_machine_print(const cis_machine_t *machine, FILE *out)
{
    if (machine->one_card) {
        fprintf(out, "One %s", machine->card);
    } else {
        fprintf(out, "%s and %s, link: %s", machine->card, machine->other_card,
                machine->link);
    }
    fprintf(out, "; driver %s (CUDA %s); UCX %s\n", machine->driver,
            machine->cuda, machine->ucx);
}

void cis_results_print_text(const cis_results_t *results, FILE *out)
{
    const cis_machine_t *machine = &results->machine;
    const advice_t *advice       = advise(&results->closing);

    cis_machine_print(machine, out);
    fputc('\n', out);
    fprintf(out, ROW, "", "cuda_safe", "stock cuda_ipc", "ratio",
            "with the copy kernel");
    for (size_t i = 0; i < CIS_SPEED_ROWS; ++i) {
        print_speed(out, &results->speed[i]);
    }
    for (size_t i = 0; i < CIS_SAFETY_ROWS; ++i) {
        print_safety(out, &results->safety[i]);
    }

    if (advice != NULL) {
        fprintf(out,
                "\nClosing a mapping behind a kernel %s.\n"
                "Use UCX_CUDA_IPC_SAFE_CLOSE=%s (%s).\n",
                advice->meaning, advice->setting, advice->remark);
    } else {
        fprintf(out, "\nClosing a mapping behind a kernel failed: %s\n",
                results->closing.failure);
    }

    fputs("\nSpeeds are medians, with the spread; a ratio above 1 favours "
          "cuda_safe.\n"
          "The data and the route of each were checked.\n"
          "The copy kernel is off by default: see `ucx-cuda-safe tune`.\n",
          out);
    if (results->quick) {
        fputs("A quick run is too short for steady speeds.\n", out);
    }
    if (cis_caveat(machine) != NULL) {
        fprintf(out, "%s\n", cis_caveat(machine));
    }
}

static void print_speed_json(const cis_speed_t *row)
{
    cis_print_json_field("name", row->name, ", ");
    cis_print_json_field("unit", units[row->unit], "");
    if (ratio(row) > 0) {
        printf(", \"ratio\": %.4g", ratio(row));
    }

    for (int i = 0; i < CIS_COLUMNS; ++i) {
        const cis_times_t *times = &row->times[i];
        double spread, seconds;

        printf(",\n     \"%s\": {", transports[i]);
        if (times->failure != NULL) {
            cis_print_json_field("failure", times->failure, "}");
            continue;
        }

        seconds = cis_median(times, &spread);
        printf("\"median\": %.6g, \"spread\": %.4g, \"samples\": [",
               figure(row, seconds), spread);
        for (unsigned turn = 0; turn < times->count; ++turn) {
            printf("%s%.6g", turn ? ", " : "",
                   figure(row, times->seconds[turn]));
        }
        fputs("]}", stdout);
    }
}

static void print_outcome_json(const cis_outcome_t *found, const char *after)
{
    if (found->failure != NULL) {
        cis_print_json_field("failure", found->failure, after);
    } else {
        cis_print_json_field("outcome", found->outcome, after);
    }
}

static const char *json_bool(bool value)
{
    return value ? "true" : "false";
}

void cis_results_print_json(const cis_results_t *results)
{
    const cis_machine_t *machine = &results->machine;
    const advice_t *advice       = advise(&results->closing);

    printf("{\n  \"version\": \"%s\",\n  \"ok\": %s,\n  \"quick\": %s,\n  "
           "\"machine\": {",
           PACKAGE_VERSION, json_bool(results->ok), json_bool(results->quick));
    cis_print_json_field("card", machine->card, ", ");
    cis_print_json_field("other_card", machine->other_card, ", ");
    cis_print_json_field("link", machine->link, ", ");
    cis_print_json_field("driver", machine->driver, ", ");
    cis_print_json_field("cuda", machine->cuda, ", ");
    cis_print_json_field("ucx", machine->ucx, ", ");
    printf("\"cards\": %d, \"simulated\": %s},\n  ", machine->one_card ? 1 : 2,
           json_bool(machine->simulated));
    if (cis_caveat(machine) != NULL) {
        cis_print_json_field("caveat", cis_caveat(machine), ",\n  ");
    }

    fputs("\"speed\": [", stdout);
    for (size_t i = 0; i < CIS_SPEED_ROWS; ++i) {
        printf("%s\n    {", i ? "}," : "");
        print_speed_json(&results->speed[i]);
    }

    fputs("}\n  ],\n  \"safety\": [", stdout);
    for (size_t i = 0; i < CIS_SAFETY_ROWS; ++i) {
        printf("%s\n    {", i ? "}," : "");
        cis_print_json_field("name", results->safety[i].name, "");
        for (int transport = 0; transport < CIS_TRANSPORTS; ++transport) {
            printf(", \"%s\": {", transports[transport]);
            print_outcome_json(&results->safety[i].found[transport], "}");
        }
    }

    fputs("}\n  ],\n  \"closing\": {", stdout);
    if (advice != NULL) {
        cis_print_json_field("use", advice->setting, ", ");
    }
    print_outcome_json(&results->closing, "}\n}\n");
}
