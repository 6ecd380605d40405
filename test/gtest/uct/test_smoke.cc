/* SPDX-License-Identifier: BSD-3-Clause
 * Transfer, fallback and teardown: the quick check of each UCX series. */

#include "common/fixture.h"

using namespace cis_test;

TEST(SmokeCompat, UctPutsAndGets)
{
    Stage().play(MiB, [](Importer &i) {
        EXPECT_TRUE(i.iface.can_reach(i.theirs.address));
        EXPECT_TRUE(i.ep.is_connected_to(i.theirs.address));
        EXPECT_EQ(0, i.rkey.compare(i.rkey));
        i.put(1, 100000, 3);
        i.get(200001, 500000, 300007);
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried(600000));
    });
}

TEST(SmokeCompat, UcpUsesItForEveryInterface)
{
    Job().run(2, [](Rank &r) {
        Traffic traffic(r, {});

        for (const Api api : ALL_APIS) {
            traffic.transfer(api, MiB + 1);
        }
    });
}

TEST(SmokeCompat, UcpUsesItWithPeerErrorsAndWakeup)
{
    Job job;

    job.env("UCX_POSIX_ERROR_HANDLING", "y");
    job.run(2, [](Rank &r) {
        Traffic traffic(r, {Memory::PLAIN, 1,
                            DEFAULT_FEATURES | UCP_FEATURE_WAKEUP,
                            UCP_ERR_HANDLING_MODE_PEER});

        traffic.transfer(Api::TAG, MiB);
    });
}

TEST(SmokeCompat, UcpFallsBackAndReturns)
{
    NEEDS_SIM();
    Job job;

    job.allow_log("cuda_safe");
    job.run(2, [](Rank &r) {
        Traffic traffic(r, {});

        sim().fail("cuIpcOpenMemHandle", 1, 1, CUDA_ERROR_INVALID_VALUE);
        traffic.transfer(Api::TAG, MiB, Path::INDIRECT);
        EXPECT_GT(r.sum(sim().counter(CUDASIM_INJECTED), &traffic.ucp), 0U);

        /* A refusal may be remembered for up to a second. */
        sim().fail_clear();
        const double deadline = now() + scaled(WAIT_LIMIT);
        uint64_t imported     = 0;
        while ((imported == 0) &&
               (r.sum(now() > deadline, &traffic.ucp) == 0)) {
            traffic.transfer(Api::TAG, MiB, Path::ANY);
            imported =
                r.sum(sim().counter(CUDASIM_BYTES_IMPORTED), &traffic.ucp);
        }
        traffic.transfer(Api::TAG, MiB);
    });
}

TEST(SmokeCompat, UcpCleanupReleasesEverything)
{
    Job().run(2, [](Rank &r) {
        Traffic traffic(r, {});

        traffic.all();
        traffic.transfer(Api::PUT, MiB);
        for (const int closing : {1, 0}) {
            if (r.id() == closing) {
                traffic.ucp.close();
                EXPECT_TRUE(imports_nothing());
            }
            r.barrier();
        }

        if (on_sim()) {
            EXPECT_EQ(0U, sim().counter(CUDASIM_IPC_MAPPINGS));
            EXPECT_EQ(0U, sim().counter(CUDASIM_EVENTS));
            EXPECT_EQ(0U, sim().counter(CUDASIM_STREAMS));
        }
    });
}

TEST(SmokeCompat, ClosingDrainsAndAKeyMayGoLast)
{
    Stage().play(MiB, [](Importer &i) {
        for (size_t piece = 0; piece < 32; ++piece) {
            i.put(piece * 16 * KiB, 8 * KiB, (piece * 32 * KiB) + 1);
        }

        LogCapture log;
        i.ep.close();
        i.iface.close();
        EXPECT_EQ(1U, log.take("32 operation(s) left behind").size());
        EXPECT_TRUE(same_bytes(i.remote_model, i.remote_bytes()));
        EXPECT_TRUE(i.route.carried(256 * KiB));

        i.md.close();
        i.rkey.release();
        EXPECT_EQ(1U, log.take("1 key(s)").size());
    });
}
