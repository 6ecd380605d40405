/* SPDX-License-Identifier: BSD-3-Clause
 * What driver calls cost, and each way of moving pieces from a peer. The
 * exporter is on the second GPU, if there is one that the first can reach. */

#include "gpu.h"
#include "used_calls.h"

#include <cstring>
#include <map>
#include <unistd.h>

using namespace contract;
using Clock = std::chrono::steady_clock;

/* Calls the driver, and keeps the time under the call's name. */
#define TIMED(name, ...) CU(timed(#name, [&] { return name(__VA_ARGS__); }))

static constexpr int CYCLES = 100;

static std::map<std::string, std::vector<double>> times;

static double microseconds_since(Clock::time_point start)
{
    return std::chrono::duration<double, std::micro>(Clock::now() - start)
        .count();
}

template <typename Call> static CUresult timed(const char *name, Call call)
{
    std::vector<double> &samples = times[name];
    const auto start             = Clock::now();
    const CUresult status        = call();

    samples.push_back(microseconds_since(start));
    return status;
}

/* What was timed before a call failed is still worth having. */
static void observe_times_of(const std::function<void()> &body)
{
    EXPECT_NO_THROW(body());
    for (const auto &[name, samples] : times) {
        observe_cost(name, samples);
    }
}

static void time_context_calls(CUdeviceptr own)
{
    CUstreamCaptureMode mode      = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    unsigned long long id;
    size_t size, total;
    void *data = &id;
    const char *name;
    unsigned flags;
    CUcontext ctx;
    int number;

    CU(timed("no call", [] { return CUDA_SUCCESS; }));
    TIMED(cuInit, 0);
    TIMED(cuGetErrorName, CUDA_ERROR_NOT_READY, &name);
    TIMED(cuDeviceGetCount, &number);
    CUuuid uuid;
    TIMED(cuDeviceGetUuid, &uuid, 0);
    TIMED(cuDeviceCanAccessPeer, &number, 0, 0);
    TIMED(cuDeviceGetAttribute, &number, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 0);
    TIMED(cuDevicePrimaryCtxGetState, 0, &flags, &number);
    TIMED(cuDevicePrimaryCtxRetain, &ctx, 0);
    TIMED(cuDevicePrimaryCtxRelease, 0);
    TIMED(cuCtxGetCurrent, &ctx);
    TIMED(cuCtxPushCurrent, ctx);
    TIMED(cuCtxPopCurrent, &ctx);
    TIMED(cuCtxGetDevice, &number);
    TIMED(cuCtxGetId, nullptr, &id);
    TIMED(cuThreadExchangeStreamCaptureMode, &mode);
    TIMED(cuPointerGetAttributes, 1, &attribute, &data, own);
    TIMED(cuMemGetAddressRange, &own, &size, own);
    TIMED(cuMemGetInfo, &size, &total);
    TIMED(cuMemAllocHost, &data, 4096);
    TIMED(cuMemFreeHost, data);
}

static void time_stream_calls(CUdeviceptr own, CUdeviceptr mapped)
{
    CUstream stream;
    CUevent event;

    TIMED(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    TIMED(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    TIMED(cuMemcpyAsync, own, mapped, 8, stream);
    TIMED(cuEventRecord, event, stream);
    TIMED(cuStreamWaitEvent, stream, event, 0);
    TIMED(
        cuStreamAddCallback, stream, [](CUstream, CUresult, void *) {}, nullptr,
        0);
    TIMED(cuStreamSynchronize, stream);
    TIMED(cuEventQuery, event);
    TIMED(cuStreamQuery, stream);
    TIMED(cuEventDestroy, event);
    TIMED(cuStreamDestroy, stream);
}

static void *as_handle(int fd)
{
    return reinterpret_cast<void *>(intptr_t(fd));
}

static void time_imports(const Peer &peer, CUdeviceptr own)
{
    const CUmemAccessDesc access = read_write_access();
    const auto handle            = peer.receive<CUipcMemHandle>();
    const int chunk_fd = peer.receive_fd(), pool_fd = peer.receive_fd();
    auto pointer = peer.receive<CUmemPoolPtrExportData>();
    CUdeviceptr address;
    CUmemoryPool pool;
    Chunk chunk;

    TIMED(cuIpcOpenMemHandle, &address, handle,
          CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    time_stream_calls(own, address);
    TIMED(cuIpcCloseMemHandle, address);

    TIMED(cuMemImportFromShareableHandle, &chunk, as_handle(chunk_fd), BY_FD);
    TIMED(cuMemAddressReserve, &address, CHUNK, 0, 0, 0);
    TIMED(cuMemMap, address, CHUNK, 0, chunk, 0);
    TIMED(cuMemSetAccess, address, CHUNK, &access, 1);
    TIMED(cuMemRelease, chunk);
    TIMED(cuMemUnmap, address, CHUNK);
    TIMED(cuMemAddressFree, address, CHUNK);

    TIMED(cuMemPoolImportFromShareableHandle, &pool, as_handle(pool_fd), BY_FD,
          0);
    TIMED(cuMemPoolSetAccess, pool, &access, 1);
    TIMED(cuMemPoolImportPointer, &address, pool, &pointer);
    TIMED(cuMemFree, address);
    TIMED(cuMemPoolDestroy, pool);
    close(chunk_fd);
    close(pool_fd);
}

static void time_exports(const Peer &peer)
{
    const CUdeviceptr plain        = allocate(CHUNK);
    const CUdeviceptr mapped       = map_chunk(create_chunk(CHUNK), CHUNK);
    CUmemoryPool pool              = create_pool();
    const CUdeviceptr pooled       = pool_allocate(pool, CHUNK);
    CUmemPoolPtrExportData pointer = {};
    CUipcMemHandle handle          = {};
    const CUmemAllocationProp properties = chunk_properties(BY_FD);
    int chunk_fd, pool_fd;
    Chunk chunk;

    for (int i = 0; i < CYCLES; i++) {
        CUdeviceptr scratch;

        TIMED(cuMemAlloc, &scratch, CHUNK);
        CU(cuMemFree(scratch));
        TIMED(cuMemCreate, &chunk, CHUNK, &properties, 0);
        CU(cuMemRelease(chunk));
        TIMED(cuIpcGetMemHandle, &handle, plain);
        TIMED(cuMemRetainAllocationHandle, &chunk,
              reinterpret_cast<void *>(mapped));
        TIMED(cuMemExportToShareableHandle, &chunk_fd, chunk, BY_FD, 0);
        CU(cuMemRelease(chunk));
        TIMED(cuMemPoolExportToShareableHandle, &pool_fd, pool, BY_FD, 0);
        TIMED(cuMemPoolExportPointer, &pointer, pooled);

        peer.send(handle);
        peer.send_fd(chunk_fd);
        peer.send_fd(pool_fd);
        peer.send(pointer);
        peer.meet();
    }
}

/* Both processes are on the first GPU here. The batch call is timed below. */
TEST(UnknownCost, OfEachCall)
{
    run({[](const Peer &peer) {
             use_device();
             observe_times_of([&] { time_exports(peer); });
             for (const used_call_t *call = module_calls; call->name; call++) {
                 peer.send(times.count(call->name));
             }
         },
         [](const Peer &peer) {
             use_device();
             const CUdeviceptr own = allocate(CHUNK);

             observe_times_of([&] {
                 for (int i = 0; i < CYCLES; i++) {
                     time_context_calls(own);
                     time_imports(peer, own);
                     peer.meet();
                 }
             });
             times["cuMemcpyBatchAsync"];
             for (const used_call_t *call = module_calls; call->name; call++) {
                 EXPECT_GT(peer.receive<size_t>() + times.count(call->name), 0U)
                     << "the module makes " << call->name << ": time it here";
             }
         }});
}

namespace
{

/* Gets pieces from a peer's memory, with a gap after each. */
class Movers
{
public:
    static constexpr size_t MOST_PIECES = 256, STRIDE = MIB + 256;

    /* Each piece is a different window on these bytes. */
    static std::vector<uint8_t> source()
    {
        return download(allocate(2 * MIB, 1), 2 * MIB);
    }

    explicit Movers(CUdeviceptr mapped) : m_mapped(mapped)
    {
    }

    void time_each(size_t count, size_t size)
    {
        std::vector<Copy> copies;

        for (size_t at = 0; copies.size() < count; at += STRIDE) {
            copies.push_back({m_own + at, m_mapped + at, size});
        }

        Pieces pieces(copies);
        const auto batch = [&](unsigned flags) {
            return [&, flags] { CU(pieces.batch(m_stream, 12080, flags)); };
        };

        time("loop", copies, [&] {
            for (const Copy &copy : copies) {
                CU(cuMemcpyAsync(copy.dst, copy.src, copy.size, m_stream));
            }
        });
        time("kernel", copies, [&] { pieces.launch(m_kernel, m_stream); });
        if (entry_point("cuMemcpyBatchAsync", 12080) != nullptr) {
            time("batch", copies, batch(0));
            time("batch with the overlap hint", copies,
                 batch(CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE));
        }
    }

private:
    void time(const char *mover, const std::vector<Copy> &copies,
              const std::function<void()> &post)
    {
        const size_t size = copies[0].size;
        std::vector<double> host, total;
        std::vector<uint8_t> found(size);

        for (const Copy &copy : copies) {
            CU(cuMemsetD8Async(copy.dst, 0, size, m_stream));
        }

        post();
        CU(cuStreamSynchronize(m_stream));
        for (size_t i = 0; i < copies.size(); i++) {
            CU(cuMemcpyDtoH(found.data(), copies[i].dst, size));
            ASSERT_EQ(0, memcmp(found.data(), &m_source[i], size)) << mover;
        }

        const auto first = Clock::now();
        while ((total.size() < CYCLES) && (microseconds_since(first) < 20000)) {
            const auto start = Clock::now();

            post();
            host.push_back(microseconds_since(start));
            CU(cuStreamSynchronize(m_stream));
            total.push_back(microseconds_since(start));
        }

        const std::string what = mover +
                                 (", " + std::to_string(copies.size())) +
                                 " x " + std::to_string(size) + " B, ";
        observe_cost(what + "host", host);
        observe_cost(what + "total", total);
    }

    CUdeviceptr m_mapped;
    CUdeviceptr m_own             = allocate(MOST_PIECES * STRIDE);
    std::vector<uint8_t> m_source = source();
    CUfunction m_kernel           = load_kernel("copy");
    CUstream m_stream             = create_stream();
};

} // namespace

TEST(UnknownCost, OfEachMover)
{
    run({[](const Peer &peer) {
             use_exporters_device();
             const CUdeviceptr base =
                 allocate(Movers::MOST_PIECES * Movers::STRIDE);
             const std::vector<uint8_t> source = Movers::source();

             for (size_t i = 0; i < Movers::MOST_PIECES; i++) {
                 CU(cuMemcpyHtoD(base + (i * Movers::STRIDE), &source[i], MIB));
             }

             CU(cuCtxSynchronize());
             peer.send(ipc_handle(base));
             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             use_device();
             Movers movers(open_from(peer));

             for (const size_t size : {size_t(8), MIB / 256, MIB / 16, MIB}) {
                 for (size_t count = 1; count <= Movers::MOST_PIECES;
                      count *= 4) {
                     movers.time_each(count, size);
                 }
             }
         }});
}

TEST(UnknownCost, OfAnEventAndOfAFlag)
{
    run({[](const Peer &peer) {
             use_exporters_device();
             peer.send(ipc_handle(allocate(CHUNK, 1)));
             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             use_device();
             const CUdeviceptr mapped = open_from(peer), own = allocate(CHUNK);
             CUstream stream = create_stream();
             CUevent event   = record_event(stream);
             std::atomic<uint32_t> *flag;

             CU(cuMemAllocHost(reinterpret_cast<void **>(&flag),
                               sizeof(*flag)));
             *flag = 0;
             observe_times_of([&] {
                 for (uint32_t i = 1; i <= CYCLES; i++) {
                     CU(timed("8 B, from post to an event", [&] {
                         CUresult status;

                         CU(cuMemcpyAsync(own, mapped, 8, stream));
                         CU(cuEventRecord(event, stream));
                         while ((status = cuEventQuery(event)) ==
                                CUDA_ERROR_NOT_READY) {
                         }

                         return status;
                     }));
                     CU(timed("8 B, from post to a flag", [&] {
                         CU(cuMemcpyAsync(own, mapped, 8, stream));
                         CU(cuStreamWriteValue32(stream, CUdeviceptr(flag), i,
                                                 0));
                         while (*flag != i) {
                         }

                         return CUDA_SUCCESS;
                     }));
                 }
             });
             EXPECT_TRUE(holds(own, 8, 1));
         }});
}
