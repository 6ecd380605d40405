/* SPDX-License-Identifier: BSD-3-Clause
 * Short forms of stream calls, and of launching the test kernels. */

#include "gpu.h"
#include "kernels.h"

#include <cudaTypedefs.h>

namespace contract
{

CUstream create_stream()
{
    CUstream stream;

    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUevent record_event(CUstream stream)
{
    CUevent event;

    CU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    CU(cuEventRecord(event, stream));
    return event;
}

CUresult copy_batch(const std::vector<Copy> &copies, CUstream stream,
                    int version)
{
    using Eight =
        CUresult (*)(CUdeviceptr *, CUdeviceptr *, size_t *, size_t,
                     CUmemcpyAttributes *, size_t *, size_t, CUstream);
    void *function = entry_point("cuMemcpyBatchAsync", version);
    std::vector<CUdeviceptr> dsts, srcs;
    std::vector<size_t> sizes;
    CUmemcpyAttributes attributes = {};
    size_t first = 0, failed = 0;

    if (function == nullptr) {
        skip("the driver has no such batch copy");
    }

    for (const Copy &copy : copies) {
        dsts.push_back(copy.dst);
        srcs.push_back(copy.src);
        sizes.push_back(copy.size);
    }

    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    if (version >= 13000) {
        return reinterpret_cast<Eight>(function)(
            dsts.data(), srcs.data(), sizes.data(), copies.size(), &attributes,
            &first, 1, stream);
    }

    return reinterpret_cast<PFN_cuMemcpyBatchAsync_v12080>(function)(
        dsts.data(), srcs.data(), sizes.data(), copies.size(), &attributes,
        &first, 1, &failed, stream);
}

Gate::Gate(CUstream stream)
{
    const CUstreamCallback wait = [](CUstream, CUresult, void *arg) {
        auto *gate = static_cast<Gate *>(arg);

        eventually([gate] { return gate->m_open.load(); });
        gate->m_passed = true;
    };

    CU(cuStreamAddCallback(stream, wait, this, 0));
}

Gate::~Gate()
{
    open();
    EXPECT_TRUE(eventually([this] { return m_passed.load(); }));
}

void Gate::open()
{
    m_open = true;
}

CUfunction load_kernel(const char *name)
{
    CUfunction kernel;
    CUmodule module;

    CU(cuModuleLoadData(&module, TEST_KERNELS_PTX));
    CU(cuModuleGetFunction(&kernel, module, name));
    return kernel;
}

Spin::Spin(std::chrono::milliseconds limit)
{
    uint64_t nanoseconds = std::chrono::nanoseconds(limit).count();
    void *arguments[]    = {static_cast<void *>(&m_stop), &nanoseconds};
    CUfunction kernel    = load_kernel("spin");

    CU(cuMemAllocHost(reinterpret_cast<void **>(&m_stop), sizeof(*m_stop)));
    *m_stop = 0;
    CU(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, m_stream, arguments,
                      nullptr));
}

Spin::~Spin()
{
    stop();
    EXPECT_CU(SUCCESS, cuStreamSynchronize(m_stream));
}

void Spin::stop()
{
    *m_stop = 1;
}

void cause_fault(CUstream stream, const std::function<void()> &queue_behind)
{
    CUfunction kernel = load_kernel("fault");
    const Gate gate(stream);

    CU(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));
    queue_behind();
}

bool waits_for_kernel(const std::function<void()> &call)
{
    using namespace std::chrono;
    std::atomic<bool> returned{false};
    bool waited = false;
    Spin spin;

    /* Only the simulator can say that a call is blocked, and not just slow. */
    std::thread watcher([&] {
        const auto limit = steady_clock::now() + milliseconds(500);

        eventually([&] {
            return returned || (is_simulated() ? (sim().waiting("*") > 0)
                                               : (steady_clock::now() > limit));
        });
        waited = !returned;
        spin.stop();
    });
    EXPECT_NO_THROW(call());
    returned = true;
    watcher.join();
    return waited;
}

bool end_capture(CUstream stream)
{
    CUgraph graph;

    if (cuStreamEndCapture(stream, &graph) != CUDA_SUCCESS) {
        return false;
    }

    CU(cuGraphDestroy(graph));
    return true;
}

} // namespace contract
