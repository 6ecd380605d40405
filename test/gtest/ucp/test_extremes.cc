/* SPDX-License-Identifier: BSD-3-Clause
 * Failover mode, every GPU generation, and the extremes of every setting. */

#include "common/fixture.h"

#include <uct/api/version.h>

using namespace cis_test;

namespace
{

class Extreme : public testing::TestWithParam<std::string>
{
};
INSTANTIATE_TEST_SUITE_P(
    , Extreme,
    testing::Values(
        "CHECK_INTERVAL=1ns CHANNEL=n CACHE_IDLE_TIME=0s", "CHECK_INTERVAL=1ns",
        "BW=1Bs", "BW=1000000TBs LATENCY=0s OVERHEAD=0s",
        "LATENCY=inf OVERHEAD=inf",
        "LATENCY=1e300s OVERHEAD=1e300s BW=1e-300Bs",
        "CHECK_INTERVAL=inf CACHE_IDLE_TIME=inf SHORT_TIMEOUT=inf "
        "REVOKE_TIMEOUT=inf PEER_TIMEOUT=inf DRAIN_TIMEOUT=inf",
        "SHORT_TIMEOUT=0s REVOKE_TIMEOUT=0s PEER_TIMEOUT=1ns DRAIN_TIMEOUT=0s",
        "CACHE_MAX_REGIONS=0 CACHE_MAX_SIZE=0",
        "MAX_POLL=1 BATCH_MAX=1 GATHER_MAX_SIZE=0",
        "MAX_POLL=inf BATCH_MAX=256 GATHER_MAX_SIZE=inf"),
    [](const auto &info) {
        return std::to_string(info.index) + "_" + split(info.param, '=')[0];
    });

} // namespace

/* An absurd estimate may rightly send UCP elsewhere. */
TEST_P(Extreme, SettingsNeitherCrashNorHang)
{
    const bool estimates =
        contains(GetParam(), "BW=") || contains(GetParam(), "LATENCY=");
    Stage stage;

    for (const std::string &pair : split(GetParam(), ' ')) {
        stage.setting(split(pair, '=')[0], split(pair, '=')[1]);
    }

    stage.run(2, [=](Rank &r) {
        Traffic traffic(r, {});

        for (const Api api : ALL_APIS) {
            traffic.transfer(api, Traffic::MOST,
                             estimates ? Path::ANY : Path::DIRECT);
        }
    });
}

TEST(Generation, NoneMakesUcpStageLargeMessages)
{
    for (const char *capability :
         {"52", "60", "75", "89", "103", "110", "120", "250"}) {
        Stage stage;

        stage.sim("CAPABILITY", capability).unset_env("UCX_RNDV_THRESH");
        stage.run(2, [](Rank &r) {
            Traffic traffic(r, {Memory::PLAIN, 8});

            traffic.transfer(Api::TAG, 2 * MiB);
            traffic.transfer(Api::TAG, Traffic::MOST);
        });
    }
}

#if UCT_VERNO_MINOR >= 22
/* UCP repeats a failed put in this mode until it finds the endpoint dead. */
TEST(Failover, APutToAPeerThatHasExitedEndsWithAnError)
{
    Stage stage;

    stage.env("UCX_POSIX_ERROR_HANDLING", "y")
        .env("UCX_KEEPALIVE_INTERVAL", "50ms");
    stage.allow_log("");
    stage.rank(1).env("LSAN_OPTIONS", "detect_leaks=0"); /* It just exits. */
    stage.run(2, [](Rank &r) {
        const Buffer buffer(UNIT);
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer(), UCP_ERR_HANDLING_MODE_FAILOVER);
        const UcpMemory memory(ucp, buffer);

        if (r.id() == 1) {
            r.send_bytes(0, memory.pack());
            r.await(0, &ucp);
            EXPECT_TRUE(buffer.holds(1));
            r.exit();
        }

        const UcpRkey rkey(ep, r.recv_bytes(1, &ucp));
        buffer.fill(1);
        const Route route;
        EXPECT_EQ(UCS_OK, ucp.wait(ep.put(buffer.ptr(), UNIT, rkey)));
        EXPECT_EQ(UCS_OK, ep.flush());
        EXPECT_TRUE(route.carried(UNIT));
        r.notify(1);
        r.await_exit(1);
        EXPECT_TRUE(reaches("peers", 0));

        EXPECT_NE(UCS_OK, ucp.wait(ep.put(buffer.ptr(), UNIT, rkey)));
        EXPECT_EQ(1U, ucp.ep_errors.size());
    });
}

/* UCP takes no failure for final while the peer lives. */
TEST(Failover, APutToFreedMemoryNeverSucceedsAndEndsWithItsEndpoint)
{
    SKIP_ON_STOCK();
    Stage stage;

    stage.env("UCX_POSIX_ERROR_HANDLING", "y").allow_log("");
    stage.run(2, [](Rank &r) {
        Buffer buffer(UNIT);
        Ucp ucp;
        UcpEp ep(ucp, r, r.peer(), UCP_ERR_HANDLING_MODE_FAILOVER);
        const UcpMemory memory(ucp, buffer);

        if (r.id() == 1) {
            r.send_bytes(0, memory.pack());
            r.await(0, &ucp);
            buffer.free();
            r.notify(0);
            r.await(0, &ucp);
            return;
        }

        const UcpRkey rkey(ep, r.recv_bytes(1, &ucp));
        EXPECT_EQ(UCS_OK, ucp.wait(ep.put(buffer.ptr(), UNIT, rkey)));
        r.notify(1);
        r.await(1, &ucp);

        void *request = ep.put(buffer.ptr(), UNIT, rkey);
        EXPECT_TRUE(
            eventually([] { return counter("failed_ops") > 1000; }, &ucp));
        ep.close(UCP_EP_CLOSE_FLAG_FORCE);
        EXPECT_NE(UCS_OK, ucp.wait(request));
        EXPECT_EQ(UNIT, counter("put_bytes"));
        r.notify(1);
    });
}
#endif
