/* SPDX-License-Identifier: BSD-3-Clause
 * Put, get, flush and fence, under every switch and each kind of driver. */

#include "common/fixture.h"

#include <random>

using namespace cis_test;

namespace
{

struct Mode {
    const char *name;
    const char *setting; /* turned off */
    const char *driver;
};

std::ostream &operator<<(std::ostream &os, const Mode &mode)
{
    return os << mode.name;
}

const Mode MODES[] = {
    {"defaults", nullptr, nullptr},   {"no_gather", "GATHER", nullptr},
    {"no_merge", "MERGE", nullptr},   {"no_batch_copy", "BATCH_COPY", nullptr},
    {"no_cache", "CACHE", nullptr},   {"driver_12_0", nullptr, "12000"},
    {"driver_12_8", nullptr, "12080"}};

class Transfer : public testing::TestWithParam<Mode>
{
protected:
    static void run(size_t size, const std::function<void(Importer &)> &body)
    {
        Stage stage;

        if (GetParam().setting != nullptr) {
            stage.setting(GetParam().setting, "n");
        }

        if (GetParam().driver != nullptr) {
            stage.sim("VERSION", GetParam().driver);
        }

        stage.play(size, body);
    }
};

INSTANTIATE_TEST_SUITE_P(Modes, Transfer, testing::ValuesIn(MODES),
                         testing::PrintToStringParamName());

} // namespace

TEST_P(Transfer, EverySizeAtOddOffsets)
{
    run(4 * MiB, [](Importer &i) {
        size_t remote = 1;
        size_t moved  = 0;

        for (const size_t length :
             {1, 2, 7, 63, 513, 4095, 8192, 65535, 65536, 65537, 1500001}) {
            i.put(remote + 2, length, remote);
            EXPECT_EQ(UCS_OK, i.ep.flush());
            i.get((2 * MiB) + remote, length, (2 * MiB) + remote + 10);
            EXPECT_EQ(UCS_OK, i.ep.flush());
            remote += length + 3;
            moved += 2 * length;
        }

        i.put(0, 1, (4 * MiB) - 1);
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried(moved + 1));
    });
}

TEST_P(Transfer, GathersAndScattersAnIov)
{
    SKIP_ON_STOCK();
    run(2 * MiB, [](Importer &i) {
        const size_t count = std::min<size_t>(i.iface.attr.cap.put.max_iov, 8);
        const size_t lengths[] = {3, 0, 100001, 8192, 1, 0, 70000, 5};
        std::vector<Span> sources;
        std::vector<Span> targets;
        Completion done(2);
        size_t total = 0;

        /* Backwards in the local buffer, so that a mix-up shows. */
        for (size_t n = 0; n < count; ++n) {
            const size_t offset = ((count - 1 - n) * 128 * KiB) + n;

            sources.emplace_back(i.local, offset, lengths[n]);
            targets.emplace_back(i.local, MiB + offset, lengths[n]);
            i.model_put(offset, lengths[n], 11 + total);
            i.model_get(MiB + offset, lengths[n], MiB + 17 + total);
            total += lengths[n];
        }

        ASSERT_EQ(UCS_INPROGRESS, i.ep.putv(sources, i.rkey, 11, &done));
        ASSERT_EQ(UCS_INPROGRESS, i.ep.getv(targets, i.rkey, MiB + 17, &done));
        EXPECT_EQ(UCS_OK, done.wait(i.iface));
        EXPECT_TRUE(i.route.carried(2 * total));
        EXPECT_EQ(1U, counter("put_ops"));
        EXPECT_EQ(1U, counter("get_ops"));
    });
}

TEST_P(Transfer, CompletesEachOperationOnceAfterItsData)
{
    run(2 * MiB, [](Importer &i) {
        constexpr size_t count  = 300;
        constexpr size_t length = 3001;
        std::deque<Completion> done(count);

        for (size_t n = 0; n < count; ++n) {
            const size_t offset = n * ((n < count / 2) ? length : 2 * length);

            done[n].then = [&i, offset] {
                EXPECT_TRUE(same_bytes(i.remote_model.substr(offset, length),
                                       i.local.read(offset, length)));
            };
            i.get(offset, length, offset, &done[n]);
        }

        EXPECT_EQ(UCS_OK, i.iface.flush());
        i.iface.progress_a_while();
        for (const Completion &one : done) {
            EXPECT_EQ(1, one.calls);
            EXPECT_EQ(0, one.count);
            EXPECT_EQ(UCS_OK, one.status);
        }
        EXPECT_TRUE(i.route.carried(count * length));
    });
}

TEST_P(Transfer, FlushWaitsForEverythingBeforeIt)
{
    run(MiB, [](Importer &i) {
        Completion first;
        Completion second;

        EXPECT_EQ(UCS_OK, uct_ep_flush(i.ep.handle, 0, &first));
        EXPECT_EQ(UCS_OK, uct_iface_flush(i.iface.handle, 0, nullptr));

        Hold hold;
        for (size_t n = 0; n < 20; ++n) {
            i.put(n * 1000, 999, n * 2000);
        }

        ASSERT_EQ(UCS_INPROGRESS, uct_ep_flush(i.ep.handle, 0, &first));
        ASSERT_EQ(UCS_INPROGRESS, uct_ep_flush(i.ep.handle, 0, &second));
        i.iface.progress_a_while();
        if (on_sim()) {
            sim().step(19);
        }
        i.iface.progress_a_while();
        EXPECT_EQ(0, first.calls + second.calls);
        EXPECT_EQ(UCS_INPROGRESS, uct_ep_flush(i.ep.handle, 0, nullptr));
        EXPECT_EQ(UCS_INPROGRESS, uct_iface_flush(i.iface.handle, 0, nullptr));

        hold.release();
        EXPECT_EQ(UCS_OK, first.wait(i.iface));
        EXPECT_TRUE(same_bytes(i.remote_model, i.remote_bytes()));
        EXPECT_EQ(UCS_OK, second.wait(i.iface));
        EXPECT_EQ(UCS_OK, uct_ep_flush(i.ep.handle, 0, nullptr));
        EXPECT_EQ(2, first.calls + second.calls);
        EXPECT_TRUE(i.route.carried(20 * 999));
    });
}

TEST_P(Transfer, FencesKeepDataAheadOfItsFlag)
{
    NEEDS_SIM();
    run(MiB, [](Importer &i) {
        Hold hold;

        for (size_t n = 0; n < 12; ++n) {
            i.put(n * 64, 32, n * 128);
            if (n == 3) {
                EXPECT_EQ(UCS_OK, uct_ep_fence(i.ep.handle, 0));
            } else if (n == 7) {
                EXPECT_EQ(UCS_OK, uct_iface_fence(i.iface.handle, 0));
            }
        }

        /* Within a batch the simulator picks an order of its own. */
        for (size_t end = 4; end <= 12; end += 4) {
            i.iface.progress_a_while();
            EXPECT_EQ(4U, sim().step(4));
            EXPECT_TRUE(same_bytes(i.remote_model.substr(0, end * 128),
                                   i.remote_bytes().substr(0, end * 128)));
        }

        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried(12 * 32));
    });
}

/* In so small a space most operations depend on earlier ones, in every way:
 * write after write, write after read, and read after write, at both ends. */
TEST_P(Transfer, OverlappingOperationsKeepTheirOrder)
{
    run(256 * KiB, [](Importer &i) {
        std::mt19937_64 random(test_seed());
        size_t moved = 0;

        for (int n = 1; n <= 3000; ++n) {
            const size_t length =
                1 + (random() % ((n % 97 == 0) ? 128 * KiB : 600));
            const size_t offset = random() % 8192;
            const size_t remote = random() % 8192;

            if (random() % 2 == 0) {
                i.put(offset, length, remote);
            } else {
                i.get(offset, length, remote);
            }

            moved += length;
            if (random() % 50 == 0) {
                i.iface.progress();
            }

            /* Check before later writes hide a mistake, and stir in new data.
             */
            if (n % 30 == 0) {
                ASSERT_EQ(UCS_OK, i.ep.flush());
                ASSERT_TRUE(i.local.equals(i.local_model));
                ASSERT_TRUE(same_bytes(i.remote_model,
                                       read_memory(i.rkey.ptr(), 256 * KiB)));
                i.local_model = pattern(n, 256 * KiB);
                i.local.write(0, i.local_model);
            }
        }

        EXPECT_TRUE(i.route.carried(moved));
    });
}

TEST(TransferEdges, NothingToCopyIsASuccess)
{
    Stage().play(MiB, [](Importer &i) {
        EXPECT_EQ(UCS_OK, i.ep.put_sync({i.local, 5, 0}, i.rkey, 9));
        EXPECT_EQ(UCS_OK, i.ep.get_sync({i.local, 5, 0}, i.rkey, MiB));
        if (!is_stock()) {
            EXPECT_TRUE(posted(i.ep.putv({}, i.rkey)));
            EXPECT_TRUE(
                posted(i.ep.getv({{i.local, 0, 0}, {i.local, 1, 0}}, i.rkey)));
        }
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried(0));
    });
}

TEST(TransferEdges, TheLongestIovWorks)
{
    Stage().play(MiB, [](Importer &i) {
        const size_t count =
            std::min<size_t>(i.iface.attr.cap.put.max_iov, 1000);
        std::vector<Span> spans;

        for (size_t n = 0; n < count; ++n) {
            spans.emplace_back(i.local, n * 1000, 501);
            i.model_put(n * 1000, 501, n * 501);
        }

        /* Behind others, so that it straddles batches. */
        for (size_t n = 0; n < 3; ++n) {
            i.put(0, 10, (600 * KiB) + (n * 20));
        }
        EXPECT_TRUE(posted(i.ep.putv(spans, i.rkey)));
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried(30 + (count * 501)));
    });
}

TEST(TransferEdges, ACompletionMayPostTheNextOperation)
{
    Stage().play(MiB, [](Importer &i) {
        std::deque<Completion> done(100);

        for (size_t n = 0; n + 1 < done.size(); ++n) {
            done[n].then = [&, n] {
                i.put((n + 1) * 100, 50, (n + 1) * 300, &done[n + 1]);
            };
        }

        i.put(0, 50, 0, &done.front());
        EXPECT_EQ(UCS_OK, done.back().wait(i.iface));
        EXPECT_TRUE(i.route.carried(done.size() * 50));
    });
}

TEST(TransferEdges, ProgressReportsNoMoreThanMaxPoll)
{
    NEEDS_SIM();
    Stage stage;

    stage.setting("MAX_POLL", "2");
    stage.play(2 * MiB, [](Importer &i) {
        Completion done(8);

        for (size_t n = 0; n < 8; ++n) {
            i.put(n * 200 * KiB, 128 * KiB, n * 200 * KiB, &done);
        }

        sim().step(8);
        while (done.calls == 0) {
            const int before = done.count;

            i.iface.progress();
            EXPECT_LE(before - done.count, 2);
        }
        EXPECT_TRUE(i.route.carried(MiB));
    });
}

TEST(TransferEdges, ReachesAnotherGpu)
{
    Stage stage;

    stage.rank(1).device(1);
    stage.play([](Actor &me, const Remote &other) {
        EXPECT_TRUE(me.reads(other.offer()));
        other.read(me.offer());
    });
}

TEST(TransferEdges, ThreadsShareAKeyAmongTheirWorkers)
{
    Stage().play(4 * MiB, [](Importer &i) {
        constexpr int threads  = 4;
        constexpr size_t piece = 4 * KiB;
        CUcontext context      = current_context();

        in_threads(threads, [&](int thread) {
            const PushContext scope(context);
            Iface iface(i.md);
            const Ep ep(iface, i.theirs.address);

            for (size_t at = thread * piece; at < 4 * MiB;
                 at += threads * piece) {
                EXPECT_TRUE(posted(ep.put({i.local, at, piece}, i.rkey, at)));
            }
            EXPECT_EQ(UCS_OK, ep.flush());
        });
        i.model_put(0, 4 * MiB, 0);
        EXPECT_TRUE(i.route.carried(4 * MiB));
    });
}
