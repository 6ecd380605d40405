/* SPDX-License-Identifier: BSD-3-Clause
 * Several processes allocate, register, unpack, copy, remap, free, reset, close
 * and die in a seeded random order, and a plain model says what every byte must
 * be.
 *
 * CIS_MODEL_STEPS makes it longer, and CIS_TEST_SEED picks another order. */

#include "common/places.h"
#include "model_agent.h"

#include <algorithm>
#include <random>
#include <sched.h>

using namespace cis_test;

namespace
{

constexpr int ACTIVE = 3;

/* Steps between two of those that stop a process or an unmap. */
constexpr uint64_t STALL_PERIOD = 400;

/* Where the agents run. */
enum class Place {
    ONE_NODE,
    CONTAINERS, /* Each has its own PIDs, and the number of pid_of(). */
    NODES       /* Each has its own, in one fabric. There is no channel. */
};

/* The first two are alike, and so are two of those that follow. */
int pid_of(int agent)
{
    return 1 + ((agent - 1) / 2);
}

/* What a key is good for, from best to worst. */
enum Standing {
    GOOD,     /* It must work. */
    DOUBTFUL, /* The right bytes, or an error. */
    REVOKED,  /* An error, with nothing touched. */
    LOST /* Its memory went without notice, so what it reads means nothing. */
};

struct ModelBuffer {
    int owner;
    Memory kind;
    Bytes bytes;
};

struct ModelKey {
    int owner;
    uint64_t buffer;
    size_t offset;
    UctAddress address;
    Key key;
    Standing standing;
    bool registered;
    Memory kind;
};

struct ModelRkey {
    int owner;
    uint64_t key;
    Standing standing;
};

/* Copies in one direction, to ranges that do not overlap. */
struct Burst {
    int owner;
    Order order;
    uint64_t key;
    Standing standing;
    bool interrupted;
    Bytes source;
};

class Director
{
public:
    Director(Rank &rank, uint64_t seed, bool impatient, Place place)
        : m_rank(rank), m_random(seed), m_impatient(impatient), m_place(place)
    {
    }

    void run(uint64_t steps);

private:
    size_t below(size_t limit)
    {
        return m_random() % limit;
    }

    /* A random entry that satisfies `fits`, or 0. */
    template <typename Map, typename Fits> uint64_t pick(Map &map, Fits fits)
    {
        std::vector<uint64_t> ids;

        for (const auto &[id, entry] : map) {
            if (fits(entry)) {
                ids.push_back(id);
            }
        }

        return ids.empty() ? 0 : ids[below(ids.size())];
    }

    template <typename Map> uint64_t pick_of(Map &map, int agent)
    {
        return pick(map, [&](const auto &one) { return one.owner == agent; });
    }

    template <typename Map> size_t count_of(const Map &map, int agent) const
    {
        return std::count_if(map.begin(), map.end(), [&](const auto &one) {
            return one.second.owner == agent;
        });
    }

    Answer ask(int agent, const Order &order);
    Bytes read(uint64_t buffer);
    bool can_reach(int agent, const ModelKey &key) const;
    void demote(Standing standing,
                const std::function<bool(const ModelKey &)> &affected);
    void lose_buffers(int agent, bool only_plain);
    void deregister_freed(int agent);
    void allocate_or_free(int agent);
    void replace_chunk(int agent);
    void register_or_deregister(int agent);
    void unpack_or_release(int agent);
    uint64_t allocate(int agent, Memory kind);
    uint64_t share(uint64_t buffer, size_t offset, size_t length);
    uint64_t unpack(int agent, uint64_t key);
    void remap(Order::Verb verb, uint64_t buffer, size_t chunk);
    void start_copies(int agent, uint64_t chosen = 0);
    void stop(int agent);
    void copy_behind_a_backlog(int owner, int importer);
    void copy_after_a_slow_unmap(int owner, int importer);
    void copy_after_growth(int owner, int importer);
    void invalidate_under_unstarted_copies();
    void expect_no_imports(int agent);
    void settle(const Burst &burst);
    void close(int agent);
    void reset(int agent);
    void kill(int &agent);
    void step(bool may_kill);

    Rank &m_rank;
    std::mt19937_64 m_random;
    const bool m_impatient; /* The agents have the default limits. */
    const Place m_place;
    std::vector<int> m_agents = {1, 2, 3};
    int m_next_agent          = ACTIVE + 1;
    uint64_t m_next_stall     = STALL_PERIOD / 2;
    uint64_t m_next_id        = 1;
    std::map<uint64_t, ModelBuffer> m_buffers;
    std::map<uint64_t, ModelKey> m_keys;
    std::map<uint64_t, ModelRkey> m_rkeys;
    std::optional<Burst> m_burst;
    std::map<std::string, uint64_t> m_seen;
};

Answer Director::ask(int agent, const Order &order)
{
    m_rank.send(agent, order);
    return m_rank.recv<Answer>(agent);
}

Bytes Director::read(uint64_t buffer)
{
    return {ask(m_buffers.at(buffer).owner, {Order::READ, buffer}).bytes, AREA};
}

bool Director::can_reach(int agent, const ModelKey &key) const
{
    return (key.kind != Memory::PLAIN) || (m_place == Place::ONE_NODE) ||
           ((m_place == Place::CONTAINERS) &&
            (pid_of(agent) != pid_of(key.owner)));
}

/* A key that is lost stays so: nothing tells when its importer has noticed. */
void Director::demote(Standing standing,
                      const std::function<bool(const ModelKey &)> &affected)
{
    if ((m_place == Place::NODES) && (standing == REVOKED)) {
        standing = LOST;
    }

    for (auto &[id, key] : m_keys) {
        if (affected(key) && (key.standing < REVOKED)) {
            key.standing = std::max(key.standing, standing);
            if (m_burst && (m_burst->key == id)) {
                m_burst->interrupted = true;
                if (standing == LOST) {
                    m_burst->standing = LOST;
                }
            }
        }
    }
}

void Director::lose_buffers(int agent, bool only_plain)
{
    for (auto one = m_buffers.begin(); one != m_buffers.end();) {
        if ((one->second.owner == agent) &&
            (!only_plain || (one->second.kind == Memory::PLAIN))) {
            demote(LOST, [&](auto &key) { return key.buffer == one->first; });
            one = m_buffers.erase(one);
        } else {
            ++one;
        }
    }

    if (m_burst && (m_burst->owner == agent)) {
        m_burst->interrupted = true;
    }
}

/* Or their keys would rightly follow a new segment at the same addresses. */
void Director::deregister_freed(int agent)
{
    for (auto &[id, key] : m_keys) {
        if ((key.owner == agent) && key.registered &&
            (m_buffers.count(key.buffer) == 0)) {
            ask(agent, {Order::DEREGISTER, id});
            key.registered = false;
        }
    }
}

uint64_t Director::allocate(int agent, Memory kind)
{
    const uint64_t id = m_next_id++;

    if (is_vmm(kind)) {
        deregister_freed(agent);
    }
    ask(agent, {Order::ALLOCATE, id, 0, kind});
    m_buffers[id] = {agent, kind, pattern(id, AREA)};
    return id;
}

uint64_t Director::share(uint64_t buffer, size_t offset, size_t length)
{
    const int owner = m_buffers.at(buffer).owner;
    Order order     = {Order::REGISTER, m_next_id++, buffer};

    order.range         = {offset, 0, length};
    const Answer answer = ask(owner, order);

    m_keys[order.id] = {owner,      buffer, offset, answer.address,
                        answer.key, GOOD,   true,   m_buffers.at(buffer).kind};
    return order.id;
}

uint64_t Director::unpack(int agent, uint64_t key)
{
    Order order = {Order::UNPACK, m_next_id++};

    /* As in UCP, which unpacks a key for an endpoint. */
    if (m_place == Place::NODES) {
        Order connect = {Order::CONNECT};

        connect.address = m_keys.at(key).address;
        ask(agent, connect);
    }

    order.key                 = m_keys.at(key).key;
    const ucs_status_t status = ask(agent, order).status[0];

    if (!can_reach(agent, m_keys.at(key))) {
        EXPECT_EQ(UCS_ERR_UNREACHABLE, status);
        ++m_seen["keys out of reach"];
        return 0;
    }

    if (status != UCS_OK) {
        EXPECT_EQ(UCS_ERR_UNREACHABLE, status);
        EXPECT_NE(GOOD, m_keys.at(key).standing);
        ++m_seen["refused unpacks"];
        return 0;
    }

    m_seen["plain keys"] += m_keys.at(key).kind == Memory::PLAIN;
    m_rkeys[order.id] = {agent, key, GOOD};
    return order.id;
}

void Director::remap(Order::Verb verb, uint64_t buffer, size_t chunk)
{
    Order order = {verb, m_next_id++, buffer};

    order.count = chunk;
    ask(m_buffers.at(buffer).owner, order);
    m_buffers.at(buffer).bytes.replace(chunk * AREA / 2, AREA / 2,
                                       pattern(order.id, AREA / 2));
    ++m_seen["replaced chunks"];
}

void Director::allocate_or_free(int agent)
{
    constexpr Memory of_fabric[] = {Memory::VMM_FABRIC, Memory::VMM_FABRIC,
                                    Memory::POOL_FABRIC, Memory::PLAIN};

    if (count_of(m_buffers, agent) <= 1 + below(4)) {
        allocate(agent, (m_place == Place::NODES)
                            ? of_fabric[below(std::size(of_fabric))]
                            : SHAREABLE[below(std::size(SHAREABLE))]);
        return;
    }

    /* Freeing the local end of a running copy would be our own mistake. */
    const uint64_t id = pick_of(m_buffers, agent);
    if (!m_burst || (m_burst->order.buffer != id)) {
        ask(agent, {Order::FREE, id});
        m_buffers.erase(id);
        demote(REVOKED, [&](auto &key) { return key.buffer == id; });
        ++m_seen["frees"];
    }
}

/* Within a node no key loses its standing: a registered one must reach the new
 * pages, and no key may reach the old ones. Between nodes only later keys do.
 */
void Director::replace_chunk(int agent)
{
    const uint64_t id = pick(m_buffers, [&](const ModelBuffer &buffer) {
        return (buffer.owner == agent) && is_vmm(buffer.kind);
    });

    if ((id == 0) || (m_burst && ((m_burst->order.buffer == id) ||
                                  (m_keys.at(m_burst->key).buffer == id)))) {
        return;
    }

    remap(Order::REMAP, id, below(2));
    if (m_place == Place::NODES) {
        demote(LOST, [&](auto &key) { return key.buffer == id; });
    }
}

void Director::register_or_deregister(int agent)
{
    const uint64_t buffer = pick_of(m_buffers, agent);
    const uint64_t old    = pick(m_keys, [&](const ModelKey &key) {
        return (key.owner == agent) && key.registered;
    });

    if ((old != 0) && (below(5) < 2)) {
        const bool invalidate = below(2) == 0;

        ask(agent, {invalidate ? Order::INVALIDATE : Order::DEREGISTER, old});
        m_keys.at(old).registered = false;
        demote(invalidate ? REVOKED : DOUBTFUL,
               [&](auto &key) { return &key == &m_keys.at(old); });
    } else if (buffer != 0) {
        const size_t offset = below(AREA - KiB);

        share(buffer, offset, KiB + below(AREA - KiB - offset + 1));
    }
}

void Director::unpack_or_release(int agent)
{
    if (count_of(m_rkeys, agent) > 1 + below(4)) {
        const uint64_t id = pick_of(m_rkeys, agent);

        ask(agent, {Order::RELEASE, id});
        m_rkeys.erase(id);
        return;
    }

    const Standing worst = (below(4) == 0) ? LOST : GOOD;
    const uint64_t id    = pick(m_keys, [&](const ModelKey &key) {
        return (key.owner != agent) && (key.standing <= worst);
    });
    if (id != 0) {
        unpack(agent, id);
    }
}

void Director::start_copies(int agent, uint64_t chosen)
{
    const uint64_t buffer = pick_of(m_buffers, agent);
    const uint64_t id     = (chosen != 0) ? chosen : pick_of(m_rkeys, agent);

    if (m_burst || (buffer == 0) || (id == 0)) {
        return;
    }

    const ModelRkey &rkey = m_rkeys.at(id);
    const ModelKey &key   = m_keys.at(rkey.key);
    const bool put        = below(2) == 0;
    Order order           = {put ? Order::PUT : Order::GET, id, buffer};

    /* Often adjacent at one end or both, which is what merging looks for. */
    order.address       = key.address;
    order.count         = 1 + below(MAX_COPIES);
    const size_t stride = key.key.length / order.count;
    for (size_t i = 0; i < order.count; ++i) {
        const size_t length = (below(2) == 0) ? stride : 1 + below(stride);
        const size_t target = (i * stride) + below(stride - length + 1);
        const size_t source =
            (below(2) == 0) ? target : below(key.key.length - length + 1);

        order.copies[i] = {put ? source : target, put ? target : source,
                           length};
    }

    order.computes = !m_impatient && (m_place != Place::NODES) &&
                     (chosen == 0) && key.registered &&
                     (key.standing == GOOD) && (rkey.standing == GOOD) &&
                     (below(8) == 0);

    const auto source = m_buffers.find(put ? buffer : key.buffer);
    m_burst           = {agent,
                         order,
                         rkey.key,
                         std::max(rkey.standing, key.standing),
                         false,
                         (source == m_buffers.end()) ? Bytes(AREA, '?')
                                                     : source->second.bytes};
    ask(agent, order);
    if (order.computes) {
        invalidate_under_unstarted_copies();
    }
}

/* Whatever has not started when the importer learns of it must never start. The
 * owner may have to wait until the importer progresses again. */
void Director::invalidate_under_unstarted_copies()
{
    ModelKey &key         = m_keys.at(m_burst->key);
    const uint64_t target = (m_burst->order.verb == Order::PUT)
                                ? key.buffer
                                : m_burst->order.buffer;
    const Bytes before    = read(target);
    Order order           = {Order::AWAIT_REFUSAL};

    order.key = key.key;
    m_rank.send(key.owner, Order{Order::INVALIDATE, m_burst->key});
    ask(m_burst->owner, order);
    m_rank.recv<Answer>(key.owner);
    key.registered = false;
    demote(REVOKED, [&](auto &other) { return &other == &key; });
    settle(*std::exchange(m_burst, std::nullopt));
    EXPECT_TRUE(same_bytes(before, read(target))) << "a copy started late";
    ++m_seen["invalidations under unstarted copies"];
}

/* One that is stopped inside the simulator could block the other processes. */
void Director::stop(int agent)
{
    wait_until("idle threads", [&] {
        const auto states = thread_status("State:", m_rank.pid(agent));

        return std::all_of(states.begin(), states.end(), [](const auto &line) {
            return contains(line, "State:\tS");
        });
    });
    m_rank.stop(agent);
}

/* The owner changes more than the socket can tell the stopped importer, and is
 * stopped itself before the importer goes on. */
void Director::copy_behind_a_backlog(int owner, int importer)
{
    allocate(importer, Memory::PLAIN);
    const uint64_t buffer = allocate(owner, Memory::VMM_FD);
    const uint64_t rkey   = unpack(importer, share(buffer, 0, AREA));
    Order many            = {Order::POINT, m_next_id++};

    start_copies(importer, rkey);
    settle(*std::exchange(m_burst, std::nullopt));
    many.key = ask(owner, {Order::SHARE_MANY}).key;
    ASSERT_EQ(UCS_OK, ask(importer, many).status[0]);

    /* As in a forced close with sends pending. */
    const uint64_t before = ask(owner, {Order::READ, buffer}).timeouts;
    uint64_t timeouts     = 0;

    stop(importer);
    for (int send = 0; send < 3; ++send) {
        const uint64_t key = share(buffer, 0, AREA);

        timeouts = ask(owner, {Order::INVALIDATE, key}).timeouts - before;
        m_keys.at(key).standing   = REVOKED;
        m_keys.at(key).registered = false;
    }
    EXPECT_LE(timeouts, 1U) << "it waited for the same peer again";

    ask(owner, {Order::FREE_MANY});
    remap(Order::REMAP, buffer, 0);
    remap(Order::REMAP, buffer, 1);
    stop(owner);
    m_rank.resume(importer);
    start_copies(importer, rkey);
    m_rank.resume(owner);
    settle(*std::exchange(m_burst, std::nullopt));
    ask(importer, {Order::RELEASE, many.id});
    ++m_seen["backlogs"];
}

/* The importer unpacks while the owner's unmap waits for a kernel. */
void Director::copy_after_a_slow_unmap(int owner, int importer)
{
    allocate(importer, Memory::PLAIN);
    const uint64_t buffer = allocate(owner, Memory::VMM_FD);
    const uint64_t key    = share(buffer, 0, AREA);

    ask(owner, {Order::START_REMAP, 0, buffer});
    std::this_thread::sleep_for(std::chrono::milliseconds(60));
    const uint64_t rkey = unpack(importer, key);

    remap(Order::END_REMAP, buffer, 1);
    for (int burst = 0; burst < 3; ++burst) {
        start_copies(importer, rkey);
        settle(*std::exchange(m_burst, std::nullopt));
    }
    ++m_seen["slow unmaps"];
}

/* The importer unpacks a key with a hole, which the owner then fills. */
void Director::copy_after_growth(int owner, int importer)
{
    allocate(importer, Memory::PLAIN);
    Order unmap = {Order::UNMAP, 0, allocate(owner, Memory::VMM_FABRIC)};

    unmap.count = below(2);
    ask(owner, unmap);
    const uint64_t rkey = unpack(importer, share(unmap.buffer, 0, AREA));

    remap(Order::GROW, unmap.buffer, unmap.count);
    for (int burst = 0; (burst < 3) && (rkey != 0); ++burst) {
        start_copies(importer, rkey);
        settle(*std::exchange(m_burst, std::nullopt));
    }
    ++m_seen["growths"];
}

/* With no endpoint it holds no memory of another node, whatever keys it has.
 * Those to the living keep their standing. */
void Director::expect_no_imports(int agent)
{
    EXPECT_EQ(UCS_OK, ask(agent, {Order::AWAIT_NO_IMPORTS}).status[0]);
    m_seen["keys held with no endpoint"] += count_of(m_rkeys, agent);
}

void Director::settle(const Burst &burst)
{
    const ModelKey &key = m_keys.at(burst.key);
    const bool put      = burst.order.verb == Order::PUT;
    const auto target   = m_buffers.find(put ? key.buffer : burst.order.buffer);
    const bool alive =
        std::count(m_agents.begin(), m_agents.end(), burst.owner) != 0;
    const Answer answer = alive ? ask(burst.owner, {Order::SETTLE}) : Answer{};
    const Bytes actual = (target == m_buffers.end()) ? "" : read(target->first);

    for (size_t i = 0; i < burst.order.count; ++i) {
        const Copy &copy          = burst.order.copies[i];
        const ucs_status_t status = alive ? answer.status[i] : UCS_ERR_CANCELED;
        const size_t remote       = key.offset + copy.remote;
        const size_t to           = put ? remote : copy.local;
        const size_t from         = put ? copy.local : remote;
        const bool sure = (burst.standing == GOOD) && !burst.interrupted;

        EXPECT_TRUE(!sure || (status == UCS_OK) || (status == UCS_ERR_CANCELED))
            << ucs_status_string(status);
        EXPECT_TRUE((burst.standing != REVOKED) || (status != UCS_OK));
        ++m_seen[(status == UCS_OK) ? "copies" : "failed copies"];
        if (actual.empty() || (burst.standing == REVOKED)) {
            continue;
        }

        /* A close drains, so what it cancelled has arrived too, unless it was
         * still waiting for a slow owner. */
        const bool arrived = (status == UCS_OK) || (sure && !m_impatient);
        Bytes &model       = target->second.bytes;
        for (size_t at = 0; at < copy.length; ++at) {
            const char sent = burst.source[from + at];

            if (burst.standing == LOST) {
                model[to + at] = actual[to + at];
            } else if (arrived || (actual[to + at] == sent)) {
                model[to + at] = sent;
            }
        }
    }

    if (!actual.empty()) {
        EXPECT_TRUE(same_bytes(target->second.bytes, actual));
    }
}

void Director::close(int agent)
{
    const auto verb = Order::Verb(Order::FORCE_ENDPOINTS + below(4));

    ask(agent, {verb});
    ++m_seen["closes"];
    if (m_place == Place::NODES) {
        expect_no_imports(agent);
    }

    if (verb != Order::CLOSE_DOMAIN) {
        return;
    }

    demote(REVOKED, [&](auto &key) { return key.owner == agent; });
    for (auto &[id, key] : m_keys) {
        key.registered &= key.owner != agent;
    }

    for (auto &[id, rkey] : m_rkeys) {
        rkey.standing = (rkey.owner == agent) ? DOUBTFUL : rkey.standing;
    }
}

void Director::reset(int agent)
{
    ask(agent, {Order::RESET});
    lose_buffers(agent, true);
    ++m_seen["resets"];
}

void Director::kill(int &agent)
{
    m_rank.kill(agent);
    lose_buffers(agent, false);
    agent = m_next_agent++;
    ++m_seen["kills"];

    /* As UCP does when it fails an endpoint. */
    for (size_t i = 0; (m_place == Place::NODES) && (i < ACTIVE); ++i) {
        ask(m_agents[i], {Order::FORCE_ENDPOINTS});
        expect_no_imports(m_agents[i]);
    }
}

void Director::step(bool may_kill)
{
    const bool copying = m_burst.has_value();
    const size_t dice  = below(100);
    int *agent         = &m_agents[below(ACTIVE)];

    /* Trouble is most telling at either end of a running copy. */
    for (int &one : m_agents) {
        if (copying &&
            (one == ((dice % 2 == 0) ? m_burst->owner
                                     : m_keys.at(m_burst->key).owner))) {
            agent = &one;
        }
    }

    if (may_kill && copying) {
        kill(*agent);
    } else if (dice < 10) {
        allocate_or_free(*agent);
    } else if (dice < 16) {
        replace_chunk(*agent);
    } else if (dice < 32) {
        register_or_deregister(*agent);
    } else if (dice < 60) {
        unpack_or_release(*agent);
    } else if (dice < 96) {
        start_copies(*agent);
    } else if (dice < 99) {
        close(*agent);
    } else {
        reset(*agent);
    }

    if (copying) {
        settle(*std::exchange(m_burst, std::nullopt));
    }
}

void Director::run(uint64_t steps)
{
    const uint64_t lives = m_rank.size() - ACTIVE;

    /* Chance might never bring the two with one PID number together. */
    if (m_place == Place::CONTAINERS) {
        unpack(2, share(allocate(1, Memory::PLAIN), 0, AREA));
    }

    for (uint64_t i = 1; (i <= steps) || m_burst; ++i) {
        SCOPED_TRACE("step " + std::to_string(i));
        step((m_next_agent < m_rank.size()) &&
             (i > (m_next_agent - ACTIVE) * steps / lives));

        if (m_impatient && on_sim() && !m_burst && (i >= m_next_stall)) {
            const size_t owner = below(ACTIVE);
            const int importer = m_agents[(owner + 1 + below(2)) % ACTIVE];

            if (m_seen["backlogs"] + (test_seed() % 2) <=
                m_seen["slow unmaps"]) {
                copy_behind_a_backlog(m_agents[owner], importer);
            } else {
                copy_after_a_slow_unmap(m_agents[owner], importer);
            }
            m_next_stall += STALL_PERIOD;
        }

        if ((m_place == Place::NODES) && !m_burst && (i >= m_next_stall)) {
            const size_t owner = below(ACTIVE);

            copy_after_growth(m_agents[owner], m_agents[(owner + 1) % ACTIVE]);
            m_next_stall += STALL_PERIOD / 4;
        }

        /* A stray write would show in a buffer that took no part. */
        if (!m_burst && ((i % 50 == 0) || (i >= steps))) {
            for (const auto &[id, buffer] : m_buffers) {
                EXPECT_TRUE(same_bytes(buffer.bytes, read(id))) << id;
            }
        }

        if (testing::Test::HasFailure()) {
            break;
        }
    }

    while (m_next_agent < m_rank.size()) {
        m_agents.push_back(m_next_agent++);
    }

    for (const int agent : m_agents) {
        m_rank.send(agent, Order{Order::QUIT});
    }

    const std::vector<const char *> events[] = {
        {"copies", "failed copies", "refused unpacks", "frees", "closes",
         "resets", "kills", "replaced chunks"},
        {"copies", "kills", "plain keys", "keys out of reach"},
        {"copies", "kills", "growths", "keys held with no endpoint"}};

    for (const char *event : events[int(m_place)]) {
        EXPECT_NE(0U, m_seen[event]) << "the run had no " << event;
        printf("model: %zu %s\n", size_t(m_seen[event]), event);
    }
    EXPECT_EQ(m_impatient && on_sim(), m_seen["backlogs"] > 0);
    EXPECT_TRUE(
        (m_place != Place::ONE_NODE) ||
        (m_impatient != (m_seen["invalidations under unstarted copies"] > 0)));
}

void run_model(bool impatient, Place place = Place::ONE_NODE)
{
    const bool is_apart = place != Place::ONE_NODE;
    const uint64_t steps =
        number_from_env("CIS_MODEL_STEPS", is_apart ? 600 : 2000);
    const int spares =
        is_apart ? 2 : int(std::clamp<uint64_t>(steps / 1000, 3, 12));
    Stage stage;

    SKIP_ON_STOCK();
    SCOPED_TRACE("CIS_TEST_SEED=" + std::to_string(test_seed()));
    stage.time_limit(60 + (double(steps) / 20)).allow_log("cuda_safe: ");
    stage.setting("CACHE_MAX_REGIONS", "3");
    if (impatient) {
        stage.with_default_waits();
    } else {
        stage.without_timer();
    }
    stage
        .add([&](Rank &r) {
            Director(r, test_seed(), impatient, place).run(steps);
        })
        .no_context();
    stage.add(ACTIVE + spares, [](Rank &r) { run_agent(r, 0); });

    /* Each agent then proves a link amid all else. */
    if (!impatient && !is_apart && on_sim()) {
        stage.sim("NVLINKS", "0");
        for (int id = 1; id <= ACTIVE + spares; id += 2) {
            stage.rank(id).env("CUDA_VISIBLE_DEVICES", "1,0");
        }
    }

    for (int id = 1; is_apart && (id <= ACTIVE + spares); ++id) {
        if (place == Place::NODES) {
            on_node(stage, id, id, 1);
        } else {
            stage.rank(id)
                .sim("PID", std::to_string(pid_of(id)))
                .namespaces(CLONE_NEWPID | CLONE_NEWIPC);
        }
    }
    stage.run();
}

} // namespace

TEST(Model, RandomOrdersKeepEveryByte)
{
    run_model(false);
}

TEST(Model, RandomOrdersKeepEveryByteWithTheDefaultLimits)
{
    run_model(true);
}

TEST(Model, RandomOrdersKeepEveryByteBetweenContainers)
{
    run_model(false, Place::CONTAINERS);
}

TEST(Model, RandomOrdersKeepEveryByteBetweenNodes)
{
    run_model(false, Place::NODES);
}
