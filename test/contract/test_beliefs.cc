/* SPDX-License-Identifier: BSD-3-Clause
 * Questions on which reports from real cards differ, or that none answers. The
 * simulator has a setting for most of them, so that the module is tested under
 * either answer. These tests observe which one a driver gives. */

#include "copy/kernel/pieces.h"
#include "kinds.h"
#include "nvml_client.h"

#include <cstddef>
#include <cstring>
#include <unistd.h>

using namespace contract;
using Clock = std::chrono::steady_clock;

namespace
{

class UnknownImport : public testing::TestWithParam<Kind>
{
};

} // namespace

static double microseconds_of(const std::function<void()> &body)
{
    const auto start = Clock::now();

    body();
    return std::chrono::duration<double, std::micro>(Clock::now() - start)
        .count();
}

TEST(UnknownBelief, SuccessorWhileTheOldMappingIsOpen)
{
    run({[](const Peer &peer) {
             use_device();
             const CUdeviceptr old = allocate(CHUNK, 1);

             peer.send(ipc_handle(old));
             peer.meet();
             CU(cuMemFree(old));
             peer.send(ipc_handle(allocate(CHUNK, 2)));
             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             use_device();
             const auto first      = peer.receive<CUipcMemHandle>();
             const CUdeviceptr old = ipc_open(first);
             CUdeviceptr fresh     = 0;

             peer.meet();
             const auto second     = peer.receive<CUipcMemHandle>();
             const CUresult status = try_open(second, &fresh);

             observe("an open allocation's successor has an identical handle",
                     yes_no(memcmp(first.reserved, second.reserved,
                                   sizeof(first.reserved)) == 0));
             observe("opening the successor's handle gives",
                     status           ? text(status)
                     : (fresh == old) ? "the old address"
                                      : "a new address");
         }});
}

/* Batches of the most pieces that the module gathers, both ways, many times:
 * the one report of a hang needed repeated calls. */
TEST_P(UnknownImport, RepeatedBatches)
{
    GetParam().as_importer([](CUdeviceptr mapped) {
        constexpr size_t PIECE = CHUNK / 256;
        const CUdeviceptr own = allocate(CHUNK), back = mapped + CHUNK;
        CUstream stream = create_stream();
        std::vector<Copy> reads, writes;
        CUresult status = CUDA_SUCCESS;

        for (size_t offset = 0; offset < CHUNK; offset += PIECE) {
            reads.push_back({own + offset, mapped + offset, PIECE});
            writes.push_back({back + offset, own + offset, PIECE});
        }

        for (int i = 0; !status && (i < (is_simulated() ? 2 : 500)); i++) {
            status = copy_batch(reads, stream);
            status = status ? status : copy_batch(writes, stream);
        }

        status = status ? status : cuStreamSynchronize(stream);
        observe(GetParam().name +
                    std::string(", batches there and back (seed 1)"),
                status ? text(status) : contents(back, CHUNK));
    });
}

/* Whether the batch ends while a kernel holds every SM. */
static bool runs_beside_a_full_gpu(Pieces &pieces, unsigned flags)
{
    CUstream stream = create_stream();
    CUresult status;

    /* A first batch may load code, which waits for kernels in any case. */
    CU(pieces.batch(stream, 12080, flags));
    CU(cuStreamSynchronize(stream));

    const Spin spin(std::chrono::seconds(5), Spin::WHOLE_GPU);
    usleep(100000);

    const auto end = Clock::now() + std::chrono::seconds(2);
    CU(pieces.batch(stream, 12080, flags));
    while (((status = cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY) &&
           (Clock::now() < end)) {
        usleep(1000);
    }

    return (status == CUDA_SUCCESS) && (Clock::now() < end);
}

TEST(UnknownBelief, BatchBesideAFullGpu)
{
    run({[](const Peer &peer) {
             use_exporters_device();
             peer.send(ipc_handle(allocate(CHUNK, 1)));
             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             constexpr size_t PIECE = CHUNK / 256;

             use_device();
             const CUdeviceptr mapped = open_from(peer);

             for (const unsigned flags :
                  {unsigned(CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE), 0U}) {
                 const CUdeviceptr own = allocate(CHUNK);
                 std::vector<Copy> reads;

                 for (size_t end = CHUNK; end > 0; end -= PIECE) {
                     reads.push_back(
                         {own + end - PIECE, mapped + end - PIECE, PIECE});
                 }

                 Pieces pieces(reads);
                 observe(std::string("a batch ") +
                             (flags ? "with" : "without") +
                             " the overlap hint runs beside a full GPU",
                         yes_no(runs_beside_a_full_gpu(pieces, flags)));
                 CU(cuCtxSynchronize());
                 EXPECT_TRUE(holds(own, CHUNK, 1));
             }
         }});
}

static void observe_address_range(const std::string &what, CUdeviceptr start,
                                  size_t size)
{
    CUdeviceptr base      = 0;
    size_t length         = 0;
    const CUresult status = cuMemGetAddressRange(&base, &length, start + 4096);

    observe("cuMemGetAddressRange gives just " + what,
            status ? text(status)
                   : yes_no((base == start) && (length == size)));
}

TEST_P(UnknownImport, AddressRange)
{
    GetParam().as_importer([](CUdeviceptr mapped) {
        observe_address_range(std::string("the imported ") + GetParam().name,
                              mapped, LARGE);
    });
}

INSTANTIATE_TEST_SUITE_P(Belief, UnknownImport,
                         testing::Values(PLAIN, VMM, POOL),
                         testing::PrintToStringParamName());

TEST(UnknownBelief, AddressRangeOfOwnMemory)
{
    run_alone([] {
        use_device();
        CUmemoryPool pool      = create_pool();
        const CUdeviceptr base = reserve(3 * CHUNK);

        map_chunk(create_chunk(CHUNK), CHUNK, base);
        map_chunk(create_chunk(CHUNK), CHUNK, base + CHUNK);
        observe_address_range("the second of two chunks", base + CHUNK, CHUNK);
        pool_allocate(pool, MIB);
        observe_address_range("a pool's second allocation",
                              pool_allocate(pool, MIB), MIB);
    });
}

TEST(UnknownBelief, PointerExportedBeforeItsPool)
{
    run_alone([] {
        CUmemPoolPtrExportData data;

        use_device();
        observe("export of a pointer before that of its pool",
                text(cuMemPoolExportPointer(
                    &data, pool_allocate(create_pool(), MIB))));
    });
}

/* This kernel has the name and the parameters of the module's, and no body. */
TEST(UnknownBelief, LaunchWithPartOfItsParameters)
{
    run_alone([] {
        const std::string ptx =
            ".version 6.0\n.target sm_50\n.address_size 64\n"
            ".visible .entry " CIS_KERNEL_NAME "(.param .align 8 .b8 launch[" +
            std::to_string(sizeof(cis_launch_t)) + "]) { ret; }\n";
        size_t size = offsetof(cis_launch_t, pieces) + sizeof(cis_piece_t);
        cis_launch_t launch = {};
        void *extra[]       = {CU_LAUNCH_PARAM_BUFFER_POINTER, &launch,
                               CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                               CU_LAUNCH_PARAM_END};
        CUfunction kernel;
        CUmodule module;

        use_device();
        CU(cuModuleLoadData(&module, ptx.c_str()));
        CU(cuModuleGetFunction(&kernel, module, CIS_KERNEL_NAME));
        cis_launch_add(&launch, allocate(64), allocate(64), 64);
        observe("a launch with part of its parameter block",
                text(cuLaunchKernel(kernel, 1, 1, 1, CIS_BLOCK_THREADS, 1, 1, 0,
                                    nullptr, nullptr, extra)));
        CU(cuCtxSynchronize());
    });
}

TEST(UnknownBelief, MappingOfAGreenContext)
{
    run({serve_allocation, [](const Peer &peer) {
             CUcontext primary        = use_device();
             CUgreenCtx green         = use_green_context();
             const CUdeviceptr mapped = open_from(peer);

             CU(cuCtxSetCurrent(primary));
             CU(CALL_OR_SKIP(cuGreenCtxDestroy, 12040)(green));
             observe("a mapping outlives its green context",
                     yes_no(buffer_id(mapped) != 0));
             observe("the primary context closes it",
                     text(cuIpcCloseMemHandle(mapped)));
         }});
}

/* The nearest that a test can come to a pod that was given only its own GPU. */
TEST(UnknownBelief, DescriptorFromAHiddenGpu)
{
    run({[](const Peer &peer) {
             use_device(1);
             peer.send(uuid_text(0));
             VMM.share(peer);
             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             std::string answer;

             setenv("CUDA_VISIBLE_DEVICES", peer.receive<UuidText>().data(), 1);
             use_device();
             try {
                 answer = contents(VMM.import(peer), CHUNK);
             } catch (const std::runtime_error &refusal) {
                 answer = refusal.what();
             }

             observe_detail("a chunk (seed 1) of a hidden GPU", answer);
         }});
}

/* An importer mirrors each reservation of each peer, and PyTorch reserves 9/8
 * of a card for each stream and size class. */
TEST(UnknownBelief, RoomForReservations)
{
    run_alone([] {
        constexpr size_t STEP_GIB = 64, MOST_GIB = 64 << 10;
        CUdeviceptr address;
        size_t reserved = 0;

        use_device();
        while ((reserved < MOST_GIB) &&
               !cuMemAddressReserve(&address, STEP_GIB << 30, 0, 0, 0)) {
            reserved += STEP_GIB;
        }

        observe_detail("GiB that can be reserved, up to 65536",
                       std::to_string(reserved));
    });
}

TEST(UnknownBelief, CostOfAccessToManyChunks)
{
    run_alone([] {
        constexpr size_t COUNT = 64, SIZE = COUNT * CHUNK;
        std::vector<double> each, once;

        use_device();
        const CUdeviceptr base = reserve(SIZE);

        for (int round = 0; round < 10; round++) {
            const size_t step = (round % 2) ? SIZE : CHUNK;

            for (size_t offset = 0; offset < SIZE; offset += CHUNK) {
                const Chunk chunk = create_chunk(CHUNK);

                CU(cuMemMap(base + offset, CHUNK, 0, chunk, 0));
                CU(cuMemRelease(chunk));
            }

            ((round % 2) ? once : each).push_back(microseconds_of([&] {
                for (size_t offset = 0; offset < SIZE; offset += step) {
                    allow_access(base + offset, step);
                }
            }));
            CU(cuMemUnmap(base, SIZE));
        }

        observe_cost("access to 64 chunks, one by one", each);
        observe_cost("access to 64 chunks, in one call", once);
    });
}

/* One report has a crash where threads export, import and destroy pools. */
TEST(UnknownBelief, PoolsExportedAndImportedAtOnce)
{
    constexpr int ROUNDS = 100;

    run({[](const Peer &peer) {
             use_device();
             CUmemoryPool pool         = create_pool();
             const CUdeviceptr address = pool_allocate(pool, MIB);

             try {
                 for (int i = 0; i < ROUNDS; i++) {
                     send_pool(peer, pool);
                     peer.send(pool_export(address));
                     peer.meet();
                 }
             } catch (const std::runtime_error &) {
                 return; /* The importer reports how it ended. */
             }

             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             const auto export_own = [] {
                 use_device();
                 for (int i = 0; i < ROUNDS; i++) {
                     CUmemoryPool pool = create_pool();
                     int fd;

                     CU(cuMemPoolExportToShareableHandle(&fd, pool, BY_FD, 0));
                     close(fd);
                     CU(cuMemPoolDestroy(pool));
                 }
             };
             const std::string end = in_child([&] {
                 use_device();
                 std::thread exporter(export_own);

                 for (int i = 0; i < ROUNDS; i++) {
                     CUmemoryPool pool = receive_pool(peer);

                     CU(cuMemFree(pool_import(
                         pool, peer.receive<CUmemPoolPtrExportData>())));
                     CU(cuMemPoolDestroy(pool));
                     peer.meet();
                 }

                 exporter.join();
             });

             observe_detail("a process that exports and imports pools at once",
                            end.empty() ? "survives" : end);
         }});
}
