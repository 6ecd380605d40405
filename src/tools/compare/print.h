/* SPDX-License-Identifier: BSD-3-Clause
 * The two printed forms of a comparison. */
#ifndef CIS_TOOLS_PRINT_H
#define CIS_TOOLS_PRINT_H

#include "results.h"

#include <stdio.h>

void cis_results_print_text(const cis_results_t *results, FILE *out);

/* On stdout. */
void cis_results_print_json(const cis_results_t *results);

void cis_machine_print(const cis_machine_t *machine, FILE *out);

/* NULL if the figures mean what they say. */
const char *cis_caveat(const cis_machine_t *machine);

/* The spread is from the fastest turn to the slowest, over the median. */
double cis_median(const cis_times_t *times, double *spread_p);

#endif
