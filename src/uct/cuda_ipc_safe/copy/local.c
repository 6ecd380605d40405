/* SPDX-License-Identifier: BSD-3-Clause
 * The local buffer of a copy.
 */
#include "local.h"
#include "cuda/ctx_list.h"

#include <ucs/debug/log_def.h>

#include <inttypes.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

/* For a driver that leaves the range attributes empty. */
static void ask_for_range(uint64_t address, cis_local_t *local)
{
    cis_ctx_t *ctx    = cis_ctx_pick(CIS_ANY_DEVICE, local->owner);
    cis_scope_t scope = CIS_SCOPE_INIT;

    if (ctx != NULL) {
        if (cis_scope_enter(&scope, ctx) == CUDA_SUCCESS) {
            (void)CIS_CU(MemGetAddressRange, &local->base, &local->size,
                         address);
        }

        cis_scope_leave(&scope);
        cis_ctx_put(ctx);
    }
}

static CUresult query_local(uint64_t address, cis_local_t *local,
                            cis_extent_t *chunk)
{
    static CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
        CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
        CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
    void *data[] = {&local->owner,       &local->base,   &local->size,
                    &local->memory_type, &local->device, &local->is_managed,
                    &local->pool,        &chunk->base,   &chunk->size};

    *local = (cis_local_t){.owner = NULL};
    *chunk = (cis_extent_t){.size = 0};
    return CIS_CU(PointerGetAttributes, ucs_static_array_size(attributes),
                  attributes, data, address);
}

/* Only VMM reservations can be joined into one buffer. */
static bool spans_reservations(const cis_local_t *local, const cis_op_t *op)
{
    uint64_t last = op->local + op->length - 1;
    cis_extent_t chunk;
    cis_local_t tail;

    return (local->memory_type == CU_MEMORYTYPE_DEVICE) &&
           (local->owner == NULL) && (last >= op->local) &&
           (query_local(last, &tail, &chunk) == CUDA_SUCCESS) &&
           (tail.memory_type == CU_MEMORYTYPE_DEVICE) && (tail.owner == NULL);
}

static bool uses_another_gpu(int device)
{
    int active = 0;
    unsigned flags;

    for (int other = 0; !active && (other < cis_driver.device_count); ++other) {
        if (other != device) {
            (void)CIS_CU(DevicePrimaryCtxGetState, other, &flags, &active);
        }
    }

    return active;
}

/* A reservation's chunks may lie on several GPUs, but asking about each would
 * slow scattered pieces. So once a batch leaves its first chunk, it takes the
 * reservation for one buffer, unless the process uses another GPU. */
static void keep_to_one_gpu(const cis_op_t *op, const cis_local_t *before,
                            const cis_extent_t *chunk, cis_local_t *local)
{
    bool is_same = (before->size != 0) && (before->allocation == local->base);

    local->allocation = local->base;
    if (is_same ||
        !cis_range_holds(chunk->base, chunk->size, op->local, op->length)) {
        local->may_span_gpus =
            (is_same &&
             (before->may_span_gpus || (before->device != local->device))) ||
            uses_another_gpu(local->device);
        if (!local->may_span_gpus) {
            return;
        }
    }

    local->base = chunk->base;
    local->size = chunk->size;
}

/* This futex call wakes and moves no waiter, but it does read the word. */
static bool host_can_read(uint64_t address)
{
    const uintptr_t word = address & ~(uintptr_t)3;

    return (syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, NULL, word,
                    0) == 0) ||
           (errno != EFAULT);
}

/* The driver copies pageable memory with the CPU, so a stale GPU address would
 * crash it. It refuses a copy that is only partly pinned, as a buffer is that
 * shares a page with a registered neighbour, so this finds the first part. */
static bool find_on_host(const cis_op_t *op, cis_local_t *local)
{
    const uint64_t last = op->local + op->length - 1;
    cis_extent_t chunk;
    cis_local_t tail;

    if ((local->memory_type == CU_MEMORYTYPE_DEVICE) || (last < op->local) ||
        !host_can_read(op->local) || !host_can_read(last)) {
        return false;
    }

    if (!cis_range_holds(local->base, local->size, op->local, 1)) {
        *local = (cis_local_t){.base        = op->local,
                               .size        = op->length,
                               .memory_type = CU_MEMORYTYPE_HOST,
                               .is_pageable = true};
        if ((query_local(last, &tail, &chunk) == CUDA_SUCCESS) &&
            (tail.base > op->local) && (tail.base <= last)) {
            local->size = tail.base - op->local;
        }
    }

    local->ends_early = !cis_local_holds(local, op);
    return true;
}

ucs_status_t cis_local_find(const cis_op_t *op, cis_local_t *local)
{
    const cis_local_t before = *local;
    cis_extent_t chunk;

    if (ucs_unlikely(query_local(op->local, local, &chunk) != CUDA_SUCCESS)) {
        return UCS_ERR_IO_ERROR;
    }

    if (ucs_unlikely((local->size == 0) && (local->memory_type != 0))) {
        ask_for_range(op->local, local);
    }

    if (ucs_unlikely((local->memory_type == 0) ||
                     !cis_range_holds(local->base, local->size, op->local,
                                      op->length)) &&
        !spans_reservations(local, op) && !find_on_host(op, local)) {
        ucs_diag("cuda_safe: local buffer 0x%" PRIx64
                 " of %zu bytes is neither "
                 "host memory nor within one CUDA allocation",
                 op->local, op->length);
        return UCS_ERR_INVALID_ADDR;
    }

    if (local->memory_type != CU_MEMORYTYPE_DEVICE) {
        local->device = CIS_ANY_DEVICE;
    } else if ((local->owner == NULL) && (cis_driver.device_count > 1) &&
               (chunk.size != 0) && (chunk.size < local->size)) {
        keep_to_one_gpu(op, &before, &chunk, local);
    }

    return UCS_OK;
}
