/* SPDX-License-Identifier: BSD-3-Clause
 * Guarantee 5: close drains, and flush tells the truth. */

#include "common/support.h"

using namespace cis_test;
using namespace cis_test::safety;

namespace
{

constexpr size_t PUTS = 16;
constexpr size_t SIZE = Window::span(PUTS);

/* Sixteen puts that cannot finish until the hold ends. */
struct Stalled : Link {
    explicit Stalled(Exporter &exporter, Memory kind = Memory::PLAIN)
        : Link(exporter.address), exporter(exporter),
          key(exporter.share(SIZE, 1, kind)), local(SIZE), rkey(key)
    {
        local.fill(2);
        window.emplace(ep, local, rkey, PUTS);
    }

    /* They have all run, whether or not anything has said so. */
    void expect_arrived()
    {
        Bytes model = pattern(1, SIZE);

        EXPECT_EQ(0U, pending_copies());
        EXPECT_EQ(0U, window->failed());
        window->model(local.read(), model);
        EXPECT_TRUE(same_bytes(model, exporter.read(key)));
        EXPECT_EQ(PUTS * Window::PIECE,
                  sim().counter(CUDASIM_BYTES_IMPORTED) - m_imported);
    }

    void progress_a_while()
    {
        for (int i = 0; i < 100; ++i) {
            iface.progress();
        }
    }

    Exporter &exporter;
    const Key key;
    const Buffer local;
    Rkey rkey;
    std::optional<Window> window;
    Hold hold;

private:
    const uint64_t m_imported = sim().counter(CUDASIM_BYTES_IMPORTED);
};

using Closer = std::function<void(Stalled &)>;

/* With the key released and no cache, only the copies keep the mapping. */
void expect_close_drains(const Closer &close)
{
    Job job;

    job.setting("CACHE", "n").allow_log("cuda_safe: ");
    add_client(job, [&](Exporter &exporter) {
        for (const Memory kind : SHAREABLE) {
            SCOPED_TRACE(kind);
            Stalled stalled(exporter, kind);

            stalled.rkey.release();
            {
                const LateRelease release(stalled.hold);

                close(stalled);
                EXPECT_EQ(0U, pending_copies());
            }
            stalled.expect_arrived();
        }
    });
    job.run();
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
    job.add(2, [&](Rank &r) {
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
        EXPECT_NE(0U, pending_copies());
        {
            const LateRelease release(hold);

            close(ucp, ep);
            EXPECT_EQ(0U, pending_copies());
        }
        EXPECT_EQ(MiB, sim().counter(CUDASIM_BYTES_IMPORTED));
        r.notify(0);
    });
    job.run();
}

} // namespace

TEST(Drain, EndpointClose)
{
    expect_close_drains([](Stalled &s) {
        s.ep.close();
        EXPECT_EQ(0U, pending_copies());
        s.window->wait(s.iface);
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
        EXPECT_EQ(0U, pending_copies());
        flushed.wait(s.iface);
        s.window->wait(s.iface);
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

TEST(Drain, ClosingOneEndpointDisturbsNoOther)
{
    run_client([](Exporter &exporter) {
        Stalled stalled(exporter);
        Ep other(stalled.iface, exporter.address);
        Rkey other_key(stalled.key);
        const void *pointer = other_key.ptr(Window::PIECE);

        /* Nothing ends the hold, so this close must not wait for the puts. */
        other.close();
        stalled.progress_a_while();
        EXPECT_EQ(0U, stalled.window->ended());
        EXPECT_EQ(0U, sim().calls("cuIpcCloseMemHandle"));

        stalled.hold.release();
        stalled.window->wait(stalled.iface);
        stalled.expect_arrived();
        stalled.ep.close();
        EXPECT_TRUE(same_bytes(pattern(1, Window::PIECE, Window::PIECE),
                               read_memory(pointer, Window::PIECE)));
    });
}

TEST(Drain, ClosingABusyEndpointLeavesTheOthersCopiesIntact)
{
    run_client([](Exporter &exporter) {
        const Key key = exporter.share(2 * SIZE, 1);
        const Buffer local(2 * SIZE);
        Bytes model = pattern(1, 2 * SIZE);
        Link link(exporter.address);
        Ep other(link.iface, exporter.address);
        const Rkey rkey(key);
        const Route route;

        local.fill(2);
        Hold hold;
        const Window first(link.ep, local, rkey, PUTS);
        const Window second(other, local, rkey, PUTS, SIZE);
        const LateRelease release(hold);

        link.ep.close();
        EXPECT_EQ(UCS_OK, other.flush());
        for (const Window *window : {&first, &second}) {
            window->wait(link.iface);
            window->model(local.read(), model);
        }
        EXPECT_TRUE(same_bytes(model, exporter.read(key)));
        EXPECT_TRUE(route.carried(2 * PUTS * Window::PIECE));
    });
}

TEST(Drain, FlushWithoutACompletion)
{
    run_client([](Exporter &exporter) {
        Stalled s(exporter);
        const auto flush = [&] {
            return uct_ep_flush(s.ep.handle, 0, nullptr);
        };

        for (size_t i = 0; i < PUTS; ++i) {
            s.progress_a_while();
            ASSERT_EQ(UCS_INPROGRESS, flush());
            ASSERT_EQ(UCS_INPROGRESS,
                      uct_iface_flush(s.iface.handle, 0, nullptr));
            ASSERT_EQ(1U, sim().step(1));
        }

        wait_until("flush", [&] { return flush() == UCS_OK; }, &s.iface);
        EXPECT_EQ(PUTS, s.window->ended());
        EXPECT_EQ(UCS_OK, uct_iface_flush(s.iface.handle, 0, nullptr));
        s.expect_arrived();
    });
}

TEST(Drain, FlushWithACompletion)
{
    run_client([](Exporter &exporter) {
        Stalled s(exporter);
        Completion flushed;

        flushed.then = [&] { EXPECT_EQ(PUTS, s.window->ended()); };
        ASSERT_EQ(UCS_INPROGRESS, uct_ep_flush(s.ep.handle, 0, &flushed));
        for (size_t i = 0; i < PUTS; ++i) {
            s.progress_a_while();
            ASSERT_EQ(0, flushed.calls);
            ASSERT_EQ(1U, sim().step(1));
        }

        EXPECT_EQ(UCS_OK, flushed.wait(s.iface));
        s.progress_a_while();
        EXPECT_EQ(1, flushed.calls);
        s.expect_arrived();
    });
}

TEST(Drain, EndpointClosedInsideACompletion)
{
    run_client([](Exporter &exporter) {
        Stalled s(exporter);
        Completion flushed;
        std::optional<Window> more;

        flushed.then = [&] {
            more.emplace(s.ep, s.local, s.rkey, PUTS);
            s.rkey.release();
            s.ep.close();
            EXPECT_EQ(0U, pending_copies());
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
    Job job;

    SKIP_ON_STOCK();
    job.setting("DRAIN_TIMEOUT", "20ms").setting("REVOKE_TIMEOUT", "20ms");
    job.env("LSAN_OPTIONS", "detect_leaks=0").allow_leftovers();
    add_client(job, [](Exporter &exporter) {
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
        wait_until("the copies", [] { return pending_copies() == 0; });
        EXPECT_EQ(0U, sim().counter(CUDASIM_STALE_COPIES));
    });
    job.run();
}
