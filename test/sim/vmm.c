/* SPDX-License-Identifier: BSD-3-Clause
 * Virtual memory management: reservations, physical chunks and mappings. */

#include "memory.h"
#include "queue.h"

#include <search.h>

SIM_HOOKABLE(cuMemMap, mem_map);
SIM_HOOKABLE(cuMemUnmap, mem_unmap);

typedef struct {
    uintptr_t handle;
    size_t retains;  /* What the caller still has to release */
    size_t mappings; /* These keep it too */
    sim_object_t *object;
} chunk_t;

typedef struct {
    sim_region_t region;
    sim_access_t access;
    chunk_t *chunk;
} mapping_t;

static void *reservations;

const sim_range_t *sim_reservation_find(CUdeviceptr address)
{
    sim_range_t key = {address, 1};

    return sim_tree_find(&reservations, &key, sim_range_compare);
}

static bool is_granules(size_t size)
{
    return (size > 0) && (size % SIM_GRANULE == 0);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity,
                                       const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option)
{
    SIM_CALL(cuMemGetAllocationGranularity);

    (void)prop;
    (void)option;
    if (call.status == CUDA_SUCCESS) {
        *granularity = SIM_GRANULE;
    }

    return call.status;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment,
                             CUdeviceptr addr, unsigned long long flags)
{
    SIM_CALL(cuMemAddressReserve);
    sim_range_t *range;

    (void)addr; /* Only a hint */
    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if (!is_granules(size) || (alignment & (alignment - 1)) || (flags != 0)) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    *ptr = sim_address_take(
        size, (alignment > SIM_GRANULE) ? alignment : SIM_GRANULE, false);
    if (*ptr == 0) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }

    range  = sim_calloc(1, sizeof(*range));
    *range = (sim_range_t){*ptr, size};
    sim_tree_add(&reservations, range, sim_range_compare);
    sim.counters[CUDASIM_VMM_RESERVATIONS]++;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    SIM_CALL(cuMemAddressFree);
    sim_range_t *range = (sim_range_t *)sim_reservation_find(ptr);

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if ((range == NULL) || (range->base != ptr) || (range->size != size)) {
        sim_misuse("cuMemAddressFree of %#llx, which is not a reservation",
                   ptr);
        return CUDA_ERROR_INVALID_VALUE;
    }

    /* No misuse, since it is all that is left to try after a failed unmap. */
    if (sim_region_overlapping(ptr, size) != NULL) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    tdelete(range, &reservations, sim_range_compare);
    free(range);
    sim_address_return(ptr, size);
    sim.counters[CUDASIM_VMM_RESERVATIONS]--;
    return CUDA_SUCCESS;
}

static uintptr_t retain(chunk_t *chunk)
{
    chunk->retains++;
    sim.counters[CUDASIM_VMM_HANDLES]++;
    return chunk->handle;
}

static uintptr_t new_chunk(sim_object_t *object)
{
    chunk_t *chunk = sim_calloc(1, sizeof(*chunk));

    chunk->object = object;
    chunk->handle = sim_handle_new(SIM_HANDLE_VMM, chunk);
    return retain(chunk);
}

static void drop_chunk_if_unused(chunk_t *chunk)
{
    if ((chunk->retains == 0) && (chunk->mappings == 0)) {
        sim_handle_delete(chunk->handle);
        sim_object_put(chunk->object);
        free(chunk);
    }
}

static CUresult get_chunk(const sim_call_t *call, uintptr_t handle,
                          chunk_t **chunk_p)
{
    if (call->status != CUDA_SUCCESS) {
        return call->status;
    }

    *chunk_p = sim_handle_get(call, SIM_HANDLE_VMM, handle);
    if (*chunk_p == NULL) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    if ((*chunk_p)->retains == 0) {
        sim_misuse("%s on a released allocation handle",
                   sim_call_name(call->id));
        return CUDA_ERROR_INVALID_VALUE;
    }

    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    SIM_CALL(cuMemCreate);
    const CUmemLocation first_device = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    sim_object_t fields = {.kind         = SIM_OBJECT_CHUNK,
                           .on_host      = prop->location.type ==
                                           CU_MEM_LOCATION_TYPE_HOST_NUMA,
                           .handle_types = prop->requestedHandleTypes,
                           .size         = size};
    sim_object_t *object;
    CUresult status;

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if (!is_granules(size) || (flags != 0) ||
        (prop->type != CU_MEM_ALLOCATION_TYPE_PINNED)) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    status =
        sim_share_check_create(fields.on_host ? &first_device : &prop->location,
                               fields.handle_types, &fields.device);
    if (status != CUDA_SUCCESS) {
        return status;
    }

    object = sim_object_create(&fields);
    if (object == NULL) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }

    sim.counters[CUDASIM_BYTES_ALLOCATED] += size;
    *handle = new_chunk(object);
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    SIM_CALL(cuMemRelease);
    chunk_t *chunk;
    CUresult status = get_chunk(&call, handle, &chunk);

    if (status == CUDA_SUCCESS) {
        chunk->retains--;
        sim.counters[CUDASIM_VMM_HANDLES]--;
        drop_chunk_if_unused(chunk);
    }

    return status;
}

static mapping_t *mapping_at(CUdeviceptr address)
{
    sim_region_t *region = sim_region_find(address);

    return (region && (region->kind == SIM_REGION_VMM)) ? (mapping_t *)region
                                                        : NULL;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle,
                                     void *addr)
{
    SIM_CALL(cuMemRetainAllocationHandle);
    const mapping_t *mapping = mapping_at((uintptr_t)addr);

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if (mapping == NULL) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    *handle = retain(mapping->chunk);
    return CUDA_SUCCESS;
}

CUresult
cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *prop,
                                       CUmemGenericAllocationHandle handle)
{
    SIM_CALL(cuMemGetAllocationPropertiesFromHandle);
    chunk_t *chunk;
    CUresult status = get_chunk(&call, handle, &chunk);

    if (status == CUDA_SUCCESS) {
        int ordinal = sim_device_to_ordinal(chunk->object->device);

        memset(prop, 0, sizeof(*prop));
        prop->type                 = CU_MEM_ALLOCATION_TYPE_PINNED;
        prop->requestedHandleTypes = chunk->object->handle_types;
        prop->location.type        = chunk->object->on_host
                                         ? CU_MEM_LOCATION_TYPE_HOST_NUMA
                                         : CU_MEM_LOCATION_TYPE_DEVICE;
        prop->location.id          = (ordinal < 0) ? 0 : ordinal;
    }

    return status;
}

CUresult cuMemExportToShareableHandle(void *shareableHandle,
                                      CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType,
                                      unsigned long long flags)
{
    SIM_CALL(cuMemExportToShareableHandle);
    chunk_t *chunk;
    CUresult status = get_chunk(&call, handle, &chunk);

    if (status != CUDA_SUCCESS) {
        return status;
    }

    return (flags != 0)
               ? CUDA_ERROR_INVALID_VALUE
               : sim_share_export(chunk->object, handleType, shareableHandle);
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle,
                                        void *osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    SIM_CALL(cuMemImportFromShareableHandle);
    sim_object_t *object;
    CUresult status;

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    status =
        sim_share_import(osHandle, shHandleType, SIM_OBJECT_CHUNK, &object);
    if (status == CUDA_SUCCESS) {
        *handle = new_chunk(object);
    }

    return status;
}

static void destroy_mapping(sim_region_t *region)
{
    chunk_t *chunk = ((mapping_t *)region)->chunk;

    chunk->mappings--;
    drop_chunk_if_unused(chunk);
}

static CUresult mem_map(CUdeviceptr ptr, size_t size, size_t offset,
                        CUmemGenericAllocationHandle handle,
                        unsigned long long flags)
{
    SIM_CALL(cuMemMap);
    const sim_range_t *reserved = sim_reservation_find(ptr);
    mapping_t *mapping;
    chunk_t *chunk;
    CUresult status = get_chunk(&call, handle, &chunk);

    if (status != CUDA_SUCCESS) {
        return status;
    }

    if (!is_granules(size) || (ptr % SIM_GRANULE != 0) || (flags != 0) ||
        (reserved == NULL) || (size > reserved->base + reserved->size - ptr) ||
        (size > chunk->object->size) || sim_region_overlapping(ptr, size)) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    if ((offset != 0) || (size != chunk->object->size)) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    mapping        = sim_calloc(1, sizeof(*mapping));
    mapping->chunk = chunk;
    mapping->region =
        (sim_region_t){.range        = {ptr, size},
                       .kind         = SIM_REGION_VMM,
                       .data         = sim_object_data(chunk->object),
                       .device       = chunk->object->device,
                       .on_host      = chunk->object->on_host,
                       .handle_types = chunk->object->handle_types,
                       .block_id     = chunk->object->id,
                       .imported     = !sim_object_is_ours(chunk->object),
                       .access       = &mapping->access,
                       .destroy      = destroy_mapping};
    chunk->mappings++;
    sim_region_add(&mapping->region);
    return CUDA_SUCCESS;
}

/* Whether the range is whole mappings, back to back. */
static bool is_mapped(CUdeviceptr address, size_t size)
{
    do {
        const mapping_t *mapping = mapping_at(address);

        if ((mapping == NULL) || (mapping->region.range.base != address) ||
            (mapping->region.range.size > size)) {
            return false;
        }

        address += mapping->region.range.size;
        size -= mapping->region.range.size;
    } while (size > 0);

    return true;
}

static CUresult mem_unmap(CUdeviceptr ptr, size_t size)
{
    SIM_CALL(cuMemUnmap);
    sim_region_t *region;

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if (!is_mapped(ptr, size)) {
        sim_misuse("cuMemUnmap of %#llx+%#zx, which is not whole mappings", ptr,
                   size);
        return CUDA_ERROR_INVALID_VALUE;
    }

    sim_queue_finish_synchronous();
    while ((region = sim_region_overlapping(ptr, size)) != NULL) {
        sim_region_remove(region, "cuMemUnmap");
    }

    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size,
                        const CUmemAccessDesc *desc, size_t count)
{
    SIM_CALL(cuMemSetAccess);
    CUresult status = call.status;
    CUdeviceptr end = ptr + size;

    if ((status == CUDA_SUCCESS) && !is_mapped(ptr, size)) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    while ((status == CUDA_SUCCESS) && (ptr < end)) {
        mapping_t *mapping = (mapping_t *)sim_region_find(ptr);

        status = sim_access_set(&mapping->access, desc, count,
                                mapping->chunk->object, mapping->region.device);
        ptr += mapping->region.range.size;
    }

    return status;
}

CUresult cuMemGetAccess(unsigned long long *flags,
                        const CUmemLocation *location, CUdeviceptr ptr)
{
    SIM_CALL(cuMemGetAccess);
    const mapping_t *mapping = mapping_at(ptr);
    CUmemAccess_flags access = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    CUresult status;

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if (mapping == NULL) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    status = sim_access_get(&mapping->access, location, &access);
    *flags = access;
    return status;
}
