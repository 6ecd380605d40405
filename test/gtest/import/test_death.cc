/* SPDX-License-Identifier: BSD-3-Clause
 * Peers that go without a word. */

#include "common/fixture.h"

#include <filesystem>
#include <set>

using namespace cis_test;

namespace
{

FOR_SHAREABLE_KINDS(Killed);

/* The paths of this process's open and mapped files, libraries apart. */
std::set<std::string> files_in_use()
{
    std::set<std::string> paths;

    for (const char *dir : {"/proc/self/fd", "/proc/self/map_files"}) {
        for (const auto &entry : std::filesystem::directory_iterator(dir)) {
            std::error_code closed;
            const std::string path = read_symlink(entry.path(), closed);

            if ((path.rfind('/', 0) == 0) && (path.rfind("/proc/", 0) != 0) &&
                !contains(path, ".so") && !contains(path, "(deleted)")) {
                paths.insert(path);
            }
        }
    }

    return paths;
}

} // namespace

TEST_P(Killed, ExporterGivesItsMemoryBack)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    if (on_sim()) {
        stage.sim("CAPACITY", "4M");
        stage.rank(0).device(1);
    }

    stage.play([=](Actor &me, const Remote &victim, const Remote &successor) {
        const Offer offer = victim.offer(kind, 2 * UNIT, 2);
        const Rkey rkey(offer.key);

        EXPECT_TRUE(me.reads(offer, rkey));
        const double start = now();
        me.rank.kill(victim.id);
        expect_revoked("SIGKILL", start, exports_in(kind, 2));
        EXPECT_EQ(0U, on_sim() ? sim().device_used(0) : 0);
        EXPECT_EQ(UCS_ERR_CONNECTION_RESET,
                  me.ep(offer).get(Buffer(UNIT), rkey));
        EXPECT_TRUE(falls_back(offer.key, "stale_key"));
        EXPECT_TRUE(me.reads(successor.offer(kind, 2 * UNIT, 2)));
    });
    EXPECT_EQ("", stage.hazards());
}

TEST_P(Killed, ImporterCostsTheExporterNothing)
{
    const Memory kind = GetParam();

    Stage(kind).play([=](Actor &me, const Remote &importer) {
        const Offer offer    = me.offer(kind);
        const size_t sockets = open_sockets();

        importer.call([=](Actor &it) { it.keep(offer).ptr(); });
        me.rank.kill(importer.id);
        EXPECT_TRUE(eventually([&] { return open_sockets() == sockets; }));

        const uint64_t sent = counter("messages_sent");
        me.free(offer);
        EXPECT_EQ(sent, counter("messages_sent"));
        EXPECT_EQ(0U, counter("revoke_timeouts"));
        EXPECT_EQ(0U, on_sim() ? sim().device_used(0) : 0);
    });
}

TEST(Death, OfAnImporterEndsTheWaitForIt)
{
    Stage().play([](Actor &me, const Remote &exporter, const Remote &importer) {
        const Offer offer = exporter.offer();

        importer.call([=](Actor &it) { it.keep(offer).ptr(); });
        const uint64_t received = importer.counter("messages_received");
        exporter.start([=](Actor &it) { it.free(offer); });
        wait_until("the revocation", [&] {
            return importer.counter("messages_received") > received;
        });
        me.rank.kill(importer.id);
        exporter.finish();
        EXPECT_EQ(0U, exporter.counter("revoke_timeouts"));
    });
}

/* These copies read memory of a dead process, so their data is worthless. */
TEST(Death, OfAnExporterEndsItsOperationsWithAnError)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Buffer local(UNIT);
        const Offer offer = exporter.offer();
        const Rkey rkey(offer.key);
        const size_t sockets = open_sockets();
        Completion done[8];
        Hold hold;

        for (Completion &one : done) {
            ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).get(local, rkey, 0, &one));
        }

        me.rank.kill(exporter.id);
        EXPECT_TRUE(eventually([&] { return open_sockets() < sockets; }));
        EXPECT_EQ(0U, counter("closes"));
        hold.release();
        for (const Completion &one : done) {
            EXPECT_NE(UCS_OK, one.wait(me.iface));
            EXPECT_EQ(1, one.calls);
        }

        EXPECT_TRUE(reaches("closes", 1));
    });
}

TEST(Death, BeforeTheFirstUnpackOpensNothing)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer();

        me.rank.kill(exporter.id);
        EXPECT_TRUE(falls_back(offer.key, "stale_key"));
        EXPECT_EQ(0U, counter("opens"));
    });
}

TEST(Death, ByExitWithEverythingOpenCountsToo)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        me.keep(exporter.offer());
        exporter.start([](Actor &it) { it.rank.exit(); });
        expect_revoked("exit", now());
    });
}

TEST(Death, OfTheLastDomainRevokesAndAnotherStartsAfresh)
{
    Stage stage;

    stage.play([](Actor &me, const Remote &importer) {
        const Offer offer = me.offer();

        importer.keep(offer);
        me.close();
        me.free(offer);
        importer.expect_no_imports();

        Actor again(me.rank);
        const Offer next = again.offer();
        importer.call([=](Actor &it) {
            Actor fresh(it.rank);

            EXPECT_TRUE(fresh.reads(next));
        });
        again.free(next);
        importer.expect_no_imports();
    });
    EXPECT_EQ("", stage.hazards());
}

/* What is never made cannot be left behind. */
TEST(Death, CanLeaveNoFile)
{
    Stage().run(2, [](Rank &r) {
        const std::set<std::string> before = files_in_use();
        Actor me(r);

        EXPECT_TRUE(me.reads(me.trade(me.offer())));
        for (const std::string &path : files_in_use()) {
            EXPECT_TRUE((before.count(path) != 0) ||
                        contains(path, "/dev/nvidia") ||
                        contains(path, getenv("CUDASIM_WORLD")))
                << path;
        }

        const auto sockets =
            lines_with(read_file("/proc/self/net/unix"), "cuda_ipc_safe");
        EXPECT_FALSE(sockets.empty());
        for (const std::string &line : sockets) {
            EXPECT_PRED2(contains, line, " @cuda_ipc_safe");
        }
        r.barrier();
    });
}
