/* SPDX-License-Identifier: BSD-3-Clause
 * Short forms of the calls on contexts and memory. */

#include "gpu.h"

#include <unistd.h>

namespace contract
{

void require(CUresult status, const char *call, const char *file, int line)
{
    if (status != CUDA_SUCCESS) {
        throw std::runtime_error(std::string(file) + ":" +
                                 std::to_string(line) + ": " + call + ": " +
                                 text(status));
    }
}

std::string text(CUresult status)
{
    const char *name = nullptr;

    cuGetErrorName(status, &name);
    return name ? name : std::to_string(status);
}

std::string yes_no(bool answer)
{
    return answer ? "yes" : "no";
}

void *entry_point(const char *name, int version)
{
    void *function = nullptr;
    int newest     = 0;

    /* Some drivers would answer with an older signature. */
    CU(cuDriverGetVersion(&newest));
    if (version <= newest) {
        cuGetProcAddress(name, &function, version,
                         CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
    }

    return function;
}

void *entry_point_or_skip(const char *name, int version)
{
    void *function = entry_point(name, version);

    if (function == nullptr) {
        skip(std::string("the driver has no such ") + name);
    }

    return function;
}

CUcontext use_device(int ordinal)
{
    CUcontext ctx;
    int count;

    CU(cuInit(0));
    CU(cuDeviceGetCount(&count));
    if (ordinal >= count) {
        skip("needs more GPUs");
    }

    remember_card(count);
    CU(cuDevicePrimaryCtxRetain(&ctx, ordinal));
    CU(cuCtxSetCurrent(ctx));
    return ctx;
}

void use_exporters_device()
{
    int count, reaches = 0;

    CU(cuInit(0));
    CU(cuDeviceGetCount(&count));
    if (count > 1) {
        CU(cuDeviceCanAccessPeer(&reaches, 0, 1));
    }

    observe_detail("the exporter has another GPU", yes_no(reaches != 0));
    use_device(reaches);
}

CUcontext create_context()
{
    CUcontext ctx;

    CU(cuInit(0));
#if CUDA_VERSION >= 13000
    CU(cuCtxCreate(&ctx, nullptr, 0, 0));
#else
    CU(cuCtxCreate(&ctx, 0, 0));
#endif
    return ctx;
}

CUgreenCtx use_green_context()
{
    CUdevResourceDesc description;
    CUdevResource resource = {};
    CUgreenCtx green;
    CUcontext ctx;

    CU(CALL_OR_SKIP(cuDeviceGetDevResource, 12040)(0, &resource,
                                                   CU_DEV_RESOURCE_TYPE_SM));
    CU(CALL_OR_SKIP(cuDevResourceGenerateDesc, 12040)(&description, &resource,
                                                      1));
    CU(CALL_OR_SKIP(cuGreenCtxCreate, 12040)(&green, description, 0,
                                             CU_GREEN_CTX_DEFAULT_STREAM));
    CU(CALL_OR_SKIP(cuCtxFromGreenCtx, 12040)(&ctx, green));
    CU(cuCtxSetCurrent(ctx));
    return green;
}

unsigned long long context_id(CUcontext ctx)
{
    unsigned long long id;

    CU(cuCtxGetId(ctx, &id));
    return id;
}

bool primary_is_active()
{
    unsigned flags;
    int active;

    CU(cuDevicePrimaryCtxGetState(0, &flags, &active));
    return active != 0;
}

void on_bare_thread(const std::function<void()> &body)
{
    std::thread([&] { EXPECT_NO_THROW(body()); }).join();
}

static std::vector<uint8_t> pattern(size_t size, uint8_t seed)
{
    std::vector<uint8_t> bytes(size);
    uint8_t *data = bytes.data();

    for (size_t i = 0; i < size; i++) {
        data[i] = uint8_t((i % 251) + (i >> 16) + seed);
    }

    return bytes;
}

CUdeviceptr allocate(size_t size, uint8_t seed)
{
    CUdeviceptr address;

    CU(cuMemAlloc(&address, size));
    fill(address, size, seed);
    return address;
}

void fill(CUdeviceptr address, size_t size, uint8_t seed)
{
    if (seed != 0) {
        CU(cuMemcpyHtoD(address, pattern(size, seed).data(), size));
        CU(cuStreamSynchronize(nullptr));
    }
}

std::vector<uint8_t> download(CUdeviceptr address, size_t size)
{
    std::vector<uint8_t> bytes(size);

    CU(cuMemcpyDtoH(bytes.data(), address, size));
    return bytes;
}

bool holds(CUdeviceptr address, size_t size, uint8_t seed)
{
    return download(address, size) == pattern(size, seed);
}

std::string contents(CUdeviceptr address, size_t size)
{
    std::vector<uint8_t> bytes(size);
    CUresult status = cuMemcpyDtoH(bytes.data(), address, size);

    if (status != CUDA_SUCCESS) {
        return text(status);
    }

    return (bytes == pattern(size, bytes[0]))
               ? ("seed " + std::to_string(bytes[0]))
               : "other data";
}

size_t free_bytes()
{
    size_t unused, total;

    CU(cuMemGetInfo(&unused, &total));
    return unused;
}

bool is_occupied(size_t free_before)
{
    return free_bytes() + (LARGE / 2) < free_before;
}

uint64_t attribute(CUpointer_attribute which, CUdeviceptr address)
{
    uint64_t value = 0;
    void *data     = &value;

    CU(cuPointerGetAttributes(1, &which, &data, address));
    return value;
}

uint64_t buffer_id(CUdeviceptr address)
{
    return attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, address);
}

CUipcMemHandle ipc_handle(CUdeviceptr address)
{
    CUipcMemHandle handle = {};

    CU(cuIpcGetMemHandle(&handle, address));
    return handle;
}

CUresult try_open(const CUipcMemHandle &handle, CUdeviceptr *address)
{
    CUdeviceptr ignored;

    return cuIpcOpenMemHandle(address ? address : &ignored, handle,
                              CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

CUdeviceptr ipc_open(const CUipcMemHandle &handle)
{
    CUdeviceptr address;

    CU(try_open(handle, &address));
    return address;
}

void serve_allocation(const Peer &peer)
{
    use_device();
    peer.send(ipc_handle(allocate(CHUNK, 1)));
    peer.wait_for_exit();
}

CUdeviceptr open_from(const Peer &peer)
{
    return ipc_open(peer.receive<CUipcMemHandle>());
}

CUmemAllocationProp chunk_properties(CUmemAllocationHandleType type)
{
    CUmemAllocationProp properties = {};

    properties.type                 = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = type;
    properties.location.type        = CU_MEM_LOCATION_TYPE_DEVICE;
    return properties;
}

static void skip_without_fabric(CUresult status, CUmemAllocationHandleType type)
{
    if ((type == BY_FABRIC) && !is_simulated() && (status != CUDA_SUCCESS)) {
        skip("no fabric handles here: " + text(status));
    }
}

Chunk create_chunk(size_t size, CUmemAllocationHandleType type)
{
    const CUmemAllocationProp properties = chunk_properties(type);
    Chunk chunk;
    const CUresult created = cuMemCreate(&chunk, size, &properties, 0);

    skip_without_fabric(created, type);
    CU(created);
    return chunk;
}

int export_chunk(Chunk chunk)
{
    int fd;

    CU(cuMemExportToShareableHandle(&fd, chunk, BY_FD, 0));
    return fd;
}

Chunk import_chunk(int fd)
{
    Chunk chunk;

    CU(cuMemImportFromShareableHandle(
        &chunk, reinterpret_cast<void *>(intptr_t(fd)), BY_FD));
    close(fd);
    return chunk;
}

CUdeviceptr reserve(size_t size)
{
    CUdeviceptr address;

    CU(cuMemAddressReserve(&address, size, 0, 0, 0));
    return address;
}

CUmemAccessDesc read_write_access()
{
    return {chunk_properties(BY_FD).location,
            CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

void allow_access(CUdeviceptr address, size_t size)
{
    const CUmemAccessDesc access = read_write_access();

    CU(cuMemSetAccess(address, size, &access, 1));
}

CUdeviceptr map_chunk(Chunk chunk, size_t size, CUdeviceptr address)
{
    address = address ? address : reserve(size);
    CU(cuMemMap(address, size, 0, chunk, 0));
    allow_access(address, size);
    return address;
}

CUmemoryPool create_pool(CUmemAllocationHandleType type)
{
    CUmemPoolProps properties = {};
    CUmemoryPool pool;

    properties.allocType     = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.handleTypes   = type;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;

    const CUresult created = cuMemPoolCreate(&pool, &properties);
    skip_without_fabric(created, type);
    CU(created);
    return pool;
}

CUdeviceptr pool_allocate(CUmemoryPool pool, size_t size, uint8_t seed)
{
    CUdeviceptr address;

    CU(cuMemAllocFromPoolAsync(&address, size, pool, nullptr));
    CU(cuStreamSynchronize(nullptr));
    fill(address, size, seed);
    return address;
}

void send_pool(const Peer &peer, CUmemoryPool pool)
{
    int fd;

    CU(cuMemPoolExportToShareableHandle(&fd, pool, BY_FD, 0));
    peer.send_fd(fd);
}

CUmemoryPool receive_pool(const Peer &peer)
{
    const CUmemAccessDesc access = read_write_access();
    const int fd                 = peer.receive_fd();
    CUmemoryPool pool;

    CU(cuMemPoolImportFromShareableHandle(
        &pool, reinterpret_cast<void *>(intptr_t(fd)), BY_FD, 0));
    close(fd);
    CU(cuMemPoolSetAccess(pool, &access, 1));
    return pool;
}

CUmemPoolPtrExportData pool_export(CUdeviceptr address)
{
    CUmemPoolPtrExportData data = {};

    CU(cuMemPoolExportPointer(&data, address));
    return data;
}

CUdeviceptr pool_import(CUmemoryPool pool, CUmemPoolPtrExportData data)
{
    CUdeviceptr address;

    CU(cuMemPoolImportPointer(&address, pool, &data));
    return address;
}

} // namespace contract
