/* SPDX-License-Identifier: BSD-3-Clause
 * Slices of segments and arenas: each chunk is mapped once, holes are harmless,
 * and keys follow the memory. */

#include "common/fixture.h"

#include <random>

using namespace cis_test;

namespace
{

FOR_KINDS(Segment, Memory::VMM_FD, Memory::VMM_FABRIC);

/* The bytes around each boundary of a chunk, which is all that is filled. */
constexpr size_t EDGE = 16;

struct Slice {
    Key key;
    size_t first; /* The boundaries that it crosses. */
    size_t last;
};

void replace_chunk(Actor &it, const Offer &offer, size_t index, uint64_t seed)
{
    it.buffer(offer).unmap_chunk(index);
    it.buffer(offer).map_chunk(index);
    it.buffer(offer).write(index * UNIT, pattern(seed, UNIT));
}

/* Only the GPU with the location's number has access. */
void map_new(CUdeviceptr start, CUmemLocation location)
{
    const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, location.id},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemAllocationProp properties      = {};
    CUmemGenericAllocationHandle handle = 0;

    properties.type                 = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location             = location;
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CHECK_CU(cuMemCreate(&handle, UNIT, &properties, 0));
    CHECK_CU(cuMemMap(start, UNIT, 0, handle, 0));
    CHECK_CU(cuMemRelease(handle));
    CHECK_CU(cuMemSetAccess(start, UNIT, &access, 1));
}

} // namespace

/* contrib/soak has 16,384 chunks and 100,000 slices. */
TEST(Slices, MapEachChunkOnce)
{
    const size_t chunks = number_from_env("CIS_TEST_CHUNKS", 512);
    const size_t slices = number_from_env("CIS_TEST_SLICES", 4000);
    Stage stage;

    stage.sim("CAPACITY", "64G").setting("CHECK_INTERVAL", "inf");
    stage.time_limit(280);
    stage.play([=](Actor &me, const Remote &importer) {
        const Buffer segment(chunks * UNIT, Memory::VMM_FD, chunks);
        const Offer any = me.offer();
        uct_mem_h memh  = me.md.reg(segment.ptr(), UNIT);
        std::mt19937_64 random(test_seed());

        for (size_t edge = 1; edge < chunks; ++edge) {
            segment.write((edge * UNIT) - (EDGE / 2), pattern(edge, EDGE));
        }

        importer.start([=](Actor &it) {
            const Buffer local(EDGE);
            const Route route;

            for (size_t i = 0; i < slices; ++i) {
                const auto slice = it.rank.recv<Slice>(0);
                const size_t edge =
                    slice.first + (i % (1 + slice.last - slice.first));

                ASSERT_EQ(UCS_OK,
                          it.ep(any).get_sync(local, Rkey(slice.key),
                                              (edge - slice.first) * UNIT));
                ASSERT_TRUE(local.holds(edge));
            }

            EXPECT_TRUE(route.carried(slices * EDGE));
            EXPECT_LE(sim().calls("cuMemMap"), chunks);
            EXPECT_LE(counter("mapped_bytes"), chunks * UNIT);
            EXPECT_LE(sim().calls("cuMemAddressReserve"), chunks);
            note("chunks mapped", double(sim().calls("cuMemMap")), "");
        });
        for (size_t i = 0; i < slices; ++i) {
            const size_t first = 1 + (random() % (chunks - 1));
            const size_t last  = std::min(first + (random() % 8), chunks - 1);

            me.rank.send(
                importer.id,
                Slice{me.md.pack(memh, segment.ptr((first * UNIT) - (EDGE / 2)),
                                 ((last - first) * UNIT) + EDGE),
                      first, last});
        }
        importer.finish();
        EXPECT_LE(counter("exports"), chunks + 1);
        me.md.dereg(memh);
    });
}

TEST_P(Segment, AMappedSliceNeedsNoMessageAndNoWaitForAKernel)
{
    NEEDS_SIM();
    Stage stage(GetParam());

    stage.setting("CHECK_INTERVAL", "inf");
    stage.play([](Actor &me, const Remote &importer) {
        const Offer whole = me.offer(GetParam(), 16 * UNIT, 16);

        importer.read(me.slice(whole, 0, 3 * UNIT));
        importer.read(me.slice(whole, 2 * UNIT, 3 * UNIT));

        sim().reset();
        const Offer slice = me.slice(whole, UNIT + 1, 3 * UNIT);
        EXPECT_EQ(4U, sim().calls("*"));
        importer.call([=](Actor &it) {
            const uint64_t sent = counter("messages_sent");
            const Buffer local(3 * UNIT);
            const Route route;

            sim().kernel_begin();
            EXPECT_EQ(UCS_OK, it.ep(slice).get_sync(local, Rkey(slice.key)));
            sim().kernel_end();
            EXPECT_TRUE(route.carried(3 * UNIT));
            EXPECT_TRUE(local.holds(slice.seed, 0, 3 * UNIT, slice.start));
            EXPECT_EQ(sent, counter("messages_sent"));
            EXPECT_EQ(5U, counter("opens"));
        });
    });
}

TEST_P(Segment, AnAccessThatTouchesAHoleCopiesNothing)
{
    Stage(GetParam()).play([](Actor &me, const Remote &owner) {
        const Offer arena = owner.call([](Actor &it) {
            const Offer whole = it.offer(GetParam(), 5 * UNIT, 5);

            it.buffer(whole).unmap_chunk(0);
            it.buffer(whole).unmap_chunk(3);
            return it.slice(whole, 0, 5 * UNIT);
        });
        const Rkey rkey(arena.key);
        const Buffer local(3 * UNIT);
        const Ep &ep = me.ep(arena);

        local.fill(1);
        EXPECT_EQ(UCS_ERR_UNREACHABLE, ep.get({local, 0, 2}, rkey, UNIT - 1));
        EXPECT_EQ(UCS_ERR_UNREACHABLE, ep.put(local, rkey, 2 * UNIT));
        EXPECT_EQ(UCS_ERR_UNREACHABLE,
                  ep.putv({{local, 0, KiB}, {local, 0, KiB}}, rkey,
                          (3 * UNIT) - KiB));
        EXPECT_EQ(UCS_OK, ep.flush());
        EXPECT_TRUE(local.holds(1));

        const Route route;
        EXPECT_EQ(UCS_OK, ep.get_sync({local, 0, 2 * UNIT}, rkey, UNIT));
        EXPECT_EQ(UCS_OK, ep.get_sync({local, 2 * UNIT, UNIT}, rkey, 4 * UNIT));
        EXPECT_TRUE(route.carried(3 * UNIT));
        EXPECT_TRUE(local.holds(arena.seed, 0, 2 * UNIT, UNIT));
        EXPECT_TRUE(local.holds(arena.seed, 2 * UNIT, UNIT, 4 * UNIT));
    });
}

TEST_P(Segment, UnmappingAChunkLeavesCopiesToOthersAlone)
{
    NEEDS_SIM();
    Stage(GetParam()).play([](Actor &me, const Remote &owner) {
        const Offer arena = owner.offer(GetParam(), 4 * UNIT, 4);
        const Rkey rkey(arena.key);
        const Buffer local(2 * UNIT);
        const uint64_t used = sim().device_used(0);
        Completion running, gathered;
        const Route route;
        Hold hold;

        ASSERT_TRUE(
            posted(me.ep(arena).get({local, 0, UNIT + 1}, rkey, 0, &running)));
        ASSERT_TRUE(posted(me.ep(arena).get({local, UNIT + 1, KiB}, rkey,
                                            3 * UNIT, &gathered)));
        owner.call([=](Actor &it) { it.buffer(arena).unmap_chunk(2); });
        EXPECT_EQ(used - UNIT, sim().device_used(0));
        EXPECT_EQ(3U, counter("mappings"));

        hold.release();
        EXPECT_EQ(UCS_OK, running.wait(me.iface));
        EXPECT_EQ(UCS_OK, gathered.wait(me.iface));
        EXPECT_TRUE(route.carried(UNIT + 1 + KiB));
        EXPECT_TRUE(local.holds(arena.seed, 0, UNIT + 1, 0));
        EXPECT_TRUE(local.holds(arena.seed, UNIT + 1, KiB, 3 * UNIT));
    });
}

/* As vLLM's sleep and wake-up, which replace every chunk under NIXL's keys. */
TEST_P(Segment, AKeyFollowsItsMemoryWhileItsRegistrationLives)
{
    for (const bool invalidate : {false, true}) {
        Stage(GetParam()).play([=](Actor &me, const Remote &owner) {
            const Offer arena = owner.offer(GetParam(), 2 * UNIT, 2);
            const Rkey rkey(arena.key);
            const Buffer local(UNIT);
            const Route route;

            for (uint64_t seed = 1; seed <= 6; ++seed) {
                owner.call([=](Actor &it) {
                    replace_chunk(it, arena, seed % 2, seed);
                });
                EXPECT_EQ(UCS_OK, me.ep(arena).get_sync(local, rkey,
                                                        (seed % 2) * UNIT));
                EXPECT_TRUE(local.holds(seed));
            }
            EXPECT_TRUE(route.carried(6 * UNIT));
            EXPECT_EQ(2U, counter("mappings"));

            /* Not even when another key has brought the new chunk here. */
            Offer successor = owner.call([=](Actor &it) {
                invalidate ? it.invalidate(arena) : it.dereg(arena);
                replace_chunk(it, arena, 0, 7);
                return it.slice(arena, 0, UNIT);
            });
            successor.seed  = 7;
            EXPECT_TRUE(me.reads(successor));
            EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(arena).get(local, rkey));
        });
    }
}

/* The simulator reuses addresses at once. */
TEST(Segments, AKeyFollowsNeitherAnImportNorAnotherReservation)
{
    NEEDS_SIM();
    static std::optional<Buffer> smaller; /* In the owner, and never packed. */

    for (const bool by_import : {true, false}) {
        Stage().play([=](Actor &me, const Remote &owner) {
            const Offer mine  = me.offer(Memory::VMM_FD, 2 * UNIT, 2);
            const Offer freed = owner.offer(Memory::VMM_FD, 2 * UNIT, 2);
            const Rkey rkey(freed.key);
            const Buffer local(UNIT);

            const uint64_t successor = owner.call([=](Actor &it) {
                it.buffer(freed).free();
                return by_import
                           ? uint64_t(Rkey(mine.key).ptr())
                           : smaller.emplace(UNIT, Memory::VMM_FD).address();
            });

            ASSERT_EQ(freed.key.address, successor);
            EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(freed).get_sync(local, rkey));
            owner.call([](Actor &) { smaller.reset(); });
        });
    }
}

TEST(Segments, AnImportMayBePackedOnPurpose)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &owner, const Remote &reader) {
        const Offer theirs = owner.offer(Memory::VMM_FD, 2 * UNIT, 2);
        Offer relayed      = me.offer();
        Rkey rkey(theirs.key);
        uct_mem_h memh = me.md.reg(rkey.ptr(), 2 * UNIT);

        relayed.key  = me.md.pack(memh, rkey.ptr(), 2 * UNIT);
        relayed.seed = theirs.seed;
        reader.read(relayed);
        me.md.dereg(memh);
    });
}

TEST_P(Segment, APointerCoversChunksThatCameAfterTheUnpack)
{
    Stage(GetParam()).play([](Actor &, const Remote &owner) {
        const Offer arena = owner.offer(GetParam(), 2 * UNIT, 2);
        Rkey rkey(arena.key);

        owner.call([=](Actor &it) { replace_chunk(it, arena, 1, 5); });
        const char *all = static_cast<const char *>(rkey.ptr());
        EXPECT_TRUE(pattern(arena.seed, UNIT) == read_memory(all, UNIT));
        EXPECT_TRUE(pattern(5, UNIT) == read_memory(all + UNIT, UNIT));
    });
}

TEST_P(Segment, APointerToAHealthyChunkOutlastsAnothersReplacement)
{
    Stage stage(GetParam());

    stage.setting("SHORT_TIMEOUT", "10ms");
    stage.play([](Actor &, const Remote &owner) {
        const Offer arena = owner.offer(GetParam(), 2 * UNIT, 2);
        Rkey rkey(arena.key);
        const void *first = rkey.ptr();

        owner.call([=](Actor &it) { replace_chunk(it, arena, 1, 5); });
        EXPECT_EQ(first, rkey.ptr());
        EXPECT_TRUE(pattern(arena.seed, UNIT) == read_memory(first, UNIT));
    });
}

TEST_P(Segment, ALaterPointerCoversWhatWasAddedAroundAReplacedChunk)
{
    Stage stage(GetParam());

    stage.setting("SHORT_TIMEOUT", "10ms");
    stage.play([](Actor &, const Remote &owner) {
        const Offer arena = owner.call([](Actor &it) {
            const Offer whole = it.offer(GetParam(), 5 * UNIT, 5);

            for (const size_t hole : {1, 3, 4}) {
                it.buffer(whole).unmap_chunk(hole);
            }
            return it.slice(whole, 0, 5 * UNIT);
        });
        Rkey rkey(arena.key);
        const char *all = static_cast<const char *>(rkey.ptr());

        owner.call([=](Actor &it) {
            replace_chunk(it, arena, 2, 2);
            for (const size_t hole : {1, 3}) {
                it.buffer(arena).map_chunk(hole);
                it.buffer(arena).write(hole * UNIT, pattern(hole, UNIT));
            }
        });
        EXPECT_EQ(all, rkey.ptr());
        EXPECT_TRUE(pattern(1, UNIT) == read_memory(all + UNIT, UNIT));
        EXPECT_TRUE(pattern(3, UNIT) == read_memory(all + (3 * UNIT), UNIT));
        EXPECT_EQ(all + (3 * UNIT), rkey.ptr(3 * UNIT));
    });
}

TEST_P(Segment, APointerKeepsAChunkThatACopyMovesToTheNextContext)
{
    Stage stage(GetParam());

    stage.setting("SHORT_TIMEOUT", "10ms");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer arena = owner.offer(GetParam(), 2 * UNIT, 2);
        Context mortal(0, Context::USER);
        Rkey rkey(arena.key);

        EXPECT_NE(nullptr, rkey.ptr());
        mortal.close();
        const char *all = static_cast<const char *>(rkey.ptr());
        EXPECT_TRUE(me.reads(arena, rkey));

        owner.call([=](Actor &it) { it.buffer(arena).unmap_chunk(1); });
        EXPECT_TRUE(pattern(arena.seed, 2 * UNIT) ==
                    read_memory(all, 2 * UNIT));
    });
}

/* A kernel on the first would fault in the second's chunk. */
TEST(Segments, ALocalOneMayLieOnTwoGpus)
{
    NEEDS_SIM();
    Stage stage;

    stage.setting("KERNEL", "y").setting("KERNEL_MIN_PIECES", "2");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer theirs = owner.offer();
        const Rkey rkey(theirs.key);
        const Buffer local(2 * UNIT, Memory::VMM_FD, 2);
        const Context second(1);
        const Route route;
        Hold hold;

        CHECK_CU(cuMemUnmap(local.address(UNIT), UNIT));
        map_new(local.address(UNIT), {CU_MEM_LOCATION_TYPE_DEVICE, 1});
        for (const size_t at : {size_t(0), 2 * KiB, UNIT}) {
            EXPECT_TRUE(posted(me.ep(theirs).get({local, at, KiB}, rkey)));
        }

        hold.release();
        EXPECT_EQ(UCS_OK, me.ep(theirs).flush());
        EXPECT_TRUE(route.carried(3 * KiB));
        EXPECT_EQ(0U, counter("kernel_launches"));
        EXPECT_TRUE(local.holds(theirs.seed, 0, KiB, 0));
        EXPECT_TRUE(local.holds(theirs.seed, 2 * KiB, KiB, 0));
        EXPECT_TRUE(pattern(theirs.seed, KiB) ==
                    read_memory(local.ptr(UNIT), KiB));
    });
}

TEST(Segments, ALocalOneOnOneGpuIsNotLookedUpChunkByChunk)
{
    NEEDS_SIM();
    Stage().without_timer().play([](Actor &me, const Remote &owner) {
        const Offer theirs = owner.offer();
        const Rkey rkey(theirs.key);
        const Buffer local(16 * UNIT, Memory::VMM_FD, 16);
        const Route route;
        Hold hold;

        sim().reset();
        for (size_t chunk = 0; chunk < 16; ++chunk) {
            EXPECT_TRUE(
                posted(me.ep(theirs).get({local, chunk * UNIT, KiB}, rkey)));
        }
        EXPECT_LE(sim().calls("cuPointerGetAttributes"), 3U);

        hold.release();
        EXPECT_EQ(UCS_OK, me.ep(theirs).flush());
        EXPECT_TRUE(route.carried(16 * KiB));
        for (size_t chunk = 0; chunk < 16; ++chunk) {
            EXPECT_TRUE(local.holds(theirs.seed, chunk * UNIT, KiB, 0));
        }
    });
}

TEST(Segments, WithHooksOffAKeyFollowsAfterTheNextCheck)
{
    Stage stage;

    stage.rank(1).env("UCX_MEM_CUDA_HOOK_MODE", "none");
    stage.setting("CHECK_INTERVAL", "10ms");
    stage.play([](Actor &me, const Remote &owner) {
        Offer offer = owner.offer(Memory::VMM_FD);
        const Rkey rkey(offer.key);

        owner.call([=](Actor &it) { replace_chunk(it, offer, 0, 1); });
        EXPECT_TRUE(reaches("revocations", 1));
        offer.seed = 1;
        EXPECT_TRUE(me.reads(offer, rkey));
    });
}

TEST(Segments, WithHooksOffAPackNoticesANewHole)
{
    Stage stage;

    stage.rank(1).env("UCX_MEM_CUDA_HOOK_MODE", "none");
    stage.setting("CHECK_INTERVAL", "1000s");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer whole = owner.offer(Memory::VMM_FD, 3 * UNIT, 3);
        const Buffer local(UNIT);

        EXPECT_TRUE(me.reads(whole));
        const Offer holed = owner.call([=](Actor &it) {
            it.buffer(whole).unmap_chunk(1);
            return it.slice(whole, 0, 3 * UNIT);
        });

        EXPECT_TRUE(reaches("revocations", 1));
        EXPECT_EQ(UCS_ERR_UNREACHABLE,
                  me.ep(whole).get(local, Rkey(holed.key), UNIT));
    });
}

TEST(Segments, ThreadsThatShareAKeyMayBothFindANewChunk)
{
    Stage().play([](Actor &me, const Remote &owner) {
        const Offer arena = owner.offer(Memory::VMM_FD, 2 * UNIT, 2);
        const Rkey rkey(arena.key);
        const Buffer local(4 * EDGE);
        Iface other(me.md);
        Iface *ifaces[] = {&me.iface, &other};
        const Route route;
        constexpr uint64_t ROUNDS = 40;

        for (uint64_t seed = 1; seed <= ROUNDS; ++seed) {
            owner.call([=](Actor &it) { replace_chunk(it, arena, 1, seed); });
            in_threads(2, [&](int id) {
                const Ep ep(*ifaces[id], arena.address);

                EXPECT_EQ(UCS_OK, ep.get_sync({local, id * 2 * EDGE, 2 * EDGE},
                                              rkey, UNIT - EDGE));
            });
            for (const size_t at : {size_t(0), 2 * EDGE}) {
                EXPECT_TRUE(local.holds(arena.seed, at, EDGE, UNIT - EDGE));
                EXPECT_TRUE(local.holds(seed, at + EDGE, EDGE, 0));
            }
        }
        EXPECT_TRUE(route.carried(ROUNDS * 4 * EDGE));
        EXPECT_EQ(2U, counter("mappings"));
        EXPECT_EQ(0U, owner.counter("revoke_timeouts"));
    });
}

TEST(Segments, ThreadsLeaveNoPinOnAChunkThatIsReplacedUnderThem)
{
    Stage stage;

    stage.allow_log("cuda_safe: ");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer arena = owner.offer(Memory::VMM_FD, 2 * UNIT, 2);
        const Rkey rkey(arena.key);
        const Buffer local(UNIT);
        Iface other(me.md);
        Iface *ifaces[]           = {&me.iface, &other};
        constexpr uint64_t ROUNDS = 40;

        owner.start([=](Actor &it) {
            for (uint64_t seed = 1; seed <= ROUNDS; ++seed) {
                replace_chunk(it, arena, 1, seed);
            }
        });
        in_threads(2, [&](int id) {
            const Ep ep(*ifaces[id], arena.address);

            for (uint64_t n = 0; n < (10 * ROUNDS); ++n) {
                const ucs_status_t status = ep.get_sync(
                    {local, id * 2 * EDGE, 2 * EDGE}, rkey, UNIT - EDGE);

                EXPECT_TRUE((status == UCS_OK) ||
                            (status == UCS_ERR_UNREACHABLE))
                    << status;
            }
        });
        owner.finish();

        const Route route;
        EXPECT_EQ(UCS_OK, me.ep(arena).get_sync(local, rkey, UNIT));
        EXPECT_TRUE(route.carried(UNIT));
        EXPECT_TRUE(local.holds(ROUNDS));
        owner.free(arena);
        EXPECT_EQ(0U, counter("mappings"));
    });
}

TEST(Segments, AnArenaWithAHoleIsDirectUnderUcp)
{
    Stage().run(2, [](Rank &r) {
        Buffer arena(4 * UNIT, Memory::VMM_FD, 4);
        const Buffer local(UNIT);
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer());

        arena.fill(r.id());
        arena.unmap_chunk(1);
        const UcpMemory memory(ucp, arena);
        r.send_bytes(r.peer(), memory.pack());
        const UcpRkey rkey(ep, r.recv_bytes(r.peer(), &ucp));
        const Route route;

        EXPECT_EQ(UCS_OK,
                  ucp.wait(ep.get(local.ptr(), UNIT, rkey, (2 * UNIT) + 5)));
        EXPECT_TRUE(route.carried(UNIT));
        EXPECT_TRUE(local.holds(r.peer(), 0, UNIT, (2 * UNIT) + 5));
        r.barrier(&ucp);
    });
}

TEST(Segments, ARangeMayCrossTwoReservations)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &importer) {
        const Offer left  = me.offer(Memory::VMM_FD),
                    right = me.offer(Memory::VMM_FD);
        Offer both        = left;

        ASSERT_EQ(left.key.address + UNIT, right.key.address);
        me.buffer(right).write(0, pattern(left.seed, UNIT, UNIT));
        both.key = me.md.pack(left.memh, me.buffer(left).ptr(), 2 * UNIT);
        importer.keep(left);
        importer.read(both);
        importer.read(left);
        EXPECT_EQ(0U, importer.counter("revocations"));
        me.free(right);
        EXPECT_EQ(1U, importer.counter("mappings"));
    });
}

TEST(Segments, AChunkMayBeBackedByTheHost)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &importer) {
        auto buffer = std::make_unique<Buffer>(2 * UNIT, Memory::VMM_FD, 2);

        CHECK_CU(cuMemUnmap(buffer->address(), UNIT));
        map_new(buffer->address(), {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0});
        importer.read(me.offer(std::move(buffer)));
    });
}
