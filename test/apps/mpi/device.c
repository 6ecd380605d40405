/* SPDX-License-Identifier: BSD-3-Clause
 * The GPU, and each kind of memory on it. */

#include "mpi_check.h"

/* Enough to cross boundaries, and few enough for a large GPU. */
#define MAX_CHUNKS 64

static CUdevice device;
static CUmemoryPool pool;

void check_cu(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS) {
        fail("%s failed with CUresult %d", call, (int)result);
    }
}

static size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

static bool is_pool(void)
{
    return (job.memory == MEMORY_POOL) || (job.memory == MEMORY_POOL_FABRIC);
}

static CUmemAllocationHandleType handle_type(void)
{
    return ((job.memory == MEMORY_VMM) || (job.memory == MEMORY_POOL))
               ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
               : CU_MEM_HANDLE_TYPE_FABRIC;
}

static CUmemLocation location(void)
{
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
}

void device_open(void)
{
    CUcontext context = NULL;
    int count         = 0;

    CU(cuInit(0));
    CU(cuDeviceGetCount(&count));
    CU(cuDeviceGet(&device, job.rank % count));
    CU(cuDevicePrimaryCtxRetain(&context, device));
    CU(cuCtxSetCurrent(context));
    if (is_pool()) {
        const CUmemPoolProps properties = {.allocType =
                                               CU_MEM_ALLOCATION_TYPE_PINNED,
                                           .handleTypes = handle_type(),
                                           .location    = location()};

        CU(cuMemPoolCreate(&pool, &properties));
    }
}

void device_close(void)
{
    if (is_pool()) {
        CU(cuMemPoolDestroy(pool));
    }

    CU(cuDevicePrimaryCtxRelease(device));
}

size_t device_capacity(void)
{
    size_t bytes = 0;

    CU(cuDeviceTotalMem(&bytes, device));
    return bytes;
}

static CUmemAllocationProp chunk_properties(void)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = handle_type(),
                                 .location             = location()};
}

void buffer_resize(const buffer_t *buffer, size_t chunks, size_t wanted)
{
    const CUmemAllocationProp properties = chunk_properties();
    const CUmemAccessDesc access         = {location(),
                                            CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const size_t size                    = buffer->chunk_size;

    for (; chunks < wanted; ++chunks) {
        const CUdeviceptr at = (CUdeviceptr)buffer->base + (chunks * size);
        CUmemGenericAllocationHandle handle = 0;

        CU(cuMemCreate(&handle, size, &properties, 0));
        CU(cuMemMap(at, size, 0, handle, 0));
        CU(cuMemRelease(handle));
        CU(cuMemSetAccess(at, size, &access, 1));
    }

    while (chunks > wanted) {
        CU(cuMemUnmap((CUdeviceptr)buffer->base + (--chunks * size), size));
    }
}

/* Separate physical chunks back to back, as in PyTorch's expandable segments.
 */
static CUdeviceptr map_chunks(buffer_t *buffer)
{
    const CUmemAllocationProp properties = chunk_properties();
    CUdeviceptr base                     = 0;
    size_t unit                          = 0;

    CU(cuMemGetAllocationGranularity(&unit, &properties,
                                     CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    buffer->chunk_size = round_up(buffer->size / MAX_CHUNKS, unit);
    buffer->size       = round_up(buffer->size, buffer->chunk_size);
    CU(cuMemAddressReserve(&base, buffer->size, 0, 0, 0));
    buffer->base = (char *)base;
    buffer_resize(buffer, 0, buffer->size / buffer->chunk_size);
    return base;
}

buffer_t buffer_alloc(size_t size)
{
    buffer_t buffer  = {.size = round_up(size, 2 * MIB)};
    CUdeviceptr base = 0;

    if (job.memory == MEMORY_PLAIN) {
        CU(cuMemAlloc(&base, buffer.size));
    } else if (is_pool()) {
        CU(cuMemAllocFromPoolAsync(&base, buffer.size, pool, NULL));
        CU(cuStreamSynchronize(NULL));
    } else {
        base = map_chunks(&buffer);
    }

    buffer.base = (char *)base;
    return buffer;
}

void buffer_free(buffer_t *buffer)
{
    const CUdeviceptr base = (CUdeviceptr)buffer->base;

    if (job.memory == MEMORY_PLAIN) {
        CU(cuMemFree(base));
    } else if (is_pool()) {
        CU(cuMemFreeAsync(base, NULL));
        CU(cuStreamSynchronize(NULL));
    } else {
        buffer_resize(buffer, buffer->size / buffer->chunk_size, 0);
        CU(cuMemAddressFree(base, buffer->size));
    }

    buffer->base = NULL;
}
