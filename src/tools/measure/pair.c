/* SPDX-License-Identifier: BSD-3-Clause
 * Starts, joins and supervises the two ranks.
 */
#include "pair.h"

#include "../protocol.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    LINE_MAX_BYTES = 1024
};

/* Shared by the ranks and the process that waits for them. */
typedef struct {
    atomic_bool explained; /* The first failure is the cause of any others */
    atomic_bool owner_must_die;
} notes_t;

int cis_pair_rank;

static int peer_socket;
static notes_t *notes;

void cis_answer(const char *format, ...)
{
    char line[LINE_MAX_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    dprintf(CIS_PROBE_FD, "%s\n", line);
}

void cis_fail(const char *format, ...)
{
    char why[LINE_MAX_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(why, sizeof(why), format, arguments);
    va_end(arguments);
    if (notes == NULL || !atomic_exchange(&notes->explained, true)) {
        cis_complain("%s", why);
        cis_answer("error=%s", why);
        _exit(EXIT_FAILURE);
    }

    /* Or the other rank could be killed before it has said why. */
    sleep(1);
    _exit(EXIT_FAILURE);
}

static int name_length(const char *call)
{
    return (int)strcspn(call, "(");
}

void cis_check_cuda(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS) {
        cis_fail("%.*s failed with %s", name_length(call), call,
                 cis_gpu_error(result));
    }
}

double cis_seconds(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + ((double)time.tv_nsec * 1e-9);
}

void cis_check_ucx(ucs_status_t status, const char *call)
{
    if (UCS_STATUS_IS_ERR(status)) {
        cis_fail("%.*s failed: %s", name_length(call), call,
                 ucs_status_string(status));
    }
}

void *cis_calloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size ? size : 1);

    if (memory == NULL) {
        cis_fail("out of host memory");
    }
    return memory;
}

/* The supervisor knows how the other rank ended, and ends this one. */
static _Noreturn void lose_peer(void)
{
    sleep(1);
    cis_fail("the other process ended early");
}

static void send_all(const void *data, size_t size)
{
    if (send(peer_socket, data, size, MSG_NOSIGNAL) != (ssize_t)size) {
        lose_peer();
    }
}

static void receive_all(void *data, size_t size)
{
    if (size > 0 &&
        recv(peer_socket, data, size, MSG_WAITALL) != (ssize_t)size) {
        lose_peer();
    }
}

void *cis_pair_swap(const void *mine, size_t size)
{
    size_t their_size;
    void *theirs;

    send_all(&size, sizeof(size));
    receive_all(&their_size, sizeof(their_size));
    theirs = cis_calloc(1, their_size);

    /* One after the other, because neither need fit in the socket. */
    if (cis_pair_rank == 0) {
        send_all(mine, size);
        receive_all(theirs, their_size);
    } else {
        receive_all(theirs, their_size);
        send_all(mine, size);
    }
    return theirs;
}

bool cis_pair_agree(bool mine)
{
    bool theirs;

    send_all(&mine, sizeof(mine));
    receive_all(&theirs, sizeof(theirs));
    return mine && theirs;
}

void cis_pair_barrier(void)
{
    cis_pair_agree(true);
}

void cis_pair_barrier_with(void (*idle)(void *), void *arg)
{
    struct pollfd peer = {.fd = peer_socket, .events = POLLIN};
    bool token         = true;

    send_all(&token, sizeof(token));
    do {
        idle(arg);
    } while (poll(&peer, 1, 1) <= 0);
    receive_all(&token, sizeof(token));
}

void cis_pair_kill_owner(void)
{
    char byte;

    notes->owner_must_die = true;
    cis_pair_barrier();
    if (cis_pair_rank == 1) {
        raise(SIGKILL);
    }
    if (recv(peer_socket, &byte, 1, 0) > 0) {
        cis_fail("the owner outlived its death");
    }
}

void cis_pair_start_driver(void)
{
    const char *error = cis_gpu_load();

    if (error != NULL) {
        cis_fail("%s", error);
    }
    CIS_CUDA(Init(0));
}

int cis_pair_device(int rank)
{
    int count = 0;

    CIS_CUDA(DeviceGetCount(&count));
    return (count > 1) ? rank : 0;
}

void cis_pair_enter(void)
{
    cis_check_cuda(cis_gpu_enter(cis_pair_device(cis_pair_rank)),
                   "making a context");
}

/* A rank that spins on a dead peer would never notice. So the first failure
 * ends this process, and with it the other rank. */
static int supervise(pid_t owner)
{
    for (int left = 2; left > 0; --left) {
        int status  = 0;
        pid_t ended = wait(&status);

        if (status == 0 || (ended == owner && notes->owner_must_die)) {
            continue;
        }
        if (WIFSIGNALED(status)) {
            cis_fail("crashed (%s)", strsignal(WTERMSIG(status)));
        }
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

int cis_pair_run(void (*body)(char **words), char **words)
{
    void *shared     = mmap(NULL, sizeof(*notes), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t supervisor = getpid(), pid = 0;
    int sockets[2];

    if (shared == MAP_FAILED ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0) {
        cis_fail("cannot join two processes: %s", strerror(errno));
    }

    notes = shared;
    setlinebuf(stdout);
    for (cis_pair_rank = 0; cis_pair_rank < 2; ++cis_pair_rank) {
        pid = fork();
        if (pid < 0) {
            cis_fail("fork: %s", strerror(errno));
        }
        if (pid == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            if (getppid() != supervisor) {
                _exit(EXIT_FAILURE);
            }
            peer_socket = sockets[cis_pair_rank];
            close(sockets[1 - cis_pair_rank]);
            cis_pair_start_driver();
            body(words);
            return EXIT_SUCCESS;
        }
    }

    close(sockets[0]);
    close(sockets[1]);
    return supervise(pid);
}
