/* SPDX-License-Identifier: BSD-3-Clause
 * What no mapping can serve goes through the host, once it is too late to fall
 * back. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

/* Several of the relay's pieces, and an odd rest. */
constexpr size_t SIZE = (300 * KiB) + 1;

FOR_KINDS(RelayBesideAKernel, Memory::HOST, Memory::PINNED, Memory::MANAGED,
          Memory::POOL_DEFAULT, Memory::POOL_FD);
FOR_NODE_KINDS(Relay);

/* Begins a kernel, and returns a buffer at the address of one whose mapping
 * cannot close until that ends. */
Offer offer_behind_a_kernel(Actor &me, const Remote &owner)
{
    const Offer old = owner.offer(Memory::PLAIN, SIZE);

    EXPECT_TRUE(me.reads(old));
    sim().kernel_begin();
    owner.free(old);

    const Offer offer = owner.offer(Memory::PLAIN, SIZE);
    EXPECT_EQ(old.key.address, offer.key.address);
    return offer;
}

/* A key that was unpacked on the owner's GPU, and a local buffer on another
 * that has no access to that. */
struct CutOff {
    explicit CutOff(const Offer &offer)
        : rkey(offer.key), second(1), local(offer.key.length, Memory::VMM_FD)
    {
        local.fill(1);
    }

    Rkey rkey;
    const Context second;
    const Buffer local;
};

Stage &without_peers(Stage &stage)
{
    stage.sim("NO_PEERS", "all");
    return stage;
}

/* It makes each piece's copy on a new stream. */
void refuse_to_relay(const Remote &owner, uint64_t first_piece = 1)
{
    owner.call([=](Actor &) {
        sim().fail("cuStreamCreate", first_piece, 1, CUDA_ERROR_UNKNOWN);
    });
}

/* Has post start a relay, and returns when the owner is in its first copy. */
void block_first_piece(const Remote &owner,
                       const std::function<ucs_status_t()> &post)
{
    owner.call([](Actor &) { sim().block("cuMemcpyAsync"); });
    ASSERT_EQ(UCS_INPROGRESS, post());
    owner.call([](Actor &) {
        wait_until("the first piece",
                   [] { return sim().waiting("cuMemcpyAsync") == 1; });
    });
}

void unblock(const Remote &owner)
{
    owner.call([](Actor &) { sim().unblock("cuMemcpyAsync"); });
}

/* The owner's action must wait for the piece that is being written, and no
 * other may follow. */
template <typename F> void expect_to_end_a_put(Memory kind, const F &action)
{
    Stage stage(kind);

    without_peers(stage).play([=](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer(kind);
        const CutOff cut(offer);
        Completion done;

        block_first_piece(owner, [&] {
            return me.ep(offer).put(cut.local, cut.rkey, 0, &done);
        });
        owner.call([=](Actor &it) {
            std::atomic<bool> has_returned = false;
            CUcontext context              = current_context();

            in_threads(2, [&](int thread) {
                if (thread == 0) {
                    const PushContext scope(context);

                    action(it, offer);
                    has_returned = true;
                } else {
                    EXPECT_FALSE(eventually([&] { return bool(has_returned); },
                                            nullptr, scaled(0.2)));
                    sim().unblock("cuMemcpyAsync");
                }
            });
        });
        EXPECT_EQ(UCS_ERR_UNREACHABLE, done.wait(me.iface));
        EXPECT_EQ(1, done.calls);
        EXPECT_EQ(64 * KiB, owner.counter("own_bytes"));
    });
    EXPECT_EQ("", stage.hazards());
}

} // namespace

/* Stock stages such a buffer, so the kernel may be waiting for the copy. */
TEST_P(RelayBesideAKernel, ServesAReusedAddressUntilItCanBeMapped)
{
    NEEDS_SIM();
    Stage().with_default_waits().play([](Actor &me, const Remote &owner) {
        const Buffer local(SIZE, GetParam());
        const Offer offer = offer_behind_a_kernel(me, owner);
        const Rkey rkey(offer.key);

        EXPECT_EQ(UCS_OK, me.ep(offer).get_sync(local, rkey));
        EXPECT_TRUE(local.holds(offer.seed));
        local.fill(1);
        EXPECT_EQ(UCS_OK, me.ep(offer).put_sync(local, rkey));
        EXPECT_TRUE(same_bytes(pattern(1, SIZE), owner.contents(offer)));
        EXPECT_EQ(2 * SIZE, counter("relayed_bytes"));

        sim().kernel_end();
        EXPECT_TRUE(reaches("closes", 1));
        local.fill(2);
        EXPECT_EQ(UCS_OK, me.ep(offer).put_sync(local, rkey));
        EXPECT_TRUE(same_bytes(pattern(2, SIZE), owner.contents(offer)));
        EXPECT_EQ(SIZE, counter("put_bytes"));
    });
}

TEST(Relays, LeaveTheRestToAMappingOnceTheKernelHasEnded)
{
    NEEDS_SIM();
    Stage().with_default_waits().play([](Actor &me, const Remote &owner) {
        const Buffer local(SIZE, Memory::PINNED);
        const Offer offer = offer_behind_a_kernel(me, owner);
        const Rkey rkey(offer.key);
        Completion done;

        block_first_piece(owner, [&] {
            return me.ep(offer).getv(
                {{local, 0, 100}, {local, 100, 100}, {local, 200, SIZE - 200}},
                rkey, 0, &done);
        });
        sim().kernel_end();
        EXPECT_TRUE(reaches("closes", 1));
        unblock(owner);
        EXPECT_EQ(UCS_OK, done.wait(me.iface));
        EXPECT_EQ(1, done.calls);
        EXPECT_TRUE(local.holds(offer.seed));
        EXPECT_EQ(100U, counter("relayed_bytes"));
        EXPECT_EQ((2 * SIZE) - 100, counter("get_bytes"));
        EXPECT_EQ(2U, counter("get_ops"));
    });
}

TEST(Relays, ThatTheOwnerRefusesLeaveTheCopyToWait)
{
    NEEDS_SIM();
    Stage stage;

    without_peers(stage).with_default_waits();
    stage.play([](Actor &me, const Remote &owner) {
        const Buffer local(SIZE, Memory::HOST);
        const Offer offer = offer_behind_a_kernel(me, owner);
        const Rkey rkey(offer.key);
        Completion done;

        refuse_to_relay(owner);
        ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).get(local, rkey, 0, &done));
        EXPECT_FALSE(
            eventually([&] { return done.calls > 0; }, &me.iface, 0.1));
        sim().kernel_end();
        EXPECT_EQ(UCS_OK, done.wait(me.iface));
        EXPECT_TRUE(local.holds(offer.seed));
        EXPECT_EQ(0U, counter("relayed_bytes"));
    });
}

TEST(Relays, ThatTheOwnerRefusesTakeNoLinkThatIsBad)
{
    NEEDS_SIM();
    Stage stage;

    stage.sim("NVLINKS", "0")
        .sim("DROP_READS", "0-1")
        .sim("DROP_WRITES", "0-1");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer();
        const Rkey rkey(offer.key);
        const Context second(1);
        const Buffer local(UNIT);

        refuse_to_relay(owner);
        local.fill(1);
        EXPECT_EQ(UCS_OK, me.ep(offer).put_sync(local, rkey));
        EXPECT_TRUE(same_bytes(pattern(1, UNIT), owner.contents(offer)));
        EXPECT_EQ(UNIT, counter("relayed_bytes"));
    });
}

TEST_P(Relay, GoesOnAloneIfTheOwnerRefuses)
{
    NEEDS_SIM();
    Stage stage(GetParam());

    without_peers(stage).play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer(GetParam(), 3 * UNIT, 3);
        const size_t at   = UNIT - 1;
        Bytes model       = pattern(offer.seed, 3 * UNIT);
        const CutOff cut(offer);

        refuse_to_relay(owner, 2);
        model.replace(at, SIZE, pattern(1, SIZE));
        EXPECT_EQ(UCS_OK,
                  me.ep(offer).put_sync({cut.local, 0, SIZE}, cut.rkey, at));
        EXPECT_EQ(UCS_OK, me.ep(offer).get_sync(cut.local, cut.rkey));
        EXPECT_TRUE(same_bytes(model, cut.local.read()));
        EXPECT_EQ(SIZE + (3 * UNIT), counter("relayed_bytes"));
        EXPECT_TRUE(same_bytes(model, owner.contents(offer)));
        EXPECT_LT(0U, owner.counter("own_bytes"));
        EXPECT_GE(64 * KiB, owner.counter("own_bytes"));
    });
}

TEST(Relays, ThatGoAloneFailOnMemoryThatIsFreedMeanwhile)
{
    NEEDS_SIM();
    Stage stage;

    without_peers(stage).with_default_waits();
    stage.play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer();
        const CutOff cut(offer);
        Completion done;

        refuse_to_relay(owner);
        sim().block("cuMemcpyAsync");
        ASSERT_EQ(UCS_INPROGRESS,
                  me.ep(offer).get(cut.local, cut.rkey, 0, &done));
        wait_until("the piece",
                   [] { return sim().waiting("cuMemcpyAsync") == 1; });
        owner.free(offer);
        sim().unblock("cuMemcpyAsync");
        EXPECT_EQ(UCS_ERR_UNREACHABLE, done.wait(me.iface));
        EXPECT_TRUE(cut.local.holds(1));
    });
}

/* The reset begins during the first piece, and progress tries the second. */
TEST(Relays, ThatGoAloneOutlastTheContextThatTheyUse)
{
    NEEDS_SIM();
    Stage stage(Memory::VMM_FD);

    without_peers(stage).play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer(Memory::VMM_FD, 2 * UNIT, 2);
        const CutOff cut(offer);
        Completion done;

        refuse_to_relay(owner);
        sim().block("cuMemcpyAsync");
        sim().block("cuDevicePrimaryCtxReset");
        ASSERT_EQ(UCS_INPROGRESS,
                  me.ep(offer).get(cut.local, cut.rkey, 0, &done));
        wait_until("the first piece",
                   [] { return sim().waiting("cuMemcpyAsync") == 1; });
        in_threads(2, [&](int thread) {
            const auto is_in_reset = [] {
                return sim().waiting("cuDevicePrimaryCtxReset") == 1;
            };

            if (thread == 0) {
                CHECK_CU(cuDevicePrimaryCtxReset(0));
                return;
            }

            EXPECT_FALSE(eventually(is_in_reset, nullptr, scaled(0.1)));
            sim().unblock("cuMemcpyAsync");
            wait_until("the reset", is_in_reset);
            eventually([&] { return done.calls > 0; }, &me.iface, 0.05);
            sim().unblock("cuDevicePrimaryCtxReset");
        });
        EXPECT_EQ(UCS_OK, done.wait(me.iface));
        EXPECT_TRUE(cut.local.holds(offer.seed));
        EXPECT_EQ(2 * UNIT, counter("relayed_bytes"));
    });
}

/* Without hooks no end is reported in time, and with them no last release. */
TEST(Relays, ThatGoAloneOutlastAnEndThatWasNotReported)
{
    NEEDS_SIM();
    Stage stage(Memory::VMM_FD);

    without_peers(stage).env("UCX_MEM_EVENTS", "n").allow_log("hooks off");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer(Memory::VMM_FD);
        const CutOff cut(offer);

        sim().block("cuStreamCreate");
        in_threads(2, [&](int thread) {
            if (thread == 0) {
                EXPECT_EQ(UCS_OK, me.ep(offer).get_sync(cut.local, cut.rkey));
                return;
            }

            wait_until("the piece",
                       [] { return sim().waiting("cuStreamCreate") == 1; });
            CHECK_CU(cuDevicePrimaryCtxReset(0));
            sim().unblock("cuStreamCreate");
        });
        EXPECT_TRUE(cut.local.holds(offer.seed));
    });
}

/* Without hooks, only the program's calls move it. */
TEST(Relays, ThatGoAloneGiveWayAfterEachPiece)
{
    NEEDS_SIM();
    static constexpr size_t PIECE = 4 * MiB;
    Stage stage;

    without_peers(stage).env("UCX_MEM_EVENTS", "n").allow_log("hooks off");
    stage.setting("CHANNEL", "n");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer(Memory::PLAIN, 4 * PIECE);
        const CutOff cut(offer);
        const Ep &ep = me.ep(offer);
        Completion done(2);

        ASSERT_EQ(UCS_INPROGRESS,
                  ep.get({cut.local, 0, PIECE}, cut.rkey, 0, &done));
        ASSERT_EQ(UCS_INPROGRESS, ep.get({cut.local, PIECE, 3 * PIECE},
                                         cut.rkey, PIECE, &done));
        for (const size_t moved : {PIECE, 2 * PIECE}) {
            wait_until(
                "a piece", [=] { return counter("relayed_bytes") >= moved; },
                &me.iface);
            EXPECT_EQ(moved, counter("relayed_bytes"));
        }

        EXPECT_EQ(UCS_ERR_BUSY, me.iface.arm());
        EXPECT_EQ(UCS_OK, done.wait(me.iface));
        EXPECT_TRUE(cut.local.holds(offer.seed));
    });
}

/* The first one's next chunk needs a handle from its owner, who is stopped. */
TEST(Relays, ThatGoAloneAreNotHeldUpByOneThatWaits)
{
    NEEDS_SIM();
    Stage stage(Memory::VMM_FD);

    without_peers(stage).with_default_waits();
    stage.rank(0).env("UCX_MEM_EVENTS", "n").allow_log("hooks off");
    stage.play([](Actor &me, const Remote &slow, const Remote &prompt) {
        const Offer first  = slow.offer(Memory::VMM_FD, 2 * UNIT, 2);
        const Offer second = prompt.offer(Memory::VMM_FD);

        EXPECT_TRUE(me.reads(first));
        const Rkey rkey(second.key);
        const CutOff cut(first);
        const Buffer local(UNIT, Memory::VMM_FD);
        Completion done;

        slow.call([=](Actor &it) {
            it.buffer(first).unmap_chunk(1);
            it.buffer(first).map_chunk(1);
            it.buffer(first).fill(first.seed);
        });
        refuse_to_relay(slow);
        refuse_to_relay(prompt);
        ASSERT_EQ(UCS_INPROGRESS,
                  me.ep(first).get(cut.local, cut.rkey, 0, &done));
        wait_until(
            "a piece", [] { return counter("relayed_bytes") > 0; }, &me.iface);
        me.rank.stop(slow.id);
        EXPECT_EQ(UCS_OK, me.ep(second).get_sync(local, rkey));
        EXPECT_EQ(0, done.calls);

        me.rank.resume(slow.id);
        EXPECT_EQ(UCS_OK, done.wait(me.iface));
        EXPECT_TRUE(local.holds(second.seed));
        EXPECT_TRUE(cut.local.holds(first.seed));
        EXPECT_EQ(3 * UNIT, counter("relayed_bytes"));
    });
}

TEST(Relays, StartNoContextForADeadOwner)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer();
        const Buffer local(UNIT, Memory::HOST);
        const Ep &ep = me.ep(offer);
        const Rkey rkey(offer.key);

        CHECK_CU(cuDevicePrimaryCtxReset(0));
        me.rank.kill(owner.id);
        EXPECT_EQ(UCS_ERR_CONNECTION_RESET, ep.get_sync(local, rkey));
        EXPECT_FALSE(has_primary_context());
    });
}

TEST(Relays, MoveNothingIfALaterBufferIsBad)
{
    NEEDS_SIM();
    Stage stage;

    without_peers(stage).play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer();
        const CutOff cut(offer);
        const Buffer small(KiB);

        EXPECT_EQ(UCS_ERR_INVALID_ADDR,
                  me.ep(offer).putv({{cut.local, 0, KiB}, {small, 0, 2 * KiB}},
                                    cut.rkey));
        EXPECT_EQ(UCS_OK, me.ep(offer).flush());
        EXPECT_TRUE(
            same_bytes(pattern(offer.seed, UNIT), owner.contents(offer)));
    });
}

TEST(Relays, LeaveTheDriversHostMemoryToTheDriver)
{
    NEEDS_SIM();
    Stage().with_default_waits().play([](Actor &me, const Remote &owner) {
        const Buffer local(SIZE, Memory::PINNED);
        const Offer offer = offer_behind_a_kernel(me, owner);

        EXPECT_EQ(UCS_OK, me.ep(offer).get_sync(local, Rkey(offer.key)));
        EXPECT_TRUE(local.holds(offer.seed));
        EXPECT_EQ(SIZE, counter("own_bytes"));
        sim().kernel_end();
    });
}

TEST_P(Relay, CrossesChunksAndNeedsNoFurtherCall)
{
    NEEDS_SIM();
    Stage stage(GetParam());

    without_peers(stage).play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer(GetParam(), 2 * UNIT, 2);
        const size_t at   = UNIT - (100 * KiB) - 1;
        Bytes model       = pattern(offer.seed, 2 * UNIT);
        CutOff cut(offer);
        Completion put, get;

        model.replace(at, SIZE, pattern(1, SIZE));
        ASSERT_EQ(UCS_INPROGRESS,
                  me.ep(offer).put({cut.local, 0, SIZE}, cut.rkey, at, &put));
        ASSERT_EQ(UCS_OK, uct_ep_fence(me.ep(offer).handle, 0));
        ASSERT_EQ(UCS_INPROGRESS,
                  me.ep(offer).get(cut.local, cut.rkey, 0, &get));
        cut.rkey.release();
        EXPECT_TRUE(reaches("relayed_bytes", SIZE + (2 * UNIT)));
        EXPECT_TRUE(same_bytes(model, owner.contents(offer)));
        EXPECT_TRUE(same_bytes(model, cut.local.read()));
        EXPECT_EQ(UCS_OK, put.wait(me.iface));
        EXPECT_EQ(UCS_OK, get.wait(me.iface));
    });
}

TEST(Relays, StayBehindAFencedCopyThatIsRunning)
{
    NEEDS_SIM();
    for (const bool of_iface : {false, true}) {
        Stage stage;

        without_peers(stage).play([=](Actor &me, const Remote &owner) {
            const Offer offer = owner.offer();
            const Buffer source(UNIT);
            const CutOff cut(offer);
            const Ep other(me.iface, offer.address);
            Completion put, get;

            source.fill(2);
            Hold hold;
            ASSERT_EQ(UCS_INPROGRESS, (of_iface ? other : me.ep(offer))
                                          .put(source, cut.rkey, 0, &put));
            ASSERT_EQ(UCS_OK, of_iface ? uct_iface_fence(me.iface.handle, 0)
                                       : uct_ep_fence(me.ep(offer).handle, 0));
            ASSERT_EQ(UCS_INPROGRESS,
                      me.ep(offer).get(cut.local, cut.rkey, 0, &get));
            EXPECT_FALSE(
                eventually([&] { return owner.counter("own_bytes") > 0; },
                           &me.iface, 0.1));
            wait_until(
                "an arm", [&] { return me.iface.arm() == UCS_OK; }, &me.iface);
            hold.release();
            EXPECT_TRUE(reaches("relayed_bytes", UNIT));
            EXPECT_EQ(UCS_OK, get.wait(me.iface));
            EXPECT_EQ(UCS_OK, put.wait(me.iface));
            EXPECT_TRUE(cut.local.holds(2));
        });
    }
}

TEST_P(Relay, EndsWithAFree)
{
    NEEDS_SIM();
    expect_to_end_a_put(GetParam(),
                        [](Actor &it, const Offer &offer) { it.free(offer); });
}

TEST_P(Relay, EndsWithAnInvalidation)
{
    NEEDS_SIM();
    expect_to_end_a_put(GetParam(), [](Actor &it, const Offer &offer) {
        it.invalidate(offer);
    });
}

TEST(Relays, EndWithTheOwnersContext)
{
    NEEDS_SIM();
    expect_to_end_a_put(Memory::PLAIN, [](Actor &it, const Offer &offer) {
        it.buffer(offer).forget();
        reset_primary_context(0);
    });
}

TEST(Relays, EndWithTheirOwnerOrAForcedClose)
{
    NEEDS_SIM();
    for (const bool dies : {true, false}) {
        Stage stage;

        without_peers(stage).play([=](Actor &me, const Remote &owner) {
            const Offer offer = owner.offer();
            const CutOff cut(offer);
            const Ep &ep = me.ep(offer);
            Completion done;

            block_first_piece(
                owner, [&] { return ep.get(cut.local, cut.rkey, 0, &done); });
            if (dies) {
                me.rank.kill(owner.id);
            } else {
                uct_ep_flush(ep.handle, UCT_FLUSH_FLAG_CANCEL, nullptr);
                unblock(owner);
            }

            EXPECT_EQ(dies ? UCS_ERR_CONNECTION_RESET : UCS_ERR_CANCELED,
                      done.wait(me.iface));
            EXPECT_TRUE(cut.local.holds(1));
            EXPECT_EQ(dies, ep.get_sync(cut.local, cut.rkey) != UCS_OK);
            EXPECT_TRUE(cut.local.holds(dies ? 1 : offer.seed));
        });
    }
}

/* More pieces are under way than the socket holds. */
TEST(Relays, OnManyEndpointsShareTheChannel)
{
    NEEDS_SIM();
    constexpr size_t COUNT = 16, PART = UNIT / COUNT;
    Stage stage;

    without_peers(stage).play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer();
        const CutOff cut(offer);
        Bytes model = pattern(offer.seed, UNIT);
        std::list<Ep> eps;
        Completion done(COUNT);

        for (size_t at = 0; at < UNIT; at += PART) {
            const Ep &ep = eps.emplace_back(me.iface, offer.address);

            if ((eps.size() % 2) == 0) {
                model.replace(at, PART, pattern(1, PART, at));
                EXPECT_TRUE(
                    posted(ep.put({cut.local, at, PART}, cut.rkey, at, &done)));
            } else {
                EXPECT_TRUE(
                    posted(ep.get({cut.local, at, PART}, cut.rkey, at, &done)));
            }
        }

        EXPECT_EQ(UCS_OK, done.wait(me.iface));
        EXPECT_TRUE(same_bytes(model, owner.contents(offer)));
        EXPECT_TRUE(same_bytes(model, cut.local.read()));
        EXPECT_EQ(UNIT, counter("relayed_bytes"));
    });
}
