/* SPDX-License-Identifier: BSD-3-Clause
 * A mapping is opened once, and never serves a key to other memory. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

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
    /* The exporter frees buffers of the old sizes, and allocates the new. */
    static void run(const std::vector<size_t> &old_sizes, size_t new_size)
    {
        Stage stage;

        if (GetParam() == Notice::NO_HOOKS) {
            stage.env("UCX_MEM_CUDA_HOOK_MODE", "none").allow_log("hooks off");
        } else if (GetParam() == Notice::NO_CHANNEL) {
            stage.setting("CHANNEL", "n");
        }

        stage.play([&](Actor &me, const Remote &exporter) {
            std::vector<Offer> old;

            for (const size_t size : old_sizes) {
                EXPECT_TRUE(me.reads(
                    old.emplace_back(exporter.offer(Memory::PLAIN, size))));
            }

            for (const Offer &offer : old) {
                exporter.call([=](Actor &it) { it.dereg(offer); });
                exporter.free(offer);
            }

            const Offer next = exporter.offer(Memory::PLAIN, new_size);
            if (old.back().key.address - next.key.address >= new_size) {
                ASSERT_FALSE(on_sim()) << "the address was not reused";
                throw Skip("the driver did not reuse the address");
            }

            EXPECT_TRUE(me.reads(next));
            if (on_sim()) {
                EXPECT_EQ(0U, sim().counter(CUDASIM_STALE_COPIES));
                EXPECT_TRUE(eventually(
                    [] { return sim().counter(CUDASIM_IPC_MAPPINGS) == 1; }));
            }
        });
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
    Stage().play([](Actor &me, const Remote &exporter) {
        Offer offer = exporter.offer(Memory::PLAIN, 64 * KiB);

        for (int round = 0; round < 100; ++round) {
            EXPECT_TRUE(me.reads(offer));
            offer = exporter.call([=](Actor &it) {
                it.dereg(offer);
                return it.refill(it.slice(offer, 0, offer.key.length));
            });
        }

        if (on_sim()) {
            EXPECT_EQ(1U, sim().calls("cuIpcOpenMemHandle"));
            EXPECT_EQ(0U, sim().calls("cuIpcCloseMemHandle"));
        }
        if (!is_stock()) {
            EXPECT_EQ(1U, counter("opens"));
            EXPECT_EQ(99U, counter("cache_hits"));
        }
    });
}

TEST(HandleCache, IsSharedByDomainsWorkersAndEndpoints)
{
    Stage().play(MiB, [](Importer &i) {
        for (size_t n = 0; n < 3; ++n) {
            Actor other(i.rank);

            EXPECT_EQ(UCS_OK, other.ep(i.theirs).put_sync({i.local, n, 1000},
                                                          other.keep(i.theirs),
                                                          n * 2000));
            i.model_put(n, 1000, n * 2000);
        }

        EXPECT_TRUE(i.route.carried(3000));
        EXPECT_EQ(1U, counter("opens"));
    });
}

TEST(HandleCache, KeepsEqualAddressesOfTwoPeersApart)
{
    Stage().play([](Actor &me, const Remote &left, const Remote &right) {
        const Offer one = left.offer();
        const Offer two = right.offer();

        for (const Offer &offer : {one, two, one, two}) {
            EXPECT_TRUE(me.reads(offer));
        }
        EXPECT_EQ(2U, counter("opens"));
    });
}

TEST(HandleCache, ThreadsThatMissTogetherEndWithOneMapping)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::PLAIN, 256 * KiB);
        CUcontext context = current_context();
        const Route route;

        me.ep(offer); /* The last endpoint takes the mapping with it. */
        in_threads(5, [&](int) {
            const PushContext scope(context);
            const Buffer local(offer.key.length);
            Iface iface(me.md);
            const Ep ep(iface, offer.address);

            for (int round = 0; round < 20; ++round) {
                EXPECT_EQ(UCS_OK, ep.get_sync(local, Rkey(offer.key)));
            }
            EXPECT_TRUE(local.holds(offer.seed));
        });
        EXPECT_TRUE(route.carried(100 * offer.key.length));
        EXPECT_EQ(1U, counter("mappings"));
    });
}
