/* SPDX-License-Identifier: BSD-3-Clause
 * The event descriptor: no wake-up is lost, and none is invented. */

#include "common/fixture.h"

#include <random>

using namespace cis_test;

namespace
{

/* What an event loop does before it sleeps. */
void progress_until_armed(Iface &iface)
{
    wait_until("the interface to arm", [&] {
        while (iface.progress() != 0) {
        }

        const ucs_status_t status = iface.arm();
        EXPECT_TRUE((status == UCS_OK) || (status == UCS_ERR_BUSY))
            << ucs_status_string(status);
        return status == UCS_OK;
    });
}

void sleep_until_done(Iface &iface, const Completion &done)
{
    for (progress_until_armed(iface); done.calls == 0;
         progress_until_armed(iface)) {
        if (!iface.signalled()) {
            throw Error("a wake-up was lost");
        }
    }

    EXPECT_EQ(UCS_OK, done.status);
}

} // namespace

TEST(Wakeup, AnIdleInterfaceArmsAndStaysQuiet)
{
    Job().run(1, [](Rank &) {
        const Md md;
        const Iface iface(md);

        EXPECT_FALSE(iface.signalled(0));
        EXPECT_EQ(UCS_OK, iface.arm());
        EXPECT_FALSE(iface.signalled(0.01));
    });
}

TEST(Wakeup, ComesWhenTheCopyEndsAndIsThenCleared)
{
    Stage().play(MiB, [](Importer &i) {
        Completion done;
        Hold hold;

        EXPECT_FALSE(i.iface.signalled(0));
        i.get(0, MiB, 0, &done);
        progress_until_armed(i.iface);
        EXPECT_FALSE(i.iface.signalled(0.01));

        hold.release();
        ASSERT_TRUE(i.iface.signalled());
        sleep_until_done(i.iface, done);
        EXPECT_FALSE(i.iface.signalled(0.01));
        EXPECT_TRUE(i.route.carried(MiB));
    });
}

TEST(Wakeup, IsNotLostWhenTheCopyEndsBeforeArming)
{
    NEEDS_SIM();
    Stage().play(MiB, [](Importer &i) {
        Completion done;
        Hold hold;

        EXPECT_FALSE(i.iface.signalled(0));
        i.put(0, MiB, 0, &done);
        EXPECT_EQ(1U, sim().step(1));
        EXPECT_TRUE((i.iface.arm() == UCS_ERR_BUSY) || i.iface.signalled());
        sleep_until_done(i.iface, done);
        EXPECT_TRUE(i.route.carried(MiB));
    });
}

TEST(Wakeup, ComesAgainForWorkBehindAPendingCallback)
{
    NEEDS_SIM();
    Stage().play(MiB, [](Importer &i) {
        Completion first;
        Completion second;
        Hold hold;

        EXPECT_FALSE(i.iface.signalled(0));
        i.put(0, 100, 0, &first);
        progress_until_armed(i.iface);
        i.put(200, 100, 200, &second);
        progress_until_armed(i.iface);

        EXPECT_EQ(1U, sim().step(1));
        ASSERT_TRUE(i.iface.signalled());
        sleep_until_done(i.iface, first);
        EXPECT_EQ(0, second.calls);

        hold.release();
        ASSERT_TRUE(i.iface.signalled());
        sleep_until_done(i.iface, second);
        EXPECT_TRUE(i.route.carried(200));
    });
}

TEST(Wakeup, ArmingOftenLeavesOneCallback)
{
    NEEDS_SIM();
    Stage().play(MiB, [](Importer &i) {
        Completion done(100);
        Hold hold;

        EXPECT_FALSE(i.iface.signalled(0));
        for (size_t n = 0; n < 1000; ++n) {
            if (n % 10 == 0) {
                i.put(n * 100, 100, n * 100, &done);
            }
            progress_until_armed(i.iface);
        }

        EXPECT_EQ(1U, sim().counter(CUDASIM_PENDING_CALLBACKS));
        hold.release();
        sleep_until_done(i.iface, done);
        EXPECT_TRUE(i.route.carried(100 * 100));
    });
}

TEST(Wakeup, NoneIsLostInARaceWithTheDriversThread)
{
    Stage().play(MiB, [](Importer &i) {
        std::mt19937_64 random(test_seed());
        size_t moved = 0;

        EXPECT_FALSE(i.iface.signalled(0));
        for (int round = 0; round < 500; ++round) {
            const int count = 1 + int(random() % 4);
            Completion done(count);

            for (int n = 0; n < count; ++n) {
                const size_t length = 1 + (random() % (100 * KiB));

                i.put(random() % (512 * KiB), length, n * 128 * KiB, &done);
                moved += length;
            }
            sleep_until_done(i.iface, done);
        }

        EXPECT_TRUE(i.route.carried(moved));
    });
}
