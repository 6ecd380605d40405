/* SPDX-License-Identifier: BSD-3-Clause
 * One checked transfer with each of UCP's interfaces. */

#include "traffic.h"

namespace cis_test
{

/* Where the message lies in the buffer of rank 0 and of rank 1. */
static constexpr size_t OFFSET[] = {13, 101};
static constexpr size_t MARGINS  = 256;

std::ostream &operator<<(std::ostream &os, Api api)
{
    static const char *const names[] = {"tag", "am", "put", "get"};

    return os << names[int(api)];
}

UcpPair::UcpPair(Rank &rank, const Setup &setup)
    : rank(rank), buffer(setup.max_length + MARGINS, setup.kind),
      ucp(setup.features), ep(ucp, rank, rank.peer(), setup.mode)
{
}

void UcpPair::exchange(Api api, size_t length)
{
    void *own                = buffer.ptr(OFFSET[rank.id()]);
    ucs_status_ptr_t request = nullptr;

    if (rank.id() == 0) {
        request = (api == Api::TAG) ? ep.tag_send(own, length)
                                    : ep.am_send(own, length);
    } else {
        request = (api == Api::TAG) ? ucp.tag_recv(own, length)
                                    : ucp.am_recv(own, length);
    }

    CHECK_UCS(ucp.wait(request));
    rank.barrier(&ucp);
}

void UcpPair::access(Api api, size_t length)
{
    if (rank.id() == ((api == Api::PUT) ? 1 : 0)) {
        const UcpMemory memory(ucp, buffer);

        rank.send_bytes(rank.peer(), memory.pack());
        rank.barrier(&ucp);
        return;
    }

    UcpRkey rkey(ep, rank.recv_bytes(rank.peer(), &ucp));
    void *own           = buffer.ptr(OFFSET[rank.id()]);
    const size_t remote = OFFSET[rank.peer()];

    CHECK_UCS(ucp.wait((api == Api::PUT) ? ep.put(own, length, rkey, remote)
                                         : ep.get(own, length, rkey, remote)));
    CHECK_UCS(ep.flush());
    rkey.destroy();
    rank.barrier(&ucp);
}

void UcpPair::transfer(Api api, size_t length)
{
    m_seed += 2;
    Bytes model = pattern(m_seed + rank.id(), length + MARGINS);

    buffer.write(0, model);
    rank.barrier(&ucp);
    if ((api == Api::TAG) || (api == Api::AM)) {
        exchange(api, length);
    } else {
        access(api, length);
    }

    if (rank.id() == 1) {
        model.replace(OFFSET[1], length, pattern(m_seed, length, OFFSET[0]));
    }

    EXPECT_TRUE(same_bytes(model, buffer.read(0, model.size())))
        << api << " of " << length << " bytes";
}

void UcpPair::transfer_directly(Api api, size_t length)
{
    const Route route;

    transfer(api, length);
    EXPECT_TRUE(route.carried_overall(rank, length, &ucp)) << api;
}

void UcpPair::transfer_indirectly(Api api, size_t length)
{
    const Route route;

    transfer(api, length);
    EXPECT_TRUE(route.bypassed()) << api << " of " << length << " bytes";
}

} // namespace cis_test
