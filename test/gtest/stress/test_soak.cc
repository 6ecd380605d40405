/* SPDX-License-Identifier: BSD-3-Clause
 * Guarantee 3: repeated operations hold nothing back.
 *
 * CIS_SOAK_TRANSFERS sets each test's length; contrib/soak makes it long. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

constexpr size_t PUTS = 20;
constexpr size_t SIZE = Window::span(PUTS);

uint64_t transfers()
{
    return number_from_env("CIS_SOAK_TRANSFERS", 4000);
}

Job &with_time(Job &job)
{
    return job.time_limit(60 + (double(transfers()) / 200));
}

/* Calls step(0), step(1), ... for `per_step` transfers each. The first tenth
 * lets pools reach their size; after that nothing may grow. */
void stay_flat(const char *name, uint64_t count, uint64_t per_step,
               const std::function<void(uint64_t)> &step)
{
    /* A byte per step would show in a long run. The slack is for the caches of
     * the allocator and the driver; the module's own blocks are counted. */
    constexpr int64_t heap_slack = 32 * KiB;
    const uint64_t steps         = count / per_step;
    const uint64_t warm_up       = steps / 10;

    for (uint64_t i = 0; i < warm_up; ++i) {
        step(i);
    }

    const Footprint warm;
    const int64_t heap = int64_t(heap_in_use());
    for (uint64_t i = warm_up; (i < steps) && !testing::Test::HasFailure();
         ++i) {
        step(i);
    }

    const int64_t growth = int64_t(heap_in_use()) - heap;
    EXPECT_LE(growth, heap_slack);
    EXPECT_TRUE(warm.not_exceeded(int64_t(per_step) - 1));
    printf("soak: %s: %zu transfers, heap %+zd bytes; %s\n", name,
           size_t(steps * per_step), ssize_t(growth),
           Footprint().text().c_str());
}

void run_soak(const char *cache,
              const std::function<void(Actor &, const Remote &)> &script)
{
    Stage stage;

    with_time(stage).setting("CACHE", cache).allow_log("cuda_safe: ");
    stage.play(script);
}

void soak_messages(const char *name, const char *rcache, bool fall_back)
{
    Job job;

    with_time(job).env("UCX_RNDV_THRESH", "0").env("UCX_RCACHE_ENABLE", rcache);
    job.allow_log("open_refused");
    job.run(2, [&](Rank &r) {
        const Buffer buffer(SIZE);
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer());
        const Route route;
        uint64_t moved = 0;

        if (fall_back) {
            sim().fail("cuIpcOpenMemHandle", 1, 1, CUDA_ERROR_INVALID_HANDLE);
        }

        stay_flat(name, transfers() / (fall_back ? 10 : 1), PUTS,
                  [&](uint64_t i) {
                      std::vector<ucs_status_ptr_t> requests;

                      if (r.id() == 0) {
                          buffer.fill(i);
                      }

                      for (size_t at = 0; at < SIZE; at += SIZE / PUTS) {
                          requests.push_back(
                              (r.id() == 0)
                                  ? ep.tag_send(buffer.ptr(at), SIZE / PUTS)
                                  : ucp.tag_recv(buffer.ptr(at), SIZE / PUTS));
                      }

                      EXPECT_EQ(UCS_OK, ucp.wait_all(requests));
                      EXPECT_TRUE(buffer.holds(i));
                      moved += SIZE;
                      r.barrier(&ucp);
                  });
        EXPECT_TRUE(fall_back ? route.bypassed()
                              : route.carried_overall(r, moved, &ucp));
        r.barrier(&ucp);
    });
}

} // namespace

TEST(Soak, Successes)
{
    run_soak("y", [](Actor &me, const Remote &exporter) {
        const Buffer source(SIZE);
        const Buffer copy(SIZE);
        const Route route;
        std::vector<Offer> offers;
        uint64_t moved = 0;

        for (const Memory kind : SHAREABLE) {
            offers.push_back(exporter.offer(kind, SIZE));
        }

        stay_flat("successes", transfers(), PUTS, [&](uint64_t i) {
            const Offer &offer = offers[i % offers.size()];
            const Rkey rkey(offer.key);
            Bytes model = pattern(offer.seed, SIZE);

            source.fill(i);
            const Window window(me.ep(offer), source, rkey, PUTS);
            window.wait(me.iface);
            window.model(pattern(i, SIZE), model);
            EXPECT_EQ(UCS_OK, me.ep(offer).get_sync(copy, rkey));
            EXPECT_TRUE(copy.equals(model));
            moved += (PUTS * Window::PIECE) + SIZE;
        });
        EXPECT_TRUE(route.carried(moved));
        EXPECT_EQ(offers.size(), counter("opens"));
    });
}

/* Open MPI issue 6565. */
TEST(Soak, EveryHundredthCopyRefusedWithoutACache)
{
    const uint64_t gets = std::max<uint64_t>(transfers(), 100000);
    Stage stage;

    with_time(stage).setting("CACHE", "n").sim("STEPPED", "1");
    stage.allow_log("cuda_safe: ");
    stage.play([&](Actor &me, const Remote &exporter) {
        const Buffer local(8);
        const Offer offer = exporter.offer(Memory::PLAIN, SIZE);
        const Rkey &rkey  = me.keep(offer);

        sim().fail(COPY_CALLS, 100, 100, CUDA_ERROR_INVALID_VALUE);
        stay_flat("errors", gets, 1, [&](uint64_t i) {
            const size_t offset = i % (SIZE - 8);

            EXPECT_EQ(UCS_OK, me.ep(offer).get_sync(local, rkey, offset));
            EXPECT_TRUE(local.holds(offer.seed, 0, 8, offset));
        });
        EXPECT_GE(sim().counter(CUDASIM_INJECTED), gets / 100);
        EXPECT_EQ(gets * 8, counter("get_bytes"));
        me.release();
        EXPECT_TRUE(eventually([] { return bool(imports_nothing()); }));
    });
}

TEST(Soak, CancelledEndpoints)
{
    run_soak("y", [](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::PLAIN, SIZE);
        const Buffer local(SIZE);

        stay_flat("cancels", transfers(), PUTS, [&](uint64_t) {
            Ep ep(me.iface, offer.address);
            Rkey rkey(offer.key);
            const Window window(ep, local, rkey, PUTS);
            Completion flushed;

            ASSERT_EQ(UCS_INPROGRESS,
                      uct_ep_flush(ep.handle, UCT_FLUSH_FLAG_CANCEL, &flushed));
            rkey.release();
            ep.close();
            window.wait(me.iface);
            flushed.wait(me.iface);
        });
    });
}

TEST(Soak, RefusedKeysAndRanges)
{
    NEEDS_SIM();
    run_soak("y", [](Actor &me, const Remote &exporter) {
        const Buffer local(SIZE);
        const Offer offer = exporter.offer(Memory::PLAIN, SIZE);
        const Rkey good(offer.key);
        const Offer freed = exporter.offer(Memory::PLAIN, SIZE);
        const Key bad[]   = {{},
                             freed.key,
                             exporter.offer(Memory::PLAIN, SIZE).key,
                             exporter.offer(Memory::VMM_FD, SIZE).key,
                             exporter.offer(Memory::POOL_FD, SIZE).key,
                             exporter.offer(Memory::POOL_DEFAULT, SIZE).key};

        exporter.free(freed);
        sim().fail("cuIpcOpenMemHandle,cuMemSetAccess,cuMemPoolImportPointer",
                   1, 1, CUDA_ERROR_OUT_OF_MEMORY);
        stay_flat("refusals", transfers() / 4, std::size(bad), [&](uint64_t) {
            for (const Key &key : bad) {
                EXPECT_EQ(UCS_ERR_UNREACHABLE, Rkey(key, std::nothrow).status);
            }
            EXPECT_EQ(UCS_ERR_INVALID_ADDR, me.ep(offer).put(local, good, 1));
        });
    });
}

TEST(Soak, FreshMemoryOnBothSides)
{
    Job job;

    with_time(job).run(2, [](Rank &r) {
        Actor me(r);

        stay_flat("fresh memory", transfers() / 20, 1, [&](uint64_t i) {
            {
                const Buffer own(SIZE, SHAREABLE[i % std::size(SHAREABLE)]);
                const Offer mine = me.share(own, i + r.id());

                own.fill(mine.seed);
                EXPECT_TRUE(me.reads(me.trade(mine)));
                r.barrier();
                me.dereg(mine);
            }
            r.barrier();
        });
        r.barrier();
    });
}

TEST(Soak, UcpMessages)
{
    soak_messages("UCP messages", "try", false);
}

TEST(Soak, UcpMessagesEachRegistered)
{
    soak_messages("UCP messages, no registration cache", "n", false);
}

TEST(Soak, UcpMessagesThatFallBack)
{
    NEEDS_SIM();
    soak_messages("UCP fallbacks", "try", true);
}
