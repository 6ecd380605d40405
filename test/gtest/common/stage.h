/* SPDX-License-Identifier: BSD-3-Clause
 * Tests of several processes, written as one script.
 *
 * Rank 0 runs the script. The other ranks do what it tells them, and otherwise
 * sleep without ever calling progress. fixture.h has an example. */

#ifndef CIS_TEST_STAGE_H
#define CIS_TEST_STAGE_H

#include "job.h"
#include "observe.h"
#include "uct.h"

#include <cstring>
#include <list>

namespace cis_test
{

struct Importer;

/* A registered range, with all that another rank needs to check it. */
struct Offer {
    Key key;
    UctAddress address;
    int rank;
    size_t slot;   /* of its buffer, in that rank */
    uint64_t seed; /* of the buffer's pattern */
    size_t start;  /* of the range, in the buffer */
    uct_mem_h memh;
};

/* A rank's memory domain and interface, with what it exports and imports. */
class Actor
{
public:
    explicit Actor(Rank &rank);
    ~Actor();
    Actor(const Actor &)            = delete;
    Actor &operator=(const Actor &) = delete;

    /* Fills, registers and packs a new buffer. */
    Offer offer(Memory kind = Memory::PLAIN, size_t size = UNIT,
                size_t chunks = 1);
    Offer offer(std::unique_ptr<Buffer> buffer);
    Offer offer_on(int device, Memory kind = Memory::PLAIN, size_t size = UNIT);

    /* Registers and packs the caller's buffer, which holds pattern(seed). */
    Offer share(const Buffer &buffer, uint64_t seed = 0);

    /* For a pair of ranks that run the same body: returns the peer's. */
    Offer trade(const Offer &mine);

    /* Another registration and key, for part of the same buffer. */
    Offer slice(const Offer &whole, size_t start, size_t length);

    /* Gives the buffer a new pattern, and packs the registration again. */
    Offer refill(const Offer &offer);

    Buffer &buffer(const Offer &offer) const;
    void dereg(const Offer &offer);
    void invalidate(const Offer &offer);

    /* Leaves the buffer registered, as UCP does. */
    void free(const Offer &offer) const;

    /* To the offer's owner, made on first use. */
    Ep &ep(const Offer &offer);

    /* Gets the whole range, and checks every byte and the route. The first
     * form unpacks a key for the occasion. */
    testing::AssertionResult reads(const Offer &offer);
    testing::AssertionResult reads(const Offer &offer, const Rkey &rkey);

    /* Unpacks a key that lives until release(). */
    Rkey &keep(const Offer &offer);
    void release();

    /* Closes everything but the buffers. */
    void close();

    Rank &rank;
    Md md;
    Iface iface;

private:
    uint64_t new_seed();

    std::list<Context> m_contexts;
    std::vector<std::unique_ptr<Buffer>> m_buffers;
    std::list<uct_mem_h> m_registrations;
    std::map<int, Ep> m_eps;
    std::list<Rkey> m_kept;
    uint64_t m_seeds = 0;
};

/* Unpacking must answer "unreachable", and count this reason once. */
testing::AssertionResult falls_back(const Key &key, const std::string &reason);

/* Waits, without progress, for all of so many mappings to be revoked. */
void expect_revoked(const char *since, double start, uint64_t mappings = 1);

/* How many exports, and so mappings, a buffer of so many chunks makes. */
uint64_t exports_in(Memory kind, size_t chunks);

/* A follower, as the script sees it. */
class Remote
{
public:
    Remote(Rank &rank, int id) : rank(rank), id(id)
    {
    }

    /* Has the follower run action(its Actor), and returns the result. The
     * action travels as bytes: it may capture plain values, by copy only. */
    template <typename F> auto call(const F &action) const
    {
        using Result = decltype(action(std::declval<Actor &>()));

        start(action);
        if constexpr (std::is_void_v<Result>) {
            finish();
        } else if constexpr (std::is_same_v<Result, Bytes>) {
            return rank.recv_bytes(id);
        } else {
            return rank.recv<Result>(id);
        }
    }

    /* The same in steps, for an action with no result. */
    template <typename F> void start(const F &action) const
    {
        static_assert(std::is_trivially_copyable_v<F>, "capture plain values");
        order(perform<F>, &action, sizeof(action));
    }
    bool finished() const;
    void finish() const;

    /* Shorthands. */
    Offer offer(Memory kind = Memory::PLAIN, size_t size = UNIT,
                size_t chunks = 1) const;
    Offer offer_on(int device, Memory kind = Memory::PLAIN,
                   size_t size = UNIT) const;
    Bytes contents(const Offer &offer) const; /* of its whole buffer */
    void invalidate(const Offer &offer) const;
    void free(const Offer &offer) const;
    void read(const Offer &offer) const;
    void keep(const Offer &offer) const;
    uint64_t counter(const char *name) const;
    void expect_no_imports() const;

    /* What a follower runs. */
    static void serve(Actor &actor);

    Rank &rank; /* the script's */
    const int id;

private:
    using Performer = void (*)(Actor &, const void *);

    template <typename F> static void perform(Actor &actor, const void *bytes)
    {
        const F &action = *static_cast<const F *>(bytes);
        using Result    = decltype(action(actor));

        if constexpr (std::is_void_v<Result>) {
            action(actor);
            actor.rank.notify(0);
        } else if constexpr (std::is_same_v<Result, Bytes>) {
            actor.rank.send_bytes(0, action(actor));
        } else {
            actor.rank.send(0, action(actor));
        }
    }

    void order(Performer performer, const void *action, size_t size) const;
};

/* A job whose waits on peers are too long for a busy machine to reach. A test
 * of such a limit sets it again. */
class Stage : public Job
{
public:
    /* With what this kind of memory needs. */
    explicit Stage(Memory kind = Memory::PLAIN);

    /* Gives all ranks the limits that users have. */
    Stage &with_default_waits();

    /* Keeps the timer from starting gathered copies, and a slow machine from
     * looking like a pause, for a test of what a batch holds. */
    Stage &without_timer();

    /* Each runs the job, with a follower for each Remote that the script takes.
     * Give one of them options beforehand with rank(). */
    bool play(const std::function<void(Actor &)> &script, int followers = 0);
    bool play(const std::function<void(Actor &, const Remote &)> &script);
    bool play(const std::function<void(Actor &, const Remote &, const Remote &)>
                  &script);

    /* For a script that opens its own domains: Actor me(exporter.rank). */
    bool play(const std::function<void(const Remote &)> &script);

    /* For one buffer of the stage's kind, which is verified afterwards. */
    bool play(size_t size, const std::function<void(Importer &)> &script,
              size_t chunks = 1);

    /* If set, runs in every rank before it uses UCX. */
    std::function<void()> prelude;

private:
    bool direct(int followers, const Body &script);

    Memory m_kind;
};

/* Declares a suite with a kind of memory as its parameter. */
#define FOR_KINDS(suite, ...)                                                  \
    class suite : public testing::TestWithParam<Memory>                        \
    {                                                                          \
    };                                                                         \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(__VA_ARGS__),            \
                             testing::PrintToStringParamName())

#define FOR_NODE_KINDS(suite)                                                  \
    FOR_KINDS(suite, Memory::PLAIN, Memory::VMM_FD, Memory::POOL_FD)

#define FOR_SHAREABLE_KINDS(suite)                                             \
    FOR_KINDS(suite, Memory::PLAIN, Memory::VMM_FD, Memory::VMM_FABRIC,        \
              Memory::POOL_FD, Memory::POOL_FABRIC)

/* Prints a figure that is for people to read, not for a test to judge. */
void note(const std::string &what, double value, const char *unit);

} // namespace cis_test

#endif
