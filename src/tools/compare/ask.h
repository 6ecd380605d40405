/* SPDX-License-Identifier: BSD-3-Clause
 * Has the measuring program do a job, and reads its answer; see measure.h. */
#ifndef CIS_TOOLS_ASK_H
#define CIS_TOOLS_ASK_H

#include "../child.h"
#include "results.h"

#define CIS_SETTING "UCX_CUDA_IPC_SAFE_"
#define CIS_NO_KERNEL                                                          \
    "copies stood in for the kernel; a job with UCX_LOG_LEVEL=diag says why"

/* Takes over `job`. `more` is NULL, or up to 8 settings ended by NULL. */
cis_child_t cis_ask(const char *transport, char *job, char *const *more,
                    unsigned seconds);

/* The same, with `program` in the measuring program's place unless NULL. */
cis_child_t cis_ask_program(const char *program, const char *transport,
                            char *job, char *const *more, unsigned seconds);

/* Ends the command if there is no answer. */
cis_machine_t cis_ask_machine(const char *verb, unsigned seconds);

/* A counter of the module, over both ranks of a job that had `more`. */
double cis_counted(const cis_child_t *child, const char *counter);

/* A copy of the field's value in the first line of `text`, or NULL. */
char *cis_field(const char *text, const char *name);
double cis_number(const char *line, const char *name);
const char *cis_next_line(const char *text);

/* Why `line` of the answer is not the one that was hoped for. */
char *cis_explain(const cis_child_t *child, const char *line);

#endif
