/* SPDX-License-Identifier: BSD-3-Clause
 * What we assume about streams, completion, faults and capture. */

#include "gpu.h"

using namespace contract;

namespace
{

/* A context, a stream, and a source with seed 1 for a target with seed 2. */
struct Scene {
    CUcontext ctx   = use_device();
    CUstream stream = create_stream();
    CUdeviceptr src = allocate(MIB, 1), dst = allocate(MIB, 2);

    void copy() const
    {
        CU(cuMemcpyAsync(dst, src, MIB, stream));
    }

    bool copied() const
    {
        return holds(dst, MIB, 1);
    }
};

} // namespace

static void set_flag(void *flag)
{
    *static_cast<std::atomic<bool> *>(flag) = true;
}

static void store_status(CUstream, CUresult status, void *result)
{
    *static_cast<std::atomic<int> *>(result) = status;
}

TEST(Stream, EventCompletesWithTheCopiesBeforeIt)
{
    run_alone([] {
        const Scene scene;
        Gate gate(scene.stream);

        scene.copy();
        CUevent event = record_event(scene.stream);
        EXPECT_CU(ERROR_NOT_READY, cuEventQuery(event));
        EXPECT_CU(ERROR_NOT_READY, cuStreamQuery(scene.stream));
        gate.open();
        EXPECT_TRUE(
            eventually([&] { return cuEventQuery(event) == CUDA_SUCCESS; }));
        EXPECT_TRUE(scene.copied());
    });
}

TEST(Stream, EventFollowsItsLatestRecord)
{
    run_alone([] {
        const Scene scene;
        CUevent event = record_event(scene.stream);

        CU(cuEventSynchronize(event));
        const Gate gate(scene.stream);
        EXPECT_CU(SUCCESS, cuEventQuery(event));
        CU(cuEventRecord(event, scene.stream));
        EXPECT_CU(ERROR_NOT_READY, cuEventQuery(event));
    });
}

TEST(Stream, CopiesRunInOrder)
{
    run_alone([] {
        const Scene scene;
        const CUdeviceptr last = allocate(MIB, 3);

        scene.copy();
        CU(cuMemcpyAsync(last, scene.dst, MIB, scene.stream));
        CU(cuStreamSynchronize(scene.stream));
        EXPECT_TRUE(holds(last, MIB, 1));
    });
}

TEST(Stream, WorkEndsWithoutFurtherCallsEvenIfItIsDestroyed)
{
    run_alone([] {
        const Scene scene;
        std::atomic<bool> called{false};

        scene.copy();
        CU(cuLaunchHostFunc(scene.stream, set_flag, &called));
        CU(cuStreamDestroy(scene.stream));
        EXPECT_TRUE(eventually([&] { return called.load(); }));
        EXPECT_TRUE(scene.copied());
    });
}

TEST(Stream, PollingNeedsNoContext)
{
    run_alone([] {
        const Scene scene;

        scene.copy();
        CUevent event = record_event(scene.stream);
        on_bare_thread([&] {
            EXPECT_TRUE(eventually(
                [&] { return cuEventQuery(event) == CUDA_SUCCESS; }));
            EXPECT_CU(SUCCESS, cuStreamQuery(scene.stream));
            observe("cuEventRecord without a context",
                    text(cuEventRecord(event, scene.stream)));
            observe("cuMemcpyAsync without a context",
                    text(cuMemcpyAsync(scene.dst, scene.src, 1, scene.stream)));
        });
    });
}

TEST(Stream, ReachesMemoryAndEventsOfAnotherContext)
{
    run_alone([] {
        const Scene scene;

        create_context();
        CUstream other         = create_stream();
        const CUdeviceptr last = allocate(MIB, 3);
        CU(cuCtxPushCurrent(scene.ctx));
        Gate gate(scene.stream);
        scene.copy();
        CUevent event = record_event(scene.stream);
        CU(cuCtxPopCurrent(nullptr));

        CU(cuStreamWaitEvent(other, event, 0));
        CU(cuMemcpyAsync(last, scene.dst, MIB, other));
        EXPECT_CU(ERROR_NOT_READY, cuStreamQuery(other));
        gate.open();
        CU(cuStreamSynchronize(other));
        EXPECT_TRUE(holds(last, MIB, 1));
    });
}

TEST(Stream, NonBlockingOneIgnoresTheLegacyStream)
{
    run_alone([] {
        const Scene scene;
        CUstream blocking;

        CU(cuStreamCreate(&blocking, 0));
        const Gate gate(nullptr);
        scene.copy();
        CU(cuStreamSynchronize(scene.stream));
        EXPECT_CU(ERROR_NOT_READY, cuEventQuery(record_event(blocking)));
    });
}

namespace
{

class Batch : public testing::TestWithParam<int>
{
};

} // namespace

TEST_P(Batch, CopiesEveryPieceInStreamOrder)
{
    run({serve_allocation, [](const Peer &peer) {
             const Scene scene;
             const CUdeviceptr mapped = open_from(peer);
             std::vector<Copy> copies;

             for (size_t at = 0; at < MIB; at += 4096) {
                 copies.push_back({scene.src + at, mapped + at, 4096});
             }

             CU(cuMemsetD8Async(scene.src, 0, MIB, scene.stream));
             CU(copy_batch(copies, scene.stream, GetParam()));
             scene.copy();
             CU(cuStreamSynchronize(scene.stream));
             EXPECT_TRUE(scene.copied());
         }});
}

TEST_P(Batch, ReachesMemoryOfAnotherContext)
{
    run_alone([] {
        const Scene scene;

        create_context();
        CUstream stream = create_stream();
        CU(copy_batch({{scene.dst, scene.src, MIB}}, stream, GetParam()));
        CU(cuStreamSynchronize(stream));
        EXPECT_TRUE(scene.copied());
    });
}

TEST_P(Batch, RefusesTheLegacyStream)
{
    run_alone([] {
        const Scene scene;

        EXPECT_NE(CUDA_SUCCESS, copy_batch({{scene.dst, scene.src, MIB}},
                                           nullptr, GetParam()));
    });
}

INSTANTIATE_TEST_SUITE_P(Abi, Batch, testing::Values(12080, 13000),
                         testing::PrintToStringParamName());

TEST(Fault, EndsEveryQueryAndReachesOnlyStreamCallbacks)
{
    run_alone([] {
        const Scene scene;
        std::atomic<bool> host_func_called{false};
        std::atomic<int> callback_status{-1};
        CUevent event = record_event(scene.stream);
        CUdeviceptr address;

        cause_fault(scene.stream, [&] {
            CU(cuEventRecord(event, scene.stream));
            CU(cuLaunchHostFunc(scene.stream, set_flag, &host_func_called));
            CU(cuStreamAddCallback(scene.stream, store_status, &callback_status,
                                   0));
        });
        EXPECT_TRUE(eventually(
            [&] { return cuEventQuery(event) != CUDA_ERROR_NOT_READY; }));
        EXPECT_CU(ERROR_ILLEGAL_ADDRESS, cuEventQuery(event));
        EXPECT_CU(ERROR_ILLEGAL_ADDRESS, cuStreamQuery(scene.stream));
        EXPECT_CU(ERROR_ILLEGAL_ADDRESS, cuMemAlloc(&address, 64));
        EXPECT_TRUE(eventually([&] { return callback_status >= 0; }));
        EXPECT_NE(CUDA_SUCCESS, callback_status);
        EXPECT_FALSE(host_func_called);
    });
}

static void relax()
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

    CU(cuThreadExchangeStreamCaptureMode(&mode));
    EXPECT_EQ(CU_STREAM_CAPTURE_MODE_GLOBAL, mode);
}

TEST(Capture, IsBrokenByAQueryInAnotherThread)
{
    run_alone([] {
        const Scene scene;
        CUevent event     = record_event(scene.stream);
        CUstream captured = create_stream();

        CU(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
        on_bare_thread([&] {
            CU(cuCtxPushCurrent(scene.ctx));
            EXPECT_CU(ERROR_STREAM_CAPTURE_UNSUPPORTED, cuEventQuery(event));
        });
        EXPECT_FALSE(end_capture(captured));
    });
}

TEST(Capture, SurvivesAWholeTransferInRelaxedMode)
{
    run({serve_allocation, [](const Peer &peer) {
             const Scene scene;
             CUstream captured = create_stream();
             void *pinned;

             CU(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
             relax();
             CUstream stream = create_stream();
             CU(cuMemAllocHost(&pinned, 64));
             CU(cuMemcpyAsync(scene.dst, open_from(peer), MIB, stream));
             CUevent event = record_event(stream);
             EXPECT_TRUE(eventually(
                 [&] { return cuEventQuery(event) == CUDA_SUCCESS; }));
             CU(cuStreamQuery(stream));
             EXPECT_TRUE(end_capture(captured));
             EXPECT_TRUE(scene.copied());
         }});
}

TEST(Capture, SurvivesUnmappingInRelaxedMode)
{
    run({serve_allocation, [](const Peer &peer) {
             use_device();
             CUstream captured        = create_stream();
             const CUdeviceptr mapped = open_from(peer);
             const Chunk chunk        = create_chunk(CHUNK);

             CU(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
             relax();
             CU(cuIpcCloseMemHandle(mapped));
             CU(cuMemUnmap(map_chunk(chunk, CHUNK), CHUNK));
             EXPECT_TRUE(end_capture(captured));
         }});
}
