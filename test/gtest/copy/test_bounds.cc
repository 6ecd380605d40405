/* SPDX-License-Identifier: BSD-3-Clause
 * A range outside the key's allocation is refused before anything is copied. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

constexpr size_t SIZE = 4 * MiB; /* Fills its pages, whatever the kind. */
constexpr size_t WRAP = SIZE_MAX;

struct Range {
    size_t offset;
    size_t length;
};

void expect_refused(const Ep &ep, const std::vector<Span> &iov,
                    const Rkey &rkey, size_t offset)
{
    Completion done;

    EXPECT_EQ(UCS_ERR_INVALID_ADDR, ep.putv(iov, rkey, offset, &done));
    EXPECT_EQ(UCS_ERR_INVALID_ADDR, ep.getv(iov, rkey, offset, &done));
    EXPECT_EQ(UCS_OK, ep.flush());
    EXPECT_EQ(0, done.calls);
    if (on_sim()) {
        EXPECT_EQ(0U, sim().calls(COPY_CALLS));
    }
}

void run_with_neighbours(Memory kind, size_t size,
                         const std::function<void(const Ep &, const Buffer &,
                                                  Rkey &, uint64_t seed)> &body)
{
    Stage stage;

    stage.rank(0).allow_log("cuda_safe: ");
    stage.play([&](Actor &me, const Remote &exporter) {
        const Offer offers[] = {exporter.offer(kind, size, 2),
                                exporter.offer(kind, size, 2),
                                exporter.offer(kind, size, 2)};
        const Buffer local(2 * size);

        me.keep(offers[0]);
        Rkey &rkey = me.keep(offers[1]);
        me.keep(offers[2]);
        local.fill(3);
        body(me.ep(offers[1]), local, rkey, offers[1].seed);
        EXPECT_TRUE(local.holds(3));
        for (const Offer &offer : offers) {
            EXPECT_TRUE(me.reads(offer));
        }
    });
}

void refuse_outside(Memory kind, size_t size)
{
    run_with_neighbours(
        kind, size,
        [&](const Ep &ep, const Buffer &local, Rkey &rkey, uint64_t) {
            for (const auto &[offset, length] :
                 {Range{0, size + 1}, Range{1, size}, Range{size - 1, 2},
                  Range{size, 1}, Range{size + 1, 1}, Range{WRAP, 1},
                  Range{WRAP, 2}, Range{0 - size, size},
                  Range{0 - rkey.address, 1}, Range{WRAP - rkey.address, 2},
                  Range{0, WRAP}, Range{1, WRAP}, Range{size / 2, 0 - size / 4},
                  Range{size_t(1) << 32, 1}, Range{0, (size_t(1) << 32) + 1}}) {
                SCOPED_TRACE(std::to_string(offset) + "+" +
                             std::to_string(length));
                expect_refused(ep, {{local, 0, length}}, rkey, offset);
            }
        });
}

FOR_NODE_KINDS(RangeOutside);

} // namespace

TEST_P(RangeOutside, IsRefused)
{
    refuse_outside(GetParam(), SIZE);
}

/* These share a block with their neighbours, so nothing would fault. */
TEST(Bounds, SmallAllocations)
{
    refuse_outside(Memory::PLAIN, 512);
}

TEST(Bounds, NoEntryIsCopiedIfALaterOneIsBad)
{
    run_with_neighbours(
        Memory::PLAIN, 512,
        [](const Ep &ep, const Buffer &local, Rkey &rkey, uint64_t) {
            const Span half(local, 0, 256);
            Span repeated(local, 0, 256);

            expect_refused(ep, {half, half, {local, 0, 1}}, rkey, 0);
            expect_refused(ep, {half, {local, 0, WRAP - 200}}, rkey, 0);
            expect_refused(ep,
                           {{local, 0, WRAP / 2}, {local, 0, (WRAP / 2) + 9}},
                           rkey, 0);

            /* UCT's length of an entry is count * length. */
            repeated.stride = repeated.length;
            repeated.count  = 3;
            EXPECT_FALSE(posted(ep.put(repeated, rkey)));
            repeated.stride = repeated.length = (WRAP / 2) + 2;
            repeated.count                    = 2;
            EXPECT_FALSE(posted(ep.put(repeated, rkey)));
        });
}

TEST(Bounds, APointerOutsideTheKeyIsRefused)
{
    run_with_neighbours(
        Memory::PLAIN, 512,
        [](const Ep &, const Buffer &, Rkey &rkey, uint64_t seed) {
            for (const size_t offset :
                 {size_t(512), size_t(513), WRAP, 0 - rkey.address}) {
                void *pointer = nullptr;

                EXPECT_EQ(UCS_ERR_INVALID_ADDR,
                          uct_rkey_ptr(component(), &rkey.bundle,
                                       rkey.address + offset, &pointer));
            }
            EXPECT_TRUE(same_bytes(pattern(seed, 1, 511),
                                   read_memory(rkey.ptr(511), 1)));
        });
}

TEST(Bounds, TheFirstAndLastBytesAreInside)
{
    Stage().play(123, [](Importer &i) {
        i.put(5, 1, 0);
        i.put(6, 1, 122);
        EXPECT_EQ(UCS_OK, i.ep.flush());
        i.get(0, 123, 0);
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried(125));
    });
}

/* Such a copy would end the application's use of CUDA. */
TEST(Bounds, ALocalBufferThatCudaDoesNotCoverIsRefused)
{
    run_with_neighbours(
        Memory::PLAIN, SIZE,
        [](const Ep &ep, const Buffer &local, Rkey &rkey, uint64_t) {
            const Buffer virtual_memory(SIZE / 2, Memory::VMM_FD);
            Buffer freed(2 * UNIT);

            freed.free();
            expect_refused(ep, {{local, (2 * SIZE) - 1, 2}}, rkey, 0);
            expect_refused(ep, {{freed, 0, KiB}}, rkey, 0);
            expect_refused(ep, {{virtual_memory, 0, SIZE}}, rkey, 0);
        });
}

/* Pinned host memory is on no device, but the driver can copy to it. */
TEST(Bounds, ALaterEntryThatIsRefusedStopsTheEarlierOnes)
{
    run_with_neighbours(
        Memory::PLAIN, SIZE,
        [](const Ep &ep, const Buffer &, Rkey &rkey, uint64_t seed) {
            const Buffer pinned(KiB, Memory::PINNED);
            Buffer freed(2 * UNIT);
            Completion done;

            pinned.fill(4);
            freed.free();
            EXPECT_EQ(
                UCS_ERR_INVALID_ADDR,
                ep.getv({{pinned, 0, KiB}, {freed, 0, KiB}}, rkey, 0, &done));
            EXPECT_EQ(UCS_OK, ep.flush());
            EXPECT_EQ(0, done.calls);
            EXPECT_TRUE(pinned.holds(4));
            EXPECT_EQ(UCS_OK, ep.get_sync(pinned, rkey));
            EXPECT_TRUE(pinned.holds(seed));
        });
}
