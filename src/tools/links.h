/* SPDX-License-Identifier: BSD-3-Clause
 * The doctor's row on put and get between every two visible GPUs. */
#ifndef CIS_TOOLS_LINKS_H
#define CIS_TOOLS_LINKS_H

#include <stdbool.h>

/* Adds the row and its matrix to the table. Each pair gets `seconds`. A
 * terminal on stderr is shown the progress. */
void cis_links_examine(unsigned seconds, bool verbose);

#endif
