/* SPDX-License-Identifier: BSD-3-Clause
 * Writes a program from a seed. */

#include "program.h"

#include <random>
#include <uct/api/version.h>

namespace cis_test
{
namespace
{

constexpr int ACTIONS = 80;

constexpr ucp_err_handling_mode_t MODES[] = {UCP_ERR_HANDLING_MODE_NONE,
                                             UCP_ERR_HANDLING_MODE_PEER,
#if UCT_VERNO_MINOR >= 22
                                             UCP_ERR_HANDLING_MODE_FAILOVER
#endif
};

class Author
{
public:
    Author(uint64_t seed, std::vector<Call> &calls)
        : m_random(seed), m_calls(calls)
    {
    }

    size_t below(size_t limit)
    {
        return m_random() % limit;
    }

    void write(ucp_err_handling_mode_t mode);

private:
    Call &add(const Call &call)
    {
        return m_calls.emplace_back(call);
    }

    void become(int rank, State state);
    uint64_t allocate(int rank, Memory kind);
    uint64_t buffer_of(int rank);
    Call transfer(int rank, int peer, uint64_t source);
    void message(int sender, int receiver, uint64_t from, uint64_t to,
                 bool first);
    void unpack(int rank, int owner, uint64_t key);
    void access(int rank, int owner);
    void connect(int rank, int peer);
    void disconnect(int rank, int peer);
    void reset(int rank);
    void act(int rank, int peer);

    std::mt19937_64 m_random;
    std::vector<Call> &m_calls;
    bool m_only_rma = false; /* of plain memory: all that failover mode has */
    State m_states[1 + PLAYERS] = {};
    std::vector<uint64_t> m_buffers[1 + PLAYERS];
    std::vector<Memory> m_kinds;
    std::set<uint64_t> m_keys[1 + PLAYERS]
                             [1 + PLAYERS]; /* by holder and owner */
};

void Author::become(int rank, State state)
{
    add({Call::BECOME, rank}).state = m_states[rank] = state;
}

uint64_t Author::allocate(int rank, Memory kind)
{
    add({Call::ALLOCATE, rank, 0, m_kinds.size()}).kind = kind;
    m_buffers[rank].push_back(m_kinds.size());
    m_kinds.push_back(kind);
    return m_buffers[rank].back();
}

uint64_t Author::buffer_of(int rank)
{
    constexpr Memory kinds[] = {
        Memory::PLAIN, Memory::PLAIN,  Memory::PLAIN,
        Memory::PLAIN, Memory::VMM_FD, Memory::POOL_FD,
        Memory::HOST,  Memory::PINNED, Memory::POOL_DEFAULT};
    const size_t pick = below(3);

    return (pick < m_buffers[rank].size())
               ? m_buffers[rank][pick]
               : allocate(rank,
                          kinds[m_only_rma ? 0 : below(std::size(kinds))]);
}

/* Gives the source new contents, and returns the call's common part. */
Call Author::transfer(int rank, int peer, uint64_t source)
{
    Call call = {Call::FILL, rank, peer, source, 0, m_calls.size()};

    call.pieces.count  = 1 + below(8);
    call.pieces.start  = below(100);
    call.pieces.stride = (BUFFER_SIZE - call.pieces.start) / call.pieces.count;
    call.pieces.length =
        (below(2) == 0) ? call.pieces.stride : 1 + below(call.pieces.stride);
    return add(call);
}

/* How far the first message gets alone depends on when wire-up ends. */
void Author::message(int sender, int receiver, uint64_t from, uint64_t to,
                     bool first)
{
    Call call = transfer(sender, receiver, from);

    call.api       = (below(3) == 0) ? Api::AM : Api::TAG;
    call.may_wait  = first;
    add(call).verb = Call::SEND;

    Call &receive  = add(call);
    receive.verb   = Call::RECEIVE;
    receive.buffer = to;
    std::swap(receive.rank, receive.peer);
    add(call).verb = Call::FINISH;
}

void Author::unpack(int rank, int owner, uint64_t key)
{
    add({Call::MAP, owner, 0, key});
    add({Call::UNPACK, rank, owner, 0, key});
    m_keys[rank][owner].insert(key);
}

void Author::access(int rank, int owner)
{
    const uint64_t local = buffer_of(rank);
    const uint64_t key   = buffer_of(owner);
    const bool put       = below(2) == 0;

    if ((m_keys[rank][owner].count(key) == 0) || (below(4) == 0)) {
        unpack(rank, owner, key);
    }

    Call call = put ? transfer(rank, owner, local) : transfer(owner, rank, key);
    add({put ? Call::PUT : Call::GET, rank, owner, local, key, call.seed,
         call.pieces});
    if (put) {
        add({Call::CHECK, owner, rank, key, 0, call.seed, call.pieces});
    }
}

void Author::connect(int rank, int peer)
{
    const uint64_t own    = buffer_of(rank);
    const uint64_t theirs = buffer_of(peer);

    add({Call::CONNECT, rank, peer}).may_wait = true;
    add({Call::CONNECT, peer, rank}).may_wait = true;
    if (!m_only_rma) {
        message(rank, peer, own, theirs, true);
        message(peer, rank, theirs, own, true);
    }
}

void Author::disconnect(int rank, int peer)
{
    for (const auto &[one, other] : {std::pair(rank, peer), {peer, rank}}) {
        add({Call::DISCONNECT, one, other});
        m_keys[one][other].clear();
    }
}

void Author::reset(int rank)
{
    const int peers[] = {1 + (rank % PLAYERS), 1 + ((rank + 1) % PLAYERS)};

    become(rank, State::PROGRESSING);
    for (const int peer : peers) {
        disconnect(rank, peer);
    }

    add({Call::RESET, rank});
    m_buffers[rank].clear();
    for (const int peer : peers) {
        connect(rank, peer);
    }
}

void Author::act(int rank, int peer)
{
    const size_t dice = below(100);

    if (dice < 20) {
        become(rank, State(below(4)));
    } else if ((dice < 45) && !m_only_rma) {
        const uint64_t from = buffer_of(rank);

        message(rank, peer, from, buffer_of(peer), false);
    } else if (dice < 72) {
        access(rank, peer);
    } else if ((dice < 92) && !m_buffers[rank].empty()) {
        /* Peers may still hold its key, but never use it again. */
        add({Call::FREE, rank, 0, m_buffers[rank].front()});
        m_buffers[rank].erase(m_buffers[rank].begin());
    } else if (dice < 96) {
        add({Call::FORK, rank});
    } else if (dice < 98) {
        disconnect(rank, peer);
        connect(rank, peer);
    } else {
        reset(rank);
    }
}

void Author::write(ucp_err_handling_mode_t mode)
{
    m_only_rma = mode > UCP_ERR_HANDLING_MODE_PEER;
    for (int rank = 1; rank <= PLAYERS; ++rank) {
        connect(rank, 1 + (rank % PLAYERS));
    }

    for (int i = 0; i < ACTIONS; ++i) {
        const int rank = 1 + int(below(PLAYERS));

        act(rank, 1 + ((rank + int(below(PLAYERS - 1))) % PLAYERS));
        m_calls.back().may_end = true;
    }

    if (mode == UCP_ERR_HANDLING_MODE_PEER) {
        const uint64_t from = allocate(1, Memory::PLAIN);

        become(1, State::PROGRESSING);
        become(3, State::PROGRESSING);
        message(1, 3, from, allocate(3, Memory::PLAIN), false);
        become(3, State::STOPPED);
        add({Call::FORCE, 1, 3, from, 0, 0, {16, 0, 16 * KiB, 16 * KiB}})
            .may_end = true;
    }

    if (mode != UCP_ERR_HANDLING_MODE_NONE) {
        const uint64_t local = allocate(1, Memory::PLAIN);
        const uint64_t key   = allocate(2, Memory::PLAIN);

        become(1, State::COMPUTING);
        become(2, State::PROGRESSING);
        unpack(1, 2, key);
        add({Call::PUT, 1, 2, local, key, 0, {1, 0, 0, BUFFER_SIZE}});
        add({Call::EXIT, 2});
        add({Call::OUTLIVE, 1, 2, local, key, 0, {1, 0, 0, BUFFER_SIZE}})
            .may_end = true;
    }
}

} // namespace

std::ostream &operator<<(std::ostream &os, const Call &call)
{
    static const char *const verbs[] = {
        "become", "connect", "disconnect", "allocate", "free",
        "fill",   "send",    "receive",    "finish",   "map",
        "unpack", "put",     "get",        "check",    "fork",
        "reset",  "exit",    "outlive",    "force",    "quit"};
    static const char *const states[] = {"progressing", "computing",
                                         "in a kernel", "stopped"};

    os << "rank " << call.rank << ": " << verbs[call.verb];
    if (call.verb == Call::BECOME) {
        return os << " " << states[int(call.state)];
    }

    if (call.verb == Call::ALLOCATE) {
        os << " " << call.kind;
    }

    return os << " (peer " << call.peer << ", buffer " << call.buffer
              << ", key " << call.key << ", " << call.pieces.count << " x "
              << call.pieces.length << " bytes)";
}

Program::Program(uint64_t seed)
{
    Author author(seed, calls);

    mode                 = MODES[seed % std::size(MODES)];
    scheme               = (author.below(4) == 0) ? "put_zcopy" : "auto";
    caches_registrations = author.below(4) != 0;
    two_devices          = author.below(2) == 0;
    pool_type            = ((seed / 2) % 2 == 0) ? "cuda" : "cuda-managed";
    author.write(mode);
}

} // namespace cis_test
