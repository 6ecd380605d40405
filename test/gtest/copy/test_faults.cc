/* SPDX-License-Identifier: BSD-3-Clause
 * A GPU fault, a dead context or a refused copy ends each affected operation
 * and flush exactly once, with an error. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

constexpr size_t PUTS = 16;
constexpr size_t SIZE = Window::span(2 * PUTS);

/* Held puts on two endpoints, and a flush behind each. */
struct Victim : Importer {
    explicit Victim(const Remote &exporter, Hold::Outcome outcome = Hold::RUN)
        : Importer(exporter, SIZE), other(iface, theirs.address), hold(outcome)
    {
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
        EXPECT_TRUE(eventually([] { return !copies_pending(); }));
        return windows[0].failed() + windows[1].failed();
    }

    Ep other;
    std::deque<Window> windows;
    std::deque<Completion> flushes;
    Hold hold;
};

/* Closing must return afterwards, and give back all that the host lent. */
void run_victim(const std::function<void(Victim &)> &body,
                Hold::Outcome outcome     = Hold::RUN,
                const char *drain_timeout = "1000s")
{
    Stage stage;

    stage.without_timer().setting("DRAIN_TIMEOUT", drain_timeout);
    stage.rank(0).allow_log("cuda_safe: ");
    stage.play([&](const Remote &exporter) {
        const Footprint before(Footprint::HOST);
        {
            Victim victim(exporter, outcome);

            body(victim);
        }
        /* A driver that has ended lets go of its own. */
        EXPECT_TRUE(before.restored({"descriptors", "threads"}));
        EXPECT_GE(before.count("threads"), int64_t(running_threads()));
    });
}

/* Every put that reported success must have arrived. */
void expect_successes_arrived(const Victim &victim)
{
    const Bytes actual = victim.remote_bytes();
    Bytes expected     = actual;

    for (const Window &window : victim.windows) {
        window.model(victim.local_model, expected);
    }

    EXPECT_TRUE(same_bytes(expected, actual));
}

void expect_faulted_from(uint64_t nth, Victim &v)
{
    v.hold.release();
    EXPECT_LE((2 * PUTS) + 1 - nth, v.wait());
    EXPECT_EQ(v.wait(), counter("failed_ops"));
    expect_successes_arrived(v);

    EXPECT_EQ(UCS_ERR_IO_ERROR, v.ep.get_sync(v.local, v.rkey));
    EXPECT_EQ(UCS_ERR_UNREACHABLE,
              Rkey(v.exporter.offer().key, std::nothrow).status);
}

void fault_in_copy(uint64_t nth, CUresult error)
{
    run_victim([&](Victim &v) {
        sim().fault(nth, error);
        expect_faulted_from(nth, v);
    });
}

/* On a GPU, ending the context would wait for the held copies. */
void end_context_under_copies(Context::Kind kind)
{
    NEEDS_SIM();
    Stage stage;

    stage.setting("DRAIN_TIMEOUT", "10ms"); /* The copies are held. */
    stage.rank(0).no_context().allow_log("cuda_safe: ");
    stage.play([&](const Remote &exporter) {
        std::optional<Context> context(std::in_place, 0, kind);
        const Footprint before;
        {
            Victim v(exporter);

            v.local.forget();
            context.reset();
            v.hold.release();
            EXPECT_EQ(2 * PUTS, v.wait());

            context.emplace(0, kind);
            EXPECT_TRUE(v.reads(exporter.offer(Memory::PLAIN, SIZE)));
            EXPECT_EQ(UCS_OK, v.ep.flush());
        }
        EXPECT_TRUE(before.restored());
    });
}

} // namespace

/* This suite faults a real GPU too. */
TEST(GpuFault, InTheFirstCopy)
{
    run_victim([](Victim &v) { expect_faulted_from(1, v); }, Hold::FAULT);
}

TEST(GpuFault, WakeASleepingWorker)
{
    run_victim(
        [](Victim &v) {
            EXPECT_FALSE(v.iface.signalled(0));
            wait_until(
                "arming", [&] { return v.iface.arm() == UCS_OK; }, &v.iface);
            EXPECT_FALSE(v.iface.signalled(0));
            v.hold.release();
            EXPECT_TRUE(v.iface.signalled());
            EXPECT_EQ(2 * PUTS, v.wait());
        },
        Hold::FAULT);
}

TEST(GpuFault, CloseReturnsWithoutProgress)
{
    run_victim(
        [](Victim &v) {
            v.hold.release();
            wait_until("the fault", [] { return !copies_pending(); });
            v.ep.close();
            v.iface.close();
        },
        Hold::FAULT);
}

TEST(Faults, InTheMiddleOfABatch)
{
    NEEDS_SIM();
    fault_in_copy(PUTS / 2, CUDA_ERROR_CONTAINED);
}

TEST(Faults, InTheLastCopy)
{
    NEEDS_SIM();
    fault_in_copy(2 * PUTS, CUDA_ERROR_LAUNCH_FAILED);
}

TEST(Faults, DriverShutDownUnderCopies)
{
    NEEDS_SIM();
    run_victim([](Victim &v) {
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
    NEEDS_SIM();
    run_victim([](Victim &v) {
        sim().fail("cuEventQuery", 1, 1, CUDA_ERROR_UNKNOWN);
        v.hold.release();
        v.wait();
        expect_successes_arrived(v);
    });
}

/* The caller may reuse its buffer once it has been told. */
TEST(Faults, AFailedQueryEndsNothingThatStillRuns)
{
    NEEDS_SIM();
    run_victim([](Victim &v) {
        sim().fail("cuEventQuery", 1, 0, CUDA_ERROR_UNKNOWN);
        v.iface.progress_a_while();
        EXPECT_EQ(1U, sim().counter(CUDASIM_INJECTED));
        EXPECT_EQ(0U, v.windows[0].ended() + v.windows[1].ended());
        v.hold.release();
        v.wait();
        expect_successes_arrived(v);
    });
}

TEST(Faults, RefusedCopiesFailAndTheEndpointGoesOn)
{
    NEEDS_SIM();
    Stage stage;

    stage.rank(0).allow_log("cuda_safe: ");
    stage.setting("KERNEL", "n"); /* It is copy calls that fail. */
    stage.play(SIZE, [](Importer &i) {
        Completion flushed;

        sim().fail(COPY_CALLS, 1, 1, CUDA_ERROR_INVALID_VALUE);
        const Window window(i.ep, i.local, i.rkey, PUTS);
        if (uct_ep_flush(i.ep.handle, 0, &flushed) == UCS_INPROGRESS) {
            EXPECT_EQ(UCS_ERR_IO_ERROR, flushed.wait(i.iface));
        }

        window.wait(i.iface);
        EXPECT_EQ(PUTS, window.failed());
        sim().fail_clear();
        EXPECT_TRUE(i.reads(i.theirs));
        EXPECT_EQ(UCS_OK, i.ep.flush());
    });
}

/* With no completion, the flush is the only way to hear of it. */
TEST(Faults, AFlushReportsAPutThatHadNoCompletion)
{
    NEEDS_SIM();
    Stage stage;

    stage.rank(0).allow_log("cuda_safe: ");
    stage.setting("KERNEL", "n"); /* It is copy calls that fail. */
    stage.play(SIZE, [](Importer &i) {
        for (const bool whole_iface : {false, true}) {
            Hold hold;

            i.put(0, 8, 0);
            sim().fail(COPY_CALLS, 1, 1, CUDA_ERROR_INVALID_VALUE);
            ASSERT_EQ(UCS_INPROGRESS, i.ep.put({i.local, 64, 8}, i.rkey, 64));
            hold.release();

            const uint64_t failed = counter("failed_ops");
            wait_until(
                "the failure", [&] { return counter("failed_ops") > failed; },
                &i.iface);
            sim().fail_clear();
            EXPECT_EQ(UCS_ERR_IO_ERROR,
                      whole_iface ? i.iface.flush() : i.ep.flush());
        }
    });
}

TEST(Faults, ARefusedBatchIsCopiedPieceByPiece)
{
    NEEDS_SIM();
    Stage stage;

    stage.setting("KERNEL", "n"); /* It is copy calls that fail. */
    stage.play(SIZE, [](Importer &i) {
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
    run_victim([](Victim &v) {
        wait_until("arming", [&] { return v.iface.arm() == UCS_OK; }, &v.iface);
        v.hold.release();
        EXPECT_TRUE(v.iface.signalled());
        EXPECT_EQ(0U, v.wait());
    });
}

/* The driver drops its callbacks with the context. */
TEST(Faults, AWorkerCannotGoToSleepOnADeadContext)
{
    NEEDS_SIM();
    run_victim(
        [](Victim &v) {
            EXPECT_FALSE(v.iface.signalled(0));
            wait_until(
                "arming", [&] { return v.iface.arm() == UCS_OK; }, &v.iface);
            v.local.forget();
            reset_primary_context();
            EXPECT_EQ(UCS_ERR_BUSY, v.iface.arm());
            EXPECT_EQ(2 * PUTS, v.wait());
        },
        Hold::RUN, "10ms");
}

/* Small copies gather until the next progress, which the reset precedes. */
TEST(Faults, ACopyPostedAfterAResetDoesNotJoinThoseBeforeIt)
{
    NEEDS_SIM();
    run_victim(
        [](Victim &v) {
            Completion gathered;

            ASSERT_EQ(UCS_INPROGRESS,
                      v.ep.put({v.local, 0, 8}, v.rkey, 0, &gathered));
            v.local.forget();
            reset_primary_context();
            v.hold.release();

            const Buffer local(SIZE);
            const Offer next = v.exporter.offer(Memory::PLAIN, SIZE);
            EXPECT_EQ(UCS_OK, v.ep.get_sync(local, Rkey(next.key)));
            EXPECT_TRUE(local.holds(next.seed));
            EXPECT_EQ(SIZE, counter("get_bytes"));
            EXPECT_EQ(UCS_ERR_IO_ERROR, gathered.wait(v.iface));
            EXPECT_EQ(2 * PUTS, v.wait());
        },
        Hold::RUN, "10ms");
}

TEST(Faults, APutThatArrivedIsNotFailedForItsSlowNeighbour)
{
    SKIP_ON_STOCK();
    Stage stage;

    stage.without_timer()
        .sim("STEPPED", "1")
        .setting("SHORT_TIMEOUT", "10ms")
        .setting("REVOKE_TIMEOUT", "10ms");
    stage.allow_log("cuda_safe: ");
    stage.play(MiB, [](Importer &i) {
        const Offer freed = i.exporter.offer();
        const Rkey rkey(freed.key);
        Completion first, slow, arrived;
        Hold hold;

        /* The simulator swaps the two copies of a batch. */
        i.put(0, 8, 0, &first);
        i.put(KiB, KiB, KiB, &slow);
        EXPECT_TRUE(posted(i.ep.put({i.local, 0, KiB}, rkey, 0, &arrived)));
        i.iface.progress_a_while();
        EXPECT_EQ(2U, sim().step(2));
        EXPECT_EQ(UCS_OK, first.wait(i.iface));
        EXPECT_TRUE(same_bytes(i.local_model.substr(0, KiB),
                               i.exporter.contents(freed).substr(0, KiB)));

        i.exporter.free(freed);
        EXPECT_TRUE(reaches("revocations", 1));
        i.iface.progress_a_while();
        hold.release();
        EXPECT_EQ(UCS_OK, slow.wait(i.iface));
        EXPECT_EQ(UCS_OK, arrived.wait(i.iface));
    });
}
