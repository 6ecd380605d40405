/* SPDX-License-Identifier: BSD-3-Clause
 * The processes that applications really are: user contexts, bare threads,
 * several GPUs, and graph capture. */

#include "common/support.h"

using namespace cis_test;
using namespace cis_test::safety;

namespace
{

constexpr size_t SIZE = 64 * KiB;

/* The calling thread's contexts, from the top. */
std::vector<CUcontext> context_stack()
{
    std::vector<CUcontext> stack;
    CUcontext top = nullptr;

    while (current_context() != nullptr) {
        CHECK_CU(cuCtxPopCurrent(&top));
        stack.push_back(top);
    }

    for (auto next = stack.rbegin(); next != stack.rend(); ++next) {
        CHECK_CU(cuCtxPushCurrent(*next));
    }

    return stack;
}

/* Everything that the transport does, on the calling thread: both ranks export
 * `own`, read the other's into `local`, and close. */
void swap_contents(Rank &r, const Buffer &own, const Buffer &local)
{
    const std::vector<CUcontext> stack = context_stack();

    own.fill(r.id());
    {
        Uct uct(r);

        r.send(r.peer(), uct.md.share(own));
        EXPECT_EQ(stack, context_stack());

        const Route route;
        const Rkey rkey(r.recv<Key>(r.peer()));
        EXPECT_EQ(stack, context_stack());

        Completion done;
        EXPECT_FALSE(uct.iface.signalled(0));
        ASSERT_EQ(UCS_INPROGRESS, uct.ep.get(local, rkey, 0, &done));
        EXPECT_EQ(stack, context_stack());
        if (uct.iface.arm() == UCS_OK) {
            EXPECT_TRUE(uct.iface.signalled());
        }

        EXPECT_EQ(UCS_OK, done.wait(uct.iface));
        EXPECT_TRUE(route.carried(local.size()));
        r.barrier();
    }
    EXPECT_EQ(stack, context_stack());
    EXPECT_TRUE(local.holds(r.peer()));
}

using Runner = std::function<void(const std::function<void()> &)>;

void swap_every_kind(Context::Kind context_kind, const Runner &run)
{
    Job job;

    job.no_context();
    job.add(2, [&](Rank &r) {
        const Context context(0, context_kind);
        const Md opened_in_the_context; /* CUDA cannot list user contexts. */

        for (const Memory kind : SHAREABLE) {
            SCOPED_TRACE(kind);
            const Buffer own(SIZE, kind);
            const Buffer local(SIZE, kind);

            run([&] { swap_contents(r, own, local); });
        }

        if (on_sim()) {
            EXPECT_EQ(1U, sim().counter(CUDASIM_CONTEXTS_CREATED));
        }
    });
    job.run();
}

void on_a_bare_thread(const std::function<void()> &action)
{
    in_threads(1, [&](int) { action(); });
}

void swap_with_visible(const char *first, const char *second)
{
    Job job;

    job.sim("DEVICES", "3");
    for (const char *visible : {first, second}) {
        job.add([](Rank &r) {
               for (const Memory kind : SHAREABLE) {
                   swap_contents(r, Buffer(SIZE, kind), Buffer(SIZE));
               }
           })
            .env("CUDA_VISIBLE_DEVICES", visible);
    }
    job.run();
}

/* A capture in the default mode, which any thread's unsafe call would ruin. */
class Capture
{
public:
    Capture()
    {
        CHECK_CU(cuStreamCreate(&m_stream, CU_STREAM_DEFAULT));
        CHECK_CU(cuStreamBeginCapture(m_stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    }

    CUresult end()
    {
        CUgraph graph         = nullptr;
        const CUresult result = cuStreamEndCapture(m_stream, &graph);

        if (result == CUDA_SUCCESS) {
            CHECK_CU(cuGraphDestroy(graph));
        }

        CHECK_CU(cuStreamDestroy(m_stream));
        return result;
    }

private:
    CUstream m_stream = nullptr;
};

void work_during_a_capture(Context::Kind context_kind, Memory kind)
{
    Job job;

    job.no_context();
    job.add(2, [&](Rank &r) {
        const Context context(0, context_kind);
        Buffer own(SIZE, kind);
        const Buffer local(SIZE);
        CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
        Bytes model              = pattern(r.id(), SIZE);

        own.fill(r.id());
        local.fill(r.peer() + 2);
        Capture capture;
        {
            Uct uct(r);
            const Route route;

            r.send(r.peer(), uct.md.share(own));
            const Rkey rkey(r.recv<Key>(r.peer()));
            const Window window(uct.ep, local, rkey, 8);

            EXPECT_FALSE(uct.iface.signalled(0));
            EXPECT_NE(UCS_ERR_IO_ERROR, uct.iface.arm());
            window.wait(uct.iface);
            window.model(pattern(r.id() + 2, SIZE), model);
            EXPECT_TRUE(route.carried(8 * Window::PIECE));
            r.barrier();
        }

        CHECK_CU(cuThreadExchangeStreamCaptureMode(&mode));
        EXPECT_EQ(CU_STREAM_CAPTURE_MODE_GLOBAL, mode);
        EXPECT_EQ(CUDA_SUCCESS, capture.end());
        EXPECT_TRUE(own.equals(model));
    });
    job.run();
}

} // namespace

TEST(Environment, UserContext)
{
    swap_every_kind(Context::USER, [](const auto &action) { action(); });
}

TEST(Environment, BareThreadWithAPrimaryContextElsewhere)
{
    swap_every_kind(Context::PRIMARY, on_a_bare_thread);
}

TEST(Environment, BareThreadWithAUserContextElsewhere)
{
    swap_every_kind(Context::USER, on_a_bare_thread);
}

TEST(Environment, BareThreadUnpacksForAUserContextThatExportsNothing)
{
    Job job;

    add_client(job, [](Exporter &exporter) {
        const Context context(0, Context::USER);
        const Key key = exporter.share(SIZE, 1);
        const Buffer local(SIZE);
        const Link link(exporter.address);
        const Route route;

        on_a_bare_thread([&] {
            const Rkey rkey(key);

            EXPECT_EQ(UCS_OK, link.ep.get_sync(local, rkey));
            EXPECT_EQ(nullptr, current_context());
        });
        EXPECT_TRUE(local.holds(1));
        EXPECT_TRUE(route.carried(SIZE));
    }).no_context();
    job.run();
}

TEST(Environment, BuffersOfOtherContextsThanTheCurrentOne)
{
    run_ranks(2, [](Rank &r) {
        const Buffer in_primary(SIZE);
        const Context first(0, Context::USER);
        const Buffer in_first(SIZE);
        const Context second(0, Context::USER);

        swap_contents(r, in_primary, in_first);
        swap_contents(r, in_first, in_primary);
    });
}

/* The driver lets only one context per device open an exporter's handles. */
TEST(Environment, TwoContextsOnOneDeviceUseOneExporter)
{
    run_client([](Exporter &exporter) {
        const Key keys[] = {exporter.share(SIZE, 0), exporter.share(SIZE, 1)};
        const Link link(exporter.address);

        EXPECT_TRUE(link.reads(keys[0], 0));
        {
            const Context user(0, Context::USER);

            EXPECT_TRUE(link.reads(keys[0], 0));
            EXPECT_TRUE(link.reads(keys[1], 1));
        }
        EXPECT_TRUE(link.reads(keys[1], 1));
    });
}

TEST(Environment, OneKeyAndEndpointServeSeveralGpus)
{
    run_client([](Exporter &exporter) {
        const Buffer on_first(SIZE);
        const Context second(1);
        const Buffer on_second(SIZE);
        Link link(exporter.address);

        for (const Memory kind : SHAREABLE) {
            SCOPED_TRACE(kind);
            const Key key = exporter.share(SIZE, 1, kind, 1);
            const Route route;
            const Rkey rkey(key);

            on_first.fill(2);
            EXPECT_TRUE(posted(link.ep.put(on_first, rkey)));
            EXPECT_EQ(UCS_OK, uct_ep_fence(link.ep.handle, 0));
            EXPECT_TRUE(posted(link.ep.get(on_second, rkey)));
            EXPECT_EQ(UCS_OK, link.ep.flush());
            EXPECT_TRUE(on_second.holds(2));
            EXPECT_TRUE(route.carried(2 * SIZE));
            on_second.fill(3);
        }
    });
}

TEST(Environment, DisjointVisibleDevices)
{
    swap_with_visible("0", "2");
}

TEST(Environment, ReorderedVisibleDevices)
{
    swap_with_visible("2,1,0", "0,1");
}

TEST(Environment, TwoWorkersOnTwoGpusNeverOpenTheirOwnMemory)
{
    Job job;

    job.env("UCX_RNDV_THRESH", "0").env("UCX_RNDV_SCHEME", "get_zcopy");
    job.add([](Rank &r) {
        const Buffer buffer(MiB);
        Ucp ucp;
        const UcpEp ep(ucp, r, 1);

        buffer.fill(2);
        EXPECT_EQ(UCS_OK, ucp.wait(ep.tag_send(buffer.ptr(), MiB)));
        r.barrier(&ucp);
    });
    job.add([](Rank &r) {
        const Buffer source(MiB);
        Ucp first;
        const Context other_gpu(1);
        const Buffer target(MiB);
        Ucp second(&first);
        const UcpEp within(first, second.address());

        source.fill(1);
        ucs_status_ptr_t send = within.tag_send(source.ptr(), MiB);
        ucs_status_ptr_t recv = second.tag_recv(target.ptr(), MiB);
        wait_until(
            "the message",
            [&] {
                second.progress();
                return !UCS_PTR_IS_PTR(send) ||
                       (ucp_request_check_status(send) != UCS_INPROGRESS);
            },
            &first);
        EXPECT_EQ(UCS_OK, first.wait(send));
        EXPECT_EQ(UCS_OK, second.wait(recv));
        EXPECT_TRUE(target.holds(1));
        EXPECT_EQ(0U, counter("opens"));

        const UcpEp outward(second, r, 0);
        const Route route;
        EXPECT_EQ(UCS_OK, second.wait(second.tag_recv(target.ptr(), MiB)));
        EXPECT_TRUE(target.holds(2));
        EXPECT_TRUE(route.carried(MiB));
        r.barrier(&second);
    });
    job.run();
}

TEST(Environment, GraphCaptureWithPlainMemory)
{
    work_during_a_capture(Context::PRIMARY, Memory::PLAIN);
}

TEST(Environment, GraphCaptureInAUserContextWithVirtualMemory)
{
    work_during_a_capture(Context::USER, Memory::VMM_FD);
}

TEST(Environment, GraphCaptureWithPoolMemory)
{
    work_during_a_capture(Context::PRIMARY, Memory::POOL_FD);
}

TEST(Environment, GraphCaptureSurvivesARevocationByOurThread)
{
    run_client([](Exporter &exporter) {
        const Link link(exporter.address);

        for (const Memory kind : SHAREABLE) {
            const Key key = exporter.share(SIZE, 1, kind);

            EXPECT_TRUE(link.reads(key, 1));
            Capture capture;
            exporter.free(key);
            wait_until("the close", [] { return counter("mappings") == 0; });
            EXPECT_EQ(CUDA_SUCCESS, capture.end()) << kind;
        }
    });
}
