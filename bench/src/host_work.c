/* SPDX-License-Identifier: BSD-3-Clause
 * Usage: host_work TRANSPORT WORKLOAD...
 *
 * Counts driver calls in steady state, on the simulated driver in its stepped
 * mode. All pending copies end just before each progress call, unless the
 * workload has turns, so that neither
 * transport polls more often than its design makes it. Answers as the measuring
 * program does, once per workload, with the sums over both ranks. For a
 * workload that computes, it adds the median time until a round's last copy has
 * started.
 */
#include "cudasim.h"
#include "link.h"
#include "tools/measure/lane.h"
#include "tools/measure/pair.h"
#include "tools/measure/route.h"
#include "tools/protocol.h"
#include "tools/util.h"
#include "uct/cuda_ipc_safe/abi/layout.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Pools and tables have reached their size after this many laps. */
enum {
    WARM_LAPS = 2
};

typedef void (*round_t)(void *state, size_t round);

typedef struct {
    link_t link;
    uct_completion_t *completions;
    double *delays; /* One for each round, if the workload computes. */
} rma_t;

static const cudasim_t *sim;
static size_t rma_outstanding;

static const struct {
    const char *name;
    const char *calls;
} kinds[] = {
    {"calls", "*"},
    {"copy_calls", "cuMemcpyAsync,cuMemcpyDtoDAsync,cuMemcpyBatchAsync"},
    {"launches", "cuLaunchKernel"},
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
    cis_check_ucx(completion->status, "an operation");
    --rma_outstanding;
}

static void post_rma(rma_t *rma, size_t piece, uct_completion_t *completion)
{
    const cis_area_t *area = rma->link.area;
    const uct_iov_t iov    = {
        .buffer = (void *)cis_area_address(area, &area->own, piece),
        .length = area->workload->size,
        .count  = 1};
    uint64_t remote = cis_area_address(area, &area->peer, piece);
    uct_rkey_t key =
        rma->link.keys[cis_side_allocation(&area->peer, piece)].rkey;
    ucs_status_t status;

    *completion = (uct_completion_t){.func = on_complete, .count = 1};
    status =
        area->workload->op == CIS_OP_PUT
            ? uct_ep_put_zcopy(rma->link.ep, &iov, 1, remote, key, completion)
            : uct_ep_get_zcopy(rma->link.ep, &iov, 1, remote, key, completion);
    cis_check_ucx(status, "posting");
    rma_outstanding += status == UCS_INPROGRESS;
}

static void post_list(rma_t *rma, size_t round)
{
#if CIS_UCX_SINCE(22)
    const cis_area_t *area = rma->link.area;
    const size_t count     = area->workload->window;
    void **buffers         = (void **)cis_calloc(count, sizeof(*buffers));
    size_t *lengths        = cis_calloc(count, sizeof(*lengths));
    uint64_t *remotes      = cis_calloc(count, sizeof(*remotes));
    uct_rkey_t *keys       = cis_calloc(count, sizeof(*keys));

    for (size_t i = 0; i < count; ++i) {
        size_t piece = cis_workload_piece(area->workload, round, i);

        buffers[i] = (void *)cis_area_address(area, &area->own, piece);
        lengths[i] = area->workload->size;
        remotes[i] = cis_area_address(area, &area->peer, piece);
        keys[i] = rma->link.keys[cis_side_allocation(&area->peer, piece)].rkey;
    }

    *rma->completions = (uct_completion_t){.func = on_complete, .count = 1};
    cis_check_ucx(uct_ep_put_sgl_zcopy(rma->link.ep, buffers, lengths, NULL,
                                       remotes, keys, NULL, NULL, count,
                                       rma->completions),
                  "posting a list");
    ++rma_outstanding;
    free((void *)buffers);
    free(lengths);
    free(remotes);
    free(keys);
#else
    (void)rma;
    (void)round;
    cis_fail("lists need UCX 1.22");
#endif
}

/* Returns the seconds until the driver has that many copies. */
static double compute(const cis_workload_t *workload)
{
    const double start = cis_seconds();
    const double end   = start + ((double)workload->compute * 1e-3);

    while (sim->counter(CUDASIM_PENDING_COPIES) < workload->window &&
           cis_seconds() < end) {
        usleep(10);
    }
    return cis_seconds() - start;
}

static void rma_round(void *state, size_t round)
{
    rma_t *rma                     = state;
    const cis_workload_t *workload = rma->link.area->workload;

    if (cis_pair_rank != 0) {
        return;
    }

    /* The gaps find a timer awake, dozing off and asleep. */
    if (workload->compute) {
        usleep(10 * round);
    }
    if (workload->list) {
        post_list(rma, round);
    }
    for (size_t i = 0; !workload->list && i < workload->window; ++i) {
        post_rma(rma, cis_workload_piece(workload, round, i),
                 &rma->completions[i]);
    }
    if (workload->compute) {
        rma->delays[round % workload->rounds] = compute(workload);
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
    link_t *link                   = state;
    const cis_workload_t *workload = link->area->workload;
    const cis_side_t *side =
        cis_pair_rank == 0 ? &link->area->peer : &link->area->own;

    for (size_t i = 0; i < workload->window; ++i) {
        size_t allocation =
            cis_side_allocation(side, cis_workload_piece(workload, round, i));
        uct_rkey_bundle_t key;

        if (cis_pair_rank == 0) {
            CIS_UCX(uct_rkey_unpack(link->component, &link->packed[allocation],
                                    &key));
            CIS_UCX(uct_rkey_release(link->component, &key));
        } else {
            link_pack(link, allocation);
        }
    }
}

/* Only one rank runs at a time, so each run sees the same order of events. */
static unsigned take_turns(const cis_lane_t *lane, bool copies_end)
{
    unsigned events = 0;

    for (int rank = 0; rank < 2; ++rank) {
        if (rank == cis_pair_rank) {
            sim->step(copies_end ? UINT64_MAX : 0);
            events = ucp_worker_progress(lane->worker);
        }
        cis_pair_barrier();
    }
    return events;
}

/* The first round of a lap does all of it, with the receives posted ahead. */
static void paced_round(void *state, size_t round)
{
    cis_lane_t *lane               = state;
    const cis_workload_t *workload = lane->area->workload;
    const size_t lap               = cis_workload_lap(workload);
    size_t turn                    = 0;

    if (round % lap != 0) {
        return;
    }

    for (size_t i = 0; cis_pair_rank == 0 && i < lap; ++i) {
        cis_lane_post(lane, round + i);
    }
    while (!cis_pair_agree(lane->outstanding == 0)) {
        if (cis_pair_rank == 1 && turn < lap) {
            cis_lane_post(lane, round + turn);
        }
        cis_pair_barrier();
        take_turns(lane, ++turn % workload->turns == 0);
    }
}

static void tag_round(void *state, size_t round)
{
    cis_lane_t *lane = state;
    bool unexpected  = lane->area->workload->op == CIS_OP_UNEXPECTED;
    bool first       = cis_pair_rank == (unexpected ? 1 : 0);

    if (first) {
        cis_lane_post(lane, round);
    }
    cis_pair_barrier();
    while (unexpected && !cis_pair_agree(take_turns(lane, true) == 0)) {
    }
    if (!first) {
        cis_lane_post(lane, round);
    }
    while (!cis_pair_agree(lane->outstanding == 0)) {
        take_turns(lane, true);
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

static void warm_up(round_t run_round, void *state,
                    const cis_workload_t *workload)
{
    for (size_t i = 0; i < WARM_LAPS * cis_workload_lap(workload); ++i) {
        run_round(state, i);
    }
    cis_pair_barrier();
}

/* Returns how many operations it measured. The caller ends the answer's line.
 */
static size_t measure(round_t run_round, void *state,
                      const cis_workload_t *workload)
{
    __typeof__(measured_rounds) *volatile never_inlined = measured_rounds;
    size_t lap    = cis_workload_lap(workload);
    size_t rounds = workload->rounds > lap ? workload->rounds : lap;
    uint64_t counts[KINDS], *theirs;

    sim->reset();
    never_inlined(run_round, state, rounds);
    for (size_t i = 0; i < KINDS; ++i) {
        counts[i] = sim->calls(kinds[i].calls);
    }

    theirs = cis_pair_swap(counts, sizeof(counts));
    if (cis_pair_rank == 0) {
        dprintf(CIS_PROBE_FD, "operations=%zu", rounds * workload->window);
        for (size_t i = 0; i < KINDS; ++i) {
            dprintf(CIS_PROBE_FD, "\t%s=%zu", kinds[i].name,
                    (size_t)(counts[i] + theirs[i]));
        }
    }
    free(theirs);
    return rounds * workload->window;
}

static void count_uct(const char *transport, const cis_area_t *area)
{
    const cis_workload_t *workload = area->workload;
    rma_t rma;

    link_open(&rma.link, transport, area);
    rma.completions = cis_calloc(workload->window, sizeof(*rma.completions));
    rma.delays      = cis_calloc(workload->rounds, sizeof(*rma.delays));

    /* This also fills the cache, which stock does only at post. */
    warm_up(rma_round, &rma, workload);
    if (workload->op == CIS_OP_KEYS) {
        link_release_keys(&rma.link);
        warm_up(keys_round, &rma.link, workload);
        measure(keys_round, &rma.link, workload);
    } else {
        cis_area_clear(area);
        measure(rma_round, &rma, workload);
        cis_area_check(area, 0);
    }

    if (workload->compute && cis_pair_rank == 0) {
        cis_sort(rma.delays, workload->rounds);
        dprintf(CIS_PROBE_FD, "\tdelay=%.0f",
                rma.delays[workload->rounds / 2] * 1e6);
    }

    link_close(&rma.link);
    free(rma.completions);
    free(rma.delays);
}

/* Nothing moves, so the chunks need only stand in for the owner's pieces. */
static void count_chunked_keys(const char *transport, const cis_area_t *area)
{
    cis_area_t chunked = *area;
    cis_buffer_t buffer;
    link_t link;

    if (cis_buffer_alloc(CIS_KIND_VMM, &buffer) != CUDA_SUCCESS) {
        cis_fail("cannot allocate VMM memory");
    }

    chunked.own.bases           = &buffer.address;
    chunked.own.allocation_size = CIS_BUFFER_SIZE;
    link_open(&link, transport, &chunked);
    link_release_keys(&link);
    warm_up(keys_round, &link, area->workload);
    measure(keys_round, &link, area->workload);
    link_close(&link);
    cis_buffer_free(&buffer);
}

static void count_ucp(const char *transport, const cis_area_t *area)
{
    ucp_context_h context = cis_lane_context_create();
    round_t run_round     = area->workload->turns ? paced_round : tag_round;
    bool is_lone = area->workload->window == 1 && !area->workload->turns;
    size_t operations;
    cis_lane_t lane;

    /* A receiver polls its copy in the very call that starts it. */
    sim->set("QUERIES", is_lone && !area->workload->empty_polls ? "1" : "0");
    cis_route_watch(transport);
    cis_lane_open(&lane, context, area);
    warm_up(run_round, &lane, area->workload);

    cis_area_clear(area);
    cis_route_take_bytes();
    operations = measure(run_round, &lane, area->workload);
    cis_lane_check_route(cis_route_take_bytes(),
                         operations * area->workload->size);
    cis_area_check(area, 0);

    cis_lane_close(&lane);
    cis_route_watch(NULL);
    ucp_cleanup(context);
    sim->set("QUERIES", "0");
}

static void run_rank(char **words)
{
    sim = cudasim_find();
    if (sim == NULL) {
        cis_fail(
            "host work is counted on the simulated driver: use contrib/sim");
    }

    cis_pair_enter();
    for (unsigned i = 1; words[i] != NULL; ++i) {
        cis_workload_t workload = cis_workload_parse(words[i]);
        cis_area_t area;

        cis_area_create(&area, &workload, i);
        cis_area_clear(&area);
        if (cis_workload_is_tag(&workload)) {
            count_ucp(words[0], &area);
        } else if (workload.chunked) {
            count_chunked_keys(words[0], &area);
        } else {
            count_uct(words[0], &area);
        }
        if (cis_pair_rank == 0) {
            dprintf(CIS_PROBE_FD, "\n");
        }
        cis_area_destroy(&area);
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
    return cis_pair_run(run_rank, argv + 1);
}
