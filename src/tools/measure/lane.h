/* SPDX-License-Identifier: BSD-3-Clause
 * One thread's UCP worker, connected to its twin in the other rank.
 *
 * Both ranks open and close their lanes in the main thread, in the same order.
 * In between, one thread at a time may use a lane.
 */
#ifndef CIS_MEASURE_LANE_H
#define CIS_MEASURE_LANE_H

#include "area.h"

#include <ucp/api/ucp.h>

typedef struct {
    ucp_context_h context;
    const cis_area_t *area;
    ucp_worker_h worker;
    ucp_ep_h ep;
    ucp_mem_h *memory; /* One per own allocation; NULL for tag messages */
    ucp_rkey_h *keys;  /* One per allocation of the peer; only in rank 0 */
    size_t outstanding;
} cis_lane_t;

/* Whether the UCX in use is 1.<minor> or later. */
bool cis_ucx_since(unsigned minor);

/* The first returns what the second fails with. */
ucs_status_t cis_lane_context_try(ucp_context_h *context_p);
ucp_context_h cis_lane_context_create(void);

/* Connects a lane that has no area. Both ranks get an error if either has one;
 * a NULL context is an error. Close the lane in any case. */
ucs_status_t cis_lane_connect(cis_lane_t *lane, ucp_context_h context);

/* Connects, and for put and get also shares the area. */
void cis_lane_open(cis_lane_t *lane, ucp_context_h context,
                   const cis_area_t *area);
void cis_lane_close(cis_lane_t *lane);

/* The parts of closing that one rank can do early. */
void cis_lane_release_keys(cis_lane_t *lane);
void cis_lane_unmap(cis_lane_t *lane);

/* A barrier that keeps the worker going. */
void cis_lane_barrier(cis_lane_t *lane);

/* Both ranks: fails unless their bytes from route.h add up to `expected`. */
void cis_lane_check_route(size_t bytes, size_t expected);

/* Sends or receives one tag message, and waits for it. */
void cis_lane_move(cis_lane_t *lane, bool send, void *buffer, size_t size);

/* Moves one piece, and returns its status. After UCS_INPROGRESS, which means
 * that `seconds` have passed, the lane cannot be closed. */
ucs_status_t cis_lane_try_piece(cis_lane_t *lane, size_t piece, double seconds);

/* Posts this rank's part of a round; it has ended when none is outstanding. */
void cis_lane_post(cis_lane_t *lane, size_t round);

/* Waits until the data of the posted round has arrived. */
void cis_lane_wait(cis_lane_t *lane);

/* Posts a round and waits. */
void cis_lane_run_round(cis_lane_t *lane, size_t round);

#endif
