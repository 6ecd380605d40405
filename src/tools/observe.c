/* SPDX-License-Identifier: BSD-3-Clause
 * Finds out which UCX a command really loads. The preload library reports it.
 */
#include "observe.h"
#include "protocol.h"
#include "util.h"

#include "abi/run.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TICKS_PER_SECOND = 50,
    GRACE_SECONDS    = 5
};

static _Noreturn void become_command(char **command, const char *report,
                                     bool verbose)
{
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    setenv(CIS_REPORT_VARIABLE, report, 1);
    if (nothing >= 0) {
        dup2(nothing, STDIN_FILENO);
        dup2(verbose ? STDERR_FILENO : nothing, STDOUT_FILENO);
        dup2(verbose ? STDERR_FILENO : nothing, STDERR_FILENO);
    }

    execvp(command[0], command);
    _exit((errno == ENOENT) ? CIS_EXIT_NOT_FOUND : CIS_EXIT_NOT_EXECUTABLE);
}

/* Waits until the command has ended or the file, if any, is there. The command
 * is not reaped, so the number of its group stays its own. */
static siginfo_t wait_for(pid_t pid, const char *file, unsigned seconds)
{
    siginfo_t end = {0};

    for (unsigned tick = 0; tick / TICKS_PER_SECOND < seconds; ++tick) {
        if (waitid(P_PID, pid, &end, WEXITED | WNOHANG | WNOWAIT) != 0 ||
            end.si_pid != 0 || (file != NULL && access(file, F_OK) == 0)) {
            break;
        }
        usleep(1000000 / TICKS_PER_SECOND);
    }
    return end;
}

/* The report is libucp's path and then the environment, each ended by a zero.
 */
static char *adopt(FILE *report)
{
    char *item = NULL, *libucp;
    size_t size;

    if (getdelim(&item, &size, '\0', report) <= 1) {
        free(item);
        return cis_format("no libucp beside its libuct tells which UCX it has");
    }

    libucp = cis_format("%s", item);
    clearenv();
    while (!feof(report) && !ferror(report) &&
           getdelim(&item, &size, '\0', report) > 0) {
        char *value = strchr(item, '=');

        if (value != NULL) {
            *value = '\0';
            setenv(item, value + 1, 1);
        }
    }

    unsetenv(CIS_REPORT_VARIABLE);
    setenv(CIS_UCP_VARIABLE, libucp, 1);
    free(libucp);
    free(item);
    return NULL;
}

static int remove_entry(const char *path, const struct stat *status, int type,
                        struct FTW *place)
{
    return remove(path);
}

char *cis_observe(char **command, unsigned seconds, bool verbose)
{
    const char *parent = cis_getenv("TMPDIR");
    char *folder =
        cis_format("%s/ucx-cuda-safe.XXXXXX", parent ? parent : "/tmp");
    char *file, *failure;
    siginfo_t end;
    FILE *report;
    pid_t pid;

    if (mkdtemp(folder) == NULL) {
        cis_die(CIS_EXIT_BROKEN, "cannot make %s: %s", folder, strerror(errno));
    }

    file = cis_format("%s/report", folder);
    pid  = fork();
    if (pid < 0) {
        cis_die(CIS_EXIT_BROKEN, "cannot fork: %s", strerror(errno));
    } else if (pid == 0) {
        become_command(command, file, verbose);
    }

    /* A launcher needs a moment to end what it started in other groups. */
    end = wait_for(pid, file, seconds);
    kill(-pid, SIGTERM);
    wait_for(pid, NULL, GRACE_SECONDS);
    kill(-pid, SIGKILL);

    report = fopen(file, "re");
    if (report != NULL) {
        failure = adopt(report);
        fclose(report);
    } else if (end.si_pid == 0) {
        failure = cis_format("it used no UCX within %u s", seconds);
    } else {
        failure = cis_format("it ended with %s %d, and had used no UCX",
                             (end.si_code == CLD_EXITED) ? "status" : "signal",
                             end.si_status);
    }

    nftw(folder, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
    free(file);
    free(folder);
    return failure;
}
