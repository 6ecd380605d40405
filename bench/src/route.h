/* SPDX-License-Identifier: BSD-3-Clause
 * Proof that a transport carried the data.
 *
 * UCP falls back silently, and stock cuda_ipc keeps no counters. So the program
 * stands in for uct_iface_open() and counts what UCP hands to the transport, in
 * the same way for each.
 */
#ifndef BENCH_ROUTE_H
#define BENCH_ROUTE_H

#include <stddef.h>

/* Counts for this transport in all workers that are created from now on. */
void route_watch(const char *transport);

/* The bytes that it has accepted from the calling thread since the last call.
 */
size_t route_take_bytes(void);

/* Both ranks: fails unless their bytes add up to `expected`. */
void route_check(size_t bytes, size_t expected);

#endif
