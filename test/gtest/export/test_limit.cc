/* SPDX-License-Identifier: BSD-3-Clause
 * The limit on a free's wait, and importers that reach it. */

#include "common/fixture.h"

#include <unistd.h>

using namespace cis_test;

namespace
{

/* Frees many buffers while `stall` keeps their importer from closing them. */
void expect_one_timeout(void (*stall)(Actor &, const Remote &),
                        void (*revive)(Actor &, const Remote &))
{
    constexpr int BUFFERS  = 100;
    constexpr double LIMIT = 0.2;
    Stage stage;

    stage.setting("REVOKE_TIMEOUT", std::to_string(LIMIT) + "s");
    stage.play([=](Actor &me, const Remote &importer) {
        /* The second round shows that the importer is waited for again. */
        for (uint64_t round = 1; round <= 2; ++round) {
            std::vector<Offer> offers;

            for (int i = 0; i < BUFFERS; ++i) {
                importer.read(offers.emplace_back(me.offer(Memory::PLAIN, 8)));
            }

            stall(me, importer);
            const double start = now();
            for (const Offer &offer : offers) {
                me.free(offer);
            }
            const double spent = now() - start;
            revive(me, importer);

            EXPECT_EQ(round, counter("revoke_timeouts"));
            EXPECT_GE(spent, LIMIT);
            EXPECT_LT(spent, BUFFERS * LIMIT / 2);
            importer.call([=](Actor &) {
                EXPECT_TRUE(reaches("closes", round * BUFFERS));
            });
        }
    });
}

} // namespace

TEST(FreeLimit, AStoppedImporterCostsItOnce)
{
    expect_one_timeout(
        [](Actor &me, const Remote &importer) { me.rank.stop(importer.id); },
        [](Actor &me, const Remote &importer) { me.rank.resume(importer.id); });
}

TEST(FreeLimit, AnImporterInALongKernelCostsItOnce)
{
    NEEDS_SIM();
    expect_one_timeout(
        [](Actor &, const Remote &importer) {
            importer.call([](Actor &) { sim().kernel_begin(); });
        },
        [](Actor &, const Remote &importer) {
            importer.call([](Actor &) { sim().kernel_end(); });
        });
}

/* It answers an invalidation at once, which proves nothing. */
TEST(FreeLimit, AStuckImporterIsNotExcusedByEasyAnswers)
{
    NEEDS_SIM();
    Stage stage;

    stage.setting("REVOKE_TIMEOUT", "500ms");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer first  = exporter.offer();
        const Offer unused = exporter.offer();
        const Offer second = exporter.offer();
        const Offer last   = exporter.offer();

        me.keep(first);
        me.keep(second);
        me.keep(unused);
        const uint64_t sent = counter("messages_sent");
        sim().block("cuIpcCloseMemHandle");
        exporter.free(first);
        exporter.invalidate(unused);
        EXPECT_TRUE(reaches("messages_sent", sent + 1));
        /* Its answer comes after the exporter has read ours. */
        me.keep(last);
        exporter.free(second);
        sim().unblock("cuIpcCloseMemHandle");
        EXPECT_EQ(1U, exporter.counter("revoke_timeouts"));
    });
}

/* More revocations than a socket holds must neither block nor get lost. */
TEST(FreeLimit, AStoppedImporterMissesNoneOfThousands)
{
    constexpr uint64_t BUFFERS = 2000;
    Stage stage;

    stage.setting("REVOKE_TIMEOUT", "50ms");
    stage.play([](Actor &me, const Remote &importer) {
        std::vector<Offer> offers;

        for (uint64_t i = 0; i < BUFFERS; ++i) {
            const Offer offer = offers.emplace_back(me.offer(Memory::PLAIN, 8));

            importer.start([=](Actor &it) { it.keep(offer); });
        }
        for (uint64_t i = 0; i < BUFFERS; ++i) {
            importer.finish();
        }

        const Offer survivor = me.offer();
        importer.call([=](Actor &it) { it.keep(survivor); });
        me.rank.stop(importer.id);
        for (const Offer &offer : offers) {
            me.free(offer);
        }
        me.rank.resume(importer.id);

        EXPECT_EQ(1U, counter("revoke_timeouts"));
        importer.call([](Actor &) { EXPECT_TRUE(reaches("closes", BUFFERS)); });
        importer.read(survivor);
        EXPECT_EQ(BUFFERS + 1, importer.counter("opens"));
    });
}

/* One pointer that outlives its memory must not end the guarantee for all the
 * other buffers of that importer. */
TEST(FreeLimit, AnImporterThatKeepsOnePointerIsStillWaitedFor)
{
    NEEDS_SIM();
    Stage stage;

    stage.setting("REVOKE_TIMEOUT", "1s");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer pinned = exporter.offer();
        const Offer first  = exporter.offer();
        const Offer second = exporter.offer();
        const Offer third  = exporter.offer();

        me.keep(pinned).ptr();
        EXPECT_TRUE(me.reads(first));
        EXPECT_TRUE(me.reads(second));
        exporter.free(pinned);
        exporter.free(first);
        EXPECT_TRUE(reaches("closes", 1));
        /* Its answer comes after the exporter has read ours. */
        EXPECT_TRUE(me.reads(third));

        sim().kernel_begin();
        exporter.free(second);
        sim().kernel_end();
        EXPECT_EQ(2U, exporter.counter("revoke_timeouts"));
    });
}

TEST(FreeLimit, OfOneThreadDoesNotEndAnothersWaitForAnotherImporter)
{
    NEEDS_SIM();
    const double limit = scaled(1);
    Stage stage;

    stage.setting("REVOKE_TIMEOUT", std::to_string(limit) + "s");
    stage.play([=](Actor &me, const Remote &stuck, const Remote &slow) {
        const Offer offers[] = {me.offer(), me.offer()};
        CUcontext context    = current_context();
        double spent[2];

        stuck.read(offers[0]);
        slow.read(offers[1]);
        stuck.call([](Actor &) { sim().kernel_begin(); });
        slow.call([](Actor &) { sim().kernel_begin(); });
        in_threads(2, [&](int thread) {
            const PushContext scope(context);

            usleep(useconds_t(thread * limit * 5e5));
            const double start = now();
            me.free(offers[thread]);
            spent[thread] = now() - start;
        });
        stuck.call([](Actor &) { sim().kernel_end(); });
        slow.call([](Actor &) { sim().kernel_end(); });
        EXPECT_EQ(2U, counter("revoke_timeouts"));
        EXPECT_GE(spent[1], limit);
    });
}
