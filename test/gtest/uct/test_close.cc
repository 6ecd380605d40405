/* SPDX-License-Identifier: BSD-3-Clause
 * Guarantee 4: close always succeeds, and says once what was left behind. */

#include "common/fixture.h"

#include <algorithm>

using namespace cis_test;

namespace
{

constexpr size_t PUTS = 8;
constexpr size_t SIZE = Window::span(PUTS);

/* A key, a registration and unfinished puts, all live. */
struct Busy : Actor {
    Busy(Rank &rank, const Offer &theirs, const Buffer &local)
        : Actor(rank), mine(share(local)), ep(Actor::ep(theirs)),
          rkey(theirs.key), window(ep, local, rkey, PUTS)
    {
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
                dereg(mine);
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

    const Offer mine;
    Ep &ep;
    Rkey rkey;
    Window window;
};

FOR_NODE_KINDS(CloseOrder);

} // namespace

TEST_P(CloseOrder, IsFree)
{
    const Memory kind = GetParam();

    Stage().play([&](const Remote &exporter) {
        const Offer offer = exporter.offer(kind, SIZE);
        const Buffer local(SIZE, kind);
        const Footprint before;
        Bytes model       = pattern(offer.seed, SIZE);
        std::string order = "deikr";
        uint64_t seed     = 2;

        do {
            SCOPED_TRACE(order);
            LogCapture log;

            local.fill(seed++);
            {
                Busy busy(exporter.rank, offer, local);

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
            ASSERT_TRUE(same_bytes(model, exporter.contents(offer)));
        } while (std::next_permutation(order.begin(), order.end()));
    });
}

TEST(Close, SaysOnceWhatWasLeft)
{
    Stage().play([](const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::PLAIN, SIZE);
        const Buffer local(SIZE);
        LogCapture log;
        Busy busy(exporter.rank, offer, local);
        const Rkey more[] = {Rkey(offer.key), Rkey(offer.key)};

        busy.share(local);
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
    Stage().play([](const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::PLAIN, SIZE);
        const Buffer local(SIZE);
        LogCapture log;
        Busy busy(exporter.rank, offer, local);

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
    Stage().play([](const Remote &exporter) {
        std::optional<Md> md(std::in_place);
        Rkey rkey(exporter.offer().key);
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
    Stage stage;

    stage.setting("REVOKE_TIMEOUT", "50ms").allow_log("cuda_safe: ");
    stage.run(2, [](Rank &r) {
        const Buffer buffer(SIZE);
        const Footprint before;
        {
            Actor me(r);

            me.keep(me.trade(me.share(buffer)));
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
}
