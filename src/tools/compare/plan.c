/* SPDX-License-Identifier: BSD-3-Clause
 * The rows of compare, and those of a file. */
#include "plan.h"

#include "../util.h"
#include "ask.h"

#include <errno.h>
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
    bool launches, computes;
} workloads[] = {
    {"latency, 8 B put", CIS_UNIT_TIME, "put", 8, 1, 256, .quick_pieces = 64},
    {"latency, 8 B tag", CIS_UNIT_TIME, "tag", 8, 1, 256, .quick_pieces = 64},
    {"message rate, 4 KiB put", CIS_UNIT_RATE, "put", 4 * KIB, 64, 256,
     .quick_pieces = 256},
    {"message rate, 4 KiB tag", CIS_UNIT_RATE, "tag", 4 * KIB, 64, 256,
     .quick_pieces = 256},
    {"scattered, 45 KiB get", CIS_UNIT_BANDWIDTH, "get", 45 * KIB, 0, 10000,
     .quick_pieces = 500, .launches = true},
    {"bandwidth, 16 MiB put", CIS_UNIT_BANDWIDTH, "put", 16 * MIB, 0, 16,
     .quick_pieces = 2},
    {"bandwidth, 16 MiB get", CIS_UNIT_BANDWIDTH, "get", 16 * MIB, 0, 16,
     .quick_pieces = 2},
    {"overlap, wait after computing", CIS_UNIT_TIME, "get", 512 * KIB, 0, 32,
     .quick_pieces = 32, .computes = true}};

static cis_speed_t *add_row(cis_results_t *results)
{
    cis_speed_t *rows =
        reallocarray(results->speed, results->speed_rows + 1, sizeof(*rows));

    if (rows == NULL) {
        cis_die(CIS_EXIT_BROKEN, "out of memory");
    }
    results->speed = rows;
    return &rows[results->speed_rows++];
}

/* Ten milliseconds of computing outlast the copies on any link. */
static const char *duration(bool computes, bool quick)
{
    if (computes) {
        return quick ? "compute=10,rounds=4" : "compute=10,rounds=40";
    }
    return quick ? "milliseconds=20" : "milliseconds=400";
}

void cis_plan_default(cis_results_t *results)
{
    const bool quick = results->quick;

    for (size_t i = 0; i < CIS_COUNT(workloads); ++i) {
        size_t pieces = quick ? workloads[i].quick_pieces : workloads[i].pieces;

        *add_row(results) = (cis_speed_t){
            .name     = workloads[i].name,
            .group    = "speed",
            .unit     = workloads[i].unit,
            .size     = workloads[i].size,
            .turns    = quick ? 2 : 5,
            .launches = workloads[i].launches,
            .workload =
                cis_format("%s,size=%zu,window=%zu,pieces=%zu,random=1,%s",
                           workloads[i].op, workloads[i].size,
                           workloads[i].window ? workloads[i].window : pieces,
                           pieces, duration(workloads[i].computes, quick)),
            .times = {[CIS_SAFE].wanted   = true,
                      [CIS_STOCK].wanted  = true,
                      [CIS_KERNEL].wanted = true}};
    }
}

static char *required(const char *line, const char *name)
{
    char *value = cis_field(line, name);

    if (value == NULL) {
        cis_die(CIS_EXIT_USAGE, "a row of the plan has no %s", name);
    }
    return value;
}

static cis_unit_t read_unit(const char *line)
{
    char *name      = required(line, "unit");
    cis_unit_t unit = 0;

    while (strcmp(name, cis_unit_names[unit]) != 0) {
        if (++unit == CIS_UNITS) {
            cis_die(CIS_EXIT_USAGE, "the plan has the unknown unit '%s'", name);
        }
    }
    free(name);
    return unit;
}

static cis_times_t read_times(const char *line, int column)
{
    char *list = cis_field(line, cis_columns[column].name), *rest = list;
    cis_times_t times = {.wanted = list != NULL};

    while (rest != NULL && *rest != '\0') {
        char *word     = strsep(&rest, ","), *end;
        double seconds = strtod(word, &end);

        if (*end != '\0' || !(seconds > 0)) {
            cis_die(CIS_EXIT_USAGE, "the plan has '%s' for a time", word);
        }
        cis_times_add(&times, seconds);
    }
    free(list);
    return times;
}

static void read_row(cis_speed_t *row, const char *line)
{
    *row = (cis_speed_t){.name     = required(line, "name"),
                         .group    = required(line, "group"),
                         .workload = required(line, "workload"),
                         .program  = cis_field(line, "program"),
                         .curve    = cis_field(line, "curve"),
                         .unit     = read_unit(line),
                         .size     = (size_t)cis_number(line, "size"),
                         .turns    = (unsigned)cis_number(line, "turns"),
                         .launches = cis_number(line, "launches") > 0};
    for (int column = 0; column < CIS_COLUMNS; ++column) {
        row->times[column] = read_times(line, column);
    }
}

void cis_plan_read(cis_results_t *results, const char *path)
{
    FILE *file  = fopen(path, "re");
    char *line  = NULL;
    size_t size = 0;

    if (file == NULL) {
        cis_die(CIS_EXIT_USAGE, "cannot read the plan %s: %s", path,
                strerror(errno));
    }
    while (getline(&line, &size, file) > 0) {
        read_row(add_row(results), line);
    }
    free(line);
    fclose(file);
}
