/* SPDX-License-Identifier: BSD-3-Clause
 * The channel keeps out of the application's way: exec, fork, signals, CPU. */

#include "common/fixture.h"

#include <csignal>
#include <fcntl.h>
#include <set>
#include <sys/resource.h>
#include <unistd.h>

using namespace cis_test;

namespace
{

std::set<int> inherited_by_exec()
{
    std::set<int> fds;

    for (int fd = 0; fd < 1024; ++fd) {
        if (fcntl(fd, F_GETFD) == 0) {
            fds.insert(fd);
        }
    }

    return fds;
}

/* A child that lives until the test ends it, or at most for a minute. */
pid_t fork_sleeper(Actor &)
{
    int ready[2] = {};
    char nothing = 0;

    EXPECT_EQ(0, pipe(ready));
    const pid_t child = fork();
    close(ready[1]);
    if (child == 0) {
        sleep(60);
        _exit(0);
    }

    EXPECT_EQ(0, read(ready[0], &nothing, 1));
    close(ready[0]);
    if (child < 0) {
        throw Error("cannot fork");
    }

    return child;
}

} // namespace

/* The import is held up, to see the descriptors that it received. */
/* CRIU cannot checkpoint a process that has a socket to another. */
TEST(Hygiene, NoSocketOutlastsThePeersLastEndpointAndKey)
{
    Stage().run(2, [](Rank &r) {
        Actor me(r);
        const Offer theirs   = me.trade(me.offer());
        const size_t sockets = open_sockets();
        Ep ep(me.iface, theirs.address);

        r.barrier();
        Rkey rkey(theirs.key);

        r.barrier();
        EXPECT_EQ(sockets + 2, open_sockets());
        r.barrier();
        ep.close();
        rkey.release();
        EXPECT_TRUE(eventually([&] { return open_sockets() == sockets; }));
        r.barrier();
        EXPECT_TRUE(me.reads(theirs));
        r.barrier();
    });
}

TEST(HygieneThreads, DescriptorsAreClosedOnExec)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &other) {
        const char *import         = "cuMemImportFromShareableHandle";
        const std::set<int> before = inherited_by_exec();
        const Offer theirs         = other.offer(Memory::VMM_FD, 3 * UNIT, 3);

        other.read(me.offer(Memory::VMM_FD));
        const size_t descriptors = open_descriptors();
        sim().block(import);
        in_threads(2, [&](int thread) {
            if (thread == 0) {
                me.keep(theirs);
                return;
            }

            wait_until(import, [&] { return sim().waiting(import) != 0; });
            EXPECT_GT(open_descriptors(), descriptors + 1);
            EXPECT_EQ(before, inherited_by_exec());
            sim().unblock(import);
        });
    });
}

TEST(Hygiene, AForkedChildDoesNotKeepAnExporterAlive)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer opened   = exporter.offer();
        const Offer unopened = exporter.offer();
        const Rkey rkey(opened.key);
        const pid_t child =
            exporter.call([](Actor &it) { return fork_sleeper(it); });

        EXPECT_TRUE(me.reads(opened, rkey));
        me.rank.kill(exporter.id);
        EXPECT_TRUE(reaches("closes", 1));
        EXPECT_TRUE(falls_back(unopened.key, "stale_key"));
        EXPECT_EQ(0, kill(child, SIGKILL));
    });
}

TEST(Hygiene, AForkedChildDoesNotKeepAnImporterAlive)
{
    Stage stage;

    stage.setting("REVOKE_TIMEOUT", "5s");
    stage.play([](Actor &me, const Remote &importer) {
        const Offer offer = me.offer();

        importer.keep(offer);
        const pid_t child =
            importer.call([](Actor &it) { return fork_sleeper(it); });
        me.rank.kill(importer.id);
        me.free(offer);
        EXPECT_EQ(0U, counter("revoke_timeouts"));
        EXPECT_EQ(0, kill(child, SIGKILL));
    });
}

TEST(Hygiene, OurThreadsBlockSignalsAndTheCallersMaskStays)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const auto own_mask = [] {
            return lines_with(read_file("/proc/thread-self/status"), "SigBlk");
        };
        const auto before = own_mask();

        me.keep(exporter.offer());
        EXPECT_EQ(before, own_mask());
        /* The C library blocks everything while a thread starts. */
        EXPECT_TRUE(eventually(threads_sleep));
        for (const std::string &line : thread_status("SigBlk")) {
            const uint64_t mask = std::stoull(line.substr(8), nullptr, 16);

            for (const int number : {SIGHUP, SIGINT, SIGUSR1, SIGPIPE, SIGALRM,
                                     SIGTERM, SIGCHLD, SIGPROF, SIGRTMAX}) {
                EXPECT_NE(0U, (mask >> (number - 1)) & 1) << strsignal(number);
            }
        }
    });
}

TEST(Hygiene, NothingRunsWithNothingToWatch)
{
    Stage stage;

    /* Without UCM's module, an owner has to look for frees. */
    stage.setting("CHECK_INTERVAL", "10ms").env("UCX_MODULES", "cudaipcsafe");
    stage.play([](Actor &me, const Remote &importer) {
        EXPECT_TRUE(thread_status("Name").empty());

        const Offer offer = me.offer();
        me.offer();
        EXPECT_TRUE(eventually(threads_sleep)) << "nothing is imported";

        importer.keep(offer);
        EXPECT_TRUE(eventually([] { return !threads_sleep(); }));
        importer.call([](Actor &) { EXPECT_TRUE(eventually(threads_sleep)); });

        me.free(offer);
        EXPECT_TRUE(eventually(threads_sleep)) << "the import has ended";
        me.close();
        EXPECT_TRUE(eventually([] { return thread_status("Name").empty(); }));
    });
}

/* The words lie in a memory file, and so do the simulator's buffers. */
TEST(FileSizeLimit, OfOnePageSharesMemoryUnderManyKeys)
{
    Stage().play([](Actor &me, const Remote &importer) {
        auto buffer  = std::make_unique<Buffer>(UNIT);
        rlimit usual = {};

        buffer->fill(1);
        ASSERT_EQ(0, getrlimit(RLIMIT_FSIZE, &usual));
        const rlimit small = {4096, usual.rlim_max};

        ASSERT_EQ(0, setrlimit(RLIMIT_FSIZE, &small));
        for (int i = 0; i < 1000; ++i) {
            me.dereg(me.share(*buffer, 1));
        }

        const Offer offer = me.share(*buffer, 1);

        ASSERT_EQ(0, setrlimit(RLIMIT_FSIZE, &usual));
        importer.read(offer);
        buffer.reset();
        importer.call(
            [=](Actor &) { EXPECT_TRUE(falls_back(offer.key, "stale_key")); });
    });
}
