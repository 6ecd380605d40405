/* SPDX-License-Identifier: BSD-3-Clause
 * Answers questions about an address. */

#include "memory.h"

/* The width of an attribute's value, or 0 if it is not simulated. */
static size_t width_of(CUpointer_attribute attribute)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    case CU_POINTER_ATTRIBUTE_MAPPED:
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return sizeof(uint32_t);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return sizeof(uint64_t);
    default:
        return 0;
    }
}

/* A reservation answers for its holes as well. */
static const sim_range_t *range_at(const sim_region_t *region,
                                   CUdeviceptr address)
{
    return (region && (region->kind != SIM_REGION_VMM))
               ? &region->range
               : sim_reservation_find(address);
}

/* For a small allocation this is its whole block. */
static sim_range_t mapping_of(const sim_region_t *region)
{
    sim_range_t range = region->range;

    if (sim_address_is_device(range.base)) {
        range.size += region->slack + (range.base % SIM_GRANULE);
        range.base -= range.base % SIM_GRANULE;
    }

    return range;
}

static uint64_t value_of(const sim_region_t *region, CUdeviceptr address,
                         CUpointer_attribute attribute)
{
    int ordinal;

    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return (uintptr_t)region->ctx;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ((region->kind >= SIM_REGION_PINNED) || region->on_host)
                   ? CU_MEMORYTYPE_HOST
                   : CU_MEMORYTYPE_DEVICE;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return address;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return (region->kind >= SIM_REGION_MANAGED) ? address : 0;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return region->sync_memops;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return region->buffer_id;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return region->kind == SIM_REGION_MANAGED;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        ordinal = sim_device_to_ordinal(region->device);
        return (ordinal < 0) ? 0 : (uint64_t)ordinal;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return (region->kind == SIM_REGION_PLAIN) && !sim.settings.deny_legacy;
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return 1;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return region->handle_types;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return region->pool ? region->pool->handle : 0;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return mapping_of(region).size;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return mapping_of(region).base;
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return region->block_id ? region->block_id : region->buffer_id;
    default:
        return 0;
    }
}

static bool is_denied(CUpointer_attribute attribute)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return sim.settings.deny_mapping;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return sim.settings.deny_range;
    default:
        return false;
    }
}

/* Returns false, with the null value, if the address has no such attribute. */
static bool look_up(const sim_region_t *region, CUdeviceptr address,
                    CUpointer_attribute attribute, uint64_t *value_p)
{
    const sim_range_t *range;

    *value_p = 0;
    if (is_denied(attribute)) {
        return false;
    }

    if ((attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) ||
        (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE)) {
        range = range_at(region, address);
        if (range != NULL) {
            *value_p = (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
                           ? range->size
                           : range->base;
        }

        return range != NULL;
    }

    if (region == NULL) {
        if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
            *value_p = (uint32_t)CU_DEVICE_INVALID;
        }

        return (attribute == CU_POINTER_ATTRIBUTE_MAPPED) &&
               (sim_reservation_find(address) != NULL);
    }

    *value_p = value_of(region, address, attribute);
    return (attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER) || (*value_p != 0);
}

static void store(void *data, CUpointer_attribute attribute, uint64_t value)
{
    uint32_t narrow = (uint32_t)value;

    if (width_of(attribute) == sizeof(narrow)) {
        memcpy(data, &narrow, sizeof(narrow));
    } else {
        memcpy(data, &value, sizeof(value));
    }
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute,
                               CUdeviceptr ptr)
{
    SIM_CALL(cuPointerGetAttribute);
    uint64_t value;

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if ((width_of(attribute) == 0) ||
        !look_up(sim_region_find(ptr), ptr, attribute, &value)) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    store(data, attribute, value);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned numAttributes,
                                CUpointer_attribute *attributes, void **data,
                                CUdeviceptr ptr)
{
    SIM_CALL(cuPointerGetAttributes);
    const sim_region_t *region = sim_region_find(ptr);
    uint64_t value;

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    for (unsigned i = 0; i < numAttributes; i++) {
        if (width_of(attributes[i]) == 0) {
            return CUDA_ERROR_INVALID_VALUE;
        }

        look_up(region, ptr, attributes[i], &value);
        store(data[i], attributes[i], value);
    }

    return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                               CUdeviceptr ptr)
{
    SIM_CALL(cuPointerSetAttribute);
    sim_region_t *region = sim_region_find(ptr);

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if ((region == NULL) || (attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    if (region->kind == SIM_REGION_VMM) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    region->sync_memops = (*(const char *)value != 0);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize,
                              CUdeviceptr dptr)
{
    SIM_CALL(cuMemGetAddressRange);
    const sim_region_t *region = sim_region_find(dptr);

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if (region == NULL) {
        return CUDA_ERROR_NOT_FOUND;
    }

    if (pbase != NULL) {
        *pbase = region->range.base;
    }

    if (psize != NULL) {
        *psize = region->range.size;
    }

    return CUDA_SUCCESS;
}

CUresult cuMemRangeGetAttribute(void *data, size_t dataSize,
                                CUmem_range_attribute attribute,
                                CUdeviceptr devPtr, size_t count)
{
    SIM_CALL(cuMemRangeGetAttribute);
    const sim_region_t *region = sim_region_find(devPtr);

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if ((region == NULL) || (region->kind != SIM_REGION_MANAGED) ||
        (attribute != CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION) ||
        (dataSize != sizeof(int)) || (count == 0)) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    *(int *)data = CU_DEVICE_INVALID; /* Nothing can set a preference */
    return CUDA_SUCCESS;
}
