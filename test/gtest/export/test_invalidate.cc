/* SPDX-License-Identifier: BSD-3-Clause
 * Nothing starts under a key that has been taken back, and what was running
 * does not report success once the owner has gone on without it. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

constexpr size_t PIECE = 4 * KiB;

/* How an owner can take a key back. */
enum class Ending {
    INVALIDATE,
    FREE,
    DEATH
};

class Gathered : public testing::TestWithParam<Ending>
{
};
INSTANTIATE_TEST_SUITE_P(, Gathered,
                         testing::Values(Ending::INVALIDATE, Ending::FREE,
                                         Ending::DEATH),
                         [](const auto &info) {
                             return std::to_string(int(info.param));
                         });

void wait_for_the_driver()
{
    wait_until("the copies",
               [] { return sim().counter(CUDASIM_PENDING_COPIES) == 0; });
}

Stage &impatient(Stage &stage)
{
    stage.setting("REVOKE_TIMEOUT", "100ms").env("UCX_LOG_LEVEL", "diag");
    return stage;
}

} // namespace

/* The importer makes no progress, and the owner's limit is far away. Two owners
 * share the endpoint, so that the batch also has a copy that must go on. */
TEST_P(Gathered, CopiesDoNotStartAndTheirNeighboursDo)
{
    NEEDS_SIM();
    Stage().without_timer().play([](Actor &me, const Remote &owner,
                                    const Remote &other) {
        const Offer lost = owner.offer(), kept = other.offer();
        const Rkey lost_key(lost.key), kept_key(kept.key);
        const Buffer local(UNIT);
        const Ep &ep = me.ep(kept);
        Completion first, put, get, neighbour;

        local.fill(1);
        ASSERT_TRUE(posted(ep.get({local, 0, PIECE}, kept_key, 0, &first)));
        ASSERT_TRUE(posted(ep.put({local, PIECE, PIECE}, lost_key, 0, &put)));
        ASSERT_TRUE(
            posted(ep.get({local, 2 * PIECE, PIECE}, lost_key, 0, &get)));
        ASSERT_TRUE(posted(
            ep.get({local, 3 * PIECE, PIECE}, kept_key, PIECE, &neighbour)));

        if (GetParam() == Ending::INVALIDATE) {
            owner.invalidate(lost);
        } else if (GetParam() == Ending::FREE) {
            owner.free(lost);
        } else {
            me.rank.kill(owner.id);
            EXPECT_TRUE(reaches("peers", 1));
        }

        EXPECT_EQ(UCS_OK, first.wait(me.iface));
        for (const Completion *dropped : {&put, &get}) {
            EXPECT_EQ((GetParam() == Ending::DEATH) ? UCS_ERR_CONNECTION_RESET
                                                    : UCS_ERR_UNREACHABLE,
                      dropped->wait(me.iface));
        }
        EXPECT_EQ(UCS_OK, neighbour.wait(me.iface));
        EXPECT_TRUE(local.holds(1, PIECE, 2 * PIECE, PIECE));
        EXPECT_TRUE(local.holds(kept.seed, 3 * PIECE, PIECE, PIECE));
        EXPECT_EQ(2 * PIECE, sim().counter(CUDASIM_BYTES_IMPORTED));
        if (GetParam() != Ending::DEATH) {
            EXPECT_EQ(0U, owner.counter("revoke_timeouts"));
        }
    });
}

/* When it is continued, its progress races with the thread that reads the
 * invalidation. */
TEST(Invalidation, HoldsForAnImporterThatWasStoppedThroughout)
{
    NEEDS_SIM();
    Stage stage;

    stage.without_timer().setting("REVOKE_TIMEOUT", "10ms");
    stage.play([](Actor &me, const Remote &importer) {
        for (int round = 0; round < 20; ++round) {
            const Offer offer = me.offer(), other = me.offer();

            importer.start([=](Actor &it) {
                const Rkey rkey(offer.key), other_key(other.key);
                const Buffer local(UNIT);
                Completion first, late;

                it.ep(offer).put({local, 0, PIECE}, other_key, 0, &first);
                it.ep(offer).put({local, 0, PIECE}, rkey, 0, &late);
                it.rank.stop(it.rank.id());
                EXPECT_EQ(UCS_ERR_UNREACHABLE, late.wait(it.iface));
                EXPECT_EQ(UCS_OK, first.wait(it.iface));
            });
            me.rank.await_stop(importer.id);
            me.invalidate(offer);
            me.rank.resume(importer.id);
            importer.finish();
            EXPECT_TRUE(me.buffer(offer).holds(offer.seed));
        }
    });
}

/* After its chunk was replaced, each unpack of the key asks the owner. So there
 * is a question on its way when the invalidation begins. */
TEST(Invalidation, ReachesAnImporterBeforeAnyRefusalOfItsKey)
{
    NEEDS_SIM();
    Stage(Memory::VMM_FD)
        .without_timer()
        .play([](Actor &me, const Remote &importer) {
            for (int round = 0; (round < 10) && !HasFailure(); ++round) {
                const Offer offer = me.offer(Memory::VMM_FD),
                            other = me.offer();

                me.buffer(offer).unmap_chunk(0);
                me.buffer(offer).map_chunk(0);
                me.buffer(offer).fill(offer.seed);
                importer.start([=](Actor &it) {
                    const Rkey rkey(offer.key), other_key(other.key);
                    const Buffer local(UNIT);
                    Completion first, late;

                    it.ep(offer).put({local, 0, PIECE}, other_key, 0, &first);
                    it.ep(offer).put({local, 0, PIECE}, rkey, 0, &late);
                    it.rank.notify(0);
                    while (Rkey(offer.key, std::nothrow).status == UCS_OK) {
                    }
                    EXPECT_EQ(UCS_ERR_UNREACHABLE, late.wait(it.iface));
                    EXPECT_EQ(UCS_OK, first.wait(it.iface));
                });
                me.rank.await(importer.id);
                me.invalidate(offer);
                importer.finish();
                EXPECT_TRUE(me.buffer(offer).holds(offer.seed));
                me.free(offer);
                me.free(other);
            }
        });
}

TEST(Invalidation, WaitsForAnImporterThatAFreeGaveUpOn)
{
    NEEDS_SIM();
    Stage stage;

    stage.setting("SHORT_TIMEOUT", std::to_string(scaled(3)) + "s");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer freed = owner.offer(), offer = owner.offer();
        const Rkey rkey(offer.key);
        const Buffer local(UNIT);
        Completion done;

        EXPECT_TRUE(me.reads(freed));
        local.fill(1);
        sim().kernel_begin();
        owner.free(freed);

        Hold hold;
        const uint64_t received = counter("messages_received");
        ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).put(local, rkey, 0, &done));
        owner.start([=](Actor &it) {
            it.invalidate(offer);
            EXPECT_TRUE(it.buffer(offer).holds(1));
            it.buffer(offer).fill(2);
        });
        wait_until("the invalidation",
                   [&] { return counter("messages_received") > received; });
        EXPECT_FALSE(
            eventually([&] { return owner.finished(); }, nullptr, 0.2));

        hold.release();
        owner.finish(); /* Without our progress, and beside our kernel. */
        sim().kernel_end();
        EXPECT_EQ(UCS_OK, done.wait(me.iface));
        EXPECT_TRUE(same_bytes(pattern(2, UNIT), owner.contents(offer)));
    });
}

TEST(Invalidation, PastItsLimitIsLoggedAndFailsTheRunningCopies)
{
    Stage stage;

    impatient(stage).play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer();
        const Rkey rkey(offer.key);
        const Buffer local(UNIT);
        Completion put, get;
        Hold hold;

        ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).put(local, rkey, 0, &put));
        ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).get(local, rkey, 0, &get));
        owner.invalidate(offer);
        hold.release();
        EXPECT_EQ(UCS_ERR_UNREACHABLE, put.wait(me.iface));
        EXPECT_EQ(UCS_ERR_UNREACHABLE, get.wait(me.iface));
        EXPECT_EQ(1U, owner.counter("revoke_timeouts"));
    });
    EXPECT_PRED2(contains, stage.output(1), "did not confirm an invalidation");
}

TEST(LateCopy, AGetThatAFreeDidNotWaitForFails)
{
    NEEDS_SIM();
    Stage stage;

    stage.setting("SHORT_TIMEOUT", "10ms");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer();
        const Rkey rkey(offer.key);
        const Buffer local(UNIT);
        Completion get;
        Hold hold;

        ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).get(local, rkey, 0, &get));
        owner.free(offer);
        hold.release();
        EXPECT_EQ(UCS_ERR_UNREACHABLE, get.wait(me.iface));
    });
}

TEST(LateCopy, APutThatIsSeenRunningAfterTheFreeFails)
{
    NEEDS_SIM();
    Stage stage;

    stage.setting("SHORT_TIMEOUT", "10ms");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer();
        const Rkey rkey(offer.key);
        const Buffer local(UNIT);
        Completion put;
        Hold hold;

        ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).put(local, rkey, 0, &put));
        owner.free(offer);

        /* The worker looks again and again while the pin is held. */
        const uint64_t queries = sim().calls("cuEventQuery");
        wait_until("two more looks", [=] {
            return sim().calls("cuEventQuery") >= (queries + 3);
        });
        hold.release();
        EXPECT_EQ(UCS_ERR_UNREACHABLE, put.wait(me.iface));
    });
}

TEST(LateCopy, OneThatHasEndedHoldsUpNoFree)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer();
        const Rkey rkey(offer.key);
        const Buffer local(UNIT);
        Completion get;

        ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).get(local, rkey, 0, &get));
        wait_for_the_driver();
        owner.free(offer);
        EXPECT_TRUE(imports_nothing());
        EXPECT_EQ(0, get.calls);
        EXPECT_EQ(UCS_OK, get.wait(me.iface));
        EXPECT_TRUE(local.holds(offer.seed));
    });
}

/* With CLOSE=progress, nobody looks at the copy before the owner is gone. */
TEST(LateCopy, APutSucceedsIfItsOwnerSawItAndLeft)
{
    NEEDS_SIM();
    for (const char *mode : {"background", "progress"}) {
        for (const std::string way : {"cleanup", "exit", "kill"}) {
            const bool cleans_up = way == "cleanup", dies = way == "kill";
            Stage stage;

            stage.setting("CLOSE", mode).setting("SHORT_TIMEOUT", "200ms");
            stage.play([=](Actor &me, const Remote &owner) {
                const Offer offer = owner.offer();
                const Rkey rkey(offer.key);
                const Buffer local(UNIT);
                Completion put;

                local.fill(1);
                ASSERT_EQ(UCS_INPROGRESS,
                          me.ep(offer).put(local, rkey, 0, &put));
                wait_for_the_driver();
                owner.start([=](Actor &it) {
                    EXPECT_TRUE(it.buffer(offer).holds(1));
                    if (cleans_up) {
                        it.close();
                        EXPECT_EQ(0U, counter("revoke_timeouts"));
                    }
                    if (dies) {
                        it.rank.kill(it.rank.id());
                    }
                    it.rank.exit();
                });
                me.rank.await_exit(owner.id);
                EXPECT_TRUE(reaches("peers", 0));
                EXPECT_EQ(UCS_OK, put.wait(me.iface));
            });
        }
    }
}

TEST(Invalidation, SparesTheKeysOfRegistrationsThatEndedBefore)
{
    Stage().play([](Actor &me, const Remote &importer) {
        const Offer earlier = me.offer();

        me.dereg(earlier);
        me.invalidate(me.offer());
        importer.read(earlier);
    });
}
