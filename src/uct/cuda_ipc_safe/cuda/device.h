/* SPDX-License-Identifier: BSD-3-Clause
 * Facts about the GPUs. Any thread may ask, once the driver is loaded.
 */
#ifndef CIS_DEVICE_H
#define CIS_DEVICE_H

#include "context.h"

#include <ucs/sys/topo/base/topo.h>

#include <stdint.h>

/* The ordinal of the GPU that UCX calls sys_device, or CIS_ANY_DEVICE. */
int cis_device_of(ucs_sys_device_t sys_device);

/* Names the GPU alike in every process, whichever GPUs each can see. */
uint32_t cis_device_gpu(int device);

/* The reverse, or CIS_ANY_DEVICE if this process cannot see that GPU. */
int cis_device_with(uint32_t gpu);

/* False only if the driver says that the device has no access to that GPU. */
bool cis_device_may_reach(int device, uint32_t gpu);

/* Whether NVLink joins the device to another GPU of this node, which
 * cis_device_gpu names in any process. False if NVML does not say so. The first
 * call can be slow, unless an iface has been opened. */
bool cis_device_has_nvlink_to(int device, uint32_t gpu);

/* Bytes per second between two GPUs of the first one's generation. */
double cis_device_bandwidth(void);

/* Whether the device has less than size bytes free. */
bool cis_device_lacks(int device, size_t size);

/* Names the multi-node NVLink partition of this node; 0 if it is in none. */
uint64_t cis_device_fabric(void);

#endif
