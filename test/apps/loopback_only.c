/* SPDX-License-Identifier: BSD-3-Clause
 * Runs a command in a new network namespace that has only loopback, so that a
 * server which listens on every address cannot be reached from outside. */

#include <net/if.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

static bool write_line(const char *path, const char *line)
{
    FILE *file = fopen(path, "w");

    if (file == NULL) {
        return false;
    }

    fputs(line, file);
    return fclose(file) == 0;
}

static bool keep_id(const char *map, unsigned id)
{
    char line[32];

    snprintf(line, sizeof(line), "%u %u 1\n", id, id);
    return write_line(map, line);
}

static bool enter_namespace(void)
{
    const uid_t uid = geteuid();
    const gid_t gid = getegid();

    if (unshare(CLONE_NEWNET) == 0) {
        return true;
    }

    /* Anyone but root needs a user namespace to own it. */
    return (unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0) &&
           write_line("/proc/self/setgroups", "deny") &&
           keep_id("/proc/self/uid_map", uid) &&
           keep_id("/proc/self/gid_map", gid);
}

static bool bring_up_loopback(void)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    const int fd         = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    return (fd >= 0) && (ioctl(fd, SIOCSIFFLAGS, &request) == 0);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs("Usage: loopback_only COMMAND [ARGUMENT...]\n", stderr);
        return 2;
    }

    if (!enter_namespace() || !bring_up_loopback()) {
        perror("cannot make a network namespace");
        return 126;
    }

    execvp(argv[1], &argv[1]);
    perror(argv[1]);
    return 127;
}
