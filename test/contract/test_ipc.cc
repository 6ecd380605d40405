/* SPDX-License-Identifier: BSD-3-Clause
 * What we assume about legacy IPC. */

#include "gpu.h"
#include "nvml_client.h"

using namespace contract;

static bool same(const CUipcMemHandle &a, const CUipcMemHandle &b)
{
    return memcmp(a.reserved, b.reserved, sizeof(a.reserved)) == 0;
}

TEST(Ipc, BothSidesSeeEachOthersWrites)
{
    run({[](const Peer &peer) {
             use_device();
             const CUdeviceptr address = allocate(3 * MIB, 1);

             peer.send(ipc_handle(address));
             peer.meet();
             EXPECT_TRUE(holds(address, 3 * MIB, 2));
         },
         [](const Peer &peer) {
             use_device();
             CUstream stream          = create_stream();
             const CUdeviceptr mapped = open_from(peer);

             EXPECT_TRUE(holds(mapped, 3 * MIB, 1));
             CU(cuMemcpyDtoDAsync(mapped, allocate(3 * MIB, 2), 3 * MIB,
                                  stream));
             CU(cuEventSynchronize(record_event(stream)));
             CU(cuIpcCloseMemHandle(mapped));
             peer.meet();
         }});
}

TEST(Ipc, HandleOfAnInteriorPointerAndOfASuccessor)
{
    run_alone([] {
        use_device();
        const CUdeviceptr address   = allocate(CHUNK);
        const CUipcMemHandle handle = ipc_handle(address);

        observe("an interior pointer gives the base's handle",
                yes_no(same(handle, ipc_handle(address + 4096))));
        CU(cuMemFree(address));
        observe_detail("a successor has an identical handle",
                       yes_no(same(handle, ipc_handle(allocate(CHUNK)))));
    });
}

TEST(Ipc, OwnHandleCannotBeOpened)
{
    run_alone([] {
        use_device();
        EXPECT_CU(ERROR_INVALID_CONTEXT, try_open(ipc_handle(allocate(CHUNK))));
    });
}

TEST(Ipc, OpenNeedsAContextAndARealHandle)
{
    run({serve_allocation, [](const Peer &peer) {
             const auto handle = peer.receive<CUipcMemHandle>();

             CU(cuInit(0));
             EXPECT_CU(ERROR_INVALID_CONTEXT, try_open(handle));
             EXPECT_FALSE(primary_is_active());
             use_device();
             EXPECT_NE(CUDA_SUCCESS, try_open({}));
             EXPECT_TRUE(holds(ipc_open(handle), CHUNK, 1));
         }});
}

TEST(Ipc, OpensAreCounted)
{
    run({serve_allocation, [](const Peer &peer) {
             use_device();
             const auto handle        = peer.receive<CUipcMemHandle>();
             const CUdeviceptr mapped = ipc_open(handle);

             EXPECT_EQ(mapped, ipc_open(handle));
             CU(cuIpcCloseMemHandle(mapped));
             EXPECT_TRUE(holds(mapped, CHUNK, 1));
             CU(cuIpcCloseMemHandle(mapped));
             EXPECT_EQ(0U, buffer_id(mapped));
         }});
}

TEST(Ipc, AnotherThreadMayClose)
{
    run({serve_allocation, [](const Peer &peer) {
             CUcontext ctx            = create_context();
             const CUdeviceptr mapped = open_from(peer);

             on_bare_thread([&] {
                 CU(cuCtxPushCurrent(ctx));
                 CU(cuIpcCloseMemHandle(mapped));
             });
             EXPECT_EQ(0U, buffer_id(mapped));
         }});
}

TEST(Ipc, SmallNeighboursOpenAtTheirOwnStartAndCloseApart)
{
    run({[](const Peer &peer) {
             use_device();
             const CUdeviceptr first  = allocate(123, 1),
                               second = allocate(65, 2);

             observe("bytes between two small allocations",
                     std::to_string(int64_t(second - first)));
             peer.send(ipc_handle(first));
             peer.send(ipc_handle(second));
             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             use_device();
             const CUdeviceptr first  = open_from(peer),
                               second = open_from(peer);

             observe("bytes between their mappings",
                     std::to_string(int64_t(second - first)));
             EXPECT_TRUE(holds(first, 123, 1));
             CU(cuIpcCloseMemHandle(first));
             EXPECT_TRUE(holds(second, 65, 2));
             CU(cuIpcCloseMemHandle(second));
         }});
}

TEST(Ipc, MemoryReturnsWhenClosedAndThenFreed)
{
    run({[](const Peer &peer) {
             use_device();
             peer.meet();
             const size_t before       = free_bytes();
             const CUdeviceptr address = allocate(LARGE);

             EXPECT_TRUE(is_occupied(before));
             peer.send(ipc_handle(address));
             peer.meet();
             CU(cuMemFree(address));
             EXPECT_FALSE(is_occupied(before));
         },
         [](const Peer &peer) {
             use_device();
             peer.meet();
             CU(cuIpcCloseMemHandle(open_from(peer)));
             peer.meet();
             peer.wait_for_exit();
         }});
}

TEST(Ipc, KilledImporterHoldsNothing)
{
    run({[](const Peer &peer) {
             use_device();
             const size_t before       = free_bytes();
             const CUdeviceptr address = allocate(LARGE);

             peer.send(ipc_handle(address));
             peer.wait_for_exit();
             CU(cuMemFree(address));
             EXPECT_TRUE(eventually([&] { return !is_occupied(before); }));
         },
         [](const Peer &peer) {
             const auto handle = peer.receive<CUipcMemHandle>();

             use_device();
             ipc_open(handle);
             die();
         }});
}

TEST(Ipc, ReusedAddressOpensOnceTheOldMappingIsClosed)
{
    run({[](const Peer &peer) {
             use_device();
             const CUdeviceptr old = allocate(CHUNK, 1);

             peer.send(ipc_handle(old));
             peer.meet();
             CU(cuMemFree(old));
             const CUdeviceptr fresh = allocate(CHUNK, 2);
             observe("an imported address is reused", yes_no(fresh == old));
             peer.send(ipc_handle(fresh));
             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             use_device();
             const CUdeviceptr old = open_from(peer);

             peer.meet();
             const auto handle = peer.receive<CUipcMemHandle>();
             observe("open over the old mapping", text(try_open(handle)));
             CU(cuIpcCloseMemHandle(old));
             EXPECT_TRUE(holds(ipc_open(handle), CHUNK, 2));
         }});
}

TEST(Ipc, HandleOpensAgainAfterTheImportersReset)
{
    run({serve_allocation, [](const Peer &peer) {
             use_device();
             const auto handle        = peer.receive<CUipcMemHandle>();
             const CUdeviceptr mapped = ipc_open(handle);

             CU(cuDevicePrimaryCtxReset(0));
             use_device();
             observe("a mapping survives a reset",
                     yes_no(buffer_id(mapped) != 0));
             EXPECT_TRUE(holds(ipc_open(handle), CHUNK, 1));
         }});
}

TEST(Ipc, WorksAcrossDevicesEvenIfTheExportersIsHidden)
{
    run({[](const Peer &peer) {
             int reaches;

             use_device(1);
             CU(cuDeviceCanAccessPeer(&reaches, 0, 1));
             if (reaches == 0) {
                 skip("needs peer access");
             }

             peer.send(uuid_text(0));
             peer.send(ipc_handle(allocate(CHUNK, 1)));
             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             setenv("CUDA_VISIBLE_DEVICES", peer.receive<UuidText>().data(), 1);
             use_device();
             EXPECT_TRUE(holds(open_from(peer), CHUNK, 1));
         }});
}
