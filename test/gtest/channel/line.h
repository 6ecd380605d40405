/* SPDX-License-Identifier: BSD-3-Clause
 * Speaks the channel's protocol by hand, to the processes of one test. */

#ifndef CIS_TEST_LINE_H
#define CIS_TEST_LINE_H

#include "common/fixture.h"

/* C leaves out the fields that are zero. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
extern "C" {
#include <base/span_key.h>
}
#pragma GCC diagnostic pop

namespace cis_test
{

/* For a key to a span: what the first release would pack for its first chunk.
 */
cis_key_t contents(const Key &key);

/* The key with other contents, under checksums that fit them. */
Key resealed(const Key &key, const cis_key_t &changed);

/* Runs the action with this thread, and no other, as a user who owns nothing.
 * Throws Skip unless the process is root. */
void as_another_user(const std::function<void()> &action);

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
    bool send(const cis_message_t &message) const;

    /* The next message. Descriptors are counted and closed. */
    cis_message_t receive(size_t *fd_count = nullptr) const;

    bool has_hung_up() const;

    /* Waits until it has, and checks that nothing was left to read. */
    testing::AssertionResult hangs_up_in_silence() const;

private:
    int m_fd;
};

/* Listens under a new process id. */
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

private:
    cis_id_t m_process = {};
    int m_fd;
};

template <typename T> Bytes bytes_of(const T &value)
{
    return {reinterpret_cast<const char *>(&value), sizeof(value)};
}

/* What an importer sends for this key, asking for `count` descriptors. */
cis_message_t open_request(const Key &key, unsigned count = 0);

} // namespace cis_test

#endif
