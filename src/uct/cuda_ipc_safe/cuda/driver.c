/* SPDX-License-Identifier: BSD-3-Clause
 * The CUDA driver, opened at run time.
 */
#include "driver.h"

#include <ucs/debug/log_def.h>

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

#define CIS_DRIVER_ENTRY(name, version)                                        \
    {"cu" #name, version, offsetof(cis_driver_t, name)},

typedef struct {
    const char *name;
    int version;
    size_t offset;
} cis_driver_entry_t;

cis_driver_t cis_driver;

static bool resolve(PFN_cuGetProcAddress_v12000 lookup,
                    const cis_driver_entry_t *entry)
{
    void *function = NULL;

    /* An unknown name yields success and a null pointer. */
    if ((lookup(entry->name, &function, entry->version,
                CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL) != CUDA_SUCCESS) ||
        (function == NULL)) {
        ucs_debug("cuda_safe: the driver has no %s", entry->name);
        return false;
    }

    memcpy((char *)&cis_driver + entry->offset, (const void *)&function,
           sizeof(function));
    return true;
}

static bool resolve_all(void)
{
    static const cis_driver_entry_t required[] = {CIS_DRIVER_FUNCTIONS(
        CIS_DRIVER_ENTRY) CIS_DRIVER_KERNEL_FUNCTIONS(CIS_DRIVER_ENTRY)};
    static const cis_driver_entry_t optional[] = {
        CIS_DRIVER_ENTRY(MemcpyBatchAsync, 12080)
            CIS_DRIVER_ENTRY(CtxFromGreenCtx, 12040)
                CIS_DRIVER_ENTRY(StreamGetGreenCtx, 12040)};
    /* Never closed: the driver has threads and exit handlers. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    PFN_cuGetProcAddress_v12000 lookup;

    if (library == NULL) {
        ucs_debug("cuda_safe: %s", dlerror());
        return false;
    }

    lookup = (PFN_cuGetProcAddress_v12000)dlsym(library, "cuGetProcAddress_v2");
    if (lookup == NULL) {
        ucs_debug("cuda_safe: the driver is older than CUDA 12.0");
        return false;
    }

    for (size_t i = 0; i < ucs_static_array_size(required); ++i) {
        if (!resolve(lookup, &required[i])) {
            return false;
        }
    }

    for (size_t i = 0; i < ucs_static_array_size(optional); ++i) {
        resolve(lookup, &optional[i]);
    }

    cis_driver.library = library;
    return true;
}

static void load_once(void)
{
    CUresult result;

    if (!resolve_all() ||
        (cis_driver_log("cuInit", CIS_CU(Init, 0)) != CUDA_SUCCESS)) {
        return;
    }

    result = CIS_CU(DeviceGetCount, &cis_driver.device_count);
    if (result != CUDA_SUCCESS) {
        ucs_error("cuda_safe: the driver started but cannot count its "
                  "devices: %s",
                  cis_driver_error_name(result));
        return;
    }

    cis_driver.loaded = cis_driver.device_count > 0;
}

bool cis_driver_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load_once);
    return cis_driver_is_loaded() && !cis_is_forked();
}

const char *cis_driver_error_name(CUresult result)
{
    const char *name = NULL;

    if ((CIS_CU(GetErrorName, result, &name) != CUDA_SUCCESS) ||
        (name == NULL)) {
        return "an unnamed error";
    }

    return name;
}

CUresult cis_driver_log(const char *what, CUresult result)
{
    if (result != CUDA_SUCCESS) {
        ucs_debug("cuda_safe: %s: %s", what, cis_driver_error_name(result));
    }

    return result;
}

bool cis_driver_is_fault(CUresult result)
{
    switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
        return true;
    default:
        return false;
    }
}

bool cis_driver_is_final(CUresult result)
{
    return (result == CUDA_ERROR_DEINITIALIZED) ||
           (result == CUDA_ERROR_CONTEXT_IS_DESTROYED) ||
           cis_driver_is_fault(result);
}

cis_reason_t cis_driver_import_reason(CUresult result)
{
    switch (result) {
    case CUDA_SUCCESS:
        return CIS_USABLE;
    case CUDA_ERROR_OUT_OF_MEMORY:
        return CIS_REASON_OUT_OF_MEMORY;
    case CUDA_ERROR_TOO_MANY_PEERS:
        return CIS_REASON_TOO_MANY_PEERS;
    case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
    case CUDA_ERROR_INVALID_DEVICE:
        return CIS_REASON_NO_PEER_ACCESS;
    default:
        return cis_driver_is_final(result) ? CIS_REASON_NO_CONTEXT
                                           : CIS_REASON_OPEN_REFUSED;
    }
}
