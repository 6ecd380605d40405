/* SPDX-License-Identifier: BSD-3-Clause
 * Every kind of memory under UCP, between two processes of one node. */

#include "traffic.h"

using namespace cis_test;

namespace
{

class Shareable : public KindTest
{
};
FOR_SHAREABLE_KINDS(Shareable);

class Unshareable : public KindTest
{
};
FOR_KINDS(Unshareable, Memory::POOL_DEFAULT, Memory::MANAGED, Memory::POOL_FD);

/* Each rank must name the reason once, however many keys it refused. */
void expect_fallback(Stage &stage, Memory kind, const std::string &reason)
{
    stage.allow_log(reason);
    stage.add(2, [=](Rank &r) {
        Traffic traffic(r, Traffic::ANY, kind, 2);

        traffic.all();
        EXPECT_EQ(counter("fallbacks"), counter("fallback_" + reason));
        EXPECT_GE(counter("fallbacks"), (r.id() == 1) ? 3U : 0U);
    });

    if (stage.run()) {
        EXPECT_EQ(1U, lines_with(stage.output(1), reason).size());
        EXPECT_GE(1U, lines_with(stage.output(0), reason).size());
    }
}

} // namespace

TEST_P(Shareable, GoesDirectlyAndComesBackWhenFreed)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.add(2, [=](Rank &r) {
        Traffic traffic(r, Traffic::DIRECT, kind);

        traffic.all();
        traffic.tag(1);
        EXPECT_EQ(1U, counter("opens"));

        traffic.buffer.free();
        r.barrier();
        EXPECT_TRUE(imports_nothing());
        if (on_sim()) {
            EXPECT_EQ(0U, sim().device_used(0));
        }
    });
    stage.run();
    EXPECT_EQ("", stage.hazards());
}

/* Here the receiver exports, and the sender opens. */
TEST_P(Shareable, GoesDirectlyByPutRendezvous)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.setting("ENABLE_GET_ZCOPY", "off");
    stage.add(2, [=](Rank &r) {
        Traffic(r, Traffic::DIRECT, kind, 2).tag(0);
        EXPECT_EQ(0U, counter("get_ops"));
    });
    stage.run();
}

/* UCP takes all these for managed memory, and never offers them to us. That
 * includes an exportable pool without UCX_CUDA_COPY_ASYNC_MEM_TYPE=cuda. */
TEST_P(Unshareable, ArrivesIntactWithNoStagingOnTheDevice)
{
    const Memory kind = GetParam();
    Stage stage;

    stage.add(2, [=](Rank &r) {
        const Route route;
        Traffic traffic(r, Traffic::ANY, kind, 1);

        traffic.all();
        EXPECT_TRUE(route.bypassed());
        EXPECT_LT(sim().counter(CUDASIM_BYTES_ALLOCATED), 2 * UNIT);
    });
    stage.run();
}

TEST(UnshareableKey, OfTheDefaultPoolFallsBack)
{
    Stage stage(Memory::POOL_FD);

    expect_fallback(stage, Memory::POOL_DEFAULT, "pool_not_exportable");
}

TEST(UnshareableKey, OfPrivateVmmFallsBack)
{
    Stage stage;

    expect_fallback(stage, Memory::VMM_PRIVATE, "vmm_not_exportable");
}

/* Open MPI issue 11949. */
TEST(Reach, ADriverThatRefusesEveryOpenFallsBack)
{
    Stage stage;

    stage.sim("FAIL", "cuIpcOpenMemHandle:1:1:" +
                          std::to_string(CUDA_ERROR_INVALID_VALUE));
    expect_fallback(stage, Memory::PLAIN, "open_refused");
}

TEST(Reach, OneOpenWithoutMemoryCondemnsNoLaterKey)
{
    Stage stage;

    stage.allow_log("out_of_memory");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer();

        sim().fail("cuIpcOpenMemHandle", 1, 0, CUDA_ERROR_OUT_OF_MEMORY);
        EXPECT_TRUE(falls_back(offer.key, "out_of_memory"));
        EXPECT_TRUE(me.reads(exporter.offer()));
        EXPECT_TRUE(me.reads(offer));
    });
}

/* NIXL issue 1097. */
TEST(Reach, GetsDirectlyWithoutNvlink)
{
    const Body body = [](Rank &r) {
        Traffic(r, Traffic::DIRECT, Memory::PLAIN, 1).get();
    };
    Job job;

    job.sim("NVLINKS", "0");
    job.add(body);
    job.add(body).device(1);
    job.run();
}

TEST(Reach, SharesPlainMemoryThatTheDriverCallsUnfit)
{
    const Body body = [](Rank &r) {
        Traffic(r, Traffic::DIRECT, Memory::PLAIN, 1).all();
    };
    Job job;

    job.sim("DENY_LEGACY", "1");
    job.add(body);
    job.add(body);
    job.run();
}

/* UCX pull request 11600. */
TEST(Reach, TwoWorkersOfOneProcessOpenNothingOfTheirOwn)
{
    Stage stage;

    stage.add(2, [](Rank &r) {
        Traffic traffic(r, Traffic::DIRECT, Memory::PLAIN, 1);

        if (r.id() == 1) {
            const Context second_device(1);
            const Buffer target(UNIT);
            Ucp second(&traffic.ucp);
            UcpEp ep(traffic.ucp, second.address());
            const Route route;

            traffic.buffer.fill(1);
            ucs_status_ptr_t send = ep.tag_send(traffic.buffer.ptr(), UNIT);
            ucs_status_ptr_t recv = second.tag_recv(target.ptr(), UNIT);
            ASSERT_TRUE(UCS_PTR_IS_PTR(send) && UCS_PTR_IS_PTR(recv));
            wait_until(
                "both workers",
                [&] {
                    second.progress();
                    return ucp_request_is_completed(send) &&
                           ucp_request_is_completed(recv);
                },
                &traffic.ucp);
            EXPECT_EQ(UCS_OK, second.wait_all({send, recv}));
            EXPECT_TRUE(target.holds(1));
            EXPECT_TRUE(route.bypassed());
            EXPECT_EQ(0U, sim().calls("cuIpcOpenMemHandle"));
        }

        traffic.all();
    });
    stage.run();
}
