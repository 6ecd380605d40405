/* SPDX-License-Identifier: BSD-3-Clause
 * Starts a rank's process: its command, environment and namespaces. */

#include "process.h"

#include <cerrno>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

namespace cis_test
{
namespace
{

const char *const IDENTITY_VARIABLE = "CIS_TEST_RANK";

/* Names a file that a rank in a mount namespace sees as the boot id. UCX reads
 * that as it loads, so the rank could not arrange this itself. */
const char *const BOOT_ID_VARIABLE = "CIS_TEST_BOOT_ID";

std::vector<std::string> environment(const Options::Values &options)
{
    std::vector<std::string> entries;

    /* gtest's variables would make the rank shard, repeat or write reports. */
    for (char **entry = environ; *entry != nullptr; ++entry) {
        const std::string name(*entry, strcspn(*entry, "="));

        if ((name.rfind("GTEST_", 0) != 0) && (options.env.count(name) == 0)) {
            entries.emplace_back(*entry);
        }
    }

    for (const auto &[name, value] : options.env) {
        if (value) {
            entries.push_back(name + "=" + *value);
        }
    }

    return entries;
}

std::vector<char *> pointers_to(const std::vector<std::string> &strings)
{
    std::vector<char *> pointers;

    pointers.reserve(strings.size() + 1);
    for (const std::string &string : strings) {
        pointers.push_back(const_cast<char *>(string.c_str()));
    }

    pointers.push_back(nullptr);
    return pointers;
}

bool write_text(const char *path, const std::string &text)
{
    const int fd = open(path, O_WRONLY | O_CLOEXEC);

    return (fd >= 0) && (write(fd, text.data(), text.size()) >= 0);
}

bool bring_up_loopback()
{
    const int fd  = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    ifreq request = {};

    memcpy(request.ifr_name, "lo", sizeof("lo"));
    request.ifr_flags = IFF_UP | IFF_RUNNING;
    return (fd >= 0) && (ioctl(fd, SIOCSIFFLAGS, &request) == 0);
}

class Namespaces
{
public:
    explicit Namespaces(const Options::Values &options)
        : m_flags(options.namespaces)
    {
        const auto boot_id = options.env.find(BOOT_ID_VARIABLE);
        const int flags    = m_flags;

        if (boot_id != options.env.end()) {
            m_boot_id = boot_id->second.value_or("");
        }

        if ((flags & CLONE_NEWPID) != 0) {
            m_flags |= CLONE_NEWNS;
        }

        if ((flags != 0) && (geteuid() != 0)) {
            m_flags |= CLONE_NEWUSER;
        }
    }

    /* Unlike unshare(), this puts the child itself in a new pid namespace. */
    pid_t fork() const
    {
        return (m_flags == 0)
                   ? ::fork()
                   : pid_t(syscall(SYS_clone, m_flags | SIGCHLD, 0, 0, 0, 0));
    }

    /* In the child, where only system calls are safe. */
    bool set_up() const
    {
        if (has(CLONE_NEWUSER) &&
            !(write_text("/proc/self/setgroups", m_deny) &&
              write_text("/proc/self/uid_map", m_uid_map) &&
              write_text("/proc/self/gid_map", m_gid_map))) {
            return false;
        }

        if (has(CLONE_NEWNS) &&
            (mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0)) {
            return false;
        }

        if (has(CLONE_NEWPID) &&
            (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC,
                   nullptr) != 0)) {
            return false;
        }

        if (has(CLONE_NEWNS) && !m_boot_id.empty() &&
            (mount(m_boot_id.c_str(), "/proc/sys/kernel/random/boot_id",
                   nullptr, MS_BIND, nullptr) != 0)) {
            return false;
        }

        return !has(CLONE_NEWNET) || bring_up_loopback();
    }

    /* Tries them in a throw-away child. Returns an errno value. */
    int probe() const
    {
        int status      = 0;
        const pid_t pid = fork();

        if (pid == 0) {
            _exit(set_up() ? 0 : errno);
        }

        return ((pid < 0) || (waitpid(pid, &status, 0) < 0))
                   ? errno
                   : WEXITSTATUS(status);
    }

private:
    static std::string same_id(unsigned id)
    {
        return std::to_string(id) + " " + std::to_string(id) + " 1";
    }

    bool has(int flag) const
    {
        return (m_flags & flag) != 0;
    }

    int m_flags;
    std::string m_boot_id;
    std::string m_deny    = "deny";
    std::string m_uid_map = same_id(geteuid());
    std::string m_gid_map = same_id(getegid());
};

} // namespace

const Identity &Identity::self()
{
    static const Identity identity = [] {
        const char *value = getenv(IDENTITY_VARIABLE);
        Identity parsed;
        char *rest = nullptr;

        if (value != nullptr) {
            parsed.job      = int(strtol(value, &rest, 10));
            parsed.rank     = int(strtol(rest, &rest, 10));
            parsed.test_dir = rest + 1;
        }

        return parsed;
    }();

    return identity;
}

void Identity::export_to(Options::Values &options) const
{
    options.env[IDENTITY_VARIABLE] =
        std::to_string(job) + " " + std::to_string(rank) + " " + test_dir;
}

std::vector<std::string> rank_command()
{
    const testing::TestInfo *test =
        testing::UnitTest::GetInstance()->current_test_info();
    const char *wrapper           = getenv("CIS_TEST_WRAPPER");
    std::vector<std::string> argv = split(wrapper ? wrapper : "", ' ');

    argv.push_back(std::filesystem::read_symlink("/proc/self/exe"));
    argv.push_back(std::string("--gtest_filter=") + test->test_suite_name() +
                   "." + test->name());
    argv.emplace_back("--gtest_also_run_disabled_tests");
    return argv;
}

pid_t spawn(const std::vector<std::string> &argv,
            const Options::Values &options, const std::string &output)
{
    const std::vector<std::string> env = environment(options);
    const std::vector<char *> c_argv   = pointers_to(argv);
    const std::vector<char *> c_env    = pointers_to(env);
    const Namespaces namespaces(options);

    const int refusal = (options.namespaces == 0) ? 0 : namespaces.probe();
    if (refusal != 0) {
        throw Skip(std::string("cannot make namespaces here: ") +
                   strerror(refusal));
    }

    const pid_t pid = namespaces.fork();
    if (pid < 0) {
        throw Error(std::string("cannot fork: ") + strerror(errno));
    }

    if (pid == 0) {
        const int fd = open(output.c_str(),
                            O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

        if ((fd >= 0) && (dup2(fd, STDOUT_FILENO) >= 0) &&
            (dup2(fd, STDERR_FILENO) >= 0) && namespaces.set_up() &&
            (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0)) {
            execvpe(c_argv[0], c_argv.data(), c_env.data());
        }

        perror(c_argv[0]);
        _exit(127);
    }

    return pid;
}

} // namespace cis_test
