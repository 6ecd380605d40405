/* SPDX-License-Identifier: BSD-3-Clause
 * Changes this process's environment so that its children use cuda_safe. */
#ifndef CIS_TOOLS_SETTINGS_H
#define CIS_TOOLS_SETTINGS_H

#include <stdbool.h>

typedef struct {
    bool keep_stock;
    bool no_mpi;
    bool site;    /* For a module file. */
    bool require; /* A process in which the module cannot work ends. */
} cis_wishes_t;

/* Extends the user's settings, and says on stderr which of them stand in the
 * way. `command` is the program about to run, or NULL. */
void cis_settings_apply(const cis_wishes_t *wishes, const char *command);

/* Prints the variables that were set as commands for a POSIX shell. */
void cis_settings_print(void);

/* In place of both: prints a module file in Tcl, and spoils the environment. */
void cis_settings_print_modulefile(const cis_wishes_t *wishes);

#endif
