/* SPDX-License-Identifier: BSD-3-Clause
 * The fixture itself: each of its checks must be able to fail. */

#include "common/fixture.h"

#include <csignal>
#include <fcntl.h>
#include <sched.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

using namespace cis_test;

namespace
{

/* Runs the body beside a rank that waits for it. */
void expect_failure(const std::string &text, const Body &body,
                    double time_limit = 60)
{
    std::string all;
    Job job;

    job.time_limit(time_limit).no_context();
    job.add(body);
    job.add([](Rank &r) { r.await_exit(0); });
    for (const std::string &failure : job.run_for_failures()) {
        all += failure + "\n";
    }

    if (!testing::Test::IsSkipped()) {
        EXPECT_PRED2(contains, all, text);
    }
}

} // namespace

TEST(Fixture, CarriesMessagesOfAnySize)
{
    Job job;

    job.no_context();
    job.add(3, [](Rank &r) {
        if (r.id() == 0) {
            r.send_bytes(2, pattern(1, MiB + 3));
        } else if (r.id() == 2) {
            EXPECT_TRUE(same_bytes(pattern(1, MiB + 3), r.recv_bytes(0)));
        }
        r.barrier();
        r.publish("sum", r.sum(r.id() + 1));
    });
    if (job.run()) {
        EXPECT_EQ(6U, job.result(1, "sum"));
    }
}

TEST(Fixture, ReportsEveryWayOfGoingWrong)
{
    expect_failure("one plus one", [](Rank &) { FAIL() << "one plus one"; });
    expect_failure("thrown", [](Rank &) { throw Error("thrown"); });
    expect_failure("died", [](Rank &) { raise(SIGKILL); });
    expect_failure("did not reach", [](Rank &) { _exit(0); });
    expect_failure("beware", [](Rank &) { ucs_warn("beware"); });
    expect_failure("beware", [](Rank &) {
        const LogCapture log;
        ucs_error("beware");
    });
    expect_failure("timed out", [](Rank &) { pause(); }, 0.05);
}

TEST(Fixture, ShowsWhereARankHangs)
{
    Job job;

    /* The signal is the one that a job's time limit sends. */
    job.no_context();
    job.add([](Rank &) { raise(SIGILL); });
    EXPECT_FALSE(job.run_for_failures().empty());

    /* TSan stops UCX's handler, and prints the stack itself. */
    const std::string output = job.output(0);
    EXPECT_TRUE(contains(output, "backtrace") ||
                contains(output, "signal-unsafe call"))
        << output;
}

TEST(Fixture, ReportsARankLeftWaiting)
{
    Job job;

    job.no_context();
    job.add([](Rank &) {});
    job.add([](Rank &r) { r.barrier(); });
    EXPECT_EQ(1U, job.run_for_failures().size());
}

TEST(Fixture, ReportsMisuseOfTheDriver)
{
    NEEDS_SIM();
    expect_failure("driver misuse", [](Rank &) {
        const Context context;
        CUevent event = nullptr;

        CHECK_CU(cuEventCreate(&event, 0));
        cuEventDestroy(event);
        cuEventDestroy(event);
    });
}

TEST(Fixture, ReportsLeftovers)
{
    SKIP_ON_STOCK();
    expect_failure("registrations left", [](Rank &r) {
        static Context *const context = new Context;
        static Actor *const me        = new Actor(r);

        ASSERT_NE(nullptr, context);
        me->offer();
    });
}

TEST(Fixture, StopsResumesAndKills)
{
    Job job;

    job.no_context();
    job.add([](Rank &r) {
        const std::string status =
            "/proc/" + std::to_string(r.pid(1)) + "/status";

        r.barrier();
        r.stop(1);
        EXPECT_PRED2(contains, read_file(status), "(stopped)");
        r.resume(1);
        r.notify(1);
        r.await(1);
        r.kill(1);
        EXPECT_EQ("", read_file(status));
        r.barrier();
    });
    job.add([](Rank &r) {
        r.barrier();
        r.await(0);
        r.notify(0);
        pause();
    });
    job.run();
}

TEST(Fixture, MakesNamespaces)
{
    Job job;

    job.no_context().namespaces(CLONE_NEWPID | CLONE_NEWNET);
    job.run(2, [](Rank &r) {
        EXPECT_EQ(1, getpid());
        EXPECT_EQ(0U, read_file("/proc/self/stat").find("1 "));
        r.barrier();
    });
}

TEST(Fixture, CountsResources)
{
    Job job;

    job.add([](Rank &) {
           const size_t descriptors = open_descriptors();
           const size_t threads     = running_threads();
           const size_t heap        = heap_in_use();
           const Bytes bytes        = pattern(1, MiB);
           const int fd             = open("/dev/null", O_RDONLY);

           EXPECT_EQ(descriptors + 1, open_descriptors());
           EXPECT_GT(heap_in_use(), heap + (bytes.size() / 2));
           in_threads(1, [&](int) { EXPECT_GT(running_threads(), threads); });
           close(fd);
       })
        .no_context();
    job.run();
}

TEST(Fixture, NoticesOneWrongByteInEveryKindOfMemory)
{
    Job().run(1, [](Rank &) {
        for (const Memory kind :
             {Memory::PLAIN, Memory::VMM_FD, Memory::VMM_PRIVATE,
              Memory::POOL_FD, Memory::POOL_DEFAULT, Memory::MANAGED,
              Memory::PINNED, Memory::HOST}) {
            const Buffer buffer((2 * MiB) + 9, kind, 2);
            Bytes last = pattern(1, 1, buffer.size() - 1);

            buffer.fill(1);
            EXPECT_TRUE(buffer.holds(1, 3, 100, 3)) << kind;
            EXPECT_FALSE(buffer.holds(1, 3, 100, 4)) << kind;
            EXPECT_TRUE(buffer.holds(1)) << kind;
            last[0] ^= 1;
            buffer.write(buffer.size() - 1, last);
            EXPECT_FALSE(buffer.holds(1)) << kind;
        }
    });
}

TEST(Fixture, NoticesAnotherRoute)
{
    NEEDS_SIM();
    Stage().play(MiB, [](Importer &i) {
        const Buffer staging(MiB);

        EXPECT_TRUE(i.route.bypassed());
        EXPECT_FALSE(i.route.carried(MiB));
        i.get(0, MiB, 0);
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried(MiB));
        EXPECT_FALSE(i.route.bypassed());

        sim();
        CHECK_CU(cuMemcpyDtoD(staging.address(), i.local.address(), MiB));
        CHECK_CU(cuStreamSynchronize(nullptr));
        EXPECT_FALSE(i.route.carried(MiB));
    });
}
