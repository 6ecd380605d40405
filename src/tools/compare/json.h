/* SPDX-License-Identifier: BSD-3-Clause
 * A comparison as JSON, on stdout. */
#ifndef CIS_TOOLS_JSON_H
#define CIS_TOOLS_JSON_H

#include "results.h"

void cis_results_print_json(const cis_results_t *results);

#endif
