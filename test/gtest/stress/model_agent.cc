/* SPDX-License-Identifier: BSD-3-Clause
 * A process of the model test. */

#include "model_agent.h"

#include <list>

namespace cis_test
{
namespace
{

constexpr size_t MANY = 600;

struct Area {
    explicit Area(Memory kind)
        : kind(kind), buffer(is_vmm(kind) ? 4 * MiB : AREA, kind, 2),
          start(is_vmm(kind) ? buffer.chunk_size() - (AREA / 2) : 0)
    {
    }

    const Memory kind;
    Buffer buffer;
    const size_t start;
};

class Agent : public Pollable
{
public:
    Agent()
    {
        m_iface.emplace(m_md.emplace());
    }

    unsigned progress() override
    {
        return m_computing ? 0 : m_iface->progress();
    }

    void obey(const Order &order, Answer &answer);

private:
    void share(const Order &order, Answer &answer);
    Ep &connect(const UctAddress &address);
    void post(const Order &order);
    void settle(Answer &answer);
    void reset();
    void close(Order::Verb verb);

    std::map<uint64_t, Area> m_areas;
    std::deque<Completion> m_done;
    std::optional<Md> m_md;
    std::optional<Iface> m_iface;
    std::list<Ep> m_eps;
    std::map<uint64_t, uct_mem_h> m_registrations;
    std::map<uint64_t, Rkey> m_rkeys;
    std::optional<Buffer> m_many;
    std::thread m_unmapper;
    std::optional<Hold> m_hold;
    bool m_computing = false;
};

void Agent::share(const Order &order, Answer &answer)
{
    const Area &area = m_areas.at(order.buffer);
    void *address    = area.buffer.ptr(area.start + order.range.local);
    uct_mem_h memh   = m_md->reg(address, order.range.length);

    m_registrations[order.id] = memh;
    answer.address            = m_iface->address();
    answer.key = m_md->pack(memh, address, order.range.length, true);
}

Ep &Agent::connect(const UctAddress &address)
{
    for (Ep &ep : m_eps) {
        if (ep.is_connected_to(address)) {
            return ep;
        }
    }

    return m_eps.emplace_back(*m_iface, address);
}

void Agent::post(const Order &order)
{
    const Area &area = m_areas.at(order.buffer);
    const Rkey &rkey = m_rkeys.at(order.id);
    const Ep &ep     = connect(order.address);

    /* Keeps the copies in flight while the next order is carried out. */
    if (on_sim() && !order.computes) {
        m_hold.emplace().release_soon(0.001);
    }

    for (size_t i = 0; i < order.count; ++i) {
        const Copy &copy = order.copies[i];
        const Span local(area.buffer, area.start + copy.local, copy.length);
        Completion &done = m_done.emplace_back();
        const ucs_status_t status =
            (order.verb == Order::PUT)
                ? ep.put(local, rkey, copy.remote, &done)
                : ep.get(local, rkey, copy.remote, &done);

        if (status != UCS_INPROGRESS) {
            done.status = status;
            done.calls += 1;
        }
    }

    m_computing = order.computes;
    if (m_computing) {
        CHECK_CU(cuCtxSynchronize());
    }
}

void Agent::settle(Answer &answer)
{
    m_hold.reset();
    m_iface->flush();
    for (size_t i = 0; i < m_done.size(); ++i) {
        EXPECT_EQ(1, m_done[i].calls);
        answer.status[i] = m_done[i].status;
    }

    m_done.clear();
}

void Agent::reset()
{
    for (auto area = m_areas.begin(); area != m_areas.end();) {
        if (area->second.kind == Memory::PLAIN) {
            area->second.buffer.forget();
            area = m_areas.erase(area);
        } else {
            ++area;
        }
    }

    reset_primary_context();
}

void Agent::close(Order::Verb verb)
{
    if (verb == Order::FORCE_ENDPOINTS) {
        for (const Ep &ep : m_eps) {
            uct_ep_flush(ep.handle, UCT_FLUSH_FLAG_CANCEL, nullptr);
        }
    }
    if (verb <= Order::CLOSE_ENDPOINTS) {
        m_eps.clear();
        return;
    }

    m_iface->close();
    m_eps.clear();
    m_iface.reset();
    for (Completion &done : m_done) {
        if (done.calls == 0) {
            done.status = UCS_ERR_CANCELED;
            done.calls  = 1;
        }
    }

    if (verb == Order::CLOSE_DOMAIN) {
        m_registrations.clear();
        m_md.emplace();
    }

    m_iface.emplace(*m_md);
}

void Agent::obey(const Order &order, Answer &answer)
{
    switch (order.verb) {
    case Order::ALLOCATE: {
        const Area &area =
            m_areas.try_emplace(order.id, order.kind).first->second;

        area.buffer.write(area.start, pattern(order.id, AREA));
        break;
    }
    case Order::FREE:
        m_areas.at(order.id).buffer.free();
        m_areas.erase(order.id);
        break;
    case Order::START_REMAP:
        sim().kernel_begin();
        m_unmapper = std::thread(
            [&area = m_areas.at(order.buffer)] { area.buffer.unmap_chunk(1); });
        wait_until("the unmap", [] { return sim().waiting("cuMemUnmap") > 0; });
        break;
    case Order::SHARE_MANY: {
        const Buffer &many = m_many.emplace(MANY * UNIT, Memory::VMM_FD, MANY);
        uct_mem_h memh     = m_md->reg(many);

        answer.key = m_md->pack(memh, many.ptr(), many.size());
        m_md->dereg(memh);
        break;
    }
    case Order::FREE_MANY:
        m_many.reset();
        break;
    case Order::UNMAP:
        m_areas.at(order.buffer).buffer.unmap_chunk(order.count);
        break;
    case Order::GROW:
    case Order::END_REMAP:
    case Order::REMAP: {
        Area &area = m_areas.at(order.buffer);

        if (order.verb == Order::REMAP) {
            area.buffer.unmap_chunk(order.count);
        } else if (order.verb == Order::END_REMAP) {
            sim().kernel_end();
            m_unmapper.join();
        }
        area.buffer.map_chunk(order.count);
        area.buffer.write(area.start + (order.count * AREA / 2),
                          pattern(order.id, AREA / 2));
        break;
    }
    case Order::READ: {
        const Area &area = m_areas.at(order.id);

        area.buffer.read(area.start, AREA).copy(answer.bytes, AREA);
        break;
    }
    case Order::REGISTER:
        share(order, answer);
        break;
    case Order::DEREGISTER:
        m_md->dereg(m_registrations.extract(order.id).mapped());
        break;
    case Order::INVALIDATE:
        m_md->invalidate(m_registrations.extract(order.id).mapped());
        break;
    case Order::CONNECT:
        connect(order.address);
        break;
    case Order::AWAIT_NO_IMPORTS:
        answer.status[0] =
            eventually([] { return bool(imports_nothing()); }, this)
                ? UCS_OK
                : UCS_ERR_BUSY;
        break;
    case Order::UNPACK:
        answer.status[0] =
            m_rkeys.try_emplace(order.id, order.key, std::nothrow)
                .first->second.status;
        if (answer.status[0] != UCS_OK) {
            m_rkeys.erase(order.id);
        }
        break;
    case Order::POINT: {
        /* The pointer goes with this key; the other keeps the mappings. */
        Rkey rkey(order.key);
        void *pointer = nullptr;

        answer.status[0] =
            uct_rkey_ptr(component(), &rkey.bundle, rkey.address, &pointer);
        m_rkeys.try_emplace(order.id, order.key);
        break;
    }
    case Order::RELEASE:
        m_rkeys.erase(order.id);
        break;
    case Order::PUT:
    case Order::GET:
        post(order);
        break;
    case Order::AWAIT_REFUSAL:
        wait_until("the invalidation", [&] {
            return Rkey(order.key, std::nothrow).status != UCS_OK;
        });
        m_computing = false;
        break;
    case Order::SETTLE:
        settle(answer);
        break;
    case Order::RESET:
        reset();
        break;
    default:
        close(order.verb);
    }
}

} // namespace

void run_agent(Rank &rank, int director)
{
    const Footprint before;
    {
        Agent agent;

        for (;;) {
            const auto order = rank.recv<Order>(director, &agent);
            Answer answer    = {};

            if (order.verb == Order::QUIT) {
                break;
            }

            agent.obey(order, answer);
            answer.timeouts = counter("revoke_timeouts");
            rank.send(director, answer);
        }
    }

    /* Each reset retains the primary context anew. */
    EXPECT_TRUE(before.restored({"primary_refs"}));
}

} // namespace cis_test
