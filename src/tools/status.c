/* SPDX-License-Identifier: BSD-3-Clause
 * Asks running processes for their counters.
 *
 * A process that has packed or unpacked a key listens on an abstract socket,
 * sends one packet of name=value pairs to whoever connects, and hangs up. As on
 * the channel, each side deals only with its own user, and the kernel says who
 * the other is.
 */
#include "status.h"
#include "table.h"
#include "util.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_PREFIX "cuda_ipc_safe.status/"

enum {
    COUNTERS_MAX = 128,
    PATIENCE_MS  = 2000
};

typedef struct {
    pid_t pid;
    bool answered;
    uint64_t values[COUNTERS_MAX];
} process_t;

/* Processes may run other versions, so the names are whatever they send. */
static char *names[COUNTERS_MAX];
static size_t name_count;

static process_t *processes;
static size_t process_count;

/* A process with two copies of UCX has two sockets. All processes in PID
 * namespaces that we cannot see have the id 0. */
static process_t *process_of(pid_t pid)
{
    for (size_t i = 0; i < process_count; ++i) {
        if (pid != 0 && processes[i].pid == pid) {
            return &processes[i];
        }
    }

    /* NOLINTNEXTLINE(bugprone-suspicious-realloc-usage): failure is the end. */
    processes = realloc(processes, (process_count + 1) * sizeof(*processes));
    if (processes == NULL) {
        cis_die(CIS_EXIT_BROKEN, "out of memory");
    }
    processes[process_count] = (process_t){.pid = pid};
    return &processes[process_count++];
}

static void add_counter(process_t *process, const char *pair)
{
    char name[64], digits[21];
    size_t i = 0;
    int end  = 0;

    if (sscanf(pair, "%63[a-z0-9_]=%20[0-9]%n", name, digits, &end) != 2 ||
        pair[end] != '\0') {
        return;
    }

    while (i < name_count && strcmp(names[i], name) != 0) {
        ++i;
    }
    if (i == name_count && name_count < COUNTERS_MAX) {
        names[name_count++] = cis_format("%s", name);
    }
    if (i < name_count) {
        process->values[i] += strtoull(digits, NULL, 10);
    }
}

static void read_counters(int fd, process_t *process)
{
    struct pollfd watch = {.fd = fd, .events = POLLIN};
    char packet[8192], *rest = packet;
    const char *pair;
    ssize_t length;

    poll(&watch, 1, PATIENCE_MS);
    length = recv(fd, packet, sizeof(packet) - 1, 0);
    if (length > 0) {
        packet[length]    = '\0';
        process->answered = true;
        while ((pair = strsep(&rest, " \n")) != NULL) {
            add_counter(process, pair);
        }
    }
}

static void ask(const char *socket_name, pid_t only)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strnlen(socket_name, sizeof(address.sun_path) - 1);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct ucred peer;
    socklen_t size = sizeof(peer);

    if (fd < 0) {
        cis_die(CIS_EXIT_BROKEN, "cannot make a socket: %s", strerror(errno));
    }

    memcpy(address.sun_path + 1, socket_name, length);
    if (connect(fd, (struct sockaddr *)&address,
                offsetof(struct sockaddr_un, sun_path) + 1 + length) == 0 &&
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
        peer.uid == geteuid() && (only == 0 || peer.pid == only)) {
        read_counters(fd, process_of(peer.pid));
    }
    close(fd);
}

/* Connections bear their listener's name too; its flag tells it from them. */
static void ask_all(pid_t only)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    char line[512], flags[16], name[128];

    if (sockets == NULL) {
        cis_die(CIS_EXIT_BROKEN, "/proc/net/unix: %s", strerror(errno));
    }

    while (fgets(line, sizeof(line), sockets) != NULL) {
        if (sscanf(line, "%*s %*s %*s %15s %*s %*s %*s @%127s", flags, name) ==
                2 &&
            strcmp(flags, "00010000") == 0 &&
            strncmp(name, SOCKET_PREFIX, strlen(SOCKET_PREFIX)) == 0) {
            ask(name, only);
        }
    }
    fclose(sockets);
}

/* The caller frees it. Empty for a process in another PID namespace. */
static char *command_of(pid_t pid)
{
    char *path = cis_format("/proc/%d/comm", (int)pid), text[32] = "";
    FILE *file = fopen(path, "re");

    if (file != NULL) {
        if (fgets(text, sizeof(text), file) == NULL) {
            text[0] = '\0';
        }
        fclose(file);
    }
    free(path);
    return cis_format("%.*s", (int)strcspn(text, "\n"), text);
}

static void print_counters(const process_t *process, bool json)
{
    for (size_t i = 0; process->answered && i < name_count; ++i) {
        if (json) {
            printf("%s\"%s\": %" PRIu64, (i == 0) ? "" : ", ", names[i],
                   process->values[i]);
        } else if (process->values[i] != 0) {
            printf("  %-28s %" PRIu64 "\n", names[i], process->values[i]);
        }
    }
}

static void print_process(const process_t *process, bool json)
{
    char *command = command_of(process->pid);

    if (json) {
        printf("%s\n    {\"pid\": %d, ", (process == processes) ? "" : ",",
               (int)process->pid);
        cis_print_json_field("command", command, ", ");
        printf("\"answered\": %s, \"counters\": {",
               process->answered ? "true" : "false");
    } else {
        printf("%d %s%s\n", (int)process->pid, command,
               process->answered ? "" : ": no answer; is it stopped?");
    }

    print_counters(process, json);
    fputs(json ? "}}" : "", stdout);
    free(command);
}

static int by_pid(const void *left, const void *right)
{
    return ((const process_t *)left)->pid - ((const process_t *)right)->pid;
}

bool cis_status_print(pid_t only, bool json)
{
    process_t total   = {.answered = true};
    bool all_answered = true;

    ask_all(only);
    if (process_count > 0) {
        qsort(processes, process_count, sizeof(*processes), by_pid);
    }

    fputs(json ? "{\n  \"processes\": [" : "", stdout);
    for (size_t p = 0; p < process_count; ++p) {
        print_process(&processes[p], json);
        all_answered &= processes[p].answered;
        for (size_t i = 0; i < name_count; ++i) {
            total.values[i] += processes[p].values[i];
        }
    }

    if (json) {
        fputs("\n  ],\n  \"total\": {", stdout);
        print_counters(&total, json);
        puts("}\n}");
    } else if (process_count > 1) {
        printf("total of %zu processes\n", process_count);
        print_counters(&total, json);
    } else if (process_count == 0) {
        printf("%s of this user and network namespace has used cuda_safe.\n",
               (only == 0) ? "No process" : "No such process");
    }
    return all_answered && (only == 0 || process_count > 0);
}
