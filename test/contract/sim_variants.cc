/* SPDX-License-Identifier: BSD-3-Clause
 * The settings that choose between drivers and machines, each both ways. */

#include "copy/kernel/pieces.h"
#include "nvml_client.h"

#include <unistd.h>

using namespace contract;

namespace
{

/* The parameter says whether the setting under test is on. */
class SimVariant : public testing::TestWithParam<bool>
{
protected:
    static void choose(const char *name, const char *on = "1",
                       const char *off = "0")
    {
        sim().set(name, GetParam() ? on : off);
    }
};

} // namespace

INSTANTIATE_TEST_SUITE_P(On, SimVariant, testing::Bool(),
                         testing::PrintToStringParamName());

TEST_P(SimVariant, SuccessorHasTheSameHandle)
{
    run({[](const Peer &peer) {
             choose("SAME_HANDLE");
             use_device();
             const CUdeviceptr old = allocate(CHUNK, 1);

             peer.send(ipc_handle(old));
             peer.meet();
             CU(cuMemFree(old));
             ASSERT_EQ(old, allocate(CHUNK, 2));
             peer.send(ipc_handle(old));
             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             use_device();
             const auto first      = peer.receive<CUipcMemHandle>();
             const CUdeviceptr old = ipc_open(first);

             peer.meet();
             const auto second = peer.receive<CUipcMemHandle>();
             EXPECT_EQ(GetParam(), memcmp(first.reserved, second.reserved,
                                          sizeof(first.reserved)) == 0);
             if (!GetParam()) {
                 EXPECT_CU(ERROR_ALREADY_MAPPED, try_open(second));
                 return;
             }

             EXPECT_EQ(old, ipc_open(second));
             EXPECT_EQ(CUDASIM_POISON, download(old, 1)[0]);
             CU(cuIpcCloseMemHandle(old));
             CU(cuIpcCloseMemHandle(old));
             EXPECT_TRUE(holds(ipc_open(first), CHUNK, 2));
         }});
}

TEST_P(SimVariant, UnmapWaitsForAKernel)
{
    run_alone([] {
        choose("UNMAP_WAITS");
        use_device();
        const CUdeviceptr address = map_chunk(create_chunk(CHUNK), CHUNK);

        EXPECT_EQ(GetParam(),
                  waits_for_kernel([&] { CU(cuMemUnmap(address, CHUNK)); }));
    });
}

TEST_P(SimVariant, LoadBlocksOtherThreads)
{
    run_alone([] {
        choose("LOAD_BLOCKS");
        use_device();
        CUstream stream = create_stream();

        EXPECT_EQ((std::vector<bool>{true, GetParam()}),
                  blocked_beside_kernel({[] { load_kernel("fault"); },
                                         [&] { CU(cuStreamQuery(stream)); }}));
    });
}

TEST_P(SimVariant, ExporterHasOurPid)
{
    run({[](const Peer &peer) {
             sim().set("PID", "7");
             serve_allocation(peer);
         },
         [](const Peer &peer) {
             choose("PID", "7", "8");
             use_device();
             EXPECT_EQ(GetParam() ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS,
                       try_open(peer.receive<CUipcMemHandle>()));
         }});
}

TEST_P(SimVariant, PoolIsExportedBeforeItsPointers)
{
    run_alone([] {
        CUmemPoolPtrExportData data;
        int fd;

        choose("POOL_FIRST");
        use_device();
        CUmemoryPool pool         = create_pool();
        const CUdeviceptr address = pool_allocate(pool, MIB);

        EXPECT_EQ(GetParam() ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS,
                  cuMemPoolExportPointer(&data, address));
        CU(cuMemPoolExportToShareableHandle(&fd, pool, BY_FD, 0));
        close(fd);
        EXPECT_CU(SUCCESS, cuMemPoolExportPointer(&data, address));
    });
}

TEST_P(SimVariant, ExtentsAreDenied)
{
    for (const auto &[setting, which] :
         {std::pair("DENY_MAPPING", CU_POINTER_ATTRIBUTE_MAPPING_SIZE),
          std::pair("DENY_RANGE", CU_POINTER_ATTRIBUTE_RANGE_SIZE)}) {
        run_alone([setting = setting, which = which] {
            size_t size = 0;

            choose(setting);
            use_device();
            const CUdeviceptr address = map_chunk(create_chunk(CHUNK), CHUNK);

            EXPECT_EQ(GetParam() ? 0 : CHUNK, attribute(which, address));
            CU(cuMemGetAddressRange(nullptr, &size, address));
            EXPECT_EQ(CHUNK, size);
        });
    }
}

TEST_P(SimVariant, LaunchNeedsAllItsParameters)
{
    run_alone([] {
        cis_launch_t launch = {};
        CUfunction kernel;
        CUmodule module;

        choose("WHOLE_PARAMS");
        use_device();
        const CUdeviceptr dst  = allocate(64);
        const auto launch_with = [&](size_t size) {
            void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &launch,
                             CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                             CU_LAUNCH_PARAM_END};

            return cuLaunchKernel(kernel, 1, 1, 1, CIS_BLOCK_THREADS, 1, 1, 0,
                                  nullptr, nullptr, extra);
        };

        CU(cuModuleLoadData(&module, ".entry " CIS_KERNEL_NAME "("));
        CU(cuModuleGetFunction(&kernel, module, CIS_KERNEL_NAME));
        cis_launch_add(&launch, dst, allocate(64, 1), 64);
        EXPECT_EQ(GetParam() ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS,
                  launch_with(sizeof(launch) - 1));
        EXPECT_CU(ERROR_INVALID_VALUE, launch_with(sizeof(launch) + 1));
        CU(launch_with(sizeof(launch)));
        EXPECT_TRUE(holds(dst, 64, 1));
    });
}

TEST_P(SimVariant, GreenContextSharesThePrimarysMemory)
{
    run({serve_allocation, [](const Peer &peer) {
             choose("GREEN_SHARES");
             CUcontext primary     = use_device();
             CUgreenCtx green      = use_green_context();
             const CUdeviceptr own = allocate(CHUNK), mapped = open_from(peer);

             EXPECT_EQ(2U, sim().counter(CUDASIM_PRIMARY_REFS));
             EXPECT_EQ(GetParam(), attribute(CU_POINTER_ATTRIBUTE_CONTEXT,
                                             own) == uintptr_t(primary));
             CU(CALL_OR_SKIP(cuGreenCtxDestroy, 12040)(green));
             CU(cuCtxSetCurrent(primary));
             EXPECT_EQ(1U, sim().counter(CUDASIM_PRIMARY_REFS));
             EXPECT_EQ(GetParam(), buffer_id(own) != 0);
             EXPECT_EQ(GetParam(), buffer_id(mapped) != 0);
             if (GetParam()) {
                 CU(cuIpcCloseMemHandle(mapped));
             }
         }});
}

TEST_P(SimVariant, IntegratedGpuReportsLessThanItHas)
{
    run_alone([] {
        int integrated;

        choose("INTEGRATED", "64M");
        use_device();
        CU(cuDeviceGetAttribute(&integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED,
                                0));
        EXPECT_EQ(GetParam(), integrated != 0);
        EXPECT_EQ(GetParam(), free_bytes() == 64 * MIB);
        allocate(LARGE);
    });
}

TEST_P(SimVariant, DevicesShareAPciAddress)
{
    run_alone([] {
        int buses[2];

        choose("SHARED_PCI");
        use_device();
        for (const int device : {0, 1}) {
            CU(cuDeviceGetAttribute(&buses[device],
                                    CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device));
        }

        EXPECT_EQ(GetParam(), buses[0] == buses[1]);
        EXPECT_NE(uuid_text(0), uuid_text(1));
    });
}

/* PyTorch reserves 9/8 of the card for each stream and size class. */
TEST_P(SimVariant, AddressSpaceIsLimited)
{
    run_alone([] {
        CUdeviceptr address;

        sim().set("CAPACITY", "80G");
        choose("ADDRESS_SPACE", "64M");
        use_device();
        for (int i = 0; i < 6; i++) {
            EXPECT_EQ(GetParam() ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS,
                      cuMemAddressReserve(&address, size_t(90) << 30, 0, 0, 0));
        }

        address = map_chunk(create_chunk(CHUNK), CHUNK, reserve(64 * MIB));
        fill(address, CHUNK, 1);
        EXPECT_TRUE(holds(address, CHUNK, 1));
    });
}

TEST_P(SimVariant, LinkDropsReadsOrWrites)
{
    run({[](const Peer &peer) {
             use_device();
             const CUdeviceptr address = allocate(CHUNK, 1);

             peer.send(ipc_handle(address));
             peer.meet();
             EXPECT_TRUE(holds(address, CHUNK, GetParam() ? 2 : 1));
         },
         [](const Peer &peer) {
             sim().set(GetParam() ? "DROP_READS" : "DROP_WRITES", "0-1");
             use_device(1);
             const CUdeviceptr mapped = open_from(peer), own = allocate(CHUNK);

             CU(cuMemcpy(own, mapped, CHUNK));
             EXPECT_EQ(!GetParam(), holds(own, CHUNK, 1));
             CU(cuMemcpy(mapped, allocate(CHUNK, 2), CHUNK));
             CU(cuCtxSynchronize());
             peer.meet();
         }});
}

TEST_P(SimVariant, AnotherDeviceHasAccessToAPool)
{
    run_alone([] {
        CUmemAccessDesc access = read_write_access();

        sim();
        allow_misuse();
        use_device();
        CUmemoryPool pool         = create_pool();
        const CUdeviceptr address = pool_allocate(pool, MIB);

        access.location.id = GetParam() ? 1 : 0;
        CU(cuMemPoolSetAccess(pool, &access, 1));
        use_device(1);
        EXPECT_EQ(GetParam() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE,
                  cuMemcpy(allocate(MIB), address, MIB));
    });
}
