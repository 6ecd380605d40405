/* SPDX-License-Identifier: BSD-3-Clause
 * UCP chooses the transport, and gets by without it. */

#include "common/fixture.h"

#include <uct/api/version.h>

using namespace cis_test;

namespace
{

/* UCP 1.16 keeps tiny messages, and gets in peer error mode, from any IPC
 * transport, stock's included. */
constexpr bool OLDER_UCP = UCT_VERNO_MINOR < 22;

bool has_ended(ucs_status_ptr_t request)
{
    return !UCS_PTR_IS_PTR(request) || ucp_request_is_completed(request);
}

class UcpTraffic : public testing::TestWithParam<Api>
{
protected:
    /* With no threshold, UCP has no reason to stage even one byte. */
    static void run_all_sizes(Job &job, const Traffic::Setup &setup)
    {
        job.env("UCX_RNDV_THRESH", "0");
        job.run(2, [&](Rank &r) {
            Traffic traffic(r, setup);

            for (const size_t length : {1, 8, 1001, 8192, 65537, 3000001}) {
                traffic.transfer(GetParam(), length,
                                 (OLDER_UCP && (length < 1000)) ? Path::ANY
                                                                : Path::DIRECT);
            }
        });
    }
};

INSTANTIATE_TEST_SUITE_P(Apis, UcpTraffic, testing::ValuesIn(ALL_APIS),
                         testing::PrintToStringParamName());

} // namespace

TEST_P(UcpTraffic, IsDirectAtEverySize)
{
    Job job;

    run_all_sizes(job, {});
}

TEST_P(UcpTraffic, IsDirectInPeerErrorMode)
{
    Traffic::Setup setup;
    Job job;

    if (OLDER_UCP && (GetParam() == Api::GET)) {
        GTEST_SKIP() << "an older UCP may emulate get in this mode";
    }

    setup.mode = UCP_ERR_HANDLING_MODE_PEER;
    job.env("UCX_POSIX_ERROR_HANDLING", "y");
    run_all_sizes(job, setup);
}

TEST_P(UcpTraffic, IsDirectWithWakeup)
{
    Traffic::Setup setup;
    Job job;

    setup.features |= UCP_FEATURE_WAKEUP;
    run_all_sizes(job, setup);
}

TEST_P(UcpTraffic, IsDirectWithoutNvlink)
{
    Job job;

    job.sim("NVLINKS", "0");
    run_all_sizes(job, {});
}

TEST_P(UcpTraffic, IsDirectByDefaultWhenLarge)
{
    Job().run(2, [](Rank &r) {
        Traffic traffic(r, {Memory::PLAIN, 9});

        traffic.transfer(GetParam(), 256 * KiB);
        traffic.transfer(GetParam(), 16 * MiB);
    });
}

TEST_P(UcpTraffic, TakesAnotherRouteWhenOpeningFails)
{
    NEEDS_SIM();
    Job job;

    job.allow_log("cuda_safe");
    job.run(2, [](Rank &r) {
        Traffic traffic(r, {});

        sim().fail("cuIpcOpenMemHandle", 1, 1, CUDA_ERROR_INVALID_VALUE);
        traffic.transfer(GetParam(), MiB + 1, Path::INDIRECT);
        if (!is_stock()) {
            EXPECT_GT(r.sum(counter("fallbacks"), &traffic.ucp), 0U);
        }
    });
}

TEST_P(UcpTraffic, LeavesHostMemoryToOthers)
{
    Job().run(2, [](Rank &r) {
        Traffic traffic(r, {Memory::HOST});

        traffic.transfer(GetParam(), MiB, Path::INDIRECT);
        EXPECT_EQ(0U, counter("fallbacks"));
    });
}

TEST_P(UcpTraffic, ArrivesBetweenHostAndDevice)
{
    for (const int host_rank : {0, 1}) {
        Job().run(2, [host_rank](Rank &r) {
            Traffic traffic(
                r, {(r.id() == host_rank) ? Memory::HOST : Memory::PLAIN});

            /* UCP may stage it through the device, or not: both are right. */
            traffic.transfer(GetParam(), 100, Path::ANY);
            traffic.transfer(GetParam(), MiB, Path::ANY);
        });
    }
}

TEST(UcpRendezvous, FollowsTheScheme)
{
    for (const std::string operation : {"put", "get"}) {
        Job job;

        job.env("UCX_RNDV_SCHEME", operation + "_zcopy");
        job.run(2, [&](Rank &r) {
            Traffic traffic(r, {});

            traffic.transfer(Api::TAG, MiB);
            EXPECT_EQ(MiB, r.sum(counter(operation + "_bytes"), &traffic.ucp));
        });
    }
}

TEST(UcpRendezvous, PutsWhenGetIsSwitchedOff)
{
    Job job;

    job.setting("ENABLE_GET_ZCOPY", "off");
    job.run(2, [](Rank &r) {
        Traffic traffic(r, {});

        traffic.transfer(Api::TAG, MiB);
        EXPECT_EQ(0U, counter("get_bytes"));
    });
}

TEST(UcpRendezvous, WorksWithTheOldProtocols)
{
    Job job;

    job.env("UCX_PROTO_ENABLE", "n");
    job.run(2, [](Rank &r) { Traffic(r, {}).transfer(Api::TAG, MiB); });
}

TEST(UcpRendezvous, AWindowInBothDirectionsOpensEachBufferOnce)
{
    Job job;

    job.env("UCX_RNDV_THRESH", "0");
    job.run(2, [](Rank &r) {
        constexpr size_t piece = 8 * KiB;
        const Buffer source(2 * MiB);
        const Buffer target(2 * MiB);
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer());
        const Route route;
        std::vector<ucs_status_ptr_t> requests;

        source.fill(r.id());
        for (size_t at = 0; at < source.size(); at += piece) {
            requests.push_back(ep.tag_send(source.ptr(at), piece, at));
        }

        /* So that half of the messages are unexpected. */
        for (size_t at = 0; at < source.size(); at += piece) {
            requests.push_back(ucp.tag_recv(target.ptr(at), piece, at));
            if (at == MiB) {
                r.barrier(&ucp);
            }
        }

        EXPECT_EQ(UCS_OK, ucp.wait_all(requests));
        EXPECT_TRUE(target.holds(r.peer()));
        EXPECT_TRUE(route.carried_overall(r, 2 * source.size(), &ucp));
        EXPECT_LE(counter("opens"), 2U) << "the peer has two buffers";
    });
}

/* UCX pull request 11600. */
TEST(UcpRendezvous, TwoWorkersOfOneProcessOpenNothingOfTheirOwn)
{
    for (const auto &[device, scheme] :
         {std::pair(0, "auto"), {1, "auto"}, {1, "get_zcopy"}}) {
        Job job;

        job.env("UCX_RNDV_SCHEME", scheme).env("UCX_RNDV_THRESH", "0");
        job.run(2, [device = device](Rank &r) {
            Traffic traffic(r, {});

            r.barrier(&traffic.ucp); /* With one GPU, a rank leaves next. */
            const Context context(device);
            const Buffer target(MiB);
            Ucp second(&traffic.ucp);
            const UcpEp within(traffic.ucp, second.address());
            const Route route;

            traffic.buffer.fill(r.id());
            ucs_status_ptr_t send = within.tag_send(traffic.buffer.ptr(), MiB);
            ucs_status_ptr_t recv = second.tag_recv(target.ptr(), MiB);
            wait_until(
                "both requests",
                [&] {
                    second.progress();
                    return has_ended(send) && has_ended(recv);
                },
                &traffic.ucp);
            EXPECT_EQ(UCS_OK, second.wait_all({send, recv}));
            EXPECT_TRUE(target.holds(r.id()));
            EXPECT_TRUE(route.bypassed());
            EXPECT_EQ(0U,
                      on_sim() ? sim().calls(OPEN_CALLS) : counter("opens"));

            /* Both workers still reach another process directly. */
            traffic.all();
            const UcpEp outward(second, r, r.peer());
            const Route later;
            target.fill(r.id());
            EXPECT_EQ(UCS_OK,
                      second.wait((r.id() == 0)
                                      ? outward.tag_send(target.ptr(), MiB)
                                      : second.tag_recv(target.ptr(), MiB)));
            EXPECT_TRUE(target.holds(0));
            EXPECT_TRUE(later.carried_overall(r, MiB, &second));
        });
    }
}

TEST(UcpKeys, CompareAndGiveAPointer)
{
    SKIP_ON_STOCK();
    Job().run(2, [](Rank &r) {
        const Buffer first(MiB);
        const Buffer second(MiB);
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer());
        const UcpMemory first_memory(ucp, first);
        const UcpMemory second_memory(ucp, second);

        first.fill(r.id());
        r.send_bytes(r.peer(), first_memory.pack());
        r.send_bytes(r.peer(), second_memory.pack());

        const std::string packed = r.recv_bytes(r.peer(), &ucp);
        const UcpRkey rkey(ep, packed);
        const UcpRkey same(ep, packed);
        const UcpRkey other(ep, r.recv_bytes(r.peer(), &ucp));
        const ucp_rkey_compare_params_t params = {};
        int order                              = 0;
        void *pointer                          = nullptr;

        CHECK_UCS(ucp_rkey_compare(ucp.worker, rkey.handle, same.handle,
                                   &params, &order));
        EXPECT_EQ(0, order);
        CHECK_UCS(ucp_rkey_compare(ucp.worker, rkey.handle, other.handle,
                                   &params, &order));
        EXPECT_NE(0, order);
        CHECK_UCS(ucp_rkey_ptr(rkey.handle, rkey.address + 5, &pointer));
        EXPECT_TRUE(
            same_bytes(pattern(r.peer(), 1000, 5), read_memory(pointer, 1000)));
        r.barrier(&ucp);
    });
}
