/* SPDX-License-Identifier: BSD-3-Clause
 * Packing, unpacking, comparing and dereferencing keys. */

#include "common/fixture.h"

#include <abi/layout.h>

#include <cstring>

using namespace cis_test;

TEST(Keys, MayCoverPartOfAnAllocation)
{
    Stage().play([](Actor &me, const Remote &importer) {
        Offer offer = me.offer(Memory::PLAIN, 4 * MiB);

        offer.start = MiB + 7;
        offer.key =
            me.md.pack(offer.memh, me.buffer(offer).ptr(offer.start), 999);
        importer.read(offer);
        importer.read(me.slice(offer, 3 * MiB, 5000));
    });
}

TEST(Keys, TheOldPackCallTakesTheRangeFromTheRegistration)
{
    Stage().play([](Actor &me, const Remote &importer) {
        Offer offer = me.offer();

        memset(offer.key.packed, 0, sizeof(offer.key.packed));
        CHECK_UCS(uct_md_mkey_pack(me.md.handle, offer.memh, offer.key.packed));
        importer.read(offer);
    });
}

/* The driver cuts these from one block. */
TEST(Keys, SmallNeighboursStayApart)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        for (int i = 0; i < 8; ++i) {
            EXPECT_TRUE(me.reads(exporter.offer(Memory::PLAIN, 123)));
        }
    });
}

TEST(Keys, NeedNoAlignment)
{
    Stage().play(MiB, [](Importer &i) {
        /* UCP puts a length byte in front. The exact size shows an overread. */
        std::vector<uint8_t> packed(1 + i.theirs.key.packed_size);
        uct_rkey_bundle_t bundle = {};
        const Span span(i.local);

        memcpy(&packed[1], i.theirs.key.packed, i.theirs.key.packed_size);
        CHECK_UCS(uct_rkey_unpack(component(), &packed[1], &bundle));
        EXPECT_TRUE(
            posted(uct_ep_get_zcopy(i.ep.handle, &span, 1, i.theirs.key.address,
                                    bundle.rkey, nullptr)));
        i.model_get(0, MiB, 0);
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_EQ(UCS_OK, uct_rkey_release(component(), &bundle));
        EXPECT_TRUE(i.route.carried(MiB));
    });
}

TEST(Keys, CompareAsATotalOrder)
{
    SKIP_ON_STOCK();
    Stage().play([](Actor &, const Remote &exporter) {
        std::vector<Key> keys;
        std::deque<Rkey> rkeys;
        int ranks_taken = 0;

        for (int i = 0; i < 3; ++i) {
            rkeys.emplace_back(keys.emplace_back(exporter.offer().key));
        }

        for (int i = 0; i < 3; ++i) {
            int smaller = 0;

            EXPECT_EQ(0, rkeys[i].compare(Rkey(keys[i])));
            for (int j = 0; j < 3; ++j) {
                EXPECT_EQ(rkeys[i].compare(rkeys[j]) > 0,
                          rkeys[j].compare(rkeys[i]) < 0);
                smaller += int(rkeys[i].compare(rkeys[j]) > 0);
            }
            ranks_taken |= 1 << smaller;
        }

        EXPECT_EQ(0b111, ranks_taken);
    });
}

TEST(Keys, GiveAPointerIntoThePeersMemory)
{
    Stage().play(MiB, [](Importer &i) {
        EXPECT_TRUE(same_bytes(i.remote_model, read_memory(i.rkey.ptr(), MiB)));
        write_memory(i.rkey.ptr(777), i.local_model.substr(5, 1000));
        i.model_put(5, 1000, 777);
        EXPECT_TRUE(i.route.bypassed() || is_stock());
    });
}

TEST(KeyComparison, RefusesBadArgumentsAsStockDoes)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Rkey key(exporter.offer().key);
        const uct_rkey_t rkey                   = key.bundle.rkey;
        const uct_rkey_compare_params_t none    = {};
        const uct_rkey_compare_params_t unknown = {1};
        int order                               = 0;

        EXPECT_EQ(UCS_ERR_INVALID_PARAM,
                  uct_rkey_compare(component(), rkey, rkey, &none, nullptr));
        EXPECT_EQ(UCS_ERR_INVALID_PARAM,
                  uct_rkey_compare(component(), rkey, rkey, &unknown, &order));
    });
}
