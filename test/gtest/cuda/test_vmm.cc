/* SPDX-License-Identifier: BSD-3-Clause
 * Ranges of many physical chunks, as PyTorch's expandable segments make. */

#include "common/fixture.h"

#include <sys/resource.h>
#include <unistd.h>

using namespace cis_test;

namespace
{

FOR_KINDS(Vmm, Memory::VMM_FD, Memory::VMM_FABRIC);

void limit_descriptors(rlim_t count)
{
    rlimit limit = {};

    ASSERT_EQ(0, getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = count;
    ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &limit));
}

/* Backs part of a reservation on device 0 with one new chunk. */
void map_chunk(CUdeviceptr start, size_t size, int device,
               CUmemAllocationHandleType type)
{
    const CUmemAccessDesc access        = {{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                           CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemAllocationProp properties      = {};
    CUmemGenericAllocationHandle handle = 0;

    properties.type                 = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location             = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    properties.requestedHandleTypes = type;
    CHECK_CU(cuMemCreate(&handle, size, &properties, 0));
    CHECK_CU(cuMemMap(start, size, 0, handle, 0));
    CHECK_CU(cuMemRelease(handle));
    CHECK_CU(cuMemSetAccess(start, size, &access, 1));
}

/* Four chunks, of which the middle two become one with other properties. */
Offer offer_uneven(Actor &me, int device, CUmemAllocationHandleType type)
{
    auto buffer = std::make_unique<Buffer>(4 * UNIT, Memory::VMM_FD, 4);

    buffer->unmap_chunk(1);
    buffer->unmap_chunk(2);
    map_chunk(buffer->address(UNIT), 2 * UNIT, device, type);
    return me.offer(std::move(buffer));
}

void unmap_middle(Actor &me, const Offer &offer)
{
    CHECK_CU(cuMemUnmap(me.buffer(offer).address(UNIT), 2 * UNIT));
}

/* What sharing a range of many chunks took, in both processes together. */
struct Cost {
    uint64_t driver_calls;
    uint64_t messages;
};

/* Gigabytes are too much to fill, so only the bytes on each side of each
 * boundary are written and read. */
Cost share_long_range(Actor &me, const Remote &importer, size_t chunks)
{
    constexpr size_t EDGE = 16;
    const Buffer buffer(chunks * UNIT, Memory::VMM_FD, chunks);
    const auto calls = [](Actor &) { return sim().calls("*"); };
    const auto total = [&] {
        return Cost{calls(me) + importer.call(calls),
                    counter("messages_sent") + counter("messages_received")};
    };

    for (size_t i = 1; i < chunks; ++i) {
        buffer.write((i * UNIT) - (EDGE / 2), pattern(1, EDGE, i * EDGE));
    }

    const Cost before  = total();
    const double start = now();
    Offer offer        = {};
    offer.address      = me.iface.address();
    offer.memh         = me.md.reg(buffer);
    offer.key          = me.md.pack(offer.memh, buffer.ptr(), buffer.size());
    importer.call([=](Actor &it) { it.keep(offer); });
    note("set-up of " + std::to_string(chunks) + " chunks",
         (now() - start) * 1e3, "ms");
    const Cost after = total();

    importer.call([=](Actor &it) {
        const Buffer local(chunks * EDGE);
        const Rkey rkey(offer.key);
        const Route route;

        for (size_t i = 1; i < chunks; ++i) {
            EXPECT_TRUE(posted(it.ep(offer).get({local, i * EDGE, EDGE}, rkey,
                                                (i * UNIT) - (EDGE / 2))));
        }
        EXPECT_EQ(UCS_OK, it.iface.flush());
        EXPECT_TRUE(route.carried((chunks - 1) * EDGE));
        EXPECT_TRUE(local.holds(1, EDGE, (chunks - 1) * EDGE, EDGE));
        EXPECT_EQ(chunks, counter("mappings"));
    });

    me.md.dereg(offer.memh);
    return {after.driver_calls - before.driver_calls,
            after.messages - before.messages};
}

} // namespace

/* UCX pull request 11283. */
TEST_P(Vmm, IsContiguousWithRightBytesAcrossEveryBoundary)
{
    constexpr size_t CHUNKS = 3;
    Stage stage(GetParam());

    stage.play(
        CHUNKS * UNIT,
        [=](Importer &i) {
            size_t total = 0;

            for (size_t edge = UNIT; edge < CHUNKS * UNIT; edge += UNIT) {
                i.get(edge - 1, 2, edge - 1);
                i.put(edge - 5000, 4001, edge - 3);
                EXPECT_EQ(UCS_OK, i.ep.flush());
                total += 4003;
            }

            i.put(7, UNIT + 2, UNIT - 1);
            EXPECT_EQ(UCS_OK, i.ep.flush());
            EXPECT_TRUE(i.route.carried(total + UNIT + 2));
            EXPECT_TRUE(same_bytes(i.remote_model,
                                   read_memory(i.rkey.ptr(), CHUNKS * UNIT)));
            EXPECT_EQ(CHUNKS, counter("mappings"));
            EXPECT_EQ(UCS_ERR_INVALID_ADDR,
                      i.ep.get({i.local, 0, 2}, i.rkey, (CHUNKS * UNIT) - 1));
        },
        CHUNKS);
}

TEST(VmmRange, CoversWhatIsPackedThoughOneChunkIsRegistered)
{
    Stage().play([](Actor &me, const Remote &importer) {
        const Offer whole = me.offer(Memory::VMM_FD, 4 * UNIT, 4);
        Offer offer       = me.slice(whole, UNIT, UNIT);

        offer.start = (2 * UNIT) - 9;
        offer.key   = me.md.pack(offer.memh, me.buffer(whole).ptr(offer.start),
                                 UNIT + 99);
        importer.read(offer);
        EXPECT_EQ(3 * UNIT, importer.counter("mapped_bytes"));
    });
}

TEST(VmmRange, MayHaveChunksOfOtherSizesAndDevices)
{
    Stage stage;

    stage.sim("DEVICES", "2");
    stage.play([](Actor &me, const Remote &importer) {
        const Offer offer =
            offer_uneven(me, 1, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);

        importer.read(offer);
        unmap_middle(me, offer);
        EXPECT_EQ(2 * UNIT, importer.counter("mapped_bytes"));
    });
}

TEST(VmmRange, WithOnePrivateChunkIsRefused)
{
    Stage stage;

    stage.play([](Actor &me, const Remote &importer) {
        const Offer offer = offer_uneven(me, 0, CU_MEM_HANDLE_TYPE_NONE);

        importer.call([=](Actor &) {
            EXPECT_TRUE(falls_back(offer.key, "vmm_not_exportable"));
        });
        importer.read(me.slice(offer, 3 * UNIT, UNIT));
        unmap_middle(me, offer);
    });
}

TEST(VmmRange, WithAHoleFailsThereUntilItIsFilled)
{
    Stage().play([](Actor &me, const Remote &importer) {
        const Offer whole = me.offer(Memory::VMM_FD, 3 * UNIT, 3);
        Buffer &buffer    = me.buffer(whole);

        for (const size_t hole : {1, 2}) {
            buffer.unmap_chunk(hole);
            const Key key =
                me.md.pack(whole.memh, buffer.ptr(), (hole * UNIT) + 1);
            importer.call([=](Actor &it) {
                EXPECT_EQ(UCS_ERR_UNREACHABLE,
                          it.ep(whole).get(Buffer(1), Rkey(key), hole * UNIT));
            });
            importer.read(me.slice(whole, UNIT - KiB, KiB));
            buffer.map_chunk(hole);
        }

        importer.read(me.refill(whole));
    });
}

TEST(VmmRange, GrowsUnderAKeyThatStaysGood)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer small = exporter.call([](Actor &it) {
            const Offer whole = it.offer(Memory::VMM_FD, 2 * UNIT, 2);

            it.buffer(whole).unmap_chunk(1);
            return it.slice(whole, 0, UNIT);
        });
        const Rkey rkey(small.key);
        const Offer grown = exporter.call([=](Actor &it) {
            Offer offer = small;

            it.buffer(offer).map_chunk(1);
            it.buffer(offer).fill(offer.seed);
            offer.key =
                it.md.pack(offer.memh, it.buffer(offer).ptr(), 2 * UNIT);
            return offer;
        });

        EXPECT_TRUE(me.reads(grown));
        EXPECT_TRUE(me.reads(small, rkey));

        exporter.call([=](Actor &it) { it.buffer(small).unmap_chunk(1); });
        EXPECT_TRUE(me.reads(small, rkey));
        EXPECT_EQ(UNIT, counter("mapped_bytes"));
    });
}

/* The registration is reused, as UCP reuses it. */
TEST(VmmRange, NoticesAReplacedChunkWithAndWithoutHooks)
{
    for (const bool hooks : {true, false}) {
        Stage stage;

        if (!hooks) {
            stage.env("UCX_MEM_CUDA_HOOK_MODE", "none").allow_log("hooks off");
        }

        stage.setting("CHECK_INTERVAL", "1000s");
        stage.play([=](Actor &me, const Remote &importer) {
            Offer offer = me.offer(Memory::VMM_FD, 3 * UNIT, 3);

            importer.read(offer);
            for (size_t chunk = 0; chunk < 3; ++chunk) {
                Offer old = offer;

                me.buffer(offer).unmap_chunk(chunk);
                if (hooks) {
                    EXPECT_EQ(2U, importer.counter("mappings"));
                }

                me.buffer(offer).map_chunk(chunk);
                offer = me.refill(offer);
                importer.read(offer);
                old.seed = offer.seed;
                importer.call([=](Actor &it) {
                    EXPECT_TRUE(reaches("closes", chunk + 1));
                    EXPECT_TRUE(it.reads(old));
                });
            }
        });
    }
}

/* NIXL issue 1754. A descriptor that is kept would also pin its chunk. */
TEST(VmmRange, LeavesNoDescriptorOrHandleBehind)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &importer) {
        const auto held = [](Actor &) {
            return open_descriptors() + sim().counter(CUDASIM_VMM_HANDLES) +
                   sim().counter(CUDASIM_VMM_RESERVATIONS);
        };
        const Offer first = me.offer();

        importer.read(first);
        const size_t mine   = held(me);
        const size_t theirs = importer.call(held);
        const Offer offer   = me.offer(Memory::VMM_FD, 2 * UNIT, 2);

        importer.read(offer);
        me.free(offer);
        EXPECT_EQ(mine, held(me));
        EXPECT_EQ(theirs, importer.call(held));
    });
}

TEST(VmmRange, OfFourThousandChunksCostsLinearlyAndFewDescriptors)
{
    Stage stage;

    stage.sim("CAPACITY", "16G").setting("CHECK_INTERVAL", "1000s");
    stage.prelude = [] { limit_descriptors(1024); };
    stage.play([](Actor &me, const Remote &importer) {
        const Cost small = share_long_range(me, importer, 500);
        const Cost large = share_long_range(me, importer, 4000);

        /* Beyond 1,024 exports, each new one has an old one checked. */
        EXPECT_LE(large.driver_calls, (small.driver_calls * 8) + 4000);
        EXPECT_LE(large.messages, small.messages * 8);
        importer.expect_no_imports();
    });
}

/* A busy application may have very few left, in either process. */
TEST(VmmRange, SurvivesRunningOutOfDescriptors)
{
    for (const int starved : {0, 1}) {
        Stage().play([=](Actor &me, const Remote &importer) {
            const auto leave = [&](size_t spare) {
                const auto action = [=](Actor &) {
                    const int lowest_free = dup(STDOUT_FILENO);

                    close(lowest_free);
                    limit_descriptors(lowest_free + spare);
                };

                (starved == 0) ? action(me) : importer.call(action);
            };
            const Offer plain = me.offer();
            const Offer range = me.offer(Memory::VMM_FD, 4 * UNIT, 4);

            importer.keep(plain);
            leave(0);
            importer.call([=](Actor &) {
                LogCapture log;

                EXPECT_TRUE(falls_back(range.key, "out_of_memory"));
                EXPECT_EQ(1U, log.take("ulimit -n").size());
                EXPECT_EQ(0U, counter("revocations"));
            });

            (starved == 0)
                ? limit_descriptors(1024)
                : importer.call([](Actor &) { limit_descriptors(1024); });
            importer.read(range);
            importer.read(plain);
        });
    }
}
