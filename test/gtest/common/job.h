/* SPDX-License-Identifier: BSD-3-Clause
 * A job: the processes of one test, on a simulated machine of their own.
 *
 * Each rank is a new run of the test program, because UCX reads its settings
 * and installs its hooks as it loads. That run enters the same TEST, and when
 * it gets to Job::run() it calls the rank's body and exits. Hence:
 *
 *  - Code outside the bodies runs in every process. It must not use CUDA or
 *    UCX, and must compute the same each time: take a random seed from
 *    test_seed(). Bodies may capture its variables, but share no memory.
 *  - Code after run() may look at output() and result(), and may run further
 *    jobs that depend on them; their ranks see the same values.
 *
 * The test fails if a rank fails an EXPECT or ASSERT, throws, crashes, exits
 * early, gets a sanitizer report, misuses the simulated driver, prints a UCX
 * warning or error, leaves one of the plugin's gauges above zero, or is still
 * running at the time limit. The ranks' output is then shown. */

#ifndef CIS_TEST_JOB_H
#define CIS_TEST_JOB_H

#include "rank.h"

#include <deque>
#include <map>
#include <optional>

namespace cis_test
{

struct Record;

using Body = std::function<void(Rank &)>;

/* How to start a rank. Job's own copy holds the defaults for all ranks. */
class Options
{
public:
    Options &env(const std::string &name, const std::string &value);
    Options &unset_env(const std::string &name);

    /* A setting of the transport under test: setting("CACHE", "n"). */
    Options &setting(const std::string &name, const std::string &value);

    /* A setting of the simulated driver, from cudasim.h: sim("DEVICES", "4").
     * On a real driver the test is skipped. */
    Options &sim(const std::string &name, const std::string &value);

    /* The body starts with this device's primary context retained and current,
     * by default device 0's. With no_context(), not even cuInit has run. */
    Options &device(int ordinal);
    Options &no_context();

    /* New namespaces: any of CLONE_NEWPID (the rank is pid 1, with its own
     * /proc), CLONE_NEWNET (only lo, up), CLONE_NEWIPC, CLONE_NEWNS and
     * CLONE_NEWUTS. Where that is not permitted, the test is skipped. */
    Options &namespaces(int clone_flags);

    /* Accepts UCX warnings and errors that contain this text; "" accepts all.
     * To require one, see LogCapture or Job::output(). */
    Options &allow_log(const std::string &text);

    /* Accepts misuse of the simulated driver whose report contains the text,
     * from any rank. */
    Options &allow_misuse(const std::string &text);

    /* For a body that leaves the plugin's objects open on purpose. */
    Options &allow_leftovers();

    /* What the calls above have set; for the fixture's own use. */
    struct Values {
        std::map<std::string, std::optional<std::string>> env;
        std::optional<int> device; /* negative for no context */
        int namespaces = 0;
        std::vector<std::string> allowed_logs;
        std::vector<std::string> allowed_misuse;
        bool leftovers = false;
        bool needs_sim = false;
    } values;
};

class Job : public Options
{
public:
    Job();

    /* The options of one rank, whether or not it has been added yet. */
    Options &rank(int id);

    /* Ranks are numbered from 0 in the order in which they are added. */
    Options &add(Body body);
    void add(int count, const Body &body);

    /* A rank that is another program, which must exit with 0. */
    Options &add_command(std::vector<std::string> argv);

    /* The default is 60 seconds. */
    Job &time_limit(double seconds);

    /* Runs the ranks to their end, and reports their failures as the test's.
     * Returns true unless the test failed or was skipped. Call it once. */
    bool run();

    /* Adds the ranks first. */
    bool run(int count, const Body &body);

    /* Runs the ranks and returns their failures instead, for tests of the
     * fixture and for comparisons. A skip is still the test's. */
    std::vector<std::string> run_for_failures();

    /* After the run: all that a rank wrote to stdout and stderr, and what it
     * gave to Rank::publish() (Error if it did not). */
    std::string output(int rank) const;
    uint64_t result(int rank, const std::string &name) const;

    /* After the run: the simulator's hazards, such as memory freed while it
     * was imported, one to a line. They do not fail the test by themselves. */
    std::string hazards() const;

    /* A directory that the ranks share, removed when the test ends. */
    const std::string &dir() const
    {
        return m_dir;
    }

private:
    struct Member {
        Body body;
        std::vector<std::string> command;
    };

    Options::Values options_of(int rank) const;
    void execute();
    void judge(int rank, int wait_status, bool killed) const;
    void judge_misuse() const;
    std::vector<Record> verdict() const;

    std::deque<Member> m_members;
    std::deque<Options> m_options;
    std::string m_dir;
    int m_index;
    double m_time_limit = 60;
};

/* The same number in all of a test's processes: $CIS_TEST_SEED, or 1. */
uint64_t test_seed();

/* The path of ucx_info, for example, in the UCX that the tests run on. */
std::string ucx_program(const std::string &name);

} // namespace cis_test

#endif
