/* SPDX-License-Identifier: BSD-3-Clause
 * Packing, unpacking, comparing and dereferencing keys. */

#include "common/fixture.h"

#include <cstring>

using namespace cis_test;

namespace
{

/* Rank 0's part: shares `count` buffers, the nth filled with seed n. */
Body export_buffers(int count, size_t size)
{
    return [=](Rank &r) {
        std::deque<Buffer> buffers;
        Uct uct(r);

        for (int i = 0; i < count; ++i) {
            buffers.emplace_back(size).fill(i);
            r.send(1, uct.md.share(buffers.back()));
        }
        r.barrier();
    };
}

void expect_get(Uct &uct, const Key &key, const Bytes &expected)
{
    const Buffer local(expected.size());
    const Rkey rkey(key);
    const Route route;

    EXPECT_EQ(UCS_OK, uct.ep.get_sync(local, rkey));
    EXPECT_TRUE(local.equals(expected));
    EXPECT_TRUE(route.carried(expected.size()));
}

} // namespace

TEST(Keys, MayCoverPartOfAnAllocation)
{
    run_pair(
        [](Rank &r) {
            const Buffer buffer(4 * MiB);
            const Uct uct(r);
            uct_mem_h whole = uct.md.reg(buffer);
            uct_mem_h part  = uct.md.reg(buffer.ptr(3 * MiB), 5000);

            buffer.fill(1);
            r.send(1, uct.md.pack(whole, buffer.ptr(MiB + 7), 999));
            r.send(1, uct.md.pack(part, buffer.ptr(3 * MiB), 5000));
            r.barrier();
            uct.md.dereg(whole);
            uct.md.dereg(part);
        },
        [](Rank &r) {
            Uct uct(r);

            expect_get(uct, r.recv<Key>(0), pattern(1, 999, MiB + 7));
            expect_get(uct, r.recv<Key>(0), pattern(1, 5000, 3 * MiB));
            r.barrier();
        });
}

TEST(Keys, TheOldPackCallTakesTheRangeFromTheRegistration)
{
    run_pair(
        [](Rank &r) {
            const Buffer buffer(MiB);
            const Uct uct(r);
            uct_mem_h memh = uct.md.reg(buffer);
            Key key = {buffer.address(), MiB, uct.md.attr.rkey_packed_size, {}};

            buffer.fill(1);
            CHECK_UCS(uct_md_mkey_pack(uct.md.handle, memh, key.packed));
            r.send(1, key);
            r.barrier();
            uct.md.dereg(memh);
        },
        [](Rank &r) {
            Uct uct(r);

            expect_get(uct, r.recv<Key>(0), pattern(1, MiB));
            r.barrier();
        });
}

/* The driver cuts these from one block. */
TEST(Keys, SmallNeighboursStayApart)
{
    run_pair(export_buffers(8, 123), [](Rank &r) {
        Uct uct(r);

        for (int i = 0; i < 8; ++i) {
            expect_get(uct, r.recv<Key>(0), pattern(i, 123));
        }
        r.barrier();
    });
}

TEST(Keys, NeedNoAlignment)
{
    run_importer(MiB, [](Importer &i) {
        /* UCP puts a length byte in front. The exact size shows an overread. */
        std::vector<uint8_t> packed(1 + i.key.packed_size);
        uct_rkey_bundle_t bundle = {};
        const Span span(i.local);

        memcpy(&packed[1], i.key.packed, i.key.packed_size);
        CHECK_UCS(uct_rkey_unpack(component(), &packed[1], &bundle));
        EXPECT_TRUE(posted(uct_ep_get_zcopy(
            i.ep.handle, &span, 1, i.key.address, bundle.rkey, nullptr)));
        i.model_get(0, MiB, 0);
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_EQ(UCS_OK, uct_rkey_release(component(), &bundle));
        EXPECT_TRUE(i.route.carried(MiB));
    });
}

TEST(Keys, CompareAsATotalOrder)
{
    SKIP_ON_STOCK();
    run_pair(export_buffers(3, MiB), [](Rank &r) {
        const Uct uct(r);
        std::vector<Key> keys;
        std::deque<Rkey> rkeys;
        int ranks_taken = 0;

        for (int i = 0; i < 3; ++i) {
            rkeys.emplace_back(keys.emplace_back(r.recv<Key>(0)));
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
        r.barrier();
    });
}

TEST(Keys, GiveAPointerIntoThePeersMemory)
{
    run_importer(MiB, [](Importer &i) {
        EXPECT_TRUE(same_bytes(i.remote_model, read_memory(i.rkey.ptr(), MiB)));
        write_memory(i.rkey.ptr(777), i.local_model.substr(5, 1000));
        i.model_put(5, 1000, 777);
        EXPECT_TRUE(i.route.bypassed() || is_stock());
    });
}

TEST(Keys, GiveNoPointerOutsideTheAllocation)
{
    SKIP_ON_STOCK();
    run_importer(2 * MiB, [](Importer &i) {
        LogCapture log;

        EXPECT_THROW(i.rkey.ptr(size_t(-1)), Error);
        EXPECT_THROW(i.rkey.ptr((2 * MiB) + 1), Error);
        log.take();
    });
}

TEST(Keys, UnpackAnswersUnreachableWhateverTheDriverSays)
{
    for (const CUresult error :
         {CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_OUT_OF_MEMORY,
          CUDA_ERROR_INVALID_CONTEXT, CUDA_ERROR_INVALID_HANDLE,
          CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, CUDA_ERROR_TOO_MANY_PEERS,
          CUDA_ERROR_ALREADY_MAPPED, CUDA_ERROR_UNKNOWN}) {
        run_pair(export_buffers(1, MiB), [error](Rank &r) {
            const Uct uct(r);
            LogCapture log;

            sim().fail("cuIpcOpenMemHandle", 1, 1, error);
            EXPECT_EQ(UCS_ERR_UNREACHABLE,
                      Rkey(r.recv<Key>(0), std::nothrow).status)
                << "CUresult " << error;
            EXPECT_GT(sim().counter(CUDASIM_INJECTED), 0U);
            for (const LogCapture::Line &line : log.take()) {
                EXPECT_GT(line.level, UCS_LOG_LEVEL_ERROR) << line.text;
            }
            r.barrier();
        });
    }
}

TEST(Keys, OfTheOwnProcessAreUnreachable)
{
    SKIP_ON_STOCK();
    run_ranks(1, [](Rank &) {
        const Buffer buffer(MiB);
        Md md;

        EXPECT_EQ(UCS_ERR_UNREACHABLE,
                  Rkey(md.share(buffer), std::nothrow).status);
        EXPECT_EQ(1U, counter("fallback_own_process"));
    });
}
