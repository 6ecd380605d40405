/* SPDX-License-Identifier: BSD-3-Clause
 * A link without NVLink is tried before it is trusted. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

FOR_NODE_KINDS(Proof);

Stage &over_pcie(Stage &stage)
{
    stage.sim("NVLINKS", "0").sim("DEVICES", "3");
    stage.rank(1).device(1);
    return stage;
}

uint64_t own_copies()
{
    return sim().calls("cuStreamSynchronize");
}

void read_with_no_proof(Actor &me, const Remote &owner)
{
    EXPECT_TRUE(me.reads(owner.offer()));
    EXPECT_EQ(0U, counter("own_bytes"));
    EXPECT_EQ(1U, counter("opens"));
    EXPECT_EQ(1U, owner.counter("exports"));
}

} // namespace

TEST_P(Proof, ThatLosesBytesFallsBackWithOneWarning)
{
    for (const char *fault : {"DROP_READS", "DROP_WRITES"}) {
        Stage stage(GetParam());

        over_pcie(stage).sim(fault, "0-1");
        stage.rank(2).device(2);
        stage.play([](Actor &me, const Remote &bad, const Remote &good) {
            const Offer sound = good.offer(GetParam());
            LogCapture log;

            for (int i = 0; i < 3; ++i) {
                EXPECT_TRUE(falls_back(bad.offer(GetParam()).key, "bad_link"));
            }
            EXPECT_EQ(1U, log.take("bad_link").size());
            EXPECT_EQ(2U, own_copies());
            EXPECT_TRUE(eventually([] { return bool(imports_nothing()); }));
            EXPECT_TRUE(me.reads(sound, Rkey(sound.key)));
        });
    }
}

TEST_P(Proof, IsTriedOnceForEachPairAndLeavesTheBufferAlone)
{
    Stage stage(GetParam());

    over_pcie(stage).rank(2).device(1);
    stage.play([](Actor &me, const Remote &first, const Remote &second) {
        for (const Remote *owner : {&first, &second, &first}) {
            const Offer offer = owner->offer(GetParam());

            EXPECT_TRUE(me.reads(offer, Rkey(offer.key)));
            EXPECT_EQ(2U, own_copies());
        }
        EXPECT_TRUE(reaches("mappings", 3));
    });
}

TEST(Proofs, CostNothingWithNvlink)
{
    Stage stage;

    stage.sim("NVLINKS", "18");
    stage.rank(1).device(1);
    stage.play(read_with_no_proof);
}

TEST(Proofs, CostNothingOnOneGpu)
{
    Stage stage;

    if (on_sim()) {
        stage.sim("NVLINKS", "0");
    }
    stage.play(read_with_no_proof);
}

TEST(Proofs, ToAGpuThatTheImporterCannotSeeAreTriedToo)
{
    Stage stage;

    stage.sim("NVLINKS", "0").sim("DROP_READS", "0-1").allow_log("bad_link");
    stage.rank(0).env("CUDA_VISIBLE_DEVICES", "0");
    stage.rank(1).env("CUDA_VISIBLE_DEVICES", "1");
    stage.play([](Actor &, const Remote &owner) {
        EXPECT_TRUE(falls_back(owner.offer().key, "bad_link"));
    });
}

TEST(Proofs, AreNotAskedForWithoutPeerAccess)
{
    Stage stage;

    over_pcie(stage).sim("NO_PEERS", "all").allow_log("no_peer_access");
    stage.play([](Actor &, const Remote &owner) {
        EXPECT_TRUE(falls_back(owner.offer().key, "no_peer_access"));
        EXPECT_EQ(UNIT,
                  owner.call([](Actor &) { return sim().device_used(1); }));
    });
}

/* Both questions are answered before either link is tried. */
TEST(Proofs, FromOneDeviceDoNotSpoilThoseFromAnother)
{
    Stage stage;

    over_pcie(stage).with_default_waits().sim("DROP_READS", "0-1,1-2");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer();
        const Buffer first(UNIT);
        Iface other(me.md);
        const Ep other_ep(other, offer.address);
        Completion done[2];

        me.rank.stop(owner.id);
        const Rkey first_key(offer.key);
        ASSERT_EQ(UCS_INPROGRESS,
                  me.ep(offer).get(first, first_key, 0, &done[0]));

        const Context context(2);
        const Buffer second(UNIT);
        const Rkey second_key(offer.key);
        ASSERT_EQ(UCS_INPROGRESS,
                  other_ep.get(second, second_key, 0, &done[1]));

        me.rank.resume(owner.id);
        EXPECT_EQ(UCS_ERR_UNREACHABLE, done[0].wait(me.iface));
        EXPECT_EQ(UCS_ERR_UNREACHABLE, done[1].wait(other));
    });
}

/* The key is unpacked for the owner's GPU, so no link is tried until then. */
/* A key that was unpacked while its owner was stopped has no mapping yet. */
TEST(Proofs, ABufferOnAnotherDeviceGetsNoWrongBytes)
{
    for (const bool is_mapped : {true, false}) {
        Stage stage;

        stage.with_default_waits()
            .sim("NVLINKS", "0")
            .sim("DROP_WRITES", "0-1");
        stage.play([=](Actor &me, const Remote &owner) {
            const Offer offer =
                owner.offer(is_mapped ? Memory::PLAIN : Memory::VMM_FD);

            me.rank.stop(owner.id);
            const Rkey rkey(offer.key);
            me.rank.resume(owner.id);
            const Context context(1);
            const Buffer local(UNIT);

            ASSERT_EQ(is_mapped, counter("opens") == 1);
            local.fill(1);
            EXPECT_EQ(UCS_OK, me.ep(offer).put_sync(local, rkey));
            EXPECT_TRUE(same_bytes(pattern(1, UNIT), owner.contents(offer)));
            EXPECT_EQ(UNIT, counter("put_bytes"));
        });
    }
}

/* It is too late to fall back then, but not to keep wrong bytes away. */
TEST(Proofs, ACopyWaitsForTheProofFromASlowOwner)
{
    for (const bool is_bad : {false, true}) {
        Stage stage;

        over_pcie(stage).with_default_waits().sim("DROP_READS",
                                                  is_bad ? "0-1" : "1-2");
        stage.play([=](Actor &me, const Remote &owner) {
            const Offer offer = owner.offer();
            const Buffer local(UNIT);
            Completion done;

            local.fill(1);
            me.rank.stop(owner.id);
            const Rkey rkey(offer.key);
            ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).get(local, rkey, 0, &done));
            me.rank.resume(owner.id);
            EXPECT_EQ(is_bad ? UCS_ERR_UNREACHABLE : UCS_OK,
                      done.wait(me.iface));
            EXPECT_TRUE(local.holds(is_bad ? 1 : offer.seed));
            EXPECT_EQ(is_bad ? 0 : UNIT, counter("get_bytes"));
        });
    }
}

TEST(Proofs, TheOwnersScratchMemoryOutlivesNeitherItsContextNorItsDomain)
{
    Stage stage;

    over_pcie(stage).rank(2).device(2);
    stage.play([](Actor &me, const Remote &owner, const Remote &other) {
        const Offer before = owner.offer();

        Rkey(before.key).release();
        owner.call([=](Actor &it) {
            it.buffer(before).forget();
            reset_primary_context(1);
        });
        EXPECT_TRUE(eventually([] { return sim().device_used(1) == 0; }));

        const Offer after = owner.offer();
        other.keep(after);
        EXPECT_EQ(2U, other.call([](Actor &) { return own_copies(); }));
        other.read(after);
        owner.free(after);
        owner.call([](Actor &it) { it.close(); });
        EXPECT_TRUE(eventually([] { return sim().device_used(1) == 0; }));
    });
}

TEST(Proofs, UcpDeliversEveryByteOverOneThatLosesThem)
{
    for (const char *fault : {"DROP_READS", "DROP_WRITES"}) {
        Stage stage;

        over_pcie(stage).sim(fault, "0-1").allow_log("bad_link");
        stage.run(2, [](Rank &r) {
            Traffic(r, {Memory::PLAIN, 1}).all(Path::ANY);
            EXPECT_EQ(0U, counter("put_bytes") + counter("get_bytes"));
        });
    }
}

/* The key's own link is untested too, since its owner was stopped. */
TEST(Proofs, ACopyThatGoesRoundOneBadLinkTriesTheOther)
{
    Stage stage;

    stage.with_default_waits().sim("NVLINKS", "0").sim("DEVICES", "3");
    stage.sim("DROP_WRITES", "0-2,1-2").allow_log("bad_link");
    stage.rank(1).device(2);
    stage.play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer();

        me.rank.stop(owner.id);
        const Rkey rkey(offer.key);
        me.rank.resume(owner.id);
        const Context context(1);
        const Buffer local(UNIT);

        local.fill(1);
        EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(offer).put_sync(local, rkey));
        EXPECT_EQ(0U, counter("put_bytes"));
    });
}

TEST(Proofs, AHostBufferStartsTheKeysContextIfTheOthersLinkIsBad)
{
    Stage stage;

    stage.sim("NVLINKS", "0").sim("DROP_WRITES", "0-1").allow_log("bad_link");
    stage.rank(0).no_context();
    stage.play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer();
        std::optional<Context> first(std::in_place, 0);
        const Rkey rkey(offer.key);

        first.reset();
        const Context second(1);
        const Buffer local(UNIT, Memory::HOST);

        local.fill(1);
        EXPECT_EQ(UCS_OK, me.ep(offer).put_sync(local, rkey));
        EXPECT_TRUE(same_bytes(pattern(1, UNIT), owner.contents(offer)));
        EXPECT_EQ(UNIT, counter("put_bytes"));
    });
}

/* Such a copy goes through the host in pieces, inside the post. */
TEST(Proofs, ACopyRoundABadLinkStopsAtAnInvalidation)
{
    NEEDS_SIM();
    constexpr size_t SIZE = 6 * UNIT;
    Stage stage;

    stage.with_default_waits().sim("NVLINKS", "0").sim("DROP_WRITES", "0-1");
    stage.allow_log("bad_link").allow_log("did not confirm");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer(Memory::PLAIN, SIZE);
        const Rkey rkey(offer.key);
        const Context context(1);
        const Buffer local(SIZE);

        local.fill(offer.seed);
        ASSERT_EQ(UCS_OK, me.ep(offer).put_sync(local, rkey));
        local.fill(1);
        const uint64_t before = sim().calls("cuMemcpyAsync");
        std::optional<Hold> hold(std::in_place);

        in_threads(2, [&](int thread) {
            if (thread == 0) {
                const PushContext scope(context.handle);

                EXPECT_NE(UCS_OK, me.ep(offer).put_sync(local, rkey));
            } else {
                wait_until("the first piece", [&] {
                    return sim().calls("cuMemcpyAsync") > before;
                });
                owner.invalidate(offer);
                hold.reset();
            }
        });

        const Bytes now = owner.contents(offer),
                    old = pattern(offer.seed, SIZE);
        EXPECT_TRUE(std::equal(old.end() - UNIT, old.end(), now.end() - UNIT));
    });
}
