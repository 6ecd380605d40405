/* SPDX-License-Identifier: BSD-3-Clause
 * One refusal by the driver fails nothing, and a bad copy fails alone. */

#include "common/fixture.h"

using namespace cis_test;

/* Without peer error mode, a failed get would leave its sender waiting. */
TEST(RefusedOnce, AMessageStillArrives)
{
    NEEDS_SIM();
    SKIP_ON_STOCK();
    for (const char *call :
         {COPY_CALLS, "cuStreamCreate", "cuEventCreate", "cuEventRecord"}) {
        Job job;

        job.env("UCX_RNDV_THRESH", "0");
        job.run(2, [=](Rank &r) {
            Traffic traffic(r, {});

            sim().fail(call, 1, 0, CUDA_ERROR_OUT_OF_MEMORY);
            traffic.transfer(Api::TAG, MiB);
            EXPECT_EQ(1U, r.sum(sim().counter(CUDASIM_INJECTED), &traffic.ucp))
                << call;
        });
    }
}

TEST(BadLocalBuffer, FailsAloneInItsBatch)
{
    SKIP_ON_STOCK();
    Stage stage;

    stage.setting("GATHER_TIME", "1000s").allow_misuse("cuMemcpy");
    stage.play(MiB, [](Importer &i) {
        constexpr size_t PUTS = 8, BAD = 5, PIECE = 512;
        Buffer local(2 * UNIT, Memory::VMM_FD, 2);
        std::deque<Completion> done(PUTS);
        ucs_status_t posts[PUTS];

        local.fill(3);
        local.unmap_chunk(1);
        Hold hold;
        for (size_t n = 0; n < PUTS; ++n) {
            const size_t at = 2 * PIECE * n;

            posts[n] = i.ep.put({local, (n == BAD) ? UNIT : at, PIECE}, i.rkey,
                                at, &done[n]);
            if (n != BAD) {
                i.remote_model.replace(at, PIECE, pattern(3, PIECE, at));
            }
        }

        hold.release();
        for (size_t n = 0; n < PUTS; ++n) {
            const ucs_status_t status =
                (posts[n] == UCS_INPROGRESS) ? done[n].wait(i.iface) : posts[n];

            EXPECT_EQ(n != BAD, status == UCS_OK) << n;
        }

        EXPECT_LT(counter("batches"), PUTS - 1);
        EXPECT_EQ((PUTS - 1) * PIECE, counter("put_bytes"));
    });
}
