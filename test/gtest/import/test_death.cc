/* SPDX-License-Identifier: BSD-3-Clause
 * Memory that goes without a free event, and peers that go without a word. */

#include "common/stage.h"

#include <filesystem>
#include <set>

using namespace cis_test;

namespace
{

class Unseen : public KindTest
{
};
FOR_KINDS(Unseen, Memory::PLAIN, Memory::VMM_FD, Memory::POOL_FD);

class Killed : public KindTest
{
};
FOR_SHAREABLE_KINDS(Killed);

/* Waits, without progress, for the one mapping to close. */
void expect_revoked(const char *since, double start)
{
    EXPECT_TRUE(reaches("closes", 1));
    note(std::string("closed after ") + since, (now() - start) * 1e3, "ms");
    EXPECT_TRUE(imports_nothing());
    EXPECT_EQ(1U, counter("revocations"));
}

void expect_unseen_free_noticed(Stage &stage, Memory kind)
{
    stage.play([=](Actor &me, const Remote &exporter) {
        const Buffer local(UNIT);
        const Offer offer = exporter.offer(kind, 2 * UNIT, 2);
        const Rkey rkey(offer.key);

        /* Had a hook fired, this free would wait for the close. */
        sim().block("cuIpcCloseMemHandle,cuMemUnmap,cuMemFree");
        exporter.free(offer);
        sim().unblock("*");
        expect_revoked("an unseen free", now());
        EXPECT_EQ(0U, exporter.counter("revoke_timeouts"));
        EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(offer).get(local, rkey));
    });
}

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

TEST_P(Unseen, HooksOff)
{
    Stage stage(GetParam());

    stage.env("UCX_MEM_CUDA_HOOK_MODE", "none");
    expect_unseen_free_noticed(stage, GetParam());
}

TEST(UnseenEnd, MemoryEventsOff)
{
    Stage stage;

    stage.env("UCX_MEM_EVENTS", "n");
    expect_unseen_free_noticed(stage, Memory::PLAIN);
}

TEST(UnseenEnd, HookModuleMissing)
{
    Stage stage;

    stage.env("UCX_MODULES", "cudaipcsafe");
    expect_unseen_free_noticed(stage, Memory::PLAIN);
}

TEST(UnseenEnd, OneChunkInTheMiddleWithHooksOff)
{
    Stage stage;

    stage.env("UCX_MEM_CUDA_HOOK_MODE", "none");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::VMM_FD, 3 * UNIT, 3);

        me.keep(offer);
        exporter.call([=](Actor &it) {
            it.buffer(offer).unmap_chunk(1);
            it.buffer(offer).map_chunk(1);
        });
        expect_revoked("an unseen unmap", now());
    });
}

TEST(UnseenEnd, ContextReset)
{
    Stage stage;

    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer();

        me.keep(offer);
        exporter.call([=](Actor &it) {
            it.buffer(offer).forget();
            reset_primary_context();
        });
        expect_revoked("a context reset", now());
        EXPECT_TRUE(falls_back(offer.key, "stale_key"));
        EXPECT_TRUE(me.reads(exporter.offer()));
    });
}

TEST(UnseenEnd, ContextDestroyed)
{
    Stage stage;

    stage.play([](Actor &me, const Remote &importer) {
        Context context(0, Context::USER);
        const Offer offer = me.offer();

        importer.keep(offer);
        me.buffer(offer).forget();
        context.close();
        importer.call([](Actor &) { expect_revoked("cuCtxDestroy", now()); });
    });
}

/* Before the periodic check, asking for the memory must find that it is gone,
 * and so must packing what took its place. */
TEST_P(Unseen, IsFoundOutOnUse)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.env("UCX_MEM_CUDA_HOOK_MODE", "none")
        .setting("CHECK_INTERVAL", "1000s");
    stage.play([=](Actor &me, const Remote &exporter) {
        const Offer unused = exporter.offer(kind);

        exporter.free(unused);
        EXPECT_TRUE(falls_back(unused.key, "stale_key"));

        const Offer old = exporter.offer(kind);
        EXPECT_TRUE(me.reads(old));
        exporter.free(old);
        const Offer next = exporter.offer(kind);
        EXPECT_TRUE(me.reads(next));
        if (next.key.address == old.key.address) {
            EXPECT_TRUE(reaches("closes", 1));
        }
    });
}

TEST_P(Killed, ExporterGivesItsMemoryBack)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.sim("CAPACITY", "4M");
    stage
        .lead([=](Actor &me) {
            const Remote victim(me, 1);
            const Remote successor(me, 2);
            const Offer offer = victim.offer(kind, 2 * UNIT, 2);
            const Rkey rkey(offer.key);

            EXPECT_TRUE(me.reads(offer, rkey));
            const double start = now();
            me.rank.kill(victim.id);
            expect_revoked("SIGKILL", start);
            EXPECT_EQ(0U, sim().device_used(0));
            EXPECT_EQ(UCS_ERR_UNREACHABLE,
                      me.ep(offer).get(Buffer(UNIT), rkey));
            EXPECT_TRUE(falls_back(offer.key, "stale_key"));
            EXPECT_TRUE(me.reads(successor.offer(kind, 2 * UNIT, 2)));
        })
        .device(1);
    stage.follower();
    stage.follower();
    stage.run();
    EXPECT_EQ("", stage.hazards());
}

TEST_P(Killed, ImporterCostsTheExporterNothing)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.play([=](Actor &me, const Remote &importer) {
        const Offer offer    = me.offer(kind);
        const size_t sockets = open_sockets();

        importer.call([=](Actor &it) { it.keep(offer).ptr(); });
        me.rank.kill(importer.id);
        EXPECT_TRUE(eventually([&] { return open_sockets() == sockets; }));

        const uint64_t sent = counter("messages_sent");
        me.free(offer);
        EXPECT_EQ(sent, counter("messages_sent"));
        EXPECT_EQ(0U, counter("revoke_timeouts"));
        EXPECT_EQ(0U, sim().device_used(0));
    });
}

TEST(Death, OfAnImporterEndsTheWaitForIt)
{
    Stage stage;

    stage.lead([](Actor &me) {
        const Remote exporter(me, 1);
        const Remote importer(me, 2);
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
    stage.follower();
    stage.follower();
    stage.run();
}

/* These copies read memory of a dead process, so their data is worthless. */
TEST(Death, OfAnExporterEndsItsOperationsWithAnError)
{
    Stage stage;

    stage.play([](Actor &me, const Remote &exporter) {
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
    Stage stage;

    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer();

        me.rank.kill(exporter.id);
        EXPECT_TRUE(falls_back(offer.key, "stale_key"));
        EXPECT_EQ(0U, counter("opens"));
    });
}

TEST(Death, ByExitWithEverythingOpenCountsToo)
{
    Stage stage;

    stage.play([](Actor &me, const Remote &exporter) {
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
    Stage stage;

    stage.add(2, [](Rank &r) {
        const std::set<std::string> before = files_in_use();
        Actor me(r);

        r.send(r.peer(), me.offer());
        EXPECT_TRUE(me.reads(r.recv<Offer>(r.peer())));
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
            EXPECT_PRED2(contains, line, " @cuda_ipc_safe/");
        }
        r.barrier();
    });
    stage.run();
}

/* A busy machine could break any limit on time, so this checks what sets it. */
TEST(UnseenEnd, IsLookedForOftenEnoughByDefault)
{
    run_ranks(1, [](Rank &) {
        uct_md_config_t *config = nullptr;
        const auto value        = [&](const char *name) {
            char text[64] = "";

            CHECK_UCS(uct_config_get(config, name, text, sizeof(text)));
            return std::string(text);
        };

        CHECK_UCS(uct_md_config_read(component(), nullptr, nullptr, &config));
        EXPECT_EQ("500000.00us", value("CHECK_INTERVAL"));
        EXPECT_EQ("y", value("CHANNEL"));
        uct_config_release(config);
    });
}
