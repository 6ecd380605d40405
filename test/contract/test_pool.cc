/* SPDX-License-Identifier: BSD-3-Clause
 * What we assume about stream-ordered pools. */

#include "gpu.h"

#include <unistd.h>

using namespace contract;

TEST(Pool, DefaultPoolCannotBeShared)
{
    run_alone([] {
        CUipcMemHandle handle;
        CUdeviceptr address;
        CUmemoryPool pool;
        int fd;

        use_device();
        CU(cuDeviceGetDefaultMemPool(&pool, 0));
        CU(cuMemAllocAsync(&address, MIB, nullptr));
        CU(cuStreamSynchronize(nullptr));
        EXPECT_EQ(uintptr_t(pool),
                  attribute(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, address));
        EXPECT_EQ(
            0U, attribute(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, address));
        EXPECT_NE(CUDA_SUCCESS,
                  cuMemPoolExportToShareableHandle(&fd, pool, BY_FD, 0));
        EXPECT_NE(CUDA_SUCCESS, cuIpcGetMemHandle(&handle, address));
    });
}

TEST(Pool, PointerNamesItsPoolAndItsOwnRange)
{
    run_alone([] {
        use_device();
        CUmemoryPool pool = create_pool();
        pool_allocate(pool, 512);
        const CUdeviceptr base = pool_allocate(pool, 4096), inner = base + 9;

        EXPECT_EQ(uintptr_t(pool),
                  attribute(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, inner));
        EXPECT_EQ(BY_FD,
                  attribute(CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, inner));
        EXPECT_EQ(0U, attribute(CU_POINTER_ATTRIBUTE_CONTEXT, inner));
        EXPECT_EQ(base,
                  attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, inner));
        EXPECT_EQ(4096U, attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, inner));

        CUdeviceptr start;
        size_t size;
        CU(cuMemGetAddressRange(&start, &size, inner));
        EXPECT_EQ(base, start);
        EXPECT_EQ(4096U, size);
        EXPECT_EQ(CU_MEMORYTYPE_DEVICE,
                  attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, inner));
        EXPECT_EQ(0U, attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, inner));

        const uint64_t id = buffer_id(base);
        CU(cuMemFreeAsync(base, nullptr));
        EXPECT_NE(id, buffer_id(pool_allocate(pool, 4096)));
    });
}

TEST(Pool, OneImportedPoolServesManyPointers)
{
    run({[](const Peer &peer) {
             use_device();
             CUmemoryPool pool       = create_pool();
             const CUdeviceptr first = pool_allocate(pool, 1000, 1);

             send_pool(peer, pool);
             peer.send(pool_export(first));
             peer.meet();
             peer.send(pool_export(pool_allocate(pool, 3 * MIB, 2)));
             peer.meet();
             EXPECT_TRUE(holds(first, 1000, 3));
         },
         [](const Peer &peer) {
             use_device();
             CUmemoryPool pool = receive_pool(peer);
             const CUdeviceptr first =
                 pool_import(pool, peer.receive<CUmemPoolPtrExportData>());

             EXPECT_TRUE(holds(first, 1000, 1));
             peer.meet();
             const CUdeviceptr later =
                 pool_import(pool, peer.receive<CUmemPoolPtrExportData>());
             EXPECT_TRUE(holds(later, 3 * MIB, 2));
             fill(first, 1000, 3);
             CU(cuMemFree(first));
             CU(cuMemFree(later));
             CU(cuMemPoolDestroy(pool));
             peer.meet();
         }});
}

TEST(Pool, ImportedTwiceIsOnePoolThatItsDeviceCanUse)
{
    run({[](const Peer &peer) {
             use_device();
             CUmemoryPool pool = create_pool();

             send_pool(peer, pool);
             send_pool(peer, pool);
             peer.send(pool_export(pool_allocate(pool, MIB, 1)));
             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             CUmemoryPool pools[2];

             use_device();
             for (CUmemoryPool &pool : pools) {
                 CU(cuMemPoolImportFromShareableHandle(
                     &pool,
                     reinterpret_cast<void *>(intptr_t(peer.receive_fd())),
                     BY_FD, 0));
             }

             EXPECT_EQ(pools[0], pools[1]);
             EXPECT_TRUE(holds(
                 pool_import(pools[0], peer.receive<CUmemPoolPtrExportData>()),
                 MIB, 1));
         }});
}

TEST(Pool, ExportAndDestroyNeedNoContext)
{
    run_alone([] {
        use_device();
        CUmemoryPool pool         = create_pool();
        const CUdeviceptr address = pool_allocate(pool, MIB);

        on_bare_thread([&] {
            int fd;

            CU(cuMemPoolExportToShareableHandle(&fd, pool, BY_FD, 0));
            close(fd);
            pool_export(address);
            observe("cuMemFree of pool memory without a context",
                    text(cuMemFree(address)));
            EXPECT_CU(SUCCESS, cuMemPoolDestroy(pool));
        });
    });
}

TEST(Pool, FreeDoesNotWaitForAKernel)
{
    run_alone([] {
        use_device();
        CUmemoryPool pool         = create_pool();
        const CUdeviceptr address = pool_allocate(pool, MIB);

        EXPECT_FALSE(waits_for_kernel([&] { CU(cuMemFree(address)); }));
        observe("destroying a pool waits for a kernel",
                yes_no(waits_for_kernel([&] { CU(cuMemPoolDestroy(pool)); })));
        observe_detail("a new pool gets a destroyed one's handle",
                       yes_no(create_pool() == pool));
    });
}

TEST(Pool, FreedMemoryIsReusedAndReturnsWithThePool)
{
    run_alone([] {
        use_device();
        const size_t before = free_bytes();
        CUmemoryPool pool   = create_pool();

        for (int i = 0; i < 4; i++) {
            CU(cuMemFreeAsync(pool_allocate(pool, LARGE), nullptr));
            CU(cuStreamSynchronize(nullptr));
        }

        EXPECT_LT(before, free_bytes() + (2 * LARGE));
        observe("a shareable pool keeps freed memory",
                yes_no(is_occupied(before)));
        CU(cuMemPoolDestroy(pool));
        EXPECT_TRUE(eventually([&] { return !is_occupied(before); }));
    });
}

TEST(Pool, IsSharedByFabricHandle)
{
    run({[](const Peer &peer) {
             CUmemFabricHandle handle;

             if_simulated_set("IMEX", "1");
             use_device();
             CUmemoryPool pool = create_pool(BY_FABRIC);
             CU(cuMemPoolExportToShareableHandle(&handle, pool, BY_FABRIC, 0));
             peer.send(handle);
             peer.send(pool_export(pool_allocate(pool, MIB, 1)));
             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             auto handle            = peer.receive<CUmemFabricHandle>();
             CUmemAccessDesc access = read_write_access();
             CUmemAccess_flags flags;
             CUmemoryPool pool;

             if_simulated_set("IMEX", "1");
             use_device();
             CU(cuMemPoolImportFromShareableHandle(&pool, &handle, BY_FABRIC,
                                                   0));
             CU(cuMemPoolGetAccess(&flags, pool, &access.location));
             observe("access flags of an imported pool", std::to_string(flags));
             CU(cuMemPoolSetAccess(pool, &access, 1));
             EXPECT_TRUE(holds(
                 pool_import(pool, peer.receive<CUmemPoolPtrExportData>()), MIB,
                 1));
         }});
}
