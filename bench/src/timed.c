/* SPDX-License-Identifier: BSD-3-Clause
 * Usage: timed TRANSPORT|bare WORKLOAD...
 *        timed devices
 *
 * Times each workload, checks its data and its route, and prints one line of
 * JSON for it.
 */
#include "area.h"
#include "bare.h"
#include "cudasim.h"
#include "lane.h"
#include "pair.h"
#include "route.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct run run_t;

typedef struct {
    run_t *run;
    pthread_t id;
    area_t area;
    lane_t lane;
    bare_t bare;
    double start, end;
    size_t routed_bytes;
} thread_t;

struct run {
    workload_t workload;
    ucp_context_h context; /* NULL for the bare copy */
    thread_t *threads;
    /* The threads and the main one meet here before and after each pass. */
    pthread_barrier_t gate;
    size_t first_round;
    size_t rounds; /* 0 ends the threads */
};

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static bool rank_takes_part(const run_t *run)
{
    return pair_rank == 0 ||
           (run->context != NULL && workload_is_tag(&run->workload));
}

static void run_rounds(thread_t *thread)
{
    const run_t *run = thread->run;

    for (size_t i = 0; i < run->rounds; ++i) {
        if (run->context != NULL) {
            lane_run_round(&thread->lane, run->first_round + i);
        } else {
            bare_run_round(&thread->bare, run->first_round + i);
        }
    }
}

static void *thread_main(void *arg)
{
    thread_t *thread = arg;
    run_t *run       = thread->run;

    CUDA(cuCtxSetCurrent(pair_context));
    for (;;) {
        pthread_barrier_wait(&run->gate);
        if (run->rounds == 0) {
            return NULL;
        }
        thread->start = now();
        if (rank_takes_part(run)) {
            run_rounds(thread);
        }
        thread->end          = now();
        thread->routed_bytes = route_take_bytes();
        pthread_barrier_wait(&run->gate);
    }
}

/* The peer may still need an acknowledgement, or answers on a fallback route,
 * which should end in a message and not in a hang. */
static void serve_peer(void *arg)
{
    const run_t *run = arg;

    for (size_t i = 0; run->context && i < run->workload.threads; ++i) {
        while (ucp_worker_progress(run->threads[i].lane.worker) != 0) {
        }
    }
}

/* Returns, in both ranks, how long rank 0 took. */
static double run_pass(run_t *run, size_t first_round, size_t rounds)
{
    const workload_t *workload = &run->workload;
    double start = 0, end = 0, seconds, *theirs;
    size_t routed_bytes = 0;

    run->first_round = first_round;
    run->rounds      = rounds;
    pair_barrier();
    pthread_barrier_wait(&run->gate);
    pthread_barrier_wait(&run->gate);
    pair_barrier_with(serve_peer, run);

    for (size_t i = 0; i < workload->threads; ++i) {
        const thread_t *thread = &run->threads[i];

        start = i == 0 || thread->start < start ? thread->start : start;
        end   = thread->end > end ? thread->end : end;
        routed_bytes += thread->routed_bytes;
    }
    if (run->context != NULL) {
        route_check(routed_bytes + route_take_bytes(),
                    workload->threads * rounds * workload->window *
                        workload->size);
    }

    seconds = end - start;
    theirs  = pair_swap(&seconds, sizeof(seconds));
    seconds = pair_rank == 0 ? seconds : *theirs;
    free(theirs);
    return seconds;
}

/* Warms up, and returns how many rounds to time. */
static size_t warm_up(run_t *run)
{
    const workload_t *workload = &run->workload;
    double wanted              = (double)workload->milliseconds * 1e-3;
    size_t rounds              = workload_lap(workload);
    double seconds;

    if (workload->fresh) {
        run_pass(run, 0, 1);
        return rounds - 1;
    }

    run_pass(run, 0, rounds);
    rounds = workload->rounds > rounds ? workload->rounds : rounds;
    if (wanted == 0) {
        return rounds;
    }
    while ((seconds = run_pass(run, 0, rounds)) < wanted / 8) {
        rounds *= 4;
    }
    return seconds < wanted ? (size_t)((double)rounds * wanted / seconds)
                            : rounds;
}

static void start_threads(run_t *run, unsigned seed)
{
    size_t count = run->workload.threads;

    run->threads = checked_calloc(count, sizeof(*run->threads));
    pthread_barrier_init(&run->gate, NULL, count + 1);
    for (size_t i = 0; i < count; ++i) {
        thread_t *thread = &run->threads[i];

        thread->run = run;
        area_create(&thread->area, &run->workload, seed * count + i);
        if (run->context != NULL) {
            lane_open(&thread->lane, run->context, &thread->area);
        } else {
            bare_open(&thread->bare, &thread->area);
        }
        if (pthread_create(&thread->id, NULL, thread_main, thread) != 0) {
            fail("cannot start a thread");
        }
    }
}

static void stop_threads(run_t *run)
{
    run->rounds = 0;
    pthread_barrier_wait(&run->gate);
    for (size_t i = 0; i < run->workload.threads; ++i) {
        pthread_join(run->threads[i].id, NULL);
        if (run->context != NULL) {
            lane_close(&run->threads[i].lane);
        } else {
            bare_close(&run->threads[i].bare);
        }
    }
    pthread_barrier_destroy(&run->gate);
}

static void time_workload(const char *text, bool bare, unsigned seed)
{
    run_t run = {.workload = workload_parse(text),
                 .context  = bare ? NULL : lane_context_create()};
    const workload_t *workload = &run.workload;
    size_t first_round         = workload->fresh ? 1 : 0;
    size_t rounds;
    double seconds;

    start_threads(&run, seed);
    rounds = warm_up(&run);
    for (size_t i = 0; i < workload->threads; ++i) {
        area_clear(&run.threads[i].area);
    }
    seconds = run_pass(&run, first_round, rounds);
    for (size_t i = 0; i < workload->threads; ++i) {
        area_check(&run.threads[i].area, first_round * workload->window);
    }

    stop_threads(&run);
    if (!bare) {
        ucp_cleanup(run.context);
    }
    for (size_t i = 0; i < workload->threads; ++i) {
        area_destroy(&run.threads[i].area);
    }
    free(run.threads);

    if (pair_rank == 0) {
        printf("{\"operations\": %zu, \"seconds\": %.9f}\n",
               workload->threads * rounds * workload->window, seconds);
    }
}

static void describe_devices(void)
{
    struct {
        char name[128];
        CUuuid uuid;
    } mine = {0}, *theirs;
    CUdevice device;
    int version;

    CUDA(cuDriverGetVersion(&version));
    CUDA(cuCtxGetDevice(&device));
    CUDA(cuDeviceGetName(mine.name, sizeof(mine.name), device));
    CUDA(cuDeviceGetUuid(&mine.uuid, device));
    theirs = pair_swap(&mine, sizeof(mine));

    if (pair_rank == 0) {
        printf("{\"devices\": [\"%s\", \"%s\"], \"cards\": %d, "
               "\"driver\": %d, \"simulated\": %s, \"ucx\": \"%s\"}\n",
               mine.name, theirs->name,
               memcmp(&mine.uuid, &theirs->uuid, sizeof(CUuuid)) ? 2 : 1,
               version, cudasim_find() ? "true" : "false",
               ucp_get_version_string());
    }
    free(theirs);
}

static void run_rank(int argc, char **argv)
{
    if (strcmp(argv[1], "devices") == 0) {
        describe_devices();
        return;
    }

    route_watch(argv[1]);
    for (int i = 2; i < argc; ++i) {
        time_workload(argv[i], strcmp(argv[1], "bare") == 0, i);
    }
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fprintf(stderr, "Usage: %s TRANSPORT|bare WORKLOAD...\n", argv[0]);
        return 2;
    }
    return pair_run(run_rank, argc, argv);
}
