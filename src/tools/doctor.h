/* SPDX-License-Identifier: BSD-3-Clause
 * Finds out whether a job in this environment would use cuda_safe. */
#ifndef CIS_TOOLS_DOCTOR_H
#define CIS_TOOLS_DOCTOR_H

#include <stdbool.h>

/* Fills the table, for the UCX that the command loads, unless that is empty.
 * Each step gets `seconds`. With `verbose`, what UCX printed goes to stderr.
 * The settings must be applied. */
void cis_doctor_examine(char **command, unsigned seconds, bool verbose);

#endif
