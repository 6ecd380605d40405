/* SPDX-License-Identifier: BSD-3-Clause
 * ucx-cuda-safe status: the live counters of this user's processes. */
#ifndef CIS_TOOLS_STATUS_H
#define CIS_TOOLS_STATUS_H

#include <stdbool.h>
#include <sys/types.h>

/* Prints those of one process, or of all for 0. False if that one process has
 * none, or if any did not answer. */
bool cis_status_print(pid_t only, bool json);

#endif
