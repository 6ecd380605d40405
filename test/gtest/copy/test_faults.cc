/* SPDX-License-Identifier: BSD-3-Clause
 * A GPU fault, a dead context or a refused copy ends each affected operation
 * and flush exactly once, with an error. */

#include "common/support.h"

using namespace cis_test;
using namespace cis_test::safety;

namespace
{

constexpr size_t PUTS = 16;
constexpr size_t SIZE = Window::span(2 * PUTS);

/* Held puts on two endpoints, and a flush behind each. */
struct Victim : Link {
    explicit Victim(Exporter &exporter)
        : Link(exporter.address), other(iface, exporter.address),
          key(exporter.share(SIZE, 1)), local(SIZE), rkey(key)
    {
        local.fill(2);
        for (const Ep *one : {&ep, &other}) {
            windows.emplace_back(*one, local, rkey, PUTS,
                                 Window::span(PUTS * windows.size()));
            EXPECT_EQ(UCS_INPROGRESS,
                      uct_ep_flush(one->handle, 0, &flushes.emplace_back()));
        }
    }

    /* Returns how many puts failed. A flush fails if one of its own did. */
    size_t wait()
    {
        for (size_t i = 0; i < windows.size(); ++i) {
            const ucs_status_t flushed = flushes[i].wait(iface);

            EXPECT_EQ(PUTS, windows[i].ended());
            windows[i].wait(iface);
            EXPECT_EQ(windows[i].failed() != 0, flushed != UCS_OK);
            EXPECT_EQ(1, flushes[i].calls);
        }

        EXPECT_NE(UCS_INPROGRESS, uct_iface_flush(iface.handle, 0, nullptr));
        EXPECT_TRUE(eventually([] { return pending_copies() == 0; }));
        return windows[0].failed() + windows[1].failed();
    }

    Ep other;
    const Key key;
    Buffer local;
    Rkey rkey;
    std::deque<Window> windows;
    std::deque<Completion> flushes;
    Hold hold;
};

using VictimBody = std::function<void(Exporter &, Victim &)>;

/* Closing must return afterwards, and give back all that the host lent. */
void run_victim(const VictimBody &body)
{
    Job job;

    job.setting("DRAIN_TIMEOUT", "1000s");
    add_client(job, [&](Exporter &exporter) {
        const Footprint before(Footprint::HOST);
        {
            Victim victim(exporter);

            body(exporter, victim);
        }
        /* A driver that has ended lets go of its own. */
        EXPECT_TRUE(before.restored({"descriptors", "threads"}));
        EXPECT_GE(before.count("threads"), int64_t(running_threads()));
    }).allow_log("cuda_safe: ");
    job.run();
}

/* Every put that reported success must have arrived. */
void expect_successes_arrived(Exporter &exporter, const Victim &victim)
{
    const Bytes actual = exporter.read(victim.key);
    Bytes expected     = actual;

    for (const Window &window : victim.windows) {
        window.model(pattern(2, SIZE), expected);
    }

    EXPECT_TRUE(same_bytes(expected, actual));
}

void fault_in_copy(uint64_t nth, CUresult error)
{
    run_victim([&](Exporter &exporter, Victim &v) {
        sim().fault(nth, error);
        v.hold.release();
        EXPECT_LE((2 * PUTS) + 1 - nth, v.wait());
        EXPECT_EQ(v.wait(), counter("failed_ops"));
        expect_successes_arrived(exporter, v);

        EXPECT_EQ(UCS_ERR_IO_ERROR, v.ep.get_sync(v.local, v.rkey));
        EXPECT_EQ(UCS_ERR_UNREACHABLE,
                  Rkey(exporter.share(SIZE, 3), std::nothrow).status);
    });
}

void end_context_under_copies(Context::Kind kind)
{
    Job job;

    add_client(job,
               [&](Exporter &exporter) {
                   std::optional<Context> context(std::in_place, 0, kind);
                   const Footprint before;
                   {
                       Victim v(exporter);

                       v.local.forget();
                       context.reset();
                       v.hold.release();
                       EXPECT_EQ(2 * PUTS, v.wait());

                       context.emplace(0, kind);
                       EXPECT_TRUE(v.reads(exporter.share(SIZE, 3), 3));
                       EXPECT_EQ(UCS_OK, v.ep.flush());
                   }
                   EXPECT_TRUE(before.restored());
               })
        .no_context()
        .allow_log("cuda_safe: ");
    job.run();
}

} // namespace

TEST(Faults, InTheFirstCopy)
{
    fault_in_copy(1, CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST(Faults, InTheMiddleOfABatch)
{
    fault_in_copy(PUTS / 2, CUDA_ERROR_CONTAINED);
}

TEST(Faults, InTheLastCopy)
{
    fault_in_copy(2 * PUTS, CUDA_ERROR_LAUNCH_FAILED);
}

TEST(Faults, WakeASleepingWorker)
{
    run_victim([](Exporter &, Victim &v) {
        EXPECT_FALSE(v.iface.signalled(0));
        wait_until("arming", [&] { return v.iface.arm() == UCS_OK; }, &v.iface);
        EXPECT_FALSE(v.iface.signalled(0));
        sim().fault(0, CUDA_ERROR_ILLEGAL_ADDRESS);
        EXPECT_TRUE(v.iface.signalled());
        EXPECT_EQ(2 * PUTS, v.wait());
    });
}

TEST(Faults, CloseReturnsWithoutProgress)
{
    run_victim([](Exporter &, Victim &v) {
        sim().fault(0, CUDA_ERROR_ILLEGAL_ADDRESS);
        v.ep.close();
        v.iface.close();
    });
}

TEST(Faults, DriverShutDownUnderCopies)
{
    run_victim([](Exporter &, Victim &v) {
        sim().shutdown();
        EXPECT_EQ(2 * PUTS, v.wait());
    });
}

TEST(Faults, PrimaryContextResetUnderCopies)
{
    end_context_under_copies(Context::PRIMARY);
}

TEST(Faults, ContextDestroyedUnderCopies)
{
    end_context_under_copies(Context::USER);
}

/* An error that CUDA does not list as fatal, yet never clears. */
TEST(Faults, EventQueriesKeepFailing)
{
    run_victim([](Exporter &exporter, Victim &v) {
        sim().fail("cuEventQuery", 1, 1, CUDA_ERROR_UNKNOWN);
        v.hold.release();
        v.wait();
        expect_successes_arrived(exporter, v);
    });
}

/* The caller may reuse its buffer once it has been told. */
TEST(Faults, AFailedQueryEndsNothingThatStillRuns)
{
    run_victim([](Exporter &exporter, Victim &v) {
        sim().fail("cuEventQuery", 1, 0, CUDA_ERROR_UNKNOWN);
        for (int i = 0; i < 100; ++i) {
            v.iface.progress();
        }

        EXPECT_EQ(1U, sim().counter(CUDASIM_INJECTED));
        EXPECT_EQ(0U, v.windows[0].ended() + v.windows[1].ended());
        v.hold.release();
        v.wait();
        expect_successes_arrived(exporter, v);
    });
}

TEST(Faults, RefusedCopiesFailAndTheEndpointGoesOn)
{
    Job job;

    add_client(job, [](Exporter &exporter) {
        const Key key = exporter.share(SIZE, 1);
        const Buffer local(SIZE);
        Link link(exporter.address);
        const Rkey rkey(key);
        Completion flushed;

        local.fill(2);
        sim().fail(COPY_CALLS, 1, 1, CUDA_ERROR_INVALID_VALUE);
        const Window window(link.ep, local, rkey, PUTS);
        if (uct_ep_flush(link.ep.handle, 0, &flushed) == UCS_INPROGRESS) {
            EXPECT_EQ(UCS_ERR_IO_ERROR, flushed.wait(link.iface));
        }

        window.wait(link.iface);
        EXPECT_EQ(PUTS, window.failed());
        sim().fail_clear();
        EXPECT_TRUE(link.reads(key, 1));
        EXPECT_EQ(UCS_OK, link.ep.flush());
    }).allow_log("cuda_safe: ");
    job.run();
}

/* With no completion, the flush is the only way to hear of it. */
TEST(Faults, AFlushReportsAPutThatHadNoCompletion)
{
    Job job;

    add_client(job, [](Exporter &exporter) {
        const Buffer local(SIZE);
        Link link(exporter.address);
        const Rkey rkey(exporter.share(SIZE, 1));

        for (const bool whole_iface : {false, true}) {
            Hold hold;

            ASSERT_EQ(UCS_INPROGRESS, link.ep.put({local, 0, 8}, rkey));
            sim().fail(COPY_CALLS, 1, 1, CUDA_ERROR_INVALID_VALUE);
            ASSERT_EQ(UCS_INPROGRESS, link.ep.put({local, 64, 8}, rkey, 64));
            hold.release();

            const uint64_t failed = counter("failed_ops");
            wait_until(
                "the failure", [&] { return counter("failed_ops") > failed; },
                &link.iface);
            sim().fail_clear();
            EXPECT_EQ(UCS_ERR_IO_ERROR,
                      whole_iface ? link.iface.flush() : link.ep.flush());
        }
    }).allow_log("cuda_safe: ");
    job.run();
}

TEST(Faults, ARefusedBatchIsCopiedPieceByPiece)
{
    run_importer(SIZE, [](Importer &i) {
        sim().fail("cuMemcpyBatchAsync", 1, 1, CUDA_ERROR_NOT_SUPPORTED);
        const Window window(i.ep, i.local, i.rkey, PUTS);

        window.wait(i.iface);
        window.model(i.local_model, i.remote_model);
        EXPECT_NE(0U, sim().counter(CUDASIM_INJECTED));
        EXPECT_TRUE(i.route.carried(PUTS * Window::PIECE));
    });
}

TEST(Faults, AWorkerArmedBeforeItsDescriptorIsWoken)
{
    run_victim([](Exporter &, Victim &v) {
        wait_until("arming", [&] { return v.iface.arm() == UCS_OK; }, &v.iface);
        v.hold.release();
        EXPECT_TRUE(v.iface.signalled());
        EXPECT_EQ(0U, v.wait());
    });
}

/* The driver drops its callbacks with the context. */
TEST(Faults, AWorkerCannotGoToSleepOnADeadContext)
{
    run_victim([](Exporter &, Victim &v) {
        EXPECT_FALSE(v.iface.signalled(0));
        wait_until("arming", [&] { return v.iface.arm() == UCS_OK; }, &v.iface);
        v.local.forget();
        reset_primary_context();
        EXPECT_EQ(UCS_ERR_BUSY, v.iface.arm());
        EXPECT_EQ(2 * PUTS, v.wait());
    });
}

/* Small copies gather until the next progress, which the reset precedes. */
TEST(Faults, ACopyPostedAfterAResetDoesNotJoinThoseBeforeIt)
{
    run_victim([](Exporter &exporter, Victim &v) {
        Completion gathered;

        ASSERT_EQ(UCS_INPROGRESS,
                  v.ep.put({v.local, 0, 8}, v.rkey, 0, &gathered));
        v.local.forget();
        reset_primary_context();
        v.hold.release();

        const Buffer local(SIZE);
        EXPECT_EQ(UCS_OK, v.ep.get_sync(local, Rkey(exporter.share(SIZE, 3))));
        EXPECT_TRUE(local.holds(3));
        EXPECT_EQ(SIZE, counter("get_bytes"));
        EXPECT_EQ(UCS_ERR_IO_ERROR, gathered.wait(v.iface));
        EXPECT_EQ(2 * PUTS, v.wait());
    });
}
