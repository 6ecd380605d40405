/* SPDX-License-Identifier: BSD-3-Clause
 * CUDA contexts for tests. */

#include "gpu.h"

namespace cis_test
{

void check_cu(CUresult result, const char *call, const char *file, int line)
{
    const char *name = "an unknown error";

    if (result != CUDA_SUCCESS) {
        cuGetErrorName(result, &name);
        throw Error(std::string(file) + ":" + std::to_string(line) + ": " +
                    call + ": " + (name ? name : "") + " (" +
                    std::to_string(result) + ")");
    }
}

CUcontext current_context()
{
    CUcontext context = nullptr;

    return (cuCtxGetCurrent(&context) == CUDA_SUCCESS) ? context : nullptr;
}

PushContext::PushContext(CUcontext context)
{
    CHECK_CU(cuCtxPushCurrent(context));
}

PushContext::~PushContext()
{
    CUcontext popped = nullptr;

    cuCtxPopCurrent(&popped);
}

Context::Context(int device, Kind kind) : m_kind(kind)
{
    int count = 0;

    CHECK_CU(cuInit(0));
    CHECK_CU(cuDeviceGetCount(&count));
    if (device >= count) {
        throw Skip("needs " + std::to_string(device + 1) + " GPUs");
    }

    CHECK_CU(cuDeviceGet(&m_device, device));
    if (kind == PRIMARY) {
        CHECK_CU(cuDevicePrimaryCtxRetain(&handle, m_device));
        CHECK_CU(cuCtxPushCurrent(handle));
    } else {
#if CUDA_VERSION >= 13000
        CHECK_CU(cuCtxCreate(&handle, nullptr, 0, m_device));
#else
        CHECK_CU(cuCtxCreate(&handle, 0, m_device));
#endif
    }
}

Context::~Context()
{
    close();
}

/* Results are ignored: the test may have faulted or shut down the driver. */
void Context::close()
{
    CUcontext popped = nullptr;

    if (handle == nullptr) {
        return;
    }

    if (current_context() == handle) {
        cuCtxPopCurrent(&popped);
    }

    if (m_kind == PRIMARY) {
        cuDevicePrimaryCtxRelease(m_device);
    } else {
        cuCtxDestroy(handle);
    }

    handle = nullptr;
}

void reset_primary_context(int device)
{
    CUcontext context = nullptr;

    CHECK_CU(cuDevicePrimaryCtxReset(device));
    CHECK_CU(cuDevicePrimaryCtxRetain(&context, device));
    CHECK_CU(cuCtxSetCurrent(context));
}

bool has_primary_context(int device)
{
    unsigned flags = 0;
    int active     = 0;

    CHECK_CU(cuDevicePrimaryCtxGetState(device, &flags, &active));
    return active != 0;
}

} // namespace cis_test
