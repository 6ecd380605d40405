/* SPDX-License-Identifier: BSD-3-Clause
 * The simulator notices misuse and hazards. */

#include "gpu.h"

#include <unistd.h>

using namespace contract;

static void expect_misuse(const char *report,
                          const std::function<void()> &action)
{
    const uint64_t before = sim().counter(CUDASIM_MISUSES);

    sim().set("MISUSE", "expect");
    action();
    sim().set("MISUSE", "log");
    EXPECT_EQ(before + 1, sim().counter(CUDASIM_MISUSES)) << report;
    EXPECT_PRED_FORMAT2(testing::IsSubstring, report, sim().last_misuse());
}

static void expect_refused(const char *report,
                           const std::function<CUresult()> &call)
{
    expect_misuse(report, [&] { EXPECT_NE(CUDA_SUCCESS, call()); });
}

static void end_under_a_copy(CUdeviceptr address,
                             const std::function<CUresult()> &end)
{
    CUstream stream = create_stream();

    sim().hold(CUDASIM_HOLD_ALL);
    CU(cuMemcpyAsync(allocate(64), address + 100, 64, stream));
    expect_misuse("under a pending copy", [&] { CU(end()); });
    sim().release();
    EXPECT_CU(ERROR_ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
}

/* For test-launcher.sh, which expects contrib/sim to hear of it. */
TEST(SimMisuse, DISABLED_Unexpected)
{
    run_alone([] {
        use_device();
        EXPECT_NE(CUDA_SUCCESS, cuIpcCloseMemHandle(allocate(64)));
    });
}

TEST(SimMisuse, CloseUnderACopy)
{
    run({serve_allocation, [](const Peer &peer) {
             use_device();
             const CUdeviceptr mapped = open_from(peer);

             end_under_a_copy(mapped,
                              [&] { return cuIpcCloseMemHandle(mapped); });
         }});
}

TEST(SimMisuse, FreeOrUnmapUnderACopy)
{
    run_alone([] {
        use_device();
        const CUdeviceptr address = allocate(CHUNK);

        end_under_a_copy(address, [&] { return cuMemFree(address); });
    });
    run_alone([] {
        use_device();
        const CUdeviceptr address = map_chunk(create_chunk(CHUNK), CHUNK);

        end_under_a_copy(address, [&] { return cuMemUnmap(address, CHUNK); });
    });
    run_alone([] {
        use_device();
        const CUdeviceptr address = pool_allocate(create_pool(), CHUNK);

        end_under_a_copy(
            address, [&] { return cuMemFreeAsync(address, create_stream()); });
    });
}

TEST(SimMisuse, ObjectsOfADeadContext)
{
    run({serve_allocation, [](const Peer &peer) {
             use_device();
             CUcontext ctx            = create_context();
             CUstream stream          = create_stream();
             CUevent event            = record_event(stream);
             const CUdeviceptr mapped = open_from(peer);
             char byte;

             CU(cuCtxDestroy(ctx));
             record_event(create_stream()); /* These take the freed slots */
             expect_refused("dead or unknown stream",
                            [&] { return cuStreamQuery(stream); });
             expect_refused("dead or unknown event",
                            [&] { return cuEventDestroy(event); });
             expect_refused("dead or unknown context",
                            [&] { return cuCtxPushCurrent(ctx); });
             expect_refused("nothing is mapped",
                            [&] { return cuMemcpyDtoH(&byte, mapped, 1); });
             expect_refused("is not open",
                            [&] { return cuIpcCloseMemHandle(mapped); });
         }});
}

TEST(SimMisuse, ReleasingTooOften)
{
    run_alone([] {
        use_device();
        const CUdeviceptr plain  = allocate(64);
        const Chunk chunk        = create_chunk(2 * CHUNK);
        const CUdeviceptr mapped = map_chunk(chunk, 2 * CHUNK);
        CUmemoryPool pool        = create_pool();

        CU(cuMemFree(plain));
        expect_refused("not such an allocation",
                       [&] { return cuMemFree(plain); });
        CU(cuMemRelease(chunk));
        expect_refused("released allocation handle",
                       [&] { return cuMemRelease(chunk); });
        expect_refused("not whole mappings",
                       [&] { return cuMemUnmap(mapped, CHUNK); });
        expect_refused("not a reservation",
                       [&] { return cuMemAddressFree(mapped, CHUNK); });
        const CUdeviceptr pooled = pool_allocate(pool, 64);
        CU(cuMemPoolDestroy(pool));
        expect_refused("destroyed pool",
                       [&] { return cuMemPoolDestroy(pool); });
        CU(cuMemFree(pooled));
        expect_refused("dead or unknown pool",
                       [&] { return cuMemPoolDestroy(pool); });
        expect_refused("without a retain",
                       [] { return cuDevicePrimaryCtxRelease(1); });
    });
}

TEST(SimMisuse, OverrunHitsTheNeighbour)
{
    run_alone([] {
        use_device();
        const CUdeviceptr first = allocate(512, 1), second = allocate(512, 2);
        const CUdeviceptr large = allocate(CHUNK);

        expect_misuse("past the end", [&] { CU(cuMemsetD8(first, 9, 513)); });
        EXPECT_EQ(9, download(second, 1)[0]);
        expect_refused("past the end",
                       [&] { return cuMemsetD8(large + 1, 9, CHUNK); });
    });
}

TEST(SimMisuse, CopyIntoAHoleOrWithoutAccess)
{
    run_alone([] {
        use_device();
        const CUdeviceptr base = reserve(2 * CHUNK);

        CU(cuMemMap(base, CHUNK, 0, create_chunk(CHUNK), 0));
        expect_refused("no access", [&] { return cuMemsetD8(base, 0, 1); });
        allow_access(base, CHUNK);
        expect_refused("nothing is mapped",
                       [&] { return cuMemsetD8(base, 0, CHUNK + 1); });
    });
}

TEST(SimMisuse, DependentCopiesInABatch)
{
    run_alone([] {
        use_device();
        CUstream stream     = create_stream();
        const CUdeviceptr a = allocate(64), b = allocate(64), c = allocate(64);

        CU(copy_batch({{b, a, 32}, {b + 32, a, 32}, {c, a, 64}}, stream));
        expect_misuse("depend on each other", [&] {
            CU(copy_batch({{b, a, 64}, {c, b + 63, 1}}, stream));
        });
        expect_misuse("depend on each other", [&] {
            CU(copy_batch({{c, a, 64}, {c + 63, b, 1}}, stream));
        });
        expect_misuse("depend on each other", [&] {
            CU(copy_batch({{c, a, 64}, {c, a, 64}}, stream));
        });
    });
}

TEST(SimMisuse, EventOfAnotherContext)
{
    run_alone([] {
        use_device();
        CUevent event = record_event(create_stream());

        create_context();
        expect_refused("another context",
                       [&] { return cuEventRecord(event, create_stream()); });
    });
}

TEST(SimMisuse, CallInAHostFunction)
{
    run_alone([] {
        use_device();
        expect_misuse("in a host callback", [] {
            CU(cuLaunchHostFunc(
                nullptr, [](void *) { cuStreamQuery(nullptr); }, nullptr));
            CU(cuCtxSynchronize());
        });
    });
}

TEST(SimMisuse, CallInAForkedChild)
{
    run_alone([] {
        sim().set("MISUSE", "abort");
        unsetenv("CUDASIM_MISUSE_LOG");
        use_device();
        unsetenv("CUDASIM_WORLD");
        EXPECT_DEATH(cuCtxSynchronize(), "cuCtxSynchronize in a child forked");
    });
}

TEST(SimMisuse, HostCannotTouchDeviceMemory)
{
    run_alone([] {
        int pipe_fds[2];

        sim();
        use_device();
        ASSERT_EQ(0, pipe(pipe_fds));
        EXPECT_EQ(-1, write(pipe_fds[1],
                            reinterpret_cast<void *>(allocate(64, 1)), 1));
        EXPECT_EQ(EFAULT, errno);
    });
}

static void free_while_imported(const Peer &peer)
{
    use_device();
    allocate(512); /* Keeps the block, so that the same bytes are reused */
    const CUdeviceptr old = allocate(512, 1);

    peer.send(ipc_handle(old));
    peer.meet();
    CU(cuMemFree(old));
    EXPECT_EQ(1U, sim().counter(CUDASIM_FREED_WHILE_IMPORTED));
    EXPECT_EQ(old, allocate(512, 2));
    peer.send(ipc_handle(old));
    peer.wait_for_exit();
    EXPECT_TRUE(holds(old, 512, 2));
}

TEST(SimHazard, StaleMappingReadsPoisonAndWritesNothing)
{
    run({free_while_imported, [](const Peer &peer) {
             use_device();
             const CUdeviceptr mapped = open_from(peer);

             peer.meet();
             EXPECT_CU(ERROR_ALREADY_MAPPED,
                       try_open(peer.receive<CUipcMemHandle>()));
             EXPECT_EQ(std::vector<uint8_t>(512, CUDASIM_POISON),
                       download(mapped, 512));
             fill(mapped, 512, 3);
             EXPECT_EQ(2U, sim().counter(CUDASIM_STALE_COPIES));

             sim().set("STALE", "fault");
             EXPECT_EQ("CUDA_ERROR_ILLEGAL_ADDRESS", contents(mapped, 512));
         }});
}

TEST(SimHazard, KilledExportersMemoryStaysUntilClosed)
{
    run({[](const Peer &peer) {
             sim();
             use_device();
             allocate(CHUNK);
             peer.send(ipc_handle(allocate(CHUNK, 1)));
             peer.meet();

             /* A child that outlives it must not make it look alive. */
             if (fork() == 0) {
                 peer.receive<char>();
                 _exit(0);
             }

             die();
         },
         [](const Peer &peer) {
             use_device();
             const CUdeviceptr mapped = open_from(peer);

             peer.meet();
             EXPECT_TRUE(
                 eventually([] { return sim().device_used(0) == CHUNK; }));
             EXPECT_EQ(CUDASIM_POISON, download(mapped, 1)[0]);
             CU(cuIpcCloseMemHandle(mapped));
             EXPECT_EQ(0U, sim().device_used(0));
             peer.send('x');
         }});
}
