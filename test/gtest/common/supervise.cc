/* SPDX-License-Identifier: BSD-3-Clause
 * Watches a job's processes from the test process. */

#include "board.h"
#include "process.h"

#include <csignal>
#include <sys/wait.h>

namespace cis_test
{
namespace
{

bool is_running(const Slot &slot)
{
    return (slot.pid != 0) && !slot.reaped;
}

void serve(Slot &slot, int &wait_status)
{
    const int number = slot.signal;
    int status       = 0;

    if (number != 0) {
        slot.killed  = slot.killed || (number == SIGKILL);
        slot.stopped = slot.stopped && (number != SIGCONT);
        if (is_running(slot)) {
            kill(slot.pid, number);
        }
        slot.signal = 0;
    }

    if (!is_running(slot) ||
        (waitpid(slot.pid, &status, WNOHANG | WUNTRACED) <= 0)) {
        return;
    }

    if (WIFSTOPPED(status)) {
        slot.stopped = true;
    } else {
        wait_status   = status;
        slot.finished = true;
        slot.reaped   = true;
    }
}

} // namespace

bool supervise(const Board &board, double seconds, std::vector<int> &statuses)
{
    const auto all_ended = [&] {
        bool ended = true;

        for (int rank = 0; rank < board.size(); ++rank) {
            serve(board.slot(rank), statuses[rank]);
            ended = ended && !is_running(board.slot(rank));
        }
        return ended;
    };

    statuses.assign(board.size(), 0);
    if (eventually(all_ended, nullptr, seconds)) {
        return true;
    }

    /* UCX answers the first signal with a backtrace: where the rank hung. */
    for (const int number : {SIGILL, SIGKILL}) {
        for (int rank = 0; rank < board.size(); ++rank) {
            if (is_running(board.slot(rank))) {
                kill(board.slot(rank).pid, number);
            }
        }
        eventually(all_ended, nullptr, (number == SIGKILL) ? WAIT_LIMIT : 2);
    }

    return false;
}

} // namespace cis_test
