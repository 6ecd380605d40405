/* SPDX-License-Identifier: BSD-3-Clause
 * Reports misuse, hazards and, at exit, the counters. */

#include "sim.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

/* Per process and kind. A misuse in a loop must not fill the disk. */
#define MAX_LINES 100

static const char *const counter_names[CUDASIM_COUNTER_LAST] = {
    [CUDASIM_CONTEXTS]             = "contexts",
    [CUDASIM_PRIMARY_REFS]         = "primary_refs",
    [CUDASIM_STREAMS]              = "streams",
    [CUDASIM_EVENTS]               = "events",
    [CUDASIM_ALLOCATIONS]          = "allocations",
    [CUDASIM_HOST_ALLOCATIONS]     = "host_allocations",
    [CUDASIM_IPC_MAPPINGS]         = "ipc_mappings",
    [CUDASIM_VMM_HANDLES]          = "vmm_handles",
    [CUDASIM_VMM_MAPPINGS]         = "vmm_mappings",
    [CUDASIM_VMM_RESERVATIONS]     = "vmm_reservations",
    [CUDASIM_POOLS]                = "pools",
    [CUDASIM_POOL_IMPORTS]         = "pool_imports",
    [CUDASIM_IMPORTED_BYTES]       = "imported_bytes",
    [CUDASIM_PENDING_COPIES]       = "pending_copies",
    [CUDASIM_PENDING_CALLBACKS]    = "pending_callbacks",
    [CUDASIM_CONTEXTS_CREATED]     = "contexts_created",
    [CUDASIM_BYTES_IMPORTED]       = "bytes_imported",
    [CUDASIM_BYTES_HOST]           = "bytes_host",
    [CUDASIM_BYTES_LOCAL]          = "bytes_local",
    [CUDASIM_BYTES_ALLOCATED]      = "bytes_allocated",
    [CUDASIM_BYTES_HOST_ALLOCATED] = "bytes_host_allocated",
    [CUDASIM_PEAK_IMPORTED_BYTES]  = "peak_imported_bytes",
    [CUDASIM_INJECTED]             = "injected",
    [CUDASIM_MISUSES]              = "misuses",
    [CUDASIM_FREED_WHILE_IMPORTED] = "freed_while_imported",
    [CUDASIM_STALE_COPIES]         = "stale_copies"};

static char last_misuse[256];

static void print_line(int fd, const char *kind, const char *text)
{
    dprintf(fd, "cudasim[%d] %s: %s: %s\n", (int)getpid(),
            program_invocation_short_name, kind, text);
}

static void append_line(const char *path, const char *kind, const char *text)
{
    int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);

    if (fd >= 0) {
        print_line(fd, kind, text);
        close(fd);
    }
}

static void log_in_world(const char *file, const char *kind, const char *text)
{
    const char *world = getenv("CUDASIM_WORLD");
    char path[PATH_MAX];

    if (world != NULL) {
        snprintf(path, sizeof(path), "%s/%s", world, file);
        append_line(path, kind, text);
    }
}

void sim_misuse(const char *format, ...)
{
    /* contrib/sim's log, which also hears of misuse in private worlds. */
    const char *log = getenv("CUDASIM_MISUSE_LOG");
    static unsigned lines;
    va_list args;

    va_start(args, format);
    vsnprintf(last_misuse, sizeof(last_misuse), format, args);
    va_end(args);

    sim.counters[CUDASIM_MISUSES]++;
    if ((sim.settings.misuse == SIM_MISUSE_EXPECT) || (lines == MAX_LINES)) {
        return;
    }

    lines++;
    print_line(STDERR_FILENO, "MISUSE", last_misuse);
    log_in_world("misuse", "MISUSE", last_misuse);
    if (log != NULL) {
        append_line(log, "MISUSE", last_misuse);
    }

    if (sim.settings.misuse == SIM_MISUSE_ABORT) {
        abort();
    }
}

void sim_hazard(cudasim_counter_t counter, const char *what)
{
    static unsigned lines;

    sim.counters[counter]++;
    if (lines < MAX_LINES) {
        lines++;
        log_in_world("hazards", counter_names[counter], what);
    }
}

void sim_fatal(const char *format, ...)
{
    char text[256];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    print_line(STDERR_FILENO, "fatal", text);
    abort();
}

const char *sim_last_misuse(void)
{
    return last_misuse;
}

void *sim_calloc(size_t count, size_t size)
{
    void *memory = calloc(count, size);

    if (memory == NULL) {
        sim_fatal("out of host memory");
    }

    return memory;
}

static void print_report(FILE *out)
{
    fprintf(out, "cudasim[%d]:", (int)getpid());
    for (int i = 0; i < CUDASIM_COUNTER_LAST; i++) {
        fprintf(out, " %s=%" PRIu64, counter_names[i], sim.counters[i]);
    }

    fprintf(out, " calls=%" PRIu64, sim_calls_made("*"));
    for (int id = 0; id < SIM_ID_LAST; id++) {
        const char *name = sim_call_name((sim_call_id_t)id);
        uint64_t count   = sim_calls_made(name);

        if (count > 0) {
            fprintf(out, " %s=%" PRIu64, name, count);
        }
    }
}

__attribute__((destructor)) static void report_at_exit(void)
{
    static char line[8192]; /* One write, so that ranks do not interleave */
    FILE *out;

    /* Without cuInit() no fork handler guards the lock, which another thread
     * of a parent may have held. */
    if (__atomic_load_n(&sim.phase, __ATOMIC_RELAXED) == SIM_LOADED) {
        return;
    }

    sim_lock();
    out = sim.settings.report ? fmemopen(line, sizeof(line), "w") : NULL;
    if (out != NULL) {
        print_report(out);
        fclose(out);
        fprintf(stderr, "%s\n", line);
    }

    sim_unlock();
}
