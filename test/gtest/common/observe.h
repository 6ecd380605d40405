/* SPDX-License-Identifier: BSD-3-Clause
 * What a rank can see of itself: the plugin's counters, the route that bytes
 * took, UCX's log, and the resources of its process. */

#ifndef CIS_TEST_OBSERVE_H
#define CIS_TEST_OBSERVE_H

#include "rank.h"

#include <map>
#include <set>
#include <ucs/config/types.h>
#include <unistd.h>

namespace cis_test
{

/* One of the plugin's counters in UCX's VFS, such as "opens", "mapped_bytes" or
 * "fallback_no_context". All are 0 before the first memory domain opens; after
 * that, an unknown name throws Error. On stock UCX this throws Skip. */
uint64_t counter(const std::string &name);

/* Waits for one of them to have a value. */
testing::AssertionResult reaches(const std::string &name, uint64_t value);

/* Those that must return to zero. */
constexpr const char *GAUGES[] = {"mappings",      "mapped_bytes", "exports",
                                  "registrations", "keys",         "peers"};

/* The process holds nothing of any peer, by the plugin's count and, where
 * there is one, the simulator's. */
testing::AssertionResult imports_nothing();

/* How this process's bytes have travelled since the Route was made. Most
 * mistakes end in a correct transfer by another route, so every transfer test
 * needs one. It consults the plugin's counters and the simulator's; on stock
 * UCX only the simulator's. Do not sim().reset() during its life. */
class Route
{
public:
    Route();

    /* This process moved exactly `bytes` through the transport, with no
     * fallback, no failure and no staging copy. Ask after completion. */
    testing::AssertionResult carried(uint64_t bytes) const;

    /* Collective: the same for the sum over all ranks. Under UCP either side of
     * a transfer may be the one that copies. */
    testing::AssertionResult carried_overall(Rank &rank, uint64_t bytes,
                                             Pollable *worker) const;

    /* This process moved nothing through the transport. */
    testing::AssertionResult bypassed() const;

private:
    struct Totals {
        uint64_t transport = 0; /* bytes, says the plugin */
        uint64_t imported  = 0; /* bytes, says the simulator */
        uint64_t copied    = 0; /* by the driver, staging included */
        uint64_t fallbacks = 0;
        uint64_t failures  = 0;
    };

    static Totals totals();
    static testing::AssertionResult judge(const Totals &moved, uint64_t bytes);
    Totals moved() const;

    Totals m_start;
};

/* While it lives, UCX's log lines from all threads come here instead of being
 * printed. Warnings and errors that the test has not taken by the end of that
 * life fail it. For lower levels, set UCX_LOG_LEVEL. One at a time. */
class LogCapture
{
public:
    struct Line {
        ucs_log_level_t level;
        std::string text;
    };

    LogCapture();
    ~LogCapture();
    LogCapture(const LogCapture &)            = delete;
    LogCapture &operator=(const LogCapture &) = delete;

    /* Removes and returns the lines that contain the text:
     * EXPECT_EQ(1U, log.take("left behind").size()). */
    std::vector<Line> take(const std::string &text = "");

    /* The fixture calls this before a rank has threads. */
    static void install();

    /* For the log handler. */
    std::vector<Line> lines;
};

/* The process's resources now. The fixture holds no descriptor or thread. */
size_t open_descriptors();
size_t open_sockets();
size_t running_threads();
size_t memory_mappings();
size_t heap_in_use(); /* bytes, also under a sanitizer */

/* The lines with this text from the status of each of the plugin's threads. */
std::vector<std::string> thread_status(const std::string &text,
                                       pid_t pid = getpid());

/* Whether the plugin has threads, and all of them sleep through 100 ms. */
bool threads_sleep();

/* What this process held when the object was made: descriptors, threads, the
 * module's heap blocks and gauges, and the simulated driver's objects. */
class Footprint
{
public:
    /* HOST leaves the driver's objects out, for when a context ends. */
    enum Scope {
        ALL,
        HOST
    };

    explicit Footprint(Scope scope = ALL);

    /* Whether it holds exactly that again. A failure lists the differences. */
    testing::AssertionResult
    restored(const std::set<std::string> &ignored = {}) const;

    /* Whether it comes to hold no more than that. For a footprint taken while
     * our threads may still have had a peer's message in hand. So many more
     * batches may have been in flight at once since. */
    testing::AssertionResult not_exceeded(int64_t batches = 0) const;

    int64_t count(const std::string &name) const
    {
        return m_counts.at(name);
    }

    /* "name=value ..." */
    std::string text() const;

private:
    Scope m_scope;
    std::map<std::string, int64_t> m_counts;
};

} // namespace cis_test

#endif
