/* SPDX-License-Identifier: BSD-3-Clause
 * The simulator holds copies by itself. On a GPU, a callback that does not
 * return blocks each of the module's streams. Those are known from its calls,
 * so there a hold must not follow the end of a context that had some. */

#include "hold.h"

#include "gpu.h"
#include "interpose.h"
#include "sim.h"

#include <kernels.h>
#include <map>
#include <mutex>
#include <unistd.h>

namespace cis_test
{
namespace
{

std::mutex lock; /* for the next two */
std::map<CUstream, CUcontext> streams;
CUfunction fault_kernel;

std::atomic<bool> gates_shut;
std::atomic<int> unreached_events;

void *driver_entry(const char *name, int version)
{
    void *function = nullptr;

    CHECK_CU(cuGetProcAddress(name, &function, version,
                              CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr));
    return function;
}

void add_gate(CUstream stream)
{
    const auto gate = [](CUstream, CUresult, void *) {
        EXPECT_TRUE(eventually([] { return !gates_shut; }))
            << "a driver call waited for the held copies";
    };

    EXPECT_EQ(CUDA_SUCCESS, cuStreamAddCallback(stream, gate, nullptr, 0));
    if (fault_kernel != nullptr) {
        EXPECT_EQ(CUDA_SUCCESS, cuLaunchKernel(fault_kernel, 1, 1, 1, 1, 1, 1,
                                               0, stream, nullptr, nullptr));
    }
}

CUresult create_stream(CUstream *stream, unsigned flags)
{
    const CUresult result = cuStreamCreate(stream, flags);
    const std::lock_guard guard(lock);

    if (result == CUDA_SUCCESS) {
        streams[*stream] = current_context();
        if (gates_shut) {
            add_gate(*stream);
        }
    }

    return result;
}

CUresult destroy_stream(CUstream stream)
{
    const std::lock_guard guard(lock);

    streams.erase(stream);
    return cuStreamDestroy(stream);
}

/* The count falls before the module can see that its event has been reached. */
CUresult record_event(CUevent event, CUstream stream)
{
    const auto reached = [](CUstream, CUresult, void *) { --unreached_events; };

    if (gates_shut &&
        (cuStreamAddCallback(stream, reached, nullptr, 0) == CUDA_SUCCESS)) {
        ++unreached_events;
    }

    return cuEventRecord(event, stream);
}

} // namespace

void watch_module_streams()
{
    static std::once_flag once;

    if (on_sim() || is_stock()) {
        return;
    }

    std::call_once(once, [] {
        replace_in_module(driver_entry("cuStreamCreate", 2000),
                          reinterpret_cast<void *>(create_stream));
        replace_in_module(driver_entry("cuStreamDestroy", 4000),
                          reinterpret_cast<void *>(destroy_stream));
        replace_in_module(driver_entry("cuEventRecord", 2000),
                          reinterpret_cast<void *>(record_event));
    });
}

Hold::Hold(Outcome outcome)
{
    const std::lock_guard guard(lock);
    CUmodule module = nullptr;

    if (on_sim() || is_stock()) {
        sim().hold(CUDASIM_HOLD_IMPORTED);
        if (outcome == FAULT) {
            sim().fault(1, CUDA_ERROR_ILLEGAL_ADDRESS);
        }
        return;
    }

    if (outcome == FAULT) {
        CHECK_CU(cuModuleLoadData(&module, TEST_KERNELS_PTX));
        CHECK_CU(cuModuleGetFunction(&fault_kernel, module, "fault"));
    }

    gates_shut = true;
    for (const auto &[stream, context] : streams) {
        const PushContext scope(context);

        add_gate(stream);
    }
}

Hold::~Hold()
{
    if (m_releaser.joinable()) {
        m_releaser.join();
    }

    release();
}

void Hold::release()
{
    if (m_holding.exchange(false) && on_sim()) {
        sim().release();
    }

    gates_shut = false;
}

void Hold::release_soon(double seconds)
{
    m_releaser = std::thread([this, seconds] {
        usleep(useconds_t(seconds * 1e6));
        release();
    });
}

bool copies_pending()
{
    return on_sim() ? (sim().counter(CUDASIM_PENDING_COPIES) != 0)
                    : (unreached_events != 0);
}

} // namespace cis_test
