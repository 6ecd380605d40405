/* SPDX-License-Identifier: BSD-3-Clause
 * Deregistration, with and without the invalidate flag. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

FOR_NODE_KINDS(Invalidate);

Offer second_registration(const Remote &exporter, const Offer &offer)
{
    return exporter.call(
        [=](Actor &it) { return it.slice(offer, 0, offer.key.length); });
}

} // namespace

TEST_P(Invalidate, StopsItsOwnKeysOnly)
{
    const Memory kind = GetParam();

    Stage(kind).play([=](Actor &me, const Remote &exporter) {
        const Buffer local(UNIT);
        const Offer doomed = exporter.offer(kind);
        const Offer other  = second_registration(exporter, doomed);
        const Rkey other_rkey(other.key);
        Rkey rkey(doomed.key);
        void *pointer = nullptr;

        EXPECT_TRUE(me.reads(doomed, rkey));
        local.fill(1);
        exporter.invalidate(doomed);

        EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(doomed).put(local, rkey));
        EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(doomed).get(local, rkey));
        EXPECT_NE(UCS_OK, uct_rkey_ptr(component(), &rkey.bundle, rkey.address,
                                       &pointer));
        EXPECT_TRUE(falls_back(doomed.key, "stale_key"));
        EXPECT_TRUE(local.holds(1));

        EXPECT_TRUE(me.reads(other, other_rkey));
        EXPECT_TRUE(me.reads(other));
        EXPECT_TRUE(me.reads(second_registration(exporter, doomed)));
        EXPECT_TRUE(falls_back(doomed.key, "stale_key"));
        EXPECT_EQ(0U, exporter.counter("revoke_timeouts"));
    });
}

/* The key was still on its way: with the allocation not yet mapped, mapped
 * later through another key, and mapped before. */
TEST(Invalidation, StopsAKeyThatWasNotYetUnpacked)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer early = exporter.offer();
        const Offer other = second_registration(exporter, early);
        const Offer late  = second_registration(exporter, early);

        exporter.invalidate(early);
        EXPECT_TRUE(falls_back(early.key, "stale_key"));
        EXPECT_TRUE(me.reads(other));
        EXPECT_TRUE(falls_back(early.key, "stale_key"));
        exporter.invalidate(late);
        EXPECT_TRUE(falls_back(late.key, "stale_key"));
        EXPECT_TRUE(me.reads(other));
    });
}

TEST(Invalidation, IsRememberedThroughManyMore)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer first = exporter.offer();
        const Offer other = second_registration(exporter, first);
        const Rkey rkey(other.key);

        exporter.invalidate(first);
        exporter.call([=](Actor &it) {
            for (int i = 0; i < 1000; ++i) {
                it.invalidate(it.slice(first, 0, KiB));
            }
        });
        EXPECT_TRUE(falls_back(first.key, "stale_key"));
        EXPECT_TRUE(me.reads(other, rkey));
        EXPECT_TRUE(me.reads(other));
    });
}

/* UCP packs a different range of one registration for each message. */
TEST(Invalidation, CoversEveryRangeThatWasPacked)
{
    Stage().play([](Actor &me, const Remote &importer) {
        const Offer whole = me.offer(Memory::VMM_FD, 3 * UNIT, 3);
        const Key part =
            me.md.pack(whole.memh, me.buffer(whole).ptr(UNIT), UNIT);

        importer.call([=](Actor &) {
            const Rkey one(whole.key);
            const Rkey two(part);
        });
        me.invalidate(whole);
        importer.call([=](Actor &) {
            EXPECT_TRUE(falls_back(whole.key, "stale_key"));
            EXPECT_TRUE(falls_back(part, "stale_key"));
        });
    });
}

TEST(Invalidation, CompletesOnlyAfterAPutInFlight)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Buffer local(UNIT);
        const Offer offer = exporter.offer();
        const Rkey rkey(offer.key);
        const uint64_t received = counter("messages_received");
        Completion done;

        local.fill(1);
        Hold hold;
        ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).put(local, rkey, 0, &done));
        exporter.start([=](Actor &it) {
            it.invalidate(offer);
            EXPECT_TRUE(it.buffer(offer).holds(1));
        });
        EXPECT_TRUE(reaches("messages_received", received + 1));
        EXPECT_FALSE(
            eventually([&] { return exporter.finished(); }, &me.iface, 0.05));
        hold.release();
        done.wait(me.iface);
        exporter.finish();
        EXPECT_EQ(0U, exporter.counter("revoke_timeouts"));
    });
}

TEST(Invalidation, DoesNotWaitForAnotherRegistrationsPointer)
{
    Stage stage;

    stage.setting("REVOKE_TIMEOUT", "5s");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer doomed  = exporter.offer();
        const Offer other   = second_registration(exporter, doomed);
        const void *pointer = me.keep(other).ptr();

        me.keep(doomed);
        exporter.invalidate(doomed);
        EXPECT_EQ(0U, exporter.counter("revoke_timeouts"));
        EXPECT_TRUE(
            same_bytes(pattern(other.seed, UNIT), read_memory(pointer, UNIT)));
    });
}

TEST(Invalidation, GivesUpOnAStoppedImporterWhichThenObeys)
{
    Stage stage;

    stage.setting("REVOKE_TIMEOUT", "50ms");
    stage.play([](Actor &me, const Remote &importer) {
        const Offer offer = me.offer();

        importer.keep(offer);
        const uint64_t received = importer.counter("messages_received");
        me.rank.stop(importer.id);
        me.invalidate(offer);
        me.rank.resume(importer.id);
        EXPECT_EQ(1U, counter("revoke_timeouts"));
        importer.call([=](Actor &) {
            EXPECT_TRUE(reaches("messages_received", received + 1));
            EXPECT_TRUE(falls_back(offer.key, "stale_key"));
        });
    });
}

TEST(Deregistration, KeepsTheMappingAndTheDutyToRevoke)
{
    Stage().play([](Actor &me, const Remote &importer) {
        const Offer first = me.offer();

        importer.read(first);
        const uint64_t sent = counter("messages_sent");
        me.dereg(first);
        const Offer second = me.slice(first, 100, KiB);
        importer.read(second);
        me.dereg(second);
        EXPECT_EQ(sent, counter("messages_sent"));
        EXPECT_EQ(1U, importer.counter("opens"));

        me.free(first);
        importer.expect_no_imports();
        EXPECT_EQ(0U, counter("exports"));
    });
}

TEST(Deregistration, ForEachOfAThousandMessagesMakesOneOpen)
{
    constexpr size_t MESSAGES = 1000;
    constexpr size_t SIZE     = 256;
    Stage stage;

    stage.env("UCX_RCACHE_ENABLE", "n").env("UCX_RNDV_THRESH", "0");
    stage.run(2, [](Rank &r) {
        const Buffer buffer(MESSAGES * SIZE);
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer());

        buffer.fill(r.id());
        const Route route;
        for (size_t i = 0; i < MESSAGES; ++i) {
            void *piece = buffer.ptr(i * SIZE);

            ASSERT_EQ(UCS_OK,
                      ucp.wait((r.id() == 0) ? ep.tag_send(piece, SIZE)
                                             : ucp.tag_recv(piece, SIZE)));
        }

        EXPECT_TRUE(route.carried_overall(r, buffer.size(), &ucp));
        EXPECT_TRUE(buffer.holds(0));
        EXPECT_EQ(0U, counter("registrations"));
        EXPECT_EQ(1U, r.sum(counter("opens"), &ucp));
        EXPECT_LE(counter("messages_sent"), 2U);
    });
}
