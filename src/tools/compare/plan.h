/* SPDX-License-Identifier: BSD-3-Clause
 * The rows whose speed is compared.
 *
 * bench/run has rows of its own, in the file that CIS_PLAN_VARIABLE names. Each
 * line is a row, of NAME=value between tabs:
 *
 *   name       for the report
 *   unit       us, M/s or GB/s
 *   size       of one operation, in bytes
 *   workload   as measure/workload.h has it
 *   group      neighbours of one group share processes, and these two:
 *   turns      how often each column is measured
 *   program    optional: it takes the measuring program's place
 *   launches   1 if the copy kernel must find work in this row
 *   curve      optional: neighbours with the same title are plotted by size
 *   COLUMN     for each column that the row has: the seconds per operation
 *              that are known already, if any, between commas
 */
#ifndef CIS_TOOLS_PLAN_H
#define CIS_TOOLS_PLAN_H

#include "results.h"

#define CIS_PLAN_VARIABLE "CIS_COMPARE_PLAN"

/* Each sets the speed rows of `results`. A bad file ends the command. */
void cis_plan_default(cis_results_t *results);
void cis_plan_read(cis_results_t *results, const char *path);

#endif
