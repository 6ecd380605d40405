/* SPDX-License-Identifier: BSD-3-Clause
 * Usage: host_work TRANSPORT WORKLOAD...
 *
 * Counts driver calls in steady state, on the simulated driver in its stepped
 * mode. All pending copies end just before each progress call, so that neither
 * transport polls more often than its design makes it. Prints one line of JSON
 * per workload, with the sums over both ranks.
 */
#include "area.h"
#include "cudasim.h"
#include "lane.h"
#include "link.h"
#include "pair.h"
#include "route.h"

#include <stdio.h>
#include <stdlib.h>

/* Pools and tables have reached their size after this many laps. */
enum {
    WARM_LAPS = 2
};

typedef void (*round_t)(void *state, size_t round);

typedef struct {
    link_t link;
    uct_completion_t *completions;
} rma_t;

static const cudasim_t *sim;
static size_t rma_outstanding;

static const struct {
    const char *name;
    const char *calls;
} kinds[] = {
    {"calls", "*"},
    {"copy_calls", "cuMemcpyAsync,cuMemcpyDtoDAsync,cuMemcpyBatchAsync"},
    {"event_calls", "cuEventCreate,cuEventRecord,cuEventQuery,cuStreamQuery,"
                    "cuStreamWaitEvent,cuEventSynchronize,cuStreamSynchronize"},
    {"pointer_calls",
     "cuPointerGetAttribute,cuPointerGetAttributes,cuMemGetAddressRange"},
    {"open_calls", "cuIpcOpenMemHandle"}};

enum {
    KINDS = sizeof(kinds) / sizeof(kinds[0])
};

static void on_complete(uct_completion_t *completion)
{
    check_ucx(completion->status, "an operation");
    --rma_outstanding;
}

static void post_rma(rma_t *rma, size_t piece, uct_completion_t *completion)
{
    const area_t *area  = rma->link.area;
    const uct_iov_t iov = {.buffer =
                               (void *)area_address(area, &area->own, piece),
                           .length = area->workload->size,
                           .count  = 1};
    uint64_t remote     = area_address(area, &area->peer, piece);
    uct_rkey_t key = rma->link.keys[side_allocation(&area->peer, piece)].rkey;
    ucs_status_t status;

    *completion = (uct_completion_t){.func = on_complete, .count = 1};
    status =
        area->workload->op == OP_PUT
            ? uct_ep_put_zcopy(rma->link.ep, &iov, 1, remote, key, completion)
            : uct_ep_get_zcopy(rma->link.ep, &iov, 1, remote, key, completion);
    check_ucx(status, "posting");
    rma_outstanding += status == UCS_INPROGRESS;
}

static void rma_round(void *state, size_t round)
{
    rma_t *rma                 = state;
    const workload_t *workload = rma->link.area->workload;

    if (pair_rank != 0) {
        return;
    }

    for (size_t i = 0; i < workload->window; ++i) {
        post_rma(rma, workload_piece(workload, round, i), &rma->completions[i]);
    }
    for (size_t i = 0; i < workload->empty_polls; ++i) {
        uct_worker_progress(rma->link.worker);
    }
    while (rma_outstanding > 0) {
        sim->step(UINT64_MAX);
        uct_worker_progress(rma->link.worker);
    }
}

static void keys_round(void *state, size_t round)
{
    link_t *link               = state;
    const workload_t *workload = link->area->workload;
    const side_t *side = pair_rank == 0 ? &link->area->peer : &link->area->own;

    for (size_t i = 0; i < workload->window; ++i) {
        size_t allocation =
            side_allocation(side, workload_piece(workload, round, i));
        uct_rkey_bundle_t key;

        if (pair_rank == 0) {
            UCX(uct_rkey_unpack(link->component, &link->packed[allocation],
                                &key));
            UCX(uct_rkey_release(link->component, &key));
        } else {
            link_pack(link, allocation);
        }
    }
}

/* Only one rank runs at a time, so each run sees the same order of events. */
static unsigned take_turns(const lane_t *lane)
{
    unsigned events = 0;

    for (int rank = 0; rank < 2; ++rank) {
        if (rank == pair_rank) {
            sim->step(UINT64_MAX);
            events = ucp_worker_progress(lane->worker);
        }
        pair_barrier();
    }
    return events;
}

static void tag_round(void *state, size_t round)
{
    lane_t *lane    = state;
    bool unexpected = lane->area->workload->op == OP_UNEXPECTED;
    bool first      = pair_rank == (unexpected ? 1 : 0);

    if (first) {
        lane_post(lane, round);
    }
    pair_barrier();
    while (unexpected && !pair_agree(take_turns(lane) == 0)) {
    }
    if (!first) {
        lane_post(lane, round);
    }
    while (!pair_agree(lane->outstanding == 0)) {
        take_turns(lane);
    }
}

/* lib/callgrind.py profiles this function by name, so the compiler must keep
 * it whole, and the warm-up must not use it. */
static void measured_rounds(round_t run_round, void *state, size_t rounds)
{
    for (size_t round = 0; round < rounds; ++round) {
        run_round(state, round);
    }
}

static void warm_up(round_t run_round, void *state, const workload_t *workload)
{
    for (size_t i = 0; i < WARM_LAPS * workload_lap(workload); ++i) {
        run_round(state, i);
    }
    pair_barrier();
}

/* Returns how many operations it measured. */
static size_t measure(round_t run_round, void *state,
                      const workload_t *workload)
{
    __typeof__(measured_rounds) *volatile never_inlined = measured_rounds;
    size_t lap    = workload_lap(workload);
    size_t rounds = workload->rounds > lap ? workload->rounds : lap;
    uint64_t counts[KINDS], *theirs;

    sim->reset();
    never_inlined(run_round, state, rounds);
    for (size_t i = 0; i < KINDS; ++i) {
        counts[i] = sim->calls(kinds[i].calls);
    }

    theirs = pair_swap(counts, sizeof(counts));
    if (pair_rank == 0) {
        printf("{\"operations\": %zu", rounds * workload->window);
        for (size_t i = 0; i < KINDS; ++i) {
            printf(", \"%s\": %zu", kinds[i].name,
                   (size_t)(counts[i] + theirs[i]));
        }
        printf("}\n");
    }
    free(theirs);
    return rounds * workload->window;
}

static void count_uct(const char *transport, const area_t *area)
{
    const workload_t *workload = area->workload;
    rma_t rma;

    link_open(&rma.link, transport, area);
    rma.completions =
        checked_calloc(workload->window, sizeof(*rma.completions));

    /* This also fills the cache, which stock does only at post. */
    warm_up(rma_round, &rma, workload);
    if (workload->op == OP_KEYS) {
        link_release_keys(&rma.link);
        warm_up(keys_round, &rma.link, workload);
        measure(keys_round, &rma.link, workload);
    } else {
        area_clear(area);
        measure(rma_round, &rma, workload);
        area_check(area, 0);
    }

    link_close(&rma.link);
    free(rma.completions);
}

static void count_ucp(const char *transport, const area_t *area)
{
    ucp_context_h context = lane_context_create();
    size_t operations;
    lane_t lane;

    route_watch(transport);
    lane_open(&lane, context, area);
    warm_up(tag_round, &lane, area->workload);

    area_clear(area);
    route_take_bytes();
    operations = measure(tag_round, &lane, area->workload);
    route_check(route_take_bytes(), operations * area->workload->size);
    area_check(area, 0);

    lane_close(&lane);
    route_watch(NULL);
    ucp_cleanup(context);
}

static void run_rank(int argc, char **argv)
{
    sim = cudasim_find();
    if (sim == NULL) {
        fail("host work is counted on the simulated driver: use contrib/sim");
    }

    for (int i = 2; i < argc; ++i) {
        workload_t workload = workload_parse(argv[i]);
        area_t area;

        area_create(&area, &workload, i);
        area_clear(&area);
        if (workload_is_tag(&workload)) {
            count_ucp(argv[1], &area);
        } else {
            count_uct(argv[1], &area);
        }
        area_destroy(&area);
    }
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fprintf(stderr, "Usage: %s TRANSPORT WORKLOAD...\n", argv[0]);
        return 2;
    }

    setenv("CUDASIM_STEPPED", "1", 1);
    setenv("CUDASIM_QUERIES", "0", 1);
    return pair_run(run_rank, argc, argv);
}
