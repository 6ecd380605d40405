/* SPDX-License-Identifier: BSD-3-Clause
 * Behaviour that nothing documents. These tests print what they see, and fail
 * only if they cannot get as far as looking. Where a GPU's answers differ from
 * the simulator's, the simulator should change. */

#include "gpu.h"

#include <chrono>

using namespace contract;

namespace
{

/* A way to share LARGE bytes that start with seed 1. */
struct Kind {
    const char *name;
    CUdeviceptr (*share)(const Peer &peer);
    CUdeviceptr (*import)(const Peer &peer);
    CUresult (*release)(CUdeviceptr address); /* In the exporter */
    CUresult (*close)(CUdeviceptr address);   /* In the importer */
};

void PrintTo(const Kind &kind, std::ostream *out)
{
    *out << kind.name;
}

} // namespace

static CUdeviceptr share_plain(const Peer &peer)
{
    const CUdeviceptr address = allocate(LARGE);

    fill(address, CHUNK, 1);
    peer.send(ipc_handle(address));
    return address;
}

static CUdeviceptr share_chunk(const Peer &peer)
{
    const Chunk chunk         = create_chunk(LARGE);
    const CUdeviceptr address = map_chunk(chunk, LARGE);

    fill(address, CHUNK, 1);
    peer.send_fd(export_chunk(chunk));
    CU(cuMemRelease(chunk));
    return address;
}

static CUdeviceptr import_mapped_chunk(const Peer &peer)
{
    const Chunk chunk         = import_chunk(peer.receive_fd());
    const CUdeviceptr address = map_chunk(chunk, LARGE);

    CU(cuMemRelease(chunk));
    return address;
}

static CUresult unmap(CUdeviceptr address)
{
    return cuMemUnmap(address, LARGE);
}

static CUdeviceptr share_pooled(const Peer &peer)
{
    CUmemoryPool pool         = create_pool();
    const CUdeviceptr address = pool_allocate(pool, LARGE);

    fill(address, CHUNK, 1);
    send_pool(peer, pool);
    peer.send(pool_export(address));
    return address;
}

static CUdeviceptr import_pooled(const Peer &peer)
{
    CUmemoryPool pool = receive_pool(peer);

    return pool_import(pool, peer.receive<CUmemPoolPtrExportData>());
}

namespace
{

class Unknown : public testing::TestWithParam<Kind>
{
protected:
    static void note(const std::string &question, const std::string &answer)
    {
        observe(GetParam().name + (", " + question), answer);
    }

    static void look_after(const std::string &event,
                           const std::function<void(CUdeviceptr)> &happen)
    {
        run({[&](const Peer &peer) {
                 use_device();
                 peer.meet();
                 const CUdeviceptr address = GetParam().share(peer);
                 peer.meet();
                 happen(address);
                 peer.send('h');
                 peer.wait_for_exit();
             },
             [&](const Peer &peer) {
                 use_device();
                 peer.meet();
                 const CUdeviceptr address = GetParam().import(peer);
                 ASSERT_TRUE(holds(address, CHUNK, 1));
                 peer.meet();
                 try {
                     peer.receive<char>();
                 } catch (const std::runtime_error &) {
                     /* Killed. Give the driver time to clean up after it. */
                     std::this_thread::sleep_for(
                         std::chrono::milliseconds(is_simulated() ? 20 : 1000));
                 }

                 report(event, address);
             }});
    }

    static void report(const std::string &event, CUdeviceptr address)
    {
        const size_t before = free_bytes();
        size_t after        = 0, total;

        note("read (was seed 1) after " + event, contents(address, CHUNK));
        note("close after " + event, text(GetParam().close(address)));
        cuMemGetInfo(&after, &total);
        note("that close returns the memory",
             yes_no(after > before + (LARGE / 2)));
    }

    static void as_importer(const std::function<void(CUdeviceptr)> &body)
    {
        run({[](const Peer &peer) {
                 use_device();
                 GetParam().share(peer);
                 peer.wait_for_exit();
             },
             [&](const Peer &peer) {
                 use_device();
                 const CUdeviceptr address = GetParam().import(peer);
                 ASSERT_TRUE(holds(address, CHUNK, 1));
                 body(address);
             }});
    }
};

} // namespace

TEST_P(Unknown, ExporterFreesWhileMapped)
{
    look_after("the exporter frees and allocates seed 2",
               [](CUdeviceptr address) {
                   CU(GetParam().release(address));
                   fill(allocate(LARGE), CHUNK, 2);
               });
}

TEST_P(Unknown, ExporterResetsWhileMapped)
{
    look_after("the exporter resets",
               [](CUdeviceptr) { CU(cuDevicePrimaryCtxReset(0)); });
}

TEST_P(Unknown, ExporterFaultsWhileMapped)
{
    look_after("the exporter faults", [](CUdeviceptr) {
        CUstream stream = create_stream();

        cause_fault(stream);
        EXPECT_NE(CUDA_SUCCESS, cuStreamSynchronize(stream));
    });
}

TEST_P(Unknown, ExporterIsKilledWhileMapped)
{
    look_after("the exporter is killed", [](CUdeviceptr) { die(); });
}

TEST_P(Unknown, CloseBesideAKernel)
{
    as_importer([](CUdeviceptr address) {
        note("close waits for an unrelated kernel",
             yes_no(waits_for_kernel([&] { CU(GetParam().close(address)); })));
    });
}

TEST_P(Unknown, CloseDuringACaptureInGlobalMode)
{
    as_importer([](CUdeviceptr address) {
        CUstream stream = create_stream();

        CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        note("close during a capture", text(GetParam().close(address)));
        note("the capture survives that", yes_no(end_capture(stream)));
    });
}

TEST_P(Unknown, CloseAfterAFault)
{
    as_importer([](CUdeviceptr address) {
        CUstream stream = create_stream();

        cause_fault(stream);
        EXPECT_NE(CUDA_SUCCESS, cuStreamSynchronize(stream));
        note("close after a fault", text(GetParam().close(address)));
    });
}

TEST_P(Unknown, ImporterResets)
{
    as_importer([](CUdeviceptr address) {
        CU(cuDevicePrimaryCtxReset(0));
        use_device();
        note("read (was seed 1) after the importer resets",
             buffer_id(address) ? contents(address, CHUNK) : "not mapped");
    });
}

INSTANTIATE_TEST_SUITE_P(
    Memory, Unknown,
    testing::Values(
        Kind{"plain", share_plain, open_from, cuMemFree, cuIpcCloseMemHandle},
        Kind{"vmm", share_chunk, import_mapped_chunk, unmap, unmap},
        Kind{"pool", share_pooled, import_pooled, cuMemFree, cuMemFree}),
    testing::PrintToStringParamName());

TEST(UnknownIpc, SecondContextOfTheImporter)
{
    run({serve_allocation, [](const Peer &peer) {
             use_device();
             const auto handle        = peer.receive<CUipcMemHandle>();
             const CUdeviceptr mapped = ipc_open(handle);

             create_context();
             observe("open in a second context", text(try_open(handle)));
             observe("read (seed 1) from a second context",
                     contents(mapped, CHUNK));
             observe("close in a second context",
                     text(cuIpcCloseMemHandle(mapped)));
         }});
}

TEST(UnknownIpc, DeadHandles)
{
    run({[](const Peer &peer) {
             use_device();
             const CUdeviceptr freed     = allocate(CHUNK);
             const CUipcMemHandle handle = ipc_handle(freed);

             peer.send(ipc_handle(allocate(CHUNK)));
             CU(cuMemFree(freed));
             peer.send(handle);
             peer.meet();
         },
         [](const Peer &peer) {
             use_device();
             const auto kept = peer.receive<CUipcMemHandle>();

             observe("open of a freed allocation",
                     text(try_open(peer.receive<CUipcMemHandle>())));
             peer.meet();
             peer.wait_for_exit();
             observe("open just after the exporter's exit",
                     text(try_open(kept)));
         }});
}

TEST(UnknownPool, PointerImportedTwice)
{
    run({[](const Peer &peer) {
             use_device();
             share_pooled(peer);
             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             use_device();
             CUmemoryPool pool       = receive_pool(peer);
             auto data               = peer.receive<CUmemPoolPtrExportData>();
             const CUdeviceptr first = pool_import(pool, data);
             CUdeviceptr second      = 0;

             observe("second import of a pointer",
                     text(cuMemPoolImportPointer(&second, pool, &data)));
             observe("it gives the same address", yes_no(first == second));
             CU(cuMemFree(first));
             observe("it outlives one free", yes_no(buffer_id(second) != 0));
         }});
}

static void observe_cost(const std::string &what,
                         const std::function<void()> &action)
{
    using Microseconds  = std::chrono::duration<double, std::micro>;
    constexpr int TIMES = 100;

    action();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < TIMES; i++) {
        action();
    }

    const Microseconds taken = std::chrono::steady_clock::now() - start;
    observe("microseconds for " + what,
            is_simulated() ? "not measured"
                           : std::to_string(taken.count() / TIMES));
}

TEST(UnknownCost, OfEachCall)
{
    run({serve_allocation, [](const Peer &peer) {
             use_device();
             const auto handle = peer.receive<CUipcMemHandle>();
             CUstream stream   = create_stream();
             CUevent event     = record_event(stream);

             observe_cost("open and close",
                          [&] { CU(cuIpcCloseMemHandle(ipc_open(handle))); });
             const CUdeviceptr mapped = ipc_open(handle),
                               local  = allocate(CHUNK);
             observe_cost("a pointer query", [&] { buffer_id(local); });
             observe_cost("an event query", [&] { cuEventQuery(event); });
             observe_cost("an event record",
                          [&] { CU(cuEventRecord(event, stream)); });
             observe_cost("8 bytes, from post to event", [&] {
                 CU(cuMemcpyAsync(mapped, local, 8, stream));
                 CU(cuEventRecord(event, stream));
                 while (cuEventQuery(event) == CUDA_ERROR_NOT_READY) {
                 }
             });
             observe_cost("posting a copy", [&] {
                 CU(cuMemcpyAsync(mapped, local, 8192, stream));
             });
             CU(cuStreamSynchronize(stream));

             std::vector<Copy> copies;
             for (size_t at = 0; copies.size() < 64; at += 16384) {
                 copies.push_back({mapped + at, local + at, 8192});
             }

             observe_cost("a batch of 64, to its end", [&] {
                 CU(copy_batch(copies, stream));
                 CU(cuStreamSynchronize(stream));
             });
         }});
}
