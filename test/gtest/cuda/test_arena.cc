/* SPDX-License-Identifier: BSD-3-Clause
 * Large ranges of chunks that change under their keys, as a KV cache does. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

std::list<Buffer> arenas; /* In the owner. Too large to fill. */

/* The owner's unmap waits for a kernel, for longer than any of our limits. */
void put_after_a_slow_unmap(bool is_exported)
{
    Stage().with_default_waits().play([=](Actor &me, const Remote &owner) {
        const Offer arena = owner.offer(Memory::VMM_FD, 2 * UNIT, 2);
        const Buffer local(UNIT);
        Completion early;

        EXPECT_TRUE(me.reads(arena));
        owner.start([=](Actor &it) {
            if (!is_exported) {
                it.buffer(arena).unmap_chunk(1);
                it.buffer(arena).map_chunk(1);
            }

            sim().kernel_begin();
            in_threads(2, [&](int thread) {
                if (thread == 0) {
                    it.buffer(arena).unmap_chunk(1);
                    return;
                }
                wait_until("the unmap",
                           [] { return sim().waiting("cuMemUnmap") > 0; });
                it.rank.notify(0);
                it.rank.await(0);
                sim().kernel_end();
            });
            it.buffer(arena).map_chunk(1);
        });
        me.rank.await(owner.id);
        std::this_thread::sleep_for(std::chrono::milliseconds(100));

        const Rkey rkey(arena.key);
        const ucs_status_t status =
            me.ep(arena).get({local, 0, KiB}, rkey, UNIT, &early);

        EXPECT_EQ(UCS_INPROGRESS, status);
        EXPECT_FALSE(
            eventually([&] { return early.calls > 0; }, &me.iface, 0.1));
        me.rank.notify(owner.id);
        owner.finish();
        if (status == UCS_INPROGRESS) {
            early.wait(me.iface); /* It meets the hole, or the new pages. */
        }

        const Route route;

        local.fill(7);
        EXPECT_EQ(UCS_OK, me.ep(arena).put_sync(local, rkey, UNIT));
        EXPECT_TRUE(route.carried(UNIT));
        EXPECT_TRUE(same_bytes(pattern(arena.seed, UNIT) + pattern(7, UNIT),
                               owner.contents(arena)));
    });
}

} // namespace

TEST(Arena, APutAfterASlowUnmapReachesTheNewPages)
{
    NEEDS_SIM();
    put_after_a_slow_unmap(true);
}

TEST(Arena, SoItDoesIfNobodyHadAskedForTheOldOnes)
{
    NEEDS_SIM();
    put_after_a_slow_unmap(false);
}

TEST(Arena, AGetFollowsAChunkThatAPointerStillHolds)
{
    Stage().with_default_waits().play([](Actor &me, const Remote &owner) {
        const Offer arena = owner.offer(Memory::VMM_FD, 2 * UNIT, 2);
        const Buffer local(UNIT);
        Rkey rkey(arena.key);
        const void *first = rkey.ptr();

        owner.call([=](Actor &it) {
            it.buffer(arena).unmap_chunk(1);
            it.buffer(arena).map_chunk(1);
            it.buffer(arena).write(UNIT, pattern(5, UNIT));
        });

        const Route route;

        EXPECT_EQ(UCS_OK, me.ep(arena).get_sync(local, rkey, UNIT));
        EXPECT_TRUE(route.carried(UNIT));
        EXPECT_TRUE(local.holds(5));
        EXPECT_TRUE(pattern(5, UNIT) == read_memory(rkey.ptr(UNIT), UNIT));
        EXPECT_TRUE(pattern(arena.seed, UNIT) == read_memory(first, UNIT));
    });
}

TEST(Arena, OfSixtyGibibytesTakesAFewDozenRoundTrips)
{
    static constexpr size_t CHUNKS = 3072, CHUNK = 20 * MiB, HEAD = 64;
    Stage stage;

    stage.sim("CAPACITY", "80G").setting("CHECK_INTERVAL", "1000s");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer arena = owner.call([](Actor &it) {
            const Buffer &buffer =
                arenas.emplace_back(CHUNKS * CHUNK, Memory::VMM_FD, CHUNKS);

            for (size_t i = 0; i < CHUNKS; ++i) {
                buffer.write(i * CHUNK, pattern(1, HEAD, i * HEAD));
            }
            return it.share(buffer);
        });
        Rkey rkey(arena.key);

        EXPECT_EQ(CHUNKS, counter("mappings"));
        EXPECT_LE(counter("messages_received"), 50U);
        EXPECT_LE(sim().calls("cuMemSetAccess"), 50U);

        const char *start = static_cast<const char *>(rkey.ptr());

        sim().reset();
        for (size_t i = 0; i < CHUNKS; ++i) {
            ASSERT_EQ(start + (i * CHUNK), rkey.ptr(i * CHUNK));
            ASSERT_TRUE(pattern(1, HEAD, i * HEAD) ==
                        read_memory(start + (i * CHUNK), HEAD));
        }
        EXPECT_LE(sim().calls("*"), 2 * CHUNKS);
        EXPECT_LE(counter("messages_received"), 50U);
        rkey.release();
        me.close();
        EXPECT_TRUE(imports_nothing());
        owner.call([](Actor &) { arenas.clear(); });
    });
}

/* Together the reservations are larger than our own address space. */
TEST(Arena, TakesOurAddressesOnlyForWhatIsMapped)
{
    constexpr size_t RESERVED = 40UL << 30;
    Stage stage;

    stage.rank(0).sim("ADDRESS_SPACE", "64G");
    stage.rank(1).sim("ADDRESS_SPACE", "256G");
    stage.play([](Actor &me, const Remote &owner) {
        CUdeviceptr ours = 0;

        for (int i = 0; i < 4; ++i) {
            const Offer offer = owner.call([](Actor &it) {
                CUmemGenericAllocationHandle chunk = 0;
                const CUmemAccessDesc access       = {
                    {CU_MEM_LOCATION_TYPE_DEVICE, 0},
                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
                Offer made        = it.offer(Memory::VMM_FD);
                CUdeviceptr range = 0;

                CHECK_CU(cuMemAddressReserve(&range, RESERVED, 0, 0, 0));
                CHECK_CU(
                    cuMemRetainAllocationHandle(&chunk, it.buffer(made).ptr()));
                CHECK_CU(cuMemMap(range, UNIT, 0, chunk, 0));
                CHECK_CU(cuMemRelease(chunk));
                CHECK_CU(cuMemSetAccess(range, UNIT, &access, 1));
                made.key = it.md.pack(made.memh,
                                      reinterpret_cast<void *>(range), UNIT);
                return made;
            });

            EXPECT_TRUE(me.reads(offer, me.keep(offer)));
        }
        ASSERT_EQ(CUDA_SUCCESS, cuMemAddressReserve(&ours, RESERVED, 0, 0, 0));
        CHECK_CU(cuMemAddressFree(ours, RESERVED));
    });
}
