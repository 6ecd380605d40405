/* SPDX-License-Identifier: BSD-3-Clause
 * What the user and the site have chosen for MPI. This file changes nothing.
 *
 * `command` is the program about to run, or NULL. The MPI meant is the one
 * beside it, or else the first on PATH.
 */
#ifndef CIS_TOOLS_MPI_CHOICES_H
#define CIS_TOOLS_MPI_CHOICES_H

#include <stdbool.h>

/* Whether the environment or a parameter file says on which transports and
 * devices Open MPI is to use UCX. */
bool cis_mpi_has_ucx_lists(const char *command);

/* Says on stderr which choices keep Open MPI away from UCX. */
void cis_mpi_complain(const char *command);

/* Adds the doctor's row. */
void cis_mpi_examine(const char *command);

#endif
