/* SPDX-License-Identifier: BSD-3-Clause
 * Proof that a transport carried the data.
 *
 * UCP falls back silently, and stock cuda_ipc keeps no counters. So the
 * executable stands in for uct_iface_open() and counts what UCP hands to the
 * transport, in the same way for each. This file calls nothing of UCX by name,
 * so it can be there before UCX is loaded.
 */
#ifndef CIS_MEASURE_ROUTE_H
#define CIS_MEASURE_ROUTE_H

#include <stddef.h>
#include <stdint.h>

/* Counts for cuda_safe or cuda_ipc in all workers that are created from now on.
 * The name must outlive them. */
void cis_route_watch(const char *transport);
const char *cis_route_watched(void);

/* The bytes that it has accepted from the calling thread since the last call.
 */
size_t cis_route_take_bytes(void);

/* The NVLink fabric in which cuda_safe, once it has been counted for, reaches
 * other nodes. 0 if there is none. */
uint64_t cis_route_fabric(void);

#endif
