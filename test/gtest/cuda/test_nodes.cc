/* SPDX-License-Identifier: BSD-3-Clause
 * Peers on other simulated nodes, in and out of a multi-node NVLink fabric. */

#include "common/fixture.h"
#include "common/places.h"

using namespace cis_test;

namespace
{

FOR_KINDS(Fabric, Memory::VMM_FABRIC, Memory::POOL_FABRIC);

/* The script's rank and one follower, on two nodes of one cluster. */
void place_pair(Stage &stage, int cluster)
{
    on_node(stage, 0, 0, cluster);
    on_node(stage, 1, 1, cluster);
}

/* Both ends must agree. */
bool reachable(Actor &me, int id)
{
    const Remote other(me.rank, id);
    const UctAddress mine = me.iface.address();
    const bool there      = me.iface.can_reach(
        other.call([](Actor &it) { return it.iface.address(); }));

    EXPECT_EQ(there,
              other.call([=](Actor &it) { return it.iface.can_reach(mine); }));
    return there;
}

/* Two nodes with TCP between them, the first in cluster 1. */
void run_ucp(Stage &stage, int second_cluster, const Body &body)
{
    stage.env("UCX_TLS", "self,tcp,cuda_copy,cuda_safe");
    stage.env("UCX_NET_DEVICES", CABLE);
    on_node(stage, 0, 0, 1);
    on_node(stage, 1, 1, second_cluster);
    stage.run(2, [&](Rank &r) {
        plug_cable(r);
        body(r);
    });
}

} // namespace

TEST(Nodes, AreReachableOnlyWithinOneFabric)
{
    Stage stage;

    place_pair(stage, 1);
    on_node(stage, 2, 2, 2);
    on_node(stage, 3, 3, 1, 1);
    on_node(stage, 4, 4, 0);
    on_node(stage, 5, 5, 1).setting("ENABLE_MNNVL", "n");
    on_node(stage, 6, 0, 1).setting("ENABLE_MNNVL", "n");
    stage.play(
        [](Actor &me) {
            EXPECT_TRUE(reachable(me, 1));
            EXPECT_FALSE(reachable(me, 2)) << "another cluster";
            EXPECT_FALSE(reachable(me, 3)) << "another clique";
            EXPECT_FALSE(reachable(me, 4)) << "no fabric";
            EXPECT_FALSE(reachable(me, 5)) << "turned off";
            EXPECT_TRUE(reachable(me, 6)) << "this node";
        },
        6);
}

TEST(Nodes, WithNoFabricAtAllAreUnreachable)
{
    Stage stage;

    place_pair(stage, 0);
    stage.rank(0).allow_log("no_fabric");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer();

        EXPECT_FALSE(reachable(me, 1));
        EXPECT_EQ(UCS_ERR_UNREACHABLE, Rkey(offer.key, std::nothrow).status);
        EXPECT_EQ(0U, sim().calls("cuIpcOpenMemHandle"));
    });
}

TEST_P(Fabric, CarriesUcpTrafficBetweenNodes)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    run_ucp(stage, 1, [=](Rank &r) { Traffic(r, {kind, 1}).all(); });
}

TEST_P(Fabric, MemoryComesBackWhenTheMappingExpires)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.setting("CACHE_IDLE_TIME", "50ms");
    place_pair(stage, 1);
    stage.play([=](Actor &me, const Remote &importer) {
        const Offer offer = me.offer(kind);

        importer.read(offer);
        me.free(offer);
        EXPECT_TRUE(eventually([] { return sim().device_used(0) == 0; }));
        EXPECT_EQ(1U, importer.counter("expiries"));
        importer.read(me.offer(kind));
    });
}

TEST(Nodes, InOneFabricExplainWhatNeedsAFabricHandle)
{
    Stage stage;

    place_pair(stage, 1);
    stage.play([](Actor &me, const Remote &exporter) {
        LogCapture log;

        for (const Memory kind : {Memory::PLAIN, Memory::VMM_FD,
                                  Memory::POOL_FD, Memory::VMM_FABRIC}) {
            EXPECT_TRUE(
                falls_back(exporter.offer(kind, 2 * UNIT, 2).key, "no_fabric"))
                << kind;
        }

        EXPECT_EQ(1U, log.take("no_fabric").size());
        EXPECT_TRUE(me.reads(exporter.offer(Memory::VMM_FABRIC)));
    });
}

TEST(Nodes, InOneFabricStillDeliverPlainMemory)
{
    Stage stage;

    stage.allow_log("no_fabric");
    run_ucp(stage, 1, [](Rank &r) {
        Traffic(r, {Memory::PLAIN, 1}).all(Path::ANY);
        EXPECT_EQ(counter("fallbacks"), counter("fallback_no_fabric"));
    });
}

TEST(Nodes, OfDifferentFabricsAreLeftToOtherTransports)
{
    Stage stage;

    run_ucp(stage, 2, [](Rank &r) {
        Traffic(r, {Memory::VMM_FABRIC, 1}).all(Path::INDIRECT);
        EXPECT_EQ(0U, counter("fallbacks"));
    });
}

TEST(Nodes, AnImporterWithoutAnImexChannelIsToldSo)
{
    Stage stage;

    place_pair(stage, 1);
    stage.rank(0).sim("IMEX", "0");
    stage.play([](Actor &, const Remote &exporter) {
        LogCapture log;

        EXPECT_TRUE(
            falls_back(exporter.offer(Memory::VMM_FABRIC).key, "no_fabric"));
        EXPECT_EQ(1U, log.take("IMEX").size());
    });
}
