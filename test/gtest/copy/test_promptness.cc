/* SPDX-License-Identifier: BSD-3-Clause
 * A posted copy starts without help, and few operations cost little. The
 * benchmark judges how soon the timer acts. */

#include "common/fixture.h"
#include "common/interpose.h"

#include <cudaTypedefs.h>
#include <unistd.h>

using namespace cis_test;

namespace
{

constexpr size_t PIECE = 4 * KiB;

/* Well beyond what the module takes for a pause. */
constexpr useconds_t PAUSE = 5000;

class Prompt : public testing::Test
{
protected:
    void SetUp() override
    {
        SKIP_ON_STOCK();
    }

    static void post(Importer &i, size_t count, size_t first = 0)
    {
        for (size_t n = first; n < first + count; ++n) {
            i.put(n * 2 * PIECE, PIECE, (n * 2 * PIECE) + 1);
        }
    }

    /* Each operation of each burst must start in its own call. */
    static void post_short_bursts(Importer &i)
    {
        for (const size_t count : {4, 2, 1, 3, 4}) {
            Hold hold;

            for (size_t n = 0; n < count; ++n) {
                post(i, 1, n);
                EXPECT_EQ(n + 1, started());
            }

            hold.release();
            finish(i, count);
        }
    }

    static void finish(Importer &i, size_t count)
    {
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried(count * PIECE));
        i.route = Route();
    }

    static uint64_t started()
    {
        return sim().counter(CUDASIM_PENDING_COPIES);
    }

    Stage stage;
};

/* How often the timer's thread has gone to sleep. */
uint64_t timer_sleeps()
{
    const std::vector<std::string> names = thread_status("Name:");
    const std::vector<std::string> counts =
        thread_status("voluntary_ctxt_switches");

    for (size_t n = 0; n < names.size(); ++n) {
        if (contains(names[n], "timer")) {
            return std::stoull(split(counts.at(2 * n), '\t').at(1));
        }
    }

    return 0;
}

PFN_cuMemcpyBatchAsync_v12080 real_batch_call;
std::atomic<unsigned> batch_flags;

CUresult note_batch_flags(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes,
                          size_t count, CUmemcpyAttributes *attributes,
                          size_t *starts, size_t kinds, size_t *failed,
                          CUstream stream)
{
    batch_flags = attributes->flags;
    return real_batch_call(dsts, srcs, sizes, count, attributes, starts, kinds,
                           failed, stream);
}

} // namespace

/* With the longer time, even a slow machine gathers. */
TEST_F(Prompt, GatheredCopiesArriveWithNoFurtherCall)
{
    for (const Context::Kind kind : {Context::PRIMARY, Context::USER}) {
        for (const char *time : {"400us", "50ms"}) {
            Stage own;

            own.setting("GATHER_TIME", time);
            own.play([&](const Remote &exporter) {
                const Context context(0, kind);
                Importer i(exporter, MiB);

                /* The second burst finds the timer asleep. */
                for (const size_t first : {0, 26}) {
                    post(i, 26, first);
                    EXPECT_TRUE(eventually(
                        [&] { return i.remote_bytes() == i.remote_model; }));
                    EXPECT_TRUE(eventually(threads_sleep));
                }

                finish(i, 52);
            });
        }
    }
}

/* The handler runs after the module's, which has stopped the timer. */
TEST_F(Prompt, GatheredCopiesStartDuringExit)
{
    NEEDS_SIM();
    static std::function<void()> at_exit;
    Job job;

    job.setting("GATHER_TIME", "100s");
    job.add([](Rank &r) {
        ASSERT_EQ(0, atexit([] { at_exit(); }));
        Actor me(r);
        const Offer theirs = me.trade(me.offer());
        const Rkey rkey(theirs.key);
        const Buffer local(UNIT);
        const Hold hold;
        const auto burst = [&](size_t first) {
            for (size_t at = first * PIECE; at < (first + 16) * PIECE;
                 at += 2 * PIECE) {
                EXPECT_TRUE(
                    posted(me.ep(theirs).put({local, at, PIECE}, rkey, at)));
            }
        };

        burst(0);
        r.publish("before", started());
        at_exit = [&] {
            r.publish("at exit", started());
            burst(16);
            r.publish("later", started());
        };
        r.exit();
    });
    job.add([](Rank &r) {
        Actor me(r);

        me.trade(me.offer());
        r.await_exit(0);
    });
    ASSERT_TRUE(job.run());
    EXPECT_GT(8U, job.result(0, "before"));
    EXPECT_EQ(8U, job.result(0, "at exit"));
    EXPECT_EQ(16U, job.result(0, "later"));
}

/* The open is for a post that waited for its owner, on another iface. */
TEST_F(Prompt, GatheredCopiesArriveWhileOurThreadIsInAnOpen)
{
    NEEDS_SIM();
    stage.with_default_waits().setting("GATHER_TIME", "50ms");
    stage.play([](Actor &me, const Remote &slow, const Remote &prompt) {
        const Offer offer = slow.offer(Memory::VMM_FD);
        const Buffer local(UNIT);
        Importer i(prompt, MiB);
        Completion done;

        me.rank.stop(slow.id);
        const Rkey rkey(offer.key);
        ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).get(local, rkey, 0, &done));
        sim().block("cuMemSetAccess");
        me.rank.resume(slow.id);
        wait_until("the open",
                   [] { return sim().waiting("cuMemSetAccess") == 1; });

        post(i, 26);
        EXPECT_TRUE(
            eventually([&] { return i.remote_bytes() == i.remote_model; }));
        sim().unblock("cuMemSetAccess");
        EXPECT_EQ(UCS_OK, done.wait(me.iface));
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried((26 * PIECE) + UNIT));
        EXPECT_TRUE(local.holds(offer.seed));
    });
}

TEST_F(Prompt, GatheredCopiesArriveWhileALaterPostIsInAnOpen)
{
    NEEDS_SIM();
    stage.setting("GATHER_TIME", "1000s");
    stage.play([](Actor &, const Remote &one, const Remote &other) {
        Importer i(one, MiB);
        const Offer offer = other.offer(Memory::VMM_FD);
        const Rkey rkey(offer.key);
        const Context second(1);
        const Buffer local(UNIT);
        Completion done;

        post(i, 26);
        sim().block("cuMemSetAccess");
        in_threads(2, [&](int thread) {
            if (thread == 0) {
                EXPECT_EQ(UCS_INPROGRESS,
                          i.Actor::ep(offer).get(local, rkey, 0, &done));
                return;
            }

            wait_until("the open",
                       [] { return sim().waiting("cuMemSetAccess") == 1; });
            EXPECT_TRUE(
                eventually([&] { return i.remote_bytes() == i.remote_model; }));
            sim().unblock("cuMemSetAccess");
        });
        EXPECT_EQ(UCS_OK, done.wait(i.iface));
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried((26 * PIECE) + UNIT));
        EXPECT_TRUE(local.holds(offer.seed));
    });
}

/* The driver may make such a copy wait for those before it. */
TEST_F(Prompt, APageableBufferIsNotLeftToTheTimer)
{
    stage.setting("GATHER_TIME", "1000s");
    stage.play(MiB, [](Importer &i) {
        const Buffer host(PIECE, Memory::HOST);
        const size_t at = MiB - PIECE;

        post(i, 8);
        const uint64_t batches = counter("batches");
        ASSERT_TRUE(posted(i.ep.get(host, i.rkey, at)));
        EXPECT_EQ(batches + 2, counter("batches"));
        finish(i, 9);
        EXPECT_TRUE(host.holds(i.theirs.seed, 0, PIECE, at));
    });
}

TEST_F(Prompt, TheTimerMissesNoBurst)
{
    NEEDS_SIM();
    stage.play(MiB, [](Importer &i) {
        /* The gaps find the timer awake, dozing off and asleep. */
        for (useconds_t gap = 0; gap < 2000; gap += 10) {
            Hold hold;

            usleep(gap);
            post(i, 8);
            wait_until("the last start", [] { return started() == 8; });
            hold.release();
            finish(i, 8);
        }
    });
}

TEST_F(Prompt, GatheredCopiesWakeOneWhoArmedBeforePostingThem)
{
    NEEDS_SIM();
    stage.setting("GATHER_TIME", "50ms");
    stage.play(MiB, [](Importer &i) {
        Hold hold;

        EXPECT_FALSE(i.iface.signalled(0));
        post(i, 1);
        EXPECT_EQ(UCS_OK, i.iface.arm());
        post(i, 7, 1);
        EXPECT_TRUE(eventually([] { return started() == 8; }));
        hold.release();
        EXPECT_TRUE(i.iface.signalled());
        finish(i, 8);
    });
}

/* As NIXL's progress thread does, between two posts of a long transfer. */
TEST_F(Prompt, AnotherThreadStartsABatchOnlyWhenTheOneBeforeHasEnded)
{
    NEEDS_SIM();
    stage.setting("GATHER_TIME", "1000s");
    stage.play(MiB, [](Importer &i) {
        Hold hold;

        post(i, 8);
        in_threads(1, [&](int) {
            i.iface.progress_a_while();
            EXPECT_EQ(UCS_OK, i.iface.arm());
            EXPECT_EQ(1U, started());

            hold.release();
            EXPECT_TRUE(i.iface.signalled());
            i.iface.progress();
            EXPECT_TRUE(
                eventually([&] { return i.remote_bytes() == i.remote_model; }));
        });
        finish(i, 8);
    });
}

TEST_F(Prompt, AnotherThreadStartsAnOldBatchAtOnce)
{
    NEEDS_SIM();
    stage.setting("GATHER_TIME", "0us");
    stage.play(MiB, [](Importer &i) {
        Hold hold;

        post(i, 8);
        in_threads(1, [&](int) {
            i.iface.progress();
            EXPECT_EQ(8U, started());
        });
        hold.release();
        finish(i, 8);
    });
}

TEST_F(Prompt, EachThreadThatHasPostedStartsTheBatchByWaiting)
{
    NEEDS_SIM();
    stage.setting("GATHER_TIME", "1000s");
    stage.play(MiB, [](Importer &i) {
        Hold hold;

        post(i, 8);
        in_threads(1, [&](int) {
            post(i, 1, 8);
            i.iface.progress();
            EXPECT_EQ(9U, started());
        });

        post(i, 8, 9);
        in_threads(1, [&](int) { post(i, 1, 17); });
        EXPECT_EQ(UCS_OK, i.iface.arm());
        EXPECT_EQ(18U, started());
        hold.release();
        finish(i, 18);
    });
}

TEST_F(Prompt, APostAfterAPauseStartsInItsOwnCall)
{
    NEEDS_SIM();
    stage.play(MiB, [](Importer &i) {
        Hold hold;

        for (size_t n = 0; n < 8; ++n) {
            post(i, 1, n);
            EXPECT_EQ(n + 1, started());
            usleep(PAUSE);
        }

        hold.release();
        finish(i, 8);
    });
}

TEST_F(Prompt, TheFirstProgressAfterABurstStartsAllOfIt)
{
    NEEDS_SIM();
    stage.setting("GATHER_TIME", "1000s");
    stage.play(MiB, [](Importer &i) {
        for (const size_t count : {1, 2, 4, 64, 2}) {
            Hold hold;

            post(i, count);
            i.iface.progress();
            EXPECT_EQ(count, started());
            hold.release();
            finish(i, count);
        }
    });
}

TEST_F(Prompt, ShortBurstsStartAsTheyArePostedFromTheFirst)
{
    NEEDS_SIM();
    stage.play(MiB, post_short_bursts);
}

TEST_F(Prompt, WindowsToOnePeerHoldNoShortBurstToAnother)
{
    NEEDS_SIM();
    stage.play([](Actor &, const Remote &one, const Remote &other) {
        Importer i(one, MiB);
        const Offer offer = other.offer(Memory::PLAIN, MiB);
        const Rkey rkey(offer.key);
        Bytes model = pattern(offer.seed, MiB);

        for (int round = 0; round < 4; ++round) {
            Hold hold;

            /* The flush starts all of the window, and leaves the timer awake.
             */
            post(i, 64);
            uct_ep_flush(i.ep.handle, 0, nullptr);

            const uint64_t before = counter("batches");
            const Window burst(i.Actor::ep(offer), i.local, rkey, 4);
            EXPECT_EQ(4U, counter("batches") - before);
            hold.release();
            burst.wait(i.iface);
            burst.model(i.local_model, model);
            EXPECT_EQ(UCS_OK, i.ep.flush());
        }

        EXPECT_TRUE(i.route.carried(4 * ((64 * PIECE) + (4 * Window::PIECE))));
        EXPECT_TRUE(same_bytes(model, other.contents(offer)));
        i.verify();
    });
}

TEST_F(Prompt, ShortBurstsComeToStartAsTheyArePosted)
{
    NEEDS_SIM();
    stage.setting("GATHER_TIME", "100ms");
    stage.play(MiB, [](Importer &i) {
        post(i, 2);
        finish(i, 2);
        ASSERT_TRUE(eventually([] {
            usleep(100000);
            return threads_sleep() && threads_sleep();
        }));

        const uint64_t sleeps = timer_sleeps();
        post_short_bursts(i);
        EXPECT_EQ(sleeps, timer_sleeps());
    });
}

TEST_F(Prompt, AWindowAfterShortBurstsGathersAgain)
{
    NEEDS_SIM();
    stage.setting("GATHER_TIME", "300ms").sim("STEPPED", "1");
    stage.play(MiB, [](Importer &i) {
        post(i, 2);
        finish(i, 2);
        usleep(1000000);
        post(i, 64);
        finish(i, 64);

        const uint64_t before = counter("batches");
        post(i, 64);
        finish(i, 64);
        EXPECT_LE(counter("batches") - before, 4U);
    });
}

TEST_F(Prompt, TheTimerTicksByTheClockAndSleepsWhenIdle)
{
    constexpr double TICK = 0.02;

    stage.setting("GATHER_TIME", "20ms");
    stage.play(MiB, [](Importer &i) {
        post(i, 64);
        finish(i, 64);

        const uint64_t before = timer_sleeps();
        const double start    = now();
        for (int round = 0; round < 1000; ++round) {
            post(i, 8);
            CHECK_UCS(i.ep.flush());
        }

        /* A tick can also sleep on each of the locks that it takes. */
        const uint64_t sleeps = timer_sleeps() - before;
        EXPECT_LE(sleeps, 8 * (2 + ((now() - start) / TICK)));
        finish(i, 8000);
        EXPECT_TRUE(eventually(threads_sleep));
    });
}

TEST_F(Prompt, AReceiveThatHitsTheCacheAllocatesNothing)
{
    stage.env("UCX_RNDV_THRESH", "0").env("UCX_RNDV_SCHEME", "get_zcopy");
    stage.run(2, [](Rank &r) {
        module_heap_blocks();
        Traffic traffic(r, {});

        for (int round = 0; round < 4; ++round) {
            traffic.transfer(Api::TAG, PIECE);
        }

        fail_request(Request::MEMORY, r.id(), true);
        for (int round = 0; round < 300; ++round) {
            traffic.transfer(Api::TAG, PIECE);
        }

        EXPECT_STREQ("", failed_request());
        fail_request(Request::MEMORY, 0);
    });
}

TEST_F(Prompt, MoreKeysThanAreKeptForReuseStillWork)
{
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::PLAIN, PIECE);

        for (int round = 0; round < 2; ++round) {
            std::vector<const Rkey *> keys(300);

            for (const Rkey *&key : keys) {
                key = &me.keep(offer);
            }

            for (const Rkey *key : keys) {
                EXPECT_TRUE(me.reads(offer, *key));
            }

            me.release();
        }
    });
}

/* The benchmark counts stock's calls beside ours: 8, and 10 for a message. */
TEST_F(Prompt, ALonePutOrGetMakesNineDriverCalls)
{
    stage.sim("STEPPED", "1").sim("QUERIES", "1");
    stage.play(MiB, [](Importer &i) {
        post(i, 1);
        finish(i, 1);
        for (const auto operation : {&Importer::put, &Importer::get}) {
            const uint64_t before = sim().calls("*");
            Completion done;

            (i.*operation)(0, PIECE, 7, &done);
            EXPECT_EQ(UCS_OK, done.wait(i.iface));
            EXPECT_LE(sim().calls("*") - before, 9U);
        }

        finish(i, 2);
    });
}

TEST_F(Prompt, ALoneMessageMakesElevenDriverCalls)
{
    stage.sim("STEPPED", "1").sim("QUERIES", "1");
    stage.env("UCX_RNDV_THRESH", "0").env("UCX_RNDV_SCHEME", "get_zcopy");
    stage.run(2, [](Rank &r) {
        Traffic traffic(r, {});

        for (int round = 0; round < 4; ++round) {
            traffic.transfer(Api::TAG, PIECE);
        }

        const uint64_t before = sim().calls("*");
        traffic.transfer(Api::TAG, PIECE);
        EXPECT_LE(r.sum(sim().calls("*") - before, &traffic.ucp), 11U);
    });
}

TEST_F(Prompt, ABatchAsksForACopyEngineBetweenGpus)
{
    struct Case {
        int exporters_device;
        const char *setting;
        bool asks;
    };

    for (const Case &one : {Case{1, "auto", true}, Case{0, "auto", false},
                            Case{1, "n", false}, Case{0, "y", true}}) {
        Stage own;

        own.sim("CALLER", "").setting("GATHER_TIME", "1000s");
        own.setting("PREFER_COPY_ENGINE", one.setting);
        own.rank(1).device(one.exporters_device);
        own.play(MiB, [&](Importer &i) {
            CHECK_CU(cuGetProcAddress(
                "cuMemcpyBatchAsync",
                reinterpret_cast<void **>(&real_batch_call), 12080,
                CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr));
            replace_in_module(reinterpret_cast<void *>(real_batch_call),
                              reinterpret_cast<void *>(note_batch_flags));
            batch_flags = ~0U;
            post(i, 8);
            finish(i, 8);
            EXPECT_EQ(one.asks ? CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE : 0,
                      batch_flags);
        });
    }
}

TEST_F(Prompt, RepeatsOfOneBufferShareALaunchAndAreEachCopied)
{
    NEEDS_SIM();
    stage.setting("KERNEL", "y").setting("KERNEL_TIMEOUT", "1000s");
    stage.setting("GATHER_TIME", "1000s");
    stage.play(MiB, [](Importer &i) {
        for (const auto operation : {&Importer::put, &Importer::get}) {
            const uint64_t launches = counter("kernel_launches");
            const uint64_t copies   = sim().calls(COPY_CALLS);

            for (int n = 0; n < 64; ++n) {
                (i.*operation)(0, PIECE, 7, nullptr);
            }

            finish(i, 64);
            EXPECT_EQ(1U, counter("kernel_launches") - launches);
            EXPECT_EQ(1U, sim().calls(COPY_CALLS) - copies);
        }
    });
}

/* The stage compares all bytes, and the simulator sees any dependence. */
TEST_F(Prompt, ARepeatStaysBehindAnotherWriteToItsPlace)
{
    NEEDS_SIM();
    for (const char *fewest : {"1", "100"}) {
        Stage own;

        own.setting("KERNEL", "y").setting("KERNEL_MIN_PIECES", fewest);
        own.setting("GATHER_TIME", "1000s");
        own.play(MiB, [](Importer &i) {
            const size_t places[][2] = {
                {0, 0},         {0, 0},         {0, 0}, {1, 0}, {0, 0}, {0, 0},
                {PIECE, PIECE}, {PIECE, PIECE}, {0, 0}, {0, 1}, {0, 0}};

            for (const auto &[from, to] : places) {
                i.put(from, PIECE, to);
            }

            finish(i, std::size(places));
            EXPECT_EQ(0U, counter("batch_refusals"));
        });
    }
}
