/* SPDX-License-Identifier: BSD-3-Clause
 * The handle cache: open once, never serve a stale mapping, never unmap one
 * that is in use. The simulator reports the last as misuse of the driver. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

/* Gets all that the key names, and expects the pattern. */
void fetch(Uct &uct, const Key &key, uint64_t seed)
{
    const Buffer local(key.length);
    const Rkey rkey(key);
    const Route route;

    EXPECT_EQ(UCS_OK, uct.ep.get_sync(local, rkey));
    EXPECT_TRUE(local.holds(seed));
    EXPECT_TRUE(route.carried(key.length));
}

/* Lets rank 1 fetch the buffer, with a registration for this time only. */
void offer(Rank &r, const Md &md, const Buffer &buffer, uint64_t seed)
{
    uct_mem_h memh = md.reg(buffer);

    buffer.fill(seed);
    r.send(1, md.pack(memh, buffer.ptr(), buffer.size()));
    r.await(1);
    md.dereg(memh);
}

void fetch_offers(Rank &r, Uct &uct, int count)
{
    for (int seed = 0; seed < count; ++seed) {
        fetch(uct, r.recv<Key>(0), seed);
        r.notify(0);
    }
}

/* Who tells the importer that memory was freed. */
enum class Notice {
    REVOCATION,
    NO_HOOKS,
    NO_CHANNEL
};

std::ostream &operator<<(std::ostream &os, Notice notice)
{
    static const char *const names[] = {"revocation", "no_hooks", "no_channel"};

    return os << names[int(notice)];
}

class AddressReuse : public testing::TestWithParam<Notice>
{
protected:
    /* Rank 0 frees buffers of the old sizes, and allocates the new size. */
    static void run(const std::vector<size_t> &old_sizes, size_t new_size)
    {
        const int old_count = int(old_sizes.size());
        Job job;

        if (GetParam() == Notice::NO_HOOKS) {
            job.env("UCX_MEM_CUDA_HOOK_MODE", "none");
        } else if (GetParam() == Notice::NO_CHANNEL) {
            job.setting("CHANNEL", "n");
        }

        job.add([&](Rank &r) {
            std::deque<Buffer> old;
            const Uct uct(r);

            for (int n = 0; n < old_count; ++n) {
                offer(r, uct.md, old.emplace_back(old_sizes[n]), n);
            }

            const uint64_t last = old.back().address();
            old.clear();
            const Buffer buffer(new_size);
            if (last - buffer.address() >= new_size) {
                ASSERT_FALSE(on_sim()) << "the address was not reused";
                throw Skip("the driver did not reuse the address");
            }
            offer(r, uct.md, buffer, old_count);
            r.barrier();
        });
        job.add([&](Rank &r) {
            Uct uct(r);

            fetch_offers(r, uct, old_count + 1);
            if (on_sim()) {
                EXPECT_EQ(0U, sim().counter(CUDASIM_STALE_COPIES));
                EXPECT_TRUE(eventually(
                    [] { return sim().counter(CUDASIM_IPC_MAPPINGS) == 1; }));
            }
            r.barrier();
        });
        job.run();
    }
};

INSTANTIATE_TEST_SUITE_P(HandleCache, AddressReuse,
                         testing::Values(Notice::REVOCATION, Notice::NO_HOOKS,
                                         Notice::NO_CHANNEL),
                         testing::PrintToStringParamName());

} // namespace

TEST_P(AddressReuse, SameSize)
{
    run({2 * MiB}, 2 * MiB);
}

TEST_P(AddressReuse, SameSizeWithinABlock)
{
    run({1000}, 1000);
}

TEST_P(AddressReuse, Larger)
{
    run({2 * MiB}, 6 * MiB);
}

TEST_P(AddressReuse, Smaller)
{
    run({6 * MiB}, 2 * MiB);
}

TEST_P(AddressReuse, SpanningTwo)
{
    run({2 * MiB, 2 * MiB}, 4 * MiB);
}

TEST(HandleCache, OpensOnceForAnyNumberOfKeysAndRegistrations)
{
    run_pair(
        [](Rank &r) {
            const Buffer buffer(64 * KiB);
            const Uct uct(r);

            for (int seed = 0; seed < 100; ++seed) {
                offer(r, uct.md, buffer, seed);
            }
            r.barrier();
        },
        [](Rank &r) {
            Uct uct(r);

            fetch_offers(r, uct, 100);
            if (on_sim()) {
                EXPECT_EQ(1U, sim().calls("cuIpcOpenMemHandle"));
                EXPECT_EQ(0U, sim().calls("cuIpcCloseMemHandle"));
            }
            if (!is_stock()) {
                EXPECT_EQ(1U, counter("opens"));
                EXPECT_EQ(99U, counter("cache_hits"));
            }
            r.barrier();
        });
}

TEST(HandleCache, IsSharedByDomainsWorkersAndEndpoints)
{
    run_importer(MiB, [](Importer &i) {
        for (size_t n = 0; n < 3; ++n) {
            const Md md;
            Iface iface(md);
            const Ep ep(iface, i.remote);
            const Rkey rkey(i.key);

            EXPECT_EQ(UCS_OK, ep.put_sync({i.local, n, 1000}, rkey, n * 2000));
            i.model_put(n, 1000, n * 2000);
        }

        EXPECT_TRUE(i.route.carried(3000));
        EXPECT_EQ(1U, counter("opens"));
    });
}

TEST(HandleCache, KeepsEqualAddressesOfTwoPeersApart)
{
    run_ranks(3, [](Rank &r) {
        const Buffer buffer(MiB);

        if (r.id() != 0) {
            Uct uct(r, 0);

            buffer.fill(r.id());
            r.send(0, uct.md.share(buffer));
            r.barrier();
            return;
        }

        Uct first(r, 1);
        Uct second(r, 2);
        const Key keys[] = {r.recv<Key>(1), r.recv<Key>(2)};
        for (int round = 0; round < 2; ++round) {
            fetch(first, keys[0], 1);
            fetch(second, keys[1], 2);
        }
        EXPECT_EQ(2U, counter("opens"));
        r.barrier();
    });
}

TEST(HandleCache, SwitchedOffItClosesAfterTheLastUse)
{
    Job job;

    job.setting("CACHE", "n");
    run_importer(job, MiB, [](Importer &i) {
        Completion done(64);
        Hold hold;

        for (size_t n = 0; n < 64; ++n) {
            const Rkey rkey(i.key);

            EXPECT_EQ(UCS_INPROGRESS,
                      i.ep.get({i.local, n * 2000, 1000}, rkey, n, &done));
            i.model_get(n * 2000, 1000, n);
        }

        i.rkey.release();
        i.iface.progress();
        EXPECT_EQ(1U, sim().counter(CUDASIM_IPC_MAPPINGS));

        hold.release();
        EXPECT_EQ(UCS_OK, done.wait(i.iface));
        EXPECT_TRUE(i.route.carried(64 * 1000));
        EXPECT_TRUE(eventually(
            [] { return sim().counter(CUDASIM_IPC_MAPPINGS) == 0; }));
        EXPECT_EQ(sim().calls("cuIpcOpenMemHandle"),
                  sim().calls("cuIpcCloseMemHandle"));
    });
}

TEST(HandleCache, ItsLimitYieldsToCopiesInFlight)
{
    constexpr int count = 3;
    Job job;

    job.setting("CACHE_MAX_REGIONS", "1");
    job.add([](Rank &r) {
        std::deque<Buffer> buffers;
        Uct uct(r);

        for (int n = 0; n < count; ++n) {
            buffers.emplace_back(2 * MiB).fill(n);
            r.send(1, uct.md.share(buffers.back()));
        }
        r.barrier();
    });
    job.add([](Rank &r) {
        const Buffer local(count * MiB);
        Uct uct(r);
        const Route route;
        Hold hold;

        for (int n = 0; n < count; ++n) {
            const Rkey rkey(r.recv<Key>(0));

            EXPECT_TRUE(posted(uct.ep.get({local, n * MiB, MiB}, rkey)));
        }

        EXPECT_EQ(uint64_t(count), sim().counter(CUDASIM_IPC_MAPPINGS));
        hold.release();
        EXPECT_EQ(UCS_OK, uct.ep.flush());
        for (int n = 0; n < count; ++n) {
            EXPECT_TRUE(local.holds(n, n * MiB, MiB, 0));
        }
        EXPECT_TRUE(route.carried(count * MiB));
        EXPECT_TRUE(eventually(
            [] { return sim().counter(CUDASIM_IPC_MAPPINGS) <= 1; }));
        r.barrier();
    });
    job.run();
}

TEST(HandleCache, ThreadsThatMissTogetherEndWithOneMapping)
{
    run_pair(
        [](Rank &r) {
            const Buffer buffer(256 * KiB);
            const Uct uct(r);

            offer(r, uct.md, buffer, 1);
        },
        [](Rank &r) {
            const Uct uct(r);
            const auto key    = r.recv<Key>(0);
            CUcontext context = current_context();
            const Route route;

            in_threads(5, [&](int) {
                const PushContext scope(context);
                const Buffer local(key.length);
                Iface iface(uct.md);
                const Ep ep(iface, uct.remote);

                for (int round = 0; round < 20; ++round) {
                    EXPECT_EQ(UCS_OK, ep.get_sync(local, Rkey(key)));
                }
                EXPECT_TRUE(local.holds(1));
            });
            EXPECT_TRUE(route.carried(100 * key.length));
            EXPECT_EQ(1U, counter("mappings"));
            r.notify(0);
        });
}
