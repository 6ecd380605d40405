/* SPDX-License-Identifier: BSD-3-Clause
 * Speaks the channel's protocol by hand, to the processes of one test. */

#ifndef CIS_TEST_LINE_H
#define CIS_TEST_LINE_H

#include "common/fixture.h"

/* C leaves out the fields that are zero. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
extern "C" {
#include <channel/message.h>
#include <channel/words.h>
}
#pragma GCC diagnostic pop

namespace cis_test
{

cis_key_t contents(const Key &key);

/* The key with other contents, under a check that fits them. */
Key resealed(const Key &key, const cis_key_t &changed);

/* Runs the action with this thread, and no other, as a user who owns nothing.
 * Throws Skip unless the process is root. */
void as_another_user(const std::function<void()> &action);

template <typename T> Bytes bytes_of(const T &value)
{
    return {reinterpret_cast<const char *>(&value), sizeof(value)};
}

/* One end of a connection. Its waits throw Error at the fixture's limit. */
class Line
{
public:
    explicit Line(int fd) : m_fd(fd)
    {
    }

    /* Calls the process that packed the key. */
    explicit Line(const Key &key);
    ~Line();
    Line(const Line &)            = delete;
    Line &operator=(const Line &) = delete;

    /* Waits for room. False if the other end has hung up. */
    bool send(const Bytes &bytes, const std::vector<int> &fds = {}) const;

    template <typename T, typename = decltype(T::head)>
    bool send(const T &message) const
    {
        return send(bytes_of(message));
    }

    /* As an importer begins. Returns this line. */
    const Line &greet(const Key &key) const;

    /* The next message. Descriptors are counted and closed. */
    cis_message_t receive(size_t *fd_count = nullptr) const;

    bool has_hung_up() const;

    /* Waits until it has, and checks that nothing was left to read. */
    testing::AssertionResult hangs_up_in_silence() const;

private:
    int m_fd;
};

/* Listens under a new process id, with validity words of its own. */
class Listener
{
public:
    Listener();
    ~Listener();
    Listener(const Listener &)            = delete;
    Listener &operator=(const Listener &) = delete;

    /* A real key, changed to send its importer here. */
    Key claim(const Key &key) const;

    std::unique_ptr<Line> accept() const;

    /* Takes a caller's HELLO, and sends it the words. */
    void welcome(const Line &line) const;

private:
    cis_id_t m_process = {};
    int m_fd;
    int m_words;
};

/* What an importer sends for this key's first region. */
cis_question_msg_t question_about(const Key &key, uint64_t flags = 0);

} // namespace cis_test

#endif
