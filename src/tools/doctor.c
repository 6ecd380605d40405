/* SPDX-License-Identifier: BSD-3-Clause
 * Finds out whether a job in this environment would use cuda_safe. */
#include "doctor.h"
#include "allocators.h"
#include "child.h"
#include "layout.h"
#include "links.h"
#include "mpi_choices.h"
#include "observe.h"
#include "protocol.h"
#include "table.h"
#include "tls.h"
#include "util.h"

#include "abi/run.h"

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* Linux gives the host's own PID namespace this fixed number. */
#define HOST_PID_NAMESPACE 0xeffffffcU

static void add_rows(char *answer)
{
    char *line;

    while ((line = strsep(&answer, "\n")) != NULL) {
        const char *check  = strsep(&line, "\t");
        const char *status = strsep(&line, "\t");
        const char *detail = strsep(&line, "\t");

        if (line != NULL) {
            cis_table_add(check, status, detail, line);
        }
    }
}

static void add_probe_failure(const char *check, cis_child_t *child)
{
    char *detail = cis_child_explain(child);

    cis_table_add(check, CIS_FAIL, detail,
                  "`ucx-cuda-safe doctor --verbose` shows UCX's own messages");
    free(detail);
}

static void skip_missing(const char *const *checks)
{
    for (; *checks != NULL; ++checks) {
        if (!cis_table_has(*checks)) {
            cis_table_add(*checks, CIS_SKIP, "not tried", "");
        }
    }
}

static void run_probe(const char *argument, const char *const *checks,
                      unsigned seconds, bool verbose)
{
    char *module = cis_format("CIS_PROBE_MODULE=%s", cis_layout()->module);
    /* Some reasons for a fallback are logged only from this level. */
    char *settings[] = {
        module, cis_getenv("UCX_LOG_LEVEL") ? NULL : "UCX_LOG_LEVEL=diag",
        NULL};
    cis_child_t child          = cis_child_run(argument, settings, seconds);
    const char *const *missing = checks;

    if (verbose) {
        fputs(child.output, stderr);
    }

    add_rows(child.answer);
    while (*missing != NULL && cis_table_has(*missing)) {
        ++missing;
    }

    if (*missing != NULL) {
        add_probe_failure(*missing, &child);
    } else if (child.failure != NULL) {
        add_probe_failure("teardown", &child);
    }
    skip_missing(checks);

    cis_child_free(&child);
    free(module);
}

/* Only UCX knows which ucx.conf files and sections apply. */
static void check_tls(unsigned seconds)
{
    static char *const quick[] = {"UCX_MEM_EVENTS=no", NULL};
    const char *tls            = cis_getenv("UCX_TLS");
    const char *programs       = cis_getenv(CIS_EXCLUSION_VARIABLE);
    cis_child_t child          = {0};

    if (programs != NULL) {
        char *detail = cis_format("%s, set by the program", programs);

        cis_table_add("UCX_TLS", CIS_FAIL, detail,
                      (*programs == '^') ? CIS_DENIAL_REMEDY
                                         : CIS_OMISSION_REMEDY);
        free(detail);
        return;
    }

    if (tls == NULL) {
        child = cis_child_run("UCX_TLS", quick, seconds);
        tls   = (*child.answer == '\0') ? "all" : child.answer;
    }

    if (cis_tls_obstacle(tls) == NULL) {
        cis_table_add("UCX_TLS", CIS_OK, tls, "");
    } else {
        char *fix = cis_format("take %s out of UCX_TLS", cis_tls_obstacle(tls));

        cis_table_add("UCX_TLS", CIS_FAIL, tls, fix);
        free(fix);
    }
    cis_child_free(&child);
}

static uintmax_t namespace_id(const char *path)
{
    struct stat status;

    return (stat(path, &status) == 0) ? status.st_ino : 0;
}

/* Returns 0 or an errno. Binding no name makes Linux pick an abstract one. */
static int try_channel_socket(void)
{
    struct sockaddr_un unnamed = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), error = 0;

    if (fd < 0) {
        return errno;
    }
    if (bind(fd, (struct sockaddr *)&unnamed, sizeof(sa_family_t)) != 0) {
        error = errno;
    }
    close(fd);
    return error;
}

/* Our two processes share every namespace, and a job's may not. So print what
 * the user needs to compare two containers. */
static void check_namespaces(void)
{
    uintmax_t pid = namespace_id("/proc/self/ns/pid");
    int error     = try_channel_socket();
    char *detail  = cis_format(
        "pid %ju (%s), net %ju, ipc %ju, uid %u%s%s", pid,
        (pid == HOST_PID_NAMESPACE) ? "the host's" : "a container's",
        namespace_id("/proc/self/ns/net"), namespace_id("/proc/self/ns/ipc"),
        (unsigned)geteuid(), error ? "; no Unix sockets: " : "",
        error ? strerror(error) : "");
    const char *fix = "";

    if (error != 0) {
        fix = "let the sandbox or container use abstract Unix sockets";
    } else if (pid != HOST_PID_NAMESPACE) {
        fix = "if peers run in other containers, make these four equal there; "
              "or share UCX_CUDA_IPC_SAFE_CHANNEL_DIR, and see that no two "
              "have the same PID number";
    }

    cis_table_add("namespaces", (*fix == '\0') ? CIS_OK : CIS_WARN, detail,
                  fix);
    free(detail);
}

static bool check_command(char **command, unsigned seconds, bool verbose)
{
    char *failure = cis_observe(command, seconds, verbose);

    if (failure == NULL) {
        cis_table_add("command", CIS_OK, "stopped as it started UCX", "");
        return true;
    }

    cis_table_add("command", CIS_FAIL, failure,
                  "--verbose shows its output; a UCX that is linked statically "
                  "or runs on another node cannot be seen");
    free(failure);
    return false;
}

void cis_doctor_examine(char **command, unsigned seconds, bool verbose)
{
    static const char *const system[]    = {CIS_SYSTEM_CHECKS, NULL};
    static const char *const transfers[] = {CIS_TRANSFER_CHECKS, NULL};
    static const char *const nodes[]     = {"nodes", NULL};

    if (*command != NULL && !check_command(command, seconds, verbose)) {
        return;
    }

    run_probe("system", system, seconds, verbose);
    check_tls(seconds);
    check_namespaces();
    cis_mpi_examine(*command);
    cis_allocators_examine();

    if (cis_table_failed()) {
        skip_missing(transfers);
        skip_missing(nodes);
        cis_table_add("links", CIS_SKIP, "not tried", "");
    } else {
        run_probe("transfer", transfers, seconds, verbose);
        if (!cis_table_failed() && !cis_table_has(*nodes)) {
            run_probe("nodes", nodes, seconds, verbose);
        }
        skip_missing(nodes);
        cis_links_examine(seconds, verbose);
    }
}
