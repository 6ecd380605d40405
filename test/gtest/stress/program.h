/* SPDX-License-Identifier: BSD-3-Clause
 * A random but legal UCP program for three processes. It depends on its seed
 * alone, so it can be run on two transports and the runs compared. */

#ifndef CIS_TEST_PROGRAM_H
#define CIS_TEST_PROGRAM_H

#include "common/fixture.h"

namespace cis_test
{

/* They are ranks 1 to 3. Rank 0 directs them. */
constexpr int PLAYERS = 3;

constexpr size_t BUFFER_SIZE = 256 * KiB;

/* What a player does between its calls. */
enum class State {
    PROGRESSING,
    COMPUTING, /* It stays out of UCX. */
    IN_KERNEL, /* It progresses, while a kernel runs that does not end. */
    STOPPED
};

/* Buffers are numbered across the program, and a key goes by its buffer. */
struct Call {
    enum Verb {
        BECOME,     /* state */
        CONNECT,    /* peer */
        DISCONNECT, /* peer; its keys go first */
        ALLOCATE,   /* buffer, kind */
        FREE,       /* buffer; it is unmapped first */
        FILL,       /* buffer, seed */
        SEND,       /* peer, buffer, api, pieces; it does not wait */
        RECEIVE,    /* buffer, api, pieces, seed */
        FINISH,     /* waits for the sends */
        MAP,        /* buffer; publishes its key */
        UNPACK,     /* peer, key */
        PUT,        /* peer, key, buffer, pieces */
        GET,        /* the same, and seed */
        CHECK,      /* buffer, pieces, seed: what a put has brought */
        FORK,
        RESET,   /* closes UCP, resets the device, and opens UCP again */
        EXIT,    /* with everything open */
        OUTLIVE, /* as PUT, to a peer that is gone; it only has to end */
        FORCE,   /* as SEND, and then closes the endpoint by force */
        QUIT
    } verb;
    int rank;
    int peer        = 0;
    uint64_t buffer = 0;
    uint64_t key    = 0;
    uint64_t seed   = 0;

    /* Piece n is `length` bytes at start + n * stride, at both ends. */
    struct Pieces {
        size_t count, start, stride, length;
    } pieces = {};

    Memory kind = Memory::PLAIN;
    Api api     = Api::TAG;
    State state = State::PROGRESSING;

    bool may_wait = false; /* for others, even where stock does not */
    bool may_end  = false; /* Nothing is in flight after it. */
};

std::ostream &operator<<(std::ostream &os, const Call &call);

struct Program {
    explicit Program(uint64_t seed);

    ucp_err_handling_mode_t mode;
    const char *scheme;    /* of rendezvous */
    const char *pool_type; /* what UCX calls pool memory */
    bool caches_registrations;
    bool two_devices;
    std::vector<Call> calls;
};

/* What the director wants of each player, and whose kernel runs. It is shared
 * memory, so that it reaches a player that is blocked in a call. */
struct Switches {
    static Switches &of(const Job &job);

    std::atomic<State> wanted[1 + PLAYERS];
    std::atomic<bool> in_kernel[1 + PLAYERS];
};

struct Reply {
    bool done;         /* with no error, and every byte right */
    uint64_t imported; /* bytes copied by IPC since the player's last reply */
    uint64_t relayed;  /* the same, by their owner */
};

/* Carries out the calls that rank 0 sends, and replies to each. */
void run_player(Rank &rank, const Job &job, const Program &program);

} // namespace cis_test

#endif
