/* SPDX-License-Identifier: BSD-3-Clause
 * The processes that applications really are: user contexts, bare threads,
 * several GPUs, and graph capture. */

#include "common/fixture.h"

using namespace cis_test;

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
        Actor me(r);
        const Offer theirs = me.trade(me.share(own));

        EXPECT_EQ(stack, context_stack());
        const Route route;
        const Rkey rkey(theirs.key);
        EXPECT_EQ(stack, context_stack());

        Completion done;
        EXPECT_FALSE(me.iface.signalled(0));
        ASSERT_EQ(UCS_INPROGRESS, me.ep(theirs).get(local, rkey, 0, &done));
        EXPECT_EQ(stack, context_stack());
        if (me.iface.arm() == UCS_OK) {
            EXPECT_TRUE(me.iface.signalled());
        }

        EXPECT_EQ(UCS_OK, done.wait(me.iface));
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
    job.run(2, [&](Rank &r) {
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
    job.run(2, [&](Rank &r) {
        const Context context(0, context_kind);
        Buffer own(SIZE, kind);
        const Buffer local(SIZE);
        CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
        Bytes model              = pattern(r.id(), SIZE);

        own.fill(r.id());
        local.fill(r.peer() + 2);
        Capture capture;
        {
            Actor me(r);
            const Route route;
            const Offer theirs = me.trade(me.share(own));
            const Window window(me.ep(theirs), local, me.keep(theirs), 8);

            EXPECT_FALSE(me.iface.signalled(0));
            EXPECT_NE(UCS_ERR_IO_ERROR, me.iface.arm());
            window.wait(me.iface);
            window.model(pattern(r.id() + 2, SIZE), model);
            EXPECT_TRUE(route.carried(8 * Window::PIECE));
            r.barrier();
        }

        CHECK_CU(cuThreadExchangeStreamCaptureMode(&mode));
        EXPECT_EQ(CU_STREAM_CAPTURE_MODE_GLOBAL, mode);
        EXPECT_EQ(CUDA_SUCCESS, capture.end());
        EXPECT_TRUE(own.equals(model));
    });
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
    Stage stage;

    stage.rank(0).no_context();
    stage.play([](const Remote &exporter) {
        const Context context(0, Context::USER);
        const Offer offer = exporter.offer(Memory::PLAIN, SIZE);
        const Buffer local(SIZE);
        Actor me(exporter.rank);
        const Ep &ep = me.ep(offer);
        const Route route;

        on_a_bare_thread([&] {
            EXPECT_EQ(UCS_OK, ep.get_sync(local, Rkey(offer.key)));
            EXPECT_EQ(nullptr, current_context());
        });
        EXPECT_TRUE(local.holds(offer.seed));
        EXPECT_TRUE(route.carried(SIZE));
    });
}

TEST(Environment, BuffersOfOtherContextsThanTheCurrentOne)
{
    Job().run(2, [](Rank &r) {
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
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer first  = exporter.offer(Memory::PLAIN, SIZE);
        const Offer second = exporter.offer(Memory::PLAIN, SIZE);

        EXPECT_TRUE(me.reads(first));
        {
            const Context user(0, Context::USER);

            EXPECT_TRUE(me.reads(first));
            EXPECT_TRUE(me.reads(second));
        }
        EXPECT_TRUE(me.reads(second));
    });
}

TEST(Environment, OneKeyAndEndpointServeSeveralGpus)
{
    Stage().play([](const Remote &exporter) {
        const Buffer on_first(SIZE);
        const Context second(1);
        const Buffer on_second(SIZE);
        Actor me(exporter.rank);

        for (const Memory kind : SHAREABLE) {
            SCOPED_TRACE(kind);
            const Offer offer = exporter.offer_on(1, kind, SIZE);
            const Ep &ep      = me.ep(offer);
            const Route route;
            const Rkey rkey(offer.key);

            on_first.fill(2);
            EXPECT_TRUE(posted(ep.put(on_first, rkey)));
            EXPECT_EQ(UCS_OK, uct_ep_fence(ep.handle, 0));
            EXPECT_TRUE(posted(ep.get(on_second, rkey)));
            EXPECT_EQ(UCS_OK, ep.flush());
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
    Stage().play([](Actor &me, const Remote &exporter) {
        for (const Memory kind : SHAREABLE) {
            const Offer offer = exporter.offer(kind, SIZE);

            EXPECT_TRUE(me.reads(offer));
            Capture capture;
            exporter.free(offer);
            wait_until("the close", [] { return counter("mappings") == 0; });
            EXPECT_EQ(CUDA_SUCCESS, capture.end()) << kind;
        }
    });
}
