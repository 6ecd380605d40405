/* SPDX-License-Identifier: BSD-3-Clause
 * Counts and fails the module's requests for memory and kernel resources.
 *
 * The module has no test hooks, so the first call here redirects the entries of
 * its import table. Nothing else in the process is affected, and sanitizers
 * still see every allocation. Make that call before the module has threads. */

#ifndef CIS_TEST_INTERPOSE_H
#define CIS_TEST_INTERPOSE_H

#include <cstdint>

namespace cis_test
{

/* Blocks allocated minus blocks freed since the first call. */
int64_t module_heap_blocks();

enum class Request {
    MEMORY, /* malloc and its kin */
    SYSTEM  /* descriptors, threads and random numbers */
};

/* Fails the nth such request from now, from any thread, and if `lasting` all
 * those after it. An nth of 0 fails none. */
void fail_request(Request kind, uint64_t nth, bool lasting = false);

/* The function that failed first since then, or "". */
const char *failed_request();

/* Swaps a function in the module's table of the driver's. */
void replace_in_module(void *function, void *replacement);

} // namespace cis_test

#endif
