/* SPDX-License-Identifier: BSD-3-Clause
 * Writes observations for people and for programs. */

#include "observe.h"

extern "C" {
#include "tools/measure/gpu.h"
}

#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <iomanip>
#include <sstream>

namespace contract
{

static char card[128] = "none";
static int cards;

/* Opened at the start, since a body may give up the right to. */
static std::ofstream file(getenv("CIS_OBSERVATIONS") ?: "", std::ios::app);

void remember_card(int count)
{
    cards = count;
    cuDeviceGetName(card, sizeof(card), 0);
}

static std::string field(const char *name, const std::string &value)
{
    std::ostringstream text;

    text << std::quoted(name) << ": " << std::quoted(value);
    return text.str();
}

static void record(const std::string &question, const std::string &for_people,
                   const std::string &fields)
{
    const auto *test = testing::UnitTest::GetInstance()->current_test_info();
    const char *path = getenv("CIS_OBSERVATIONS");
    char release[CIS_GPU_RELEASE_MAX];
    std::ostringstream line;
    int version = 0;

    printf("[ OBSERVED ] %s: %s\n", question.c_str(), for_people.c_str());
    fflush(stdout);
    if (path == nullptr) {
        return;
    }

    cis_gpu_load();
    cis_gpu_release(release);
    cuDriverGetVersion(&version);
    if ((cards == 0) && (cuDeviceGetCount(&cards) == CUDA_SUCCESS)) {
        remember_card(cards);
    }

    line << '{' << field("question", question) << ", " << fields << ", "
         << field("test", std::string(program_invocation_short_name) + ":" +
                              test->test_suite_name() + "." + test->name())
         << ", " << field("card", card) << ", \"cards\": " << cards << ", "
         << field("driver", release) << ", \"cuda\": " << version << "}\n";

    /* One write, since the other process of the test may be writing too. */
    EXPECT_TRUE(file << line.str() << std::flush) << "cannot write to " << path;
}

void observe(const std::string &question, const std::string &answer)
{
    record(question, answer, field("answer", answer));
}

void observe_detail(const std::string &question, const std::string &detail)
{
    record(question, detail, field("detail", detail));
}

void observe_cost(const std::string &what, std::vector<double> microseconds)
{
    const size_t count = microseconds.size();

    std::sort(microseconds.begin(), microseconds.end());
    const std::string median = std::to_string(microseconds.at(count / 2));
    const std::string tail = std::to_string(microseconds.at(count * 99 / 100));

    record(what, median + " us, tail " + tail + " us",
           "\"median_us\": " + median + ", \"p99_us\": " + tail +
               ", \"samples\": " + std::to_string(count));
}

} // namespace contract
