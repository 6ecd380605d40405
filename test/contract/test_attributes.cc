/* SPDX-License-Identifier: BSD-3-Clause
 * Every pointer attribute of each kind of memory: live, freed and imported. */

#include "kinds.h"

using namespace contract;

#define ATTRIBUTE(name) {#name, CU_POINTER_ATTRIBUTE_##name}

static constexpr size_t OFFSET = 4096;

/* Says it in a way that is the same in every run. */
static std::string describe(CUpointer_attribute which, CUdeviceptr base)
{
    uint64_t value        = 0;
    const CUresult status = cuPointerGetAttribute(&value, which, base + OFFSET);

    if (status != CUDA_SUCCESS) {
        return text(status);
    }

    switch (which) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return value ? "set" : "0";
    default:
        return (value == base)            ? "its start"
               : (value == base + OFFSET) ? "the address"
               : (value == LARGE)         ? "its size"
               : (value <= UINT16_MAX)    ? std::to_string(value)
                                          : "another value";
    }
}

static void observe_attributes(const std::string &what, CUdeviceptr base)
{
    static const std::pair<const char *, CUpointer_attribute> attributes[] = {
        ATTRIBUTE(CONTEXT),
        ATTRIBUTE(MEMORY_TYPE),
        ATTRIBUTE(DEVICE_POINTER),
        ATTRIBUTE(HOST_POINTER),
        ATTRIBUTE(SYNC_MEMOPS),
        ATTRIBUTE(BUFFER_ID),
        ATTRIBUTE(IS_MANAGED),
        ATTRIBUTE(DEVICE_ORDINAL),
        ATTRIBUTE(IS_LEGACY_CUDA_IPC_CAPABLE),
        ATTRIBUTE(RANGE_START_ADDR),
        ATTRIBUTE(RANGE_SIZE),
        ATTRIBUTE(MAPPED),
        ATTRIBUTE(ALLOWED_HANDLE_TYPES),
        ATTRIBUTE(ACCESS_FLAGS),
        ATTRIBUTE(MEMPOOL_HANDLE),
        ATTRIBUTE(MAPPING_SIZE),
        ATTRIBUTE(MAPPING_BASE_ADDR),
        ATTRIBUTE(MEMORY_BLOCK_ID)};

    for (const auto &[name, which] : attributes) {
        observe(what + ": " + name, describe(which, base));
    }

    observe_detail(
        what + ": IS_GPU_DIRECT_RDMA_CAPABLE",
        describe(CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, base));
}

static void observe_life(const std::string &what, CUdeviceptr base,
                         CUresult (*end)(CUdeviceptr))
{
    observe_attributes(what, base);
    CU(end(base));
    CU(cuCtxSynchronize());
    observe_attributes(what + ", once freed", base);
}

TEST(UnknownAttributes, SharedMemory)
{
    run({[](const Peer &peer) {
             use_device();
             for (const Kind &kind : {PLAIN, VMM, POOL}) {
                 const CUdeviceptr base = kind.share(peer);

                 peer.meet();
                 observe_life(kind.name, base, kind.release);
             }
         },
         [](const Peer &peer) {
             use_device();
             for (const Kind &kind : {PLAIN, VMM, POOL}) {
                 observe_life(std::string("imported ") + kind.name,
                              kind.import(peer), kind.close);
                 peer.meet();
             }
         }});
}

TEST(UnknownAttributes, OtherMemory)
{
    run_alone([] {
        CUdeviceptr base;
        void *pinned;

        use_device();
        CU(cuMemAllocAsync(&base, LARGE, nullptr));
        CU(cuCtxSynchronize());
        observe_life("default pool", base, cuMemFree);

        CU(cuMemAllocManaged(&base, LARGE, CU_MEM_ATTACH_GLOBAL));
        observe_life("managed", base, cuMemFree);

        CU(cuMemAllocHost(&pinned, LARGE));
        observe_life("pinned", CUdeviceptr(pinned), [](CUdeviceptr address) {
            return cuMemFreeHost(reinterpret_cast<void *>(address));
        });
    });
}

TEST(UnknownAttributes, HostBackedChunk)
{
    run_alone([] {
        CUmemAllocationProp properties = chunk_properties(BY_FD);
        Chunk chunk;

        use_device();
        properties.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
        const CUresult status    = cuMemCreate(&chunk, LARGE, &properties, 0);

        observe("creating a host-backed chunk", text(status));
        if (status == CUDA_SUCCESS) {
            observe_life("host-backed vmm", map_chunk(chunk, LARGE),
                         VMM.release);
        }
    });
}
