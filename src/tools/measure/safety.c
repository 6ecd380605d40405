/* SPDX-License-Identifier: BSD-3-Clause
 * What becomes of memory, and of a key to it, when its owner frees it or dies.
 *
 * Each job starts with a read that is checked, so that rank 0 is known to have
 * mapped the memory through the transport. Each ends without closing UCP, which
 * it may have left in any state.
 */
#include "jobs.h"
#include "lane.h"
#include "pair.h"
#include "route.h"

#include <stdlib.h>
#include <unistd.h>

/* Large enough to stand out from the driver's own use of memory. */
#define OWNED_BYTES  ((size_t)512 << 20)
#define WAIT_SECONDS 2.0

enum {
    OLD_SEED = 1,
    NEW_SEED
};

static const cis_workload_t one_read = {.op          = CIS_OP_GET,
                                        .size        = 1 << 20,
                                        .window      = 1,
                                        .pieces      = 1,
                                        .allocations = 1,
                                        .owned_bytes = OWNED_BYTES};

static void share_and_read(const char *transport, cis_area_t *area,
                           cis_lane_t *lane)
{
    cis_route_watch(transport);
    cis_area_create(area, &one_read, OLD_SEED);
    cis_lane_open(lane, cis_lane_context_create(), area);

    cis_area_clear(area);
    if (cis_pair_rank == 0) {
        cis_lane_run_round(lane, 0);
    }
    cis_lane_barrier(lane);
    cis_lane_check_route(cis_route_take_bytes(), one_read.size);
    cis_area_check(area, 0);
}

static void free_in_owner(cis_area_t *area, cis_lane_t *lane)
{
    if (cis_pair_rank == 1) {
        cis_lane_unmap(lane);
        cis_area_free(area);
    }
    cis_lane_barrier(lane);
}

static size_t free_on_owners_device(void)
{
    size_t unused, total;

    cis_check_cuda(cis_gpu_enter(cis_pair_device(1)),
                   "entering the owner's GPU");
    CIS_CUDA(MemGetInfo(&unused, &total));
    cis_pair_enter();
    return unused;
}

/* Rank 0: answers whether that device gets back to `free_before`. */
static void answer_if_returned(cis_lane_t *lane, size_t free_before)
{
    double deadline = cis_seconds() + WAIT_SECONDS;
    bool returned;

    do {
        ucp_worker_progress(lane->worker);
        usleep(1000);
        returned = free_on_owners_device() + (OWNED_BYTES / 2) > free_before;
    } while (!returned && cis_seconds() < deadline);

    cis_answer("outcome=%s", returned ? "comes back" : "stays occupied");
}

void cis_job_freed(char **words)
{
    size_t free_before = 0;
    cis_area_t area;
    cis_lane_t lane;

    cis_pair_enter();
    share_and_read(words[0], &area, &lane);
    if (cis_pair_rank == 0) {
        cis_lane_release_keys(&lane);
        free_before = free_on_owners_device() + OWNED_BYTES;
    }

    cis_lane_barrier(&lane);
    free_in_owner(&area, &lane);
    if (cis_pair_rank == 0) {
        answer_if_returned(&lane, free_before);
    }
    cis_pair_barrier();
    _exit(EXIT_SUCCESS);
}

void cis_job_killed(char **words)
{
    /* Before the owner has a context, whose memory returns in any case. */
    size_t free_before = 0;
    cis_area_t area;
    cis_lane_t lane;

    if (cis_pair_rank == 0) {
        cis_pair_enter();
        free_before = free_on_owners_device();
    }
    cis_pair_barrier();

    cis_pair_enter();
    share_and_read(words[0], &area, &lane);
    cis_lane_release_keys(&lane);
    cis_pair_kill_owner();
    answer_if_returned(&lane, free_before);
    _exit(EXIT_SUCCESS);
}

/* A free does not wait long for a peer, so a read at once could race with it.
 */
static void let_news_arrive(cis_lane_t *lane)
{
    for (int i = 0; i < 300; ++i) {
        ucp_worker_progress(lane->worker);
        usleep(1000);
    }
}

static const char *read_stale(cis_lane_t *lane)
{
    ucs_status_t status = cis_lane_try_piece(lane, 0, WAIT_SECONDS);

    if (status == UCS_INPROGRESS) {
        return "never completes";
    }
    if (status != UCS_OK) {
        return "an error";
    }
    if (cis_gpu.CtxSynchronize() != CUDA_SUCCESS) {
        return "a GPU fault";
    }
    return cis_area_holds(lane->area, OLD_SEED)   ? "the old data, no error"
           : cis_area_holds(lane->area, NEW_SEED) ? "newer data, no error"
                                                  : "garbage, no error";
}

void cis_job_stale(char **words)
{
    cis_area_t area, next;
    cis_lane_t lane;

    cis_pair_enter();
    share_and_read(words[0], &area, &lane);
    cis_area_clear(&area);
    free_in_owner(&area, &lane);
    cis_area_create(&next, &one_read, NEW_SEED);

    if (cis_pair_rank == 0) {
        let_news_arrive(&lane);
        cis_answer("outcome=%s", read_stale(&lane));
        cis_pair_barrier();
    } else {
        cis_lane_barrier(&lane);
    }
    _exit(EXIT_SUCCESS);
}
