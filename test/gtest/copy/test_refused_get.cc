/* SPDX-License-Identifier: BSD-3-Clause
 * A get that cannot start fails, and the process lives: UCP before 1.19 would
 * abort if the transport refused it. */

#include "common/fixture.h"

using namespace cis_test;

TEST(RefusedGetCompat, FromFreedMemoryIsAnError)
{
    SKIP_ON_STOCK();
    Job job;

    job.allow_log("UCX");
    job.run(2, [](Rank &r) {
        Traffic traffic(r, {});
        Buffer buffer(MiB);

        buffer.fill(r.id());
        if (r.id() == 1) {
            const UcpMemory memory(traffic.ucp, buffer);

            r.send_bytes(0, memory.pack());
            r.barrier(&traffic.ucp);
            buffer.free();
            r.barrier(&traffic.ucp);
            r.barrier(&traffic.ucp);
            return;
        }

        CHECK_UCS(traffic.ep.flush());
        const UcpRkey rkey(traffic.ep, r.recv_bytes(1));
        const Route route;
        const auto get = [&] {
            return traffic.ucp.wait(traffic.ep.get(buffer.ptr(), MiB, rkey));
        };

        EXPECT_EQ(UCS_OK, get());
        EXPECT_TRUE(route.carried(MiB));
        r.barrier(&traffic.ucp);
        r.barrier(&traffic.ucp);
        EXPECT_TRUE(reaches("mappings", 0));
        EXPECT_EQ(UCS_ERR_UNREACHABLE, get());
        EXPECT_TRUE(buffer.holds(1));
        r.barrier(&traffic.ucp);
    });
}
