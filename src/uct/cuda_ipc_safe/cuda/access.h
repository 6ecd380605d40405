/* SPDX-License-Identifier: BSD-3-Clause
 * Giving access to chunks on the reaper.
 *
 * That call can wait for the application's kernels, and one of those may be
 * waiting for the very transfer. A pack or an unpack can still fall back, so it
 * must be able to stop waiting. Call these with the lock held.
 */

#ifndef CIS_ACCESS_H
#define CIS_ACCESS_H

#include "driver.h"

/* CUDA_ERROR_TIMEOUT if the reaper has been in one call for PEER_TIMEOUT. The
 * chunks must then be closed by the reaper, which may still be at them. */
CUresult cis_access_give_unlocking(CUdeviceptr base, size_t size, int device);

/* For the reaper: makes one such call. Returns whether there was one. */
bool cis_access_work_unlocking(void);

#endif
