/* SPDX-License-Identifier: BSD-3-Clause
 * The one header that a test includes. Read job.h first.
 *
 *     TEST(Example, Get)
 *     {
 *         run_pair(
 *             [](Rank &r) {
 *                 Uct uct(r);
 *                 Buffer buffer(MiB);
 *                 buffer.fill(7);
 *                 r.send(1, uct.md.share(buffer));
 *                 r.barrier();
 *             },
 *             [](Rank &r) {
 *                 Uct uct(r);
 *                 Buffer buffer(MiB);
 *                 Rkey rkey(r.recv<Key>(0));
 *                 Route route;
 *                 EXPECT_EQ(UCS_OK, uct.ep.get_sync(buffer, rkey));
 *                 EXPECT_TRUE(buffer.holds(7));
 *                 EXPECT_TRUE(route.carried(MiB));
 *                 r.barrier();
 *             });
 *     }
 *
 * The program needs a driver and the module, which contrib/test provides:
 *
 *     UCX_PLUGIN_PATH=build/src/uct/cuda_ipc_safe/.libs \
 *         contrib/sim build/test/gtest/test_cuda_safe --gtest_filter=Example.*
 *
 *   CIS_TEST_TRANSPORT=cuda_ipc  test UCX's own transport instead
 *   CIS_TEST_VERBOSE=1           show the ranks' output even on success
 *   CIS_TEST_WRAPPER='CMD ARGS'  run each rank under gdb -batch or valgrind
 *   CIS_TEST_TIME_SCALE=10       multiply every time limit
 *   CIS_TEST_SEED=N              see test_seed() */

#ifndef CIS_TEST_FIXTURE_H
#define CIS_TEST_FIXTURE_H

#include "gpu.h"
#include "job.h"
#include "observe.h"
#include "scenario.h"
#include "sim.h"
#include "ucp.h"
#include "uct.h"

#endif
