/* SPDX-License-Identifier: BSD-3-Clause
 * A comparison as a picture in SVG, which needs no plotting library on the
 * GPU's host. */
#ifndef CIS_TOOLS_PLOT_H
#define CIS_TOOLS_PLOT_H

#include "results.h"

#include <stdio.h>

void cis_results_plot(const cis_results_t *results, FILE *out);

#endif
