/* SPDX-License-Identifier: BSD-3-Clause
 * Copies that the GPU may do in any order: none writes where another does,
 * unless it is the very same copy.
 */
#ifndef CIS_RUN_H
#define CIS_RUN_H

#include "cuda/driver.h"

/* What the runs of one batch have in common. */
typedef struct {
    CUstream stream;
    CUfunction kernel; /* NULL if the copy kernel must not do these. */
    bool crosses_gpus; /* Some of the peer's memory is on another GPU. */
} cis_venue_t;

typedef struct {
    cis_venue_t venue;
    bool has_repeats; /* The same copy may occur more than once. */
    CUdeviceptr *dst;
    CUdeviceptr *src;
    size_t *size;
    unsigned count;
} cis_run_t;

#endif
