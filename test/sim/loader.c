/* SPDX-License-Identifier: BSD-3-Clause
 * Versions, entry-point lookup and error names. */

#include "sim.h"

typedef void (*function_t)(void);

typedef struct {
    const char *name;
    int since;
    function_t function; /* NULL: an ABI that is not simulated */
} entry_t;

#define SIM_ENTRY(name, since, flags) {#name, since, (function_t)(name)},

/* The arguments are left out, which the calling convention allows. */
static CUresult refuse(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* A name with several ABIs lists them from the oldest. */
static const entry_t entries[] = {
    SIM_DRIVER_CALLS(SIM_ENTRY) /* then the later ABIs: */
    {"cuCtxCreate", 11040, NULL},
    {"cuCtxCreate", 12050, (function_t)cuCtxCreate_v4},
    {"cuCtxDestroy", 4000, (function_t)cuCtxDestroy_v2},
    {"cuCtxGetDevice", 13000, (function_t)cuCtxGetDevice_v2},
    {"cuCtxSynchronize", 13000, (function_t)cuCtxSynchronize_v2},
    {"cuDeviceGetUuid", 11040, (function_t)cuDeviceGetUuid_v2},
    {"cuDevicePrimaryCtxRelease", 11000,
     (function_t)cuDevicePrimaryCtxRelease_v2},
    {"cuDevicePrimaryCtxReset", 11000, (function_t)cuDevicePrimaryCtxReset_v2},
    {"cuGetProcAddress", 12000, (function_t)cuGetProcAddress_v2},
    {"cuMemcpyBatchAsync", 13000, (function_t)cuMemcpyBatchAsync_v2},
    /* PyTorch insists on finding these, but allocates without them. */
    {"cuDevSmResourceSplitByCount", 12040, (function_t)refuse},
    {"cuGreenCtxStreamCreate", 12050, (function_t)refuse},
    {"cuMemsetD32Async", 3020, (function_t)refuse},
    {"cuMulticastAddDevice", 12010, (function_t)refuse},
    {"cuMulticastBindMem", 12010, (function_t)refuse},
    {"cuMulticastCreate", 12010, (function_t)refuse},
    {"cuMulticastUnbind", 12010, (function_t)refuse}};

/* For the other calls, the per-thread form is an alias. */
static const entry_t per_thread_entries[] = {
    {"cuMemAllocAsync", 11020, (function_t)cuMemAllocAsync_ptsz},
    {"cuMemAllocFromPoolAsync", 11020,
     (function_t)cuMemAllocFromPoolAsync_ptsz},
    {"cuMemFreeAsync", 11020, (function_t)cuMemFreeAsync_ptsz}};

#define SIM_ERROR(name, text) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, text}

static const struct error {
    CUresult code;
    const char *name, *text;
} errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    SIM_ERROR(INVALID_VALUE, "invalid argument"),
    SIM_ERROR(OUT_OF_MEMORY, "out of memory"),
    SIM_ERROR(NOT_INITIALIZED, "driver not initialized"),
    SIM_ERROR(DEINITIALIZED, "driver shutting down"),
    SIM_ERROR(STUB_LIBRARY, "driver is a stub"),
    SIM_ERROR(DEVICE_UNAVAILABLE, "device busy or unavailable"),
    SIM_ERROR(NO_DEVICE, "no device"),
    SIM_ERROR(INVALID_DEVICE, "invalid device"),
    SIM_ERROR(INVALID_CONTEXT, "invalid context"),
    SIM_ERROR(MAP_FAILED, "mapping failed"),
    SIM_ERROR(UNMAP_FAILED, "unmapping failed"),
    SIM_ERROR(ALREADY_MAPPED, "already mapped"),
    SIM_ERROR(NOT_MAPPED, "not mapped"),
    SIM_ERROR(ECC_UNCORRECTABLE, "uncorrectable memory error"),
    SIM_ERROR(PEER_ACCESS_UNSUPPORTED, "no peer access between the devices"),
    SIM_ERROR(NVLINK_UNCORRECTABLE, "uncorrectable NVLink error"),
    SIM_ERROR(CONTAINED, "invalid access to a peer"),
    SIM_ERROR(OPERATING_SYSTEM, "system call failed"),
    SIM_ERROR(INVALID_HANDLE, "invalid handle"),
    SIM_ERROR(ILLEGAL_STATE, "not allowed in this state"),
    SIM_ERROR(NOT_FOUND, "not found"),
    SIM_ERROR(NOT_READY, "not ready"),
    SIM_ERROR(ILLEGAL_ADDRESS, "illegal memory access"),
    SIM_ERROR(LAUNCH_TIMEOUT, "launch timed out"),
    SIM_ERROR(CONTEXT_IS_DESTROYED, "context is destroyed"),
    SIM_ERROR(ASSERT, "assertion failed on the device"),
    SIM_ERROR(TOO_MANY_PEERS, "too many peers"),
    SIM_ERROR(HOST_MEMORY_ALREADY_REGISTERED, "memory already registered"),
    SIM_ERROR(HOST_MEMORY_NOT_REGISTERED, "memory not registered"),
    SIM_ERROR(LAUNCH_FAILED, "launch failed"),
    SIM_ERROR(NOT_PERMITTED, "not permitted"),
    SIM_ERROR(NOT_SUPPORTED, "not supported"),
    SIM_ERROR(SYSTEM_NOT_READY, "system not ready"),
    SIM_ERROR(SYSTEM_DRIVER_MISMATCH, "driver versions do not match"),
    SIM_ERROR(STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture"),
    SIM_ERROR(STREAM_CAPTURE_INVALIDATED, "capture was invalidated"),
    SIM_ERROR(STREAM_CAPTURE_IMPLICIT, "legacy stream used during a capture"),
    SIM_ERROR(CAPTURED_EVENT, "event was recorded in a capture"),
    SIM_ERROR(STREAM_CAPTURE_WRONG_THREAD, "capture began in another thread"),
    SIM_ERROR(UNKNOWN, "unknown error")};

CUresult cuDriverGetVersion(int *driverVersion)
{
    SIM_CALL(cuDriverGetVersion);

    if (call.status == CUDA_SUCCESS) {
        *driverVersion = (int)sim.settings.version;
    }

    return call.status;
}

static CUresult look_up(const sim_call_t *call, const char *symbol, void **pfn,
                        int cudaVersion, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *symbolStatus)
{
    CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;

    if (call->status != CUDA_SUCCESS) {
        return call->status;
    }

    /* Older drivers give their newest ABI for a version above their own. */
    if (((cudaVersion > (int)sim.settings.version) &&
         (sim.settings.version >= 13000)) ||
        (flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    *pfn = NULL;
    for (size_t i = 0; i < SIM_COUNT(entries); i++) {
        if ((entries[i].since > (int)sim.settings.version) ||
            (strcmp(entries[i].name, symbol) != 0)) {
            continue;
        }

        if (entries[i].since <= cudaVersion) {
            *pfn = (void *)entries[i].function;
        } else {
            found = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        }
    }

    for (size_t i = 0; *pfn && (i < SIM_COUNT(per_thread_entries)); i++) {
        if ((flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) &&
            !strcmp(per_thread_entries[i].name, symbol)) {
            *pfn = (void *)per_thread_entries[i].function;
        }
    }

    if (symbolStatus != NULL) {
        *symbolStatus = *pfn ? CU_GET_PROC_ADDRESS_SUCCESS : found;
    }

    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion,
                          cuuint64_t flags)
{
    SIM_CALL(cuGetProcAddress);
    return look_up(&call, symbol, pfn, cudaVersion, flags, NULL);
}

CUresult cuGetProcAddress_v2(const char *symbol, void **pfn, int cudaVersion,
                             cuuint64_t flags,
                             CUdriverProcAddressQueryResult *symbolStatus)
{
    SIM_CALL(cuGetProcAddress);
    return look_up(&call, symbol, pfn, cudaVersion, flags, symbolStatus);
}

static CUresult describe(const sim_call_t *call, CUresult code,
                         const char **out)
{
    *out = NULL;
    if (call->status != CUDA_SUCCESS) {
        return call->status;
    }

    for (size_t i = 0; i < SIM_COUNT(errors); i++) {
        if (errors[i].code == code) {
            *out = (call->id == SIM_ID_cuGetErrorName) ? errors[i].name
                                                       : errors[i].text;
            return CUDA_SUCCESS;
        }
    }

    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
    SIM_CALL(cuGetErrorName);
    return describe(&call, error, pStr);
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    SIM_CALL(cuGetErrorString);
    return describe(&call, error, pStr);
}
