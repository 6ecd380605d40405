/* SPDX-License-Identifier: BSD-3-Clause
 * Times the speed rows, with the columns taking turns. */
#ifndef CIS_TOOLS_TURNS_H
#define CIS_TOOLS_TURNS_H

#include "results.h"

/* How often cis_turns_take() will call `announce`. */
unsigned cis_turns_count(const cis_results_t *results);

/* `seconds` limits each run of the measuring program. A failure of any column
 * but stock's clears results->ok. */
void cis_turns_take(cis_results_t *results, unsigned seconds,
                    void (*announce)(const char *what, const char *whose));

#endif
