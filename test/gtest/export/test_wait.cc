/* SPDX-License-Identifier: BSD-3-Clause
 * A free waits only while that helps. REVOKE_TIMEOUT stays out of reach, so a
 * wait that should not happen shows as a timeout. */

#include "common/fixture.h"

#include <thread>

using namespace cis_test;

namespace
{

constexpr int FREES = 20;

Stage &with_default_patience(Stage &stage)
{
    stage.unset_env("UCX_CUDA_IPC_SAFE_SHORT_TIMEOUT");
    return stage;
}

/* The importer's kernel ends only after the free, as if it waited for us. */
void free_beside_a_kernel(Actor &me, const Remote &importer)
{
    const uint64_t closes = importer.counter("closes");
    const Offer offer     = me.offer();

    importer.read(offer);
    importer.call([](Actor &) { sim().kernel_begin(); });
    me.free(offer);
    importer.call([=](Actor &) {
        sim().kernel_end();
        EXPECT_TRUE(reaches("closes", closes + 1));
    });
}

} // namespace

TEST(FreeWait, AKernelThatWaitsForTheFreeingRankDoesNotHoldIt)
{
    NEEDS_SIM();
    Stage stage;

    with_default_patience(stage).play([](Actor &me, const Remote &importer) {
        free_beside_a_kernel(me, importer);
        note("the first free waited", double(counter("free_wait_us")), "us");
        EXPECT_GE(counter("free_wait_us"), 25000U);

        for (int step = 1; step < FREES; ++step) {
            free_beside_a_kernel(me, importer);
        }

        note("all frees waited", double(counter("free_wait_us")), "us");
        EXPECT_EQ(0U, counter("revoke_timeouts"));
        EXPECT_EQ(0U, sim().device_used(0));
    });
}

TEST(FreeWait, KernelsBackToBackDoNotHoldIt)
{
    NEEDS_SIM();
    Stage stage;

    with_default_patience(stage).play([](Actor &me, const Remote &importer) {
        std::vector<Offer> offers;

        for (int i = 0; i < FREES; ++i) {
            importer.read(offers.emplace_back(me.offer()));
        }

        importer.start([](Actor &it) {
            while (!it.rank.can_recv(0)) {
                sim().kernel_begin();
                std::this_thread::sleep_for(std::chrono::milliseconds(200));
                sim().kernel_end();
            }
            it.rank.await(0);
        });
        for (const Offer &offer : offers) {
            std::this_thread::sleep_for(std::chrono::milliseconds(70));
            me.free(offer);
        }
        me.rank.notify(importer.id);
        importer.finish();

        note("all frees waited", double(counter("free_wait_us")), "us");
        EXPECT_EQ(0U, counter("revoke_timeouts"));
        EXPECT_TRUE(eventually([] { return sim().device_used(0) == 0; }));
    });
}

TEST(FreeWait, OnAFullDeviceItWaitsForTheKernel)
{
    Stage stage;

    stage.sim("CAPACITY", "64M");
    with_default_patience(stage).play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer(Memory::PLAIN, 40 * MiB);

        me.keep(offer);
        sim().kernel_begin();
        owner.start([=](Actor &it) {
            it.free(offer);
            const Buffer again(40 * MiB);
        });
        EXPECT_FALSE(
            eventually([&] { return owner.finished(); }, nullptr, 0.3));
        sim().kernel_end();
        owner.finish();
    });
}

TEST(FreeWait, APoolsFreeIsNotBehindACloseThatBlocks)
{
    NEEDS_SIM();
    Stage stage(Memory::POOL_FD);

    stage.rank(2).setting("SHORT_TIMEOUT", "1ms");
    stage.play([](Actor &me, const Remote &owner, const Remote &third) {
        const Offer pooled = owner.offer(Memory::POOL_FD);
        const Offer plain  = third.offer();

        EXPECT_TRUE(me.reads(pooled));
        EXPECT_TRUE(me.reads(plain));
        sim().kernel_begin();
        third.free(plain);
        wait_until("a blocked close",
                   [] { return sim().waiting("cuIpcCloseMemHandle") == 1; });

        owner.free(pooled);
        EXPECT_EQ(0U, sim().counter(CUDASIM_POOL_IMPORTS));
        EXPECT_EQ(0U, owner.counter("revoke_timeouts"));
        sim().kernel_end();
    });
}

TEST(FreeWait, ARevocationIsNotBehindHandlesBeingMade)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &reader, const Remote &other) {
        const Offer plain = me.offer(), chunks = me.offer(Memory::VMM_FD);

        other.read(plain);
        sim().block("cuMemExportToShareableHandle");
        reader.start([=](Actor &it) { EXPECT_TRUE(it.reads(chunks)); });
        wait_until("the export", [] {
            return sim().waiting("cuMemExportToShareableHandle") == 1;
        });

        me.free(plain);
        EXPECT_EQ(0U, counter("revoke_timeouts"));
        other.expect_no_imports();
        sim().unblock("cuMemExportToShareableHandle");
        reader.finish();
    });
}

TEST(RefusedFree, LeavesTheKeysWorkingUntilTheRealOne)
{
    NEEDS_SIM();
    for (const Memory kind : {Memory::PLAIN, Memory::VMM_FD}) {
        Stage stage;

        stage.rank(1).setting("SHORT_TIMEOUT", "300ms");
        stage.play([=](Actor &me, const Remote &owner) {
            const Offer offer = owner.offer(kind);
            const Rkey rkey(offer.key);
            const Buffer local(UNIT);

            owner.call([=](Actor &it) {
                const CUdeviceptr address = it.buffer(offer).address();

                sim().set("CALLER", "");
                sim().fail("cuMemFree,cuMemUnmap", 1, 0,
                           CUDA_ERROR_NOT_PERMITTED);
                EXPECT_EQ(CUDA_ERROR_NOT_PERMITTED,
                          (kind == Memory::PLAIN) ? cuMemFree(address)
                                                  : cuMemUnmap(address, UNIT));
            });
            EXPECT_TRUE(reaches("revocations", 1));
            EXPECT_TRUE(me.reads(offer, rkey));
            EXPECT_TRUE(me.reads(offer));
            EXPECT_EQ(1U, owner.counter("exports"));

            owner.free(offer);
            EXPECT_TRUE(reaches("mappings", 0));
            EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(offer).get(local, rkey));
        });
    }
}
