/* SPDX-License-Identifier: BSD-3-Clause
 * Two processes, each on its GPU, joined by a socket.
 *
 * Only the main thread of each may use the socket. Any failure ends both: a
 * benchmark has nothing to recover.
 */
#ifndef BENCH_PAIR_H
#define BENCH_PAIR_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>
#include <ucs/type/status.h>

/* 0 starts transfers and prints results; 1 owns the memory that is shared. */
extern int pair_rank;

/* The primary context, current in the main thread. */
extern CUcontext pair_context;

/* Runs body in both ranks and returns an exit status. Rank r uses visible
 * device r, or device 0 if there is only one. Call it before any use of CUDA.
 */
int pair_run(void (*body)(int argc, char **argv), int argc, char **argv);

/* Sends `mine` and receives the other rank's buffer, which the caller frees. */
void *pair_swap(const void *mine, size_t size);

/* Waits for the other rank, and returns whether both passed true. */
bool pair_agree(bool mine);
void pair_barrier(void);

/* A barrier that calls idle(arg) about once a millisecond. */
void pair_barrier_with(void (*idle)(void *), void *arg);

__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format,
                                                          ...);
void check_cuda(CUresult result, const char *call);
void check_ucx(ucs_status_t status, const char *call);
void *checked_calloc(size_t count, size_t size);

#define CUDA(call) check_cuda(call, #call)
#define UCX(call)  check_ucx(call, #call)

#endif
