/* SPDX-License-Identifier: BSD-3-Clause
 * Peers in containers: real namespaces, equal pids and no right to trace. */

#include "common/places.h"
#include "ucp/traffic.h"

#include <sched.h>
#include <unistd.h>

using namespace cis_test;

namespace
{

class Containers : public KindTest
{
};
FOR_KINDS(Containers, Memory::VMM_FD, Memory::VMM_FABRIC, Memory::POOL_FD,
          Memory::POOL_FABRIC);

class Untraceable : public KindTest
{
};
FOR_KINDS(Untraceable, Memory::PLAIN, Memory::VMM_FD, Memory::POOL_FD);

class OwnNetwork : public KindTest
{
};
FOR_SHAREABLE_KINDS(OwnNetwork);

} // namespace

TEST_P(Containers, WithEqualPidsAreToldApart)
{
    const Memory kind  = GetParam();
    const auto is_init = [] { ASSERT_EQ(1, getpid()); };
    Stage stage(kind);

    stage.namespaces(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS);
    stage.lead(
        [=](Actor &me) {
            const Remote left(me, 1);
            const Remote right(me, 2);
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
        },
        is_init);
    stage.follower(is_init);
    stage.follower(is_init);
    stage.run();
    EXPECT_EQ("", stage.hazards());
}

TEST(Container, CarriesUcpTrafficDirectly)
{
    Stage stage;

    stage.namespaces(CLONE_NEWPID).env("UCX_POSIX_USE_PROC_LINK", "n");
    stage.add(2, [](Rank &r) {
        Traffic(r, Traffic::DIRECT, Memory::VMM_FD, 2).all();
    });
    stage.run();
}

/* vLLM pull request 55906. The simulator refuses plain handles from another
 * PID namespace, as the driver is reported to. */
TEST(Container, WhosePlainHandlesAreRefusedHarmsNoOtherPeer)
{
    Stage stage;

    stage.sim("PID_NS", "0");
    stage.lead([](Actor &me) {
        const Remote outside(me, 1);
        const Remote inside(me, 2);
        LogCapture log;

        for (int round = 0; round < 2; ++round) {
            EXPECT_TRUE(falls_back(inside.offer().key, "open_refused"));
            EXPECT_TRUE(me.reads(outside.offer()));
            EXPECT_TRUE(me.reads(inside.offer(Memory::VMM_FD)));
        }

        EXPECT_EQ(1U, log.take("PID namespace").size());
    });
    stage.follower();
    stage.follower().namespaces(CLONE_NEWPID);
    stage.run();
}

/* PyTorch issue 165685. */
TEST_P(Untraceable, PeersStillShare)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.lead(
        [=](Actor &me) {
            EXPECT_TRUE(me.reads(Remote(me, 1).offer(kind, 2 * UNIT, 2)));
        },
        forbid_tracing);
    stage.follower(forbid_tracing);
    stage.run();
}

/* There is no channel, so only what fits in a key can be opened. */
TEST_P(OwnNetwork, OpensWhatTheKeyHoldsAndExplainsTheRest)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.lead([=](Actor &me) {
        const Remote exporter(me, 1);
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
    stage.follower().namespaces(CLONE_NEWNET);
    stage.run();
}
