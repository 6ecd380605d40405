/* SPDX-License-Identifier: BSD-3-Clause
 * Boot ids, a network between namespaces, and a container's restrictions. */

#include "places.h"

#include <cstring>
#include <dlfcn.h>
#include <fstream>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

namespace cis_test
{
namespace
{

void skip_unless(bool permitted, const std::string &what)
{
    if (!permitted) {
        throw Skip("cannot " + what + " here: " + strerror(errno));
    }
}

void run_ip(const std::string &arguments)
{
    std::vector<std::string> words = split("ip " + arguments, ' ');
    std::vector<char *> argv(words.size() + 1);
    char *no_variables[] = {nullptr};
    pid_t pid            = 0;
    int status           = 0;

    for (size_t i = 0; i < words.size(); ++i) {
        argv[i] = words[i].data();
    }

    if ((posix_spawnp(&pid, "ip", nullptr, nullptr, argv.data(),
                      no_variables) != 0) ||
        (waitpid(pid, &status, 0) != pid) || (status != 0)) {
        throw Skip("needs iproute2, and the right to run: ip " + arguments);
    }
}

} // namespace

Options &on_node(Job &job, int rank, int node, int cluster, int clique)
{
    const std::string boot_id = job.dir() + "/boot_id." + std::to_string(node);

    /* Ranks come this way too, while others are reading it. */
    if (read_file(boot_id).empty()) {
        std::ofstream(boot_id)
            << "0000000" << node << "-1111-2222-3333-444444444444\n";
    }

    return job.rank(rank)
        .env("CIS_TEST_BOOT_ID", boot_id)
        .namespaces(CLONE_NEWNS | CLONE_NEWNET)
        .sim("NODE", std::to_string(node))
        .sim("CLUSTER", std::to_string(cluster))
        .sim("CLIQUE", std::to_string(clique))
        .sim("IMEX", (cluster == 0) ? "0" : "1");
}

void plug_cable(Rank &rank)
{
    const std::string name = CABLE;

    if (rank.id() == 0) {
        run_ip("link add name " + name + " type veth peer name " + name +
               " netns " + std::to_string(rank.pid(1)));
    }

    rank.barrier();
    run_ip("address add 192.0.2." + std::to_string(rank.id() + 1) + "/24 dev " +
           name);
    run_ip("link set dev " + name + " up");
    skip_unless(mount("sysfs", "/sys", "sysfs", 0, nullptr) == 0,
                "mount this network's sysfs");
    wait_until("the link", [&] {
        return read_file("/sys/class/net/" + name + "/operstate") == "up\n";
    });
}

void forbid_tracing()
{
    constexpr unsigned PIDFD_GETFD = 438; /* on every architecture */
    sock_filter filter[]           = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PIDFD_GETFD, 4, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)};
    const sock_fprog program = {std::size(filter), filter};

    if (dlsym(RTLD_DEFAULT, "__lsan_do_leak_check") != nullptr) {
        throw Skip("LeakSanitizer needs ptrace");
    }

    skip_unless((prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0) &&
                    (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0) &&
                    (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                             SECCOMP_FILTER_FLAG_TSYNC, &program) == 0),
                "install a seccomp filter");
    EXPECT_EQ(-1, syscall(PIDFD_GETFD, -1, 0, 0));
    EXPECT_EQ(EPERM, errno);
}

} // namespace cis_test
