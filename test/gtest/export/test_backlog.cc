/* SPDX-License-Identifier: BSD-3-Clause
 * Importers that are stopped while their owner goes on, with more notices than
 * a socket holds. All of these run with the limits that users have. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

constexpr size_t CHUNKS = 600;

/* Only the start of each chunk is written and read. */
constexpr size_t HEAD = 64;

std::optional<Buffer> arena; /* In the owner. */

void stamp(uint64_t seed)
{
    for (size_t chunk = 0; chunk < CHUNKS; ++chunk) {
        arena->write(chunk * UNIT, pattern(seed, HEAD, chunk * HEAD));
    }
}

Offer offer_arena(Actor &owner)
{
    arena.emplace(CHUNKS * UNIT, Memory::VMM_FD, CHUNKS);
    stamp(1);
    return owner.share(*arena);
}

void read_heads(Actor &it, const Offer &offer, const Rkey &rkey,
                const Buffer &local)
{
    for (size_t chunk = 0; chunk < CHUNKS; ++chunk) {
        EXPECT_TRUE(posted(
            it.ep(offer).get({local, chunk * HEAD, HEAD}, rkey, chunk * UNIT)));
    }
}

void expect_heads(Actor &it, const Offer &offer, uint64_t seed)
{
    const Buffer local(CHUNKS * HEAD);
    const Route route;

    read_heads(it, offer, Rkey(offer.key), local);
    EXPECT_EQ(UCS_OK, it.ep(offer).flush());
    EXPECT_TRUE(route.carried(local.size()));
    EXPECT_TRUE(local.holds(seed));
}

} // namespace

TEST(Backlog, ANewKeyNeverDeliversTheBytesOfReplacedChunks)
{
    Stage stage;

    stage.with_default_waits().sim("CAPACITY", "64G");
    stage.play([](Actor &me, const Remote &owner, const Remote &importer) {
        Offer offer = owner.call([](Actor &it) { return offer_arena(it); });

        importer.call([=](Actor &it) { expect_heads(it, offer, 1); });
        me.rank.stop(importer.id);
        offer.key = owner.call([=](Actor &it) {
            for (size_t chunk = 0; chunk < CHUNKS; ++chunk) {
                arena->unmap_chunk(chunk);
                arena->map_chunk(chunk);
            }
            stamp(2);
            return it.md.pack(offer.memh, arena->ptr(), arena->size());
        });
        me.rank.stop(owner.id);
        me.rank.resume(importer.id);

        importer.start([=](Actor &it) {
            const Buffer local(CHUNKS * HEAD);
            const Route route;

            read_heads(it, offer, Rkey(offer.key), local);
            it.rank.resume(1);
            EXPECT_EQ(UCS_OK, it.ep(offer).flush());
            EXPECT_TRUE(route.carried(local.size()));
            EXPECT_TRUE(local.holds(2));
        });
        importer.finish();
        owner.call([](Actor &) { arena.reset(); });
    });
}

/* No limit could end a wait for the owner here. */
TEST(Backlog, DoesNotHoldUpAGetFromOtherMemory)
{
    Stage stage;

    stage.with_default_waits().sim("CAPACITY", "64G");
    stage.setting("PEER_TIMEOUT", "1000s");
    stage.play([](Actor &me, const Remote &owner, const Remote &importer) {
        const Offer live = owner.offer(),
                    offer =
                        owner.call([](Actor &it) { return offer_arena(it); });

        importer.keep(live);
        importer.call([=](Actor &it) { expect_heads(it, offer, 1); });
        me.rank.stop(importer.id);
        owner.call([](Actor &) { arena.reset(); });
        me.rank.stop(owner.id);
        me.rank.resume(importer.id);
        importer.read(live);
        me.rank.resume(owner.id);
    });
}

/* Each wait for the peer ends in a timeout, so those count the waits. */
TEST(Backlog, AForcedCloseWaitsOnceHoweverManySendsArePending)
{
    constexpr int SENDS          = 100;
    static constexpr size_t SIZE = 256 * KiB;
    Stage stage;

    stage.with_default_waits().allow_log("");
    stage.env("UCX_POSIX_ERROR_HANDLING", "y").env("UCX_RNDV_THRESH", "0");
    stage.env("UCX_RNDV_SCHEME", "get_zcopy");
    stage.run(2, [](Rank &r) {
        Ucp ucp;
        UcpEp ep(ucp, r, r.peer(), UCP_ERR_HANDLING_MODE_PEER);
        std::deque<Buffer> buffers;
        std::vector<ucs_status_ptr_t> sends;

        for (int i = 0; i < SENDS; ++i) {
            const Buffer &buffer = buffers.emplace_back(SIZE);

            buffer.fill((r.id() == 0) ? i : SENDS);
            EXPECT_EQ(UCS_OK, ucp.wait((r.id() == 0)
                                           ? ep.tag_send(buffer.ptr(), SIZE)
                                           : ucp.tag_recv(buffer.ptr(), SIZE)));
            EXPECT_TRUE(buffer.holds(i));
        }
        EXPECT_TRUE((r.id() == 0) ||
                    (counter("get_bytes") >= (SENDS - 1) * SIZE));
        r.barrier(&ucp);
        if (r.id() == 1) {
            r.await(0);
            return;
        }

        r.stop(1);
        sends.reserve(SENDS);
        for (const Buffer &buffer : buffers) {
            sends.push_back(ep.tag_send(buffer.ptr(), SIZE));
        }
        ucp.progress();

        const double start = now();

        ep.close(UCP_EP_CLOSE_FLAG_FORCE);
        EXPECT_NE(UCS_OK, ucp.wait_all(sends));
        note("the forced close", (now() - start) * 1e3, "ms");
        EXPECT_EQ(1U, counter("revoke_timeouts"));
        r.kill(1);
    });
}
