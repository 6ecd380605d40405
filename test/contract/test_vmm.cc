/* SPDX-License-Identifier: BSD-3-Clause
 * What we assume about virtual memory management. */

#include "gpu.h"

#include <fcntl.h>
#include <unistd.h>

using namespace contract;

static CUdeviceptr map_new_chunks(int count, CUdeviceptr base)
{
    for (int i = 0; i < count; i++) {
        const Chunk chunk = create_chunk(CHUNK);

        map_chunk(chunk, CHUNK, base + (i * CHUNK));
        CU(cuMemRelease(chunk));
    }

    return base;
}

static int export_at(CUdeviceptr address)
{
    Chunk chunk;

    CU(cuMemRetainAllocationHandle(&chunk, reinterpret_cast<void *>(address)));
    const int fd = export_chunk(chunk);
    CU(cuMemRelease(chunk));
    return fd;
}

TEST(Vmm, QueriesTellTheReservationFromItsChunks)
{
    run_alone([] {
        use_device();
        const CUdeviceptr base   = map_new_chunks(2, reserve(4 * CHUNK));
        const CUdeviceptr second = base + CHUNK + 100,
                          hole   = base + (2 * CHUNK);
        CUdeviceptr start;
        Chunk chunk;
        size_t size;

        EXPECT_EQ(base,
                  attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, second));
        EXPECT_EQ(4 * CHUNK,
                  attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, second));
        EXPECT_EQ(base + CHUNK,
                  attribute(CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, second));
        EXPECT_EQ(CHUNK, attribute(CU_POINTER_ATTRIBUTE_MAPPING_SIZE, second));
        CU(cuMemGetAddressRange(&start, &size, second));
        EXPECT_EQ(base + CHUNK, start);
        EXPECT_EQ(CHUNK, size);

        EXPECT_EQ(0U, attribute(CU_POINTER_ATTRIBUTE_CONTEXT, second));
        EXPECT_EQ(0U, attribute(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                second));
        EXPECT_EQ(BY_FD,
                  attribute(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, second));
        EXPECT_EQ(CU_MEMORYTYPE_DEVICE,
                  attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, second));
        EXPECT_EQ(0U, attribute(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, second));
        EXPECT_NE(buffer_id(base), buffer_id(second));

        EXPECT_NE(CUDA_SUCCESS, cuMemRetainAllocationHandle(
                                    &chunk, reinterpret_cast<void *>(hole)));
        EXPECT_EQ(0U, attribute(CU_POINTER_ATTRIBUTE_MAPPED, hole));
        observe("a hole has a buffer id", yes_no(buffer_id(hole) != 0));
    });
}

TEST(Vmm, ReplacedChunkGetsANewBufferId)
{
    run_alone([] {
        use_device();
        const Chunk chunk      = create_chunk(CHUNK);
        const CUdeviceptr base = map_chunk(chunk, CHUNK);
        const uint64_t first   = buffer_id(base);
        const uint64_t block =
            attribute(CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, base);

        CU(cuMemUnmap(base, CHUNK));
        map_chunk(chunk, CHUNK, base);
        const uint64_t second = buffer_id(base);
        observe("remapping a chunk keeps the buffer id",
                yes_no(second == first));
        observe("remapping a chunk keeps the block id",
                yes_no(block ==
                       attribute(CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, base)));

        CU(cuMemUnmap(base, CHUNK));
        CU(cuMemRelease(chunk));
        map_new_chunks(1, base);
        EXPECT_NE(first, buffer_id(base));
        EXPECT_NE(second, buffer_id(base));
    });
}

TEST(Vmm, NewMappingHasNoAccessAndNoOffset)
{
    run_alone([] {
        use_device();
        const CUmemAllocationProp properties = chunk_properties(BY_FD);
        const Chunk chunk                    = create_chunk(2 * CHUNK);
        const CUdeviceptr base               = reserve(2 * CHUNK);
        unsigned long long flags             = 1;
        size_t granularity;

        CU(cuMemGetAllocationGranularity(&granularity, &properties,
                                         CU_MEM_ALLOC_GRANULARITY_MINIMUM));
        EXPECT_EQ(0U, CHUNK % granularity);
        EXPECT_NE(CUDA_SUCCESS, cuMemMap(base, CHUNK, CHUNK, chunk, 0));
        CU(cuMemMap(base, 2 * CHUNK, 0, chunk, 0));
        CU(cuMemGetAccess(&flags, &properties.location, base));
        EXPECT_EQ(0U, flags);
    });
}

TEST(Vmm, OnlyTheRequestedTypeCanBeExported)
{
    run_alone([] {
        use_device();
        const Chunk chunk = create_chunk(CHUNK, CU_MEM_HANDLE_TYPE_NONE);
        CUmemAllocationProp properties;
        int fd;

        CU(cuMemGetAllocationPropertiesFromHandle(&properties, chunk));
        EXPECT_EQ(CU_MEM_HANDLE_TYPE_NONE, properties.requestedHandleTypes);
        EXPECT_EQ(0U, attribute(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
                                map_chunk(chunk, CHUNK)));
        EXPECT_NE(CUDA_SUCCESS,
                  cuMemExportToShareableHandle(&fd, chunk, BY_FD, 0));
    });
}

TEST(Vmm, ChunksImportAsOneRange)
{
    run({[](const Peer &peer) {
             use_device();
             const CUdeviceptr base = map_new_chunks(3, reserve(3 * CHUNK));

             fill(base, 3 * CHUNK, 1);
             for (int i = 0; i < 3; i++) {
                 peer.send_fd(export_at(base + (i * CHUNK) + 5));
             }

             peer.meet();
             EXPECT_TRUE(holds(base + MIB, 2 * CHUNK, 2));
         },
         [](const Peer &peer) {
             use_device();
             CUstream stream        = create_stream();
             const CUdeviceptr base = reserve(3 * CHUNK);

             for (int i = 0; i < 3; i++) {
                 const Chunk chunk = import_chunk(peer.receive_fd());

                 CU(cuMemMap(base + (i * CHUNK), CHUNK, 0, chunk, 0));
                 CU(cuMemRelease(chunk));
             }

             allow_access(base, 3 * CHUNK);
             EXPECT_TRUE(holds(base, 3 * CHUNK, 1));
             CU(cuMemcpyAsync(base + MIB, allocate(2 * CHUNK, 2), 2 * CHUNK,
                              stream));
             CU(cuStreamSynchronize(stream));
             CU(cuMemUnmap(base, 3 * CHUNK));
             CU(cuMemAddressFree(base, 3 * CHUNK));
             peer.meet();
         }});
}

TEST(Vmm, ExportAndTeardownNeedNoContext)
{
    run_alone([] {
        use_device();
        const CUdeviceptr base = map_new_chunks(1, reserve(CHUNK));

        on_bare_thread([&] {
            const int fd = export_at(base);

            observe("exported descriptors are close-on-exec",
                    yes_no(fcntl(fd, F_GETFD) & FD_CLOEXEC));
            close(fd);
            EXPECT_CU(SUCCESS, cuMemUnmap(base, CHUNK));
            EXPECT_CU(SUCCESS, cuMemAddressFree(base, CHUNK));
        });
    });
}

TEST(Vmm, DescriptorThenMappingKeepTheMemory)
{
    run({[](const Peer &peer) {
             use_device();
             peer.meet();
             const Chunk chunk      = create_chunk(LARGE);
             const CUdeviceptr base = map_chunk(chunk, LARGE);

             fill(base, CHUNK, 1);
             peer.send_fd(export_chunk(chunk));
             CU(cuMemUnmap(base, LARGE));
             CU(cuMemRelease(chunk));
             peer.meet();
             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             use_device();
             peer.receive<char>();
             const size_t before = free_bytes();
             peer.send('m');
             const int fd = peer.receive_fd();

             peer.meet();
             EXPECT_TRUE(is_occupied(before));
             const Chunk chunk      = import_chunk(fd);
             const CUdeviceptr base = map_chunk(chunk, LARGE);
             CU(cuMemRelease(chunk));
             EXPECT_TRUE(is_occupied(before));
             EXPECT_TRUE(holds(base, CHUNK, 1));
             CU(cuMemUnmap(base, LARGE));
             EXPECT_TRUE(eventually([&] { return !is_occupied(before); }));
         }});
}

TEST(Vmm, FabricHandleIsPlainBytes)
{
    run({[](const Peer &peer) {
             CUmemFabricHandle handle;

             if_simulated_set("IMEX", "1");
             use_device();
             const Chunk chunk = create_chunk(CHUNK, BY_FABRIC);
             fill(map_chunk(chunk, CHUNK), CHUNK, 1);
             CU(cuMemExportToShareableHandle(&handle, chunk, BY_FABRIC, 0));
             peer.send(handle);
             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             auto handle = peer.receive<CUmemFabricHandle>();
             Chunk chunk;

             if_simulated_set("IMEX", "1");
             use_device();
             CU(cuMemImportFromShareableHandle(&chunk, &handle, BY_FABRIC));
             EXPECT_TRUE(holds(map_chunk(chunk, CHUNK), CHUNK, 1));
         }});
}
