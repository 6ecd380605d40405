/* SPDX-License-Identifier: BSD-3-Clause
 * Copies that the GPU may do in any order: none writes where another does.
 */
#ifndef CIS_RUN_H
#define CIS_RUN_H

#include "cuda/driver.h"

typedef struct {
    CUstream stream;
    CUfunction kernel; /* NULL if the copy kernel must not do these. */
    CUdeviceptr *dst;
    CUdeviceptr *src;
    size_t *size;
    unsigned count;
} cis_run_t;

#endif
