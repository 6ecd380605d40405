/* SPDX-License-Identifier: BSD-3-Clause
 * Changes this process's environment so that its children use cuda_safe. */
#ifndef CIS_TOOLS_SETTINGS_H
#define CIS_TOOLS_SETTINGS_H

#include <stdbool.h>

/* Extends the user's settings, and says on stderr which of them stand in the
 * way. `command` is the program about to run, or NULL. */
void cis_settings_apply(bool keep_stock, const char *command);

/* Prints the variables that were set as commands for a POSIX shell. */
void cis_settings_print(void);

#endif
