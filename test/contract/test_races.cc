/* SPDX-License-Identifier: BSD-3-Clause
 * A close on one thread, while another resets the context or exits. The
 * module's own thread closes mappings, and cannot see either coming. */

#include "gpu.h"

#include <map>
#include <unistd.h>

using namespace contract;
using namespace std::chrono;

static constexpr int BRIEF_SECONDS = 8;

namespace
{

/* A round makes a context, which takes a GPU up to a second. So the parameter
 * limits the seconds, and the rounds are counted. */
class UnknownRace : public testing::TestWithParam<int>
{
protected:
    static constexpr int MOST_ROUNDS = 300;

    void SetUp() override
    {
        if (is_simulated() && (GetParam() > BRIEF_SECONDS)) {
            GTEST_SKIP()
                << "the simulator needs no more time than the brief test has";
        }
    }

    /* Runs rounds, and names how often each result came. */
    static std::string tally(const std::function<std::string(int)> &round)
    {
        const auto end = steady_clock::now() + seconds(GetParam());
        std::map<std::string, int> counts;
        std::string result;

        for (int i = 0; (i < MOST_ROUNDS) && (steady_clock::now() < end); i++) {
            counts[round(i)]++;
        }

        for (const auto &[name, count] : counts) {
            result += (result.empty() ? "" : ", ") + std::to_string(count) +
                      " x " + name;
        }

        return result;
    }

    /* A close is said to take about half a millisecond. */
    static void stagger(int round)
    {
        std::this_thread::sleep_for(microseconds(round * 37 % 1000));
    }
};

} // namespace

static void limit_round()
{
    alarm(20);
}

TEST_P(UnknownRace, CloseAndReset)
{
    run({serve_allocation, [](const Peer &peer) {
             const auto handle = peer.receive<CUipcMemHandle>();
             const auto round  = [&](int number) {
                 CUcontext ctx   = use_device();
                 CUresult closed = CUDA_SUCCESS;
                 CUdeviceptr mapped;

                 limit_round();
                 const CUresult opened = try_open(handle, &mapped);
                 std::thread closer([&] {
                     cuCtxSetCurrent(ctx);
                     stagger(number + (number / 2));
                     closed = opened ? opened : cuIpcCloseMemHandle(mapped);
                 });
                 stagger(number);
                 CU(cuDevicePrimaryCtxReset(0));
                 closer.join();
                 return (opened ? "open " : "close ") + text(closed);
             };
             const std::string end = in_child([&] {
                 allow_misuse();
                 observe_detail("closes that race with a reset", tally(round));
             });

             observe_detail("a process whose close races with a reset",
                            end.empty() ? "survives" : end);
         }});
}

TEST_P(UnknownRace, CloseAndExit)
{
    run({serve_allocation, [](const Peer &peer) {
             const auto handle = peer.receive<CUipcMemHandle>();
             const auto round  = [&](int number) {
                 const std::string end = in_child([&] {
                     CUcontext ctx = use_device();

                     limit_round();
                     std::thread([ctx, handle,
                                  mapped = ipc_open(handle)]() mutable {
                         cuCtxSetCurrent(ctx);
                         while (!cuIpcCloseMemHandle(mapped) &&
                                !try_open(handle, &mapped)) {
                             std::this_thread::yield();
                         }
                     }).detach();
                     stagger(number);
                     pass_and_exit();
                 });

                 return end.empty() ? "survives" : end;
             };

             observe_detail("exits that race with a close", tally(round));
         }});
}

INSTANTIATE_TEST_SUITE_P(Brief, UnknownRace, testing::Values(BRIEF_SECONDS));
INSTANTIATE_TEST_SUITE_P(Long, UnknownRace, testing::Values(90));
