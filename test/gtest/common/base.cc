/* SPDX-License-Identifier: BSD-3-Clause
 * Errors, waiting and small string helpers. */

#include "base.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <dlfcn.h>
#include <fstream>
#include <sstream>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

void PrintTo(ucs_status_t status, std::ostream *os)
{
    *os << ucs_status_string(status);
}

namespace cis_test
{

void check_ucs(ucs_status_t status, const char *call, const char *file,
               int line)
{
    if (status != UCS_OK) {
        throw Error(std::string(file) + ":" + std::to_string(line) + ": " +
                    call + ": " + ucs_status_string(status));
    }
}

void Pollable::progress_a_while()
{
    for (int i = 0; i < 100; ++i) {
        progress();
    }
}

double scaled(double seconds)
{
    static const char *const scale = getenv("CIS_TEST_TIME_SCALE");

    return (scale == nullptr) ? seconds : seconds * strtod(scale, nullptr);
}

double now()
{
    timespec time = {};

    clock_gettime(CLOCK_MONOTONIC, &time);
    return double(time.tv_sec) + (double(time.tv_nsec) * 1e-9);
}

bool has_sanitizer()
{
    return dlsym(RTLD_DEFAULT, "__sanitizer_get_heap_size") != nullptr;
}

bool eventually(const Condition &condition, Pollable *worker, double seconds)
{
    constexpr double spin_time = 30e-6;
    constexpr double max_sleep = 2e-3;
    double last_activity       = now();
    const double deadline      = last_activity + scaled(seconds);

    while (!condition()) {
        const double time = now();

        if (time > deadline) {
            return condition();
        }

        /* There are often more ranks than cores. Sleep rather than yield: the
         * scheduler favours a thread that wakes up. */
        if ((worker != nullptr) && (worker->progress() != 0)) {
            last_activity = time;
        } else if (time - last_activity > spin_time) {
            usleep(useconds_t(1e6 *
                              std::min((time - last_activity) / 8, max_sleep)));
        }
    }

    return true;
}

void wait_until(const std::string &what, const Condition &condition,
                Pollable *worker, double seconds)
{
    if (!eventually(condition, worker, seconds)) {
        throw Error("timed out waiting for " + what);
    }
}

void in_threads(int count, const std::function<void(int)> &body)
{
    std::vector<std::thread> threads;

    threads.reserve(count);
    for (int i = 0; i < count; ++i) {
        threads.emplace_back([&body, i] {
            try {
                body(i);
            } catch (const std::exception &error) {
                ADD_FAILURE() << "thread " << i << ": " << error.what();
            }
        });
    }

    for (std::thread &thread : threads) {
        thread.join();
    }
}

void in_a_child(const std::function<void()> &action)
{
    int status      = -1;
    const pid_t pid = fork();

    ASSERT_GE(pid, 0);
    if (pid == 0) {
        alarm(unsigned(scaled(WAIT_LIMIT)));
        action();
        _exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
    }

    ASSERT_EQ(pid, waitpid(pid, &status, 0));
    EXPECT_EQ(0, status);
}

uint64_t number_from_env(const char *name, uint64_t otherwise)
{
    const char *value = getenv(name);

    return (value == nullptr) ? otherwise : strtoull(value, nullptr, 0);
}

bool is_stock()
{
    static const char *const name = getenv("CIS_TEST_TRANSPORT");

    return (name != nullptr) && (strcmp(name, "cuda_ipc") == 0);
}

const char *transport_name()
{
    return is_stock() ? "cuda_ipc" : "cuda_safe";
}

const char *component_name()
{
    return is_stock() ? "cuda_ipc" : "cuda_ipc_safe";
}

bool contains(const std::string &text, const std::string &part)
{
    return text.find(part) != std::string::npos;
}

std::vector<std::string> split(const std::string &text, char separator)
{
    std::vector<std::string> parts;
    std::istringstream stream(text);

    for (std::string part; std::getline(stream, part, separator);) {
        parts.push_back(part);
    }

    return parts;
}

std::vector<std::string> lines_with(const std::string &text,
                                    const std::string &part)
{
    std::vector<std::string> lines;

    for (const std::string &line : split(text)) {
        if (contains(line, part)) {
            lines.push_back(line);
        }
    }

    return lines;
}

std::string read_file(const std::string &path)
{
    const std::ifstream file(path);
    std::ostringstream text;

    text << file.rdbuf();
    return text.str();
}

} // namespace cis_test
