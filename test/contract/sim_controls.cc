/* SPDX-License-Identifier: BSD-3-Clause
 * The simulator's controls do what cudasim.h says. */

#include "gpu.h"

#include <ctime>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

using namespace contract;

static uint64_t count(cudasim_counter_t counter)
{
    return sim().counter(counter);
}

/* Which of the next calls fail, as in "..x.". */
static std::string failures(int calls)
{
    std::string result;
    int devices;

    while (calls-- > 0) {
        result += (cuDeviceGetCount(&devices) == CUDA_SUCCESS) ? '.' : 'x';
    }

    return result;
}

TEST(SimFail, OncePeriodicallyOrAlways)
{
    run_alone([] {
        CU(cuInit(0));
        sim().fail("cuDeviceGetCount", 2, 0, CUDA_ERROR_UNKNOWN);
        EXPECT_EQ(".x...", failures(5));
        sim().fail("*", 1, 3, CUDA_ERROR_UNKNOWN);
        EXPECT_EQ("x..x.", failures(5));
        sim().fail_clear();
        sim().fail("cuInit,cuDeviceGetCount", 3, 1, CUDA_ERROR_UNKNOWN);
        EXPECT_EQ("..xxx", failures(5));
        sim().fail_clear();
        sim().fail("*,-cuDeviceGetCount", 1, 1, CUDA_ERROR_UNKNOWN);
        EXPECT_EQ("..", failures(2));
        EXPECT_EQ(6U, count(CUDASIM_INJECTED));
        EXPECT_EQ(17U, sim().calls("cuDeviceGetCount"));
        EXPECT_STREQ("cuDeviceGetCount", sim().last_failed());
    });
}

TEST(SimFail, FromTheEnvironmentAndWithoutEffect)
{
    run_alone([] {
        setenv("CUDASIM_FAIL", "cuMemFree:1:0:2;cuDeviceGetCount:3:0:999", 1);
        sim();
        use_device();
        const CUdeviceptr address = allocate(64);

        EXPECT_EQ(".x.", failures(3));
        EXPECT_CU(ERROR_OUT_OF_MEMORY, cuMemFree(address));
        EXPECT_EQ(1U, count(CUDASIM_ALLOCATIONS));
    });
}

TEST(SimFail, OnlyForTheChosenCaller)
{
    run_alone([] {
        CU(cuInit(0));
        sim().fail("*", 1, 1, CUDA_ERROR_UNKNOWN);
        sim().set("CALLER", "libsomething_else");
        EXPECT_EQ("..", failures(2));
        sim().set("CALLER", "test_simulator");
        EXPECT_EQ("xx", failures(2));
        EXPECT_EQ(2U, sim().calls("cuDeviceGetCount"));
    });
}

TEST(SimFail, UnknownNamesAbort)
{
    run_alone([] {
        const cudasim_t &controls = sim();

        EXPECT_DEATH(controls.calls("cuMemAlloc_v2"), "no call is named");
        EXPECT_DEATH(controls.set("DEVICES", "17"), "invalid setting");
        EXPECT_DEATH(controls.set("CAPACITY", "1X"), "invalid setting");
        EXPECT_DEATH(controls.set("FAIL", "cuInit:1"), "invalid setting");
        EXPECT_DEATH(controls.set("DEVICE", "1"), "invalid setting");
    });
}

namespace
{

/* Copies of one byte each, from ones to zeros. */
struct Bytes {
    static constexpr size_t COUNT = 64;

    Bytes()
    {
        CU(cuMemsetD8(src, 1, COUNT));
        CU(cuMemsetD8(dst, 0, COUNT));
        CU(cuCtxSynchronize());
    }

    void post(size_t first, size_t end) const
    {
        for (size_t i = first; i < end; i++) {
            CU(cuMemcpyAsync(dst + i, src + i, 1, stream));
        }
    }

    /* Which have arrived, as in "1100". */
    std::string arrived(size_t count) const
    {
        std::string result;

        for (uint8_t byte : download(dst, count)) {
            result += char('0' + byte);
        }

        return result;
    }

    const cudasim_t &controls = sim();
    CUcontext ctx             = use_device();
    CUstream stream           = create_stream();
    CUdeviceptr src = allocate(COUNT), dst = allocate(COUNT);
};

} // namespace

TEST(SimTime, HoldStepAndRelease)
{
    run_alone([] {
        const Bytes bytes;

        sim().hold(CUDASIM_HOLD_ALL);
        bytes.post(0, 2);
        CUevent event = record_event(bytes.stream);
        bytes.post(2, 4);
        for (int i = 0; i < 10; i++) {
            EXPECT_CU(ERROR_NOT_READY, cuEventQuery(event));
        }

        EXPECT_EQ("0000", bytes.arrived(4));
        EXPECT_EQ(2U, sim().step(2));
        EXPECT_EQ("1100", bytes.arrived(4));
        EXPECT_CU(SUCCESS, cuEventQuery(event));
        sim().release();
        EXPECT_TRUE(
            eventually([] { return count(CUDASIM_PENDING_COPIES) == 0; }));
        EXPECT_EQ("1111", bytes.arrived(4));
    });
}

TEST(SimTime, HoldOfImportsLeavesOtherCopies)
{
    run({serve_allocation, [](const Peer &peer) {
             const Bytes bytes;
             CUstream other = create_stream();

             sim().hold(CUDASIM_HOLD_IMPORTED);
             CU(cuMemcpyAsync(open_from(peer), bytes.src, 8, other));
             bytes.post(0, 1);
             CU(cuStreamSynchronize(bytes.stream));
             EXPECT_EQ(1U, count(CUDASIM_PENDING_COPIES));
             EXPECT_EQ(1U, sim().step(5));
             EXPECT_EQ("1", bytes.arrived(1));
             EXPECT_EQ(8U, count(CUDASIM_BYTES_IMPORTED));
             EXPECT_EQ(1U, count(CUDASIM_BYTES_LOCAL));
             EXPECT_EQ(1U, count(CUDASIM_BYTES_HOST));
         }});
}

TEST(SimTime, BatchRunsOutOfOrder)
{
    run_alone([] {
        const Bytes bytes;
        std::vector<Copy> copies;

        copies.reserve(8);
        for (size_t i = 0; i < 8; i++) {
            copies.push_back({bytes.dst + i, bytes.src + i, 1});
        }

        sim().hold(CUDASIM_HOLD_ALL);
        CU(copy_batch(copies, bytes.stream));
        sim().step(4);
        EXPECT_NE("11110000", bytes.arrived(8));
        sim().step(4);
        EXPECT_EQ("11111111", bytes.arrived(8));
    });
}

TEST(SimTime, FillWithoutAStreamIsNotSynchronous)
{
    run_alone([] {
        const Bytes bytes;

        sim().set("STEPPED", "1");
        CU(cuMemsetD8(bytes.dst, 1, 1));
        EXPECT_EQ(1U, count(CUDASIM_PENDING_COPIES));
        CU(cuCtxSetFlags(CU_CTX_SYNC_MEMOPS));
        CU(cuMemsetD8(bytes.dst, 1, 1));
        EXPECT_EQ(0U, count(CUDASIM_PENDING_COPIES));
    });
}

TEST(SimTime, SteppedWorkEndsOnTheNthQuery)
{
    run_alone([] {
        const Bytes bytes;

        sim().set("STEPPED", "1");
        sim().set("QUERIES", "3");
        bytes.post(0, 1);
        usleep(20000);
        EXPECT_CU(ERROR_NOT_READY, cuStreamQuery(bytes.stream));
        EXPECT_CU(ERROR_NOT_READY, cuStreamQuery(bytes.stream));
        EXPECT_CU(SUCCESS, cuStreamQuery(bytes.stream));
    });
}

/* Strict seccomp kills a thread at any system call but read, write or exit. */
TEST(SimTime, SteppedCopiesMakeNoSystemCall)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "sanitizers make system calls of their own";
#endif
    run({serve_allocation, [](const Peer &peer) {
             sim().set("STEPPED", "1");
             const Bytes bytes;
             const CUdeviceptr mapped = open_from(peer);
             CUevent event            = record_event(bytes.stream);
             const auto transfer      = [&] {
                 CU(cuMemcpyAsync(mapped, bytes.src, 8, bytes.stream));
                 CU(cuEventRecord(event, bytes.stream));
                 while (cuEventQuery(event) == CUDA_ERROR_NOT_READY) {
                 }
             };
             bool confined = false;
             int done      = 0;

             transfer();
             std::thread([&] {
                 CU(cuCtxSetCurrent(bytes.ctx));
                 confined = (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
                 for (; done < 1000; done++) {
                     transfer();
                 }

                 syscall(SYS_exit, 0);
             }).join();
             if (!confined) {
                 skip("strict seccomp is not available");
             }

             EXPECT_EQ(1000, done);
         }});
}

TEST(SimTime, IdleDriverDoesNotWakeUp)
{
    run_alone([] {
        const Bytes bytes;
        const auto switches = [] {
            rusage usage = {};

            getrusage(RUSAGE_SELF, &usage);
            return usage.ru_nvcsw + usage.ru_nivcsw;
        };

        sim().hold(CUDASIM_HOLD_ALL);
        bytes.post(0, 1);
        const long before   = switches();
        const clock_t start = clock();
        usleep(200000);
        EXPECT_LT(switches() - before, 20);
        EXPECT_LT(clock() - start, CLOCKS_PER_SEC / 20);
    });
}

/* Runs `call` on a thread, and `free_it` once that waits in `name`. */
static void expect_blocked(const char *name, const std::function<void()> &call,
                           const std::function<void()> &free_it)
{
    std::atomic<bool> returned{false};
    std::thread thread([&] {
        call();
        returned = true;
    });

    EXPECT_TRUE(eventually([&] { return sim().waiting(name) == 1; }));
    EXPECT_FALSE(returned);
    free_it();
    thread.join();
    EXPECT_EQ(0U, sim().waiting("*"));
}

TEST(SimThreads, CloseBehindAKernelCanBlockTheOthers)
{
    run({serve_allocation, [](const Peer &peer) {
             const Bytes bytes;
             const CUdeviceptr mapped = open_from(peer);
             Spin spin;
             std::thread closer([&] {
                 EXPECT_CU(SUCCESS, cuCtxSetCurrent(bytes.ctx));
                 EXPECT_CU(SUCCESS, cuIpcCloseMemHandle(mapped));
             });

             EXPECT_TRUE(eventually([] { return sim().waiting("*") == 1; }));
             EXPECT_CU(SUCCESS, cuStreamQuery(bytes.stream));
             sim().set("CLOSE_BLOCKS", "1");
             expect_blocked(
                 "cuStreamQuery",
                 [&] { EXPECT_CU(SUCCESS, cuStreamQuery(bytes.stream)); },
                 [&] { spin.stop(); });
             closer.join();
         }});
}

TEST(SimThreads, BlockedCallsWaitWhileOthersGoOn)
{
    run_alone([] {
        const Bytes bytes;
        const auto synchronize = [&](CUresult expected) {
            return [&, expected] {
                EXPECT_EQ(expected, cuStreamSynchronize(bytes.stream));
            };
        };

        sim().block("cuStreamSynchronize");
        expect_blocked("cuStreamSynchronize", synchronize(CUDA_SUCCESS), [] {
            allocate(64, 0);
            sim().unblock("*");
        });

        sim().hold(CUDASIM_HOLD_ALL);
        bytes.post(0, 1);
        expect_blocked("cuStreamSynchronize", synchronize(CUDA_SUCCESS),
                       [] { sim().step(1); });

        const CUdeviceptr spare = allocate(64);
        sim().kernel_begin();
        expect_blocked(
            "cuMemFree", [&] { EXPECT_CU(SUCCESS, cuMemFree(spare)); },
            sim().kernel_end);

        bytes.post(1, 2);
        expect_blocked("cuStreamSynchronize",
                       synchronize(CUDA_ERROR_CONTEXT_IS_DESTROYED),
                       [] { CU(cuDevicePrimaryCtxReset(0)); });
    });
}

TEST(SimThreads, ManyWorkAtOnce)
{
    run_alone([] {
        std::vector<std::thread> threads;

        sim();
        threads.reserve(8);
        for (uint8_t seed = 1; seed <= 8; seed++) {
            threads.emplace_back([seed] {
                use_device(seed % 2);
                for (int i = 0; i < 50; i++) {
                    const CUdeviceptr src = allocate(4096, seed),
                                      dst = allocate(4096);
                    CUstream stream       = create_stream();

                    CU(cuMemcpyAsync(dst, src, 4096, stream));
                    CU(cuMemFreeAsync(src, stream));
                    CUevent event = record_event(stream);
                    CU(cuStreamDestroy(stream));
                    CU(cuEventSynchronize(event));
                    EXPECT_TRUE(holds(dst, 4096, seed));
                    CU(cuEventDestroy(event));
                    CU(cuMemFree(dst));
                }
            });
        }

        for (std::thread &thread : threads) {
            thread.join();
        }

        EXPECT_EQ(0U, count(CUDASIM_ALLOCATIONS) + count(CUDASIM_STREAMS) +
                          count(CUDASIM_EVENTS));
        EXPECT_EQ(0U, sim().device_used(0) + sim().device_used(1));
    });
}

TEST(SimFault, StrikesTheNthCopyAndSticks)
{
    run_alone([] {
        const Bytes bytes;
        CUcontext ctx;

        sim().hold(CUDASIM_HOLD_ALL);
        sim().fault(3, CUDA_ERROR_CONTAINED);
        bytes.post(0, 5);
        sim().step(2);
        EXPECT_EQ("11000", bytes.arrived(5));
        sim().step(1);
        EXPECT_CU(ERROR_CONTAINED, cuStreamSynchronize(bytes.stream));
        EXPECT_TRUE(
            eventually([] { return count(CUDASIM_PENDING_COPIES) == 0; }));
        EXPECT_EQ(2U, count(CUDASIM_BYTES_LOCAL));
        CU(cuDevicePrimaryCtxReset(0));
        EXPECT_CU(ERROR_CONTAINED, cuDevicePrimaryCtxRetain(&ctx, 0));
    });
}

TEST(SimFault, ShutdownComesAtExitOrOnDemand)
{
    run_alone([] {
        const Bytes bytes;

        sim().hold(CUDASIM_HOLD_ALL);
        bytes.post(0, 1);
        sim().shutdown();
        EXPECT_CU(ERROR_DEINITIALIZED, cuStreamDestroy(bytes.stream));
        EXPECT_CU(ERROR_DEINITIALIZED, cuInit(0));
    });
    run_alone([] {
        sim();
        ASSERT_EQ(0, atexit([] {
                      if (cuInit(0) != CUDA_ERROR_DEINITIALIZED) {
                          _exit(1);
                      }
                  }));
        use_device();
    });
}

TEST(SimCounters, FollowEveryKindOfObject)
{
    run({serve_allocation, [](const Peer &peer) {
             const auto gauges = [] {
                 std::string result;

                 for (int i = 0; i <= CUDASIM_POOL_IMPORTS; i++) {
                     result += std::to_string(count(cudasim_counter_t(i)));
                 }

                 return result;
             };
             void *pinned;

             EXPECT_EQ("000000000000", gauges());
             use_device();
             record_event(create_stream());
             CU(cuMemAllocHost(&pinned, 64));
             open_from(peer);
             const Chunk chunk        = create_chunk(CHUNK);
             const CUdeviceptr mapped = map_chunk(chunk, CHUNK);
             CUmemoryPool pool        = create_pool();
             const CUdeviceptr pooled = pool_allocate(pool, 64);
             EXPECT_EQ("111111111110", gauges());
             EXPECT_EQ(CHUNK, count(CUDASIM_IMPORTED_BYTES));
             EXPECT_EQ(CHUNK + 64, count(CUDASIM_BYTES_ALLOCATED));

             CU(cuDevicePrimaryCtxRelease(0));
             EXPECT_EQ("000010011110", gauges());
             CU(cuMemUnmap(mapped, CHUNK));
             CU(cuMemRelease(chunk));
             CU(cuMemAddressFree(mapped, CHUNK));
             CU(cuMemPoolDestroy(pool));
             CU(cuMemFree(pooled));
             EXPECT_EQ("000000000000", gauges());
             EXPECT_EQ(CHUNK, count(CUDASIM_PEAK_IMPORTED_BYTES));
             sim().reset();
             EXPECT_EQ(0U,
                       count(CUDASIM_PEAK_IMPORTED_BYTES) + sim().calls("*"));
         }});
}
