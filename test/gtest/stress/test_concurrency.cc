/* SPDX-License-Identifier: BSD-3-Clause
 * Many workers in many threads, and fork after initialisation. */

#include "common/support.h"

#include <atomic>
#include <sys/wait.h>
#include <unistd.h>

using namespace cis_test;
using namespace cis_test::safety;

namespace
{

constexpr size_t SIZE = 64 * KiB;

/* Runs the action in a child, which must then exit without having failed. */
void in_a_child(const std::function<void()> &action)
{
    int status      = -1;
    const pid_t pid = fork();

    ASSERT_GE(pid, 0);
    if (pid == 0) {
        alarm(unsigned(scaled(WAIT_LIMIT)));
        action();
        _exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
    }

    ASSERT_EQ(pid, waitpid(pid, &status, 0));
    EXPECT_EQ(0, status);
}

} // namespace

TEST(Concurrency, ThreadsShareKeysAndMappings)
{
    constexpr int threads = 5;
    constexpr int rounds  = 60;

    for (const char *cache : {"y", "n"}) {
        Job job;

        job.setting("CACHE", cache);
        add_client(job, [](Exporter &exporter) {
            std::vector<Key> keys;
            const Md md;
            const Route route;
            CUcontext context = current_context();

            for (const Memory kind : SHAREABLE) {
                keys.push_back(exporter.share(SIZE, keys.size(), kind));
            }

            const Rkey shared(keys[0]);
            in_threads(threads, [&](int thread) {
                const PushContext scope(context);
                const Buffer local(SIZE);
                Iface iface(md);
                const Ep ep(iface, exporter.address);

                for (int i = 0; i < rounds; ++i) {
                    const size_t pick = (thread + i) % keys.size();
                    const Rkey own(keys[pick]);
                    const Rkey zeroed(Key{}, std::nothrow);

                    EXPECT_EQ(UCS_ERR_UNREACHABLE, zeroed.status);
                    ASSERT_EQ(UCS_OK, ep.get_sync(local, own));
                    ASSERT_TRUE(local.holds(pick));
                    ASSERT_EQ(UCS_OK, ep.get_sync(local, shared));
                    ASSERT_TRUE(local.holds(0));
                }
            });
            EXPECT_EQ(2 * SIZE * threads * rounds, counter("get_bytes"));
        });
        job.run();
    }
}

/* The last domain's close stops what the next one's open starts. */
TEST(Concurrency, ThreadsOpenAndCloseDomainsAtOnce)
{
    constexpr int threads = 4;
    constexpr int rounds  = 40;

    run_client([](Exporter &exporter) {
        const Key key     = exporter.share(SIZE, 1, Memory::VMM_FD);
        CUcontext context = current_context();
        const Footprint before;

        in_threads(threads, [&](int) {
            const PushContext scope(context);

            for (int i = 0; i < rounds; ++i) {
                const Buffer local(SIZE);
                Link link(exporter.address);
                const Rkey rkey(key);

                link.md.share(local);
                ASSERT_EQ(UCS_OK, link.ep.get_sync(local, rkey));
                ASSERT_TRUE(local.holds(1));
            }
        });
        EXPECT_EQ(SIZE * threads * rounds, counter("get_bytes"));
        EXPECT_TRUE(before.restored());
    });
}

TEST(Concurrency, UcpWorkersInThreads)
{
    constexpr int threads = 4;
    constexpr int rounds  = 20;
    Job job;

    job.env("UCX_RNDV_THRESH", "0");
    job.add(2, [](Rank &r) {
        CUcontext context = current_context();
        Ucp owner;
        std::deque<Ucp> workers;
        std::deque<UcpEp> eps;

        for (int i = 0; i < threads; ++i) {
            eps.emplace_back(workers.emplace_back(&owner), r, r.peer());
        }

        const Route route;
        in_threads(threads, [&](int t) {
            const PushContext scope(context);

            for (int i = 0; i < rounds; ++i) {
                const Buffer out(SIZE);
                const Buffer in(SIZE);
                const uint64_t seed = 2 * ((t * rounds) + i);

                out.fill(seed + r.id());
                ASSERT_EQ(UCS_OK, workers[t].wait_all(
                                      {workers[t].tag_recv(in.ptr(), SIZE),
                                       eps[t].tag_send(out.ptr(), SIZE)}));
                ASSERT_TRUE(in.holds(seed + r.peer()));
            }
        });
        EXPECT_TRUE(
            route.carried_overall(r, 2 * SIZE * threads * rounds, &owner));
    });
    job.run();
}

TEST(Concurrency, AForkedChildReleasesAllAndHarmsNothing)
{
    Job job;

    job.allow_log("cuda_safe: ");
    job.add(2, [](Rank &r) {
        const Buffer own(SIZE, Memory::VMM_FD);
        const Buffer local(SIZE);
        Uct uct(r);

        own.fill(r.id());
        r.send(r.peer(), uct.md.share(own));
        const Key key = r.recv<Key>(r.peer());
        const Route route;
        Rkey rkey(key);
        Completion done;
        Hold hold;

        ASSERT_EQ(UCS_INPROGRESS, uct.ep.get(local, rkey, 0, &done));
        in_a_child([&] {
            EXPECT_EQ(UCS_ERR_UNREACHABLE, Rkey(key, std::nothrow).status);
            EXPECT_FALSE(posted(uct.ep.put_sync(local, rkey)));
            rkey.release();
            uct.ep.close();
            uct.iface.close();
            uct.md.close();
        });
        hold.release();
        EXPECT_EQ(UCS_OK, done.wait(uct.iface));
        EXPECT_TRUE(local.holds(r.peer()));
        r.barrier();

        /* This takes the channel, which the child must have left alone. */
        const Buffer later(SIZE, Memory::VMM_FD);
        later.fill(r.id() + 2);
        r.send(r.peer(), uct.md.share(later));
        EXPECT_EQ(UCS_OK, uct.ep.get_sync(local, Rkey(r.recv<Key>(r.peer()))));
        EXPECT_TRUE(local.holds(r.peer() + 2));
        EXPECT_TRUE(route.carried(2 * SIZE));
        r.barrier();
    });
    job.run();
}

TEST(Concurrency, ForkWhileAnotherThreadTransfers)
{
    Job job;

    job.setting("CACHE", "n");
    add_client(job, [](Exporter &exporter) {
        const Key key     = exporter.share(SIZE, 1, Memory::POOL_FD);
        CUcontext context = current_context();
        const Link link(exporter.address);
        Rkey rkey(exporter.share(SIZE, 2, Memory::POOL_FD));
        std::atomic<bool> forking = true;

        in_threads(2, [&](int thread) {
            const PushContext scope(context);

            for (int i = 0; (thread == 0) && (i < 30); ++i) {
                in_a_child([&] { rkey.release(); });
            }

            if (thread == 0) {
                forking = false;
            }

            while (forking) {
                ASSERT_TRUE(link.reads(key, 1));
            }
        });
    });
    job.run();
}
