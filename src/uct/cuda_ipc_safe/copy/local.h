/* SPDX-License-Identifier: BSD-3-Clause
 * The local buffer of a copy. Any thread may call these, without the lock.
 */
#ifndef CIS_LOCAL_H
#define CIS_LOCAL_H

#include "cuda/device.h"
#include "stream.h"

/* The allocation that holds it, or as much of that as is on one device. */
typedef struct {
    CUcontext owner;
    CUmemoryPool pool;
    CUdeviceptr base;
    size_t size;
    unsigned memory_type;
    int device; /* CIS_ANY_DEVICE for host memory. */
    unsigned is_managed;
    CUdeviceptr allocation; /* Where all of it starts. */
    bool may_span_gpus;
    bool is_pageable;
    bool ends_early; /* The rest of that operation needs a copy of its own. */
} cis_local_t;

static inline bool cis_local_holds(const cis_local_t *local, const cis_op_t *op)
{
    return cis_range_holds(local->base, local->size, op->local, op->length);
}

/* A bad copy would end the application's use of CUDA, so look first. On entry,
 * *local is the batch's buffer before this one, or has a size of 0. */
ucs_status_t cis_local_find(const cis_op_t *op, cis_local_t *local);

static inline bool cis_local_suits_kernel(const cis_local_t *local,
                                          const cis_ctx_t *ctx)
{
    return (local->device == ctx->device) && !local->is_managed &&
           ((local->owner == ctx->handle) || (local->owner == NULL));
}

/* Tells a pinned operation what its batch must know of the buffer. */
static inline void cis_local_describe(const cis_local_t *local, cis_op_t *op)
{
    op->local_base     = local->base;
    op->is_pageable    = local->is_pageable;
    op->kernel_reaches = cis_local_suits_kernel(local, op->stream->ctx) &&
                         cis_local_holds(local, op);
}

#endif
