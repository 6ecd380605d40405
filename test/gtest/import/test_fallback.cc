/* SPDX-License-Identifier: BSD-3-Clause
 * Guarantee 1: a key that cannot be used never fails a transfer. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

constexpr size_t SIZE = 64 * KiB;

/* Returns what was logged: at most one line, which is no error. */
std::string expect_unreachable(const Key &key, const std::string &reason)
{
    const uint64_t made =
        on_sim() ? sim().counter(CUDASIM_CONTEXTS_CREATED) : 0;
    CUcontext context = current_context();
    LogCapture log;

    SCOPED_TRACE(reason);
    EXPECT_TRUE(falls_back(key, reason));
    EXPECT_EQ(context, current_context());
    EXPECT_EQ(made, on_sim() ? sim().counter(CUDASIM_CONTEXTS_CREATED) : 0);

    const std::vector<LogCapture::Line> lines = log.take();
    EXPECT_GE(1U, lines.size());
    if (lines.empty()) {
        return "";
    }

    EXPECT_GT(lines[0].level, UCS_LOG_LEVEL_ERROR) << lines[0].text;
    return lines[0].text;
}

} // namespace

TEST(Fallback, NoContextIsQuietAndCreatesNone)
{
    Stage stage;

    stage.rank(0).no_context();
    stage.play([](Actor &me, const Remote &exporter) {
        for (const Memory kind : SHAREABLE) {
            const Offer offer = exporter.offer(kind, SIZE);

            EXPECT_EQ("", expect_unreachable(offer.key, "no_context"));
            const Context context;
            EXPECT_TRUE(me.reads(offer));
        }
    });
    EXPECT_FALSE(contains(stage.output(0), " UCX "));
}

/* UCP unpacks with every component that the peer has, open here or not. */
TEST(Fallback, NoDeviceOrNoDomain)
{
    for (const bool device : {false, true}) {
        Stage stage;

        if (!device) {
            stage.rank(0).no_context().env("CUDA_VISIBLE_DEVICES", "-1");
        }
        stage.play([](const Remote &exporter) {
            EXPECT_EQ(UCS_ERR_UNREACHABLE,
                      Rkey(exporter.offer().key, std::nothrow).status);
        });
    }
}

TEST(Fallback, EveryRefusalSparesTheNextKey)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &exporter) {
        for (const Memory kind : SHAREABLE) {
            for (const Refusal &refusal : REFUSALS) {
                SCOPED_TRACE(refusal.error);
                const Offer offer = exporter.offer(kind, SIZE);

                sim().fail(OPEN_CALLS, 1, 1, refusal.error);
                expect_unreachable(offer.key, refusal.reason);
                EXPECT_EQ("", expect_unreachable(offer.key, refusal.reason));
                sim().fail_clear();
                EXPECT_TRUE(me.reads(exporter.offer(kind, SIZE)));
                EXPECT_TRUE(me.reads(offer));
            }
        }
    });
}

TEST(Fallback, NoPeerAccessSparesThePeersOtherGpu)
{
    Stage stage;

    stage.sim("NO_PEERS", "0-1");
    stage.play([](Actor &me, const Remote &exporter) {
        for (const Memory kind : SHAREABLE) {
            SCOPED_TRACE(kind);
            expect_unreachable(exporter.offer_on(1, kind, SIZE).key,
                               "no_peer_access");
            EXPECT_TRUE(me.reads(exporter.offer(kind, SIZE)));
        }
    });
}

TEST(Fallback, ARefusedPeerSparesAnotherOnTheSameGpu)
{
    for (const bool refused_first : {true, false}) {
        Stage stage;

        stage.rank(0).sim("PID", "77");
        stage.rank(2).sim("PID", "77");
        stage.play([&](Actor &me, const Remote &good, const Remote &refused) {
            EXPECT_TRUE(refused_first || me.reads(good.offer()));
            EXPECT_PRED2(
                contains,
                expect_unreachable(refused.offer().key, "open_refused"),
                "PID namespace");
            EXPECT_TRUE(me.reads(good.offer()));
        });
    }
}

TEST(Fallback, StaleKeys)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        for (const Memory kind : SHAREABLE) {
            for (const bool was_mapped : {false, true}) {
                const Offer old = exporter.offer(kind, SIZE);

                EXPECT_TRUE(!was_mapped || me.reads(old));
                exporter.call([=](Actor &it) { it.dereg(old); });
                exporter.free(old);
                const Offer successor = exporter.offer(kind, SIZE);

                EXPECT_EQ("", expect_unreachable(old.key, "stale_key"));
                EXPECT_TRUE(me.reads(successor));
                expect_unreachable(old.key, "stale_key");
            }
        }
    });
}

TEST(Fallback, EveryFlippedBitIsNoticed)
{
    Stage stage;

    stage.allow_log("newer_key");
    stage.play([](Actor &me, const Remote &exporter) {
        for (const Memory kind : SHAREABLE) {
            const Offer offer = exporter.offer(kind, SIZE);

            /* First with nothing cached, then with the mapping open. */
            for (int pass = 0; pass < 2; ++pass) {
                for (size_t bit = 0; bit < 8 * offer.key.packed_size; ++bit) {
                    Key damaged = offer.key;

                    damaged.packed[bit / 8] ^= 1U << (bit % 8);
                    ASSERT_EQ(UCS_ERR_UNREACHABLE,
                              Rkey(damaged, std::nothrow).status)
                        << "bit " << bit;
                }
                EXPECT_TRUE(me.reads(offer));
            }
        }
        EXPECT_EQ(counter("fallbacks"), counter("fallback_damaged_key") +
                                            counter("fallback_newer_key"));
    });
}

TEST(Fallback, BlankAndNewerKeys)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer();
        Key other         = offer.key;

        other.packed[VERSION_OFFSET] = 4;
        EXPECT_PRED2(contains, expect_unreachable(other, "newer_key"),
                     "same release");
        for (const uint8_t byte : {0x00, 0xff}) {
            std::fill_n(other.packed, sizeof(other.packed), byte);
            EXPECT_EQ("", expect_unreachable(other, "damaged_key"));
        }
        EXPECT_TRUE(me.reads(offer));
    });
}

TEST(Fallback, KeysForNothingAndOwnKeys)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Key empty = exporter.call([](Actor &it) {
            const Offer byte = it.offer(Memory::HOST, 1);

            return it.md.pack(byte.memh, it.buffer(byte).ptr(), 0);
        });

        expect_unreachable(empty, "not_device_memory");
        EXPECT_EQ("", expect_unreachable(me.offer().key, "own_process"));
        EXPECT_EQ(0U, counter("opens"));
    });
}

TEST(Fallback, OnlyTheImpossibleIsLoggedAsAnError)
{
    for (const std::string call :
         {"cuGetProcAddress", "cuInit", "cuDeviceGetCount"}) {
        Job job;

        job.no_context().allow_log("cannot count its devices");
        job.sim("FAIL", call + ":1:1:" + std::to_string(CUDA_ERROR_UNKNOWN));
        job.add([](Rank &) {
            EXPECT_THROW(Md(), Error);
            EXPECT_EQ(UCS_ERR_UNREACHABLE, Rkey(Key{}, std::nothrow).status);
        });
        if (job.run()) {
            EXPECT_EQ((call == "cuDeviceGetCount") ? 1U : 0U,
                      lines_with(job.output(0), " ERROR ").size());
        }
    }
}

/* The new key may arrive before the old connection's end has been noticed. */
TEST(Fallback, IsNotNeededAfterThePeerReopensItsDomain)
{
    Stage stage;

    stage.setting("REVOKE_TIMEOUT", "1ms");
    stage.play([](const Remote &importer) {
        const Buffer buffer(SIZE);
        std::optional<Actor> me;

        for (uint64_t round = 0; round < 30; ++round) {
            importer.rank.stop(importer.id);
            me.reset();
            buffer.fill(round);
            const Offer offer = me.emplace(importer.rank).share(buffer, round);
            importer.start([=](Actor &it) {
                EXPECT_TRUE(Actor(it.rank).reads(offer)) << round;
            });
            importer.rank.resume(importer.id);
            importer.finish();
        }
    });
}
