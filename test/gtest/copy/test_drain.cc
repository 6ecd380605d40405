/* SPDX-License-Identifier: BSD-3-Clause
 * Guarantee 5: close drains, and flush tells the truth. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

constexpr size_t PUTS = 16;
constexpr size_t SIZE = Window::span(PUTS);

/* Sixteen puts that cannot finish until the hold ends. */
struct Stalled : Importer {
    explicit Stalled(const Remote &exporter, Memory kind = Memory::PLAIN)
        : Importer(exporter, SIZE, kind), window(ep, local, rkey, PUTS)
    {
    }

    /* They have all run, whether or not anything has said so. */
    void expect_arrived()
    {
        EXPECT_FALSE(copies_pending());
        EXPECT_EQ(0U, window.failed());
        window.model(local_model, remote_model);
        verify();
        EXPECT_TRUE(route.carried(PUTS * Window::PIECE));
    }

    Hold hold;
    const Window window;
};

using Closer = std::function<void(Stalled &)>;

/* With the key released and no cache, only the copies keep the mapping. */
void expect_close_drains(const Closer &close)
{
    Stage stage;

    stage.setting("CACHE", "n").allow_log("cuda_safe: ");
    stage.play([&](const Remote &exporter) {
        for (const Memory kind : SHAREABLE) {
            SCOPED_TRACE(kind);
            Stalled stalled(exporter, kind);

            stalled.rkey.release();
            EXPECT_TRUE(copies_pending());
            stalled.hold.release_soon();
            close(stalled);
            stalled.expect_arrived();
        }
    });
}

void in_another_thread(const std::function<void()> &action)
{
    in_threads(1, [&](int) {
        action();
        EXPECT_EQ(nullptr, current_context());
    });
}

/* Rank 1 ends something of UCP's while its puts are held. */
void expect_ucp_drains(const std::function<void(Ucp &, UcpEp &)> &close)
{
    Job job;

    /* UCP itself warns about the requests that it is left with. */
    job.env("UCX_POSIX_ERROR_HANDLING", "y").allow_log("");
    job.env("LSAN_OPTIONS", "detect_leaks=0");
    job.run(2, [&](Rank &r) {
        const Buffer buffer(MiB);
        Ucp ucp;
        UcpEp ep(ucp, r, r.peer(), UCP_ERR_HANDLING_MODE_PEER);

        buffer.fill(r.id());
        EXPECT_EQ(UCS_OK, ep.flush());
        if (r.id() == 0) {
            const UcpMemory memory(ucp, buffer);

            r.send_bytes(1, memory.pack());
            r.await(1, &ucp);
            EXPECT_TRUE(buffer.holds(1));
            return;
        }

        UcpRkey rkey(ep, r.recv_bytes(0, &ucp));
        Hold hold;

        for (size_t offset = 0; offset < MiB; offset += MiB / PUTS) {
            ucs_status_ptr_t request =
                ep.put(buffer.ptr(offset), MiB / PUTS, rkey, offset);

            ASSERT_TRUE(UCS_PTR_IS_PTR(request));
            ucp_request_free(request);
        }

        rkey.destroy();
        EXPECT_TRUE(copies_pending());
        hold.release_soon();
        close(ucp, ep);
        EXPECT_FALSE(copies_pending());
        EXPECT_EQ(MiB, on_sim() ? sim().counter(CUDASIM_BYTES_IMPORTED)
                                : counter("put_bytes"));
        r.notify(0);
    });
}

} // namespace

TEST(Drain, EndpointClose)
{
    expect_close_drains([](Stalled &s) {
        s.ep.close();
        EXPECT_FALSE(copies_pending());
        s.window.wait(s.iface);
    });
}

TEST(Drain, InterfaceClose)
{
    expect_close_drains([](Stalled &s) { s.iface.close(); });
}

TEST(Drain, DomainClose)
{
    expect_close_drains([](Stalled &s) {
        s.ep.close();
        s.iface.close();
        s.md.close();
    });
}

TEST(Drain, EndpointCloseByAnotherThread)
{
    expect_close_drains(
        [](Stalled &s) { in_another_thread([&] { s.ep.close(); }); });
}

TEST(Drain, InterfaceCloseByAnotherThread)
{
    expect_close_drains(
        [](Stalled &s) { in_another_thread([&] { s.iface.close(); }); });
}

TEST(Drain, CancelThenClose)
{
    expect_close_drains([](Stalled &s) {
        Completion flushed;

        EXPECT_EQ(UCS_INPROGRESS,
                  uct_ep_flush(s.ep.handle, UCT_FLUSH_FLAG_CANCEL, &flushed));
        s.ep.close();
        EXPECT_FALSE(copies_pending());
        flushed.wait(s.iface);
        s.window.wait(s.iface);
        EXPECT_EQ(1, flushed.calls);
    });
}

TEST(Drain, UcpForcedClose)
{
    expect_ucp_drains([](Ucp &, UcpEp &ep) {
        EXPECT_NE(UCS_INPROGRESS, ep.close(UCP_EP_CLOSE_FLAG_FORCE));
    });
}

TEST(Drain, UcpWorkerDestroyedByAnotherThread)
{
    expect_ucp_drains(
        [](Ucp &ucp, UcpEp &) { in_another_thread([&] { ucp.close(); }); });
}

/* UCX pull request 11744. */
TEST(Drain, ClosingOneEndpointDisturbsNoOther)
{
    Stage().play(SIZE, [](Importer &i) {
        Ep other(i.iface, i.theirs.address);
        const void *pointer = i.keep(i.theirs).ptr();

        EXPECT_EQ(UCS_OK, other.get_sync({i.local, 0, 8}, i.rkey));
        i.model_get(0, 8, 0);
        Hold hold;
        const Window window(i.ep, i.local, i.rkey, PUTS);

        /* Nothing ends the hold, so this close must not wait for the puts. */
        other.close();
        i.iface.progress_a_while();
        EXPECT_EQ(0U, window.ended());

        hold.release();
        window.wait(i.iface);
        window.model(i.local_model, i.remote_model);
        EXPECT_TRUE(i.route.carried(8 + (PUTS * Window::PIECE)));
        i.ep.close();
        EXPECT_TRUE(same_bytes(i.remote_model, read_memory(pointer, SIZE)));
        EXPECT_EQ(0U, on_sim() ? sim().calls(CLOSE_CALLS) : counter("closes"));
    });
}

TEST(Drain, ClosingABusyEndpointLeavesTheOthersCopiesIntact)
{
    Stage().play(2 * SIZE, [](Importer &i) {
        Ep other(i.iface, i.theirs.address);
        Hold hold;
        const Window first(i.ep, i.local, i.rkey, PUTS);
        const Window second(other, i.local, i.rkey, PUTS, SIZE);

        hold.release_soon();
        i.ep.close();
        EXPECT_EQ(UCS_OK, other.flush());
        for (const Window *window : {&first, &second}) {
            window->wait(i.iface);
            window->model(i.local_model, i.remote_model);
        }
        EXPECT_TRUE(i.route.carried(2 * PUTS * Window::PIECE));
    });
}

TEST(Drain, FlushWithoutACompletion)
{
    NEEDS_SIM();
    Stage().play([](const Remote &exporter) {
        Stalled s(exporter);
        const auto flush = [&] {
            return uct_ep_flush(s.ep.handle, 0, nullptr);
        };

        for (size_t i = 0; i < PUTS; ++i) {
            s.iface.progress_a_while();
            ASSERT_EQ(UCS_INPROGRESS, flush());
            ASSERT_EQ(UCS_INPROGRESS,
                      uct_iface_flush(s.iface.handle, 0, nullptr));
            ASSERT_EQ(1U, sim().step(1));
        }

        wait_until("flush", [&] { return flush() == UCS_OK; }, &s.iface);
        EXPECT_EQ(PUTS, s.window.ended());
        EXPECT_EQ(UCS_OK, uct_iface_flush(s.iface.handle, 0, nullptr));
        s.expect_arrived();
    });
}

TEST(Drain, FlushWithACompletion)
{
    NEEDS_SIM();
    Stage().play([](const Remote &exporter) {
        Stalled s(exporter);
        Completion flushed;

        flushed.then = [&] { EXPECT_EQ(PUTS, s.window.ended()); };
        ASSERT_EQ(UCS_INPROGRESS, uct_ep_flush(s.ep.handle, 0, &flushed));
        for (size_t i = 0; i < PUTS; ++i) {
            s.iface.progress_a_while();
            ASSERT_EQ(0, flushed.calls);
            ASSERT_EQ(1U, sim().step(1));
        }

        EXPECT_EQ(UCS_OK, flushed.wait(s.iface));
        s.iface.progress_a_while();
        EXPECT_EQ(1, flushed.calls);
        s.expect_arrived();
    });
}

TEST(Drain, EndpointClosedInsideACompletion)
{
    Stage().play([](const Remote &exporter) {
        Stalled s(exporter);
        Completion flushed;
        std::optional<Window> more;

        flushed.then = [&] {
            more.emplace(s.ep, s.local, s.rkey, PUTS);
            s.rkey.release();
            s.ep.close();
            EXPECT_FALSE(copies_pending());
        };
        ASSERT_EQ(UCS_INPROGRESS, uct_ep_flush(s.ep.handle, 0, &flushed));
        s.hold.release();
        EXPECT_EQ(UCS_OK, flushed.wait(s.iface));
        more->wait(s.iface);
        EXPECT_EQ(0U, more->failed());
    });
}

TEST(Drain, ATimeoutLeavesTheMappingAndSaysSo)
{
    NEEDS_SIM();
    SKIP_ON_STOCK();
    Stage stage;

    stage.setting("DRAIN_TIMEOUT", "20ms").setting("REVOKE_TIMEOUT", "20ms");
    stage.env("LSAN_OPTIONS", "detect_leaks=0").allow_leftovers();
    stage.play([](const Remote &exporter) {
        Stalled s(exporter);
        LogCapture log;

        s.rkey.release();
        s.ep.close();
        s.iface.close();
        s.md.close();
        EXPECT_EQ(1U, log.take("DRAIN_TIMEOUT").size());
        EXPECT_EQ(1U, log.take("16 operation").size());
        EXPECT_EQ(1U, sim().counter(CUDASIM_IPC_MAPPINGS));

        s.hold.release();
        wait_until("the copies", [] { return !copies_pending(); });
        EXPECT_EQ(0U, sim().counter(CUDASIM_STALE_COPIES));
    });
}
