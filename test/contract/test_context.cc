/* SPDX-License-Identifier: BSD-3-Clause
 * What we assume about contexts, and about the memory that lives in them. */

#include "gpu.h"

using namespace contract;

static CUcontext current()
{
    CUcontext ctx;

    CU(cuCtxGetCurrent(&ctx));
    return ctx;
}

static bool has_current_id()
{
    unsigned long long id;

    return cuCtxGetId(nullptr, &id) == CUDA_SUCCESS;
}

static CUdeviceptr allocate_pinned()
{
    void *memory;

    CU(cuMemAllocHost(&memory, 64));
    return reinterpret_cast<CUdeviceptr>(memory);
}

TEST(Context, PrimaryLivesFromFirstRetainToLastRelease)
{
    run_alone([] {
        CU(cuInit(0));
        EXPECT_FALSE(primary_is_active());
        EXPECT_EQ(use_device(), use_device());
        CU(cuDevicePrimaryCtxRelease(0));
        EXPECT_TRUE(primary_is_active());
        CU(cuDevicePrimaryCtxRelease(0));
        EXPECT_FALSE(primary_is_active());
    });
}

TEST(Context, PrimaryKeepsItsHandleButNotItsId)
{
    run_alone([] {
        CUcontext ctx    = use_device();
        const auto first = context_id(ctx);

        EXPECT_EQ(first, context_id());
        CU(cuDevicePrimaryCtxRelease(0));
        EXPECT_EQ(ctx, use_device());
        const auto second = context_id();
        EXPECT_NE(first, second);

        CU(cuDevicePrimaryCtxReset(0));
        EXPECT_FALSE(primary_is_active());
        EXPECT_EQ(ctx, current());
        EXPECT_FALSE(has_current_id());
        EXPECT_EQ(ctx, use_device());
        EXPECT_NE(first, context_id());
        EXPECT_NE(second, context_id());
    });
}

TEST(Context, ReleaseAfterResetIsSafe)
{
    run_alone([] {
        use_device();
        CU(cuDevicePrimaryCtxReset(0));
        EXPECT_CU(SUCCESS, cuDevicePrimaryCtxRelease(0));
    });
}

TEST(Context, StackIsPerThread)
{
    run_alone([] {
        CUcontext primary = use_device(), user = create_context(), popped;

        on_bare_thread([&] {
            EXPECT_EQ(nullptr, current());
            EXPECT_FALSE(has_current_id());
            CU(cuCtxPushCurrent(primary));
            EXPECT_EQ(primary, current());
            CU(cuCtxPopCurrent(&popped));
            EXPECT_EQ(nullptr, current());
        });
        CU(cuCtxPopCurrent(&popped));
        EXPECT_EQ(user, popped);
        EXPECT_EQ(primary, current());
    });
}

TEST(Context, UserContextLeavesThePrimaryInactive)
{
    run_alone([] {
        CUcontext ctx = create_context();

        EXPECT_EQ(uintptr_t(ctx),
                  attribute(CU_POINTER_ATTRIBUTE_CONTEXT, allocate(64)));
        EXPECT_FALSE(primary_is_active());
    });
}

TEST(Context, IdsAreNotReused)
{
    run_alone([] {
        CUcontext old = create_context();
        const auto id = context_id();

        CU(cuCtxDestroy(old));
        observe_detail("a new context gets a destroyed one's handle",
                       yes_no(create_context() == old));
        EXPECT_NE(id, context_id());
    });
}

TEST(Context, DestroyedByAnotherThreadAnswersWithAnError)
{
    run_alone([] {
        CUcontext ctx = create_context();
        CUdeviceptr address;

        on_bare_thread([&] { CU(cuCtxDestroy(ctx)); });
        EXPECT_CU(ERROR_CONTEXT_IS_DESTROYED, cuMemAlloc(&address, 64));
        EXPECT_FALSE(has_current_id());
    });
}

/* That is how a context that cannot be probed is seen to have died. */
TEST(Context, BufferIdsEndWithIt)
{
    run_alone([] {
        CUcontext ctx           = create_context();
        const CUdeviceptr plain = allocate(64), pinned = allocate_pinned();
        const uint64_t pinned_id = buffer_id(pinned);

        EXPECT_NE(0U, buffer_id(plain));
        EXPECT_NE(0U, pinned_id);
        CU(cuCtxDestroy(ctx));
        EXPECT_EQ(0U, buffer_id(plain));
        EXPECT_EQ(0U, buffer_id(pinned));

        create_context();
        allocate_pinned();
        EXPECT_NE(pinned_id, buffer_id(pinned));
    });
}

TEST(Context, VmmAndPoolMemoryOutliveIt)
{
    run_alone([] {
        use_device();
        CUcontext ctx            = create_context();
        const CUdeviceptr mapped = map_chunk(create_chunk(CHUNK), CHUNK);
        const CUdeviceptr pooled = pool_allocate(create_pool(), CHUNK, 2);

        fill(mapped, CHUNK, 1);
        CU(cuCtxDestroy(ctx));
        EXPECT_TRUE(holds(mapped, CHUNK, 1));
        EXPECT_TRUE(holds(pooled, CHUNK, 2));
    });
}

TEST(Pointer, PlainMemoryIsDescribedToAThreadWithoutContext)
{
    run_alone([] {
        CUcontext ctx          = use_device();
        const CUdeviceptr base = allocate(MIB), inner = base + 1000;

        on_bare_thread([&] {
            EXPECT_EQ(uintptr_t(ctx),
                      attribute(CU_POINTER_ATTRIBUTE_CONTEXT, inner));
            EXPECT_EQ(CU_MEMORYTYPE_DEVICE,
                      attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, inner));
            EXPECT_EQ(0U,
                      attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, inner));
            EXPECT_EQ(0U, attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, inner));
            EXPECT_EQ(0U,
                      attribute(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, inner));
            EXPECT_EQ(1U,
                      attribute(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                inner));
            EXPECT_EQ(base,
                      attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, inner));
            EXPECT_EQ(MIB, attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, inner));
            EXPECT_EQ(buffer_id(base), buffer_id(inner));
            observe("cuMemGetAddressRange without a context",
                    text(cuMemGetAddressRange(nullptr, nullptr, inner)));
        });
        observe("mapping size of a 1 MiB allocation",
                std::to_string(
                    attribute(CU_POINTER_ATTRIBUTE_MAPPING_SIZE, inner)));
    });
}

TEST(Pointer, AddressRangeIsTheAllocationAndNotItsBlock)
{
    run_alone([] {
        CUdeviceptr base;
        size_t size;

        use_device();
        allocate(512);
        const CUdeviceptr second = allocate(4096);
        CU(cuMemGetAddressRange(&base, &size, second + 100));
        EXPECT_EQ(second, base);
        EXPECT_EQ(4096U, size);
    });
}

TEST(Pointer, UnknownMemoryFailsOnlyTheSingleQuery)
{
    run_alone([] {
        unsigned type;
        const auto unknown = reinterpret_cast<CUdeviceptr>(&type);

        use_device();
        EXPECT_EQ(0U, attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, unknown));
        EXPECT_EQ(0U, buffer_id(unknown));
        EXPECT_CU(ERROR_INVALID_VALUE,
                  cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                        unknown));
    });
}

TEST(Pointer, BufferIdsAreNotReused)
{
    run_alone([] {
        use_device();
        const CUdeviceptr old = allocate(CHUNK);
        const uint64_t id     = buffer_id(old);

        CU(cuMemFree(old));
        EXPECT_EQ(0U, buffer_id(old));
        const CUdeviceptr fresh = allocate(CHUNK);
        EXPECT_NE(id, buffer_id(fresh));
        observe("a freed address is reused at once", yes_no(fresh == old));
    });
}

TEST(Pointer, ManagedMemoryIsMarkedAndHasNoHandle)
{
    run_alone([] {
        CUipcMemHandle handle;
        CUdeviceptr address;

        use_device();
        CU(cuMemAllocManaged(&address, MIB, CU_MEM_ATTACH_GLOBAL));
        EXPECT_EQ(1U, attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, address));
        EXPECT_NE(CUDA_SUCCESS, cuIpcGetMemHandle(&handle, address));
        fill(address, MIB, 7);
        EXPECT_EQ(7, *reinterpret_cast<uint8_t *>(address));
    });
}

TEST(Pointer, RegisteredMemoryIsHostMemoryUntilUnregistered)
{
    run_alone([] {
        alignas(4096) static char page[4096];
        const auto address = reinterpret_cast<CUdeviceptr>(page);

        use_device();
        CU(cuMemHostRegister(page, sizeof(page), 0));
        EXPECT_EQ(CU_MEMORYTYPE_HOST,
                  attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address));
        EXPECT_CU(ERROR_HOST_MEMORY_ALREADY_REGISTERED,
                  cuMemHostRegister(page, sizeof(page), 0));
        observe("registered memory has a buffer id",
                yes_no(buffer_id(address) != 0));
        CU(cuMemHostUnregister(page));
        EXPECT_EQ(0U, attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address));
    });
}
