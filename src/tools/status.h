/* SPDX-License-Identifier: BSD-3-Clause
 * ucx-cuda-safe status. */
#ifndef CIS_TOOLS_STATUS_H
#define CIS_TOOLS_STATUS_H

#include <stdbool.h>
#include <sys/types.h>

typedef enum {
    CIS_FORMAT_TEXT,
    CIS_FORMAT_JSON,
    CIS_FORMAT_PROMETHEUS
} cis_status_format_t;

/* Prints one process, or all if `only` is 0. Returns false if that one is not
 * there, or if one gave no answer and the format has no metric to say so. */
bool cis_status_print(pid_t only, cis_status_format_t format);

#endif
