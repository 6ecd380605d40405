/* SPDX-License-Identifier: BSD-3-Clause
 * An operation waits for a slow owner, and its caller does not. All of these
 * run with the limits that users have. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

FOR_KINDS(SlowOwner, Memory::VMM_FD, Memory::POOL_FD);

/* Progresses for a while, in which it must not end. */
testing::AssertionResult stays_pending(const Completion &done, Iface &iface)
{
    return testing::AssertionResult(
               !eventually([&] { return done.calls > 0; }, &iface, 0.1))
           << "it ended: " << ucs_status_string(done.status);
}

} // namespace

TEST_P(SlowOwner, ItsKeysAreAcceptedAndTheirOperationsKeepTheirOrder)
{
    Stage(GetParam())
        .with_default_waits()
        .play([](Actor &me, const Remote &owner) {
            const Offer offer = owner.offer(GetParam());
            const Buffer source(UNIT), echo(UNIT);
            const Ep &ep = me.ep(offer);
            Completion put, get, flush, iface_flush;
            const Route route;

            source.fill(1);
            me.rank.stop(owner.id);
            Rkey rkey(offer.key);

            ASSERT_EQ(UCS_INPROGRESS, ep.put(source, rkey, 0, &put));
            ASSERT_EQ(UCS_OK, uct_ep_fence(ep.handle, 0));
            ASSERT_EQ(UCS_INPROGRESS, ep.get(echo, rkey, 0, &get));
            ASSERT_EQ(UCS_INPROGRESS, uct_ep_flush(ep.handle, 0, &flush));
            ASSERT_EQ(UCS_INPROGRESS,
                      uct_iface_flush(me.iface.handle, 0, &iface_flush));
            EXPECT_EQ(UCS_INPROGRESS, uct_ep_flush(ep.handle, 0, nullptr));
            flush.then = [&] { EXPECT_EQ(2, put.calls + get.calls); };
            rkey.release();
            EXPECT_TRUE(stays_pending(flush, me.iface));

            me.rank.resume(owner.id);
            for (const Completion *done : {&flush, &iface_flush, &put, &get}) {
                EXPECT_EQ(UCS_OK, done->wait(me.iface));
            }
            EXPECT_TRUE(route.carried(2 * UNIT));
            EXPECT_TRUE(echo.holds(1));
            EXPECT_TRUE(same_bytes(pattern(1, UNIT), owner.contents(offer)));
        });
}

TEST_P(SlowOwner, ItsAnswerWakesASleepingWorker)
{
    Stage(GetParam())
        .with_default_waits()
        .play([](Actor &me, const Remote &owner) {
            const Offer offer = owner.offer(GetParam());
            const Buffer local(UNIT);
            const Route route;
            Completion done;

            me.rank.stop(owner.id);
            const Rkey rkey(offer.key);

            ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).get(local, rkey, 0, &done));
            wait_until(
                "an arm", [&] { return me.iface.arm() == UCS_OK; }, &me.iface);
            EXPECT_FALSE(me.iface.signalled(0.05));
            me.rank.resume(owner.id);
            EXPECT_TRUE(me.iface.signalled());
            EXPECT_EQ(UCS_OK, done.wait(me.iface));
            EXPECT_TRUE(route.carried(UNIT));
            EXPECT_TRUE(local.holds(offer.seed));
        });
}

TEST_P(SlowOwner, ItsDeathOrAForcedCloseEndsWhatWaits)
{
    for (const bool dies : {true, false}) {
        Stage(GetParam())
            .with_default_waits()
            .play([=](Actor &me, const Remote &owner) {
                const Offer offer = owner.offer(GetParam());
                const Buffer local(UNIT);
                Ep ep(me.iface, offer.address);
                Completion first, second;

                local.fill(1);
                me.rank.stop(owner.id);
                const Rkey rkey(offer.key);

                ASSERT_EQ(UCS_INPROGRESS, ep.get(local, rkey, 0, &first));
                ASSERT_EQ(UCS_INPROGRESS, ep.get(local, rkey, 0, &second));
                if (dies) {
                    me.rank.kill(owner.id);
                } else {
                    uct_ep_flush(ep.handle, UCT_FLUSH_FLAG_CANCEL, nullptr);
                    ep.close();
                    me.rank.resume(owner.id);
                }
                for (const Completion *done : {&first, &second}) {
                    EXPECT_EQ(dies ? UCS_ERR_CONNECTION_RESET
                                   : UCS_ERR_CANCELED,
                              done->wait(me.iface));
                    EXPECT_EQ(1, done->calls);
                }
                EXPECT_TRUE(local.holds(1));
            });
    }
}

TEST(SlowOwners, HoldUpOtherPeersOnlyBehindAFence)
{
    Stage().with_default_waits().play(
        [](Actor &me, const Remote &slow, const Remote &prompt) {
            const Offer source = slow.offer(Memory::VMM_FD);
            const Offer target = prompt.offer();
            const Rkey target_key(target.key);
            const Buffer local(UNIT);
            Completion get, put;

            me.rank.stop(slow.id);
            const Rkey source_key(source.key);

            ASSERT_EQ(UCS_INPROGRESS,
                      me.ep(source).get(local, source_key, 0, &get));
            EXPECT_TRUE(me.reads(target, target_key));

            const Route route;

            ASSERT_EQ(UCS_OK, uct_iface_fence(me.iface.handle, 0));
            ASSERT_EQ(UCS_INPROGRESS,
                      me.ep(target).put(local, target_key, 0, &put));
            EXPECT_TRUE(stays_pending(put, me.iface));
            me.rank.resume(slow.id);
            EXPECT_EQ(UCS_OK, put.wait(me.iface));
            EXPECT_EQ(UCS_OK, get.wait(me.iface));
            EXPECT_TRUE(route.carried(2 * UNIT));
            EXPECT_TRUE(same_bytes(pattern(source.seed, UNIT),
                                   prompt.contents(target)));
        });
}

TEST(SlowOwners, AGetIntoASecondGpuWaitsAndSucceeds)
{
    Stage().with_default_waits().play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer(Memory::VMM_FD);
        const Rkey rkey(offer.key);

        EXPECT_TRUE(me.reads(offer, rkey));
        const Context second(1);
        const Buffer local(UNIT, Memory::VMM_FD);
        const Route route;
        Completion done;

        me.rank.stop(owner.id);
        ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).get(local, rkey, 0, &done));
        EXPECT_TRUE(stays_pending(done, me.iface));
        me.rank.resume(owner.id);
        EXPECT_EQ(UCS_OK, done.wait(me.iface));
        EXPECT_TRUE(route.carried(UNIT));
        EXPECT_TRUE(local.holds(offer.seed));
    });
}

TEST(SlowOwners, InAnotherContainerAreNotTakenOnTrust)
{
    Stage stage;

    stage.with_default_waits().rank(1).namespaces(CLONE_NEWPID);
    stage.play([](Actor &me, const Remote &owner) {
        const Offer good = owner.offer(), stale = owner.offer();
        const Buffer local(UNIT), untouched(UNIT);
        Completion refused, done;

        untouched.fill(1);
        owner.invalidate(stale);
        me.rank.stop(owner.id);
        const Rkey stale_key(stale.key), good_key(good.key);

        ASSERT_TRUE(posted(me.ep(good).get(untouched, stale_key, 0, &refused)));
        ASSERT_TRUE(posted(me.ep(good).get(local, good_key, 0, &done)));
        EXPECT_TRUE(stays_pending(refused, me.iface));
        me.rank.resume(owner.id);
        EXPECT_EQ(UCS_ERR_UNREACHABLE, refused.wait(me.iface));
        EXPECT_EQ(UCS_OK, done.wait(me.iface));
        EXPECT_EQ(UNIT, counter("get_bytes"));
        EXPECT_TRUE(local.holds(good.seed));
        EXPECT_TRUE(untouched.holds(1));
    });
}

/* The open that the unpack could not make is refused once, too. */
TEST(OldMapping, BehindAKernelDelaysItsSuccessorsGetAndNoCall)
{
    NEEDS_SIM();
    Stage().with_default_waits().play([](Actor &me, const Remote &owner) {
        const Offer old = owner.offer();
        const Buffer local(UNIT);
        Completion done;

        EXPECT_TRUE(me.reads(old));
        sim().kernel_begin();
        owner.free(old);
        const Offer successor = owner.offer();
        const Rkey rkey(successor.key);
        const Route route;

        ASSERT_EQ(old.key.address, successor.key.address);
        EXPECT_EQ(UCS_INPROGRESS, me.ep(old).get(local, rkey, 0, &done));
        EXPECT_TRUE(stays_pending(done, me.iface));
        sim().fail(OPEN_CALLS, 1, 0, CUDA_ERROR_OUT_OF_MEMORY);
        sim().kernel_end();
        EXPECT_EQ(UCS_OK, done.wait(me.iface));
        EXPECT_TRUE(route.carried(UNIT));
        EXPECT_TRUE(local.holds(successor.seed));
    });
}

/* Stock stages such memory, so a kernel may wait for the message. */
TEST(FirstChunk, BesideAKernelThatNeverEndsFallsBack)
{
    NEEDS_SIM();
    Stage stage;

    stage.rank(0).setting("PEER_TIMEOUT", "200ms");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer first  = owner.offer(Memory::VMM_FD);
        const Offer second = owner.offer(Memory::VMM_FD);

        sim().kernel_begin();
        EXPECT_TRUE(falls_back(first.key, "gpu_busy"));
        EXPECT_TRUE(falls_back(second.key, "gpu_busy"));
        sim().kernel_end();
        EXPECT_TRUE(eventually([] { return bool(imports_nothing()); }));
        EXPECT_TRUE(eventually([&] { return bool(me.reads(first)); }));
    });
}

/* Its tries are made in different calls, and must still be counted. */
TEST_P(SlowOwner, AnOperationWhoseOpenIsRefusedForGoodIsRelayed)
{
    NEEDS_SIM();
    Stage(GetParam())
        .with_default_waits()
        .play([](Actor &me, const Remote &owner) {
            const Offer offer = owner.offer(GetParam());
            const Buffer local(UNIT);
            Completion done;

            me.rank.stop(owner.id);
            const Rkey rkey(offer.key);
            ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).get(local, rkey, 0, &done));
            sim().fail(OPEN_CALLS, 1, 1, CUDA_ERROR_UNKNOWN);
            me.rank.resume(owner.id);
            EXPECT_EQ(UCS_OK, done.wait(me.iface));
            EXPECT_TRUE(local.holds(offer.seed));
            EXPECT_EQ(UNIT, counter("relayed_bytes"));
            EXPECT_EQ(2U, sim().counter(CUDASIM_INJECTED));
        });
}

TEST(SlowOwners, OnAGpuThatIsOutOfReachStillFallBack)
{
    Stage stage;

    stage.sim("NO_PEERS", "all").allow_log("no_peer_access");
    stage.rank(1).device(1);
    stage.with_default_waits().play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer(Memory::VMM_FD);

        me.rank.stop(owner.id);
        EXPECT_TRUE(falls_back(offer.key, "no_peer_access"));
        me.rank.resume(owner.id);
    });
}

/* Its pin never goes, so waiting for the close would be for ever. */
TEST(SlowOwners, ACopyThatWasGivenUpHoldsUpNoSuccessor)
{
    NEEDS_SIM();
    Stage stage;

    stage.with_default_waits().setting("DRAIN_TIMEOUT", "10ms");
    stage.allow_log("cuda_safe: ").allow_leftovers();
    stage.env("LSAN_OPTIONS", "detect_leaks=0");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer old = owner.offer();
        const Buffer local(UNIT);
        Completion done;
        {
            Ep ep(me.iface, old.address);
            const Rkey rkey(old.key);
            Hold hold;

            ASSERT_EQ(UCS_INPROGRESS, ep.get(local, rkey, 0, &done));
            ep.close();
        }
        EXPECT_EQ(UCS_ERR_TIMED_OUT, done.wait(me.iface));
        owner.free(old);

        const Offer next = owner.offer();
        ASSERT_EQ(old.key.address, next.key.address);
        EXPECT_TRUE(falls_back(next.key, "open_refused"));
    });
}

/* In another container the words come only on the channel, so even a handle in
 * the key is not enough. */
TEST(SlowOwners, APointerOutwaitsThemWhileOtherCallsGiveUp)
{
    for (const Memory kind : {Memory::VMM_FD, Memory::PLAIN}) {
        Stage stage;

        stage.with_default_waits().setting("PEER_TIMEOUT", "100s");
        stage.rank(1).namespaces(CLONE_NEWPID);
        stage.play([=](Actor &me, const Remote &owner) {
            const Offer offer = owner.offer(kind);
            CUcontext context = current_context();
            const Buffer local(UNIT);
            Completion done;

            me.rank.stop(owner.id);
            Rkey rkey(offer.key);

            in_threads(2, [&](int thread) {
                const PushContext scope(context);

                if (thread == 0) {
                    EXPECT_NE(nullptr, rkey.ptr());
                    return;
                }

                for (int i = 0; i < 2; ++i) {
                    EXPECT_TRUE(stays_pending(done, me.iface));
                    const Rkey other(offer.key);
                }
                EXPECT_EQ(UCS_INPROGRESS,
                          me.ep(offer).get(local, rkey, 0, &done));
                EXPECT_TRUE(stays_pending(done, me.iface));
                me.rank.resume(owner.id);
            });
            EXPECT_EQ(UCS_OK, done.wait(me.iface));
            EXPECT_TRUE(local.holds(offer.seed));
        });
    }
}
