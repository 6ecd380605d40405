/* SPDX-License-Identifier: BSD-3-Clause
 * ucx-cuda-safe compare: runs cuda_safe and stock in turn, on this machine. */
#ifndef CIS_TOOLS_COMPARE_H
#define CIS_TOOLS_COMPARE_H

#include <stdbool.h>

/* The environment must load the module and leave stock in place. `seconds`
 * limits each run of the probe. Without `may_fault`, stock reads no freed
 * memory. `plot` is NULL, or the SVG file to draw in. Returns the exit status:
 * a failure if cuda_safe fails a run, with or without its kernel, or breaks a
 * promise. Stock's failures are results. */
int cis_compare(bool quick, bool json, bool may_fault, const char *plot,
                unsigned seconds);

#endif
