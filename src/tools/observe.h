/* SPDX-License-Identifier: BSD-3-Clause
 * Finds out which UCX a command really loads, for `doctor -- COMMAND`. */
#ifndef CIS_TOOLS_OBSERVE_H
#define CIS_TOOLS_OBSERVE_H

#include <stdbool.h>

/* Runs the command until one of its processes first uses UCX, for `seconds` at
 * most, and ends it. That process's environment then becomes ours, with its UCX
 * named for the probe. Returns NULL, or what happened instead, which the caller
 * frees. The settings must be applied. */
char *cis_observe(char **command, unsigned seconds, bool verbose);

#endif
