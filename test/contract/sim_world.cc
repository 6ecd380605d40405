/* SPDX-License-Identifier: BSD-3-Clause
 * The simulated machine: its shape, its limits and its size. */

#include "gpu.h"
#include "nvml_client.h"

#include <csignal>
#include <filesystem>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace contract;

static CUresult try_allocate(size_t size)
{
    CUdeviceptr address;

    return cuMemAlloc(&address, size);
}

TEST(SimWorld, CapacityIsSharedAndFreedMemoryWaitsForImporters)
{
    run({[](const Peer &peer) {
             sim().set("CAPACITY", "8M");
             use_device();
             const CUdeviceptr address = allocate(5 * MIB);

             peer.send(ipc_handle(address));
             peer.meet();
             CU(cuMemFree(address));
             EXPECT_CU(ERROR_OUT_OF_MEMORY, try_allocate(5 * MIB));
             peer.meet();
             peer.meet();
             EXPECT_CU(SUCCESS, try_allocate(8 * MIB));
         },
         [](const Peer &peer) {
             sim().set("CAPACITY", "8M");
             use_device(1);
             const CUdeviceptr mapped = open_from(peer);

             EXPECT_CU(SUCCESS, try_allocate(8 * MIB));
             EXPECT_EQ(6 * MIB, sim().device_used(0));
             peer.meet();
             peer.meet();
             CU(cuIpcCloseMemHandle(mapped));
             peer.meet();
         }});
}

TEST(SimWorld, PoolKeepsWhatAnImporterLetsGoLast)
{
    run({[](const Peer &peer) {
             sim();
             use_device();
             CUmemoryPool pool         = create_pool();
             const CUdeviceptr address = pool_allocate(pool, CHUNK);

             send_pool(peer, pool);
             peer.send(pool_export(address));
             peer.meet();
             CU(cuMemFree(address));
             CU(cuMemPoolDestroy(pool));
             peer.meet();
         },
         [](const Peer &peer) {
             use_device();
             CUmemoryPool pool = receive_pool(peer);
             const CUdeviceptr mapped =
                 pool_import(pool, peer.receive<CUmemPoolPtrExportData>());

             peer.meet();
             peer.meet();
             CU(cuMemFree(mapped));
             EXPECT_EQ(CHUNK, sim().device_used(0));
             CU(cuMemPoolDestroy(pool));
             EXPECT_TRUE(eventually([] { return sim().device_used(0) == 0; }));
         }});
}

TEST(SimWorld, VisibleListEndsAtItsFirstInvalidEntry)
{
    run_alone([] {
        int count;

        sim().set("DEVICES", "4");
        setenv("CUDA_VISIBLE_DEVICES", "3,1,7,0", 1);
        use_device();
        allocate(1);
        CU(cuDeviceGetCount(&count));
        EXPECT_EQ(2, count);
        EXPECT_EQ(CHUNK, sim().device_used(3));
    });
}

static void expect_open(const char *setting, const char *value,
                        CUresult expected)
{
    run({serve_allocation, [&](const Peer &peer) {
             sim().set(setting, value);
             use_device(1);
             EXPECT_EQ(expected, try_open(peer.receive<CUipcMemHandle>()))
                 << setting << "=" << value;
         }});
}

TEST(SimWorld, OpenObeysTheTopology)
{
    expect_open("NO_PEERS", "0-2", CUDA_SUCCESS);
    expect_open("NO_PEERS", "2-3,0-1", CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    expect_open("NO_PEERS", "all", CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    expect_open("PEER_LIMIT", "0", CUDA_ERROR_TOO_MANY_PEERS);
    expect_open("NODE", "1", CUDA_ERROR_INVALID_VALUE);
}

TEST(SimWorld, LastCloseFreesAPeerSlot)
{
    run({[](const Peer &peer) {
             sim().set("DEVICES", "3");
             for (int device : {1, 2}) {
                 use_device(device);
                 peer.send(ipc_handle(allocate(64)));
             }

             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             sim().set("DEVICES", "3");
             sim().set("PEER_LIMIT", "1");
             use_device();
             const CUdeviceptr first = open_from(peer);
             const auto second       = peer.receive<CUipcMemHandle>();

             EXPECT_CU(ERROR_TOO_MANY_PEERS, try_open(second));
             CU(cuIpcCloseMemHandle(first));
             EXPECT_CU(SUCCESS, try_open(second));
         }});
}

TEST(SimWorld, DamagedHandlesAreRefused)
{
    run({serve_allocation, [](const Peer &peer) {
             sim();
             use_device();
             const auto handle = peer.receive<CUipcMemHandle>();

             for (size_t i = 0; i < sizeof(handle); i++) {
                 CUipcMemHandle damaged = handle;

                 damaged.reserved[i] ^= 1;
                 EXPECT_CU(ERROR_INVALID_VALUE, try_open(damaged));
             }
         }});
}

static void expect_fabric_import(const char *setting, const char *value,
                                 CUresult expected)
{
    const auto join = [] {
        sim().set("IMEX", "1");
        sim().set("CLUSTER", "5");
        sim().set("CLIQUE", "6");
    };

    run({[&](const Peer &peer) {
             CUmemFabricHandle handle;

             join();
             use_device();
             const Nvml nvml;
             EXPECT_EQ("5 6 in state 3", nvml.fabric(0));
             CU(cuMemExportToShareableHandle(
                 &handle, create_chunk(CHUNK, BY_FABRIC), BY_FABRIC, 0));
             peer.send(handle);
             peer.wait_for_exit();
         },
         [&](const Peer &peer) {
             auto handle = peer.receive<CUmemFabricHandle>();
             Chunk chunk;

             join();
             sim().set("NODE", "1");
             sim().set(setting, value);
             use_device();
             EXPECT_EQ(expected, cuMemImportFromShareableHandle(&chunk, &handle,
                                                                BY_FABRIC))
                 << setting << "=" << value;
             EXPECT_EQ(0U, sim().device_used(0));
         }});
}

TEST(SimWorld, FabricHandlesStayInTheirClique)
{
    expect_fabric_import("IMEX", "1", CUDA_SUCCESS);
    expect_fabric_import("IMEX", "0", CUDA_ERROR_NOT_PERMITTED);
    expect_fabric_import("CLUSTER", "4", CUDA_ERROR_INVALID_VALUE);
    expect_fabric_import("CLIQUE", "4", CUDA_ERROR_INVALID_VALUE);
}

TEST(SimWorld, VersionDecidesTheBatchCopy)
{
    for (const char *version : {"12000", "12080", "13000"}) {
        run_alone([version] {
            const int number = std::stoi(version);

            sim().set("VERSION", version);
            EXPECT_EQ(number >= 12080,
                      entry_point("cuMemcpyBatchAsync", number) != nullptr);
            EXPECT_EQ(number >= 13000,
                      entry_point("cuMemcpyBatchAsync", number) !=
                          entry_point("cuMemcpyBatchAsync", 12080));
        });
    }
}

TEST(SimWorld, DeniedLegacyIpcStillWorks)
{
    run_alone([] {
        sim().set("DENY_LEGACY", "1");
        use_device();
        const CUdeviceptr address = allocate(64);
        CUipcMemHandle handle;

        EXPECT_EQ(0U, attribute(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                address));
        EXPECT_CU(SUCCESS, cuIpcGetMemHandle(&handle, address));
    });
}

TEST(SimWorld, RuntimeCallsUseThePrimaryContext)
{
    run_alone([] {
        sim();
        const auto runtime = [](const char *name, auto... args) {
            return reinterpret_cast<int (*)(decltype(args)...)>(
                dlsym(RTLD_DEFAULT, name))(args...);
        };
        CUdeviceptr address = 0;

        EXPECT_EQ(0, runtime("cudaSetDevice", 1));
        EXPECT_EQ(0, runtime("cudaDeviceReset"));
        EXPECT_EQ(0, runtime("cudaMalloc", &address, MIB));
        EXPECT_EQ(1U, attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address));
        EXPECT_EQ(2U, sim().counter(CUDASIM_CONTEXTS_CREATED));
        EXPECT_EQ(CUDA_ERROR_OUT_OF_MEMORY,
                  runtime("cudaMalloc", &address, SIZE_MAX));
        EXPECT_EQ(CUDA_ERROR_OUT_OF_MEMORY, runtime("cudaGetLastError"));
        EXPECT_EQ(0, runtime("cudaGetLastError"));
    });
}

static void limit_descriptors()
{
    const rlimit limit = {64, 64};

    sim();
    ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &limit));
    use_device();
}

TEST(SimScale, ThousandsOfChunksHoldNoDescriptor)
{
    static constexpr size_t COUNT = 4000;

    run({[](const Peer &peer) {
             limit_descriptors();
             const CUdeviceptr base = reserve(COUNT * CHUNK);

             for (size_t i = 0; i < COUNT; i++) {
                 const Chunk chunk = create_chunk(CHUNK);

                 fill(map_chunk(chunk, CHUNK, base + (i * CHUNK)), 1,
                      1 + (i % 255));
                 peer.send_fd(export_chunk(chunk));
                 if (i % 32 == 0) {
                     peer.meet(); /* Descriptors in flight count too */
                 }
             }
         },
         [](const Peer &peer) {
             limit_descriptors();
             const CUdeviceptr base = reserve(COUNT * CHUNK);

             for (size_t i = 0; i < COUNT; i++) {
                 const Chunk chunk = import_chunk(peer.receive_fd());

                 ASSERT_TRUE(holds(map_chunk(chunk, CHUNK, base + (i * CHUNK)),
                                   1, 1 + (i % 255)));
                 CU(cuMemRelease(chunk));
                 if (i % 32 == 0) {
                     peer.meet();
                 }
             }

             CU(cuMemUnmap(base, COUNT * CHUNK));
             EXPECT_TRUE(eventually([] { return sim().device_used(0) == 0; }));
         }});
}

TEST(SimScale, TenThousandMappings)
{
    static constexpr size_t COUNT = 10000;

    run({[](const Peer &peer) {
             limit_descriptors();
             for (size_t i = 0; i < COUNT; i++) {
                 peer.send(ipc_handle(allocate(16, 1 + (i % 255))));
             }

             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             limit_descriptors();
             for (size_t i = 0; i < COUNT; i++) {
                 ASSERT_TRUE(holds(open_from(peer), 16, 1 + (i % 255)));
             }

             EXPECT_EQ(COUNT, sim().counter(CUDASIM_IPC_MAPPINGS));
         }});
}

TEST(SimScale, ThirtyTwoProcesses)
{
    run(std::vector<Body>(32, [](const Peer &peer) {
        sim();
        use_device();
        for (uint8_t seed = 1; seed <= 20; seed++) {
            const CUdeviceptr own = allocate(64, seed);

            peer.send(ipc_handle(own));
            const CUdeviceptr mapped = open_from(peer);
            EXPECT_TRUE(holds(mapped, 64, seed));
            CU(cuIpcCloseMemHandle(mapped));
            peer.meet();
            CU(cuMemFree(own));
        }

        EXPECT_EQ(0U, sim().counter(CUDASIM_FREED_WHILE_IMPORTED));
    }));
}

/* Most of these kills land inside an update of the shared table. */
TEST(SimScale, KillsAtAnyPointLoseNoMemory)
{
    run_alone([] {
        sim();
        for (int round = 0; round < 40; round++) {
            int ready[2];
            char byte;

            ASSERT_EQ(0, pipe(ready));
            const pid_t victim = fork();
            ASSERT_GE(victim, 0);
            if (victim == 0) {
                use_device();
                close(ready[1]);
                for (;;) {
                    const CUdeviceptr address = allocate(CHUNK);

                    ipc_handle(address);
                    CU(cuMemFree(address));
                }
            }

            close(ready[1]);
            EXPECT_EQ(0, read(ready[0], &byte, 1));
            close(ready[0]);
            usleep(round * 37);
            kill(victim, SIGKILL);
            ASSERT_EQ(victim, waitpid(victim, nullptr, 0));
        }

        use_device();
        EXPECT_EQ(0U, sim().device_used(0));
        const std::filesystem::directory_iterator files(
            getenv("CUDASIM_WORLD"));
        EXPECT_EQ(2, std::distance(begin(files), end(files)))
            << "the table and its locks";
    });
}
