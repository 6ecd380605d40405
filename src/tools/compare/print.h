/* SPDX-License-Identifier: BSD-3-Clause
 * A comparison as a table. */
#ifndef CIS_TOOLS_PRINT_H
#define CIS_TOOLS_PRINT_H

#include "results.h"

#include <stdio.h>

void cis_results_print_text(const cis_results_t *results, FILE *out);

#endif
