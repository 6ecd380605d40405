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
        EXPECT_EQ(UCS_OK, done[0].wait(me.iface));
        EXPECT_EQ(UCS_OK, done[1].wait(other));
        EXPECT_TRUE(first.holds(offer.seed));
        EXPECT_TRUE(second.holds(offer.seed));
        EXPECT_EQ(2 * UNIT, counter("relayed_bytes"));
    });
}

/* The key is unpacked for the owner's GPU, so no link is tried until the copy.
 * With its owner stopped, a VMM key has no mapping by then. */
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
            EXPECT_EQ(UNIT, counter("relayed_bytes"));
        });
    }
}

/* It is too late to fall back then, so the owner makes the copy. */
TEST_P(Proof, FromASlowOwnerIsWaitedForAndABadLinkIsGoneRound)
{
    for (const char *bad : {"0-1", "1-2"}) {
        for (const Memory kind : {Memory::PLAIN, Memory::HOST}) {
            Stage stage(GetParam());

            over_pcie(stage)
                .with_default_waits()
                .sim("DROP_READS", bad)
                .sim("DROP_WRITES", bad);
            stage.play([=](Actor &me, const Remote &owner) {
                const Offer offer = owner.offer(GetParam());
                const Buffer local(UNIT, kind);
                Completion done;

                local.fill(1);
                me.rank.stop(owner.id);
                const Rkey rkey(offer.key);
                ASSERT_EQ(UCS_INPROGRESS,
                          me.ep(offer).get(local, rkey, 0, &done));
                me.rank.resume(owner.id);
                EXPECT_EQ(UCS_OK, done.wait(me.iface));
                EXPECT_TRUE(local.holds(offer.seed));

                local.fill(2);
                EXPECT_EQ(UCS_OK, me.ep(offer).put_sync(local, rkey));
                EXPECT_TRUE(
                    same_bytes(pattern(2, UNIT), owner.contents(offer)));
                EXPECT_EQ(2 * UNIT, counter("get_bytes") +
                                        counter("put_bytes") +
                                        counter("relayed_bytes"));
                EXPECT_EQ(bad == std::string("0-1"),
                          counter("relayed_bytes") != 0);
            });
        }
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
TEST(Proofs, ACopyThatGoesRoundOneBadLinkTakesNoOther)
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
        EXPECT_EQ(UCS_OK, me.ep(offer).put_sync(local, rkey));
        EXPECT_TRUE(same_bytes(pattern(1, UNIT), owner.contents(offer)));
        EXPECT_EQ(UNIT, counter("relayed_bytes"));
    });
}

TEST(Proofs, AHostBufferIsServedIfTheOnlyContextsLinkIsBad)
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
        EXPECT_EQ(UNIT, counter("relayed_bytes"));
    });
}
