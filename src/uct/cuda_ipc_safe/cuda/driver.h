/* SPDX-License-Identifier: BSD-3-Clause
 * The CUDA driver, opened at run time.
 *
 * The table is written once, by cis_driver_load, and read by any thread after
 * that. Never call through it with the process lock held: the driver can
 * block, and its frees come back to us through UCM.
 */
#ifndef CIS_DRIVER_H
#define CIS_DRIVER_H

#include "base/lock.h"
#include "base/reason.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <ucs/sys/compiler_def.h>

#include <stdatomic.h>
#include <stdint.h>

/* Each function at one version, since later ones change signatures. */
#define CIS_DRIVER_FUNCTIONS(X)                                                \
    X(Init, 2000)                                                              \
    X(GetErrorName, 6000)                                                      \
    X(DeviceGetCount, 2000)                                                    \
    X(DeviceGetUuid, 11040)                                                    \
    X(DeviceCanAccessPeer, 4000)                                               \
    X(DeviceGetAttribute, 2000)                                                \
    X(DevicePrimaryCtxGetState, 7000)                                          \
    X(DevicePrimaryCtxRetain, 7000)                                            \
    X(DevicePrimaryCtxRelease, 11000)                                          \
    X(CtxGetCurrent, 4000)                                                     \
    X(CtxPushCurrent, 4000)                                                    \
    X(CtxPopCurrent, 4000)                                                     \
    X(CtxGetDevice, 2000)                                                      \
    X(CtxGetId, 12000)                                                         \
    X(ThreadExchangeStreamCaptureMode, 10010)                                  \
    X(PointerGetAttributes, 7000)                                              \
    X(MemGetAddressRange, 3020)                                                \
    X(MemAlloc, 3020)                                                          \
    X(MemAllocHost, 3020)                                                      \
    X(MemFreeHost, 2000)                                                       \
    X(MemFree, 3020)                                                           \
    X(MemGetInfo, 3020)                                                        \
    X(IpcGetMemHandle, 4010)                                                   \
    X(IpcOpenMemHandle, 11000)                                                 \
    X(IpcCloseMemHandle, 4010)                                                 \
    X(StreamCreate, 2000)                                                      \
    X(StreamDestroy, 4000)                                                     \
    X(StreamQuery, 2000)                                                       \
    X(StreamSynchronize, 2000)                                                 \
    X(StreamWaitEvent, 3020)                                                   \
    X(StreamAddCallback, 5000)                                                 \
    X(EventCreate, 2000)                                                       \
    X(EventDestroy, 4000)                                                      \
    X(EventRecord, 2000)                                                       \
    X(EventQuery, 2000)                                                        \
    X(MemcpyAsync, 4000)                                                       \
    X(MemCreate, 10020)                                                        \
    X(MemRetainAllocationHandle, 11000)                                        \
    X(MemExportToShareableHandle, 10020)                                       \
    X(MemImportFromShareableHandle, 10020)                                     \
    X(MemAddressReserve, 10020)                                                \
    X(MemAddressFree, 10020)                                                   \
    X(MemMap, 10020)                                                           \
    X(MemUnmap, 10020)                                                         \
    X(MemSetAccess, 10020)                                                     \
    X(MemRelease, 10020)                                                       \
    X(MemPoolExportToShareableHandle, 11020)                                   \
    X(MemPoolImportFromShareableHandle, 11020)                                 \
    X(MemPoolExportPointer, 11020)                                             \
    X(MemPoolImportPointer, 11020)                                             \
    X(MemPoolSetAccess, 11020)                                                 \
    X(MemPoolDestroy, 11020)

/* Those that only the copy kernel and UCP's device API need. */
#define CIS_DRIVER_KERNEL_FUNCTIONS(X)                                         \
    X(ModuleLoadData, 2000)                                                    \
    X(ModuleGetFunction, 2000)                                                 \
    X(LaunchKernel, 4000)                                                      \
    X(StreamCreateWithPriority, 5050)                                          \
    X(MemcpyHtoD, 3020)

/* Members lack the cu prefix, which keeps cuda.h's renaming macros away. */
#define CIS_DRIVER_MEMBER(name, version) PFN_cu##name##_v##version name;

typedef struct {
    CIS_DRIVER_FUNCTIONS(CIS_DRIVER_MEMBER)
    CIS_DRIVER_KERNEL_FUNCTIONS(CIS_DRIVER_MEMBER)
    PFN_cuMemcpyBatchAsync_v12080 MemcpyBatchAsync;   /* NULL before 12.8. */
    PFN_cuCtxFromGreenCtx_v12040 CtxFromGreenCtx;     /* NULL before 12.4. */
    PFN_cuStreamGetGreenCtx_v12040 StreamGetGreenCtx; /* Likewise. */
    void *library;
    int device_count;
    atomic_bool loaded; /* Set last; publishes the rest. */
} cis_driver_t;

extern cis_driver_t cis_driver;

/* Calls cu<name>. To a forked child the driver looks shut down, which every
 * caller must handle anyway. */
#define CIS_CU(name, ...)                                                      \
    (cis_assert_lock(false), cis_is_forked() ? CUDA_ERROR_DEINITIALIZED        \
                                             : cis_driver.name(__VA_ARGS__))

/* Giving up on a live context would fail operations whose copies still run, or
 * leave the thread's state changed. So calls about contexts, which change
 * nothing when they fail, get a second try. */
#define CIS_CU_TWICE(name, ...)                                                \
    (ucs_likely(CIS_CU(name, __VA_ARGS__) == CUDA_SUCCESS)                     \
         ? CUDA_SUCCESS                                                        \
         : CIS_CU(name, __VA_ARGS__))

/* For calls that give something back: nothing can be done about a failure. */
#define CIS_CU_RELEASE(name, ...)                                              \
    cis_driver_log("cu" #name, CIS_CU(name, __VA_ARGS__))

/* Returns whether there is a usable driver with a device. Thread safe. */
bool cis_driver_load(void);

static inline bool cis_driver_is_loaded(void)
{
    return atomic_load_explicit(&cis_driver.loaded, memory_order_acquire);
}

const char *cis_driver_error_name(CUresult result);

/* Logs a failure at debug level. Returns result. */
CUresult cis_driver_log(const char *what, CUresult result);

/* The GPU faulted, and the process can never use CUDA again. */
bool cis_driver_is_fault(CUresult result);

/* The context has ended or faulted, so none of its work is still running. */
bool cis_driver_is_final(CUresult result);

/* Why a failed import makes a key fall back. */
cis_reason_t cis_driver_import_reason(CUresult result);

/* The id of the allocation at address, or 0 if there is none. Needs no
 * context, and is the only way to tell a reused address from a live one. */
static inline CUresult cis_driver_buffer_id(CUdeviceptr address,
                                            unsigned long long *id)
{
    static CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    void *data                           = id;

    *id = 0;
    return CIS_CU(PointerGetAttributes, 1, &attribute, &data, address);
}

#endif
