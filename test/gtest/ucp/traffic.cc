/* SPDX-License-Identifier: BSD-3-Clause
 * UCP transfers that check their bytes and their route. */

#include "traffic.h"

namespace cis_test
{

static constexpr size_t MARGIN = 1001;

static uint64_t bytes_allocated()
{
    return on_sim() ? sim().counter(CUDASIM_BYTES_ALLOCATED) : 0;
}

Traffic::Traffic(Rank &rank, Path path, Memory kind, size_t chunks)
    : buffer(chunks * UNIT, kind, chunks), m_rank(rank), m_path(path),
      m_ep(ucp, rank, rank.peer()), m_length(buffer.size() - (2 * MARGIN))
{
}

Traffic::~Traffic()
{
    if (std::uncaught_exceptions() == 0) {
        m_rank.barrier(&ucp);
    }
}

void Traffic::transfer(int source, const std::function<void()> &action)
{
    m_seed += 2;
    Bytes model = pattern(m_seed + m_rank.id(), buffer.size());

    buffer.write(0, model);
    const uint64_t allocated = bytes_allocated();
    const Route route;
    m_rank.barrier(&ucp);
    action();
    m_rank.barrier(&ucp);

    if (m_path == DIRECT) {
        EXPECT_TRUE(route.carried_overall(m_rank, m_length, &ucp));
        EXPECT_EQ(allocated, bytes_allocated()) << "staging was allocated";
    }

    if (m_rank.id() != source) {
        model.replace(MARGIN, m_length,
                      pattern(m_seed + source, m_length, MARGIN));
    }
    EXPECT_TRUE(buffer.equals(model));
}

void Traffic::tag(int sender)
{
    SCOPED_TRACE("tag from rank " + std::to_string(sender));
    transfer(sender, [&] {
        void *start = buffer.ptr(MARGIN);

        EXPECT_EQ(UCS_OK, ucp.wait((m_rank.id() == sender)
                                       ? m_ep.tag_send(start, m_length)
                                       : ucp.tag_recv(start, m_length)));
    });
}

void Traffic::rma(bool is_put)
{
    SCOPED_TRACE(is_put ? "put" : "get");
    transfer(is_put ? 1 : 0, [&] {
        if (m_rank.id() == 0) {
            const UcpMemory memory(ucp, buffer);

            m_rank.send_bytes(1, memory.pack());
            m_rank.await(1, &ucp);
            return;
        }

        const UcpRkey rkey(m_ep, m_rank.recv_bytes(0, &ucp));
        void *start = buffer.ptr(MARGIN);

        EXPECT_EQ(UCS_OK,
                  ucp.wait(is_put ? m_ep.put(start, m_length, rkey, MARGIN)
                                  : m_ep.get(start, m_length, rkey, MARGIN)));
        EXPECT_EQ(UCS_OK, m_ep.flush());
        m_rank.notify(0);
    });
}

void Traffic::put()
{
    rma(true);
}

void Traffic::get()
{
    rma(false);
}

void Traffic::all()
{
    tag(0);
    put();
    get();
}

} // namespace cis_test
