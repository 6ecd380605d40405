/* SPDX-License-Identifier: BSD-3-Clause
 * How many driver calls a window of small copies costs, and why.
 *
 * No count depends on timing: the simulator is stepped, or copies are held. */

#include "common/fixture.h"

#include <unistd.h>

using namespace cis_test;

namespace
{

constexpr size_t WINDOW = 64;
constexpr size_t PIECE  = 8 * KiB;

const char *const SINGLE_COPIES = "cuMemcpyAsync,cuMemcpyDtoDAsync";

class Batching : public testing::Test
{
protected:
    void SetUp() override
    {
        SKIP_ON_STOCK();
    }

    /* The body starts on a warm interface, with the call counts at zero. */
    static void run(Stage &stage, const std::function<void(Importer &)> &body)
    {
        stage.sim("STEPPED", "1");
        if (stage.values.env.count("UCX_CUDA_IPC_SAFE_GATHER_TIME") == 0) {
            stage.without_timer();
        }
        stage.play(2 * MiB, [&](Importer &i) {
            for (size_t n = 0; n < WINDOW; ++n) {
                i.put(n * 2, 1, n * 2);
            }

            CHECK_UCS(i.ep.flush());
            sim().reset();
            i.route = Route();
            body(i);
        });
    }

    static void post_window(Importer &i, size_t stride, bool get = false)
    {
        for (size_t n = 0; n < WINDOW; ++n) {
            if (get) {
                i.get(n * stride, PIECE, (n * stride) + 1);
            } else {
                i.put(n * stride, PIECE, (n * stride) + 1);
            }
        }
    }

    static void finish_window(Importer &i)
    {
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried(WINDOW * PIECE));
    }

    static void scattered_window(Importer &i, bool get = false)
    {
        post_window(i, 2 * PIECE, get);
        finish_window(i);
    }

    /* How many copies the driver is given for a contiguous window. */
    static uint64_t copies_of_adjacent_window(Importer &i)
    {
        Hold hold;

        post_window(i, PIECE);
        i.iface.progress_a_while();
        const uint64_t copies = sim().counter(CUDASIM_PENDING_COPIES);
        hold.release();
        finish_window(i);
        return copies;
    }
};

} // namespace

TEST_F(Batching, AScatteredWindowCostsAtMostOneCallForEachOperation)
{
    for (const char *driver : {"12080", "13000"}) {
        for (const bool get : {false, true}) {
            Stage stage;

            stage.sim("VERSION", driver);
            run(stage, [get](Importer &i) {
                const uint64_t batches = counter("batches");

                scattered_window(i, get);
                EXPECT_LE(sim().calls(NOT_POLLING), WINDOW);
                EXPECT_GE(sim().calls("cuMemcpyBatchAsync"), 1U);
                EXPECT_LE(counter("batches") - batches, 4U);
                EXPECT_EQ(counter("batches") - batches,
                          sim().calls("cuEventRecord"));
            });
        }
    }
}

/* By the module's own count, so that a GPU can run it too. */
TEST_F(Batching, AHeldWindowGoesInAsFewBatchesAsTheSettingsAllow)
{
    struct Case {
        const char *setting;
        const char *value;
        uint64_t fewest;
        uint64_t most;
    };

    for (const Case &one :
         {Case{"GATHER", "y", 1, 4}, Case{"GATHER", "n", WINDOW, WINDOW},
          Case{"BATCH_MAX", "8", WINDOW / 8, (WINDOW / 8) + 1}}) {
        Stage stage;

        stage.without_timer().setting(one.setting, one.value);
        stage.play(2 * MiB, [&](Importer &i) {
            Hold hold;

            post_window(i, 2 * PIECE);
            i.iface.progress_a_while();
            EXPECT_GE(counter("batches"), one.fewest) << one.setting;
            EXPECT_LE(counter("batches"), one.most) << one.setting;
            EXPECT_TRUE(i.remote_bytes() == pattern(i.theirs.seed, 2 * MiB))
                << "the hold let a copy through";
            hold.release();
            finish_window(i);
        });
    }
}

TEST_F(Batching, WithoutBatchCopyTheEventIsStillShared)
{
    for (const bool old_driver : {false, true}) {
        Stage stage;

        if (old_driver) {
            stage.sim("VERSION", "12000");
        } else {
            stage.setting("BATCH_COPY", "n");
        }

        run(stage, [](Importer &i) {
            scattered_window(i);
            EXPECT_EQ(0U, sim().calls("cuMemcpyBatchAsync"));
            EXPECT_EQ(WINDOW, sim().calls(SINGLE_COPIES));
            EXPECT_LE(sim().calls("cuEventRecord"), 4U);
        });
    }
}

TEST_F(Batching, WithoutGatheringEachOperationGoesAtOnce)
{
    Stage stage;

    stage.setting("GATHER", "n");
    run(stage, [](Importer &i) {
        post_window(i, 2 * PIECE);
        EXPECT_EQ(WINDOW, sim().calls("cuEventRecord"));
        finish_window(i);
    });
}

TEST_F(Batching, AdjacentOperationsAreMerged)
{
    Stage stage;

    run(stage,
        [](Importer &i) { EXPECT_LE(copies_of_adjacent_window(i), 4U); });
}

TEST_F(Batching, MergingCanBeSwitchedOff)
{
    Stage stage;

    stage.setting("MERGE", "n");
    run(stage,
        [](Importer &i) { EXPECT_EQ(WINDOW, copies_of_adjacent_window(i)); });
}

TEST_F(Batching, OperationsAdjacentAtOneEndOnlyAreNotMerged)
{
    Stage stage;

    run(stage, [](Importer &i) {
        for (size_t n = 0; n < WINDOW / 2; ++n) {
            i.put(n * PIECE, PIECE, n * 2 * PIECE);
        }
        for (size_t n = 0; n < WINDOW / 2; ++n) {
            i.put(n * 2 * PIECE, PIECE, MiB + (n * PIECE));
        }
        finish_window(i);
    });
}

TEST_F(Batching, APutIsNotMergedWithAnAdjacentGet)
{
    Stage stage;

    run(stage, [](Importer &i) {
        for (size_t n = 0; n < WINDOW; n += 2) {
            i.put(n * PIECE, PIECE, n * PIECE);
            i.get((n + 1) * PIECE, PIECE, (n + 1) * PIECE);
        }
        finish_window(i);
    });
}

TEST_F(Batching, BatchesAreBounded)
{
    Stage stage;

    stage.setting("BATCH_MAX", "8");
    run(stage, [](Importer &i) {
        post_window(i, 2 * PIECE);
        EXPECT_GE(sim().counter(CUDASIM_PENDING_COPIES), WINDOW - 8)
            << "a full batch must not wait for progress";
        finish_window(i);
        EXPECT_GE(sim().calls("cuEventRecord"), WINDOW / 8);
    });
}

TEST_F(Batching, OnlySmallOperationsBehindOthersWait)
{
    Stage stage;

    stage.setting("GATHER_MAX_SIZE", "4k");
    run(stage, [](Importer &i) {
        Hold hold;

        i.put(0, 8, 0);
        EXPECT_EQ(1U, sim().counter(CUDASIM_PENDING_COPIES)) << "idle queue";
        i.put(PIECE, 4 * KiB, PIECE);
        EXPECT_EQ(1U, sim().counter(CUDASIM_PENDING_COPIES)) << "small";
        i.put(MiB, (4 * KiB) + 1, MiB);
        EXPECT_EQ(3U, sim().counter(CUDASIM_PENDING_COPIES)) << "large";
        hold.release();
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried(PIECE + 9));
    });
}

TEST_F(Batching, ProgressFlushAndArmEachSubmitWhatWasGathered)
{
    Stage stage;

    run(stage, [](Importer &i) {
        const std::function<void()> triggers[] = {
            [&] { i.iface.progress_a_while(); },
            [&] { uct_ep_flush(i.ep.handle, 0, nullptr); },
            [&] { uct_iface_flush(i.iface.handle, 0, nullptr); },
            [&] { i.iface.arm(); }};

        EXPECT_FALSE(i.iface.signalled(0)); /* Arming needs the descriptor. */
        for (const auto &trigger : triggers) {
            Hold hold;

            i.route = Route();
            post_window(i, 2 * PIECE);
            trigger();
            EXPECT_EQ(WINDOW, sim().counter(CUDASIM_PENDING_COPIES))
                << "trigger " << (&trigger - triggers);
            hold.release();
            finish_window(i);
        }
    });
}

TEST_F(Batching, LargerPiecesGatherOnlyInADeepQueueAndUpTo16MiB)
{
    Stage stage;

    stage.without_timer().sim("STEPPED", "1");
    stage.play(30 * MiB, [](Importer &i) {
        const auto started = [] { return counter("batches"); };
        Hold hold;

        for (size_t n = 0; n < 24; ++n) {
            EXPECT_EQ(std::min<size_t>(n, 8), started());
            i.get(n * (MiB + 1), MiB, n * (MiB + 1));
        }
        EXPECT_EQ(9U, started());
        i.get(25 * MiB, MiB + 1, 25 * MiB);
        EXPECT_EQ(10U, started());
        hold.release();
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried((25 * MiB) + 1));
    });
}

/* How many batches start as each of ten progress calls follows a post. The
 * first call after a burst never holds one. */
TEST_F(Batching, ProgressHoldsAGrowingBatchNoLongerThanItMay)
{
    for (const auto &[time, batches] : {std::pair{"1000s", 2U}, {"0", 10U}}) {
        Stage stage;
        const unsigned most = batches;

        stage.setting("GATHER_TIME", time);
        run(stage, [most](Importer &i) {
            const uint64_t before = counter("batches");
            Hold hold;

            for (size_t n = 0; n < 10; ++n) {
                i.put(n * 2 * PIECE, PIECE, n * 2 * PIECE);
                usleep(2000);
                i.iface.progress();
            }
            EXPECT_EQ(most, counter("batches") - before);

            /* It has stopped growing. */
            usleep(100);
            i.iface.progress();
            EXPECT_EQ(10U, sim().counter(CUDASIM_PENDING_COPIES));
            hold.release();
            EXPECT_EQ(UCS_OK, i.ep.flush());
            EXPECT_TRUE(i.route.carried(10 * PIECE));
        });
    }
}

TEST_F(Batching, AnIdleInterfaceLeavesTheDriverAlone)
{
    Stage stage;

    run(stage, [](Importer &i) {
        for (int n = 0; n < 1000; ++n) {
            EXPECT_EQ(0U, i.iface.progress());
        }

        EXPECT_EQ(UCS_OK, i.iface.flush());
        EXPECT_EQ(0U, sim().calls("*"));
    });
}

TEST(BatchCopy, ADriverThatKeepsRefusingIsCountedAndLeftAlone)
{
    NEEDS_SIM();
    Stage().without_timer().play(MiB, [](Importer &i) {
        sim().fail("cuMemcpyBatchAsync", 1, 1, CUDA_ERROR_NOT_SUPPORTED);
        for (int round = 0; round < 10; ++round) {
            for (size_t at = 0; at < 8 * KiB; at += 2 * KiB) {
                i.put(at, KiB, at);
            }
            EXPECT_EQ(UCS_OK, i.ep.flush());
        }

        EXPECT_TRUE(i.route.carried(40 * KiB));
        EXPECT_EQ(3U, counter("batch_refusals"));
        EXPECT_EQ(3U, sim().calls("cuMemcpyBatchAsync"));
    });
}
