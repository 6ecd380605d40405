/* SPDX-License-Identifier: BSD-3-Clause
 * Peers in containers: real namespaces, equal pids and no right to trace. */

#include "common/fixture.h"
#include "common/places.h"

#include <sched.h>
#include <unistd.h>

using namespace cis_test;

namespace
{

FOR_KINDS(Containers, Memory::VMM_FD, Memory::VMM_FABRIC, Memory::POOL_FD,
          Memory::POOL_FABRIC);
FOR_NODE_KINDS(Untraceable);
FOR_SHAREABLE_KINDS(OwnNetwork);

} // namespace

TEST_P(Containers, WithEqualPidsAreToldApart)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.namespaces(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS);
    stage.prelude = [] { ASSERT_EQ(1, getpid()); };
    stage.play([=](Actor &me, const Remote &left, const Remote &right) {
        const Offer one = left.offer(kind, 2 * UNIT, 2);
        const Offer two = right.offer(kind, 2 * UNIT, 2);
        const Rkey rkey(two.key);

        EXPECT_TRUE(me.iface.can_reach(one.address));
        EXPECT_FALSE(me.ep(one).is_connected_to(two.address));
        EXPECT_TRUE(me.reads(one));
        EXPECT_TRUE(me.reads(two, rkey));
        EXPECT_EQ(2U, counter("peers"));

        me.rank.kill(left.id);
        EXPECT_TRUE(reaches("closes", 1));
        EXPECT_TRUE(me.reads(two, rkey));
        right.free(two);
        EXPECT_TRUE(imports_nothing());
    });
    EXPECT_EQ("", stage.hazards());
}

TEST(Container, CarriesUcpTrafficDirectly)
{
    Stage stage;

    stage.namespaces(CLONE_NEWPID).env("UCX_POSIX_USE_PROC_LINK", "n");
    stage.run(2, [](Rank &r) { Traffic(r, {Memory::VMM_FD}).all(); });
}

/* vLLM pull request 55906. The simulator refuses plain handles from another
 * PID namespace, as the driver is reported to. */
TEST(Container, WhosePlainHandlesAreRefusedHarmsNoOtherPeer)
{
    Stage stage;

    stage.sim("PID_NS", "0");
    stage.rank(2).namespaces(CLONE_NEWPID);
    stage.play([](Actor &me, const Remote &outside, const Remote &inside) {
        LogCapture log;

        for (int round = 0; round < 2; ++round) {
            EXPECT_TRUE(falls_back(inside.offer().key, "open_refused"));
            EXPECT_TRUE(me.reads(outside.offer()));
            EXPECT_TRUE(me.reads(inside.offer(Memory::VMM_FD)));
        }

        EXPECT_EQ(1U, log.take("PID namespace").size());
    });
}

/* PyTorch issue 165685. */
TEST_P(Untraceable, PeersStillShare)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.prelude = forbid_tracing;
    stage.play([=](Actor &me, const Remote &exporter) {
        EXPECT_TRUE(me.reads(exporter.offer(kind, 2 * UNIT, 2)));
    });
}

/* There is no channel, so only what fits in a key can be opened. */
TEST_P(OwnNetwork, OpensWhatTheKeyHoldsAndExplainsTheRest)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.rank(1).namespaces(CLONE_NEWNET);
    stage.play([=](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(kind);
        LogCapture log;

        if ((kind == Memory::VMM_FD) || (kind == Memory::POOL_FD)) {
            EXPECT_TRUE(falls_back(offer.key, "peer_unreachable"));
            EXPECT_EQ(1U, log.take("network namespace").size());
            return;
        }

        EXPECT_TRUE(me.reads(offer));
        if (kind == Memory::VMM_FABRIC) {
            EXPECT_TRUE(falls_back(exporter.offer(kind, 2 * UNIT, 2).key,
                                   "peer_unreachable"));
            EXPECT_EQ(1U, log.take("network namespace").size());
        }
    });
}
