/* SPDX-License-Identifier: BSD-3-Clause
 * Stream-ordered pools, and the sharing of their allocations. */

#include "memory.h"
#include "queue.h"

#include <search.h>

SIM_HOOKABLE(cuMemAllocAsync, mem_alloc_async);
SIM_HOOKABLE(cuMemAllocFromPoolAsync, mem_alloc_from_pool_async);
SIM_HOOKABLE(cuMemFreeAsync, mem_free_async);
SIM_HOOKABLE(cuMemFreeAsync_ptsz, mem_free_async);

static sim_pool_t *default_pools[SIM_MAX_DEVICES];

static sim_pool_t *new_pool(int device, sim_object_t *object, bool imported)
{
    sim_pool_t *pool = sim_calloc(1, sizeof(*pool));
    bool is_here     = (object == NULL) || (object->node == sim.settings.node);
    uint32_t access  = is_here ? (1U << device) : 0;

    pool->handle       = sim_handle_new(SIM_HANDLE_POOL, pool);
    pool->refs         = 1;
    pool->device       = device;
    pool->handle_types = object ? object->handle_types : 0;
    pool->imported     = imported;
    pool->access       = (sim_access_t){access, access};
    pool->object       = object;
    return pool;
}

static void put_pool(sim_pool_t *pool)
{
    if (--pool->refs == 0) {
        if (pool->object != NULL) {
            sim_object_put(pool->object);
        }

        sim_handle_delete(pool->handle);
        free(pool);
    }
}

static sim_pool_t *default_pool(int device)
{
    if (default_pools[device] == NULL) {
        default_pools[device]             = new_pool(device, NULL, false);
        default_pools[device]->is_default = true;
    }

    return default_pools[device];
}

static CUresult get_pool(const sim_call_t *call, CUmemoryPool handle,
                         sim_pool_t **pool_p)
{
    if (call->status != CUDA_SUCCESS) {
        return call->status;
    }

    /* Open MPI asks about the null pool of plain memory. */
    *pool_p = handle ? sim_handle_get(call, SIM_HANDLE_POOL, (uintptr_t)handle)
                     : NULL;
    if ((*pool_p != NULL) && (*pool_p)->destroyed) {
        sim_misuse("%s on a destroyed pool", sim_call_name(call->id));
        *pool_p = NULL;
    }

    return *pool_p ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool_out, CUdevice dev)
{
    SIM_CALL(cuDeviceGetDefaultMemPool);
    CUresult status = sim_device_check(&call, dev);

    if (status == CUDA_SUCCESS) {
        *pool_out =
            (CUmemoryPool)default_pool(sim_device_from_ordinal(dev))->handle;
    }

    return status;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *poolProps)
{
    SIM_CALL(cuMemPoolCreate);
    sim_object_t fields  = {.kind         = SIM_OBJECT_POOL,
                            .handle_types = poolProps->handleTypes};
    sim_object_t *object = NULL;
    CUresult status;

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if (poolProps->allocType != CU_MEM_ALLOCATION_TYPE_PINNED) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    status = sim_share_check_create(&poolProps->location, fields.handle_types,
                                    &fields.device);
    if (status != CUDA_SUCCESS) {
        return status;
    }

    if (fields.handle_types != 0) {
        object = sim_object_create(&fields);
        if (object == NULL) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
    }

    *pool = (CUmemoryPool)new_pool(fields.device, object, false)->handle;
    sim.counters[CUDASIM_POOLS]++;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    SIM_CALL(cuMemPoolDestroy);
    sim_pool_t *self;
    CUresult status = get_pool(&call, pool, &self);

    if (status != CUDA_SUCCESS) {
        return status;
    }

    if (self->is_default) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    self->destroyed = true;
    sim.counters[CUDASIM_POOLS]--;
    put_pool(self);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *map,
                            size_t count)
{
    SIM_CALL(cuMemPoolSetAccess);
    sim_pool_t *self;
    CUresult status = get_pool(&call, pool, &self);

    return status ? status
                  : sim_access_set(&self->access, map, count, self->object,
                                   self->device);
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags *flags, CUmemoryPool memPool,
                            CUmemLocation *location)
{
    SIM_CALL(cuMemPoolGetAccess);
    sim_pool_t *self;
    CUresult status = get_pool(&call, memPool, &self);

    return status ? status : sim_access_get(&self->access, location, flags);
}

static int compare_exports(const void *a, const void *b)
{
    uintptr_t left  = (uintptr_t)((const sim_region_t *)a)->export;
    uintptr_t right = (uintptr_t)((const sim_region_t *)b)->export;

    return (left > right) - (left < right);
}

static void destroy_region(sim_region_t *region)
{
    if (region->imported) {
        if (!region->freeing) {
            tdelete(region, &region->pool->imports, compare_exports);
        }

        sim_block_unmap(region);
    } else {
        sim_block_free(region);
    }

    put_pool(region->pool);
}

static sim_region_t *new_region(sim_pool_t *pool)
{
    sim_region_t *region = sim_calloc(1, sizeof(*region));

    region->kind         = SIM_REGION_POOL;
    region->device       = pool->device;
    region->handle_types = pool->handle_types;
    region->access       = &pool->access;
    region->pool         = pool;
    region->destroy      = destroy_region;
    return region;
}

/* The memory is there at once, whatever is ahead of it in the stream. */
static CUresult allocate(const sim_call_t *call, sim_pool_t *pool,
                         CUstream handle, size_t size, CUdeviceptr *address_p)
{
    sim_stream_t *stream;
    sim_region_t *region;
    CUresult status = sim_stream_get_uncaptured(call, handle, &stream);

    if (status != CUDA_SUCCESS) {
        return status;
    }

    pool = pool ? pool : default_pool(stream->ctx->device);
    if (pool->imported) {
        return CUDA_ERROR_NOT_PERMITTED;
    }

    if (size == 0) {
        *address_p = 0;
        return CUDA_SUCCESS;
    }

    region = new_region(pool);
    status = sim_block_alloc(region, size);
    if (status != CUDA_SUCCESS) {
        free(region);
        return status;
    }

    pool->refs++;
    *address_p = region->range.base;
    return CUDA_SUCCESS;
}

static CUresult mem_alloc_async(CUdeviceptr *dptr, size_t bytesize,
                                CUstream hStream)
{
    SIM_CALL(cuMemAllocAsync);
    return allocate(&call, NULL, hStream, bytesize, dptr);
}

static CUresult mem_alloc_from_pool_async(CUdeviceptr *dptr, size_t bytesize,
                                          CUmemoryPool pool, CUstream hStream)
{
    SIM_CALL(cuMemAllocFromPoolAsync);
    sim_pool_t *self;
    CUresult status = get_pool(&call, pool, &self);

    return status ? status : allocate(&call, self, hStream, bytesize, dptr);
}

static CUresult mem_free_async(CUdeviceptr dptr, CUstream hStream)
{
    SIM_CALL(cuMemFreeAsync);
    sim_region_t *region = sim_region_find(dptr);
    sim_stream_t *stream;
    CUresult status = sim_stream_get_uncaptured(&call, hStream, &stream);

    if ((status != CUDA_SUCCESS) || (dptr == 0)) {
        return status;
    }

    if ((region == NULL) || (region->range.base != dptr) ||
        ((region->kind != SIM_REGION_POOL) &&
         (region->kind != SIM_REGION_PLAIN))) {
        sim_misuse("cuMemFreeAsync of %#llx, which is not an allocation", dptr);
        return CUDA_ERROR_INVALID_VALUE;
    }

    if (region->imported) {
        tdelete(region, &region->pool->imports, compare_exports);
    }

    region->freeing = true;
    region->ctx     = NULL; /* From here on the stream ends it */
    sim_queue_post(stream, &(sim_op_t){.kind = SIM_OP_FREE, .arg = region});
    return CUDA_SUCCESS;
}

CUresult cuMemPoolExportToShareableHandle(void *handle_out, CUmemoryPool pool,
                                          CUmemAllocationHandleType handleType,
                                          unsigned long long flags)
{
    SIM_CALL(cuMemPoolExportToShareableHandle);
    sim_pool_t *self;
    CUresult status = get_pool(&call, pool, &self);

    if (status != CUDA_SUCCESS) {
        return status;
    }

    status = ((flags != 0) || self->imported)
                 ? CUDA_ERROR_INVALID_VALUE
                 : sim_share_export(self->object, handleType, handle_out);
    self->exported |= (status == CUDA_SUCCESS);
    return status;
}

/* Each import of a pool gives the same handle and, as the harsher guess, no
 * second reference. Takes over the reference to the object. */
static sim_pool_t *import_pool(sim_object_t *object)
{
    size_t cursor = 0;
    sim_pool_t *pool;

    while ((pool = sim_handle_next(SIM_HANDLE_POOL, &cursor)) != NULL) {
        if (pool->imported && (pool->object == object)) {
            sim_object_put(object);
            sim.counters[CUDASIM_POOLS] += pool->destroyed;
            pool->refs += pool->destroyed;
            pool->destroyed = false;
            return pool;
        }
    }

    sim.counters[CUDASIM_POOLS]++;
    return new_pool(object->device, object, true);
}

CUresult
cuMemPoolImportFromShareableHandle(CUmemoryPool *pool_out, void *handle,
                                   CUmemAllocationHandleType handleType,
                                   unsigned long long flags)
{
    SIM_CALL(cuMemPoolImportFromShareableHandle);
    sim_object_t *object;
    CUresult status;

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    status = (flags != 0) ? CUDA_ERROR_INVALID_VALUE
                          : sim_share_import(handle, handleType,
                                             SIM_OBJECT_POOL, &object);
    if (status == CUDA_SUCCESS) {
        *pool_out = (CUmemoryPool)import_pool(object)->handle;
    }

    return status;
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *shareData_out,
                                CUdeviceptr ptr)
{
    SIM_CALL(cuMemPoolExportPointer);
    sim_region_t *region = sim_region_find(ptr);

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if ((region == NULL) || (region->pool == NULL) || region->imported ||
        (region->pool->object == NULL) || (region->range.base != ptr) ||
        (sim.settings.pool_first && !region->pool->exported)) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    return sim_block_export(region, shareData_out, sizeof(*shareData_out));
}

/* A second import gives the same pointer and, as the harsher guess, no second
 * reference. */
static CUresult import(sim_pool_t *pool, sim_object_t *export,
                       CUdeviceptr *address_p)
{
    sim_region_t *region = sim_tree_find(
        &pool->imports, &(sim_region_t){.export = export}, compare_exports);
    CUresult status;

    if (region != NULL) {
        sim_object_put(export);
        *address_p = region->range.base;
        return CUDA_SUCCESS;
    }

    region = new_region(pool);
    status = (export->pool_id == pool->object->id)
                 ? sim_block_map(region, export)
                 : CUDA_ERROR_INVALID_VALUE;
    if (status != CUDA_SUCCESS) {
        free(region);
        sim_object_put(export);
        return status;
    }

    pool->refs++;
    sim_tree_add(&pool->imports, region, compare_exports);
    *address_p = region->range.base;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolImportPointer(CUdeviceptr *ptr_out, CUmemoryPool pool,
                                CUmemPoolPtrExportData *shareData)
{
    SIM_CALL(cuMemPoolImportPointer);
    sim_object_t *export = NULL;
    sim_pool_t *self;
    CUresult status = get_pool(&call, pool, &self);

    if (status != CUDA_SUCCESS) {
        return status;
    }

    if (self->imported) {
        export =
            sim_object_decode(shareData, sizeof(*shareData), SIM_OBJECT_EXPORT);
    }

    return export ? import(self, export, ptr_out) : CUDA_ERROR_INVALID_VALUE;
}

SIM_ALIAS(cuMemAllocAsync_ptsz, mem_alloc_async);
SIM_ALIAS(cuMemAllocFromPoolAsync_ptsz, mem_alloc_from_pool_async);
