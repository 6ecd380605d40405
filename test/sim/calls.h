/* SPDX-License-Identifier: BSD-3-Clause
 * The one list of simulated calls, and what each needs before it starts. */

#ifndef CUDASIM_CALLS_H
#define CUDASIM_CALLS_H

#define CUDA_ENABLE_DEPRECATED  /* PyCUDA ends its contexts with cuCtxDetach.  \
                                 */
#include <cuda.h>

/* The library exports the ABIs of CUDA 11 to 13 whichever header built it. */
#undef cuCtxCreate
#undef cuCtxDestroy
#undef cuDeviceGetUuid
#undef cuDevicePrimaryCtxRelease
#undef cuDevicePrimaryCtxReset
#undef cuGetProcAddress
#undef cuMemcpyBatchAsync
#define cuCtxCreate cuCtxCreate_v2

CUresult cuCtxDestroy(CUcontext ctx);
CUresult cuDevicePrimaryCtxRelease(CUdevice dev);
CUresult cuDevicePrimaryCtxReset(CUdevice dev);
CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion,
                          cuuint64_t flags);

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate_v2(CUcontext *pctx, unsigned flags, CUdevice dev);
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev);
CUresult cuMemcpyBatchAsync(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes,
                            size_t count, CUmemcpyAttributes *attrs,
                            size_t *attrsIdxs, size_t numAttrs, size_t *failIdx,
                            CUstream hStream);
#else
CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext ctx);
CUresult cuCtxSynchronize_v2(CUcontext ctx);
CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *dsts, CUdeviceptr *srcs,
                               size_t *sizes, size_t count,
                               CUmemcpyAttributes *attrs, size_t *attrsIdxs,
                               size_t numAttrs, CUstream hStream);
#endif

enum {
    SIM_EARLY  = 1 << 0, /* Works before cuInit() and after shutdown */
    SIM_IMMUNE = 1 << 1, /* Works after a sticky error */
    SIM_CTX    = 1 << 2, /* Needs a live current context */
    SIM_UNSAFE = 1 << 3, /* Breaks a stream capture, unless in relaxed mode */
    SIM_KERNEL = 1 << 4, /* Waits for the running kernel */
    SIM_HOOKED = 1 << 5, /* UCM may stand between it and its caller */
    SIM_CLOSES = SIM_KERNEL | (1 << 6) /* Holds up others too: CLOSE_BLOCKS */
};

/* X(name, the version that introduced the ABI, flags) */
#define SIM_DRIVER_CALLS(X)                                                    \
    X(cuInit, 2000, SIM_EARLY)                                                 \
    X(cuDriverGetVersion, 2020, SIM_EARLY)                                     \
    X(cuGetErrorName, 6000, SIM_EARLY)                                         \
    X(cuGetErrorString, 6000, SIM_EARLY)                                       \
    X(cuGetProcAddress, 11030, SIM_EARLY)                                      \
    X(cuDeviceCanAccessPeer, 4000, SIM_IMMUNE)                                 \
    X(cuDeviceGet, 2000, SIM_IMMUNE)                                           \
    X(cuDeviceGetAttribute, 2000, SIM_IMMUNE)                                  \
    X(cuDeviceGetCount, 2000, SIM_IMMUNE)                                      \
    X(cuDeviceGetDefaultMemPool, 11020, 0)                                     \
    X(cuDeviceGetName, 2000, SIM_IMMUNE)                                       \
    X(cuDeviceGetPCIBusId, 4010, SIM_IMMUNE)                                   \
    X(cuDeviceGetUuid, 9020, SIM_IMMUNE)                                       \
    X(cuDeviceTotalMem, 3020, SIM_IMMUNE)                                      \
    X(cuDevicePrimaryCtxGetState, 7000, SIM_IMMUNE)                            \
    X(cuDevicePrimaryCtxRelease, 7000, SIM_IMMUNE)                             \
    X(cuDevicePrimaryCtxReset, 7000, SIM_IMMUNE)                               \
    X(cuDevicePrimaryCtxRetain, 7000, SIM_IMMUNE)                              \
    X(cuCtxCreate, 3020, 0)                                                    \
    X(cuCtxDetach, 2000, SIM_IMMUNE)                                           \
    X(cuCtxDestroy, 2000, SIM_IMMUNE)                                          \
    X(cuCtxGetApiVersion, 3020, SIM_IMMUNE)                                    \
    X(cuCtxGetCurrent, 4000, SIM_IMMUNE)                                       \
    X(cuCtxGetDevice, 2000, SIM_IMMUNE)                                        \
    X(cuCtxGetFlags, 7000, SIM_IMMUNE | SIM_CTX)                               \
    X(cuCtxGetId, 12000, SIM_IMMUNE)                                           \
    X(cuCtxGetStreamPriorityRange, 5050, SIM_CTX)                              \
    X(cuCtxPopCurrent, 4000, SIM_IMMUNE)                                       \
    X(cuCtxPushCurrent, 4000, SIM_IMMUNE)                                      \
    X(cuCtxSetCurrent, 4000, SIM_IMMUNE)                                       \
    X(cuCtxSetFlags, 12010, SIM_CTX)                                           \
    X(cuCtxSynchronize, 2000, SIM_KERNEL)                                      \
    X(cuDeviceGetDevResource, 12040, SIM_IMMUNE)                               \
    X(cuDevResourceGenerateDesc, 12040, SIM_IMMUNE)                            \
    X(cuGreenCtxCreate, 12040, 0)                                              \
    X(cuGreenCtxDestroy, 12040, SIM_IMMUNE)                                    \
    X(cuStreamGetGreenCtx, 12040, 0)                                           \
    X(cuCtxFromGreenCtx, 12040, SIM_IMMUNE)                                    \
    X(cuMemAlloc, 3020, SIM_CTX | SIM_UNSAFE | SIM_HOOKED)                     \
    X(cuMemAllocHost, 3020, SIM_CTX | SIM_UNSAFE)                              \
    X(cuMemAllocManaged, 6000, SIM_CTX | SIM_UNSAFE | SIM_HOOKED)              \
    X(cuMemFree, 3020, SIM_UNSAFE | SIM_HOOKED)                                \
    X(cuMemFreeHost, 2000, SIM_UNSAFE | SIM_KERNEL | SIM_HOOKED)               \
    X(cuMemGetAddressRange, 3020, SIM_CTX)                                     \
    X(cuMemGetInfo, 3020, SIM_CTX)                                             \
    X(cuMemHostAlloc, 2020, SIM_CTX | SIM_UNSAFE)                              \
    X(cuMemHostGetDevicePointer, 3020, SIM_CTX)                                \
    X(cuMemHostRegister, 6050, SIM_CTX | SIM_UNSAFE)                           \
    X(cuMemHostUnregister, 4000, SIM_UNSAFE)                                   \
    X(cuMemRangeGetAttribute, 8000, 0)                                         \
    X(cuPointerGetAttribute, 4000, 0)                                          \
    X(cuPointerGetAttributes, 7000, 0)                                         \
    X(cuPointerSetAttribute, 6000, 0)                                          \
    X(cuIpcCloseMemHandle, 4010, SIM_CTX | SIM_UNSAFE | SIM_CLOSES)            \
    X(cuIpcGetEventHandle, 4010, SIM_CTX)                                      \
    X(cuIpcOpenEventHandle, 4010, SIM_CTX)                                     \
    X(cuIpcGetMemHandle, 4010, SIM_CTX)                                        \
    X(cuIpcOpenMemHandle, 11000, SIM_CTX | SIM_UNSAFE)                         \
    X(cuMemAddressFree, 10020, 0)                                              \
    X(cuMemAddressReserve, 10020, 0)                                           \
    X(cuMemCreate, 10020, SIM_UNSAFE)                                          \
    X(cuMemExportToShareableHandle, 10020, 0)                                  \
    X(cuMemGetAccess, 10020, 0)                                                \
    X(cuMemGetAllocationGranularity, 10020, 0)                                 \
    X(cuMemGetAllocationPropertiesFromHandle, 10020, 0)                        \
    X(cuMemImportFromShareableHandle, 10020, SIM_UNSAFE)                       \
    X(cuMemMap, 10020, SIM_UNSAFE | SIM_HOOKED)                                \
    X(cuMemRelease, 10020, 0)                                                  \
    X(cuMemRetainAllocationHandle, 11000, 0)                                   \
    X(cuMemSetAccess, 10020, SIM_UNSAFE | SIM_CLOSES)                          \
    X(cuMemUnmap, 10020, SIM_UNSAFE | SIM_CLOSES | SIM_HOOKED)                 \
    X(cuMemAllocAsync, 11020, SIM_HOOKED)                                      \
    X(cuMemAllocFromPoolAsync, 11020, SIM_HOOKED)                              \
    X(cuMemFreeAsync, 11020, SIM_HOOKED)                                       \
    X(cuMemPoolCreate, 11020, SIM_UNSAFE)                                      \
    X(cuMemPoolDestroy, 11020, SIM_UNSAFE)                                     \
    X(cuMemPoolExportPointer, 11020, 0)                                        \
    X(cuMemPoolExportToShareableHandle, 11020, 0)                              \
    X(cuMemPoolGetAccess, 11020, 0)                                            \
    X(cuMemPoolImportFromShareableHandle, 11020, SIM_UNSAFE)                   \
    X(cuMemPoolImportPointer, 11020, SIM_UNSAFE)                               \
    X(cuMemPoolSetAccess, 11020, SIM_UNSAFE)                                   \
    X(cuMemcpy, 4000, SIM_CTX)                                                 \
    X(cuMemcpyAsync, 4000, SIM_CTX)                                            \
    X(cuMemcpyBatchAsync, 12080, SIM_CTX)                                      \
    X(cuMemcpyDtoD, 3020, SIM_CTX)                                             \
    X(cuMemcpyDtoDAsync, 3020, SIM_CTX)                                        \
    X(cuMemcpyDtoH, 3020, SIM_CTX)                                             \
    X(cuMemcpyDtoHAsync, 3020, SIM_CTX)                                        \
    X(cuMemcpyHtoD, 3020, SIM_CTX)                                             \
    X(cuMemcpyHtoDAsync, 3020, SIM_CTX)                                        \
    X(cuMemsetD8, 3020, SIM_CTX)                                               \
    X(cuMemsetD8Async, 3020, SIM_CTX)                                          \
    X(cuFlushGPUDirectRDMAWrites, 11030, SIM_CTX)                              \
    X(cuModuleGetFunction, 2000, SIM_CTX)                                      \
    X(cuModuleLoadData, 2000, SIM_CTX | SIM_UNSAFE | SIM_KERNEL)               \
    X(cuLaunchKernel, 4000, SIM_CTX)                                           \
    X(cuLaunchHostFunc, 10000, 0)                                              \
    X(cuStreamAddCallback, 5000, 0)                                            \
    X(cuStreamCreateWithPriority, 5050, SIM_CTX)                               \
    X(cuStreamCreate, 2000, SIM_CTX)                                           \
    X(cuStreamDestroy, 4000, 0)                                                \
    X(cuStreamQuery, 2000, SIM_UNSAFE)                                         \
    X(cuStreamSynchronize, 2000, SIM_UNSAFE)                                   \
    X(cuStreamWaitEvent, 3020, 0)                                              \
    X(cuStreamWriteValue32, 11070, 0)                                          \
    X(cuEventCreate, 2000, SIM_CTX)                                            \
    X(cuEventDestroy, 4000, 0)                                                 \
    X(cuEventQuery, 2000, SIM_UNSAFE)                                          \
    X(cuEventRecord, 2000, 0)                                                  \
    X(cuEventSynchronize, 2000, SIM_UNSAFE)                                    \
    X(cuGraphDestroy, 10000, 0)                                                \
    X(cuStreamBeginCapture, 10010, 0)                                          \
    X(cuStreamEndCapture, 10000, 0)                                            \
    X(cuStreamIsCapturing, 10000, 0)                                           \
    X(cuThreadExchangeStreamCaptureMode, 10010, SIM_IMMUNE)

/* These live in libnvidia-ml.so.1, but are counted and failed like the rest. */
#define SIM_NVML_CALLS(X)                                                      \
    X(nvmlInit, 0, SIM_EARLY)                                                  \
    X(nvmlShutdown, 0, SIM_EARLY)                                              \
    X(nvmlDeviceGetBAR1MemoryInfo, 0, SIM_EARLY)                               \
    X(nvmlDeviceGetCount, 0, SIM_EARLY)                                        \
    X(nvmlDeviceGetFieldValues, 0, SIM_EARLY)                                  \
    X(nvmlDeviceGetGpuFabricInfo, 0, SIM_EARLY)                                \
    X(nvmlDeviceGetGpuFabricInfoV, 0, SIM_EARLY)                               \
    X(nvmlDeviceGetHandleByIndex, 0, SIM_EARLY)                                \
    X(nvmlDeviceGetHandleByPciBusId, 0, SIM_EARLY)                             \
    X(nvmlDeviceGetHandleByUUID, 0, SIM_EARLY)                                 \
    X(nvmlDeviceGetMemoryInfo, 0, SIM_EARLY)                                   \
    X(nvmlDeviceGetName, 0, SIM_EARLY)                                         \
    X(nvmlDeviceGetNvLinkRemotePciInfo, 0, SIM_EARLY)                          \
    X(nvmlDeviceGetP2PStatus, 0, SIM_EARLY)                                    \
    X(nvmlDeviceGetPciInfo, 0, SIM_EARLY)                                      \
    X(nvmlDeviceGetUUID, 0, SIM_EARLY)

#define SIM_CALL_ID(name, since, flags) SIM_ID_##name,

typedef enum {
    SIM_DRIVER_CALLS(SIM_CALL_ID) SIM_NVML_CALLS(SIM_CALL_ID) SIM_ID_LAST
} sim_call_id_t;

#endif
