/* SPDX-License-Identifier: BSD-3-Clause
 * Times each workload, and checks its data and its route.
 */
#include "area.h"
#include "bare.h"
#include "jobs.h"
#include "lane.h"
#include "pair.h"
#include "route.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct run run_t;

typedef struct {
    run_t *run;
    pthread_t id;
    cis_area_t area;
    cis_lane_t lane;
    cis_bare_t bare;
    double start, end;
    size_t routed_bytes;
} thread_t;

struct run {
    cis_workload_t workload;
    ucp_context_h context; /* NULL for the bare copy */
    thread_t *threads;
    /* The threads and the main one meet here before and after each pass. */
    pthread_barrier_t gate;
    size_t first_round;
    size_t rounds; /* 0 ends the threads */
};

static bool rank_takes_part(const run_t *run)
{
    return cis_pair_rank == 0 ||
           (run->context != NULL && cis_workload_is_tag(&run->workload));
}

/* The thread spins, since a sleep would add the time that it takes to wake. */
static void overlap_round(thread_t *thread, size_t round)
{
    const double computing = (double)thread->run->workload.compute * 1e-3;
    const double posting   = cis_seconds();
    double now, end;

    cis_lane_post(&thread->lane, round);
    end = cis_seconds() + computing;
    do {
        now = cis_seconds();
    } while (now < end);

    /* Moving the start leaves all but the wait out of the time. */
    thread->start += now - posting;
    cis_lane_wait(&thread->lane);
}

static void run_rounds(thread_t *thread)
{
    const run_t *run = thread->run;

    for (size_t i = 0; i < run->rounds; ++i) {
        if (run->context == NULL) {
            cis_bare_run_round(&thread->bare, run->first_round + i);
        } else if (run->workload.compute > 0 && cis_pair_rank == 0) {
            overlap_round(thread, run->first_round + i);
        } else {
            cis_lane_run_round(&thread->lane, run->first_round + i);
        }
    }
}

static void *thread_main(void *arg)
{
    thread_t *thread = arg;
    run_t *run       = thread->run;

    cis_pair_enter();
    for (;;) {
        pthread_barrier_wait(&run->gate);
        if (run->rounds == 0) {
            return NULL;
        }
        thread->start = cis_seconds();
        if (rank_takes_part(run)) {
            run_rounds(thread);
        }
        thread->end          = cis_seconds();
        thread->routed_bytes = cis_route_take_bytes();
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
    const cis_workload_t *workload = &run->workload;
    double start = 0, end = 0, seconds, *theirs;
    size_t routed_bytes = 0;

    run->first_round = first_round;
    run->rounds      = rounds;
    cis_pair_barrier();
    pthread_barrier_wait(&run->gate);
    pthread_barrier_wait(&run->gate);
    cis_pair_barrier_with(serve_peer, run);

    for (size_t i = 0; i < workload->threads; ++i) {
        const thread_t *thread = &run->threads[i];

        start = i == 0 || thread->start < start ? thread->start : start;
        end   = thread->end > end ? thread->end : end;
        routed_bytes += thread->routed_bytes;
    }
    if (run->context != NULL) {
        cis_lane_check_route(routed_bytes + cis_route_take_bytes(),
                             workload->threads * rounds * workload->window *
                                 workload->size);
    }

    seconds = end - start;
    theirs  = cis_pair_swap(&seconds, sizeof(seconds));
    seconds = cis_pair_rank == 0 ? seconds : *theirs;
    free(theirs);
    return seconds;
}

/* Warms up, and returns how many rounds to time. */
static size_t warm_up(run_t *run)
{
    const cis_workload_t *workload = &run->workload;
    double wanted                  = (double)workload->milliseconds * 1e-3;
    size_t rounds                  = cis_workload_lap(workload);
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

    run->threads = cis_calloc(count, sizeof(*run->threads));
    pthread_barrier_init(&run->gate, NULL, count + 1);
    for (size_t i = 0; i < count; ++i) {
        thread_t *thread = &run->threads[i];

        thread->run = run;
        cis_area_create(&thread->area, &run->workload, seed * count + i);
        if (run->context != NULL) {
            cis_lane_open(&thread->lane, run->context, &thread->area);
        } else {
            cis_bare_open(&thread->bare, &thread->area);
        }
        if (pthread_create(&thread->id, NULL, thread_main, thread) != 0) {
            cis_fail("cannot start a thread");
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
            cis_lane_close(&run->threads[i].lane);
        } else {
            cis_bare_close(&run->threads[i].bare);
        }
    }
    pthread_barrier_destroy(&run->gate);
}

static void time_workload(const char *text, bool bare, unsigned seed)
{
    run_t run = {.workload = cis_workload_parse(text),
                 .context  = bare ? NULL : cis_lane_context_create()};
    const cis_workload_t *workload = &run.workload;
    size_t first_round             = workload->fresh ? 1 : 0;
    size_t rounds;
    double seconds;

    start_threads(&run, seed);
    rounds = warm_up(&run);
    for (size_t i = 0; i < workload->threads; ++i) {
        cis_area_clear(&run.threads[i].area);
    }
    seconds = run_pass(&run, first_round, rounds);
    for (size_t i = 0; i < workload->threads; ++i) {
        cis_area_check(&run.threads[i].area, first_round * workload->window);
    }

    stop_threads(&run);
    if (!bare) {
        ucp_cleanup(run.context);
    }
    for (size_t i = 0; i < workload->threads; ++i) {
        cis_area_destroy(&run.threads[i].area);
    }
    free(run.threads);

    if (cis_pair_rank == 0) {
        cis_answer("operations=%zu\tseconds=%.9f",
                   workload->threads * rounds *
                       (workload->compute ? 1 : workload->window),
                   seconds);
    }
}

void cis_job_speed(char **words)
{
    cis_pair_enter();
    cis_route_watch(words[0]);
    for (unsigned i = 1; words[i] != NULL; ++i) {
        time_workload(words[i], strcmp(words[0], "bare") == 0, i);
    }
}
