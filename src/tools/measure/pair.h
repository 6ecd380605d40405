/* SPDX-License-Identifier: BSD-3-Clause
 * Two processes, the ranks, joined by a socket.
 *
 * Both make the same calls in the same order, and only from the main thread.
 * Any failure ends both: a measurement has nothing to recover.
 */
#ifndef CIS_MEASURE_PAIR_H
#define CIS_MEASURE_PAIR_H

#include "../util.h"
#include "gpu.h"

#include <ucs/type/status.h>

/* 0 starts transfers and answers; 1 owns the memory that is shared. */
extern int cis_pair_rank;

/* Runs body in both ranks and returns an exit status. Call it before any use of
 * the driver. */
int cis_pair_run(void (*body)(char **words), char **words);

/* Loads and initialises the driver. cis_pair_run() does so in each rank. */
void cis_pair_start_driver(void);

/* Rank r uses visible device r, or device 0 if there is only one. */
int cis_pair_device(int rank);

/* Makes the primary context of this rank's device current in any thread. */
void cis_pair_enter(void);

/* Sends `mine` and receives the other rank's buffer, which the caller frees. */
void *cis_pair_swap(const void *mine, size_t size);

/* Waits for the other rank, and returns whether both passed true. */
bool cis_pair_agree(bool mine);
void cis_pair_barrier(void);

/* A barrier that calls idle(arg) about once a millisecond. */
void cis_pair_barrier_with(void (*idle)(void *), void *arg);

/* Kills rank 1, as a scheduler would, and returns in rank 0 once it is gone. */
void cis_pair_kill_owner(void);

/* Writes one line of the answer that measure.h describes. */
CIS_PRINTF(1, 2) void cis_answer(const char *format, ...);

/* Says why on stderr and in the answer, and ends both ranks. Any thread. */
CIS_PRINTF(1, 2) _Noreturn void cis_fail(const char *format, ...);
void cis_check_cuda(CUresult result, const char *call);
void cis_check_ucx(ucs_status_t status, const char *call);
void *cis_calloc(size_t count, size_t size) __attribute__((returns_nonnull));

/* Monotonic seconds. */
double cis_seconds(void);

#define CIS_CUDA(call) cis_check_cuda(cis_gpu.call, "cu" #call)
#define CIS_UCX(call)  cis_check_ucx(call, #call)

#endif
