/* SPDX-License-Identifier: BSD-3-Clause
 * Internal: starting a rank's process, and being one. */

#ifndef CIS_TEST_PROCESS_H
#define CIS_TEST_PROCESS_H

#include "job.h"

namespace cis_test
{

/* Which rank this process is. The test process has job and rank -1. */
struct Identity {
    int job  = -1;
    int rank = -1;
    std::string test_dir;

    static const Identity &self();

    /* What makes a new process take this identity. */
    void export_to(Options::Values &options) const;
};

/* The command that runs the current test, and nothing else, again. */
std::vector<std::string> rank_command();

/* Starts the command with its output going to a file. It dies with the caller.
 * Throws Skip if it may not have the namespaces. */
pid_t spawn(const std::vector<std::string> &argv,
            const Options::Values &options, const std::string &output);

/* Serves the ranks' requests for signals until all have ended, or ends them at
 * the time limit and returns false. Fills in their wait statuses. */
bool supervise(const Board &board, double seconds, std::vector<int> &statuses);

/* Runs the body in this process, records what happens, and exits. */
[[noreturn]] void run_rank(const std::string &dir, int size,
                           const Options::Values &options, const Body &body);

/* Forgets the jobs of the test that has just ended, and removes their files. */
void end_test();

} // namespace cis_test

#endif
