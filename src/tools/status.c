/* SPDX-License-Identifier: BSD-3-Clause
 * Prints the figures of running processes as text or as JSON. */
#include "status.h"
#include "prometheus.h"
#include "survey.h"
#include "util.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const cis_survey_t *survey;

static void print_name(const cis_process_row_t *process)
{
    printf("%d ", (int)process->pid);
    cis_print_plain_text(process->command);
    fputs((process->apart != 0) ? " (in another PID namespace)" : "", stdout);
}

static void print_counters(const cis_process_row_t *process, bool json)
{
    for (size_t i = 0; process->answered && i < survey->name_count; ++i) {
        if (json) {
            printf("%s\"%s\": %" PRIu64, (i == 0) ? "" : ", ", survey->names[i],
                   process->values[i]);
        } else if (process->values[i] != 0) {
            printf("  %-28s %" PRIu64 "\n", survey->names[i],
                   process->values[i]);
        }
    }
}

static void print_text(const cis_process_row_t *process)
{
    print_name(process);
    puts(process->answered ? "" : ": no answer; is it stopped?");
    print_counters(process, false);

    for (size_t i = 0; i < process->peer_count; ++i) {
        const cis_peer_row_t *peer     = &process->peers[i];
        const cis_process_row_t *other = cis_survey_find(peer->id);

        fputs("  peer ", stdout);
        if (other != NULL) {
            print_name(other);
        } else {
            printf("%016" PRIx64, peer->id);
        }
        printf(": put %" PRIu64 ", got %" PRIu64 ", mapped %" PRIu64
               " bytes%s%s\n",
               peer->put_bytes, peer->get_bytes, peer->mapped_bytes,
               (*peer->last_fallback != '\0') ? "; last fallback " : "",
               peer->last_fallback);
    }
}

static void print_json_name(const cis_process_row_t *process, uint64_t id)
{
    printf("{\"id\": \"%016" PRIx64 "\", ", id);
    if (process != NULL) {
        printf("\"pid\": %d, ", (int)process->pid);
        cis_print_json_field("command", process->command, ", ");
    } else {
        fputs("\"pid\": null, \"command\": null, ", stdout);
    }
}

static void print_json(const cis_process_row_t *process, bool is_first)
{
    fputs(is_first ? "\n    " : ",\n    ", stdout);
    print_json_name(process, process->ids[0]);
    printf("\"answered\": %s, \"counters\": {",
           process->answered ? "true" : "false");
    print_counters(process, true);
    fputs("}, \"peers\": [", stdout);

    for (size_t i = 0; i < process->peer_count; ++i) {
        const cis_peer_row_t *peer = &process->peers[i];

        fputs((i == 0) ? "" : ", ", stdout);
        print_json_name(cis_survey_find(peer->id), peer->id);
        printf("\"put_bytes\": %" PRIu64 ", \"get_bytes\": %" PRIu64
               ", \"mapped_bytes\": %" PRIu64 ", ",
               peer->put_bytes, peer->get_bytes, peer->mapped_bytes);
        if (*peer->last_fallback != '\0') {
            cis_print_json_field("last_fallback", peer->last_fallback, "}");
        } else {
            fputs("\"last_fallback\": null}", stdout);
        }
    }
    fputs("]}", stdout);
}

/* Returns whether all answered. */
static bool print_all(const cis_survey_t *chosen, bool json)
{
    cis_process_row_t total = {.answered = true};
    bool all_answered       = true;

    fputs(json ? "{\n  \"processes\": [" : "", stdout);
    for (size_t p = 0; p < chosen->process_count; ++p) {
        const cis_process_row_t *process = &chosen->processes[p];

        if (json) {
            print_json(process, p == 0);
        } else {
            print_text(process);
        }

        all_answered &= process->answered;
        for (size_t i = 0; i < chosen->name_count; ++i) {
            total.values[i] += process->values[i];
        }
    }

    if (json) {
        total.answered = chosen->process_count > 0;
        fputs("\n  ],\n  \"total\": {", stdout);
        print_counters(&total, json);
        puts("}\n}");
    } else if (chosen->process_count > 1) {
        printf("total of %zu processes\n", chosen->process_count);
        print_counters(&total, json);
    }
    return all_answered;
}

bool cis_status_print(pid_t only, cis_status_format_t format)
{
    cis_survey_t chosen;
    bool all_answered = true;

    survey = cis_survey(only);
    chosen = *survey;
    if (only != 0) {
        while (chosen.process_count > 0 && chosen.processes->pid != only) {
            ++chosen.processes;
            --chosen.process_count;
        }
        while (chosen.process_count > 0 &&
               chosen.processes[chosen.process_count - 1].pid != only) {
            --chosen.process_count;
        }
    }

    if (format == CIS_FORMAT_PROMETHEUS) {
        cis_prometheus_print(&chosen);
    } else if (format == CIS_FORMAT_JSON || chosen.process_count > 0) {
        all_answered = print_all(&chosen, format == CIS_FORMAT_JSON);
    } else {
        printf("%s of this user and network namespace has used cuda_safe.\n",
               (only == 0) ? "No process" : "No such process");
    }
    return all_answered && (only == 0 || chosen.process_count > 0);
}
