/* SPDX-License-Identifier: BSD-3-Clause
 * An MPI program that checks every byte of its device buffers, and that the
 * plugin carried them. */

#include "mpi_check.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

job_t job = {.max_size = 64 * MIB, .count = 100000};

static const char usage[] =
    "Usage: mpirun -n 2 mpi_check [OPTION...] [CHECK...]\n"
    "\n"
    "Checks (default: the first four):\n"
    "  sendrecv persistent window alltoall\n"
    "  churn  allocate, send and free ten times the GPU's capacity\n"
    "  soak   persistent sends must leave heap, descriptors and mappings flat\n"
    "  slices send random slices of a VMM segment that grows and shrinks\n"
    "\n"
    "  --memory=KIND        plain, vmm, pool, vmm_fabric or pool_fabric\n"
    "  --max-size=BYTES     the largest message (default 64 MiB)\n"
    "  --quick              the same as --max-size=1048576\n"
    "  --direct-from=BYTES  let smaller messages take any route; the default,\n"
    "                       0, needs UCX_RNDV_THRESH=0\n"
    "  --count=N            messages in the soak (default 100000)\n";

static const struct {
    const char *name;
    void (*run)(void);
    bool by_default;
} checks[] = {
    {"sendrecv", check_sendrecv, true}, {"persistent", check_persistent, true},
    {"window", check_window, true},     {"alltoall", check_alltoall, true},
    {"churn", check_churn, false},      {"soak", check_soak, false},
    {"slices", check_slices, false}};

static const char *const memory_names[] = {[MEMORY_PLAIN]      = "plain",
                                           [MEMORY_VMM]        = "vmm",
                                           [MEMORY_POOL]       = "pool",
                                           [MEMORY_VMM_FABRIC] = "vmm_fabric",
                                           [MEMORY_POOL_FABRIC] =
                                               "pool_fabric"};

static const char *running = "start";

void fail(const char *format, ...)
{
    char text[512];
    va_list arguments;
    int initialized = 0;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "mpi_check: rank %d: %s: %s\n", job.rank, running, text);

    MPI_Initialized(&initialized);
    if (initialized) {
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }

    exit(EXIT_FAILURE);
}

void say(const char *format, ...)
{
    va_list arguments;

    if (job.rank == 0) {
        printf("%-10s  ", running);
        va_start(arguments, format);
        vprintf(format, arguments);
        va_end(arguments);
        putchar('\n');
        fflush(stdout);
    }
}

static size_t parse_number(const char *text)
{
    char *end           = NULL;
    const size_t number = strtoull(text, &end, 10);

    if ((end == text) || (*end != '\0') || (number > INT32_MAX)) {
        fail("'%s' is not a number below 2^31", text);
    }

    return number;
}

static memory_kind_t parse_memory(const char *name)
{
    for (size_t kind = 0; kind < COUNT_OF(memory_names); ++kind) {
        if (strcmp(name, memory_names[kind]) == 0) {
            return (memory_kind_t)kind;
        }
    }

    fail("no memory kind is called '%s'; see --help", name);
}

static void parse_options(int argc, char **argv)
{
    static const struct option options[] = {
        {"memory", required_argument, NULL, 'm'},
        {"max-size", required_argument, NULL, 's'},
        {"quick", no_argument, NULL, 'q'},
        {"direct-from", required_argument, NULL, 'd'},
        {"count", required_argument, NULL, 'c'},
        {"help", no_argument, NULL, 'h'},
        {NULL, 0, NULL, 0}};
    int option;

    while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
        switch (option) {
        case 'm':
            job.memory = parse_memory(optarg);
            break;
        case 's':
            job.max_size = parse_number(optarg);
            break;
        case 'q':
            job.max_size = MIB;
            break;
        case 'd':
            job.direct_from = parse_number(optarg);
            break;
        case 'c':
            job.count = parse_number(optarg);
            break;
        case 'h':
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        default:
            fail("see --help");
        }
    }

    if ((job.max_size == 0) || (job.direct_from > job.max_size) ||
        (job.count == 0)) {
        fail("these options leave nothing to check");
    }
}

static void run_check(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(checks); ++i) {
        if (strcmp(name, checks[i].name) == 0) {
            running = name;
            checks[i].run();
            return;
        }
    }

    fail("no check is called '%s'; see --help", name);
}

int main(int argc, char **argv)
{
    parse_options(argc, argv);

    /* MPI's default handler ends the job, so no call's result is checked. */
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.size);
    if (job.size < 2) {
        fail("it takes two ranks or more");
    }

    job.next     = (job.rank + 1) % job.size;
    job.previous = (job.rank + job.size - 1) % job.size;
    device_open();
    for (int i = optind; i < argc; ++i) {
        run_check(argv[i]);
    }

    for (size_t i = 0; (optind == argc) && (i < COUNT_OF(checks)); ++i) {
        if (checks[i].by_default) {
            run_check(checks[i].name);
        }
    }

    running = "passed";
    say("%d ranks, %s memory", job.size, memory_names[job.memory]);
    MPI_Finalize();
    device_close();
    return EXIT_SUCCESS;
}
