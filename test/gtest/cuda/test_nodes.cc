/* SPDX-License-Identifier: BSD-3-Clause
 * Peers on other simulated nodes, in and out of a multi-node NVLink fabric. */

#include "common/places.h"
#include "ucp/traffic.h"

using namespace cis_test;

namespace
{

class Fabric : public KindTest
{
};
FOR_KINDS(Fabric, Memory::VMM_FABRIC, Memory::POOL_FABRIC);

Options &add_follower(Stage &stage, int node, int cluster, int clique = 0)
{
    return on_node(stage, stage.follower(), node, cluster, clique);
}

Options &add_lead(Stage &stage, int cluster,
                  const std::function<void(Actor &)> &script)
{
    return on_node(stage, stage.lead(script), 0, cluster);
}

/* Both ends must agree. */
bool reachable(Actor &me, int id)
{
    const Remote other(me, id);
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
    for (const int node : {0, 1}) {
        on_node(stage, stage.add([=](Rank &r) {
            plug_cable(r);
            body(r);
        }),
                node, (node == 0) ? 1 : second_cluster);
    }

    stage.run();
}

} // namespace

TEST(Nodes, AreReachableOnlyWithinOneFabric)
{
    Stage stage;

    add_lead(stage, 1, [](Actor &me) {
        EXPECT_TRUE(reachable(me, 1));
        EXPECT_FALSE(reachable(me, 2)) << "another cluster";
        EXPECT_FALSE(reachable(me, 3)) << "another clique";
        EXPECT_FALSE(reachable(me, 4)) << "no fabric";
        EXPECT_FALSE(reachable(me, 5)) << "turned off";
        EXPECT_TRUE(reachable(me, 6)) << "this node";
    });
    add_follower(stage, 1, 1);
    add_follower(stage, 2, 2);
    add_follower(stage, 3, 1, 1);
    add_follower(stage, 4, 0);
    add_follower(stage, 5, 1).setting("ENABLE_MNNVL", "n");
    add_follower(stage, 0, 1).setting("ENABLE_MNNVL", "n");
    stage.run();
}

TEST(Nodes, WithNoFabricAtAllAreUnreachable)
{
    Stage stage;

    add_lead(stage, 0, [](Actor &me) {
        const Offer offer = Remote(me, 1).offer();

        EXPECT_FALSE(reachable(me, 1));
        EXPECT_EQ(UCS_ERR_UNREACHABLE, Rkey(offer.key, std::nothrow).status);
        EXPECT_EQ(0U, sim().calls("cuIpcOpenMemHandle"));
    }).allow_log("no_fabric");
    add_follower(stage, 1, 0);
    stage.run();
}

TEST_P(Fabric, CarriesUcpTrafficBetweenNodes)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    run_ucp(stage, 1,
            [=](Rank &r) { Traffic(r, Traffic::DIRECT, kind, 1).all(); });
}

TEST_P(Fabric, MemoryComesBackWhenTheMappingExpires)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.setting("CACHE_IDLE_TIME", "50ms");
    add_lead(stage, 1, [=](Actor &me) {
        const Remote importer(me, 1);
        const Offer offer = me.offer(kind);

        importer.read(offer);
        me.free(offer);
        EXPECT_TRUE(eventually([] { return sim().device_used(0) == 0; }));
        EXPECT_EQ(1U, importer.counter("expiries"));
        importer.read(me.offer(kind));
    });
    add_follower(stage, 1, 1);
    stage.run();
}

TEST(Nodes, InOneFabricExplainWhatNeedsAFabricHandle)
{
    Stage stage;

    add_lead(stage, 1, [](Actor &me) {
        const Remote exporter(me, 1);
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
    add_follower(stage, 1, 1);
    stage.run();
}

TEST(Nodes, InOneFabricStillDeliverPlainMemory)
{
    Stage stage;

    stage.allow_log("no_fabric");
    run_ucp(stage, 1, [](Rank &r) {
        Traffic(r, Traffic::ANY, Memory::PLAIN, 1).all();
        EXPECT_EQ(counter("fallbacks"), counter("fallback_no_fabric"));
    });
}

TEST(Nodes, OfDifferentFabricsAreLeftToOtherTransports)
{
    Stage stage;

    run_ucp(stage, 2, [](Rank &r) {
        const Route route;

        Traffic(r, Traffic::ANY, Memory::VMM_FABRIC, 1).all();
        EXPECT_TRUE(route.bypassed());
        EXPECT_EQ(0U, counter("fallbacks"));
    });
}

TEST(Nodes, AnImporterWithoutAnImexChannelIsToldSo)
{
    Stage stage;

    add_lead(stage, 1, [](Actor &me) {
        LogCapture log;

        EXPECT_TRUE(falls_back(Remote(me, 1).offer(Memory::VMM_FABRIC).key,
                               "no_fabric"));
        EXPECT_EQ(1U, log.take("IMEX").size());
    }).sim("IMEX", "0");
    add_follower(stage, 1, 1);
    stage.run();
}
