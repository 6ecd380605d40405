/* SPDX-License-Identifier: BSD-3-Clause
 * A process of the model test: it carries out orders and judges nothing. */

#ifndef CIS_TEST_MODEL_AGENT_H
#define CIS_TEST_MODEL_AGENT_H

#include "common/fixture.h"

namespace cis_test
{

/* The bytes of each buffer that are used. In VMM they straddle two chunks. */
constexpr size_t AREA = 8 * KiB;

constexpr size_t MAX_COPIES = 12;

inline bool is_vmm(Memory kind)
{
    return (kind == Memory::VMM_FD) || (kind == Memory::VMM_FABRIC);
}

/* Offsets are into the local area, and into the key's range. */
struct Copy {
    size_t local;
    size_t remote;
    size_t length;
};

/* The director numbers buffers, registrations and keys. */
struct Order {
    enum Verb {
        ALLOCATE,    /* id, kind: holds pattern(id) */
        FREE,        /* id */
        REMAP,       /* id, buffer, count: that chunk's half is pattern(id) */
        START_REMAP, /* buffer: its second chunk's unmap waits for a kernel */
        END_REMAP,   /* ends the kernel, and goes on as REMAP */
        UNMAP,       /* buffer, count: leaves a hole */
        GROW,        /* as REMAP, into that hole */
        SHARE_MANY,  /* answers with a key to more chunks than a socket holds */
        FREE_MANY,
        READ,       /* id: answers with the bytes */
        REGISTER,   /* id, buffer, range: answers with address and key */
        DEREGISTER, /* id */
        INVALIDATE, /* id */
        CONNECT,    /* address */
        UNPACK,     /* id, key: answers with a status */
        POINT,      /* as UNPACK, but waits until all of it is mapped */
        RELEASE,    /* id */
        PUT, /* id of a key, buffer, address, copies; leaves them going */
        GET,
        AWAIT_REFUSAL,    /* key; ends the computing */
        SETTLE,           /* answers with the status of each copy */
        RESET,            /* the primary context, and plain buffers with it */
        AWAIT_NO_IMPORTS, /* answers with a status */
        FORCE_ENDPOINTS,
        CLOSE_ENDPOINTS,
        CLOSE_INTERFACE,
        CLOSE_DOMAIN, /* and registrations with it */
        QUIT
    } verb;
    uint64_t id             = 0;
    uint64_t buffer         = 0;
    Memory kind             = Memory::PLAIN;
    Copy range              = {};
    UctAddress address      = {};
    Key key                 = {};
    size_t count            = 0;
    Copy copies[MAX_COPIES] = {};
    /* After the copies, it lets those run that have started, and then makes no
     * progress, so the others stay unstarted. */
    bool computes = false;
};

struct Answer {
    UctAddress address;
    Key key;
    /* UCS_ERR_CANCELED if the interface was closed over the copy. */
    ucs_status_t status[MAX_COPIES];
    uint64_t timeouts; /* of its waits for peers, so far */
    char bytes[AREA];
};

void run_agent(Rank &rank, int director);

} // namespace cis_test

#endif
