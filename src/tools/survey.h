/* SPDX-License-Identifier: BSD-3-Clause
 * What the running processes of this user say of themselves. One thread; the
 * result lasts until the command ends. */
#ifndef CIS_TOOLS_SURVEY_H
#define CIS_TOOLS_SURVEY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    CIS_COUNTERS_MAX = 128
};

typedef struct {
    uint64_t id;
    uint64_t put_bytes, get_bytes, mapped_bytes;
    char last_fallback[64]; /* Empty for none. */
} cis_peer_row_t;

typedef struct {
    uint64_t ids[4]; /* One for each copy of UCX. */
    size_t id_count;
    pid_t pid; /* In our PID namespace if we see it there, else its own. */
    uintmax_t apart; /* 0 if we see it, else its PID namespace or its id. */
    char command[17];
    bool answered;
    uint64_t values[CIS_COUNTERS_MAX];
    cis_peer_row_t *peers;
    size_t peer_count;
} cis_process_row_t;

typedef struct {
    /* Processes may run other releases, so these are whatever they send. */
    char *names[CIS_COUNTERS_MAX];
    size_t name_count;
    cis_process_row_t *processes; /* In the order of their pids. */
    size_t process_count;
} cis_survey_t;

/* Waits for an answer only from a process that may be `only`, unless that is 0.
 */
const cis_survey_t *cis_survey(pid_t only);

/* NULL for one on another node, or in another network namespace. */
const cis_process_row_t *cis_survey_find(uint64_t id);

#endif
