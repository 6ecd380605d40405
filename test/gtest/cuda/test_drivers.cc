/* SPDX-License-Identifier: BSD-3-Clause
 * Drivers and machines that do not behave as the usual ones. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

FOR_SHAREABLE_KINDS(OddDriver);

} // namespace

TEST_P(OddDriver, ThatLeavesAttributesEmptyOrWantsThePoolFirst)
{
    for (const char *oddity : {"DENY_MAPPING", "DENY_RANGE", "POOL_FIRST"}) {
        Stage stage(GetParam());

        SCOPED_TRACE(oddity);
        stage.sim(oddity, "1");
        stage.play([](Actor &me, const Remote &owner) {
            const Offer offer = owner.offer(GetParam(), 2 * UNIT, 2);
            const Buffer local(2 * UNIT, GetParam(), 2);
            const Route route;

            EXPECT_EQ(UCS_OK, me.ep(offer).get_sync(local, Rkey(offer.key)));
            EXPECT_TRUE(route.carried(2 * UNIT));
            EXPECT_TRUE(local.holds(offer.seed));
        });
    }
}

TEST(OddDrivers, ThatWantsAWholeParameterStillLaunches)
{
    Stage stage;

    stage.sim("WHOLE_PARAMS", "1").setting("KERNEL", "y");
    stage.play(MiB, [](Importer &i) {
        Hold hold;

        for (size_t piece = 0; piece < 16; ++piece) {
            i.put(piece * 2 * KiB, KiB, piece * 4 * KiB);
        }
        hold.release();
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried(16 * KiB));
        EXPECT_NE(0U, counter("kernel_launches"));
        EXPECT_EQ(0U, counter("kernel_fallbacks"));
    });
}

/* It counts the host's page cache as used. A wait for the close would last
 * until REVOKE_TIMEOUT, which is out of reach. */
TEST(OddDrivers, AFreeOnAnIntegratedGpuWithRoomDoesNotWait)
{
    Stage stage;

    stage.sim("INTEGRATED", "2M").setting("SHORT_TIMEOUT", "10ms");
    stage.setting("REVOKE_TIMEOUT", "1000s");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer(Memory::PLAIN, 4 * UNIT);

        EXPECT_TRUE(me.reads(offer));
        sim().kernel_begin();
        owner.free(offer);
        sim().kernel_end();
        EXPECT_EQ(0U, owner.counter("revoke_timeouts"));
    });
}

/* UCP names the local buffer's GPU by that address, and so both of them. */
TEST(OddDrivers, GpusThatShareAPciAddressAreToldApart)
{
    Stage stage;

    stage.sim("SHARED_PCI", "1").env("UCX_RNDV_THRESH", "0");
    stage.env("UCX_RNDV_SCHEME", "get_zcopy").device(1);
    stage.run(2, [](Rank &r) {
        const Context unused(0);
        const Context used(1);
        const Buffer buffer(UNIT);
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer());

        buffer.fill(r.id());
        const Route route;

        EXPECT_EQ(UCS_OK,
                  ucp.wait((r.id() == 0) ? ep.tag_send(buffer.ptr(), UNIT)
                                         : ucp.tag_recv(buffer.ptr(), UNIT)));
        EXPECT_TRUE(route.carried_overall(r, UNIT, &ucp));
        EXPECT_TRUE(buffer.holds(0));
        EXPECT_EQ(1U, r.sum(counter("opens"), &ucp));
    });
}
