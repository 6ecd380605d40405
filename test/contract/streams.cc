/* SPDX-License-Identifier: BSD-3-Clause
 * Short forms of stream calls, and of launching the test kernels. */

#include "gpu.h"
#include "kernels.h"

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

Pieces::Pieces(const std::vector<Copy> &copies)
{
    for (const Copy &copy : copies) {
        m_dsts.push_back(copy.dst);
        m_srcs.push_back(copy.src);
        m_sizes.push_back(copy.size);
    }
}

CUresult Pieces::batch(CUstream stream, int version, unsigned flags)
{
    using Eight =
        CUresult (*)(CUdeviceptr *, CUdeviceptr *, size_t *, size_t,
                     CUmemcpyAttributes *, size_t *, size_t, CUstream);
    CUmemcpyAttributes attributes = {};
    size_t first = 0, failed = 0;

    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    attributes.flags          = flags;
    if (version >= 13000) {
        return reinterpret_cast<Eight>(entry_point_or_skip(
            "cuMemcpyBatchAsync", version))(m_dsts.data(), m_srcs.data(),
                                            m_sizes.data(), m_sizes.size(),
                                            &attributes, &first, 1, stream);
    }

    /* Looked up once, since this call is timed. */
    static const auto nine = CALL_OR_SKIP(cuMemcpyBatchAsync, 12080);
    return nine(m_dsts.data(), m_srcs.data(), m_sizes.data(), m_sizes.size(),
                &attributes, &first, 1, &failed, stream);
}

void Pieces::launch(CUfunction kernel, CUstream stream)
{
    void *arguments[] = {static_cast<void *>(&m_pinned)};

    if (m_pinned == nullptr) {
        CU(cuMemAllocHost(reinterpret_cast<void **>(&m_pinned),
                          m_sizes.size() * sizeof(Copy)));
        for (size_t i = 0; i < m_sizes.size(); i++) {
            m_pinned[i] = {m_dsts[i], m_srcs[i], m_sizes[i]};
        }
    }

    CU(cuLaunchKernel(kernel, m_sizes.size(), 1, 1, 512, 1, 1, 0, stream,
                      arguments, nullptr));
}

CUresult copy_batch(const std::vector<Copy> &copies, CUstream stream,
                    int version)
{
    return Pieces(copies).batch(stream, version);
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

Spin::Spin(std::chrono::milliseconds limit, Size size)
{
    const unsigned blocks  = (size == WHOLE_GPU) ? 8192 : 1;
    const unsigned threads = (size == WHOLE_GPU) ? 256 : 1;
    uint64_t nanoseconds   = std::chrono::nanoseconds(limit).count();
    void *arguments[]      = {static_cast<void *>(&m_stop), &nanoseconds};
    CUfunction kernel      = load_kernel("spin");

    CU(cuMemAllocHost(reinterpret_cast<void **>(&m_stop), sizeof(*m_stop)));
    *m_stop = 0;
    CU(cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, m_stream,
                      arguments, nullptr));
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

std::vector<bool>
blocked_beside_kernel(const std::vector<std::function<void()>> &calls)
{
    using namespace std::chrono;
    std::vector<std::atomic<bool>> returned(calls.size());
    std::vector<std::thread> threads;
    std::vector<bool> blocked;
    unsigned waiting = 0;
    CUcontext ctx;
    Spin spin;

    CU(cuCtxGetCurrent(&ctx));
    for (size_t i = 0; i < calls.size(); i++) {
        const auto limit = steady_clock::now() + milliseconds(500);

        threads.emplace_back([&, i] {
            EXPECT_CU(SUCCESS, cuCtxSetCurrent(ctx));
            EXPECT_NO_THROW(calls[i]());
            returned[i] = true;
        });

        /* Only the simulator can say that a call is blocked, not just slow. */
        eventually([&] {
            return returned[i] ||
                   (is_simulated() ? (sim().waiting("*") > waiting)
                                   : (steady_clock::now() > limit));
        });
        blocked.push_back(!returned[i]);
        waiting += blocked.back();
    }

    spin.stop();
    for (std::thread &thread : threads) {
        thread.join();
    }

    return blocked;
}

bool waits_for_kernel(const std::function<void()> &call)
{
    return blocked_beside_kernel({call})[0];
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
