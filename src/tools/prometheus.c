/* SPDX-License-Identifier: BSD-3-Clause
 * Prometheus wants all samples of a metric together, base units, "_total" on
 * counters, and labels in place of sums. */
#include "prometheus.h"
#include "util.h"

#include "base/stats.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "ucx_cuda_safe_"
#define REASON "fallback_"

#define LISTED(upper, lower) #lower ","

typedef enum {
    PEER_PUT,
    PEER_GET,
    PEER_MAPPED,
    PEER_FALLBACK,
    PEER_LAST
} peer_metric_t;

static const struct {
    const char *name, *help;
} peer_metrics[] = {
    [PEER_PUT]      = {"peer_put_bytes_total", "Bytes put to a peer"},
    [PEER_GET]      = {"peer_get_bytes_total", "Bytes got from a peer"},
    [PEER_MAPPED]   = {"peer_mapped_bytes", "A peer's memory that is mapped"},
    [PEER_FALLBACK] = {"peer_last_fallback_info",
                       "Why a peer's key was last refused"}};

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) &&
           strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static bool is_reason(const char *name)
{
    return strncmp(name, REASON, strlen(REASON)) == 0;
}

static void print_head(const char *metric, const char *help)
{
    printf("# HELP " PREFIX "%s %s.\n# TYPE " PREFIX "%s %s\n", metric, help,
           metric, ends_with(metric, "_total") ? "counter" : "gauge");
}

/* A value must be UTF-8, and has escapes for only three characters. */
static void print_label(const char *name, const char *value)
{
    printf(",%s=\"", name);
    while (*value != '\0') {
        int length = cis_printable_length(value);

        if (length > 0) {
            printf("%s%.*s", strchr("\\\"", *value) ? "\\" : "", length, value);
        } else {
            fputs((*value == '\n') ? "\\n" : "\xef\xbf\xbd", stdout);
        }
        value += (length > 0) ? length : 1;
    }
    putchar('"');
}

/* The id keeps apart the equal pids of two containers. */
static void begin_sample(const char *metric, const cis_process_row_t *process)
{
    printf(PREFIX "%s{id=\"%016" PRIx64 "\",pid=\"%d\"", metric,
           process->ids[0], (int)process->pid);
    print_label("command", process->command);
}

static void print_samples(const cis_survey_t *survey, const char *metric,
                          size_t index)
{
    const char *name = survey->names[index];

    for (size_t p = 0; p < survey->process_count; ++p) {
        const uint64_t value = survey->processes[p].values[index];

        if (!survey->processes[p].answered) {
            continue;
        }

        begin_sample(metric, &survey->processes[p]);
        if (is_reason(name)) {
            print_label("reason", name + strlen(REASON));
        }
        if (ends_with(name, "_us")) {
            printf("} %" PRIu64 ".%06" PRIu64 "\n", value / 1000000,
                   value % 1000000);
        } else {
            printf("} %" PRIu64 "\n", value);
        }
    }
}

static void print_counter(const cis_survey_t *survey, size_t index)
{
    const char *name    = survey->names[index];
    const bool is_gauge = cis_list_has(CIS_GAUGE_STATS(LISTED), ",", name);
    char *metric =
        ends_with(name, "_us")
            ? cis_format("%.*s_seconds_total", (int)strlen(name) - 3, name)
            : cis_format("%s%s", name, is_gauge ? "" : "_total");
    char *help = cis_format("cuda_safe's %s", name);

    print_head(metric, help);
    print_samples(survey, metric, index);
    free(help);
    free(metric);
}

static void print_peer(peer_metric_t metric, const cis_process_row_t *process,
                       const cis_peer_row_t *peer)
{
    const uint64_t values[]        = {[PEER_PUT]      = peer->put_bytes,
                                      [PEER_GET]      = peer->get_bytes,
                                      [PEER_MAPPED]   = peer->mapped_bytes,
                                      [PEER_FALLBACK] = 1};
    const cis_process_row_t *other = cis_survey_find(peer->id);

    if (metric == PEER_FALLBACK && *peer->last_fallback == '\0') {
        return;
    }

    begin_sample(peer_metrics[metric].name, process);
    printf(",peer_id=\"%016" PRIx64 "\"", peer->id);
    if (other != NULL) {
        printf(",peer_pid=\"%d\"", (int)other->pid);
        print_label("peer_command", other->command);
    }
    if (metric == PEER_FALLBACK) {
        print_label("reason", peer->last_fallback);
    }
    printf("} %" PRIu64 "\n", values[metric]);
}

void cis_prometheus_print(const cis_survey_t *survey)
{
    const cis_process_row_t *processes = survey->processes;

    print_head("up", "Whether the process answered");
    for (size_t p = 0; p < survey->process_count; ++p) {
        begin_sample("up", &processes[p]);
        printf("} %d\n", processes[p].answered);
    }

    for (size_t i = 0; i < survey->name_count; ++i) {
        if (!is_reason(survey->names[i]) &&
            strcmp(survey->names[i], "fallbacks") != 0) {
            print_counter(survey, i);
        }
    }

    print_head("fallbacks_total", "Keys that were refused");
    for (size_t i = 0; i < survey->name_count; ++i) {
        if (is_reason(survey->names[i])) {
            print_samples(survey, "fallbacks_total", i);
        }
    }

    for (peer_metric_t metric = 0; metric < PEER_LAST; ++metric) {
        print_head(peer_metrics[metric].name, peer_metrics[metric].help);
        for (size_t p = 0; p < survey->process_count; ++p) {
            for (size_t i = 0; i < processes[p].peer_count; ++i) {
                print_peer(metric, &processes[p], &processes[p].peers[i]);
            }
        }
    }
}
