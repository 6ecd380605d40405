/* SPDX-License-Identifier: BSD-3-Clause
 * The probe's use of the driver: its calls, and a buffer of each kind. */
#include "gpu.h"

#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    VMM_CHUNKS = 2
};

cis_gpu_t cis_gpu;
static void *driver;
static _Thread_local CUdevice device;

const char *cis_gpu_load(void)
{
#define ENTRY(name, version) {"cu" #name, version, (void **)&cis_gpu.name},
    static const struct {
        const char *name;
        int version;
        void **slot;
    } entries[] = {CIS_GPU_FUNCTIONS(ENTRY)};
#undef ENTRY
    PFN_cuGetProcAddress_v12000 find;

    driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (driver == NULL) {
        return dlerror();
    }

    find = dlsym(driver, "cuGetProcAddress_v2");
    if (find == NULL) {
        return "the driver is older than CUDA 12.0";
    }

    for (size_t i = 0; i < sizeof(entries) / sizeof(entries[0]); ++i) {
        if (find(entries[i].name, entries[i].slot, entries[i].version,
                 CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL) != CUDA_SUCCESS ||
            *entries[i].slot == NULL) {
            return "libcuda.so.1 lacks functions: it may be the toolkit's stub";
        }
    }
    return NULL;
}

const char *cis_gpu_error(CUresult result)
{
    const char *name = NULL;

    cis_gpu.GetErrorName(result, &name);
    return (name == NULL) ? "an unknown error" : name;
}

bool cis_gpu_is_simulated(void)
{
    return dlsym(driver, "cudasim_controls") != NULL;
}

void cis_gpu_release(char release[CIS_GPU_RELEASE_MAX])
{
    static const char stem[] = "/libcuda.so.";
    const char *name         = NULL;
    char *path               = NULL;
    Dl_info library;

    if (dladdr(dlsym(driver, "cuInit"), &library) != 0) {
        path = realpath(library.dli_fname, NULL);
        name = (path == NULL) ? NULL : strstr(path, stem);
    }
    snprintf(release, CIS_GPU_RELEASE_MAX, "%s",
             cis_gpu_is_simulated() ? "simulated"
             : (name == NULL)       ? "unknown"
                                    : (name + strlen(stem)));
    free(path);
}

CUresult cis_gpu_enter(int ordinal)
{
    CUresult result = cis_gpu.DeviceGet(&device, ordinal);
    CUcontext context;

    if (result == CUDA_SUCCESS) {
        result = cis_gpu.DevicePrimaryCtxRetain(&context, device);
    }
    return (result == CUDA_SUCCESS) ? cis_gpu.CtxSetCurrent(context) : result;
}

void cis_gpu_leave(void)
{
    cis_gpu.CtxSetCurrent(NULL);
    cis_gpu.DevicePrimaryCtxRelease(device);
}

static int attribute(CUdevice_attribute which)
{
    int value = 0;

    cis_gpu.DeviceGetAttribute(&value, which, device);
    return value;
}

static CUresult map_chunk(cis_buffer_t *buffer, const CUmemAllocationProp *prop)
{
    size_t size = buffer->chunk_size;
    CUmemGenericAllocationHandle handle;
    CUresult result = cis_gpu.MemCreate(&handle, size, prop, 0);

    if (result != CUDA_SUCCESS) {
        return result;
    }

    result = cis_gpu.MemMap(buffer->address + (buffer->mapped_chunks * size),
                            size, 0, handle, 0);
    cis_gpu.MemRelease(handle);
    buffer->mapped_chunks += (result == CUDA_SUCCESS);
    return result;
}

static CUresult alloc_vmm(cis_buffer_t *buffer, CUmemAllocationHandleType type,
                          CUdevice_attribute is_supported)
{
    const CUmemAllocationProp prop = {
        .type                 = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = type,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
    const CUmemAccessDesc access = {prop.location,
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    size_t unit, total;
    CUresult result;

    if (!attribute(is_supported)) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    result = cis_gpu.MemGetAllocationGranularity(
        &unit, &prop, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (result != CUDA_SUCCESS) {
        return result;
    }

    buffer->chunk_size =
        (CIS_BUFFER_SIZE / VMM_CHUNKS + unit - 1) / unit * unit;
    total = VMM_CHUNKS * buffer->chunk_size;

    result = cis_gpu.MemAddressReserve(&buffer->address, total, 0, 0, 0);
    while (result == CUDA_SUCCESS && buffer->mapped_chunks < VMM_CHUNKS) {
        result = map_chunk(buffer, &prop);
    }
    return (result == CUDA_SUCCESS)
               ? cis_gpu.MemSetAccess(buffer->address, total, &access, 1)
               : result;
}

static CUresult alloc_pool(cis_buffer_t *buffer)
{
    const CUmemPoolProps props = {
        .allocType   = CU_MEM_ALLOCATION_TYPE_PINNED,
        .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        .location    = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
    CUresult result;

    if (!(attribute(CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES) &
          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    result = cis_gpu.MemPoolCreate(&buffer->pool, &props);
    if (result == CUDA_SUCCESS) {
        result = cis_gpu.MemAllocFromPoolAsync(
            &buffer->address, CIS_BUFFER_SIZE, buffer->pool, NULL);
    }
    return (result == CUDA_SUCCESS) ? cis_gpu.CtxSynchronize() : result;
}

CUresult cis_buffer_alloc(cis_kind_t kind, cis_buffer_t *buffer)
{
    *buffer = (cis_buffer_t){.kind = kind};

    switch (kind) {
    case CIS_KIND_VMM:
        return alloc_vmm(
            buffer, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    case CIS_KIND_FABRIC:
        return alloc_vmm(buffer, CU_MEM_HANDLE_TYPE_FABRIC,
                         CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED);
    case CIS_KIND_POOL:
        return alloc_pool(buffer);
    case CIS_KIND_MANAGED:
        return cis_gpu.MemAllocManaged(&buffer->address, CIS_BUFFER_SIZE,
                                       CU_MEM_ATTACH_GLOBAL);
    default:
        return cis_gpu.MemAlloc(&buffer->address, CIS_BUFFER_SIZE);
    }
}

void cis_buffer_free(cis_buffer_t *buffer)
{
    for (unsigned i = 0; i < buffer->mapped_chunks; ++i) {
        cis_gpu.MemUnmap(buffer->address + (i * buffer->chunk_size),
                         buffer->chunk_size);
    }

    if (buffer->address != 0 && buffer->chunk_size != 0) {
        cis_gpu.MemAddressFree(buffer->address,
                               VMM_CHUNKS * buffer->chunk_size);
    } else if (buffer->address != 0) {
        cis_gpu.MemFree(buffer->address);
    }

    if (buffer->pool != NULL) {
        cis_gpu.MemPoolDestroy(buffer->pool);
    }
}
