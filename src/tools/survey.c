/* SPDX-License-Identifier: BSD-3-Clause
 * Asks running processes for their figures.
 *
 * A process that has packed or unpacked a key listens on an abstract socket,
 * sends the packet of base/status.h to whoever connects, and hangs up. As on
 * the channel, each side deals only with its own user, and the kernel says who
 * the other is.
 */
#include "survey.h"
#include "util.h"

#include "base/status.h"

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
    PATIENCE_MS = 2000
};

static cis_survey_t survey;

static void *grow(void *array, size_t count, size_t size)
{
    void *longer = realloc(array, (count + 1) * size);

    if (longer == NULL) {
        cis_die(CIS_EXIT_BROKEN, "out of memory");
    }
    return longer;
}

/* Reads a number of at most `digits` digits, and moves *text past it. */
static uint64_t take_number(const char **text, int base, int digits)
{
    char number[24], *end;
    uint64_t value;

    *text += strspn(*text, " ");
    snprintf(number, sizeof(number), "%.*s", digits, *text);
    value = strtoull(number, &end, base);
    *text += end - number;
    return value;
}

/* A process with two copies of UCX has two sockets. */
static cis_process_row_t *row_for(const cis_process_row_t *found)
{
    cis_process_row_t *row;

    for (size_t i = 0; i < survey.process_count; ++i) {
        row = &survey.processes[i];
        if (row->pid == found->pid && row->apart == found->apart) {
            return row;
        }
    }

    survey.processes =
        grow(survey.processes, survey.process_count, sizeof(*row));
    row  = &survey.processes[survey.process_count++];
    *row = *found;
    return row;
}

static void add_counter(cis_process_row_t *process, const char *pair)
{
    char name[64], digits[21];
    size_t i = 0;
    int end  = 0;

    if (sscanf(pair, "%63[a-z0-9_]=%20[0-9]%n", name, digits, &end) != 2 ||
        pair[end] != '\0') {
        return;
    }

    while (i < survey.name_count && strcmp(survey.names[i], name) != 0) {
        ++i;
    }
    if (i == survey.name_count && i < CIS_COUNTERS_MAX) {
        survey.names[survey.name_count++] = cis_format("%s", name);
    }
    if (i < survey.name_count) {
        process->values[i] += strtoull(digits, NULL, 10);
    }
}

static void add_peer(cis_process_row_t *process, const char *text)
{
    const uint64_t id    = take_number(&text, 16, 16);
    cis_peer_row_t *peer = NULL;

    for (size_t i = 0; i < process->peer_count; ++i) {
        peer = (process->peers[i].id == id) ? &process->peers[i] : peer;
    }
    if (peer == NULL) {
        process->peers =
            grow(process->peers, process->peer_count, sizeof(*peer));
        peer  = &process->peers[process->peer_count++];
        *peer = (cis_peer_row_t){.id = id};
    }

    peer->put_bytes += take_number(&text, 10, 20);
    peer->get_bytes += take_number(&text, 10, 20);
    peer->mapped_bytes += take_number(&text, 10, 20);
    sscanf(text, " %63[a-z0-9_]", peer->last_fallback);
}

/* For a process that is stopped, or of release 0.1.0. */
static void read_command(cis_process_row_t *process)
{
    char *path = cis_format("/proc/%d/comm", (int)process->pid);
    FILE *file = fopen(path, "re");

    if (file != NULL) {
        size_t length =
            fread(process->command, 1, sizeof(process->command), file);

        process->command[length - (length > 0)] = '\0';
        fclose(file);
    }
    free(path);
}

/* The kernel gives the pid 0 to all processes that we cannot see. */
static cis_process_row_t identify(pid_t pid, uint64_t id, const char *packet)
{
    cis_process_row_t process = {.pid = pid, .apart = (pid == 0) ? id : 0};
    const char *self          = strstr(packet, "\nself ");
    uint64_t own_pid, namespace;

    if (self == NULL) {
        read_command(&process);
        return process;
    }

    self += strlen("\nself ");
    own_pid   = take_number(&self, 10, 10);
    namespace = take_number(&self, 10, 20);
    if (pid == 0) {
        process.pid   = (pid_t)own_pid;
        process.apart = (namespace == 0) ? id : namespace;
    }

    for (size_t i = 0;
         i + 1 < sizeof(process.command) && strcspn(self, "\n") >= 2; ++i) {
        process.command[i] = (char)take_number(&self, 16, 2);
    }
    return process;
}

static void read_answer(int fd, pid_t pid, uint64_t id, int patience)
{
    static char packet[CIS_STATUS_SIZE + 1];
    struct pollfd watch = {.fd = fd, .events = POLLIN};
    char *rest          = packet, *counters;
    cis_process_row_t found, *process;
    const char *item;
    ssize_t length;

    poll(&watch, 1, patience);
    length                            = recv(fd, packet, sizeof(packet) - 1, 0);
    packet[(length > 0) ? length : 0] = '\0';

    found   = identify(pid, id, packet);
    process = row_for(&found);
    process->answered |= length > 0;
    if (process->id_count < CIS_COUNT(process->ids)) {
        process->ids[process->id_count++] = id;
    }

    counters = strsep(&rest, "\n");
    while ((item = strsep(&counters, " ")) != NULL) {
        add_counter(process, item);
    }
    while ((item = strsep(&rest, "\n")) != NULL) {
        if (strncmp(item, "peer ", strlen("peer ")) == 0) {
            add_peer(process, item + strlen("peer "));
        }
    }
}

static void ask(const char *socket_name, pid_t only)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strnlen(socket_name, sizeof(address.sun_path) - 1);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    const char *id = socket_name + strlen(SOCKET_PREFIX);
    struct ucred peer;
    socklen_t size = sizeof(peer);

    if (fd < 0) {
        cis_die(CIS_EXIT_BROKEN, "cannot make a socket: %s", strerror(errno));
    }

    memcpy(address.sun_path + 1, socket_name, length);
    if (connect(fd, (struct sockaddr *)&address,
                offsetof(struct sockaddr_un, sun_path) + 1 + length) == 0 &&
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
        peer.uid == geteuid()) {
        /* An older gVisor names the caller, which says nothing of the peer. */
        const pid_t pid      = (peer.pid == getpid()) ? 0 : peer.pid;
        const bool is_wanted = only == 0 || pid == only || pid == 0;

        read_answer(fd, pid, take_number(&id, 16, 16),
                    is_wanted ? PATIENCE_MS : 0);
    }
    close(fd);
}

static int by_pid(const void *left, const void *right)
{
    return ((const cis_process_row_t *)left)->pid -
           ((const cis_process_row_t *)right)->pid;
}

/* Connections bear their listener's name too; its flag tells it from them. */
const cis_survey_t *cis_survey(pid_t only)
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

    if (survey.process_count > 0) {
        qsort(survey.processes, survey.process_count, sizeof(*survey.processes),
              by_pid);
    }
    return &survey;
}

const cis_process_row_t *cis_survey_find(uint64_t id)
{
    for (size_t p = 0; p < survey.process_count; ++p) {
        for (size_t i = 0; i < survey.processes[p].id_count; ++i) {
            if (survey.processes[p].ids[i] == id) {
                return &survey.processes[p];
            }
        }
    }
    return NULL;
}
