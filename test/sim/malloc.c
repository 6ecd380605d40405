/* SPDX-License-Identifier: BSD-3-Clause
 * Memory that belongs to a context: plain, managed, pinned and registered. */

#include "memory.h"
#include "queue.h"

#include <sys/mman.h>

SIM_HOOKABLE(cuMemAlloc_v2, mem_alloc);
SIM_HOOKABLE(cuMemAllocManaged, mem_alloc_managed);
SIM_HOOKABLE(cuMemFree_v2, mem_free);
SIM_HOOKABLE(cuMemFreeHost, mem_free_host);

static sim_region_t *new_region(sim_context_t *ctx, sim_region_kind_t kind)
{
    sim_region_t *region = sim_calloc(1, sizeof(*region));

    region->kind   = kind;
    region->ctx    = sim_context_owner(ctx);
    region->device = ctx->device;
    return region;
}

static CUresult mem_alloc(CUdeviceptr *dptr, size_t bytesize)
{
    SIM_CALL(cuMemAlloc);
    sim_region_t *region;
    CUresult status;

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    region          = new_region(call.ctx, SIM_REGION_PLAIN);
    region->destroy = sim_block_free;
    status          = sim_block_alloc(region, bytesize);
    if (status != CUDA_SUCCESS) {
        free(region);
        return status;
    }

    *dptr = region->range.base;
    return CUDA_SUCCESS;
}

static void unmap_host(sim_region_t *region)
{
    sim_raw_unmap(region->data, region->range.size);
}

static void add_host_region(sim_context_t *ctx, sim_region_kind_t kind,
                            void *memory, size_t size)
{
    sim_region_t *region = new_region(ctx, kind);

    region->range   = (sim_range_t){(uintptr_t)memory, size};
    region->data    = memory;
    region->destroy = (kind == SIM_REGION_REGISTERED) ? NULL : unmap_host;
    sim_region_add(region);
    sim.counters[(kind == SIM_REGION_MANAGED) ? CUDASIM_BYTES_ALLOCATED
                                              : CUDASIM_BYTES_HOST_ALLOCATED] +=
        size;
}

static CUresult alloc_host(const sim_call_t *call, sim_region_kind_t kind,
                           size_t size, void **memory_p)
{
    sim_region_t *leftover;

    if (call->status != CUDA_SUCCESS) {
        return call->status;
    }

    if (size == 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    *memory_p = sim_raw_map(NULL, size, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (*memory_p == NULL) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }

    /* Memory that was unmapped while it was still registered. */
    while ((leftover = sim_region_overlapping((uintptr_t)*memory_p, size))) {
        sim_region_remove(leftover, NULL);
    }

    add_host_region(call->ctx, kind, *memory_p, size);
    return CUDA_SUCCESS;
}

static CUresult mem_alloc_managed(CUdeviceptr *dptr, size_t bytesize,
                                  unsigned flags)
{
    SIM_CALL(cuMemAllocManaged);
    void *memory    = NULL;
    CUresult status = alloc_host(&call, SIM_REGION_MANAGED, bytesize, &memory);

    (void)flags;
    *dptr = (uintptr_t)memory;
    return status;
}

CUresult cuMemAllocHost(void **pp, size_t bytesize)
{
    SIM_CALL(cuMemAllocHost);
    return alloc_host(&call, SIM_REGION_PINNED, bytesize, pp);
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags)
{
    SIM_CALL(cuMemHostAlloc);

    (void)Flags;
    return alloc_host(&call, SIM_REGION_PINNED, bytesize, pp);
}

/* `kinds` is a mask of the region kinds that the call frees. */
static CUresult free_region(const sim_call_t *call, CUdeviceptr address,
                            unsigned kinds)
{
    sim_region_t *region;

    if ((call->status != CUDA_SUCCESS) || (address == 0)) {
        return call->status;
    }

    sim_queue_finish_synchronous();

    region = sim_region_find(address);
    if ((region == NULL) || (region->range.base != address) ||
        !(kinds & (1U << region->kind))) {
        sim_misuse("%s of %#llx, which is not such an allocation",
                   sim_call_name(call->id), address);
        return CUDA_ERROR_INVALID_VALUE;
    }

    sim_region_remove(region, sim_call_name(call->id));
    return CUDA_SUCCESS;
}

static CUresult mem_free(CUdeviceptr dptr)
{
    SIM_CALL(cuMemFree);
    const sim_region_t *region = sim_region_find(dptr);

    /* For pool memory it is documented to wait for nothing. */
    if ((call.status == CUDA_SUCCESS) && region && (region->pool == NULL)) {
        call.status = sim_wait_for_kernel(&call);
    }

    return free_region(&call, dptr,
                       (1U << SIM_REGION_PLAIN) | (1U << SIM_REGION_POOL) |
                           (1U << SIM_REGION_MANAGED));
}

static CUresult mem_free_host(void *p)
{
    SIM_CALL(cuMemFreeHost);
    return free_region(&call, (uintptr_t)p, 1U << SIM_REGION_PINNED);
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags)
{
    SIM_CALL(cuMemHostRegister);

    (void)Flags;
    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if ((p == NULL) || (bytesize == 0) || sim_address_is_device((uintptr_t)p)) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    if (sim_region_overlapping((uintptr_t)p, bytesize) != NULL) {
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    }

    add_host_region(call.ctx, SIM_REGION_REGISTERED, p, bytesize);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *p)
{
    SIM_CALL(cuMemHostUnregister);
    sim_region_t *region;

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    /* No misuse: this is a documented error, and follows every reset. */
    region = sim_region_find((uintptr_t)p);
    if ((region == NULL) || (region->kind != SIM_REGION_REGISTERED) ||
        (region->data != p)) {
        return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    }

    sim_region_remove(region, "cuMemHostUnregister");
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *pdptr, void *p, unsigned Flags)
{
    SIM_CALL(cuMemHostGetDevicePointer);
    const sim_region_t *region = sim_region_find((uintptr_t)p);

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if ((Flags != 0) || (region == NULL) ||
        (region->kind < SIM_REGION_PINNED)) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    *pdptr = (uintptr_t)p;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total)
{
    SIM_CALL(cuMemGetInfo);

    if (call.status == CUDA_SUCCESS) {
        uint64_t used = sim_world_used(call.ctx->device);

        *total = sim.settings.capacity;
        *free  = (used < *total) ? (*total - used) : 0;
        if (sim.settings.integrated && (*free > sim.settings.integrated)) {
            *free = sim.settings.integrated;
        }
    }

    return call.status;
}
