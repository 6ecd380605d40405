/* SPDX-License-Identifier: BSD-3-Clause
 * Guarantee 4: close always succeeds, and says once what was left behind. */

#include "common/support.h"

#include <algorithm>

using namespace cis_test;
using namespace cis_test::safety;

namespace
{

constexpr size_t PUTS = 8;
constexpr size_t SIZE = Window::span(PUTS);

/* A key, a registration and unfinished puts, all live. */
struct Busy : Link {
    Busy(const UctAddress &remote, const Key &key, const Buffer &local)
        : Link(remote), memh(md.reg(local)), rkey(key),
          window(ep, local, rkey, PUTS)
    {
        md.pack(memh, local.ptr(), local.size());
    }

    /* key, registration, endpoint, interface or domain */
    void close(char what)
    {
        switch (what) {
        case 'k':
            rkey.release();
            break;
        case 'r':
            if (md.handle != nullptr) {
                md.dereg(memh);
            }
            break;
        case 'e':
            ep.close();
            break;
        case 'i':
            iface.close();
            break;
        default:
            md.close();
        }
    }

    uct_mem_h memh;
    Rkey rkey;
    Window window;
};

void close_in_every_order(Memory kind)
{
    run_client([&](Exporter &exporter) {
        const Key key = exporter.share(SIZE, 1, kind);
        const Buffer local(SIZE, kind);
        const Footprint before;
        Bytes model       = pattern(1, SIZE);
        std::string order = "deikr";
        uint64_t seed     = 2;

        do {
            SCOPED_TRACE(order);
            LogCapture log;

            local.fill(seed++);
            {
                Busy busy(exporter.address, key, local);

                for (const char what : order) {
                    busy.close(what);

                    const std::vector<LogCapture::Line> lines = log.take();
                    EXPECT_GE(contains("id", {what}) ? 1U : 0U, lines.size());
                    for (const LogCapture::Line &line : lines) {
                        EXPECT_EQ(UCS_LOG_LEVEL_WARN, line.level) << line.text;
                    }
                }
                busy.window.model(local.read(), model);
            }
            ASSERT_TRUE(before.restored());
            ASSERT_TRUE(same_bytes(model, exporter.read(key)));
        } while (std::next_permutation(order.begin(), order.end()));
    });
}

} // namespace

TEST(Close, InEveryOrderWithPlainMemory)
{
    close_in_every_order(Memory::PLAIN);
}

TEST(Close, InEveryOrderWithVirtualMemory)
{
    close_in_every_order(Memory::VMM_FD);
}

TEST(Close, InEveryOrderWithPoolMemory)
{
    close_in_every_order(Memory::POOL_FD);
}

TEST(Close, SaysOnceWhatWasLeft)
{
    run_client([](Exporter &exporter) {
        const Key key = exporter.share(SIZE, 1);
        const Buffer local(SIZE);
        LogCapture log;
        Busy busy(exporter.address, key, local);
        const Rkey more[] = {Rkey(key), Rkey(key)};

        busy.md.share(local);
        busy.close('i');
        std::vector<LogCapture::Line> lines = log.take();
        ASSERT_EQ(1U, lines.size());
        EXPECT_PRED2(contains, lines[0].text, "1 endpoint");
        EXPECT_PRED2(contains, lines[0].text, "8 operation");

        /* UCP's requests are gone by now. */
        EXPECT_EQ(0U, busy.window.ended());

        busy.close('d');
        lines = log.take();
        ASSERT_EQ(1U, lines.size());
        EXPECT_PRED2(contains, lines[0].text, "2 registration");
        EXPECT_PRED2(contains, lines[0].text, "3 key");
    });
}

TEST(Close, SaysNothingWhenNothingWasLeft)
{
    run_client([](Exporter &exporter) {
        const Key key = exporter.share(SIZE, 1);
        const Buffer local(SIZE);
        LogCapture log;
        Busy busy(exporter.address, key, local);

        busy.window.wait(busy.iface);
        EXPECT_EQ(1U, counter("mappings"));
        for (const char what : std::string("kreid")) {
            busy.close(what);
        }
        EXPECT_TRUE(log.take().empty());
        EXPECT_EQ(0U, counter("mappings"));
    });
}

TEST(Close, AForgottenKeyStaysVisibleInTheCounters)
{
    run_client([](Exporter &exporter) {
        std::optional<Md> md(std::in_place);
        Rkey rkey(exporter.share(SIZE, 1));
        LogCapture log;

        md.reset();
        EXPECT_EQ(1U, log.take("1 key").size());
        EXPECT_EQ(1U, counter("keys"));
        rkey.release();
        EXPECT_EQ(0U, counter("keys"));
    });
}

TEST(Close, WhileThePeerIsStopped)
{
    Job job;

    job.setting("REVOKE_TIMEOUT", "50ms").allow_log("cuda_safe: ");
    job.add(2, [](Rank &r) {
        const Buffer buffer(SIZE);
        const Footprint before;
        {
            Uct uct(r);

            r.send(r.peer(), uct.md.share(buffer));
            const Rkey rkey(r.recv<Key>(r.peer()));

            r.barrier();
            if (r.id() == 0) {
                r.stop(1);
            } else {
                r.await(0);
            }
        }
        EXPECT_TRUE(before.restored());
        if (r.id() == 0) {
            r.resume(1);
            r.notify(1);
        }
    });
    job.run();
}
