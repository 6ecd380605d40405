/* SPDX-License-Identifier: BSD-3-Clause
 * What the safety tests share: an exporter under remote control, a connection
 * to it, and a census of everything that could leak. For ranks only. */

#ifndef CIS_TEST_SAFETY_SUPPORT_H
#define CIS_TEST_SAFETY_SUPPORT_H

#include "common/fixture.h"

#include <set>
#include <thread>

namespace cis_test::safety
{

/* The kinds that can be shared within a node. */
constexpr Memory SHAREABLE[] = {Memory::PLAIN, Memory::VMM_FD, Memory::POOL_FD};

/* Both ways of submitting a copy, for sim().fail() and sim().calls(). */
constexpr const char *COPY_CALLS = "cuMemcpyAsync,cuMemcpyBatchAsync";

/* Commands a rank that runs serve(). That rank ends with this object. */
class Exporter
{
public:
    Exporter(Rank &rank, int server);
    ~Exporter();
    Exporter(const Exporter &)            = delete;
    Exporter &operator=(const Exporter &) = delete;

    /* The key of a new buffer that holds pattern(seed). VMM has two chunks. */
    Key share(size_t size, uint64_t seed, Memory kind = Memory::PLAIN,
              int device = 0);

    Bytes read(const Key &key);
    void free(const Key &key);

    Rank &rank;
    const int server;
    const UctAddress address;
};

void serve(Rank &rank, int client);

using ClientBody = std::function<void(Exporter &)>;

/* Adds an exporter as rank 0 and the body as rank 1, whose options it returns.
 */
Options &add_client(Job &job, const ClientBody &body);
bool run_client(const ClientBody &body);

/* A domain, an interface, and an endpoint to the address. */
struct Link {
    explicit Link(const UctAddress &remote);

    /* Unpacks the key and reads all of it into a new buffer: it must hold
     * pattern(seed), and have come through the transport. */
    testing::AssertionResult reads(const Key &key, uint64_t seed) const;

    Md md;
    Iface iface;
    Ep ep;
};

/* Posts puts of PIECE bytes to every second piece of the key, so that none can
 * be merged. Each has its own completion. */
class Window
{
public:
    static constexpr size_t PIECE = 512;

    static constexpr size_t span(size_t count)
    {
        return 2 * PIECE * count;
    }

    Window(const Ep &ep, const Buffer &local, const Rkey &rkey, size_t count,
           size_t start = 0);

    /* Those that the post refused count as ended, and as failed. */
    size_t ended() const;
    size_t failed() const;

    /* Progresses until all have ended, and checks that each did so once. */
    void wait(Pollable &worker) const;

    /* Copies the pieces that did not fail from `local` into `remote`. */
    void model(const Bytes &local, Bytes &remote) const;

private:
    std::deque<Completion> m_done;
    size_t m_start;
};

/* Lets held copies go from another thread, a moment from now: long enough for
 * a close that does not wait to return with them still pending. */
class LateRelease
{
public:
    explicit LateRelease(Hold &hold, double seconds = 0.01);
    ~LateRelease();
    LateRelease(const LateRelease &)            = delete;
    LateRelease &operator=(const LateRelease &) = delete;

private:
    std::thread m_thread;
};

uint64_t pending_copies();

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

/* A number from the environment, for the tests that have a longer mode. */
uint64_t number_from_env(const char *name, uint64_t otherwise);

} // namespace cis_test::safety

#endif
