/* SPDX-License-Identifier: BSD-3-Clause
 * What the simulator offers only because real clients ask for it. */

#include "nvml_client.h"

using namespace contract;

template <typename Function> static Function *find(const char *name)
{
    void *function = dlsym(RTLD_DEFAULT, name);

    if (function == nullptr) {
        throw std::runtime_error(std::string("there is no ") + name);
    }

    return reinterpret_cast<Function *>(function);
}

TEST(SimClients, CapabilityIsASetting)
{
    run_alone([] {
        int major = 0, minor = 0;

        sim().set("CAPABILITY", "86");
        CU(cuInit(0));
        CU(cuDeviceGetAttribute(
            &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
        CU(cuDeviceGetAttribute(
            &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0));
        EXPECT_EQ(8, major);
        EXPECT_EQ(6, minor);
    });
}

TEST(SimClients, RuntimeTellsKindsOfMemoryApart)
{
    run_alone([] {
        struct Attributes {
            int type, device;
            CUdeviceptr device_pointer, host_pointer;
        } found = {};
        CUdeviceptr managed;
        void *pinned;

        sim();
        auto *query =
            find<int(Attributes *, CUdeviceptr)>("cudaPointerGetAttributes");
        use_device(1);
        CU(cuMemAllocHost(&pinned, 8));
        CU(cuMemAllocManaged(&managed, 8, CU_MEM_ATTACH_GLOBAL));

        int type = 0;
        for (const CUdeviceptr address :
             {CUdeviceptr(&found), CUdeviceptr(pinned), allocate(8), managed}) {
            EXPECT_EQ(0, query(&found, address));
            EXPECT_EQ(type++, found.type);
        }

        EXPECT_EQ(1, found.device);
    });
}

TEST(SimClients, NvmlTellsOfMemory)
{
    run_alone([] {
        std::array<uint64_t, 3> memory = {}, bar = {};
        size_t unused, total;

        sim();
        use_device();
        allocate(CHUNK);
        CU(cuMemGetInfo(&unused, &total));

        const Nvml nvml;
        EXPECT_EQ(0, nvml.call("nvmlDeviceGetMemoryInfo", nvml.device(0),
                               memory.data()));
        EXPECT_EQ(0, nvml.call("nvmlDeviceGetBAR1MemoryInfo", nvml.device(0),
                               bar.data()));
        EXPECT_EQ((std::array<uint64_t, 3>{total, unused, total - unused}),
                  memory);
        EXPECT_EQ(total, bar[0]);
    });
}

TEST(SimClients, UccOpenMpi4AndNumbaFindTheirCalls)
{
    run_alone([] {
        int least = 1, greatest = 1;
        CUipcEventHandle handle;
        CUevent event;

        sim();
        use_device();
        CU(cuFlushGPUDirectRDMAWrites(
            CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
            CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER));
        CU(cuCtxGetStreamPriorityRange(&least, &greatest));
        EXPECT_EQ(0, least | greatest);
        CU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
        EXPECT_EQ(CUDA_ERROR_INVALID_HANDLE,
                  cuIpcGetEventHandle(&handle, event));
    });
}

TEST(SimClients, OpenHasItsOldNameToo)
{
    run({serve_allocation, [](const Peer &peer) {
             auto *open =
                 find<decltype(cuIpcOpenMemHandle)>("cuIpcOpenMemHandle");
             CUdeviceptr mapped;

             use_device();
             CU(open(&mapped, peer.receive<CUipcMemHandle>(),
                     CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
             EXPECT_TRUE(holds(mapped, CHUNK, 1));
         }});
}
