/* SPDX-License-Identifier: BSD-3-Clause
 * Runs the probe, which does all that needs UCX or the driver. Either may be
 * missing, crash or hang, and the command must outlive that. */
#ifndef CIS_TOOLS_CHILD_H
#define CIS_TOOLS_CHILD_H

typedef struct {
    char *answer;  /* What it wrote to CIS_PROBE_FD */
    char *output;  /* Its stdout and stderr */
    char *failure; /* How it ended, or NULL if it ended well */
} cis_child_t;

/* Runs the probe with one argument, for `seconds` at most. `settings` is a
 * list of NAME=value, ended by NULL, for the probe alone. */
cis_child_t cis_child_run(const char *argument, char *const *settings,
                          unsigned seconds);

/* The same for another program that answers as the probe does. */
cis_child_t cis_child_run_program(const char *probe, const char *argument,
                                  char *const *settings, unsigned seconds);

/* How it ended, and the first thing that it complained of. This cuts its output
 * short. The caller frees the result. */
char *cis_child_explain(cis_child_t *child);

void cis_child_free(cis_child_t *child);

#endif
