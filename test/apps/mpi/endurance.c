/* SPDX-License-Identifier: BSD-3-Clause
 * Long runs, after which nothing may have piled up. */

#include "mpi_check.h"

#include <dirent.h>
#include <inttypes.h>
#include <malloc.h>

#define CHURN_CAPACITIES 10

#define SOAK_LENGTH  4099
#define SOAK_WARM_UP 200

/* A pool of UCX's or MPI's may still grow once. Leaking even the smallest
 * block with each message passes this after 2,000 of them. */
#define SOAK_HEAP_SLACK (64 * KIB)

typedef struct {
    size_t heap;
    size_t descriptors;
    uint64_t objects; /* the plugin's, of all sorts */
    uint64_t opens;
} usage_t;

static void expect_mapped_at_most(uint64_t limit, const char *when)
{
    const uint64_t mapped = plugin_counter("mapped_bytes");

    if (mapped > limit) {
        fail("%" PRIu64 " bytes are mapped %s, not at most %" PRIu64, mapped,
             when, limit);
    }
}

/* On a large GPU only the start of each buffer is sent, but all is mapped. */
static void churn_once(size_t size, uint64_t seed)
{
    buffer_t source     = buffer_alloc(size);
    buffer_t target     = buffer_alloc(size);
    const size_t length = (size < job.max_size) ? size : job.max_size;

    pattern_write(source.base, length, seed + job.rank);
    route_begin();
    MPI_Sendrecv(source.base, (int)length, MPI_BYTE, job.next, 0, target.base,
                 (int)length, MPI_BYTE, job.previous, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    pattern_check(target.base, length, seed + job.previous);
    expect_mapped_at_most(source.size + target.size, "while two buffers live");
    route_end(length, 0);

    buffer_free(&source);
    buffer_free(&target);
    MPI_Barrier(MPI_COMM_WORLD);
    expect_mapped_at_most(0, "after every rank has freed its buffers");
}

void check_churn(void)
{
    uint64_t capacity = device_capacity();
    uint64_t total    = 0;
    uint64_t round    = 0;

    MPI_Allreduce(MPI_IN_PLACE, &capacity, 1, MPI_UINT64_T, MPI_MIN,
                  MPI_COMM_WORLD);

    /* All ranks may share one GPU. Sizes vary so that addresses do. */
    for (; total < CHURN_CAPACITIES * capacity; ++round) {
        const size_t size = capacity / job.size / (4 + (round % 3));

        churn_once(size, round * job.size);
        total += size;
    }

    say("%" PRIu64 " MiB in %" PRIu64 " buffers on a GPU of %" PRIu64
        " MiB: none stayed mapped",
        total / MIB, round, capacity / MIB);
}

static usage_t measure_usage(void)
{
#if __GLIBC_PREREQ(2, 33)
    const struct mallinfo2 heap = mallinfo2();
#else
    const struct mallinfo heap = mallinfo();
#endif
    usage_t usage = {
        .heap    = (size_t)heap.uordblks + (size_t)heap.hblkhd,
        .objects = plugin_counter("mappings") + plugin_counter("exports") +
                   plugin_counter("registrations") + plugin_counter("keys") +
                   plugin_counter("peers"),
        .opens   = plugin_counter("opens")};
    DIR *dir = opendir("/proc/self/fd");

    if (dir == NULL) {
        fail("cannot list the descriptors");
    }

    while (readdir(dir) != NULL) {
        ++usage.descriptors;
    }

    closedir(dir);
    return usage;
}

static usage_t soak(MPI_Request requests[2], char *source, const char *target,
                    size_t count)
{
    static uint64_t seed;

    route_begin();
    for (size_t i = 0; i < count; ++i) {
        seed += job.size;
        pattern_write(source, SOAK_LENGTH, seed + job.rank);
        MPI_Startall(2, requests);
        /* NOLINTNEXTLINE(clang-analyzer-optin.mpi.*): it knows no MPI_Start. */
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        pattern_check(target, SOAK_LENGTH, seed + job.previous);
    }

    route_end(count * SOAK_LENGTH, 0);
    return measure_usage();
}

void check_soak(void)
{
    buffer_t source = buffer_alloc(SOAK_LENGTH);
    buffer_t target = buffer_alloc(SOAK_LENGTH);
    MPI_Request requests[2];

    MPI_Recv_init(target.base, SOAK_LENGTH, MPI_BYTE, job.previous, 0,
                  MPI_COMM_WORLD, &requests[0]);
    MPI_Send_init(source.base, SOAK_LENGTH, MPI_BYTE, job.next, 0,
                  MPI_COMM_WORLD, &requests[1]);

    const usage_t before =
        soak(requests, source.base, target.base, SOAK_WARM_UP);
    const usage_t after = soak(requests, source.base, target.base, job.count);
    const long growth   = (long)(after.heap - before.heap);

    if ((growth > (long)SOAK_HEAP_SLACK) ||
        (after.descriptors > before.descriptors) ||
        (after.objects > before.objects) || (after.opens > before.opens)) {
        fail("grew by %ld heap bytes, %ld descriptors, %ld plugin objects and "
             "%ld opens",
             growth, (long)(after.descriptors - before.descriptors),
             (long)(after.objects - before.objects),
             (long)(after.opens - before.opens));
    }

    say("%zu sends from each rank: heap %+ld bytes, no new descriptor or "
        "mapping",
        job.count, growth);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    buffer_free(&source);
    buffer_free(&target);
}
