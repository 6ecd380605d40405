/* SPDX-License-Identifier: BSD-3-Clause
 * Runs the probe under a time limit, and collects what it says. */
#include "child.h"
#include "layout.h"
#include "protocol.h"
#include "util.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TICKS_PER_SECOND = 500
};

/* A file, unlike a pipe, never blocks its writer. It sits above the
 * descriptors that the child replaces, even if ours are closed. */
static int open_scratch(void)
{
    int low = memfd_create("ucx-cuda-safe", MFD_CLOEXEC);
    int fd  = (low < 0) ? -1 : fcntl(low, F_DUPFD_CLOEXEC, CIS_PROBE_FD + 1);

    if (fd < 0 || fcntl(fd, F_SETFL, O_APPEND) != 0) {
        cis_die(CIS_EXIT_BROKEN, "cannot make a scratch file: %s",
                strerror(errno));
    }
    close(low);
    return fd;
}

/* Closes fd. */
static char *read_scratch(int fd)
{
    static char text[1 << 16];
    ssize_t length = pread(fd, text, sizeof(text), 0);

    close(fd);
    return cis_format("%.*s", (length < 0) ? 0 : (int)length, text);
}

static _Noreturn void become_probe(const char *probe, const char *argument,
                                   char *const *settings, int answer,
                                   int output)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    dup2(answer, CIS_PROBE_FD);
    for (; *settings != NULL; ++settings) {
        putenv(*settings);
    }

    execl(probe, probe, argument, (char *)NULL);
    fprintf(stderr, "%s: %s\n", probe, strerror(errno));
    _exit(CIS_EXIT_NOT_FOUND);
}

static char *wait_for(pid_t pid, unsigned seconds)
{
    int status = 0;

    for (unsigned tick = 0; waitpid(pid, &status, WNOHANG) == 0; ++tick) {
        if (tick / TICKS_PER_SECOND >= seconds) {
            /* Not reaped: a process stuck in the driver may never end. */
            kill(pid, SIGKILL);
            return cis_format("no answer in %u s", seconds);
        }
        usleep(1000000 / TICKS_PER_SECOND);
    }

    if (WIFSIGNALED(status)) {
        return cis_format("crashed (%s)", strsignal(WTERMSIG(status)));
    }
    return (status == 0) ? NULL
                         : cis_format("exit status %d", WEXITSTATUS(status));
}

cis_child_t cis_child_run(const char *argument, char *const *settings,
                          unsigned seconds)
{
    return cis_child_run_program(cis_layout()->probe, argument, settings,
                                 seconds);
}

cis_child_t cis_child_run_program(const char *probe, const char *argument,
                                  char *const *settings, unsigned seconds)
{
    int answer = open_scratch(), output = open_scratch();
    pid_t pid = fork();
    cis_child_t child;

    if (pid == 0) {
        become_probe(probe, argument, settings, answer, output);
    }

    child.failure = (pid < 0) ? cis_format("cannot fork: %s", strerror(errno))
                              : wait_for(pid, seconds);
    child.answer  = read_scratch(answer);
    child.output  = read_scratch(output);
    return child;
}

/* The cause comes before any backtrace, but after UCX's routine remarks. */
static const char *first_complaint(char *output)
{
    const char *line;

    while ((line = strsep(&output, "\n")) != NULL) {
        if (*line != '\0' && strstr(line, "UCX  DIAG") == NULL) {
            return line;
        }
    }
    return "";
}

char *cis_child_explain(cis_child_t *child)
{
    const char *cause = first_complaint(child->output);

    return cis_format("%s%s%s", child->failure ? child->failure : "no answer",
                      (*cause != '\0') ? ": " : "", cause);
}

void cis_child_free(cis_child_t *child)
{
    free(child->answer);
    free(child->output);
    free(child->failure);
}
