/* SPDX-License-Identifier: BSD-3-Clause
 * Every kind of memory under UCP, between two processes of one node. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

FOR_SHAREABLE_KINDS(Shareable);
FOR_KINDS(Unshareable, Memory::POOL_DEFAULT, Memory::MANAGED);

/* Each rank must name the reason once, however many keys it refused. */
void expect_fallback(Stage &stage, Memory kind, const std::string &reason)
{
    stage.allow_log(reason).env("UCX_LOG_LEVEL", "diag");
    stage.add(2, [=](Rank &r) {
        Traffic(r, {kind}).all(Path::ANY);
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

    stage.run(2, [=](Rank &r) {
        Traffic traffic(r, {kind, 3});

        traffic.all();
        traffic.transfer(Api::TAG, Traffic::MOST, Path::DIRECT, 1);
        EXPECT_EQ(exports_in(kind, 3), counter("opens"));

        traffic.buffer.free();
        r.barrier();
        EXPECT_TRUE(imports_nothing());
        if (on_sim()) {
            /* In a fabric, each owner of several chunks keeps its table. */
            EXPECT_EQ((kind == Memory::VMM_FABRIC) ? 2 * UNIT : 0,
                      sim().device_used(0));
        }
    });
    EXPECT_EQ("", stage.hazards());
}

/* Here the receiver exports, and the sender opens. */
TEST_P(Shareable, GoesDirectlyByPutRendezvous)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.setting("ENABLE_GET_ZCOPY", "off");
    stage.run(2, [=](Rank &r) {
        Traffic(r, {kind}).transfer(Api::TAG, Traffic::MOST);
        EXPECT_EQ(0U, counter("get_ops"));
    });
}

TEST_P(Unshareable, ArrivesIntactWithNoStagingOnTheDevice)
{
    const Memory kind = GetParam();
    Stage().run(2, [=](Rank &r) {
        Traffic(r, {kind, 1}).all(Path::INDIRECT);
        EXPECT_LT(on_sim() ? sim().counter(CUDASIM_BYTES_ALLOCATED) : 0,
                  2 * UNIT);
    });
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

/* NIXL issue 1097. */
TEST(Reach, GetsDirectlyWithoutNvlink)
{
    Job job;

    job.sim("NVLINKS", "0");
    job.rank(1).device(1);
    job.run(2, [](Rank &r) { Traffic(r, {}).transfer(Api::GET, MiB); });
}

TEST(Reach, SharesPlainMemoryThatTheDriverCallsUnfit)
{
    Job job;

    job.sim("DENY_LEGACY", "1");
    job.run(2, [](Rank &r) { Traffic(r, {}).all(); });
}
