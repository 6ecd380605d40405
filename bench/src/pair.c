/* SPDX-License-Identifier: BSD-3-Clause
 * Starts, joins and supervises the two ranks.
 */
#include "pair.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

int pair_rank;
CUcontext pair_context;

static int peer_socket;

void fail(const char *format, ...)
{
    va_list arguments;

    fprintf(stderr, "rank %d: ", pair_rank);
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _exit(EXIT_FAILURE);
}

void check_cuda(CUresult result, const char *call)
{
    const char *name = "an unknown error";

    if (result != CUDA_SUCCESS) {
        cuGetErrorName(result, &name);
        fail("%s failed with %s", call, name);
    }
}

void check_ucx(ucs_status_t status, const char *call)
{
    if (UCS_STATUS_IS_ERR(status)) {
        fail("%s failed: %s", call, ucs_status_string(status));
    }
}

void *checked_calloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size ? size : 1);

    if (memory == NULL) {
        fail("out of host memory");
    }
    return memory;
}

static void send_all(const void *data, size_t size)
{
    if (send(peer_socket, data, size, MSG_NOSIGNAL) != (ssize_t)size) {
        fail("the other rank is gone");
    }
}

static void receive_all(void *data, size_t size)
{
    if (size > 0 &&
        recv(peer_socket, data, size, MSG_WAITALL) != (ssize_t)size) {
        fail("the other rank is gone");
    }
}

void *pair_swap(const void *mine, size_t size)
{
    size_t their_size;
    void *theirs;

    send_all(&size, sizeof(size));
    receive_all(&their_size, sizeof(their_size));
    theirs = checked_calloc(1, their_size);

    /* One after the other, because neither need fit in the socket. */
    if (pair_rank == 0) {
        send_all(mine, size);
        receive_all(theirs, their_size);
    } else {
        receive_all(theirs, their_size);
        send_all(mine, size);
    }
    return theirs;
}

bool pair_agree(bool mine)
{
    bool theirs;

    send_all(&mine, sizeof(mine));
    receive_all(&theirs, sizeof(theirs));
    return mine && theirs;
}

void pair_barrier(void)
{
    pair_agree(true);
}

void pair_barrier_with(void (*idle)(void *), void *arg)
{
    struct pollfd peer = {.fd = peer_socket, .events = POLLIN};
    bool token         = true;

    send_all(&token, sizeof(token));
    do {
        idle(arg);
    } while (poll(&peer, 1, 1) <= 0);
    receive_all(&token, sizeof(token));
}

static void use_device(void)
{
    CUdevice device;
    int count;

    CUDA(cuInit(0));
    CUDA(cuDeviceGetCount(&count));
    CUDA(cuDeviceGet(&device, count > 1 ? pair_rank : 0));
    CUDA(cuDevicePrimaryCtxRetain(&pair_context, device));
    CUDA(cuCtxSetCurrent(pair_context));
}

/* A rank that spins on a dead peer would never notice, so the first failure
 * ends the other. */
static int supervise(const pid_t ranks[2])
{
    int status;
    pid_t ended = wait(&status);

    if (status == 0) {
        wait(&status);
    } else {
        kill(ended == ranks[0] ? ranks[1] : ranks[0], SIGKILL);
        wait(NULL);
    }
    if (WIFSIGNALED(status)) {
        fprintf(stderr, "a rank died: %s\n", strsignal(WTERMSIG(status)));
    }
    return status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int pair_run(void (*body)(int argc, char **argv), int argc, char **argv)
{
    pid_t ranks[2];
    int sockets[2];

    setvbuf(stdout, NULL, _IOLBF, 0);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0) {
        fail("socketpair: %s", strerror(errno));
    }

    for (pair_rank = 0; pair_rank < 2; ++pair_rank) {
        ranks[pair_rank] = fork();
        if (ranks[pair_rank] < 0) {
            fail("fork: %s", strerror(errno));
        }
        if (ranks[pair_rank] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            peer_socket = sockets[pair_rank];
            close(sockets[1 - pair_rank]);
            use_device();
            body(argc, argv);
            return EXIT_SUCCESS;
        }
    }

    close(sockets[0]);
    close(sockets[1]);
    return supervise(ranks);
}
