/* SPDX-License-Identifier: BSD-3-Clause
 * Short forms of stream calls, and the kernels that a real driver needs. */

#include "gpu.h"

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

/* "spin" runs for half a second; "fault" writes to address 0. */
static const char KERNELS[] = R"(
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin()
{
    .reg .u64 end, now;
    .reg .pred early;
    mov.u64 end, %globaltimer;
    add.u64 end, end, 500000000;
again:
    mov.u64 now, %globaltimer;
    setp.lt.u64 early, now, end;
    @early bra again;
    ret;
}
.visible .entry fault()
{
    .reg .u64 null;
    mov.u64 null, 0;
    st.global.u64 [null], null;
    ret;
}
)";

/* The simulator has none of these calls, so they are not linked. */
#define UNLINKED(name, version)                                                \
    reinterpret_cast<PFN_##name##_v##version>(entry_point(#name, version))

static CUfunction load_kernel(const char *name)
{
    CUfunction kernel;
    CUmodule module;

    CU(UNLINKED(cuModuleLoadData, 2000)(&module, KERNELS));
    CU(UNLINKED(cuModuleGetFunction, 2000)(&kernel, module, name));
    return kernel;
}

static void launch(CUfunction kernel, CUstream stream)
{
    CU(UNLINKED(cuLaunchKernel, 4000)(kernel, 1, 1, 1, 1, 1, 1, 0, stream,
                                      nullptr, nullptr));
}

void cause_fault(CUstream stream, const std::function<void()> &queue_behind)
{
    const CUdeviceptr scratch = allocate(1);
    CUfunction kernel         = is_simulated() ? nullptr : load_kernel("fault");
    const Gate gate(stream);

    if (is_simulated()) {
        sim().fault(1, CUDA_ERROR_ILLEGAL_ADDRESS);
        CU(cuMemsetD8Async(scratch, 0, 1, stream));
    } else {
        launch(kernel, stream);
    }

    queue_behind();
}

bool waits_for_kernel(const std::function<void()> &call)
{
    if (!is_simulated()) {
        CUstream stream = create_stream();

        launch(load_kernel("spin"), stream);
        call();
        const bool waited = (cuStreamQuery(stream) == CUDA_SUCCESS);
        CU(cuStreamSynchronize(stream));
        return waited;
    }

    std::atomic<bool> returned{false};
    bool waited = false;

    sim().kernel_begin();
    std::thread kernel([&] {
        eventually([&] { return returned || (sim().waiting("*") > 0); });
        waited = !returned;
        sim().kernel_end();
    });
    EXPECT_NO_THROW(call());
    returned = true;
    kernel.join();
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
