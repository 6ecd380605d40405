/* SPDX-License-Identifier: BSD-3-Clause
 * Prints a comparison as JSON. */
#include "config.h"

#include "../util.h"
#include "json.h"

#include <stdio.h>

static const char *json_bool(bool value)
{
    return value ? "true" : "false";
}

static void print_times(const cis_speed_t *row, const cis_times_t *times)
{
    const cis_summary_t summary = cis_summarise(times);

    printf("\"median\": %.6g, \"spread\": %.4g, \"samples\": [",
           cis_figure(row, summary.median), summary.spread);
    for (unsigned turn = 0; turn < times->count; ++turn) {
        printf("%s%.6g", turn ? ", " : "",
               cis_figure(row, times->seconds[turn]));
    }
    fputs("], \"seconds\": [", stdout);
    for (unsigned turn = 0; turn < times->count; ++turn) {
        printf("%s%.9g", turn ? ", " : "", times->seconds[turn]);
    }
    putchar(']');
}

static void print_speed(const cis_speed_t *row)
{
    cis_ratio_t ratio;

    cis_print_json_field("name", row->name, ", ");
    cis_print_json_field("unit", cis_unit_names[row->unit], "");
    if (cis_ratio(row, CIS_SAFE, &ratio)) {
        printf(", \"ratio\": %.4g, \"undecided\": %s", ratio.median,
               json_bool(ratio.undecided));
    }

    for (int column = 0; column < CIS_COLUMNS; ++column) {
        const cis_times_t *times = &row->times[column];

        if (!times->wanted) {
            continue;
        }

        printf(",\n     \"%s\": {", cis_columns[column].name);
        if (times->failure != NULL) {
            cis_print_json_field("failure", times->failure, "");
        } else if (times->note != NULL) {
            cis_print_json_field("note", times->note, "");
        } else if (times->count > 0) {
            print_times(row, times);
        }
        putchar('}');
    }
}

static void print_outcome(const cis_outcome_t *found)
{
    if (found->failure != NULL) {
        cis_print_json_field("failure", found->failure, "}");
    } else if (found->note != NULL) {
        cis_print_json_field("note", found->note, "}");
    } else {
        cis_print_json_field("outcome", found->outcome, "}");
    }
}

static void print_safety(const cis_results_t *results)
{
    const cis_advice_t *advice = cis_advise(&results->closing);

    fputs(",\n  \"safety\": [", stdout);
    for (size_t i = 0; i < results->safety_rows; ++i) {
        printf("%s\n    {", i ? "," : "");
        cis_print_json_field("name", results->safety[i].name, "");
        for (int column = 0; column < CIS_TRANSPORTS; ++column) {
            printf(", \"%s\": {", cis_columns[column].name);
            print_outcome(&results->safety[i].found[column]);
        }
        putchar('}');
    }

    fputs("\n  ],\n  \"closing\": {", stdout);
    if (advice != NULL) {
        cis_print_json_field("use", advice->setting, ", ");
    }
    print_outcome(&results->closing);
}

void cis_results_print_json(const cis_results_t *results)
{
    const cis_machine_t *machine = &results->machine;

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
    for (size_t i = 0; i < results->speed_rows; ++i) {
        printf("%s\n    {", i ? "," : "");
        print_speed(&results->speed[i]);
        putchar('}');
    }
    fputs("\n  ]", stdout);

    if (results->safety_rows > 0) {
        print_safety(results);
    }
    fputs("\n}\n", stdout);
}
