/* SPDX-License-Identifier: BSD-3-Clause
 * Send and receive, persistent requests, windows and alltoall, at every size.
 */

#include "mpi_check.h"

/* The message starts at these odd offsets. The bytes in front of it in the
 * target, and as many behind it, must not change. */
#define SOURCE_OFFSET 13
#define TARGET_OFFSET 101
#define MARGIN_SEED   0

#define PERSISTENT_ROUNDS 2

typedef struct {
    buffer_t source_buffer;
    buffer_t target_buffer;
    char *source;
    char *target;
    int length; /* of one message */
    MPI_Win source_window;
    MPI_Win target_window;
} transfer_t;

typedef void (*step_t)(const transfer_t *transfer);

/* Counts the rounds of the whole program, so no old data can pass for new. */
static uint64_t round_number;

static uint64_t seed(int from, int block)
{
    return (round_number << 32) + ((uint64_t)from << 16) + block;
}

static transfer_t transfer_alloc(int blocks)
{
    const size_t size   = (blocks * job.max_size) + (2 * TARGET_OFFSET);
    transfer_t transfer = {.source_buffer = buffer_alloc(size),
                           .target_buffer = buffer_alloc(size)};

    transfer.source = transfer.source_buffer.base + SOURCE_OFFSET;
    transfer.target = transfer.target_buffer.base + TARGET_OFFSET;
    return transfer;
}

static void transfer_free(transfer_t *transfer)
{
    MPI_Barrier(MPI_COMM_WORLD);
    buffer_free(&transfer->source_buffer);
    buffer_free(&transfer->target_buffer);
}

static void begin_round(const transfer_t *transfer, int blocks)
{
    const size_t length = transfer->length;

    ++round_number;
    for (int block = 0; block < blocks; ++block) {
        pattern_write(transfer->source + (block * length), length,
                      seed(job.rank, block));
    }

    pattern_write(transfer->target_buffer.base, TARGET_OFFSET, MARGIN_SEED);
    pattern_write(transfer->target + (blocks * length), TARGET_OFFSET,
                  MARGIN_SEED);
    route_begin();
}

/* With one block, it came from the previous rank; else one came from each. */
static void end_round(const transfer_t *transfer, int blocks)
{
    const size_t length = transfer->length;
    const bool ring     = blocks == 1;

    MPI_Barrier(MPI_COMM_WORLD);
    for (int block = 0; block < blocks; ++block) {
        pattern_check(transfer->target + (block * length), length,
                      ring ? seed(job.previous, 0) : seed(block, job.rank));
    }

    pattern_check(transfer->target_buffer.base, TARGET_OFFSET, MARGIN_SEED);
    pattern_check(transfer->target + (blocks * length), TARGET_OFFSET,
                  MARGIN_SEED);
    if (length >= job.direct_from) {
        route_end(ring ? length : (blocks - 1) * length, ring ? 0 : length);
    }
}

static void for_each_size(transfer_t *transfer, step_t step)
{
    size_t length = 1;

    /* 1, 9, 73, 585, ...: odd, and about eight times the last. */
    for (; length < job.max_size; length = (8 * length) + 1) {
        transfer->length = (int)length;
        step(transfer);
    }

    transfer->length = (int)job.max_size;
    step(transfer);
    say("1 to %zu bytes: all correct; from %zu on, all carried by cuda_safe",
        job.max_size, (job.direct_from > 1) ? job.direct_from : 1);
}

static void run(int blocks, step_t step)
{
    transfer_t transfer = transfer_alloc(blocks);

    for_each_size(&transfer, step);
    transfer_free(&transfer);
}

static void sendrecv_step(const transfer_t *transfer)
{
    begin_round(transfer, 1);

    /* Blocking calls, which need someone to start by receiving. */
    for (int turn = 0; turn < 2; ++turn) {
        if (turn == job.rank % 2) {
            MPI_Send(transfer->source, transfer->length, MPI_BYTE, job.next, 0,
                     MPI_COMM_WORLD);
        } else {
            MPI_Recv(transfer->target, transfer->length, MPI_BYTE, job.previous,
                     0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }

    end_round(transfer, 1);
}

static void persistent_step(const transfer_t *transfer)
{
    MPI_Request requests[2];

    MPI_Recv_init(transfer->target, transfer->length, MPI_BYTE, job.previous, 0,
                  MPI_COMM_WORLD, &requests[0]);
    MPI_Send_init(transfer->source, transfer->length, MPI_BYTE, job.next, 0,
                  MPI_COMM_WORLD, &requests[1]);
    for (int round = 0; round < PERSISTENT_ROUNDS; ++round) {
        begin_round(transfer, 1);
        MPI_Startall(2, requests);
        /* NOLINTNEXTLINE(clang-analyzer-optin.mpi.*): it knows no MPI_Start. */
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        end_round(transfer, 1);
    }

    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

/* One operation with each kind of synchronisation. */
static void window_step(const transfer_t *transfer)
{
    begin_round(transfer, 1);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, transfer->target_window);
    MPI_Put(transfer->source, transfer->length, MPI_BYTE, job.next,
            TARGET_OFFSET, transfer->length, MPI_BYTE, transfer->target_window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, transfer->target_window);
    end_round(transfer, 1);

    begin_round(transfer, 1);
    MPI_Win_lock(MPI_LOCK_SHARED, job.previous, 0, transfer->source_window);
    MPI_Get(transfer->target, transfer->length, MPI_BYTE, job.previous,
            SOURCE_OFFSET, transfer->length, MPI_BYTE, transfer->source_window);
    MPI_Win_unlock(job.previous, transfer->source_window);
    end_round(transfer, 1);
}

static void alltoall_step(const transfer_t *transfer)
{
    begin_round(transfer, job.size);
    MPI_Alltoall(transfer->source, transfer->length, MPI_BYTE, transfer->target,
                 transfer->length, MPI_BYTE, MPI_COMM_WORLD);
    end_round(transfer, job.size);
}

static MPI_Win window_create(const buffer_t *buffer)
{
    MPI_Win window;

    MPI_Win_create(buffer->base, (MPI_Aint)buffer->size, 1, MPI_INFO_NULL,
                   MPI_COMM_WORLD, &window);
    return window;
}

void check_sendrecv(void)
{
    run(1, sendrecv_step);
}

void check_persistent(void)
{
    run(1, persistent_step);
}

void check_window(void)
{
    transfer_t transfer = transfer_alloc(1);

    transfer.source_window = window_create(&transfer.source_buffer);
    transfer.target_window = window_create(&transfer.target_buffer);
    for_each_size(&transfer, window_step);
    MPI_Win_free(&transfer.source_window);
    MPI_Win_free(&transfer.target_window);
    transfer_free(&transfer);
}

void check_alltoall(void)
{
    run(job.size, alltoall_step);
}
