/* SPDX-License-Identifier: BSD-3-Clause
 * The actors of a scripted test, and the orders that pass between them. */

#include "stage.h"

#include <array>

namespace cis_test
{

Actor::Actor(Rank &rank) : rank(rank), iface(md)
{
}

Actor::~Actor()
{
    close();
}

void Actor::close()
{
    release();
    m_eps.clear();
    iface.close();
    for (uct_mem_h memh : m_registrations) {
        EXPECT_TRUE((md.handle == nullptr) ||
                    (uct_md_mem_dereg(md.handle, memh) == UCS_OK));
    }

    m_registrations.clear();
    md.close();
}

uint64_t Actor::new_seed()
{
    return (uint64_t(rank.id()) << 32) + ++m_seeds;
}

Offer Actor::offer(Memory kind, size_t size, size_t chunks)
{
    return offer(std::make_unique<Buffer>(size, kind, chunks));
}

Offer Actor::offer(std::unique_ptr<Buffer> buffer)
{
    const uint64_t seed = new_seed();

    buffer->fill(seed);
    Offer whole = share(*buffer, seed);
    whole.slot  = m_buffers.size();
    m_buffers.push_back(std::move(buffer));
    return whole;
}

Offer Actor::offer_on(int device, Memory kind, size_t size)
{
    CUcontext popped = nullptr;

    m_contexts.emplace_back(device);
    const Offer made = offer(kind, size);
    CHECK_CU(cuCtxPopCurrent(&popped));
    return made;
}

Offer Actor::share(const Buffer &buffer, uint64_t seed)
{
    uct_mem_h memh = m_registrations.emplace_back(md.reg(buffer));

    return {md.pack(memh, buffer.ptr(), buffer.size()),
            iface.address(),
            rank.id(),
            SIZE_MAX,
            seed,
            0,
            memh};
}

Offer Actor::trade(const Offer &mine)
{
    rank.send(rank.peer(), mine);
    return rank.recv<Offer>(rank.peer());
}

Offer Actor::slice(const Offer &whole, size_t start, size_t length)
{
    void *address = buffer(whole).ptr(start);
    Offer part    = whole;

    part.start = start;
    part.memh  = m_registrations.emplace_back(md.reg(address, length));
    part.key   = md.pack(part.memh, address, length);
    return part;
}

Offer Actor::refill(const Offer &offer)
{
    Offer next = offer;

    next.seed = new_seed();
    buffer(offer).fill(next.seed);
    next.key =
        md.pack(offer.memh, buffer(offer).ptr(offer.start), offer.key.length);
    return next;
}

Buffer &Actor::buffer(const Offer &offer) const
{
    return *m_buffers.at(offer.slot);
}

void Actor::dereg(const Offer &offer)
{
    m_registrations.remove(offer.memh);
    md.dereg(offer.memh);
}

void Actor::invalidate(const Offer &offer)
{
    m_registrations.remove(offer.memh);
    md.invalidate(offer.memh);
}

void Actor::free(const Offer &offer) const
{
    buffer(offer).free();
}

Ep &Actor::ep(const Offer &offer)
{
    return m_eps.try_emplace(offer.rank, iface, offer.address).first->second;
}

testing::AssertionResult Actor::reads(const Offer &offer)
{
    const Rkey rkey(offer.key, std::nothrow);

    if (rkey.status != UCS_OK) {
        return testing::AssertionFailure()
               << "unpack: " << ucs_status_string(rkey.status);
    }

    return reads(offer, rkey);
}

testing::AssertionResult Actor::reads(const Offer &offer, const Rkey &rkey)
{
    const Buffer local(offer.key.length);
    const Route route;
    const ucs_status_t status = ep(offer).get_sync(local, rkey);

    if (status != UCS_OK) {
        return testing::AssertionFailure()
               << "get: " << ucs_status_string(status);
    }

    const testing::AssertionResult right =
        local.holds(offer.seed, 0, local.size(), offer.start);
    return right ? route.carried(local.size()) : right;
}

Rkey &Actor::keep(const Offer &offer)
{
    return m_kept.emplace_back(offer.key);
}

void Actor::release()
{
    m_kept.clear();
}

testing::AssertionResult falls_back(const Key &key, const std::string &reason)
{
    const uint64_t all_before = counter("fallbacks");
    const uint64_t before     = counter("fallback_" + reason);
    const Rkey rkey(key, std::nothrow);
    const uint64_t all      = counter("fallbacks") - all_before;
    const uint64_t this_one = counter("fallback_" + reason) - before;

    return testing::AssertionResult((rkey.status == UCS_ERR_UNREACHABLE) &&
                                    (all == 1) && (this_one == 1))
           << "unpack: " << ucs_status_string(rkey.status) << ", with " << all
           << " fallbacks, " << this_one << " of them " << reason;
}

/* All ranks run one program, so its functions are equally far apart in each. */
static intptr_t anchor()
{
    return reinterpret_cast<intptr_t>(&Remote::serve);
}

void Remote::order(Performer performer, const void *action, size_t size) const
{
    rank.send(id, reinterpret_cast<intptr_t>(performer) - anchor());
    rank.send_bytes(id, {static_cast<const char *>(action), size});
}

void Remote::serve(Actor &actor)
{
    while (const auto distance = actor.rank.recv<intptr_t>(0)) {
        const std::string bytes = actor.rank.recv_bytes(0);
        std::vector<max_align_t> action((bytes.size() / sizeof(max_align_t)) +
                                        1);

        memcpy(action.data(), bytes.data(), bytes.size());
        reinterpret_cast<Performer>(anchor() + distance)(actor, action.data());
    }
}

bool Remote::finished() const
{
    return rank.can_recv(id);
}

void Remote::finish() const
{
    rank.await(id);
}

Offer Remote::offer(Memory kind, size_t size, size_t chunks) const
{
    return call([=](Actor &it) { return it.offer(kind, size, chunks); });
}

Offer Remote::offer_on(int device, Memory kind, size_t size) const
{
    return call([=](Actor &it) { return it.offer_on(device, kind, size); });
}

Bytes Remote::contents(const Offer &offer) const
{
    return call([=](Actor &it) { return it.buffer(offer).read(); });
}

void Remote::invalidate(const Offer &offer) const
{
    call([=](Actor &it) { it.invalidate(offer); });
}

void Remote::free(const Offer &offer) const
{
    call([=](Actor &it) { it.free(offer); });
}

void Remote::read(const Offer &offer) const
{
    call([=](Actor &it) { EXPECT_TRUE(it.reads(offer)); });
}

void Remote::keep(const Offer &offer) const
{
    call([=](Actor &it) { EXPECT_TRUE(it.reads(offer, it.keep(offer))); });
}

uint64_t Remote::counter(const char *name) const
{
    std::array<char, 64> copy = {};

    strncpy(copy.data(), name, copy.size() - 1);
    return call([=](Actor &) { return cis_test::counter(copy.data()); });
}

void Remote::expect_no_imports() const
{
    call([](Actor &) { EXPECT_TRUE(imports_nothing()); });
}

Stage::Stage(Memory kind) : m_kind(kind)
{
    const std::string patience = std::to_string(scaled(WAIT_LIMIT)) + "s";

    setting("SHORT_TIMEOUT", patience);
    setting("REVOKE_TIMEOUT", patience);
    setting("PEER_TIMEOUT", patience);
    if ((kind == Memory::VMM_FABRIC) || (kind == Memory::POOL_FABRIC)) {
        env("CUDASIM_CLUSTER", "1");
        env("CUDASIM_IMEX", "1");
    }

    if ((kind == Memory::POOL_FD) || (kind == Memory::POOL_FABRIC)) {
        env("UCX_CUDA_COPY_ASYNC_MEM_TYPE", "cuda");
    }
}

Stage &Stage::with_default_waits()
{
    for (const std::string wait : {"SHORT", "REVOKE", "PEER"}) {
        unset_env("UCX_CUDA_IPC_SAFE_" + wait + "_TIMEOUT");
    }
    return *this;
}

Stage &Stage::without_timer()
{
    setting("GATHER_TIME", "1000s");
    return *this;
}

bool Stage::direct(int followers, const Body &script)
{
    return run(1 + followers, [&](Rank &r) {
        if (prelude) {
            prelude();
        }

        if (r.id() != 0) {
            Actor actor(r);

            Remote::serve(actor);
            return;
        }

        script(r);
        for (int id = 1; id < r.size(); ++id) {
            r.send(id, intptr_t(0));
        }
    });
}

bool Stage::play(const std::function<void(Actor &)> &script, int followers)
{
    return direct(followers, [&](Rank &r) {
        Actor me(r);

        script(me);
    });
}

bool Stage::play(const std::function<void(Actor &, const Remote &)> &script)
{
    return play([&](Actor &me) { script(me, Remote(me.rank, 1)); }, 1);
}

bool Stage::play(
    const std::function<void(Actor &, const Remote &, const Remote &)> &script)
{
    return play(
        [&](Actor &me) { script(me, Remote(me.rank, 1), Remote(me.rank, 2)); },
        2);
}

bool Stage::play(const std::function<void(const Remote &)> &script)
{
    return direct(1, [&](Rank &r) { script(Remote(r, 1)); });
}

uint64_t exports_in(Memory kind, size_t chunks)
{
    return ((kind == Memory::VMM_FD) || (kind == Memory::VMM_FABRIC)) ? chunks
                                                                      : 1;
}

void expect_revoked(const char *since, double start, uint64_t mappings)
{
    EXPECT_TRUE(reaches("closes", mappings));
    note(std::string("closed after ") + since, (now() - start) * 1e3, "ms");
    EXPECT_TRUE(imports_nothing());
    EXPECT_EQ(mappings, counter("revocations"));
}

void note(const std::string &what, double value, const char *unit)
{
    printf("%s: %.1f %s\n", what.c_str(), value, unit);
}

} // namespace cis_test
