/* SPDX-License-Identifier: BSD-3-Clause
 * Runs the bodies of a test in processes of their own.
 *
 * The test program itself never initialises CUDA, so it can fork, and no test
 * sees another's contexts or faults. On the simulator each run() gets a fresh
 * world, and any misuse that the body did not expect fails the test. */

#ifndef CONTRACT_PROCESS_H
#define CONTRACT_PROCESS_H

#include "cudasim.h"

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

namespace contract
{

/* A process's connection to the other one of a pair. A call throws if that one
 * is gone. */
class Peer
{
public:
    explicit Peer(int socket) : m_socket(socket)
    {
    }

    template <typename T> void send(const T &value) const
    {
        write(&value, sizeof(value), -1);
    }

    template <typename T> T receive() const
    {
        T value;
        read(&value, sizeof(value));
        return value;
    }

    /* Closes `fd` here. */
    void send_fd(int fd) const;
    int receive_fd() const;

    /* Returns once both have called it. */
    void meet() const;

    /* Returns once the other has exited. Its memory may go a little later. */
    void wait_for_exit() const;

private:
    void write(const void *data, size_t size, int fd) const;
    int read(void *data, size_t size) const;

    int m_socket;
};

using Body = std::function<void(const Peer &)>;

/* Bodies 0 and 1 are each other's Peer, as are 2 and 3, and so on. */
void run(const std::vector<Body> &bodies);
void run_alone(const std::function<void()> &body);

/* In a body: end this process with SIGKILL, or the whole test as skipped. */
[[noreturn]] void die();
[[noreturn]] void skip(const std::string &why);

/* In a body that has not started the driver: runs `body` in a child. Returns ""
 * if that passed, or else "fails", "crashes" or "hangs". */
std::string in_child(const std::function<void()> &body);

/* In a body: exit() as at its end. */
[[noreturn]] void pass_and_exit();

/* The same without exit handlers, where a leak checker's would not work. */
[[noreturn]] void pass_and_leave();

/* In a body that has not started the driver. Only root can. */
bool become_another_user();

/* Polls, for at most 20 seconds. */
bool eventually(const std::function<bool()> &condition);

/* In a body: the simulator's controls. On a real driver the test is skipped. */
const cudasim_t &sim();
bool is_simulated();

/* For a body that breaks the driver's rules on purpose. */
void allow_misuse();

/* A setting that a real driver does not need. Give it before cuInit(). */
void if_simulated_set(const char *name, const char *value);

} // namespace contract

#endif
