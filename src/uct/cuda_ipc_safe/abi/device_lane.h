/* SPDX-License-Identifier: BSD-3-Clause
 * Whether UCP's device API is ours to serve. UCP copes with only one transport
 * that maps memory for kernels, so while stock has a domain open it is stock's.
 * Any thread may call these.
 */
#ifndef CIS_ABI_DEVICE_LANE_H
#define CIS_ABI_DEVICE_LANE_H

#include <stdbool.h>

/* Counts stock's domains from now on. UCP opens ours before stock's. */
void cis_device_lane_watch_stock(void);

bool cis_device_lane_is_ours(void);

#endif
