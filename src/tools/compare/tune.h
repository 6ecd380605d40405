/* SPDX-License-Identifier: BSD-3-Clause
 * ucx-cuda-safe tune. */
#ifndef CIS_TOOLS_TUNE_H
#define CIS_TOOLS_TUNE_H

#include <stdbool.h>

/* Prints text for a ucx.conf, and returns an exit status. `seconds` limits each
 * step. */
int cis_tune(bool quick, unsigned seconds);

#endif
