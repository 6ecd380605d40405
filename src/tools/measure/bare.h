/* SPDX-License-Identifier: BSD-3-Clause
 * The driver alone: one copy call per piece, and one wait per round.
 *
 * Rank 0 does all the work; a tag workload is a get. Both ranks open and close
 * in the main thread. In between, one thread at a time may run rounds.
 */
#ifndef CIS_MEASURE_BARE_H
#define CIS_MEASURE_BARE_H

#include "area.h"

typedef struct {
    const cis_area_t *area;
    CUipcMemHandle *handles;
    cis_side_t mapped; /* The peer's side; a base is 0 until its first use */
    CUstream stream;
} cis_bare_t;

void cis_bare_open(cis_bare_t *bare, const cis_area_t *area);
void cis_bare_close(cis_bare_t *bare);
void cis_bare_run_round(cis_bare_t *bare, size_t round);

#endif
