/* SPDX-License-Identifier: BSD-3-Clause
 * UCM's memory hooks really catch the driver's calls. When they cannot be
 * installed, nothing else fails. */

#include "gpu.h"

#include <ucm/api/ucm.h>

using namespace contract;

namespace
{

struct Freed {
    CUdeviceptr address = 0;
    size_t size         = 0;
    bool was_alive      = false;
};

} // namespace

static Freed freed;
static bool has_device;

static void subscribe_without_device()
{
    const ucm_event_callback_t note = [](ucm_event_type_t, ucm_event_t *event,
                                         void *) {
        const auto address =
            reinterpret_cast<CUdeviceptr>(event->mem_type.address);

        freed = {address, event->mem_type.size,
                 has_device && (buffer_id(address) != 0)};
    };

    ASSERT_EQ(UCS_OK,
              ucm_set_event_handler(UCM_EVENT_MEM_TYPE_FREE, 0, note, nullptr));
}

static void subscribe()
{
    use_device();
    has_device = true;
    subscribe_without_device();
}

static void expect_freed(CUdeviceptr address)
{
    EXPECT_EQ(address, freed.address);
    EXPECT_EQ(CHUNK, freed.size);
    EXPECT_TRUE(freed.was_alive);
    freed = {};
}

TEST(Hooks, FireBeforeEachKindOfFree)
{
    run_alone([] {
        /* Looked up first, as by a runtime that was loaded before UCX. */
        auto free_by_pointer = reinterpret_cast<decltype(&cuMemFree)>(
            entry_point("cuMemFree", 3020));

        subscribe();
        CUdeviceptr address = allocate(CHUNK);
        CU(free_by_pointer(address));
        expect_freed(address);

        address = map_chunk(create_chunk(CHUNK), CHUNK);
        CU(cuMemUnmap(address, CHUNK));
        expect_freed(address);

        address = pool_allocate(create_pool(), CHUNK);
        CU(cuMemFreeAsync(address, nullptr));
        expect_freed(address);
    });
}

/* The hook comes before the call, so the call need not succeed. */
TEST(Hooks, FireWithoutADevice)
{
    run_alone([] {
        subscribe_without_device();
        for (const std::string name : {"cuMemFree_v2", "cuMemFreeAsync",
                                       "cuMemUnmap", "cuMemFreeAsync_ptsz"}) {
            /* The second argument is a stream, a size or unused. */
            auto call = reinterpret_cast<CUresult (*)(CUdeviceptr, size_t)>(
                dlsym(RTLD_DEFAULT, name.c_str()));

            freed = {};
            EXPECT_CU(ERROR_NOT_INITIALIZED, call(CHUNK, 0));
            observe("UCM sees " + name, yes_no(freed.address == CHUNK));
            EXPECT_TRUE((freed.address == CHUNK) ||
                        (name.find("_ptsz") != std::string::npos));
        }
    });
}

/* UCX installs no header for this, which UCM's own hooks are made with. */
extern "C" ucs_status_t ucm_bistro_patch(void *function, void *hook,
                                         const char *symbol, void **original,
                                         void **restore_point);

using Unseen = CUresult (*)(uintptr_t, uintptr_t);

static Unseen passed_to;
static unsigned caught;

static void patch(const char *symbol)
{
    const Unseen hook = [](uintptr_t first, uintptr_t second) {
        caught++;
        return passed_to(first, second);
    };

    ASSERT_EQ(UCS_OK,
              ucm_bistro_patch(dlsym(RTLD_DEFAULT, symbol),
                               reinterpret_cast<void *>(hook), symbol,
                               reinterpret_cast<void **>(&passed_to), nullptr));
}

/* The driver may look at a null context before it looks at its own state. */
static bool is_refusal(CUresult result)
{
    return (result == CUDA_ERROR_NOT_INITIALIZED) ||
           (result == CUDA_ERROR_INVALID_VALUE);
}

TEST(Hooks, CanBeSetOnWhatUcmMissesWithoutADevice)
{
    const std::vector<const char *> symbols = {"cuCtxDestroy",
                                               "cuCtxDestroy_v2",
                                               "cuCtxDetach",
                                               "cuDevicePrimaryCtxRelease",
                                               "cuDevicePrimaryCtxRelease_v2",
                                               "cuDevicePrimaryCtxReset",
                                               "cuDevicePrimaryCtxReset_v2",
                                               "cuGreenCtxDestroy",
                                               "cuMemFreeAsync_ptsz"};

    for (const char *patched : symbols) {
        run_alone([&] {
            patch(patched);
            for (const char *symbol : symbols) {
                auto call =
                    reinterpret_cast<Unseen>(dlsym(RTLD_DEFAULT, symbol));

                caught = 0;
                EXPECT_TRUE(is_refusal(call(0, 0))) << symbol;
                EXPECT_EQ(symbol == patched, caught == 1)
                    << symbol << " with a hook on " << patched;
            }
        });
    }
}

/* The CUDA runtime finds its functions in this way. */
TEST(Hooks, CatchWhatWasLookedUpEarlierWithoutADevice)
{
    const std::vector<std::tuple<const char *, int, const char *>> calls = {
        {"cuCtxDestroy", 4000, "cuCtxDestroy_v2"},
        {"cuCtxDetach", 2000, "cuCtxDetach"},
        {"cuDevicePrimaryCtxRelease", 7000, "cuDevicePrimaryCtxRelease"},
        {"cuDevicePrimaryCtxRelease", 11000, "cuDevicePrimaryCtxRelease_v2"},
        {"cuDevicePrimaryCtxReset", 7000, "cuDevicePrimaryCtxReset"},
        {"cuDevicePrimaryCtxReset", 11000, "cuDevicePrimaryCtxReset_v2"},
        {"cuGreenCtxDestroy", 12040, "cuGreenCtxDestroy"},
        {"cuMemFreeAsync", 11020, "cuMemFreeAsync_ptsz"}};

    for (const auto &call : calls) {
        run_alone([&] {
            const auto [name, version, symbol] = call;
            void *function                     = nullptr;

            CU(cuGetProcAddress(name, &function, version,
                                CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
                                nullptr));
            ASSERT_NE(nullptr, function) << symbol;
            patch(symbol);
            EXPECT_TRUE(is_refusal(reinterpret_cast<Unseen>(function)(0, 0)))
                << symbol;
            EXPECT_EQ(1U, caught) << symbol;
        });
    }
}

TEST(Hooks, CatchTheSimulatedRuntimesReset)
{
    run_alone([] {
        sim();
        patch("cuDevicePrimaryCtxReset_v2");
        use_device();
        EXPECT_EQ(0, reinterpret_cast<int (*)()>(
                         dlsym(RTLD_DEFAULT, "cudaDeviceReset"))());
        EXPECT_EQ(1U, caught);
        EXPECT_FALSE(primary_is_active());
    });
}

TEST(Hooks, MissAFreeInThePerThreadStream)
{
    run_alone([] {
        auto free_async = reinterpret_cast<decltype(&cuMemFreeAsync)>(
            dlsym(RTLD_DEFAULT, "cuMemFreeAsync_ptsz"));

        subscribe();
        const CUdeviceptr address = pool_allocate(create_pool(), CHUNK);

        CU(free_async(address, nullptr));
        EXPECT_NE(address, freed.address);
    });
}

TEST(Hooks, MissAReset)
{
    run_alone([] {
        subscribe();
        const CUdeviceptr address = allocate(CHUNK);

        CU(cuDevicePrimaryCtxReset(0));
        EXPECT_NE(address, freed.address);
    });
}

TEST(Hooks, DoNotHideTheCallerFromTheSimulator)
{
    run_alone([] {
        sim().set("CALLER", "test_hooks");
        subscribe();
        sim().reset();
        CU(cuMemFree(allocate(CHUNK)));
        EXPECT_NE(0U, freed.address);
        EXPECT_EQ(1U, sim().calls("cuMemFree"));
        EXPECT_EQ(0U, sim().calls("cuMemGetAddressRange")) << "UCM's own call";
    });
}
