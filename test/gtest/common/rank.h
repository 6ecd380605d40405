/* SPDX-License-Identifier: BSD-3-Clause
 * What a rank's body uses to talk to the other ranks of its job. */

#ifndef CIS_TEST_RANK_H
#define CIS_TEST_RANK_H

#include "base.h"

#include <sys/types.h>
#include <type_traits>

namespace cis_test
{

class Board;

/* Thrown by a wait for a rank that has already ended. */
struct Abandoned : Error {
    using Error::Error;
};

/* One thread at a time may use a Rank. None of this goes through UCX.
 *
 * A call that waits takes an optional worker, and progresses it meanwhile. A
 * UCP rank nearly always needs that: r.barrier(&ucp). Without one, the rank is
 * an application that never calls progress. */
class Rank
{
public:
    Rank(Board &board, int id, std::string records);

    int id() const
    {
        return m_id;
    }

    /* The other rank of a pair. */
    int peer() const
    {
        return m_id ^ 1;
    }

    int size() const;

    /* Messages between two ranks arrive in order. Sending does not wait for
     * the receiver, unless 256 KiB are unread. */
    void send_bytes(int to, const std::string &bytes);
    std::string recv_bytes(int from, Pollable *worker = nullptr);

    /* Whether a message has arrived. */
    bool can_recv(int from) const;

    /* For plain values: numbers, Key, UctAddress, structs of those. */
    template <typename T> void send(int to, const T &value)
    {
        static_assert(std::is_trivially_copyable_v<T>, "use send_bytes");
        send_bytes(to, {reinterpret_cast<const char *>(&value), sizeof(T)});
    }

    template <typename T> T recv(int from, Pollable *worker = nullptr)
    {
        T value;

        recv_exactly(from, &value, sizeof(T), worker);
        return value;
    }

    /* An empty message: "I have got this far". */
    void notify(int to);
    void await(int from, Pollable *worker = nullptr);

    /* Waits for all ranks, except those that were killed. */
    void barrier(Pollable *worker = nullptr);

    /* Collective: the sum of every rank's value. */
    uint64_t sum(uint64_t value, Pollable *worker = nullptr);

    /* SIGKILL, SIGSTOP and SIGCONT; each returns once it has taken effect. A
     * rank may name itself. Dying by kill() is not a failure. */
    void kill(int rank);
    void stop(int rank);
    void resume(int rank);

    /* Waits until the rank's process is gone, or has stopped. */
    void await_exit(int rank, Pollable *worker = nullptr);
    void await_stop(int rank, Pollable *worker = nullptr);

    /* The rank's process id, as seen from outside any namespace of the job. */
    pid_t pid(int rank) const;

    /* Leaves a number for Job::result(). */
    void publish(const std::string &name, uint64_t value) const;

    /* Calls exit() now, with everything still open, as a careless application
     * does. Ending the process in any other way fails the test. */
    [[noreturn]] void exit() const;

private:
    void recv_exactly(int from, void *value, size_t size, Pollable *worker);
    void read(int from, char *bytes, size_t length, Pollable *worker);
    void signal(int rank, int number, const Condition &taken_effect);
    void wait_for(int rank, const char *what, const Condition &condition,
                  Pollable *worker) const;

    Board &m_board;
    int m_id;
    std::string m_records;
};

} // namespace cis_test

#endif
