/* SPDX-License-Identifier: BSD-3-Clause
 * Who closes a revoked mapping, and where our threads must not go. */

#include "common/fixture.h"

#include <fstream>
#include <thread>

using namespace cis_test;

namespace
{

/* CLOSE, and whether a close that waits blocks the other threads. */
class CloseMode : public testing::TestWithParam<std::tuple<std::string, bool>>
{
};
INSTANTIATE_TEST_SUITE_P(, CloseMode,
                         testing::Combine(testing::Values("background",
                                                          "progress", "lazy"),
                                          testing::Bool()),
                         [](const auto &info) {
                             return std::get<0>(info.param) +
                                    (std::get<1>(info.param) ? "_blocking"
                                                             : "");
                         });

const std::string &mode()
{
    return std::get<0>(CloseMode::GetParam());
}

Stage &with_mode(Stage &stage)
{
    stage.setting("CLOSE", mode());
    stage.sim("CLOSE_BLOCKS", std::get<1>(CloseMode::GetParam()) ? "1" : "0");
    stage.rank(1).setting("SHORT_TIMEOUT", "10ms");
    return stage;
}

bool closes_soon(Pollable *worker = nullptr)
{
    return eventually([] { return counter("closes") > 0; }, worker, 0.2);
}

/* A rank that is exiting can no longer send or receive. */
void await_file(const std::string &path)
{
    wait_until(path, [&] { return !read_file(path).empty(); });
}

} // namespace

TEST_P(CloseMode, TheChosenOneCloses)
{
    Stage stage;

    with_mode(stage).play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer();
        const Rkey rkey(offer.key);
        const Buffer local(UNIT);

        EXPECT_TRUE(me.reads(offer, rkey));
        owner.free(offer);
        EXPECT_TRUE(reaches("revocations", 1));
        EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(offer).get(local, rkey));
        if (mode() == "background") {
            EXPECT_TRUE(reaches("closes", 1));
        } else {
            EXPECT_FALSE(closes_soon());
            EXPECT_EQ(mode() == "progress", closes_soon(&me.iface));
        }

        const Offer successor = owner.offer();
        ASSERT_EQ(offer.key.address, successor.key.address);
        EXPECT_TRUE(me.reads(successor));
        EXPECT_EQ(1U, counter("closes"));
    });
}

/* The kernel ends when the transfer has, unless a close has got in its way. */
TEST_P(CloseMode, ATransferBesideAKernel)
{
    Stage stage;

    with_mode(stage).play([](Actor &me, const Remote &owner) {
        const bool blocks = std::get<1>(GetParam());
        const bool stalls =
            (mode() == "progress") || (blocks && (mode() != "lazy"));
        const Offer freed = owner.offer(), offer = owner.offer();
        const Rkey rkey(offer.key);
        const Buffer local(UNIT);
        std::atomic<bool> arrived = false;

        EXPECT_TRUE(me.reads(freed));
        sim().kernel_begin();
        owner.free(freed);
        EXPECT_TRUE(reaches("revocations", 1));
        if (mode() == "background") {
            wait_until("the close",
                       [] { return sim().waiting(CLOSE_CALLS) == 1; });
        }

        std::thread kernel([&] {
            EXPECT_EQ(!stalls, eventually([&] { return bool(arrived); },
                                          nullptr, stalls ? 0.2 : WAIT_LIMIT));
            sim().kernel_end();
        });
        EXPECT_EQ(UCS_OK, me.ep(offer).get_sync(local, rkey));
        arrived = true;
        kernel.join();
        EXPECT_TRUE(local.holds(offer.seed));
        EXPECT_EQ(2 * UNIT, counter("get_bytes"));
    });
}

TEST_P(CloseMode, EveryKindSurvivesManyFrees)
{
    Stage stage(Memory::POOL_FD);

    with_mode(stage).play([](Actor &me, const Remote &owner) {
        for (int round = 0; round < 10; ++round) {
            for (const Memory kind : SHAREABLE) {
                const Offer offer = owner.offer(kind);

                EXPECT_TRUE(me.reads(offer));
                owner.free(offer);
            }
        }

        me.close();
        EXPECT_TRUE(imports_nothing());
    });
}

/* Nothing would keep the context from ending under them. */
TEST(OurThreads, StayOutOfAContextWithoutHooks)
{
    NEEDS_SIM();
    for (const Memory kind : SHAREABLE) {
        Stage stage(kind);

        stage.rank(1).setting("SHORT_TIMEOUT", "10ms");
        stage.rank(0)
            .env("UCX_MEM_EVENTS", "n")
            .setting("CLOSE", "progress")
            .allow_log("hooks off");
        stage.play([=](Actor &me, const Remote &owner) {
            const Offer offer = owner.offer(kind);
            Context user(0, Context::USER);
            Buffer local(UNIT);
            const Rkey rkey(offer.key);
            Completion done;

            ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).put(local, rkey, 0, &done));
            const uint64_t pushes = sim().calls("cuCtxPushCurrent");
            owner.free(offer);
            EXPECT_TRUE(reaches("revocations", 1));
            EXPECT_FALSE(closes_soon());
            done.wait(me.iface);
            EXPECT_TRUE(
                eventually([] { return counter("closes") == 1; }, &me.iface));
            EXPECT_EQ(pushes, sim().calls("cuCtxPushCurrent"));
        });
    }
}

TEST(OurThreads, HoldAPrimaryContextAgainstItsLastRelease)
{
    NEEDS_SIM();
    Stage stage;

    stage.sim("DEVICES", "2");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer();
        Context primary(1);

        Rkey(offer.key).release();
        sim().block("cuCtxPushCurrent");
        owner.start([=](Actor &it) { it.free(offer); });
        wait_until("the reaper",
                   [] { return sim().waiting("cuCtxPushCurrent") == 1; });
        primary.close();
        EXPECT_EQ(2U, sim().counter(CUDASIM_CONTEXTS));
        sim().unblock("cuCtxPushCurrent");
        owner.finish();
        EXPECT_EQ(1U, sim().counter(CUDASIM_CONTEXTS));
    });
}

/* This handler is older than ours, so it runs when the driver's would. */
TEST(OurThreads, LeaveTheDriverAloneOnceExitHasBegun)
{
    NEEDS_SIM();
    Stage stage;

    stage.setting("SHORT_TIMEOUT", "200ms").setting("CHECK_INTERVAL", "1ms");
    stage.rank(1).env("UCX_MODULES", "cudaipcsafe"); /* It looks for frees. */
    static const std::string dir = stage.dir();
    stage.play([](Actor &me, const Remote &leaver) {
        const Offer mine = me.offer();

        leaver.call([](Actor &) {
            ASSERT_EQ(0, atexit([] {
                          const uint64_t calls = sim().calls("*");

                          std::ofstream(dir + "/exiting") << 1;
                          await_file(dir + "/done");
                          std::ofstream(dir + "/calls")
                              << (sim().calls("*") - calls);
                      }));
        });
        const Offer read_before = leaver.offer(), read_after = leaver.offer();
        leaver.read(mine);
        EXPECT_TRUE(me.reads(read_before));

        leaver.start([](Actor &it) { it.rank.exit(); });
        await_file(dir + "/exiting");
        me.free(mine);
        EXPECT_TRUE(me.reads(read_after));
        std::ofstream(dir + "/done") << 1;
        await_file(dir + "/calls");
        EXPECT_EQ("0", read_file(dir + "/calls"));
    });
}

TEST(OurThreads, ACloseBehindAKernelDoesNotHoldUpExit)
{
    NEEDS_SIM();
    Stage stage;

    stage.unset_env("UCX_CUDA_IPC_SAFE_SHORT_TIMEOUT");
    stage.play([](Actor &me, const Remote &leaver) {
        const Offer offer = me.offer();

        leaver.read(offer);
        leaver.call([](Actor &) { sim().kernel_begin(); });
        me.free(offer);
        leaver.start([](Actor &it) {
            wait_until("the close",
                       [] { return sim().waiting(CLOSE_CALLS) == 1; });
            it.rank.exit();
        });
        me.rank.await_exit(leaver.id);
        EXPECT_EQ(0U, sim().device_used(0));
    });
}

/* The reaper makes no more closes by then. */
TEST(OurThreads, LeaveTheirClosesToACleanupAtExit)
{
    NEEDS_SIM();
    Stage stage;

    stage.unset_env("UCX_CUDA_IPC_SAFE_SHORT_TIMEOUT");
    stage.play([](Actor &me, const Remote &leaver) {
        const Offer first = me.offer(), second = me.offer();

        leaver.call([](Actor &it) {
            static Actor *actor = &it;

            ASSERT_EQ(0, atexit([] {
                          sim().kernel_end();
                          actor->close();
                          if (sim().counter(CUDASIM_IPC_MAPPINGS) != 0) {
                              abort();
                          }
                      }));
        });
        leaver.read(first);
        leaver.read(second);
        leaver.call([](Actor &) { sim().kernel_begin(); });
        me.free(first);
        me.free(second);
        leaver.start([](Actor &it) {
            EXPECT_TRUE(reaches("revocations", 2));
            it.rank.exit();
        });
        me.rank.await_exit(leaver.id);
    });
}

TEST(LastEndpoint, MappingsCloseOnceItAndTheKeysAreGone)
{
    for (const char *closer : {"background", "progress", "lazy"}) {
        Stage stage(Memory::POOL_FD);

        stage.setting("CLOSE", closer);
        stage.play([](Actor &me, const Remote &owner, const Remote &other) {
            const Offer held = owner.offer();
            Ep first(me.iface, held.address), last(me.iface, held.address);
            Rkey rkey(held.key);

            EXPECT_TRUE(me.reads(other.offer()));
            for (const Memory kind : SHAREABLE) {
                Rkey(owner.offer(kind).key).release();
            }

            first.close();
            EXPECT_EQ(5U, counter("mappings"));
            last.close();
            EXPECT_EQ(2U, counter("mappings"));
            rkey.release();
            EXPECT_EQ(1U, counter("mappings"));

            /* A new endpoint brings the cache back. */
            EXPECT_TRUE(me.reads(held));
            EXPECT_EQ(2U, counter("mappings"));
        });
    }
}
