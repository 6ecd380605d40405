/* SPDX-License-Identifier: BSD-3-Clause
 * Facts about the GPUs. Any thread may ask, once the driver is loaded.
 */
#ifndef CIS_DEVICE_H
#define CIS_DEVICE_H

#include "context.h"

#include <ucs/sys/topo/base/topo.h>

#include <stdatomic.h>
#include <stdint.h>

/* Answers are kept above zero, which means not asked yet. Racing threads store
 * the same value, so relaxed accesses suffice. */
#define CIS_DEVICE_BIAS (1 - CIS_ANY_DEVICE)

extern CIS_HIDDEN atomic_int
    cis_known_devices[1 << (8 * sizeof(ucs_sys_device_t))];

__attribute__((cold)) int cis_device_look_up(ucs_sys_device_t sys_device);

/* The ordinal of the GPU that UCX calls sys_device, or CIS_ANY_DEVICE. */
static inline int cis_device_of(ucs_sys_device_t sys_device)
{
    int known = atomic_load_explicit(&cis_known_devices[sys_device],
                                     memory_order_relaxed);

    return ucs_likely(known != 0) ? known - CIS_DEVICE_BIAS
                                  : cis_device_look_up(sys_device);
}

/* Bytes per second between two GPUs of the first one's generation. */
double cis_device_bandwidth(void);

/* Names the multi-node NVLink partition of this node; 0 if it is in none. */
uint64_t cis_device_fabric(void);

#endif
