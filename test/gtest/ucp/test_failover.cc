/* SPDX-License-Identifier: BSD-3-Clause
 * UCP's failover mode, in which it repeats a failed operation. */

#include "common/fixture.h"

#include <uct/api/version.h>

using namespace cis_test;

#if UCT_VERNO_MINOR >= 22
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

/* In the other modes the endpoint survives, however often the put is made. */
TEST(FailoverCompat, APutOrGetOfFreedMemoryEndsWithItsEndpoint)
{
    SKIP_ON_STOCK();
    if (ucx_minor() < 22) {
        GTEST_SKIP() << "an older UCP takes no failure for final in that mode";
    }

    Job job;

    job.env("UCX_POSIX_ERROR_HANDLING", "y").allow_log("");
    job.run(2, [](Rank &r) {
        Buffer buffer(UNIT);
        Ucp ucp;
        const UcpEp putter(ucp, r, r.peer(), UCP_ERR_HANDLING_MODE_FAILOVER);
        const UcpEp getter(ucp, r, r.peer(), UCP_ERR_HANDLING_MODE_FAILOVER);
        const UcpEp other(ucp, r, r.peer(), UCP_ERR_HANDLING_MODE_PEER);
        const UcpMemory memory(ucp, buffer);

        if (r.id() == 1) {
            r.send_bytes(0, memory.pack());
            r.await(0, &ucp);
            EXPECT_TRUE(buffer.holds(1));
            buffer.free();
            r.notify(0);
            r.await(0, &ucp);
            return;
        }

        const auto packed = r.recv_bytes(1, &ucp);
        const UcpRkey put_key(putter, packed), get_key(getter, packed);
        const UcpRkey other_key(other, packed);

        buffer.fill(1);
        EXPECT_EQ(UCS_OK, ucp.wait(putter.put(buffer.ptr(), UNIT, put_key)));
        EXPECT_EQ(UCS_OK, putter.flush());
        r.notify(1);
        r.await(1, &ucp);

        for (int i = 0; i < 5; ++i) {
            EXPECT_NE(UCS_OK,
                      ucp.wait(other.put(buffer.ptr(), UNIT, other_key)));
        }
        EXPECT_EQ(0U, ucp.ep_errors.size());

        EXPECT_NE(UCS_OK, ucp.wait(putter.put(buffer.ptr(), UNIT, put_key)));
        EXPECT_NE(UCS_OK, ucp.wait(getter.get(buffer.ptr(), UNIT, get_key)));
        EXPECT_TRUE(eventually([&] { return !ucp.ep_errors.empty(); }, &ucp));
        EXPECT_EQ(UNIT, counter("put_bytes"));
        r.notify(1);
    });
}
/* The relay has shortened the operation by the time that it fails. */
TEST(Failover, ARelayedPutThatMeetsAHoleEndsWithAnError)
{
    NEEDS_SIM();
    Job job;

    job.env("UCX_POSIX_ERROR_HANDLING", "y")
        .sim("NO_PEERS", "all")
        .allow_log("");
    job.run(2, [](Rank &r) {
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer(), UCP_ERR_HANDLING_MODE_FAILOVER);

        if (r.id() == 1) {
            Buffer arena(2 * UNIT, Memory::VMM_FD, 2);
            const UcpMemory memory(ucp, arena);

            r.send_bytes(0, memory.pack());
            r.await(0, &ucp);
            arena.unmap_chunk(1);
            r.notify(0);
            r.await(0, &ucp);
            return;
        }

        const UcpRkey rkey(ep, r.recv_bytes(1, &ucp));
        const Context second(1);
        const Buffer local(2 * UNIT, Memory::VMM_FD);

        r.notify(1);
        r.await(1, &ucp);
        EXPECT_NE(UCS_OK, ucp.wait(ep.put(local.ptr(), 2 * UNIT, rkey)));
        EXPECT_GE(counter("relayed_bytes"), UNIT);
        r.notify(1);
    });
}

#endif
