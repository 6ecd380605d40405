/* SPDX-License-Identifier: BSD-3-Clause
 * ucx-cuda-safe: the command line. It links with neither UCX nor CUDA, so it
 * starts on any node. */
#include "config.h"

#include "compare/compare.h"
#include "compare/tune.h"
#include "doctor.h"
#include "observe.h"
#include "settings.h"
#include "status.h"
#include "table.h"
#include "util.h"

#include "abi/run.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SEE_HELP "; see ucx-cuda-safe --help"

static const char help[] =
    "Usage: ucx-cuda-safe run [--no-mpi] [--keep-stock] [--require]\n"
    "                         [--] COMMAND...\n"
    "       ucx-cuda-safe env [--no-mpi] [--keep-stock] [--require]\n"
    "                         [--modulefile]\n"
    "       ucx-cuda-safe doctor [--json] [--verbose] [--timeout=SECONDS]\n"
    "                            [-- COMMAND...]\n"
    "       ucx-cuda-safe status [--json | --prometheus] [PID]\n"
    "       ucx-cuda-safe compare [--quick] [--json] [--no-fault]\n"
    "                             [--plot=FILE.svg] [--timeout=SECONDS]\n"
    "                             [-- COMMAND...]\n"
    "       ucx-cuda-safe tune [--quick] [--timeout=SECONDS] [-- COMMAND...]\n"
    "\n"
    "Makes UCX use the cuda_safe transport for CUDA IPC.\n"
    "\n"
    "  run     run COMMAND with the settings; around or under mpirun or srun\n"
    "  env     print them, for: eval \"$(ucx-cuda-safe env)\"\n"
    "  doctor  check this node, with a real transfer of each kind of memory;\n"
    "          exit with 1 if cuda_safe would not be used. With COMMAND,\n"
    "          check the UCX that it loads\n"
    "  compare measure the speed and safety of cuda_safe beside stock, here;\n"
    "          with COMMAND, on the UCX that it loads\n"
    "  tune    time each way to copy, and print settings for a ucx.conf\n"
    "  status  print the counters and peers of your running processes\n"
    "\n"
    "  --no-mpi           set nothing for MPI; else Open MPI prefers UCX\n"
    "  --modulefile       print a file for Lmod or Environment Modules\n"
    "  --keep-stock       stock cuda_ipc steps aside for no peer\n"
    "  --require          end a process in which cuda_safe cannot work,\n"
    "                     instead of leaving it to stock\n"
    "  --quick            compare or tune with fewer and shorter turns\n"
    "  --no-fault         compare without stock's read of freed memory\n"
    "  --plot=FILE.svg    also draw the comparison\n"
    "  --json             print the findings as JSON\n"
    "  --prometheus       print the status in Prometheus's text format\n"
    "  --verbose          also show what UCX printed, on stderr\n"
    "  --timeout=SECONDS  give up on UCX or the driver after this long (120;\n"
    "                     in compare and tune, 60 a step, or 15 with --quick)\n"
    "  --help, --version\n"
    "\n"
    "With UCX_CUDA_IPC_SAFE_REPORT=y each process says what cuda_safe did.\n";

typedef struct {
    cis_wishes_t wishes;
    bool json;
    bool prometheus;
    bool quick;
    bool no_fault;
    const char *plot;
    bool verbose;
    unsigned timeout;
    pid_t pid;
    char **operands;
} options_t;

static _Noreturn void finish(int status)
{
    if (fflush(stdout) != 0 || ferror(stdout)) {
        cis_die(CIS_EXIT_BROKEN, "cannot write: %s", strerror(errno));
    }
    exit(status);
}

static void answer_common_option(const char *word)
{
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
        fputs(help, stdout);
        finish(EXIT_SUCCESS);
    }
    if (strcmp(word, "--version") == 0) {
        printf("ucx-cuda-safe %s (for UCX 1.%d to 1.%d)\n", PACKAGE_VERSION,
               CIS_UCX_OLDEST, CIS_UCX_NEWEST);
        finish(EXIT_SUCCESS);
    }
}

static unsigned parse_timeout(const char *text)
{
    char *end;
    long seconds = strtol(text, &end, 10);

    if (*end != '\0' || seconds < 1 || seconds > 86400) {
        cis_die(CIS_EXIT_USAGE, "--timeout takes 1 to 86400 seconds, not '%s'",
                text);
    }
    return (unsigned)seconds;
}

static pid_t parse_pid(const char *text)
{
    char *end;
    long pid = strtol(text, &end, 10);

    if (*end != '\0' || pid < 1 || pid > INT_MAX) {
        cis_die(CIS_EXIT_USAGE, "'%s' is not a process id", text);
    }
    return (pid_t)pid;
}

/* Options end at the first other word, so that COMMAND keeps its own. */
static options_t parse_options(const char *verb, char **words)
{
    static const char timeout[] = "--timeout=";
    const bool doctor           = strcmp(verb, "doctor") == 0;
    const bool status           = strcmp(verb, "status") == 0;
    const bool tune             = strcmp(verb, "tune") == 0;
    const bool compare          = tune || strcmp(verb, "compare") == 0;
    const bool wraps  = strcmp(verb, "run") == 0 || strcmp(verb, "env") == 0;
    options_t options = {0};

    while (*words != NULL && (**words == '-' || (status && options.pid == 0))) {
        const char *word = *words++;

        answer_common_option(word);
        if (strcmp(word, "--") == 0) {
            break;
        }

        if (*word != '-') {
            options.pid = parse_pid(word);
        } else if (wraps && strcmp(word, "--keep-stock") == 0) {
            options.wishes.keep_stock = true;
        } else if (wraps && strcmp(word, "--no-mpi") == 0) {
            options.wishes.no_mpi = true;
        } else if (strcmp(verb, "env") == 0 &&
                   strcmp(word, "--modulefile") == 0) {
            options.wishes.site = true;
        } else if (wraps && strcmp(word, "--require") == 0) {
            options.wishes.require = true;
        } else if (!wraps && !tune && strcmp(word, "--json") == 0) {
            options.json = true;
        } else if (status && strcmp(word, "--prometheus") == 0) {
            options.prometheus = true;
        } else if (compare && strcmp(word, "--quick") == 0) {
            options.quick = true;
        } else if (compare && !tune && strcmp(word, "--no-fault") == 0) {
            options.no_fault = true;
        } else if (compare && !tune && strncmp(word, "--plot=", 7) == 0) {
            options.plot = word + 7;
        } else if (compare && !tune && strcmp(word, "--plot") == 0) {
            options.plot = (*words != NULL) ? *words++ : "";
        } else if (doctor && strcmp(word, "--verbose") == 0) {
            options.verbose = true;
        } else if ((doctor || compare) &&
                   strncmp(word, timeout, strlen(timeout)) == 0) {
            options.timeout = parse_timeout(word + strlen(timeout));
        } else {
            cis_die(CIS_EXIT_USAGE, "%s has no option '%s'" SEE_HELP, verb,
                    word);
        }
    }

    if (strcmp(verb, "run") != 0 && !doctor && !compare && *words != NULL) {
        cis_die(CIS_EXIT_USAGE, "%s takes no argument '%s'" SEE_HELP, verb,
                *words);
    }
    if (options.timeout == 0) {
        options.timeout = doctor ? 120 : options.quick ? 15 : 60;
    }
    options.operands = words;
    return options;
}

/* The command replaces this process, so its exit status, its signals and the
 * descriptors from a launcher need no passing on. */
static int run(const options_t *options)
{
    const char *command = options->operands[0];

    if (command == NULL) {
        cis_die(CIS_EXIT_USAGE, "run needs a command" SEE_HELP);
    }

    cis_settings_apply(&options->wishes, command);
    execvp(command, options->operands);
    cis_die((errno == ENOENT) ? CIS_EXIT_NOT_FOUND : CIS_EXIT_NOT_EXECUTABLE,
            "cannot run '%s': %s", command, strerror(errno));
}

static int env(const options_t *options)
{
    if (options->wishes.site) {
        cis_settings_print_modulefile(&options->wishes);
    } else {
        cis_settings_apply(&options->wishes, NULL);
        cis_settings_print();
    }
    return EXIT_SUCCESS;
}

static int doctor(const options_t *options)
{
    cis_settings_apply(&options->wishes, options->operands[0]);
    cis_doctor_examine(options->operands, options->timeout, options->verbose);
    if (options->json) {
        cis_table_print_json();
    } else {
        cis_table_print_text();
    }
    return cis_table_failed() ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int status(const options_t *options)
{
    const cis_status_format_t format = options->prometheus
                                           ? CIS_FORMAT_PROMETHEUS
                                       : options->json ? CIS_FORMAT_JSON
                                                       : CIS_FORMAT_TEXT;

    if (options->prometheus && options->json) {
        cis_die(CIS_EXIT_USAGE,
                "status takes --json or --prometheus, not both");
    }
    return cis_status_print(options->pid, format) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void prepare_to_measure(const options_t *options)
{
    cis_settings_apply(&options->wishes, options->operands[0]);
    if (options->operands[0] != NULL) {
        char *failure = cis_observe(options->operands, 120, false);

        if (failure != NULL) {
            cis_die(EXIT_FAILURE, "cannot find the command's UCX: %s", failure);
        }
    }

    /* The module still loads, but the names in UCX_TLS mean what they say. */
    unsetenv(CIS_RUN_VARIABLE);
}

static int compare(const options_t *options)
{
    prepare_to_measure(options);
    return cis_compare(options->quick, options->json, !options->no_fault,
                       options->plot, options->timeout);
}

static int tune(const options_t *options)
{
    prepare_to_measure(options);
    return cis_tune(options->quick, options->timeout);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int (*function)(const options_t *options);
    } verbs[] = {{"run", run},         {"env", env},   {"doctor", doctor},
                 {"compare", compare}, {"tune", tune}, {"status", status}};

    if (argc < 2) {
        fputs(help, stderr);
        return CIS_EXIT_USAGE;
    }

    answer_common_option(argv[1]);
    for (size_t i = 0; i < CIS_COUNT(verbs); ++i) {
        if (strcmp(argv[1], verbs[i].name) == 0) {
            options_t options = parse_options(argv[1], argv + 2);

            finish(verbs[i].function(&options));
        }
    }

    cis_die(CIS_EXIT_USAGE,
            "'%s' is not run, env, doctor, compare, tune or status" SEE_HELP,
            argv[1]);
}
