/* SPDX-License-Identifier: BSD-3-Clause
 * Allocates and frees each kind of memory as applications do. */

#include "gpu.h"

#include <cstring>

namespace cis_test
{
namespace
{

bool is_host(Memory kind)
{
    return (kind == Memory::HOST) || (kind == Memory::PINNED);
}

CUmemAllocationHandleType handle_type(Memory kind)
{
    switch (kind) {
    case Memory::VMM_FD:
    case Memory::POOL_FD:
        return CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    case Memory::VMM_FABRIC:
    case Memory::POOL_FABRIC:
        return CU_MEM_HANDLE_TYPE_FABRIC;
    default:
        return CU_MEM_HANDLE_TYPE_NONE;
    }
}

CUmemLocation current_location()
{
    CUmemLocation location = {};

    location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CHECK_CU(cuCtxGetDevice(&location.id));
    return location;
}

CUmemAllocationProp chunk_properties(Memory kind)
{
    CUmemAllocationProp properties = {};

    properties.type                 = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location             = current_location();
    properties.requestedHandleTypes = handle_type(kind);
    return properties;
}

CUresult skip_without_fabric(Memory kind, CUresult result)
{
    if ((handle_type(kind) == CU_MEM_HANDLE_TYPE_FABRIC) &&
        ((result == CUDA_ERROR_NOT_PERMITTED) ||
         (result == CUDA_ERROR_NOT_SUPPORTED))) {
        throw Skip("fabric handles are not available");
    }

    return result;
}

} // namespace

std::ostream &operator<<(std::ostream &os, Memory kind)
{
    static const char *const names[] = {
        "plain",       "vmm_fd",       "vmm_fabric", "vmm_private", "pool_fd",
        "pool_fabric", "pool_default", "managed",    "pinned",      "host"};

    return os << names[int(kind)];
}

Pool::Pool(Memory kind) : kind(kind)
{
    CUmemPoolProps properties = {};

    properties.allocType   = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.handleTypes = handle_type(kind);
    properties.location    = current_location();
    if (kind != Memory::POOL_DEFAULT) {
        CHECK_CU(
            skip_without_fabric(kind, cuMemPoolCreate(&handle, &properties)));
    }
}

Pool::~Pool()
{
    if (handle != nullptr) {
        cuMemPoolDestroy(handle);
    }
}

Buffer::Buffer(size_t size, Memory kind, size_t chunks)
    : m_size(size), m_kind(kind),
      m_context((kind == Memory::HOST) ? nullptr : current_context())
{
    void *host = nullptr;

    switch (kind) {
    case Memory::PLAIN:
        CHECK_CU(cuMemAlloc(&m_address, size));
        break;
    case Memory::VMM_FD:
    case Memory::VMM_FABRIC:
    case Memory::VMM_PRIVATE:
        reserve(chunks);
        break;
    case Memory::POOL_FD:
    case Memory::POOL_FABRIC:
    case Memory::POOL_DEFAULT:
        m_pool = std::make_unique<Pool>(kind);
        allocate_from(*m_pool);
        break;
    case Memory::MANAGED:
        CHECK_CU(cuMemAllocManaged(&m_address, size, CU_MEM_ATTACH_GLOBAL));
        break;
    case Memory::PINNED:
        CHECK_CU(cuMemHostAlloc(&host, size, 0));
        m_address = CUdeviceptr(host);
        break;
    case Memory::HOST:
        m_address = CUdeviceptr(::operator new(size));
        break;
    }
}

Buffer::Buffer(size_t size, const Pool &pool)
    : m_size(size), m_kind(pool.kind), m_context(current_context())
{
    allocate_from(pool);
}

Buffer::~Buffer()
{
    try {
        free();
    } catch (const Error &) {
        /* The test has faulted or shut down the driver. */
        forget();
    }
}

void Buffer::allocate_from(const Pool &pool)
{
    if (pool.handle == nullptr) {
        CHECK_CU(cuMemAllocAsync(&m_address, m_size, nullptr));
    } else {
        CHECK_CU(
            cuMemAllocFromPoolAsync(&m_address, m_size, pool.handle, nullptr));
    }

    CHECK_CU(cuStreamSynchronize(nullptr));
}

void Buffer::reserve(size_t chunks)
{
    const CUmemAllocationProp properties = chunk_properties(m_kind);
    size_t unit                          = 0;

    CHECK_CU(skip_without_fabric(
        m_kind, cuMemGetAllocationGranularity(
                    &unit, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM)));
    m_chunk_size = (m_size + (chunks * unit) - 1) / (chunks * unit) * unit;
    m_mapped.assign(chunks, false);
    CHECK_CU(cuMemAddressReserve(&m_address, chunks * m_chunk_size, 0, 0, 0));
    for (size_t i = 0; i < chunks; ++i) {
        map_chunk(i);
    }
}

void Buffer::map_chunk(size_t index)
{
    const PushContext scope(m_context);
    const CUmemAllocationProp properties = chunk_properties(m_kind);
    const CUmemAccessDesc access         = {properties.location,
                                            CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const CUdeviceptr start              = address(index * m_chunk_size);
    CUmemGenericAllocationHandle handle  = 0;

    CHECK_CU(skip_without_fabric(
        m_kind, cuMemCreate(&handle, m_chunk_size, &properties, 0)));
    CHECK_CU(cuMemMap(start, m_chunk_size, 0, handle, 0));
    m_mapped.at(index) = true;
    CHECK_CU(cuMemRelease(handle));
    CHECK_CU(cuMemSetAccess(start, m_chunk_size, &access, 1));
}

void Buffer::unmap_chunk(size_t index)
{
    const PushContext scope(m_context);

    CHECK_CU(cuMemUnmap(address(index * m_chunk_size), m_chunk_size));
    m_mapped.at(index) = false;
}

void Buffer::free()
{
    if (!m_owned) {
        return;
    }

    m_owned = false;
    if (m_kind == Memory::HOST) {
        ::operator delete(ptr());
        return;
    }

    const PushContext scope(m_context);
    if (!m_mapped.empty()) {
        for (size_t i = 0; i < m_mapped.size(); ++i) {
            if (m_mapped[i]) {
                unmap_chunk(i);
            }
        }
        CHECK_CU(cuMemAddressFree(m_address, m_mapped.size() * m_chunk_size));
    } else if (m_kind == Memory::PINNED) {
        CHECK_CU(cuMemFreeHost(ptr()));
    } else if ((m_kind == Memory::PLAIN) || (m_kind == Memory::MANAGED)) {
        CHECK_CU(cuMemFree(m_address));
    } else {
        CHECK_CU(cuMemFreeAsync(m_address, nullptr));
        CHECK_CU(cuStreamSynchronize(nullptr));
        m_pool.reset();
    }
}

void Buffer::forget()
{
    m_owned = false;
}

Bytes Buffer::read() const
{
    return read(0, m_size);
}

Bytes Buffer::read(size_t offset, size_t length) const
{
    if (is_host(m_kind)) {
        return {static_cast<const char *>(ptr(offset)), length};
    }

    const PushContext scope(m_context);
    return read_memory(ptr(offset), length);
}

void Buffer::write(size_t offset, const Bytes &bytes) const
{
    if (is_host(m_kind)) {
        memcpy(ptr(offset), bytes.data(), bytes.size());
        return;
    }

    const PushContext scope(m_context);
    write_memory(ptr(offset), bytes);
}

void Buffer::fill(uint64_t seed) const
{
    write(0, pattern(seed, m_size));
}

testing::AssertionResult Buffer::holds(uint64_t seed) const
{
    return holds(seed, 0, m_size, 0);
}

testing::AssertionResult Buffer::holds(uint64_t seed, size_t offset,
                                       size_t length, size_t start) const
{
    return same_bytes(pattern(seed, length, start), read(offset, length));
}

testing::AssertionResult Buffer::equals(const Bytes &model) const
{
    return same_bytes(model, read());
}

} // namespace cis_test
