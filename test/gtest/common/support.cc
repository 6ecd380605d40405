/* SPDX-License-Identifier: BSD-3-Clause
 * What the safety tests share. */

#include "support.h"

#include "interpose.h"

#include <algorithm>
#include <unistd.h>

namespace cis_test::safety
{
namespace
{

struct Command {
    enum Verb {
        SHARE,
        READ,
        FREE,
        QUIT
    } verb;
    uint64_t address = 0;
    size_t size      = 0;
    uint64_t seed    = 0;
    Memory kind      = Memory::PLAIN;
    int device       = 0;
};

struct Served {
    Served(const Md &md, const Command &command)
        : context(command.device), buffer(command.size, command.kind, 2),
          md(md), memh(md.reg(buffer))
    {
        buffer.fill(command.seed);
    }

    ~Served()
    {
        EXPECT_EQ(UCS_OK, uct_md_mem_dereg(md.handle, memh));
    }

    Served(const Served &)            = delete;
    Served &operator=(const Served &) = delete;

    const Context context;
    const Buffer buffer;
    const Md &md;
    uct_mem_h memh;
};

constexpr std::pair<const char *, cudasim_counter_t> DRIVER_OBJECTS[] = {
    {"contexts", CUDASIM_CONTEXTS},
    {"primary_refs", CUDASIM_PRIMARY_REFS},
    {"streams", CUDASIM_STREAMS},
    {"events", CUDASIM_EVENTS},
    {"allocations", CUDASIM_ALLOCATIONS},
    {"host_allocations", CUDASIM_HOST_ALLOCATIONS},
    {"ipc_mappings", CUDASIM_IPC_MAPPINGS},
    {"vmm_handles", CUDASIM_VMM_HANDLES},
    {"vmm_mappings", CUDASIM_VMM_MAPPINGS},
    {"vmm_reservations", CUDASIM_VMM_RESERVATIONS},
    {"pools", CUDASIM_POOLS},
    {"pool_imports", CUDASIM_POOL_IMPORTS},
    {"pending_copies", CUDASIM_PENDING_COPIES}};

} // namespace

void serve(Rank &rank, int client)
{
    const Md md;
    const Iface iface(md);
    std::map<uint64_t, std::unique_ptr<Served>> served;

    rank.send(client, iface.address());
    for (;;) {
        const auto command = rank.recv<Command>(client);

        if (command.verb == Command::SHARE) {
            auto one      = std::make_unique<Served>(md, command);
            const Key key = md.pack(one->memh, one->buffer.ptr(), command.size);

            served[key.address] = std::move(one);
            rank.send(client, key);
        } else if (command.verb == Command::READ) {
            rank.send_bytes(client, served.at(command.address)->buffer.read());
        } else if (command.verb == Command::FREE) {
            served.erase(command.address);
            rank.notify(client);
        } else {
            return;
        }
    }
}

Exporter::Exporter(Rank &rank, int server)
    : rank(rank), server(server), address(rank.recv<UctAddress>(server))
{
}

Exporter::~Exporter()
{
    try {
        rank.send(server, Command{Command::QUIT});
    } catch (const Abandoned &) {
        return; /* It has ended already. */
    }
}

Key Exporter::share(size_t size, uint64_t seed, Memory kind, int device)
{
    rank.send(server, Command{Command::SHARE, 0, size, seed, kind, device});
    return rank.recv<Key>(server);
}

Bytes Exporter::read(const Key &key)
{
    rank.send(server, Command{Command::READ, key.address});
    return rank.recv_bytes(server);
}

void Exporter::free(const Key &key)
{
    rank.send(server, Command{Command::FREE, key.address});
    rank.await(server);
}

Options &add_client(Job &job, const ClientBody &body)
{
    job.add([](Rank &r) { serve(r, 1); });
    return job.add([body](Rank &r) {
        Exporter exporter(r, 0);

        body(exporter);
    });
}

bool run_client(const ClientBody &body)
{
    Job job;

    add_client(job, body);
    return job.run();
}

Link::Link(const UctAddress &remote) : iface(md), ep(iface, remote)
{
}

testing::AssertionResult Link::reads(const Key &key, uint64_t seed) const
{
    const Buffer local(key.length);
    const Route route;
    const Rkey rkey(key, std::nothrow);
    const ucs_status_t status =
        (rkey.status == UCS_OK) ? ep.get_sync(local, rkey) : rkey.status;

    if (status != UCS_OK) {
        return testing::AssertionFailure()
               << ((rkey.status == UCS_OK) ? "get: " : "unpack: ")
               << ucs_status_string(status);
    }

    const testing::AssertionResult right = local.holds(seed);
    return right ? route.carried(key.length) : right;
}

Window::Window(const Ep &ep, const Buffer &local, const Rkey &rkey,
               size_t count, size_t start)
    : m_start(start)
{
    for (size_t i = 0; i < count; ++i) {
        Completion &done    = m_done.emplace_back();
        const size_t offset = start + span(i);
        const ucs_status_t status =
            ep.put({local, offset, PIECE}, rkey, offset, &done);

        if (status != UCS_INPROGRESS) {
            done.status = status;
            done.calls += 1;
        }
    }
}

size_t Window::ended() const
{
    return std::count_if(m_done.begin(), m_done.end(),
                         [](const auto &done) { return done.calls != 0; });
}

size_t Window::failed() const
{
    return std::count_if(m_done.begin(), m_done.end(), [](const auto &done) {
        return done.status != UCS_OK;
    });
}

void Window::wait(Pollable &worker) const
{
    wait_until(
        "the puts to end", [this] { return ended() == m_done.size(); },
        &worker);
    worker.progress();
    for (const Completion &done : m_done) {
        EXPECT_EQ(1, done.calls);
    }
}

void Window::model(const Bytes &local, Bytes &remote) const
{
    for (size_t i = 0; i < m_done.size(); ++i) {
        const size_t offset = m_start + span(i);

        if (m_done[i].status == UCS_OK) {
            remote.replace(offset, PIECE, local, offset, PIECE);
        }
    }
}

LateRelease::LateRelease(Hold &hold, double seconds)
    : m_thread([&hold, seconds] {
          usleep(useconds_t(seconds * 1e6));
          hold.release();
      })
{
}

LateRelease::~LateRelease()
{
    m_thread.join();
}

uint64_t pending_copies()
{
    return sim().counter(CUDASIM_PENDING_COPIES);
}

Footprint::Footprint(Scope scope) : m_scope(scope)
{
    /* Gauges first: reading one waits for the module's lock, under which its
     * threads answer a peer and only then free what the answer was about. */
    for (const char *gauge : {"mappings", "mapped_bytes", "exports",
                              "registrations", "keys", "peers"}) {
        m_counts[gauge] = int64_t(counter(gauge));
    }

    m_counts["heap_blocks"] = module_heap_blocks();
    m_counts["descriptors"] = int64_t(open_descriptors());
    m_counts["sockets"]     = int64_t(open_sockets());
    m_counts["threads"]     = int64_t(running_threads());

    if ((scope == ALL) && on_sim()) {
        for (const auto &[name, object] : DRIVER_OBJECTS) {
            m_counts[name] = int64_t(sim().counter(object));
        }
    }
}

testing::AssertionResult
Footprint::restored(const std::set<std::string> &ignored) const
{
    std::string changes;

    /* A thread stays in /proc for a moment after it has been joined. */
    eventually(
        [&] { return int64_t(running_threads()) <= m_counts.at("threads"); },
        nullptr, 5);
    for (const auto &[name, count] : Footprint(m_scope).m_counts) {
        if ((count != m_counts.at(name)) && (ignored.count(name) == 0)) {
            changes += " " + name + " " + std::to_string(m_counts.at(name)) +
                       " -> " + std::to_string(count);
        }
    }

    return testing::AssertionResult(changes.empty()) << "changed:" << changes;
}

std::string Footprint::text() const
{
    std::string all;

    for (const auto &[name, count] : m_counts) {
        if (count != 0) {
            all +=
                (all.empty() ? "" : " ") + name + "=" + std::to_string(count);
        }
    }

    return all;
}

uint64_t number_from_env(const char *name, uint64_t otherwise)
{
    const char *value = getenv(name);

    return (value == nullptr) ? otherwise : std::stoull(value);
}

} // namespace cis_test::safety
