/* SPDX-License-Identifier: BSD-3-Clause
 * One process of a program. It uses only UCP and the driver. */

#include "program.h"

#include <fcntl.h>
#include <fstream>
#include <sys/mman.h>
#include <unistd.h>

namespace cis_test
{
namespace
{

struct Owned {
    explicit Owned(Memory kind) : buffer(BUFFER_SIZE, kind)
    {
    }

    Buffer buffer;
    Bytes model;
    std::optional<UcpMemory> mapped;
};

struct Peer {
    std::optional<UcpEp> ep;
    std::map<uint64_t, UcpRkey> keys;
};

class Player : public Pollable
{
public:
    Player(Rank &rank, const Job &job, const Program &program);
    ~Player() override;
    Player(const Player &)            = delete;
    Player &operator=(const Player &) = delete;

    unsigned progress() override
    {
        const State state = m_switches.wanted[m_rank.id()];

        return ((state == State::PROGRESSING) || (state == State::IN_KERNEL))
                   ? m_ucp->progress()
                   : 0;
    }

    /* Throws Error if UCP fails or a byte is wrong. */
    void obey(const Call &call);

private:
    std::string path(const char *what, uint64_t id) const
    {
        return m_job.dir() + "/" + what + std::to_string(id);
    }

    void run_kernels();
    void open();
    void post(const Call &call);
    void finish();
    void check(const Call &call);

    Rank &m_rank;
    const Job &m_job;
    const Program &m_program;
    Switches &m_switches;
    std::optional<Ucp> m_ucp;
    std::map<uint64_t, Owned> m_buffers;
    std::map<int, Peer> m_peers;
    std::vector<ucs_status_ptr_t> m_requests;
    std::atomic<bool> m_ending = false;
    std::thread m_kernels;
};

Player::Player(Rank &rank, const Job &job, const Program &program)
    : m_rank(rank), m_job(job), m_program(program),
      m_switches(Switches::of(job))
{
    open();
    m_kernels = std::thread([this] { run_kernels(); });
}

Player::~Player()
{
    m_ending = true;
    m_kernels.join();
}

void Player::run_kernels()
{
    std::atomic<bool> &running = m_switches.in_kernel[m_rank.id()];

    while (!m_ending) {
        const bool wanted = m_switches.wanted[m_rank.id()] == State::IN_KERNEL;

        if (wanted != running) {
            (wanted ? sim().kernel_begin : sim().kernel_end)();
            running = wanted;
        }
        usleep(1000);
    }
}

void Player::open()
{
    std::ofstream(path("address", m_rank.id())) << m_ucp.emplace().address();
}

void Player::post(const Call &call)
{
    const Peer &peer    = m_peers.at(call.peer);
    const size_t length = call.pieces.length;
    const bool tag      = call.api == Api::TAG;

    for (size_t n = 0; n < call.pieces.count; ++n) {
        const size_t at = call.pieces.start + (n * call.pieces.stride);
        void *piece     = m_buffers.at(call.buffer).buffer.ptr(at);
        ucs_status_ptr_t &request = m_requests.emplace_back();

        if ((call.verb == Call::SEND) || (call.verb == Call::FORCE)) {
            request = tag ? peer.ep->tag_send(piece, length)
                          : peer.ep->am_send(piece, length);
        } else if (call.verb == Call::RECEIVE) {
            request = tag ? m_ucp->tag_recv(piece, length)
                          : m_ucp->am_recv(piece, length);
        } else if (call.verb == Call::GET) {
            request = peer.ep->get(piece, length, peer.keys.at(call.key), at);
        } else {
            request = peer.ep->put(piece, length, peer.keys.at(call.key), at);
        }
    }
}

void Player::finish()
{
    CHECK_UCS(m_ucp->wait_all(std::exchange(m_requests, {})));
}

void Player::check(const Call &call)
{
    Owned &owned = m_buffers.at(call.buffer);

    for (size_t n = 0; n < call.pieces.count; ++n) {
        const size_t at = call.pieces.start + (n * call.pieces.stride);

        owned.model.replace(at, call.pieces.length,
                            pattern(call.seed, call.pieces.length, at));
    }

    if (const auto right = owned.buffer.equals(owned.model); !right) {
        throw Error(right.message());
    }
}

void Player::obey(const Call &call)
{
    switch (call.verb) {
    case Call::CONNECT:
        m_peers[call.peer].ep.emplace(
            *m_ucp, read_file(path("address", call.peer)), m_program.mode);
        break;
    case Call::DISCONNECT:
        m_peers.at(call.peer).keys.clear();
        CHECK_UCS(m_peers.at(call.peer).ep->close());
        break;
    case Call::ALLOCATE:
    case Call::FILL: {
        Owned &owned =
            m_buffers.try_emplace(call.buffer, call.kind).first->second;

        owned.model = pattern(call.seed, BUFFER_SIZE);
        owned.buffer.write(0, owned.model);
        break;
    }
    case Call::FREE:
        m_buffers.at(call.buffer).mapped.reset();
        m_buffers.at(call.buffer).buffer.free();
        m_buffers.erase(call.buffer);
        break;
    case Call::SEND:
        post(call);
        break;
    case Call::RECEIVE:
    case Call::GET:
        post(call);
        finish();
        check(call);
        break;
    case Call::FINISH:
        finish();
        break;
    case Call::MAP:
        if (Owned &owned = m_buffers.at(call.buffer); !owned.mapped) {
            std::ofstream(path("key", call.buffer))
                << owned.mapped.emplace(*m_ucp, owned.buffer).pack();
        }
        break;
    case Call::UNPACK: {
        Peer &peer = m_peers.at(call.peer);

        peer.keys.erase(call.key);
        peer.keys.try_emplace(call.key, *peer.ep,
                              read_file(path("key", call.key)));
        break;
    }
    case Call::PUT:
        post(call);
        finish();
        CHECK_UCS(m_peers.at(call.peer).ep->flush());
        break;
    case Call::CHECK:
        check(call);
        break;
    case Call::FORK:
        in_a_child([] {});
        break;
    case Call::RESET:
        m_buffers.clear();
        m_ucp.reset();
        reset_primary_context(m_program.two_devices ? m_rank.id() % 2 : 0);
        open();
        break;
    case Call::EXIT:
        m_rank.exit();
    case Call::FORCE:
        post(call);
        m_ucp->progress();
        m_peers.at(call.peer).keys.clear();
        m_peers.at(call.peer).ep->close(UCP_EP_CLOSE_FLAG_FORCE);
        m_ucp->wait_all(std::exchange(m_requests, {}));
        break;
    case Call::OUTLIVE:
        post(call);
        m_ucp->wait_all(std::exchange(m_requests, {}));
        wait_until(
            "the error callback", [&] { return !m_ucp->ep_errors.empty(); },
            &*m_ucp);
        break;
    default:
        break;
    }
}

} // namespace

Switches &Switches::of(const Job &job)
{
    const int fd = open((job.dir() + "/switches").c_str(),
                        O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    void *memory = (ftruncate(fd, sizeof(Switches)) == 0)
                       ? mmap(nullptr, sizeof(Switches), PROT_READ | PROT_WRITE,
                              MAP_SHARED, fd, 0)
                       : MAP_FAILED;

    close(fd);
    if (memory == MAP_FAILED) {
        throw Error("cannot map the switches");
    }

    return *static_cast<Switches *>(memory);
}

void run_player(Rank &rank, const Job &job, const Program &program)
{
    Player player(rank, job, program);
    uint64_t imported = 0, relayed = 0;

    rank.barrier();
    for (;;) {
        const auto call = rank.recv<Call>(0, &player);
        Reply reply     = {true, 0, 0};

        if (call.verb == Call::QUIT) {
            return;
        }

        try {
            player.obey(call);
        } catch (const Error &error) {
            puts(error.what());
            reply.done = false;
        }

        reply.imported = sim().counter(CUDASIM_BYTES_IMPORTED) - imported;
        imported += reply.imported;
        reply.relayed = is_stock() ? 0 : (counter("relayed_bytes") - relayed);
        relayed += reply.relayed;
        rank.send(0, reply);
    }
}

} // namespace cis_test
