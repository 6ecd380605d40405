/* SPDX-License-Identifier: BSD-3-Clause
 * The two printed forms of a comparison. */
#ifndef CIS_TOOLS_PRINT_H
#define CIS_TOOLS_PRINT_H

#include "results.h"

#include <stdio.h>

void cis_results_print_text(const cis_results_t *results, FILE *out);

/* On stdout. */
void cis_results_print_json(const cis_results_t *results);

#endif
