/* SPDX-License-Identifier: BSD-3-Clause
 * Messages, barriers and signals between ranks. */

#include "rank.h"

#include "board.h"

#include <cerrno>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <limits>
#include <unistd.h>
#include <utility>

namespace cis_test
{

/* The job's time limit ends these waits: a peer may have much to do. */
static constexpr double FOREVER = std::numeric_limits<double>::infinity();

Rank::Rank(Board &board, int id, std::string records)
    : m_board(board), m_id(id), m_records(std::move(records))
{
}

int Rank::size() const
{
    return m_board.size();
}

void Rank::wait_for(int rank, const char *what, const Condition &condition,
                    Pollable *worker) const
{
    const Slot &slot = m_board.slot(rank);
    bool met         = false;

    eventually(
        [&] {
            /* Read first: it may meet the condition just before it ends. */
            const bool finished = slot.finished;

            met = condition();
            return met || finished;
        },
        worker, FOREVER);

    if (!met) {
        throw Abandoned("rank " + std::to_string(rank) + " ended before " +
                        what);
    }
}

void Rank::send_bytes(int to, const std::string &bytes)
{
    const size_t length = bytes.size();
    const std::string message =
        std::string(reinterpret_cast<const char *>(&length), sizeof(length)) +
        bytes;
    Pipe &pipe  = m_board.pipe(m_id, to);
    size_t sent = 0;

    wait_for(
        to, "it read a long message",
        [&] {
            sent += pipe.write(message.data() + sent, message.size() - sent);
            return sent == message.size();
        },
        nullptr);
}

void Rank::read(int from, char *bytes, size_t length, Pollable *worker)
{
    Pipe &pipe      = m_board.pipe(from, m_id);
    size_t received = 0;

    wait_for(
        from, "it sent the expected message",
        [&] {
            while ((received < length) && !pipe.empty()) {
                received += pipe.read(bytes + received, length - received);
            }
            return received == length;
        },
        worker);
}

std::string Rank::recv_bytes(int from, Pollable *worker)
{
    size_t length = 0;

    read(from, reinterpret_cast<char *>(&length), sizeof(length), worker);
    std::string bytes(length, '\0');
    read(from, bytes.data(), length, worker);
    return bytes;
}

bool Rank::can_recv(int from) const
{
    return !m_board.pipe(from, m_id).empty();
}

void Rank::recv_exactly(int from, void *value, size_t size, Pollable *worker)
{
    const std::string bytes = recv_bytes(from, worker);

    if (bytes.size() != size) {
        throw Error("expected " + std::to_string(size) + " bytes from rank " +
                    std::to_string(from) + ", got " +
                    std::to_string(bytes.size()));
    }

    memcpy(value, bytes.data(), size);
}

void Rank::notify(int to)
{
    send_bytes(to, "");
}

void Rank::await(int from, Pollable *worker)
{
    char nothing = 0;

    recv_exactly(from, &nothing, 0, worker);
}

void Rank::barrier(Pollable *worker)
{
    const unsigned count = ++m_board.slot(m_id).barriers;

    for (int rank = 0; rank < size(); ++rank) {
        const Slot &slot = m_board.slot(rank);

        wait_for(
            rank, "it reached the barrier",
            [&] { return slot.killed || (slot.barriers >= count); }, worker);
    }
}

uint64_t Rank::sum(uint64_t value, Pollable *worker)
{
    uint64_t total = 0;

    for (int rank = 0; rank < size(); ++rank) {
        send(rank, value);
    }

    for (int rank = 0; rank < size(); ++rank) {
        total += recv<uint64_t>(rank, worker);
    }

    return total;
}

/* The test process sends it, as ranks may not see each other's pids. */
void Rank::signal(int rank, int number, const Condition &taken_effect)
{
    Slot &slot = m_board.slot(rank);

    slot.signal = number;
    wait_until("a signal to reach rank " + std::to_string(rank),
               [&] { return (slot.signal == 0) && taken_effect(); });
}

void Rank::kill(int rank)
{
    signal(rank, SIGKILL, [&] { return m_board.slot(rank).reaped.load(); });
}

/* A rank that was stopped with the simulator's world locked, as it is during
 * cuInit, would block all the others. So the lock is held here meanwhile. */
void Rank::stop(int rank)
{
    const char *world = getenv("CUDASIM_WORLD");
    struct flock lock = {};
    int fd            = -1;

    lock.l_type = F_WRLCK;
    lock.l_len  = 1;
    if ((world != nullptr) && (rank != m_id)) {
        fd = open((std::string(world) + "/locks").c_str(),
                  O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        while ((fcntl(fd, F_OFD_SETLKW, &lock) != 0) && (errno == EINTR)) {
        }
    }

    signal(rank, SIGSTOP,
           [&] { return (rank == m_id) || m_board.slot(rank).stopped; });
    if (fd >= 0) {
        close(fd);
    }
}

void Rank::resume(int rank)
{
    signal(rank, SIGCONT, [] { return true; });
}

void Rank::await_exit(int rank, Pollable *worker)
{
    eventually([&] { return m_board.slot(rank).reaped.load(); }, worker,
               FOREVER);
}

void Rank::await_stop(int rank, Pollable *worker)
{
    wait_for(
        rank, "it stopped", [&] { return m_board.slot(rank).stopped.load(); },
        worker);
}

pid_t Rank::pid(int rank) const
{
    const Slot &slot = m_board.slot(rank);

    wait_until("a rank to start", [&] { return slot.pid != 0; });
    return slot.pid;
}

void Rank::publish(const std::string &name, uint64_t value) const
{
    append_record(m_records, {Record::RESULT, name, std::to_string(value)});
}

void Rank::exit() const
{
    append_record(m_records, {Record::DONE, "", ""});
    m_board.slot(m_id).finished = true;
    ::exit(EXIT_SUCCESS);
}

} // namespace cis_test
