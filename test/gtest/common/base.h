/* SPDX-License-Identifier: BSD-3-Clause
 * What every part of the fixture uses: errors, waiting, and the choice of the
 * transport under test. Everything here may be called from any thread. */

#ifndef CIS_TEST_BASE_H
#define CIS_TEST_BASE_H

#include <gtest/gtest.h>
#include <ucs/type/status.h>

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

/* Lets EXPECT_EQ(UCS_OK, status) print names. */
void PrintTo(ucs_status_t status, std::ostream *os);

namespace cis_test
{

constexpr size_t KiB = 1024;
constexpr size_t MiB = 1024 * KiB;

/* Helpers throw this when a step that the test takes for granted fails. It
 * ends the rank's body and fails the test. A thread that the test starts must
 * catch it: see in_threads(). */
struct Error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/* Thrown in a rank, at any depth, this skips the whole test with a reason. */
struct Skip : std::runtime_error {
    using std::runtime_error::runtime_error;
};

void check_ucs(ucs_status_t status, const char *call, const char *file,
               int line);

/* Throws Error unless the call returns UCS_OK. */
#define CHECK_UCS(call) ::cis_test::check_ucs(call, #call, __FILE__, __LINE__)

/* A worker that has to be progressed while its owner waits. */
class Pollable
{
public:
    virtual ~Pollable() = default;
    /* Returns non-zero if anything happened. */
    virtual unsigned progress() = 0;

    /* Lets everything that was posted reach the driver. */
    void progress_a_while();
};

using Condition = std::function<bool()>;

/* Only a broken test waits this long. All limits are in seconds, and are
 * multiplied by $CIS_TEST_TIME_SCALE, for slow tools such as valgrind. */
constexpr double WAIT_LIMIT = 30;

double scaled(double seconds);

bool has_sanitizer();

/* Seconds on a monotonic clock that all ranks share. */
double now();

/* Polls the condition, progressing the worker if there is one, and sleeping
 * when nothing happens. Returns false if the time ran out. */
bool eventually(const Condition &condition, Pollable *worker = nullptr,
                double seconds = WAIT_LIMIT);

/* The same, but throws Error, naming `what`, if the time ran out. */
void wait_until(const std::string &what, const Condition &condition,
                Pollable *worker = nullptr, double seconds = WAIT_LIMIT);

/* Runs body(0) .. body(count - 1) in new threads, which have no CUDA context,
 * and joins them. An exception in one of them fails the test. */
void in_threads(int count, const std::function<void(int)> &body);

/* Runs the action in a forked child, which must exit without having failed. */
void in_a_child(const std::function<void()> &action);

/* A number from the environment, for the tests that have a longer mode. */
uint64_t number_from_env(const char *name, uint64_t otherwise);

/* CIS_TEST_TRANSPORT=cuda_ipc runs the tests on UCX's own transport. */
bool is_stock();
const char *transport_name(); /* cuda_safe or cuda_ipc */
const char *component_name(); /* cuda_ipc_safe or cuda_ipc */

/* For the top of a test that looks at what only the plugin has. */
#define SKIP_ON_STOCK()                                                        \
    if (::cis_test::is_stock())                                                \
    GTEST_SKIP() << "not a black-box test"

bool contains(const std::string &text, const std::string &part);
std::vector<std::string> split(const std::string &text, char separator = '\n');
std::vector<std::string> lines_with(const std::string &text,
                                    const std::string &part);

/* Returns "" for a file that cannot be read. */
std::string read_file(const std::string &path);

} // namespace cis_test

#endif
