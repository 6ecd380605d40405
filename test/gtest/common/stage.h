/* SPDX-License-Identifier: BSD-3-Clause
 * Tests of several processes, written as one script.
 *
 * Rank 0 runs the script. The other ranks do what it tells them, and otherwise
 * sleep without ever calling progress:
 *
 *     Stage stage;
 *     stage.lead([](Actor &me) {
 *         const Remote exporter(me, 1);
 *         const Offer offer = exporter.offer();
 *         EXPECT_TRUE(me.reads(offer));
 *         exporter.free(offer);
 *         EXPECT_EQ(0U, counter("mappings"));
 *     });
 *     stage.follower();
 *     stage.run(); */

#ifndef CIS_TEST_STAGE_H
#define CIS_TEST_STAGE_H

#include "common/fixture.h"

#include <cstring>
#include <list>

namespace cis_test
{

/* The driver's allocation granularity. */
constexpr size_t UNIT = 2 * MiB;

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
    const Ep &ep(const Offer &offer);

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

    std::vector<std::unique_ptr<Buffer>> m_buffers;
    std::list<uct_mem_h> m_registrations;
    std::map<int, Ep> m_eps;
    std::list<Rkey> m_kept;
    uint64_t m_seeds = 0;
};

/* Unpacking must answer "unreachable", and count this reason once. */
testing::AssertionResult falls_back(const Key &key, const std::string &reason);

/* Waits for one of this process's counters to have a value. */
testing::AssertionResult reaches(const std::string &name, uint64_t value);

/* The process holds nothing of any peer, by the plugin's count and, where
 * there is one, the simulator's. */
testing::AssertionResult imports_nothing();

/* A follower, as the script sees it. */
class Remote
{
public:
    Remote(Actor &lead, int id) : id(id), m_rank(lead.rank)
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
        } else {
            return m_rank.recv<Result>(id);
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
    void free(const Offer &offer) const;
    void read(const Offer &offer) const;
    void keep(const Offer &offer) const;
    uint64_t counter(const char *name) const;
    void expect_no_imports() const;

    /* What a follower runs. */
    static void serve(Actor &actor);

    const int id;

private:
    using Performer = void (*)(Actor &, const void *);

    template <typename F> static void perform(Actor &actor, const void *bytes)
    {
        const F &action = *static_cast<const F *>(bytes);

        if constexpr (std::is_void_v<decltype(action(actor))>) {
            action(actor);
            actor.rank.notify(0);
        } else {
            actor.rank.send(0, action(actor));
        }
    }

    void order(Performer performer, const void *action, size_t size) const;

    Rank &m_rank;
};

/* A job whose waits on peers are too long for a busy machine to reach. A test
 * of such a limit sets it again. */
class Stage : public Job
{
public:
    using Prelude = std::function<void()>;

    /* With what this kind of memory needs. */
    explicit Stage(Memory kind = Memory::PLAIN);

    /* Adds rank 0, then the others. A prelude runs before the rank uses UCX. */
    Options &lead(const std::function<void(Actor &)> &script,
                  const Prelude &prelude = {});
    Options &follower(const Prelude &prelude = {});

    /* A lead and one follower, with no options of their own; runs them. */
    bool play(const std::function<void(Actor &, const Remote &)> &script);
};

/* For suites with a kind of memory as their parameter. */
using KindTest = testing::TestWithParam<Memory>;

#define FOR_KINDS(suite, ...)                                                  \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(__VA_ARGS__),            \
                             testing::PrintToStringParamName())

#define FOR_SHAREABLE_KINDS(suite)                                             \
    FOR_KINDS(suite, Memory::PLAIN, Memory::VMM_FD, Memory::VMM_FABRIC,        \
              Memory::POOL_FD, Memory::POOL_FABRIC)

/* Prints a figure that is for people to read, not for a test to judge. */
void note(const std::string &what, double value, const char *unit);

} // namespace cis_test

#endif
