/* SPDX-License-Identifier: BSD-3-Clause
 * Several processes allocate, register, unpack, copy, remap, free, reset, close
 * and die in a seeded random order, and a plain model says what every byte must
 * be.
 *
 * CIS_MODEL_STEPS makes it longer, and CIS_TEST_SEED picks another order. */

#include "model_agent.h"

#include <algorithm>
#include <random>

using namespace cis_test;

namespace
{

constexpr int ACTIVE = 3;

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
    Director(Rank &rank, uint64_t seed) : m_rank(rank), m_random(seed)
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
    void demote(Standing standing,
                const std::function<bool(const ModelKey &)> &affected);
    void lose_buffers(int agent, bool only_plain);
    void deregister_freed(int agent);
    void allocate_or_free(int agent);
    void replace_chunk(int agent);
    void register_or_deregister(int agent);
    void unpack_or_release(int agent);
    void start_copies(int agent);
    void invalidate_under_unstarted_copies();
    void settle(const Burst &burst);
    void close(int agent);
    void reset(int agent);
    void kill(int &agent);
    void step(bool may_kill);

    Rank &m_rank;
    std::mt19937_64 m_random;
    std::vector<int> m_agents = {1, 2, 3};
    int m_next_agent          = ACTIVE + 1;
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

/* A key that is lost stays so: nothing tells when its importer has noticed. */
void Director::demote(Standing standing,
                      const std::function<bool(const ModelKey &)> &affected)
{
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

void Director::allocate_or_free(int agent)
{
    if (count_of(m_buffers, agent) <= 1 + below(4)) {
        const uint64_t id = m_next_id++;
        const Memory kind = SHAREABLE[below(std::size(SHAREABLE))];

        if (kind == Memory::VMM_FD) {
            deregister_freed(agent);
        }

        ask(agent, {Order::ALLOCATE, id, 0, kind});
        m_buffers[id] = {agent, kind, pattern(id, AREA)};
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

/* No key loses its standing: a registered one must reach the new pages, and no
 * key may reach the old ones. */
void Director::replace_chunk(int agent)
{
    const uint64_t id = pick(m_buffers, [&](const ModelBuffer &buffer) {
        return (buffer.owner == agent) && (buffer.kind == Memory::VMM_FD);
    });

    if ((id == 0) || (m_burst && ((m_burst->order.buffer == id) ||
                                  (m_keys.at(m_burst->key).buffer == id)))) {
        return;
    }

    Order order = {Order::REMAP, m_next_id++, id};
    order.count = below(2);
    ask(agent, order);
    m_buffers.at(id).bytes.replace(order.count * AREA / 2, AREA / 2,
                                   pattern(order.id, AREA / 2));
    ++m_seen["replaced chunks"];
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
        Order order = {Order::REGISTER, m_next_id++, buffer};

        order.range.local   = below(AREA - KiB);
        order.range.length  = KiB + below(AREA - KiB - order.range.local + 1);
        const Answer answer = ask(agent, order);
        m_keys[order.id]    = {
            agent, buffer, order.range.local, answer.address, answer.key,
            GOOD,  true};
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
    if (id == 0) {
        return;
    }

    Order order               = {Order::UNPACK, m_next_id++};
    order.key                 = m_keys.at(id).key;
    const ucs_status_t status = ask(agent, order).status[0];
    if (status == UCS_OK) {
        m_rkeys[order.id] = {agent, id, GOOD};
    } else {
        EXPECT_EQ(UCS_ERR_UNREACHABLE, status);
        EXPECT_NE(GOOD, m_keys.at(id).standing);
        ++m_seen["refused unpacks"];
    }
}

void Director::start_copies(int agent)
{
    const uint64_t buffer = pick_of(m_buffers, agent);
    const uint64_t id     = pick_of(m_rkeys, agent);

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

    order.computes = key.registered && (key.standing == GOOD) &&
                     (rkey.standing == GOOD) && (below(8) == 0);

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

        /* A close drains, so what it cancelled has arrived too. */
        Bytes &model = target->second.bytes;
        for (size_t at = 0; at < copy.length; ++at) {
            const char sent = burst.source[from + at];

            if (burst.standing == LOST) {
                model[to + at] = actual[to + at];
            } else if (sure || (status == UCS_OK) ||
                       (actual[to + at] == sent)) {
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
    const auto verb = Order::Verb(Order::CLOSE_ENDPOINTS + below(3));

    ask(agent, {verb});
    ++m_seen["closes"];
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

    for (uint64_t i = 1; (i <= steps) || m_burst; ++i) {
        SCOPED_TRACE("step " + std::to_string(i));
        step((m_next_agent < m_rank.size()) &&
             (i > (m_next_agent - ACTIVE) * steps / lives));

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

    for (const char *event :
         {"copies", "failed copies", "refused unpacks", "frees", "closes",
          "resets", "kills", "replaced chunks",
          "invalidations under unstarted copies"}) {
        EXPECT_NE(0U, m_seen[event]) << "the run had no " << event;
        printf("model: %zu %s\n", size_t(m_seen[event]), event);
    }
}

} // namespace

TEST(Model, RandomOrdersKeepEveryByte)
{
    const uint64_t steps = number_from_env("CIS_MODEL_STEPS", 2000);
    const int spares     = int(std::clamp<uint64_t>(steps / 1000, 3, 12));
    Stage stage;

    SKIP_ON_STOCK();
    SCOPED_TRACE("CIS_TEST_SEED=" + std::to_string(test_seed()));
    stage.time_limit(60 + (double(steps) / 20)).allow_log("cuda_safe: ");
    stage.setting("CACHE_MAX_REGIONS", "3");
    stage.add([&](Rank &r) { Director(r, test_seed()).run(steps); })
        .no_context();
    stage.add(ACTIVE + spares, [](Rank &r) { run_agent(r, 0); });
    stage.run();
}
