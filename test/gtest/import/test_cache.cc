/* SPDX-License-Identifier: BSD-3-Clause
 * The cache of mappings: its limits, its expiry, and turning it off. */

#include "common/fixture.h"
#include "common/places.h"

#include <sched.h>

using namespace cis_test;

namespace
{

constexpr const char *OPEN = "cuIpcOpenMemHandle";

/* Reads the offer, and says whether that took no open. */
bool is_cached(Actor &me, const Offer &offer)
{
    const uint64_t opens = counter("opens");

    EXPECT_TRUE(me.reads(offer));
    return counter("opens") == opens;
}

/* For a cache with room for three buffers, which come from two exporters. */
void expect_least_recently_used_evicted(const char *limit, const char *value)
{
    Stage stage;

    stage.setting(limit, value);
    stage.play([](Actor &me, const Remote &left, const Remote &right) {
        const Offer held   = left.offer();
        const Offer reused = right.offer();
        const Offer oldest = left.offer();
        const Offer newest = right.offer(Memory::VMM_FD);
        const Rkey rkey(held.key);
        Actor second_domain(me.rank);

        EXPECT_FALSE(is_cached(me, reused));
        EXPECT_FALSE(is_cached(me, oldest));
        EXPECT_TRUE(is_cached(second_domain, reused));
        EXPECT_EQ(0U, counter("evictions"));
        EXPECT_FALSE(is_cached(second_domain, newest));
        EXPECT_TRUE(reaches("closes", 1));
        EXPECT_EQ(1U, counter("evictions"));
        EXPECT_TRUE(reaches("mapped_bytes", 3 * UNIT));

        EXPECT_TRUE(me.reads(held, rkey));
        EXPECT_TRUE(is_cached(me, reused));
        EXPECT_TRUE(is_cached(me, newest));
        EXPECT_EQ(4U, counter("opens"));
        EXPECT_FALSE(is_cached(me, oldest));
    });
}

/* For two ranks that have no channel between them. */
void expect_idle_mapping_expires(Stage &stage)
{
    stage.setting("CACHE_IDLE_TIME", "50ms");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer held = exporter.offer();
        const Offer idle = exporter.offer();
        const Rkey rkey(held.key);

        EXPECT_TRUE(me.reads(idle));
        EXPECT_TRUE(reaches("closes", 1));
        EXPECT_EQ(1U, counter("expiries"));
        EXPECT_TRUE(me.reads(held, rkey));
        EXPECT_EQ(2U, counter("opens"));
        EXPECT_EQ(0U, counter("messages_sent"));
    });
}

} // namespace

TEST(Cache, EvictsByCount)
{
    expect_least_recently_used_evicted("CACHE_MAX_REGIONS", "3");
}

TEST(Cache, EvictsByBytes)
{
    expect_least_recently_used_evicted("CACHE_MAX_SIZE", "6m");
}

TEST(Cache, EvictionSparesTheExporterALaterWait)
{
    Stage stage;

    stage.setting("CACHE_MAX_REGIONS", "1").setting("REVOKE_TIMEOUT", "5s");
    stage.play([](Actor &me, const Remote &importer) {
        const Offer evicted = me.offer();

        importer.read(evicted);
        importer.read(me.offer());
        importer.call([](Actor &) { EXPECT_TRUE(reaches("closes", 1)); });
        me.free(evicted);
        EXPECT_EQ(0U, counter("revoke_timeouts"));

        /* Opening it again must subscribe again. */
        const Offer again = me.offer();
        importer.read(again);
        importer.read(me.offer());
        importer.keep(again);
        me.free(again);
    });
    EXPECT_EQ("", stage.hazards());
}

/* MPICH issue 7947. */
TEST(Cache, OfOneKeepsMappingsWithCopiesPending)
{
    NEEDS_SIM();
    constexpr size_t SLICE = UNIT / 4;
    Stage stage;

    stage.setting("CACHE_MAX_REGIONS", "1");
    stage.play([](Actor &me, const Remote &exporter) {
        const Buffer local(3 * UNIT);
        const Offer offers[] = {exporter.offer(), exporter.offer(),
                                exporter.offer()};
        const Route route;
        Hold hold;

        for (size_t offset = 0; offset < UNIT; offset += SLICE) {
            for (const Offer &offer : offers) {
                EXPECT_TRUE(posted(me.ep(offer).get(
                    {local, (offer.slot * UNIT) + offset, SLICE},
                    Rkey(offer.key), offset)));
            }
        }

        EXPECT_EQ(3U, sim().counter(CUDASIM_IPC_MAPPINGS));
        hold.release();
        EXPECT_EQ(UCS_OK, me.iface.flush());
        EXPECT_TRUE(route.carried(local.size()));
        for (const Offer &offer : offers) {
            EXPECT_TRUE(local.holds(offer.seed, offer.slot * UNIT, UNIT, 0));
        }
        EXPECT_TRUE(reaches("mappings", 1));
        EXPECT_TRUE(eventually(
            [] { return sim().counter(CUDASIM_IPC_MAPPINGS) == 1; }));
    });
}

TEST(Cache, MakesRoomWhenAnOpenLacksResources)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer held = exporter.offer();
        const Rkey rkey(held.key);
        uint64_t evictions = 0;

        EXPECT_TRUE(me.reads(exporter.offer()));
        sim().fail(OPEN, 1, 0, CUDA_ERROR_OUT_OF_MEMORY);
        EXPECT_TRUE(me.reads(exporter.offer()));
        EXPECT_EQ(++evictions, counter("evictions"));

        sim().fail("cuMemMap", 2, 0, CUDA_ERROR_OUT_OF_MEMORY);
        EXPECT_TRUE(me.reads(exporter.offer(Memory::VMM_FD, 3 * UNIT, 3)));
        EXPECT_EQ(++evictions, counter("evictions"));
        EXPECT_TRUE(me.reads(held, rkey));
        EXPECT_EQ(2U, sim().counter(CUDASIM_INJECTED));
        EXPECT_EQ(0U, counter("fallbacks"));
    });
}

/* The retry can only succeed if the close has really happened by then. */
TEST(Cache, ClosesAnIdlePeerToReachAnother)
{
    Stage stage;

    stage.sim("DEVICES", "3").sim("PEER_LIMIT", "1");
    stage.rank(1).device(1);
    stage.rank(2).device(2);
    stage.play([](Actor &me, const Remote &one, const Remote &two) {
        const Offer left  = one.offer();
        const Offer right = two.offer();
        LogCapture log;

        EXPECT_TRUE(me.reads(left));
        EXPECT_TRUE(me.reads(right, me.keep(right)));
        EXPECT_TRUE(falls_back(left.key, "too_many_peers"));
        EXPECT_EQ(1U, log.take("too_many_peers").size());
        me.release();
        EXPECT_TRUE(me.reads(left));
    });
}

TEST(Cache, ExpiresIfTheExporterHasNoChannel)
{
    Stage stage;

    stage.rank(1).setting("CHANNEL", "n");
    expect_idle_mapping_expires(stage);
}

TEST(Cache, ExpiresIfTheImporterHasNoChannel)
{
    Stage stage;

    stage.rank(0).setting("CHANNEL", "n");
    expect_idle_mapping_expires(stage);
}

TEST(Cache, ExpiresAcrossNetworkNamespaces)
{
    Stage stage;

    stage.rank(1).namespaces(CLONE_NEWNET);
    stage.prelude = forbid_tracing;
    stage.allow_log("no channel to a peer");
    expect_idle_mapping_expires(stage);
}

TEST(Cache, WithoutAChannelStillSeesAFreeUnderAHeldKey)
{
    Stage stage;

    stage.setting("CHANNEL", "n").setting("CACHE_IDLE_TIME", "1000s");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer();
        const Buffer local(UNIT);
        const Rkey rkey(offer.key);

        exporter.free(offer);
        EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(offer).get(local, rkey));
        EXPECT_TRUE(falls_back(offer.key, "stale_key"));
        EXPECT_TRUE(reaches("closes", 1));
    });
}

/* Reported from a real card. The words are out of reach across containers. */
TEST(Cache, NeverTakesAnOldMappingForASuccessorWithTheSameHandle)
{
    for (const int namespaces : {0, CLONE_NEWPID}) {
        Stage stage;

        stage.sim("SAME_HANDLE", "1").setting("CHANNEL", "n");
        stage.setting("CACHE_IDLE_TIME", "1000s");
        stage.rank(1).namespaces(namespaces);
        stage.play([](Actor &me, const Remote &exporter) {
            const Offer old = exporter.offer();
            const Buffer local(UNIT);
            const Rkey rkey(old.key);

            exporter.free(old);
            const Offer successor = exporter.offer();

            ASSERT_EQ(old.key.address, successor.key.address);
            EXPECT_TRUE(me.reads(successor));
            EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(old).get(local, rkey));
            EXPECT_TRUE(falls_back(old.key, "stale_key"));
            EXPECT_TRUE(me.reads(successor));
            EXPECT_EQ(0U, sim().counter(CUDASIM_STALE_COPIES));
        });
    }
}

TEST(Cache, ExpiresOnlyWhatHasNoChannel)
{
    Stage stage;

    stage.setting("CACHE_IDLE_TIME", "50ms");
    stage.rank(2).setting("CHANNEL", "n");
    stage.play([](Actor &me, const Remote &left, const Remote &right) {
        const Offer watched = left.offer();

        EXPECT_TRUE(me.reads(watched));
        EXPECT_TRUE(me.reads(right.offer()));
        EXPECT_TRUE(reaches("expiries", 1));
        EXPECT_TRUE(is_cached(me, watched));
    });
}

TEST(Cache, ExpiresAChunkThatOutlivedItsContext)
{
    Stage stage(Memory::VMM_FABRIC);

    stage.setting("CACHE_IDLE_TIME", "50ms").setting("CHECK_INTERVAL", "1ms");
    stage.rank(1).setting("CHANNEL", "n");
    stage.play([](Actor &me, const Remote &silent, const Remote &watched) {
        const Offer chunk = silent.offer(Memory::VMM_FABRIC);
        Context mortal(0, Context::USER);
        Rkey rkey(chunk.key);

        EXPECT_NE(nullptr, rkey.ptr());
        mortal.close();
        EXPECT_TRUE(me.reads(watched.offer()));
        /* For the worker to find nothing that can expire, and go to sleep. */
        std::this_thread::sleep_for(std::chrono::milliseconds(50));

        EXPECT_NE(nullptr, rkey.ptr());
        rkey.release();
        EXPECT_TRUE(reaches("expiries", 1));
    });
}

/* UCX pull request 10405, where no revocation can help. */
TEST(Cache, WithoutAChannelStillClosesWhatWasReplaced)
{
    Stage stage;

    stage.setting("CHANNEL", "n").setting("CACHE_IDLE_TIME", "1000s");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer first  = exporter.offer();
        const Offer second = exporter.offer();

        EXPECT_TRUE(me.reads(first));
        EXPECT_TRUE(me.reads(second, me.keep(second)));
        exporter.free(first);
        exporter.free(second);

        const Offer both = exporter.offer(Memory::PLAIN, 2 * UNIT);
        if (both.key.address != first.key.address) {
            throw Skip("the driver did not reuse the addresses");
        }

        EXPECT_TRUE(me.reads(both));
        EXPECT_TRUE(reaches("closes", 2));
    });
}

/* UCX pull request 11288. */
TEST(CacheOff, ClosesAfterAPointer)
{
    Stage stage;

    stage.setting("CACHE", "n");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer();

        EXPECT_TRUE(same_bytes(pattern(offer.seed, UNIT),
                               read_memory(me.keep(offer).ptr(), UNIT)));
        me.release();
        EXPECT_TRUE(reaches("closes", 1));
        EXPECT_TRUE(imports_nothing());
    });
}

/* UCX issue 4410. The simulator reports a close under a copy, or a second. */
TEST(CacheOff, ClosesOnceAfterOverlappingGets)
{
    NEEDS_SIM();
    Stage stage;

    stage.setting("CACHE", "n");
    stage.play(MiB, [](Importer &i) {
        Completion done(64);
        Hold hold;

        for (size_t n = 0; n < 64; ++n) {
            EXPECT_EQ(UCS_INPROGRESS, i.ep.get({i.local, n * 2000, 1000},
                                               Rkey(i.theirs.key), n, &done));
            i.model_get(n * 2000, 1000, n);
        }

        i.rkey.release();
        i.iface.progress();
        EXPECT_EQ(1U, sim().counter(CUDASIM_IPC_MAPPINGS));
        hold.release();
        EXPECT_EQ(UCS_OK, done.wait(i.iface));
        EXPECT_TRUE(i.route.carried(64 * 1000));
        EXPECT_TRUE(eventually([] { return bool(imports_nothing()); }));
        EXPECT_EQ(sim().calls(OPEN), sim().calls("cuIpcCloseMemHandle"));
    });
}
