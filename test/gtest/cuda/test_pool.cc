/* SPDX-License-Identifier: BSD-3-Clause
 * Stream-ordered pools: one import of the pool, then one of each pointer. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

FOR_KINDS(Pools, Memory::POOL_FD, Memory::POOL_FABRIC);

constexpr const char *EXPORT_POOL = "cuMemPoolExportToShareableHandle";

void expect_imports(const Remote &importer, uint64_t pools, uint64_t pointers)
{
    importer.call([=](Actor &) {
        EXPECT_EQ(pools, sim().calls("cuMemPoolImportFromShareableHandle"));
        EXPECT_EQ(pointers, sim().calls("cuMemPoolImportPointer"));
    });
}

Offer offer_from(Actor &me, const Pool &pool)
{
    return me.offer(std::make_unique<Buffer>(10 * KiB, pool));
}

} // namespace

/* Kokkos issue 4228. The simulator notes a hazard if the exporter frees first.
 */
TEST_P(Pools, AreImportedOnceEach)
{
    NEEDS_SIM();
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.play([=](Actor &me, const Remote &importer) {
        const Pool pools[] = {Pool(kind), Pool(kind)};
        std::vector<Offer> offers;

        for (int i = 0; i < 10; ++i) {
            importer.read(offers.emplace_back(offer_from(me, pools[i % 2])));
            importer.read(me.slice(offers.back(), 100, KiB));
        }
        expect_imports(importer, 2, 10);

        for (size_t i = 0; i < offers.size(); ++i) {
            importer.read(offers[i]);
            me.free(offers[i]);
            EXPECT_EQ(offers.size() - i - 1, importer.call([](Actor &) {
                return sim().counter(CUDASIM_POOL_IMPORTS);
            }));
        }
        expect_imports(importer, 2, 10);
        importer.call(
            [](Actor &) { EXPECT_EQ(0U, sim().counter(CUDASIM_POOLS)); });
    });
    EXPECT_EQ("", stage.hazards());
}

/* Its handle, and the addresses of its allocations, may be the old one's. */
TEST_P(Pools, ThatReplacesADestroyedOneIsImportedAnew)
{
    NEEDS_SIM();
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.rank(0).env("UCX_MEM_CUDA_HOOK_MODE", "none");
    stage.setting("CHECK_INTERVAL", "1000s");
    stage.play([=](Actor &me, const Remote &importer) {
        for (uint64_t round = 1; round <= 3; ++round) {
            const Offer offer = me.offer(kind, 10 * KiB);

            importer.read(offer);
            expect_imports(importer, round, round);
            me.free(offer);
        }
    });
}

TEST(PoolImport, ServesTwoDevices)
{
    NEEDS_SIM();
    Stage stage(Memory::POOL_FD);

    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::POOL_FD);
        const Rkey rkey(offer.key);

        EXPECT_TRUE(me.reads(offer, rkey));
        const Context second(1);
        EXPECT_TRUE(me.reads(offer, rkey));
        EXPECT_EQ(1U, sim().calls("cuMemPoolImportPointer"));
        exporter.free(offer);
        EXPECT_TRUE(imports_nothing());
    });
    EXPECT_EQ("", stage.hazards());
}

/* Importing one peer's pool waits for that peer, and must hold up nobody. */
TEST(PoolImport, FromASlowPeerDelaysNoCloseOnAnotherThread)
{
    NEEDS_SIM();
    Stage stage(Memory::POOL_FD);

    stage.setting("REVOKE_TIMEOUT", "5s");
    stage.play([](Actor &me, const Remote &slow, const Remote &other) {
        const Offer wanted = slow.offer(Memory::POOL_FD);
        const Offer freed  = other.offer(Memory::POOL_FD);

        EXPECT_TRUE(me.reads(freed));
        slow.call([](Actor &) { sim().block(EXPORT_POOL); });
        in_threads(2, [&](int thread) {
            if (thread == 0) {
                me.keep(wanted);
                return;
            }

            slow.call([](Actor &) {
                wait_until(EXPORT_POOL,
                           [] { return sim().waiting(EXPORT_POOL) != 0; });
            });
            other.free(freed);
            slow.call([](Actor &) { sim().unblock(EXPORT_POOL); });
        });
        EXPECT_EQ(0U, other.counter("revoke_timeouts"));
    });
}

/* A second domain exports the allocation and closes, while a pointer keeps that
 * import open. */
TEST(PoolPointer, TwoExportsOfOneAllocationShareIt)
{
    NEEDS_SIM();
    Stage stage(Memory::POOL_FD);

    stage.rank(0).setting("SHORT_TIMEOUT", "10ms");
    stage.play([](Actor &me, const Remote &importer) {
        const Pool pool(Memory::POOL_FD);
        auto buffer = std::make_unique<Buffer>(UNIT, pool);
        Md second;
        uct_mem_h memh = second.reg(*buffer);
        Offer first    = me.offer();

        first.key = second.pack(memh, buffer->ptr(), UNIT);
        importer.call([=](Actor &it) { it.keep(first).ptr(); });
        second.dereg(memh);
        second.close();

        const Offer again = me.offer(std::move(buffer));
        importer.call([=](Actor &it) {
            const Rkey rkey(again.key);

            it.release();
            EXPECT_TRUE(reaches("closes", 1));
            EXPECT_TRUE(it.reads(again, rkey));
            EXPECT_EQ(1U, sim().calls("cuMemPoolImportPointer"));
            EXPECT_EQ(0U, sim().calls("cuMemPoolDestroy"));
        });
        me.free(again);
    });
}

/* As cudaFreeAsync does with per-thread default streams, which UCM misses. */
TEST(PoolPointer, OneWhoseFreeWentUnseenIsClosedBeforeItsSuccessorOpens)
{
    NEEDS_SIM();
    for (const char *channel : {"y", "n"}) {
        Stage stage(Memory::POOL_FABRIC);

        stage.setting("CHANNEL", channel).setting("CLOSE", "lazy");
        stage.setting("CHECK_INTERVAL", "inf");
        stage.play([](Actor &me, const Remote &importer) {
            const auto free_unseen =
                reinterpret_cast<decltype(&cuMemFreeAsync)>(
                    dlsym(RTLD_DEFAULT, "cuMemFreeAsync_ptsz"));
            const Pool pool(Memory::POOL_FABRIC);
            const Offer old = me.offer(std::make_unique<Buffer>(UNIT, pool));

            importer.read(old);
            me.buffer(old).forget();
            CHECK_CU(free_unseen(old.key.address, nullptr));
            CHECK_CU(cuCtxSynchronize());

            const Offer next = me.offer(std::make_unique<Buffer>(UNIT, pool));
            ASSERT_EQ(old.key.address, next.key.address);
            importer.call([=](Actor &it) {
                EXPECT_TRUE(it.reads(next));
                EXPECT_EQ(1U, sim().counter(CUDASIM_POOL_IMPORTS));
                it.close();
            });
            me.free(next);
        });
    }
}
