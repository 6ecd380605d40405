/* SPDX-License-Identifier: BSD-3-Clause
 * Many workers in many threads, and fork after initialisation. */

#include "common/fixture.h"

#include <atomic>

using namespace cis_test;

namespace
{

constexpr size_t SIZE = 64 * KiB;

} // namespace

TEST(Concurrency, ThreadsShareKeysAndMappings)
{
    constexpr int threads = 5;
    constexpr int rounds  = 60;

    for (const char *cache : {"y", "n"}) {
        Stage stage;

        stage.setting("CACHE", cache);
        stage.play([](Actor &me, const Remote &exporter) {
            std::vector<Offer> offers;
            CUcontext context = current_context();

            for (const Memory kind : SHAREABLE) {
                offers.push_back(exporter.offer(kind, SIZE));
            }

            const Rkey shared(offers[0].key);
            in_threads(threads, [&](int thread) {
                const PushContext scope(context);
                const Buffer local(SIZE);
                Iface iface(me.md);
                const Ep ep(iface, offers[0].address);

                for (int i = 0; i < rounds; ++i) {
                    const Offer &offer = offers[(thread + i) % offers.size()];
                    const Rkey own(offer.key);
                    const Rkey zeroed(Key{}, std::nothrow);

                    EXPECT_EQ(UCS_ERR_UNREACHABLE, zeroed.status);
                    ASSERT_EQ(UCS_OK, ep.get_sync(local, own));
                    ASSERT_TRUE(local.holds(offer.seed));
                    ASSERT_EQ(UCS_OK, ep.get_sync(local, shared));
                    ASSERT_TRUE(local.holds(offers[0].seed));
                }
            });
            EXPECT_EQ(2 * SIZE * threads * rounds, counter("get_bytes"));
        });
    }
}

/* The last domain's close stops what the next one's open starts. */
TEST(Concurrency, ThreadsOpenAndCloseDomainsAtOnce)
{
    constexpr int threads = 4;
    constexpr int rounds  = 40;

    Stage().play([](const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::VMM_FD, SIZE);
        CUcontext context = current_context();
        const Footprint before;

        in_threads(threads, [&](int) {
            const PushContext scope(context);

            for (int i = 0; i < rounds; ++i) {
                const Buffer local(SIZE);
                Actor me(exporter.rank);

                me.share(local);
                ASSERT_EQ(UCS_OK, me.ep(offer).get_sync(local, me.keep(offer)));
                ASSERT_TRUE(local.holds(offer.seed));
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
    job.run(2, [](Rank &r) {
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
}

TEST(Concurrency, AForkedChildReleasesAllAndHarmsNothing)
{
    Stage stage(Memory::VMM_FD);

    stage.allow_log("cuda_safe: ");
    stage.play(SIZE, [](Importer &i) {
        const Offer mine = i.offer(Memory::VMM_FD);
        Completion done;

        i.exporter.keep(mine);
        Hold hold;
        i.get(0, SIZE, 0, &done);
        in_a_child([&] {
            EXPECT_EQ(UCS_ERR_UNREACHABLE,
                      Rkey(i.theirs.key, std::nothrow).status);
            EXPECT_FALSE(posted(i.ep.put_sync(i.local, i.rkey)));
            i.rkey.release();
            i.ep.close();
            i.iface.close();
            i.md.close();
        });
        hold.release();
        EXPECT_EQ(UCS_OK, done.wait(i.iface));
        EXPECT_TRUE(i.route.carried(SIZE));

        /* These take the channel, which the child must have left alone. */
        EXPECT_TRUE(i.reads(i.theirs, i.rkey));
        EXPECT_TRUE(i.reads(i.exporter.offer(Memory::VMM_FD)));
        i.exporter.read(i.offer(Memory::VMM_FD));
        EXPECT_EQ(0U, i.exporter.counter("revocations"));
        i.free(mine);
        EXPECT_EQ(1U, i.exporter.counter("closes"));
    });
}

TEST(Concurrency, ForkWhileAnotherThreadTransfers)
{
    Stage stage;

    stage.setting("CACHE", "n");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::POOL_FD, SIZE);
        CUcontext context = current_context();
        Rkey rkey(exporter.offer(Memory::POOL_FD, SIZE).key);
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
                ASSERT_TRUE(me.reads(offer));
            }
        });
    });
}
