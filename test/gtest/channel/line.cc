/* SPDX-License-Identifier: BSD-3-Clause
 * Sockets that follow wire version 3, without the plugin's own code. */

#include "line.h"

#include <algorithm>
#include <cinttypes>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

namespace cis_test
{
namespace
{

/* The most that the kernel lets one message carry. */
constexpr size_t MAX_FDS = 253;

struct Envelope {
    explicit Envelope(iovec *data)
    {
        header.msg_iov        = data;
        header.msg_iovlen     = 1;
        header.msg_control    = control;
        header.msg_controllen = sizeof(control);
    }

    msghdr header                                                    = {};
    alignas(cmsghdr) char control[CMSG_SPACE(MAX_FDS * sizeof(int))] = {};
};

/* `attach` is bind or connect. */
int socket_for(const cis_id_t &process,
               int (*attach)(int, const sockaddr *, socklen_t))
{
    sockaddr_un name = {AF_UNIX, {}};
    const int length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1,
                                "cuda_ipc_safe/%016" PRIx64 "%016" PRIx64,
                                process.word[0], process.word[1]);
    const int fd     = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    if (attach(fd, reinterpret_cast<const sockaddr *>(&name),
               offsetof(sockaddr_un, sun_path) + 1 + length) != 0) {
        throw Error(std::string(name.sun_path + 1) + ": " + strerror(errno));
    }

    return fd;
}

bool is_ready(int fd, short events, double seconds)
{
    pollfd event = {fd, events, 0};

    return poll(&event, 1, int(seconds * 1000)) == 1;
}

void await(int fd, short events, const char *what)
{
    if (!is_ready(fd, events, scaled(WAIT_LIMIT))) {
        throw Error(std::string("timed out waiting for ") + what);
    }
}

} // namespace

cis_key_t contents(const Key &key)
{
    cis_key_t parsed;

    memcpy(&parsed, key.packed, sizeof(parsed));
    return parsed;
}

Key resealed(const Key &key, const cis_key_t &changed)
{
    cis_key_t sealed = changed;
    Key result       = key;

    cis_key_seal(&sealed);
    memcpy(result.packed, &sealed, sizeof(sealed));
    return result;
}

void as_another_user(const std::function<void()> &action)
{
    constexpr uid_t OTHER = 54321;

    /* The C library's wrapper would change the plugin's threads as well. */
    if ((geteuid() != 0) || (syscall(SYS_setresuid, -1, OTHER, -1) != 0)) {
        throw Skip("only root can act as another user");
    }

    try {
        action();
    } catch (const Error &error) {
        /* Thrown on, it would end the rank as a user who cannot report it. */
        syscall(SYS_setresuid, -1, 0, -1);
        FAIL() << error.what();
    }

    ASSERT_EQ(0, syscall(SYS_setresuid, -1, 0, -1));
}

Line::Line(const Key &key)
    : m_fd(socket_for(contents(key).owner.process, connect))
{
}

Line::~Line()
{
    close(m_fd);
}

bool Line::send(const Bytes &bytes, const std::vector<int> &fds) const
{
    const size_t fds_size = fds.size() * sizeof(int);
    iovec data            = {const_cast<char *>(bytes.data()), bytes.size()};
    Envelope envelope(&data);
    cmsghdr *rights = CMSG_FIRSTHDR(&envelope.header);

    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type  = SCM_RIGHTS;
    rights->cmsg_len   = CMSG_LEN(fds_size);
    std::copy(fds.begin(), fds.end(),
              reinterpret_cast<int *>(CMSG_DATA(rights)));
    envelope.header.msg_controllen = fds.empty() ? 0 : CMSG_SPACE(fds_size);
    return sendmsg(m_fd, &envelope.header, MSG_NOSIGNAL) >= 0;
}

const Line &Line::greet(const Key &key) const
{
    send(cis_hello_t{cis_head(CIS_MESSAGE_HELLO), contents(key).owner.secret,
                     0});
    return *this;
}

cis_message_t Line::receive(size_t *fd_count) const
{
    cis_packet_t packet = {};
    iovec data          = {&packet, sizeof(packet)};
    Envelope envelope(&data);
    size_t count = 0;

    await(m_fd, POLLIN, "a message");
    const ssize_t length = recvmsg(m_fd, &envelope.header, 0);
    if ((length <= 0) || !cis_packet_is_valid(&packet, length)) {
        throw Error("expected a message, got " + std::to_string(length) +
                    " bytes");
    }

    if (const cmsghdr *rights = CMSG_FIRSTHDR(&envelope.header)) {
        const int *fds = reinterpret_cast<const int *>(CMSG_DATA(rights));

        count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        std::for_each(fds, fds + count, close);
    }

    if (fd_count != nullptr) {
        *fd_count = count;
    }

    return packet.message;
}

bool Line::has_hung_up() const
{
    return is_ready(m_fd, POLLRDHUP, 0);
}

testing::AssertionResult Line::hangs_up_in_silence() const
{
    char byte = 0;

    await(m_fd, POLLRDHUP, "a hang-up");
    /* If ours went unread, the first call reports only that. */
    const bool silent =
        (recv(m_fd, &byte, 1, 0) <= 0) && (recv(m_fd, &byte, 1, 0) <= 0);
    return testing::AssertionResult(silent) << "it sent something first";
}

Listener::Listener()
{
    cis_id_generate(&m_process);
    m_fd = socket_for(m_process, bind);
    EXPECT_EQ(0, listen(m_fd, SOMAXCONN));

    m_words = memfd_create("words", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    EXPECT_EQ(0, ftruncate(m_words, sizeof(cis_words_t)));
    EXPECT_EQ(0, fcntl(m_words, F_ADD_SEALS, F_SEAL_SHRINK));
    EXPECT_LT(0, pwrite(m_words, &m_process, sizeof(m_process),
                        offsetof(cis_words_t, process)));
}

Listener::~Listener()
{
    close(m_words);
    close(m_fd);
}

Key Listener::claim(const Key &key) const
{
    cis_key_t changed    = contents(key);
    const uint64_t index = changed.region.id % CIS_WORD_COUNT;
    const uint64_t valid = changed.region.id - index;

    EXPECT_LT(0, pwrite(m_words, &valid, sizeof(valid),
                        offsetof(cis_words_t, word) + (index * sizeof(valid))));
    changed.owner.process = m_process;
    return resealed(key, changed);
}

std::unique_ptr<Line> Listener::accept() const
{
    await(m_fd, POLLIN, "a caller");
    return std::make_unique<Line>(
        accept4(m_fd, nullptr, nullptr, SOCK_CLOEXEC));
}

void Listener::welcome(const Line &line) const
{
    const cis_message_t hello = line.receive();

    EXPECT_EQ(CIS_MESSAGE_HELLO, hello.head.type);
    EXPECT_NE(0U, hello.hello.wants_words);
    line.send(bytes_of(cis_head(CIS_MESSAGE_WORDS)), {m_words});
}

cis_question_msg_t question_about(const Key &key, uint64_t flags)
{
    const cis_key_t parsed = contents(key);

    return {cis_head(CIS_MESSAGE_QUESTION),
            1,
            parsed.region.id,
            parsed.region.base,
            cis_region_end(&parsed.region),
            flags,
            parsed.registration,
            0,
            0};
}

} // namespace cis_test
