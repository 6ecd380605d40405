/* SPDX-License-Identifier: BSD-3-Clause
 * The one header that a test includes. An exporter and an importer are written
 * as one script (stage.h), on top of a job of processes (job.h):
 *
 *     TEST(Example, AFreeClosesTheMapping)
 *     {
 *         Stage().play([](Actor &me, const Remote &exporter) {
 *             const Offer offer = exporter.offer();
 *
 *             EXPECT_TRUE(me.reads(offer));
 *             exporter.free(offer);
 *             EXPECT_TRUE(imports_nothing());
 *         });
 *     }
 *
 * For UCP, see traffic.h. contrib/test provides a driver and the module.
 *
 *   CIS_TEST_TRANSPORT=cuda_ipc  test UCX's own transport instead
 *   CIS_TEST_VERBOSE=1           show the ranks' output even on success
 *   CIS_TEST_WRAPPER='CMD ARGS'  run each rank under gdb -batch or valgrind
 *   CIS_TEST_TIME_SCALE=10       multiply every time limit
 *   CIS_TEST_SEED=N              see test_seed() */

#ifndef CIS_TEST_FIXTURE_H
#define CIS_TEST_FIXTURE_H

#include "hold.h"
#include "importer.h"
#include "sim.h"
#include "traffic.h"

#endif
