/* SPDX-License-Identifier: BSD-3-Clause
 * One checked transfer with each of UCP's interfaces. */

#include "traffic.h"

#include <utility>

#include "observe.h"
#include "sim.h"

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

Traffic::Traffic(Rank &rank, const Setup &setup)
    : rank(rank), buffer(setup.units * UNIT, setup.kind, setup.units),
      ucp(setup.features), ep(ucp, rank, rank.peer(), setup.mode)
{
}

void Traffic::exchange(Api api, size_t length, bool sending)
{
    void *own                = buffer.ptr(OFFSET[rank.id()]);
    ucs_status_ptr_t request = nullptr;

    if (sending) {
        request = (api == Api::TAG) ? ep.tag_send(own, length)
                                    : ep.am_send(own, length);
    } else {
        request = (api == Api::TAG) ? ucp.tag_recv(own, length)
                                    : ucp.am_recv(own, length);
    }

    CHECK_UCS(ucp.wait(request));
    rank.barrier(&ucp);
}

void Traffic::access(Api api, size_t length, bool sending)
{
    if (sending == (api == Api::GET)) {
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

void Traffic::transfer(Api api, size_t length, Path path, int source)
{
    const auto allocated = [] {
        return on_sim() ? sim().counter(CUDASIM_BYTES_ALLOCATED) : 0;
    };
    const uint64_t allocated_before = allocated();
    const Route route;

    length = (length == MOST) ? buffer.size() - MARGINS : length;
    SCOPED_TRACE(testing::Message()
                 << api << " of " << length << " bytes from rank " << source);
    m_seed += 2;
    Bytes model = pattern(m_seed + rank.id(), length + MARGINS);

    buffer.write(0, model);
    rank.barrier(&ucp);
    if ((api == Api::TAG) || (api == Api::AM)) {
        exchange(api, length, rank.id() == source);
    } else {
        access(api, length, rank.id() == source);
    }

    if (rank.id() != source) {
        model.replace(OFFSET[rank.id()], length,
                      pattern(m_seed + source, length, OFFSET[source]));
    }

    EXPECT_TRUE(same_bytes(model, buffer.read(0, model.size())));
    if (path == Path::DIRECT) {
        EXPECT_TRUE(route.carried_overall(rank, length, &ucp));
        /* A link's proof and a table of chunks each take one unit, once. */
        const uint64_t taken = allocated() - allocated_before;
        EXPECT_TRUE((taken == 0) ||
                    ((taken == UNIT) && !std::exchange(m_took_unit, true)))
            << taken << " bytes of staging were allocated";
    } else if (path == Path::INDIRECT) {
        EXPECT_TRUE(route.bypassed());
    }
}

void Traffic::all(Path path)
{
    transfer(Api::TAG, MOST, path);
    transfer(Api::PUT, MOST, path, 1);
    transfer(Api::GET, MOST, path);
}

} // namespace cis_test
