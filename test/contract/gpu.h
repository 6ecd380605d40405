/* SPDX-License-Identifier: BSD-3-Clause
 * Short forms of driver calls, for the bodies of tests. They throw on errors,
 * and free nothing: the process ends with the test. */

#ifndef CONTRACT_GPU_H
#define CONTRACT_GPU_H

#include "observe.h"
#include "process.h"

#include <cuda.h>
#include <cudaTypedefs.h>

#include <atomic>
#include <chrono>
#include <thread>

#define CU(call) contract::require(call, #call, __FILE__, __LINE__)
#define EXPECT_CU(name, call)                                                  \
    EXPECT_EQ(contract::text(CUDA_##name), contract::text(call))

namespace contract
{

constexpr size_t MIB = size_t(1) << 20, CHUNK = 2 * MIB;

/* Large enough to stand out from the real driver's own use of memory. */
constexpr size_t LARGE = 256 * MIB;

constexpr auto BY_FD     = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr auto BY_FABRIC = CU_MEM_HANDLE_TYPE_FABRIC;

void require(CUresult status, const char *call, const char *file, int line);
std::string text(CUresult status);
std::string yes_no(bool answer);

/* NULL if the driver is too old for it. */
void *entry_point(const char *name, int version);

/* For calls that cannot be linked, since some drivers lack them. */
void *entry_point_or_skip(const char *name, int version);
#define CALL_OR_SKIP(name, version)                                            \
    reinterpret_cast<PFN_##name##_v##version>(                                 \
        contract::entry_point_or_skip(#name, version))

/* ---- Contexts ---- */

/* Initialises the driver and makes a primary context current. */
CUcontext use_device(int ordinal = 0);
void use_exporters_device(); /* The second GPU, if the first reaches it */
CUcontext create_context();
CUgreenCtx use_green_context(); /* Skips if the driver has none */
unsigned long long context_id(CUcontext ctx = nullptr);
bool primary_is_active();

/* Runs on a new thread, which has no context. */
void on_bare_thread(const std::function<void()> &body);

/* ---- Memory ---- */

CUdeviceptr allocate(size_t size, uint8_t seed = 0);

/* The pattern differs by position and seed; seed 0 leaves memory as it is. */
void fill(CUdeviceptr address, size_t size, uint8_t seed);
std::vector<uint8_t> download(CUdeviceptr address, size_t size);
bool holds(CUdeviceptr address, size_t size, uint8_t seed);

/* For observations: names the error, "seed N" or "other data". */
std::string contents(CUdeviceptr address, size_t size);

size_t free_bytes();

/* Whether about LARGE bytes are in use that were free at `free_before`. */
bool is_occupied(size_t free_before);

/* Null for unknown memory. */
uint64_t attribute(CUpointer_attribute which, CUdeviceptr address);
uint64_t buffer_id(CUdeviceptr address);

CUipcMemHandle ipc_handle(CUdeviceptr address);
CUresult try_open(const CUipcMemHandle &handle, CUdeviceptr *address = nullptr);
CUdeviceptr ipc_open(const CUipcMemHandle &handle);

/* The exporter's body for tests in which it only has to stay alive: sends the
 * handle of CHUNK bytes with seed 1, and waits for the importer to exit. */
void serve_allocation(const Peer &peer);
CUdeviceptr open_from(const Peer &peer);

using Chunk = CUmemGenericAllocationHandle;

CUmemAllocationProp chunk_properties(CUmemAllocationHandleType type);
Chunk create_chunk(size_t size, CUmemAllocationHandleType type = BY_FD);
int export_chunk(Chunk chunk);
Chunk import_chunk(int fd); /* Closes it */
CUdeviceptr reserve(size_t size);
CUmemAccessDesc read_write_access();
void allow_access(CUdeviceptr address, size_t size);

/* Maps with access, at a new reservation if `address` is 0. */
CUdeviceptr map_chunk(Chunk chunk, size_t size, CUdeviceptr address = 0);

CUmemoryPool create_pool(CUmemAllocationHandleType type = BY_FD);
CUdeviceptr pool_allocate(CUmemoryPool pool, size_t size, uint8_t seed = 0);
void send_pool(const Peer &peer, CUmemoryPool pool);
CUmemoryPool receive_pool(const Peer &peer); /* With access */
CUmemPoolPtrExportData pool_export(CUdeviceptr address);
CUdeviceptr pool_import(CUmemoryPool pool, CUmemPoolPtrExportData data);

/* ---- Streams ---- */

CUstream create_stream();
CUevent record_event(CUstream stream);

struct Copy {
    CUdeviceptr dst, src;
    size_t size;
};

/* Copies, laid out once for the batch call and for the kernel "copy". */
class Pieces
{
public:
    explicit Pieces(const std::vector<Copy> &copies);

    /* Through the ABI of `version`, 12080 or 13000. Skips if there is none. */
    CUresult batch(CUstream stream, int version = 12080, unsigned flags = 0);

    /* The first one allocates, which may wait for other work. */
    void launch(CUfunction kernel, CUstream stream);

private:
    std::vector<CUdeviceptr> m_dsts, m_srcs;
    std::vector<size_t> m_sizes;
    Copy *m_pinned = nullptr;
};

CUresult copy_batch(const std::vector<Copy> &copies, CUstream stream,
                    int version = 12080);

/* Holds up a stream until it is opened or destroyed. */
class Gate
{
public:
    explicit Gate(CUstream stream);
    Gate(const Gate &)            = delete;
    Gate &operator=(const Gate &) = delete;
    ~Gate();
    void open();

private:
    std::atomic<bool> m_open{false}, m_passed{false};
};

/* A kernel of test/sim/kernels.h, in the current context. */
CUfunction load_kernel(const char *name);

/* A kernel in a stream of its own, until it is stopped or its time is up. */
class Spin
{
public:
    enum Size {
        ONE_THREAD,
        WHOLE_GPU /* More blocks than fit, so that no SM has room to spare */
    };

    explicit Spin(std::chrono::milliseconds limit = std::chrono::seconds(20),
                  Size size                       = ONE_THREAD);
    Spin(const Spin &)            = delete;
    Spin &operator=(const Spin &) = delete;
    ~Spin();

    /* Makes no driver call, so it works while those are blocked. */
    void stop();

private:
    std::atomic<uint32_t> *m_stop = nullptr;
    CUstream m_stream             = create_stream();
};

/* Queues an illegal access. It happens after `queue_behind` has returned. */
void cause_fault(
    CUstream stream, const std::function<void()> &queue_behind = [] {});

/* Beside a long kernel, makes each call on a thread of its own, in this
 * context, once the one before has returned or blocked. Says which blocked. */
std::vector<bool>
blocked_beside_kernel(const std::vector<std::function<void()>> &calls);
bool waits_for_kernel(const std::function<void()> &call);

/* Ends a capture, and says whether it was still valid. */
bool end_capture(CUstream stream);

} // namespace contract

#endif
