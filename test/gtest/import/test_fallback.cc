/* SPDX-License-Identifier: BSD-3-Clause
 * Guarantee 1: a key that cannot be used never fails a transfer. */

#include "common/refusals.h"

using namespace cis_test;
using namespace cis_test::safety;

namespace
{

constexpr size_t SIZE = 64 * KiB;

/* Returns what was logged: at most one line, which is no error. */
std::string expect_unreachable(const Key &key, const std::string &reason)
{
    const std::string name = "fallback_" + reason;
    const uint64_t count   = counter(name);
    const uint64_t made =
        on_sim() ? sim().counter(CUDASIM_CONTEXTS_CREATED) : 0;
    CUcontext context = current_context();
    LogCapture log;

    SCOPED_TRACE(reason);
    EXPECT_EQ(UCS_ERR_UNREACHABLE, Rkey(key, std::nothrow).status);
    EXPECT_EQ(count + 1, counter(name));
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
    Job job;

    add_client(job, [](Exporter &exporter) {
        const Link link(exporter.address);

        for (const Memory kind : SHAREABLE) {
            const Key key = exporter.share(SIZE, 1, kind);

            EXPECT_EQ("", expect_unreachable(key, "no_context"));
            const Context context;
            EXPECT_TRUE(link.reads(key, 1));
        }
    }).no_context();
    job.run();
}

/* UCP unpacks with every component that the peer has, open here or not. */
TEST(Fallback, NoDeviceOrNoDomain)
{
    for (const bool device : {false, true}) {
        Job job;
        Options &client = add_client(job, [](Exporter &exporter) {
            EXPECT_EQ(UCS_ERR_UNREACHABLE,
                      Rkey(exporter.share(SIZE, 1), std::nothrow).status);
        });

        if (!device) {
            client.no_context().env("CUDA_VISIBLE_DEVICES", "-1");
        }
        job.run();
    }
}

TEST(Fallback, EveryRefusalSparesTheNextKey)
{
    run_client([](Exporter &exporter) {
        const Link link(exporter.address);

        for (const Memory kind : SHAREABLE) {
            for (const Refusal &refusal : REFUSALS) {
                SCOPED_TRACE(refusal.error);
                const Key key = exporter.share(SIZE, 1, kind);

                sim().fail(OPEN_CALLS, 1, 1, refusal.error);
                expect_unreachable(key, refusal.reason);
                EXPECT_EQ("", expect_unreachable(key, refusal.reason));
                sim().fail_clear();
                EXPECT_TRUE(link.reads(exporter.share(SIZE, 2, kind), 2));
                EXPECT_TRUE(link.reads(key, 1));
            }
        }
    });
}

TEST(Fallback, OutOfMemoryNamesTheSetting)
{
    run_client([](Exporter &exporter) {
        const Md md;

        sim().fail(OPEN_CALLS, 1, 1, CUDA_ERROR_OUT_OF_MEMORY);
        EXPECT_PRED2(
            contains,
            expect_unreachable(exporter.share(SIZE, 1), "out_of_memory"),
            "UCX_RNDV_FRAG_MEM_TYPES=host");
    });
}

TEST(Fallback, NoPeerAccessSparesThePeersOtherGpu)
{
    Job job;

    job.sim("NO_PEERS", "0-1");
    add_client(job, [](Exporter &exporter) {
        const Link link(exporter.address);

        for (const Memory kind : SHAREABLE) {
            SCOPED_TRACE(kind);
            expect_unreachable(exporter.share(SIZE, 1, kind, 1),
                               "no_peer_access");
            EXPECT_TRUE(link.reads(exporter.share(SIZE, 2, kind, 0), 2));
        }
    });
    job.run();
}

TEST(Fallback, TooManyPeersLastsWhileTheOtherIsInUse)
{
    Job job;

    job.sim("DEVICES", "3").sim("PEER_LIMIT", "1");
    add_client(job, [](Exporter &exporter) {
        const Link link(exporter.address);
        Rkey first(exporter.share(SIZE, 1, Memory::PLAIN, 1));
        const Key second = exporter.share(SIZE, 2, Memory::PLAIN, 2);

        expect_unreachable(second, "too_many_peers");
        first.release();
        EXPECT_TRUE(link.reads(second, 2));
    });
    job.run();
}

TEST(Fallback, ARefusedPeerSparesAnotherOnTheSameGpu)
{
    for (const bool refused_first : {true, false}) {
        Job job;

        job.add([](Rank &r) { serve(r, 2); });
        job.add([](Rank &r) { serve(r, 2); }).sim("PID_NS", "77");
        job.add([&](Rank &r) {
            Exporter good(r, 0);
            Exporter refused(r, 1);
            const Link link(good.address);

            if (!refused_first) {
                EXPECT_TRUE(link.reads(good.share(SIZE, 1), 1));
            }

            EXPECT_PRED2(
                contains,
                expect_unreachable(refused.share(SIZE, 2), "open_refused"),
                "PID namespace");
            EXPECT_TRUE(link.reads(good.share(SIZE, 3), 3));
        });
        job.run();
    }
}

TEST(Fallback, StaleKeys)
{
    run_client([](Exporter &exporter) {
        const Link link(exporter.address);

        for (const Memory kind : SHAREABLE) {
            for (const bool was_mapped : {false, true}) {
                const Key key = exporter.share(SIZE, 1, kind);

                EXPECT_TRUE(!was_mapped || link.reads(key, 1));
                exporter.free(key);
                const Key successor = exporter.share(SIZE, 2, kind);

                EXPECT_EQ("", expect_unreachable(key, "stale_key"));
                EXPECT_TRUE(link.reads(successor, 2));
                expect_unreachable(key, "stale_key");
            }
        }
    });
}

TEST(Fallback, EveryFlippedBitIsNoticed)
{
    Job job;

    job.allow_log("newer_key");
    add_client(job, [](Exporter &exporter) {
        const Link link(exporter.address);

        for (const Memory kind : SHAREABLE) {
            const Key key = exporter.share(SIZE, 1, kind);

            /* First with nothing cached, then with the mapping open. */
            for (int pass = 0; pass < 2; ++pass) {
                for (size_t bit = 0; bit < 8 * key.packed_size; ++bit) {
                    Key damaged = key;

                    damaged.packed[bit / 8] ^= 1U << (bit % 8);
                    ASSERT_EQ(UCS_ERR_UNREACHABLE,
                              Rkey(damaged, std::nothrow).status)
                        << "bit " << bit;
                }
                EXPECT_TRUE(link.reads(key, 1));
            }
        }
        EXPECT_EQ(counter("fallbacks"), counter("fallback_damaged_key") +
                                            counter("fallback_newer_key"));
    });
    job.run();
}

TEST(Fallback, BlankAndNewerKeys)
{
    run_client([](Exporter &exporter) {
        const Link link(exporter.address);
        const Key key = exporter.share(SIZE, 1);
        Key other     = key;

        ++other.packed[VERSION_OFFSET];
        EXPECT_PRED2(contains, expect_unreachable(other, "newer_key"),
                     "same release");
        for (const uint8_t byte : {0x00, 0xff}) {
            std::fill_n(other.packed, sizeof(other.packed), byte);
            EXPECT_EQ("", expect_unreachable(other, "damaged_key"));
        }
        EXPECT_TRUE(link.reads(key, 1));
    });
}

TEST(Fallback, KeysForNothingAndOwnKeys)
{
    run_ranks(2, [](Rank &r) {
        const Buffer buffer(SIZE);
        char byte = 0;
        Md md;
        uct_mem_h memh = md.reg(&byte, 1);

        r.send(r.peer(), md.pack(memh, &byte, 0));
        expect_unreachable(r.recv<Key>(r.peer()), "not_device_memory");
        EXPECT_EQ("", expect_unreachable(md.share(buffer), "own_process"));
        EXPECT_EQ(0U, counter("opens"));
        md.dereg(memh);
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
    constexpr uint64_t rounds = 30;
    Job job;

    job.setting("REVOKE_TIMEOUT", "1ms");
    job.add([](Rank &r) {
        const Buffer buffer(SIZE);
        std::optional<Md> md;

        for (uint64_t i = 0; i < rounds; ++i) {
            r.stop(1);
            md.reset();
            buffer.fill(i);
            r.send(1, Iface(md.emplace()).address());
            r.send(1, md->share(buffer));
            r.resume(1);
            r.await(1);
        }
    });
    job.add([](Rank &r) {
        const Md md;

        for (uint64_t i = 0; i < rounds; ++i) {
            const Link link(r.recv<UctAddress>(0));

            EXPECT_TRUE(link.reads(r.recv<Key>(0), i)) << i;
            r.notify(0);
        }
    });
    job.run();
}
