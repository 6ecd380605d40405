/* SPDX-License-Identifier: BSD-3-Clause
 * What NVML says about this node's NVLink. It is asked once, which is slow, so
 * hold no lock for the first call. Any thread may ask. If NVML is missing or
 * fails, there is no NVLink.
 */
#ifndef CIS_NVLINK_H
#define CIS_NVLINK_H

#include <stdbool.h>
#include <stdint.h>

/* Whether the node's first GPU has links, and all of them are up. Stock
 * cuda_ipc goes by the same test. */
bool cis_nvlink_is_present(void);

/* Of two different GPUs, as cis_device_gpu names them. False for a GPU of
 * another node, and for one that this container was not given. */
bool cis_nvlink_joins(uint32_t gpu, uint32_t other);

/* The same, except that those, and a GPU with itself, go by the first test. */
bool cis_nvlink_may_join(uint32_t gpu, uint32_t other);

/* Names the multi-node NVLink partition of this node; 0 if it is in none. */
uint64_t cis_nvlink_fabric(void);

#endif
