/* SPDX-License-Identifier: BSD-3-Clause
 * Behaviour that nothing documents. These tests observe, and fail only if they
 * cannot get as far as looking. */

#include "kinds.h"

#include <chrono>
#include <sched.h>
#include <sys/mount.h>

using namespace contract;

/* `what` is a call that may wait for the kernel. */
static void observe_beside_a_kernel(const std::string &what,
                                    const std::function<void()> &call)
{
    const CUdeviceptr buffer = allocate(64);
    CUfunction kernel        = load_kernel("copy");
    CUstream stream          = create_stream();
    CUevent event            = record_event(stream);
    Pieces pieces({{buffer, buffer + 8, 8}});
    const std::vector<const char *> others = {"launch", "copy", "event query",
                                              "pointer query"};
    const std::vector<std::function<void()>> calls = {
        call, [&] { pieces.launch(kernel, stream); },
        [&] { CU(cuMemcpyAsync(buffer, buffer + 8, 8, stream)); },
        [&] { CU(cuEventQuery(event)); }, [&] { buffer_id(buffer); }};

    /* A first use may load code, which waits for kernels too. */
    calls[1]();
    calls[2]();
    CU(cuCtxSynchronize());

    const std::vector<bool> blocked = blocked_beside_kernel(calls);
    observe(what + " waits for an unrelated kernel", yes_no(blocked[0]));
    for (size_t i = 0; i < others.size(); i++) {
        observe(what + " then blocks another thread's " + others[i],
                yes_no(blocked[i + 1]));
    }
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
    GetParam().as_importer([](CUdeviceptr address) {
        observe_beside_a_kernel(GetParam().name + std::string(", close"),
                                [&] { CU(GetParam().close(address)); });
    });
}

TEST_P(Unknown, CloseDuringACaptureInGlobalMode)
{
    GetParam().as_importer([](CUdeviceptr address) {
        CUstream stream = create_stream();

        CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        note("close during a capture", text(GetParam().close(address)));
        note("the capture survives that", yes_no(end_capture(stream)));
    });
}

TEST_P(Unknown, CloseDuringAnotherThreadsCapture)
{
    GetParam().as_importer([](CUdeviceptr address) {
        CUstream stream = create_stream();

        CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        on_bare_thread([&] {
            CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

            use_device();
            CU(cuThreadExchangeStreamCaptureMode(&mode));
            note("close in a relaxed thread", text(GetParam().close(address)));
        });
        note("another thread's capture survives that",
             yes_no(end_capture(stream)));
    });
}

TEST_P(Unknown, CloseAfterAFault)
{
    GetParam().as_importer([](CUdeviceptr address) {
        CUstream stream = create_stream();

        cause_fault(stream);
        EXPECT_NE(CUDA_SUCCESS, cuStreamSynchronize(stream));
        note("close after a fault", text(GetParam().close(address)));
    });
}

TEST_P(Unknown, ImporterResets)
{
    GetParam().as_importer([](CUdeviceptr address) {
        CU(cuDevicePrimaryCtxReset(0));
        use_device();
        note("read (was seed 1) after the importer resets",
             buffer_id(address) ? contents(address, CHUNK) : "not mapped");
    });
}

INSTANTIATE_TEST_SUITE_P(Memory, Unknown, testing::Values(PLAIN, VMM, POOL),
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
             observe_detail("open just after the exporter's exit",
                            text(try_open(kept)));
         }});
}

TEST(UnknownPool, PointerImportedTwice)
{
    run({[](const Peer &peer) {
             use_device();
             POOL.share(peer);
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

/* UCM does not see this free, so the importer is not told. */
TEST(UnknownPool, PointerFreedUnseenAndReused)
{
    run({[](const Peer &peer) {
             auto free_async = reinterpret_cast<decltype(&cuMemFreeAsync)>(
                 dlsym(RTLD_DEFAULT, "cuMemFreeAsync_ptsz"));

             use_device();
             const CUdeviceptr old = POOL.share(peer);
             auto *pool            = reinterpret_cast<CUmemoryPool>(
                 attribute(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, old));

             peer.meet();
             CU(free_async(old, nullptr));
             CU(cuCtxSynchronize());
             const CUdeviceptr fresh = pool_allocate(pool, LARGE);
             fill(fresh, CHUNK, 2);
             observe("a pool reuses an imported address", yes_no(fresh == old));
             peer.send(pool_export(fresh));
             peer.wait_for_exit();
         },
         [](const Peer &peer) {
             use_device();
             CUmemoryPool pool = receive_pool(peer);
             const CUdeviceptr old =
                 pool_import(pool, peer.receive<CUmemPoolPtrExportData>());
             CUdeviceptr fresh = 0;

             peer.meet();
             auto data = peer.receive<CUmemPoolPtrExportData>();
             const CUresult status =
                 cuMemPoolImportPointer(&fresh, pool, &data);
             observe("import of the new pointer beside the old", text(status));
             if (status == CUDA_SUCCESS) {
                 observe("it gives the old address", yes_no(fresh == old));
                 observe("it reads (seed 2)", contents(fresh, CHUNK));
                 observe("free of the old pointer", text(cuMemFree(old)));
                 observe("the new one outlives that",
                         yes_no(buffer_id(fresh) != 0));
             }
         }});
}

TEST(UnknownPool, DestroyedWithLiveAllocations)
{
    const auto destroy_pool_of = [](const char *side, CUdeviceptr address) {
        const uint64_t pool =
            attribute(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, address);

        observe(side + std::string(" destroys the pool"),
                text(cuMemPoolDestroy(reinterpret_cast<CUmemoryPool>(pool))));
        observe(side + std::string(" then reads (seed 1)"),
                buffer_id(address) ? contents(address, CHUNK) : "not mapped");
    };

    run({[&](const Peer &peer) {
             use_device();
             const CUdeviceptr address = POOL.share(peer);
             CUmemPoolPtrExportData data;

             peer.meet();
             destroy_pool_of("the exporter", address);
             observe("export from a destroyed pool",
                     text(cuMemPoolExportPointer(&data, address)));
             peer.meet();
             peer.wait_for_exit();
         },
         [&](const Peer &peer) {
             use_device();
             const CUdeviceptr address = POOL.import(peer);

             peer.meet();
             peer.meet();
             destroy_pool_of("the importer", address);
             observe("free of the imported pointer", text(cuMemFree(address)));
         }});
}

TEST(UnknownVmm, SetAccessBesideAKernel)
{
    run_alone([] {
        use_device();
        const CUdeviceptr base = reserve(CHUNK);

        CU(cuMemMap(base, CHUNK, 0, create_chunk(CHUNK), 0));
        observe_beside_a_kernel("setting access",
                                [&] { allow_access(base, CHUNK); });
    });
}

TEST(UnknownKernel, LoadBesideAKernel)
{
    run_alone([] {
        use_device();
        observe_beside_a_kernel("loading a module",
                                [] { load_kernel("fault"); });
    });
}

TEST(UnknownContext, IdAfterAReset)
{
    run_alone([] {
        CUcontext ctx = use_device();
        unsigned long long id;

        CU(cuDevicePrimaryCtxReset(0));
        observe("cuCtxGetId(NULL) after a reset",
                text(cuCtxGetId(nullptr, &id)));
        observe("cuCtxGetId(primary) after a reset",
                text(cuCtxGetId(ctx, &id)));
        observe("asking revives the context", yes_no(primary_is_active()));
    });
}

TEST(UnknownContext, GreenContext)
{
    run_alone([] {
        CUcontext primary = use_device(), ctx;
        CUgreenCtx green  = use_green_context();

        CU(cuCtxGetCurrent(&ctx));
        const CUdeviceptr address = allocate(CHUNK);
        const uint64_t owner = attribute(CU_POINTER_ATTRIBUTE_CONTEXT, address);

        observe("a green context has the primary's id",
                yes_no(context_id() == context_id(primary)));
        observe("its memory belongs to",
                (owner == uintptr_t(primary)) ? "the primary"
                : (owner == uintptr_t(ctx))   ? "itself"
                                              : "another");
        CU(cuCtxSetCurrent(primary));
        CU(CALL_OR_SKIP(cuGreenCtxDestroy, 12040)(green));
        observe("its memory outlives it", yes_no(buffer_id(address) != 0));
    });
}

/* A /proc of its own, as in a container, if that is permitted. */
static void mount_own_proc()
{
    if ((getpid() == 1) && (unshare(CLONE_NEWNS) == 0) &&
        (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0)) {
        mount("proc", "/proc", "proc", 0, nullptr);
    }
}

static void open_here(const CUipcMemHandle &handle, const std::string &where)
{
    CUdeviceptr address;

    mount_own_proc();
    if (cuInit(0) != CUDA_SUCCESS) {
        skip("the driver does not start there");
    }

    use_device();
    const CUresult status = try_open(handle, &address);
    observe("open and read (seed 1) from " + where,
            status ? text(status) : contents(address, CHUNK));
    pass_and_leave();
}

/* `move` runs in the importer, before it starts the driver. */
static void open_from_elsewhere(const std::string &where,
                                const std::function<bool()> &move)
{
    run({serve_allocation, [&](const Peer &peer) {
             const auto handle = peer.receive<CUipcMemHandle>();

             if (!move()) {
                 skip("not permitted here");
             }

             /* Only a child is in a new PID namespace. */
             EXPECT_EQ("", in_child([&] { open_here(handle, where); }));
             pass_and_leave();
         }});
}

static bool enter_new(int space)
{
    return (unshare(space) == 0) || (unshare(space | CLONE_NEWUSER) == 0);
}

TEST(UnknownPlace, OtherPidNamespace)
{
    open_from_elsewhere("another PID namespace",
                        [] { return enter_new(CLONE_NEWPID); });
}

/* Each is process 1 of a namespace, as the first processes of two pods are. */
TEST(UnknownPlace, EqualPidNumbers)
{
    const auto as_process_one = [](const std::function<void()> &body) {
        if (!enter_new(CLONE_NEWPID)) {
            skip("not permitted here");
        }

        EXPECT_EQ("", in_child(body));
        pass_and_leave();
    };

    run({[&](const Peer &peer) {
             as_process_one([&] {
                 mount_own_proc();
                 serve_allocation(peer);
                 pass_and_leave();
             });
         },
         [&](const Peer &peer) {
             as_process_one([&] {
                 open_here(peer.receive<CUipcMemHandle>(),
                           "a namespace in which the PID is the exporter's");
             });
         }});
}

TEST(UnknownPlace, OtherNetworkNamespace)
{
    open_from_elsewhere("another network namespace",
                        [] { return enter_new(CLONE_NEWNET); });
}

TEST(UnknownPlace, OtherIpcNamespace)
{
    open_from_elsewhere("another IPC namespace",
                        [] { return enter_new(CLONE_NEWIPC); });
}

TEST(UnknownPlace, OtherUser)
{
    open_from_elsewhere("another user", become_another_user);
}
