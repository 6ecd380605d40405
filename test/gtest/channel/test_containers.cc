/* SPDX-License-Identifier: BSD-3-Clause
 * Peers in containers: real namespaces, equal pids and no right to trace. */

#include "common/fixture.h"
#include "common/places.h"

#include <filesystem>
#include <fstream>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

using namespace cis_test;

namespace
{

FOR_KINDS(Containers, Memory::VMM_FD, Memory::VMM_FABRIC, Memory::POOL_FD,
          Memory::POOL_FABRIC);
FOR_NODE_KINDS(Untraceable);
FOR_SHAREABLE_KINDS(OwnNetwork);

/* Descriptors, revocation, invalidation and death. */
bool expect_whole_channel(Stage &stage, Memory kind)
{
    return stage.play([=](Actor &me, const Remote &exporter) {
        const Offer freed       = exporter.offer(kind, 2 * UNIT, 2);
        const Offer invalidated = exporter.offer(kind),
                    held        = exporter.offer(kind);
        const Buffer local(UNIT);

        EXPECT_TRUE(me.reads(freed, me.keep(freed)));
        exporter.free(freed);
        EXPECT_TRUE(imports_nothing());

        const Rkey invalidated_key(invalidated.key), held_key(held.key);
        exporter.invalidate(invalidated);
        EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(held).get(local, invalidated_key));
        EXPECT_TRUE(me.reads(held, held_key));

        me.rank.kill(exporter.id);
        EXPECT_TRUE(reaches("mappings", 0));
        EXPECT_TRUE(falls_back(held.key, "stale_key"));
        EXPECT_EQ(UCS_ERR_CONNECTION_RESET, me.ep(held).get(local, held_key));
    });
}

std::string channel_dir(const Stage &stage)
{
    const std::string dir = stage.dir() + "/c";

    std::filesystem::create_directory(dir);
    return dir;
}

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
        EXPECT_TRUE(reaches("closes", exports_in(kind, 2)));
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

/* vLLM pull request 55906. The driver refuses the plain handles of a process
 * that has the importer's PID number in another namespace. */
TEST(Container, WhosePlainHandlesAreRefusedHarmsNoOtherPeer)
{
    Stage stage;

    stage.rank(0).namespaces(CLONE_NEWPID);
    stage.rank(2).namespaces(CLONE_NEWPID);
    stage.play([](Actor &me, const Remote &outside, const Remote &inside) {
        LogCapture log;

        for (int round = 0; round < 2; ++round) {
            EXPECT_TRUE(falls_back(inside.offer().key, "equal_pids"));
            EXPECT_TRUE(me.reads(outside.offer()));
            EXPECT_TRUE(me.reads(inside.offer(Memory::VMM_FD)));
        }

        EXPECT_EQ(1U, log.take("--pid=host").size());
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

TEST_P(OwnNetwork, HasTheWholeChannelIfPidsAreShared)
{
    Stage stage(GetParam());

    stage.namespaces(CLONE_NEWNET);
    stage.prelude = [] { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); };
    expect_whole_channel(stage, GetParam());
}

TEST_P(Containers, ThatShareOnlyADirectoryHaveTheWholeChannel)
{
    Stage stage(GetParam());
    const std::string dir = channel_dir(stage);

    stage.namespaces(CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS);
    stage.setting("CHANNEL_DIR", dir);
    stage.prelude = forbid_tracing;
    if (expect_whole_channel(stage, GetParam())) {
        EXPECT_TRUE(std::filesystem::is_empty(dir));
    }
}

/* As with an emptyDir in each pod. Their roots have the same inode number. */
TEST(ChannelDir, ThatIsNotSharedMeansNoChannelAndNotADeadPeer)
{
    Stage stage(Memory::VMM_FABRIC);
    const std::string dir = channel_dir(stage);

    stage.namespaces(CLONE_NEWNET | CLONE_NEWNS).setting("CHANNEL_DIR", dir);
    stage.prelude = [=] {
        ASSERT_EQ(0, mount("none", dir.c_str(), "tmpfs", 0, "mode=700"));
        forbid_tracing();
    };
    stage.play([](Actor &me, const Remote &exporter) {
        LogCapture log;

        EXPECT_TRUE(me.reads(exporter.offer(Memory::VMM_FABRIC)));
        EXPECT_EQ(1U, log.take("no channel to a peer").size());
    });
}

TEST(ChannelDir, IsClearedOfWhatTheKilledLeaveAndOfNothingElse)
{
    Stage stage;
    const std::string dir = channel_dir(stage);

    stage.setting("CHANNEL_DIR", dir);
    stage.play([=](Actor &me, const Remote &killed, const Remote &living) {
        const auto count = [=] {
            return std::distance(std::filesystem::directory_iterator(dir), {});
        };

        std::ofstream(dir + "/other") << 1;
        killed.offer();
        living.offer();
        me.rank.kill(killed.id);
        EXPECT_EQ(3, count());
        me.offer();
        EXPECT_EQ(3, count());
        me.close();
        EXPECT_EQ(2, count());

        living.start([](Actor &it) { it.rank.exit(); });
        me.rank.await_exit(living.id);
        EXPECT_EQ(1, count());
        EXPECT_EQ("1", read_file(dir + "/other"));
    });
}

TEST(ChannelDir, ThatIsUnfitIsExplainedAndCostsNothingElse)
{
    namespace fs = std::filesystem;

    for (const auto &[name, cause] :
         {std::pair<std::string, std::string>{"missing", "No such file"},
          {Bytes(80, 'x'), "too long"},
          {"open", "changed by other users"},
          {"open/in", "changed by other users"},
          {"file", "not a directory"}}) {
        Stage stage;
        const std::string dir = channel_dir(stage);

        fs::create_directories(dir + "/" + Bytes(80, 'x'));
        fs::create_directories(dir + "/open/in");
        fs::permissions(dir + "/open", fs::perms::all);
        std::ofstream(dir + "/file") << 1;
        stage.rank(1)
            .setting("CHANNEL_DIR", dir + "/" += name)
            .allow_log("CHANNEL_DIR");
        stage.play([](Actor &me, const Remote &exporter) {
            EXPECT_TRUE(me.reads(exporter.offer(Memory::VMM_FD)));
        });
        EXPECT_EQ(1U, lines_with(stage.output(1), cause).size()) << name;
        EXPECT_TRUE(fs::is_empty(dir + "/open/in"));
    }
}

/* There is no channel, so only what fits in a key can be opened. */
TEST_P(OwnNetwork, OpensWhatTheKeyHoldsAndExplainsTheRest)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.rank(1).namespaces(CLONE_NEWNET);
    stage.prelude = forbid_tracing;
    stage.play([=](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(kind);
        LogCapture log;

        if ((kind == Memory::VMM_FD) || (kind == Memory::POOL_FD)) {
            EXPECT_TRUE(falls_back(offer.key, "peer_unreachable"));
            EXPECT_EQ(1U, log.take("network namespace").size());
            return;
        }

        EXPECT_TRUE(me.reads(offer));
        EXPECT_TRUE(me.reads(exporter.offer(kind)));
        EXPECT_EQ(1U, log.take("no channel to a peer").size());
        if (kind == Memory::VMM_FABRIC) {
            EXPECT_TRUE(me.reads(exporter.offer(kind, 2 * UNIT, 2)));
        }
    });
}
