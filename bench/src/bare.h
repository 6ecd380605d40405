/* SPDX-License-Identifier: BSD-3-Clause
 * The driver alone: one copy call per piece, and one wait per round.
 *
 * Rank 0 does all the work; a tag workload is a get. Both ranks open and close
 * in the main thread. In between, one thread at a time may run rounds.
 */
#ifndef BENCH_BARE_H
#define BENCH_BARE_H

#include "area.h"

typedef struct {
    const area_t *area;
    CUipcMemHandle *handles;
    side_t mapped; /* The peer's side; a base is 0 until its first use */
    CUstream stream;
} bare_t;

void bare_open(bare_t *bare, const area_t *area);
void bare_close(bare_t *bare);
void bare_run_round(bare_t *bare, size_t round);

#endif
