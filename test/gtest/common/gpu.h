/* SPDX-License-Identifier: BSD-3-Clause
 * CUDA contexts, and buffers of every kind with checkable contents.
 * For ranks only. Tests may also call the driver API directly. */

#ifndef CIS_TEST_GPU_H
#define CIS_TEST_GPU_H

#include "base.h"

#include <cuda.h>
#include <memory>

namespace cis_test
{

void check_cu(CUresult result, const char *call, const char *file, int line);

/* Throws Error unless the call returns CUDA_SUCCESS. */
#define CHECK_CU(call) ::cis_test::check_cu(call, #call, __FILE__, __LINE__)

/* The calling thread's context, or null. */
CUcontext current_context();

/* Makes a context current in this thread for a scope. */
class PushContext
{
public:
    explicit PushContext(CUcontext context);
    ~PushContext();
    PushContext(const PushContext &)            = delete;
    PushContext &operator=(const PushContext &) = delete;
};

/* A retained primary context, or a new user context, pushed on the stack of the
 * thread that made it. Throws Skip if there is no such device. */
class Context
{
public:
    enum Kind {
        PRIMARY,
        USER
    };

    explicit Context(int device = 0, Kind kind = PRIMARY);
    ~Context();
    Context(const Context &)            = delete;
    Context &operator=(const Context &) = delete;

    /* Pops it, and releases or destroys it. forget() its buffers first. */
    void close();

    CUcontext handle = nullptr;

private:
    CUdevice m_device = 0;
    Kind m_kind;
};

/* Resets the device's primary context, whose memory is lost, and makes its
 * successor current in the place of the thread's current context. */
void reset_primary_context(int device = 0);

bool has_primary_context(int device = 0);

enum class Memory {
    PLAIN,        /* cuMemAlloc */
    VMM_FD,       /* cuMemCreate, exportable by file descriptor */
    VMM_FABRIC,   /* needs sim("IMEX", "1"); Skip where it is refused */
    VMM_PRIVATE,  /* not exportable */
    POOL_FD,      /* cuMemAllocFromPoolAsync */
    POOL_FABRIC,  /* as VMM_FABRIC */
    POOL_DEFAULT, /* cuMemAllocAsync */
    MANAGED,
    PINNED, /* cuMemHostAlloc */
    HOST    /* malloc */
};

/* The kinds that can be shared within a node that has no fabric. */
constexpr Memory SHAREABLE[] = {Memory::PLAIN, Memory::VMM_FD, Memory::POOL_FD};

/* The driver's allocation granularity. */
constexpr size_t UNIT = 2 * MiB;

/* Prints "vmm_fd" and so on, which suits testing::PrintToStringParamName. */
std::ostream &operator<<(std::ostream &os, Memory kind);

/* Host copies of memory. A string can be sent, sliced and patched:
 * model.replace(to, length, source, from, length) is a transfer. */
using Bytes = std::string;

/* Bytes [start, start + length) of the endless pattern with this seed. No two
 * seeds or positions agree for more than a few bytes. */
Bytes pattern(uint64_t seed, size_t length, size_t start = 0);

/* Compares every byte; a failure says where and how many differ. */
testing::AssertionResult same_bytes(const Bytes &expected, const Bytes &actual);

/* Copies to and from any memory that CUDA knows, such as rkey_ptr's, in the
 * current context. Both have finished on return, and Route ignores them. */
Bytes read_memory(const void *address, size_t length);
void write_memory(void *address, const Bytes &bytes);

/* All that those two have moved in this process. */
uint64_t bytes_moved_by_fixture();

/* A stream-ordered pool on the current device, of a POOL_ kind. */
class Pool
{
public:
    explicit Pool(Memory kind);
    ~Pool();
    Pool(const Pool &)            = delete;
    Pool &operator=(const Pool &) = delete;

    const Memory kind;
    CUmemoryPool handle = nullptr;
};

/* Memory allocated in the current context. Its methods enter that context
 * themselves, so they work from any thread. */
class Buffer
{
public:
    /* A VMM buffer is mapped from `chunks` equal physical allocations, each
     * rounded up to the granularity; for an exact fit use multiples of 2 MiB.
     * A pool buffer gets a pool of its own. */
    explicit Buffer(size_t size, Memory kind = Memory::PLAIN,
                    size_t chunks = 1);

    /* From a pool that outlives it. */
    Buffer(size_t size, const Pool &pool);

    ~Buffer();
    Buffer(const Buffer &)            = delete;
    Buffer &operator=(const Buffer &) = delete;

    void *ptr(size_t offset = 0) const
    {
        return reinterpret_cast<void *>(address(offset));
    }

    uint64_t address(size_t offset = 0) const
    {
        return m_address + offset;
    }

    size_t size() const
    {
        return m_size;
    }

    Bytes read() const;
    Bytes read(size_t offset, size_t length) const;
    void write(size_t offset, const Bytes &bytes) const;

    /* Writes pattern(seed, size()). */
    void fill(uint64_t seed) const;

    /* EXPECT_TRUE(buffer.holds(seed)): all of it, or `length` bytes at `offset`
     * against the pattern from `start`, or all of it against a model. */
    testing::AssertionResult holds(uint64_t seed) const;
    testing::AssertionResult holds(uint64_t seed, size_t offset, size_t length,
                                   size_t start) const;
    testing::AssertionResult equals(const Bytes &model) const;

    /* VMM only. Unmapping leaves a hole; mapping fills it with new memory. */
    void unmap_chunk(size_t index);
    void map_chunk(size_t index);

    size_t chunk_size() const
    {
        return m_chunk_size;
    }

    /* Frees it now and checks the result; address() stays as it was. */
    void free();

    /* Never frees it: for memory that dies with its context. */
    void forget();

private:
    void allocate_from(const Pool &pool);
    void reserve(size_t chunks);

    size_t m_size;
    Memory m_kind;
    CUcontext m_context;
    CUdeviceptr m_address = 0;
    bool m_owned          = true;
    size_t m_chunk_size   = 0;
    std::vector<bool> m_mapped;
    std::unique_ptr<Pool> m_pool;
};

} // namespace cis_test

#endif
