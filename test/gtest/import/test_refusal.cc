/* SPDX-License-Identifier: BSD-3-Clause
 * A refused key costs other peers nothing, and a cached one costs little. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

constexpr uint64_t BUFFERS = 50;

std::vector<Offer> offers_of(const Remote &owner)
{
    std::vector<Offer> offers;

    offers.reserve(BUFFERS);
    for (uint64_t i = 0; i < BUFFERS; ++i) {
        offers.push_back(owner.offer());
    }

    return offers;
}

void unpack_all(const std::vector<Offer> &offers)
{
    for (const Offer &offer : offers) {
        Rkey(offer.key).release();
    }
}

} // namespace

TEST(Refused, NothingIsEvictedForAPeerSlotThatAKeyHolds)
{
    Stage stage;

    stage.sim("DEVICES", "3")
        .sim("PEER_LIMIT", "1")
        .allow_log("too_many_peers");
    stage.rank(1).device(1);
    stage.rank(2).device(2);
    stage.play([](Actor &me, const Remote &good, const Remote &bad) {
        const std::vector<Offer> offers = offers_of(good);
        const Offer refused             = bad.offer();

        me.keep(offers[0]);
        for (int round = 0; round < 5; ++round) {
            unpack_all(offers);
            EXPECT_TRUE(falls_back(refused.key, "too_many_peers"));
        }

        EXPECT_EQ(BUFFERS, counter("opens"));
        EXPECT_EQ(0U, counter("evictions"));
    });
}

TEST(Refused, WhatMightHelpIsEvictedOnce)
{
    NEEDS_SIM();
    for (const auto &[error, reason, evictions] :
         {std::tuple(CUDA_ERROR_OUT_OF_MEMORY, "out_of_memory", uint64_t(1)),
          std::tuple(CUDA_ERROR_TOO_MANY_PEERS, "too_many_peers", uint64_t(0)),
          std::tuple(CUDA_ERROR_ALREADY_MAPPED, "open_refused", uint64_t(0))}) {
        Stage stage;

        stage.allow_log(reason);
        stage.play([error = error, reason = reason, evictions = evictions](
                       Actor &me, const Remote &good, const Remote &bad) {
            const std::vector<Offer> offers = offers_of(good);
            const Offer refused             = bad.offer();

            for (int round = 0; round < 5; ++round) {
                unpack_all(offers);
                sim().fail(OPEN_CALLS, 1, 1, error);
                EXPECT_TRUE(falls_back(refused.key, reason));
                sim().fail_clear();
            }

            EXPECT_EQ(evictions, counter("evictions"));
            EXPECT_EQ(BUFFERS + evictions, counter("opens"));
            EXPECT_TRUE(me.reads(refused));
        });
    }
}

TEST(Refused, TheKeyFallsBackRatherThanWaitForAKernel)
{
    NEEDS_SIM();
    Stage stage;

    stage.unset_env("UCX_CUDA_IPC_SAFE_SHORT_TIMEOUT")
        .allow_log("out_of_memory");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer idle = owner.offer(), refused = owner.offer();

        EXPECT_TRUE(me.reads(idle));
        sim().kernel_begin();
        sim().fail(OPEN_CALLS, 1, 1, CUDA_ERROR_OUT_OF_MEMORY);
        EXPECT_TRUE(falls_back(refused.key, "out_of_memory"));
        sim().kernel_end();
    });
}

/* NIXL unpacks once for a peer's whole life. */
TEST(Refused, OnceTheKeyIsStillDirect)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &owner) {
        for (const Memory kind : SHAREABLE) {
            for (const CUresult error :
                 {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_UNKNOWN}) {
                const Offer offer = owner.offer(kind);

                sim().fail(OPEN_CALLS, 1, 0, error);
                EXPECT_TRUE(me.reads(offer)) << kind << " " << error;
                owner.free(offer);
            }
        }
        EXPECT_EQ(6U, sim().counter(CUDASIM_INJECTED));
    });
}

TEST(Refused, ForGoodItIsTriedEverMoreRarelyAndStillHeals)
{
    NEEDS_SIM();
    constexpr uint64_t MESSAGES = 2000;

    for (const CUresult error :
         {CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, CUDA_ERROR_UNKNOWN}) {
        Stage stage;

        stage.allow_log("falling back");
        stage.play([=](Actor &me, const Remote &owner) {
            const std::vector<Offer> offers = offers_of(owner);

            sim().fail(OPEN_CALLS, 1, 1, error);
            for (uint64_t i = 0; i < MESSAGES; ++i) {
                ASSERT_EQ(UCS_ERR_UNREACHABLE,
                          Rkey(offers[i % BUFFERS].key, std::nothrow).status);
            }
            EXPECT_LT(sim().calls(OPEN_CALLS), MESSAGES / 20);
            sim().fail_clear();
            EXPECT_TRUE(eventually([&] { return bool(me.reads(offers[0])); }));
            EXPECT_TRUE(me.reads(offers[1]));
        });
    }
}

TEST(Refused, ANinthGpuCostsTheOtherEightLittle)
{
    constexpr int GPUS = 9, ROUNDS = 10;
    Stage stage;

    stage.sim("DEVICES", "10").allow_log("too_many_peers");
    stage.play([](Actor &me, const Remote &owner) {
        std::vector<Offer> offers;
        int direct = 0;

        for (int gpu = 1; gpu <= GPUS; ++gpu) {
            offers.push_back(owner.offer_on(gpu));
        }
        for (int round = 0; round < ROUNDS; ++round) {
            for (const Offer &offer : offers) {
                const Rkey rkey(offer.key, std::nothrow);

                direct += (rkey.status == UCS_OK) && me.reads(offer, rkey);
            }
        }
        EXPECT_GE(direct, (GPUS - 1) * ROUNDS);
        EXPECT_LE(counter("closes"), 2U * ROUNDS);
    });
}

TEST(CachedKey, NeedsNoMessageAfterAnotherWasInvalidated)
{
    Stage().play([](Actor &me, const Remote &owner) {
        const Offer whole = owner.offer();
        std::vector<Offer> parts;

        for (size_t i = 0; i <= 64; ++i) {
            parts.push_back(owner.call(
                [=](Actor &it) { return it.slice(whole, i * KiB, KiB); }));
        }

        const Offer aborted = parts.back();
        parts.pop_back();
        EXPECT_TRUE(me.reads(aborted));
        owner.invalidate(aborted);

        const uint64_t sent = counter("messages_sent");
        unpack_all(parts);
        EXPECT_TRUE(me.reads(parts[0]));
        EXPECT_TRUE(falls_back(aborted.key, "stale_key"));
        EXPECT_EQ(sent, counter("messages_sent"));
    });
}

/* They all share one word. */
TEST(CachedKey, StaysStaleAfterThousandsOfInvalidations)
{
    Stage().play([](Actor &me, const Remote &importer) {
        const Offer whole = me.offer(), first = me.slice(whole, 0, KiB);
        Offer last = first;

        importer.read(first);
        me.invalidate(first);
        for (int i = 0; i < 2100; ++i) {
            me.invalidate(last = me.slice(whole, 0, KiB));
        }

        importer.call([=](Actor &it) {
            EXPECT_TRUE(falls_back(first.key, "stale_key"));
            EXPECT_TRUE(falls_back(last.key, "stale_key"));
            EXPECT_TRUE(it.reads(whole));
        });
    });
}

TEST(CachedKey, NeedsNoRetainInAThreadWithNoContext)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer();

        EXPECT_TRUE(me.reads(offer));
        sim().reset();
        in_threads(1, [&](int) { Rkey(offer.key).release(); });
        EXPECT_EQ(0U, sim().calls("cuDevicePrimaryCtxRetain"));
        EXPECT_LE(sim().calls("*"), 3U);
    });
}

TEST(Refused, OneBadBufferDoesNotCloseItsRoute)
{
    NEEDS_SIM();
    Stage stage;

    stage.allow_log("open_refused");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer bad = owner.offer(), good = owner.offer();

        sim().fail(OPEN_CALLS, 1, 1, CUDA_ERROR_UNKNOWN);
        /* By then, the pause between two tries is a quarter of a second. */
        wait_until("a lasting refusal", [&] {
            EXPECT_TRUE(falls_back(bad.key, "open_refused"));
            return sim().counter(CUDASIM_INJECTED) >= 32;
        });
        sim().fail_clear();
        EXPECT_TRUE(me.reads(good));
    });
}
