/* SPDX-License-Identifier: BSD-3-Clause
 * One thread's UCP worker, connected to its twin in the other rank.
 *
 * Both ranks open and close their lanes in the main thread, in the same order.
 * In between, one thread at a time may use a lane.
 */
#ifndef BENCH_LANE_H
#define BENCH_LANE_H

#include "area.h"

#include <ucp/api/ucp.h>

typedef struct {
    ucp_context_h context;
    const area_t *area;
    ucp_worker_h worker;
    ucp_ep_h ep;
    ucp_mem_h *memory; /* One per own allocation; NULL for tag messages */
    ucp_rkey_h *keys;  /* One per allocation of the peer; only in rank 0 */
    size_t outstanding;
} lane_t;

ucp_context_h lane_context_create(void);

void lane_open(lane_t *lane, ucp_context_h context, const area_t *area);
void lane_close(lane_t *lane);

/* Posts this rank's part of a round; it has ended when none is outstanding. */
void lane_post(lane_t *lane, size_t round);

/* Posts a round and waits until its data has arrived. */
void lane_run_round(lane_t *lane, size_t round);

#endif
