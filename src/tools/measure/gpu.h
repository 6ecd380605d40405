/* SPDX-License-Identifier: BSD-3-Clause
 * The probe's use of the driver: its calls, and a buffer of each kind. */
#ifndef CIS_MEASURE_GPU_H
#define CIS_MEASURE_GPU_H

#include <cuda.h>
#include <cudaTypedefs.h>

#include <stdbool.h>

#define CIS_GPU_FUNCTIONS(X)                                                   \
    X(Init, 2000)                                                              \
    X(DriverGetVersion, 2020)                                                  \
    X(GetErrorName, 6000)                                                      \
    X(DeviceGet, 2000)                                                         \
    X(DeviceGetCount, 2000)                                                    \
    X(DeviceGetName, 2000)                                                     \
    X(DeviceGetPCIBusId, 4010)                                                 \
    X(DeviceGetAttribute, 2000)                                                \
    X(DeviceCanAccessPeer, 4000)                                               \
    X(DevicePrimaryCtxRetain, 7000)                                            \
    X(DevicePrimaryCtxRelease, 11000)                                          \
    X(CtxSetCurrent, 4000)                                                     \
    X(CtxSynchronize, 2000)                                                    \
    X(MemcpyHtoD, 3020)                                                        \
    X(MemcpyDtoH, 3020)                                                        \
    X(MemcpyDtoDAsync, 3020)                                                   \
    X(MemsetD8, 3020)                                                          \
    X(StreamCreate, 2000)                                                      \
    X(StreamDestroy, 4000)                                                     \
    X(StreamQuery, 2000)                                                       \
    X(StreamSynchronize, 2000)                                                 \
    X(ModuleLoadData, 2000)                                                    \
    X(ModuleGetFunction, 2000)                                                 \
    X(LaunchKernel, 4000)                                                      \
    X(IpcGetMemHandle, 4010)                                                   \
    X(IpcOpenMemHandle, 11000)                                                 \
    X(IpcCloseMemHandle, 4010)                                                 \
    X(MemGetInfo, 3020)                                                        \
    X(MemAllocHost, 3020)                                                      \
    X(MemAlloc, 3020)                                                          \
    X(MemAllocManaged, 6000)                                                   \
    X(MemFree, 3020)                                                           \
    X(MemGetAllocationGranularity, 10020)                                      \
    X(MemAddressReserve, 10020)                                                \
    X(MemAddressFree, 10020)                                                   \
    X(MemCreate, 10020)                                                        \
    X(MemRelease, 10020)                                                       \
    X(MemMap, 10020)                                                           \
    X(MemUnmap, 10020)                                                         \
    X(MemSetAccess, 10020)                                                     \
    X(MemPoolCreate, 11020)                                                    \
    X(MemPoolDestroy, 11020)                                                   \
    X(MemAllocFromPoolAsync, 11020)

#define CIS_GPU_MEMBER(name, version) PFN_cu##name##_v##version name;

typedef struct {
    CIS_GPU_FUNCTIONS(CIS_GPU_MEMBER)
} cis_gpu_t;

/* Filled by cis_gpu_load(). */
extern cis_gpu_t cis_gpu;

/* Up to managed memory, in the order of CIS_TRANSFER_CHECKS. */
typedef enum {
    CIS_KIND_PLAIN,
    CIS_KIND_VMM,
    CIS_KIND_POOL,
    CIS_KIND_MANAGED,
    CIS_KIND_FABRIC /* VMM, with fabric handles */
} cis_kind_t;

/* A VMM buffer has two chunks, since the second is where transports fail. */
#define CIS_BUFFER_SIZE ((size_t)4 << 20)

typedef struct {
    cis_kind_t kind;
    CUdeviceptr address;
    CUmemoryPool pool;
    size_t chunk_size;
    unsigned mapped_chunks;
} cis_buffer_t;

/* Returns NULL, or why there is no usable driver. Does not initialise it. */
const char *cis_gpu_load(void);

const char *cis_gpu_error(CUresult result);

bool cis_gpu_is_simulated(void);

/* Such as "575.57.08", from the name of the driver's file. */
#define CIS_GPU_RELEASE_MAX 32
void cis_gpu_release(char release[CIS_GPU_RELEASE_MAX]);

/* Retains a device's primary context and makes it current. The calls below act
 * on the device that this thread entered last. */
CUresult cis_gpu_enter(int ordinal);
void cis_gpu_leave(void);

/* Answers CUDA_ERROR_NOT_SUPPORTED if the device has no shareable memory of
 * this kind. Call cis_buffer_free() whatever the result. */
CUresult cis_buffer_alloc(cis_kind_t kind, cis_buffer_t *buffer);
void cis_buffer_free(cis_buffer_t *buffer);

#endif
