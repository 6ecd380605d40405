/* SPDX-License-Identifier: BSD-3-Clause
 * Forks the processes of a test, connects them and collects their verdicts. */

#include "process.h"

#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace contract
{

static constexpr size_t MAX_BODIES = 64;
static constexpr int PASSED = 70, KILLED_ON_PURPOSE = -1;

namespace
{

/* Shared with the children. */
struct Notes {
    char skip_reason[200];
    bool meant_to_die[MAX_BODIES];
};

} // namespace

static Notes *notes;
static size_t own_index;

static void check(bool ok, const char *what)
{
    if (!ok) {
        throw std::runtime_error(std::string(what) + ": " + strerror(errno));
    }
}

namespace
{

/* A message with room for one descriptor. */
struct Message : msghdr {
    Message(void *data, size_t size) : msghdr(), vector{data, size}
    {
        msg_iov        = &vector;
        msg_iovlen     = 1;
        msg_control    = control;
        msg_controllen = sizeof(control);
    }

    iovec vector;
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
};

} // namespace

void Peer::write(const void *data, size_t size, int fd) const
{
    Message message(const_cast<void *>(data), size);
    auto *header = reinterpret_cast<cmsghdr *>(message.control);

    header->cmsg_len   = CMSG_LEN(sizeof(fd));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type  = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &fd, sizeof(fd));
    if (fd < 0) {
        message.msg_controllen = 0;
    }

    check(sendmsg(m_socket, &message, MSG_NOSIGNAL) == ssize_t(size), "send");
}

int Peer::read(void *data, size_t size) const
{
    Message message(data, size);
    int fd = -1;

    errno = EPIPE;
    check(recvmsg(m_socket, &message, 0) == ssize_t(size), "receive");
    if (const cmsghdr *header = CMSG_FIRSTHDR(&message)) {
        memcpy(&fd, CMSG_DATA(header), sizeof(fd));
    }

    return fd;
}

void Peer::send_fd(int fd) const
{
    write("", 1, fd);
    close(fd);
}

int Peer::receive_fd() const
{
    char byte;
    return read(&byte, 1);
}

void Peer::meet() const
{
    send('m');
    receive<char>();
}

void Peer::wait_for_exit() const
{
    char byte;
    check(recv(m_socket, &byte, 1, 0) <= 0, "an unexpected message");
}

[[noreturn]] static void run_child(const Body &body, int socket)
{
    alarm(120);
    try {
        body(Peer(socket));
    } catch (const std::exception &error) {
        if (notes->skip_reason[0] == '\0') {
            ADD_FAILURE() << error.what();
        }
    }

    pass_and_exit();
}

static pid_t start(const Body &body, const std::string &world, int socket,
                   int other_socket)
{
    fflush(nullptr);
    pid_t pid = fork();

    check(pid >= 0, "fork");
    if (pid == 0) {
        close(other_socket);
        if (!world.empty()) {
            setenv("CUDASIM_WORLD", world.c_str(), 1);
        }

        run_child(body, socket);
    }

    return pid;
}

static int finish(pid_t pid, bool const &meant_to_die)
{
    int status;

    check(waitpid(pid, &status, 0) == pid, "waitpid");
    if (WIFEXITED(status)) {
        return WEXITSTATUS(status);
    }

    return meant_to_die ? KILLED_ON_PURPOSE : (128 + WTERMSIG(status));
}

static std::string make_world()
{
    const char *outer = getenv("CUDASIM_WORLD");
    std::string path  = outer ? (std::string(outer) + "/test.XXXXXX") : "";

    check(!outer || mkdtemp(path.data()), "mkdtemp");
    return path;
}

void run(const std::vector<Body> &bodies)
{
    const std::string world = make_world();
    std::vector<pid_t> pids;

    ASSERT_LE(bodies.size(), MAX_BODIES);
    notes = static_cast<Notes *>(mmap(nullptr, sizeof(Notes),
                                      PROT_READ | PROT_WRITE,
                                      MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    check(notes != MAP_FAILED, "mmap");
    for (size_t first = 0; first < bodies.size(); first += 2) {
        int pair[2];

        check(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) == 0, "socketpair");
        for (size_t i = 0; (i < 2) && (first + i < bodies.size()); i++) {
            own_index = first + i;
            pids.push_back(
                start(bodies[own_index], world, pair[i], pair[1 - i]));
        }

        close(pair[0]);
        close(pair[1]);
    }

    for (size_t i = 0; i < pids.size(); i++) {
        int status = finish(pids[i], notes->meant_to_die[i]);

        EXPECT_TRUE((status == PASSED) || (status == KILLED_ON_PURPOSE))
            << "process " << i << " ended with " << status;
    }

    if (!world.empty()) {
        EXPECT_FALSE(std::filesystem::exists(world + "/misuse"))
            << "the driver was misused";
        std::filesystem::remove_all(world);
    }

    const std::string reason = notes->skip_reason;
    munmap(notes, sizeof(Notes));
    if (!reason.empty()) {
        GTEST_SKIP() << reason;
    }
}

void run_alone(const std::function<void()> &body)
{
    run({[&](const Peer &) { body(); }});
}

std::string in_child(const std::function<void()> &body)
{
    const pid_t pid  = start([&](const Peer &) { body(); }, "", -1, -1);
    const int status = finish(pid, false);

    return (status == PASSED)          ? ""
           : (status == 128 + SIGALRM) ? "hangs"
           : (status > 128)            ? "crashes"
                                       : "fails";
}

void pass_and_exit()
{
    exit(testing::Test::HasFailure() ? 1 : PASSED);
}

void pass_and_leave()
{
    fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : PASSED);
}

bool become_another_user()
{
    constexpr uid_t NOBODY = 65534;
    const char *world      = getenv("CUDASIM_WORLD");

    /* This test's own world, which lies in a folder that is closed to others.
     */
    if (world != nullptr) {
        check((chmod(world, 0777) == 0) && (chdir(world) == 0), "the world");
        setenv("CUDASIM_WORLD", ".", 1);
    }

    return (geteuid() == 0) && (setgid(NOBODY) == 0) && (setuid(NOBODY) == 0);
}

void die()
{
    if (testing::Test::HasFailure()) {
        _exit(1);
    }

    notes->meant_to_die[own_index] = true;
    raise(SIGKILL);
    abort();
}

void skip(const std::string &why)
{
    snprintf(notes->skip_reason, sizeof(notes->skip_reason), "%s", why.c_str());
    throw std::runtime_error(why);
}

bool eventually(const std::function<bool()> &condition)
{
    using namespace std::chrono;
    const auto limit = steady_clock::now() + seconds(20);

    while (!condition()) {
        if (steady_clock::now() > limit) {
            return false;
        }

        std::this_thread::sleep_for(milliseconds(1));
    }

    return true;
}

static const cudasim_t *controls()
{
    static const cudasim_t *const found = cudasim_find();
    return found;
}

bool is_simulated()
{
    return controls() != nullptr;
}

const cudasim_t &sim()
{
    if (!is_simulated()) {
        skip("needs the simulated driver");
    }

    return *controls();
}

void allow_misuse()
{
    /* Also when the controls are hidden, since the simulator still judges. */
    if (const auto *found = static_cast<const cudasim_t *>(
            dlsym(RTLD_DEFAULT, "cudasim_controls"))) {
        found->set("MISUSE", "expect");
    }
}

void if_simulated_set(const char *name, const char *value)
{
    if (is_simulated()) {
        sim().set(name, value);
    }
}

} // namespace contract
