/* SPDX-License-Identifier: BSD-3-Clause
 * What the user and the site have chosen for MPI.
 *
 * A variable outranks Open MPI's parameter files, so the wrapper must read them
 * before it sets one. ompi_info could tell, but would start in every rank.
 */
#include "mpi_choices.h"
#include "protocol.h"
#include "table.h"
#include "util.h"

#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OPEN_MPI_MARK "ompi_info"
#define MPICH_MARK    "mpichversion"
#define SITE_FILE     "openmpi-mca-params.conf"
#define AWAY          "keeps Open MPI away from UCX, and so from cuda_safe"

typedef struct {
    char value[256];
    char text[PATH_MAX + 512]; /* The setting and its place, for a message. */
    bool is_in_file;
} choice_t;

/* The real path of the program that marks an MPI, or "". */
static void find_mpi(const char *command, char found[PATH_MAX])
{
    static const char *const marks[] = {OPEN_MPI_MARK, MPICH_MARK};
    const char *path                 = cis_getenv("PATH"), *directory;
    char *list, *rest;

    if (command == NULL || strchr(command, '/') == NULL ||
        realpath(command, found) == NULL) {
        found[0] = '\0';
    }
    list = cis_format("%s:%s", (*found == '\0') ? "" : dirname(found),
                      (path == NULL) ? "" : path);

    found[0] = '\0';
    for (rest = list; *found == '\0' && (directory = strsep(&rest, ":"));) {
        for (size_t i = 0; *found == '\0' && i < CIS_COUNT(marks); ++i) {
            char *file = cis_format("%s/%s", directory, marks[i]);

            if (*directory == '\0' || realpath(file, found) == NULL) {
                found[0] = '\0';
            }
            free(file);
        }
    }
    free(list);
}

/* The last line that sets a parameter counts. */
static bool read_file(const char *path, const char *name, choice_t *choice)
{
    FILE *file = fopen(path, "re");
    char line[1024], key[128], value[sizeof(choice->value)];
    bool found = false;

    while (file != NULL && fgets(line, sizeof(line), file) != NULL) {
        if (sscanf(line, " %127[^= \t] = %255s", key, value) == 2 &&
            strcmp(key, name) == 0) {
            memcpy(choice->value, value, sizeof(value));
            snprintf(choice->text, sizeof(choice->text), "%s=%s in %s", name,
                     value, path);
            found = true;
        }
    }

    if (file != NULL) {
        fclose(file);
    }
    return found;
}

/* The site's file, which the caller frees, or NULL. */
static char *find_site_file(const char *command)
{
    char program[PATH_MAX], *path;
    glob_t packaged;

    if (cis_getenv("OPAL_SYSCONFDIR") != NULL) {
        return cis_format("%s/" SITE_FILE, cis_getenv("OPAL_SYSCONFDIR"));
    }

    find_mpi(command, program);
    if (*program == '\0') {
        return NULL;
    }

    path = cis_format("%s/etc/" SITE_FILE, dirname(dirname(program)));
    if (access(path, F_OK) != 0 && strncmp(path, "/usr/", 5) == 0) {
        /* Debian and Red Hat keep it apart from the programs. */
        if (glob("/etc/openmpi*/" SITE_FILE, 0, NULL, &packaged) == 0) {
            free(path);
            path = cis_format("%s", packaged.gl_pathv[0]);
        }
        globfree(&packaged);
    }
    return path;
}

static bool read_files(const char *command, const char *name, choice_t *choice)
{
    const char *given = cis_getenv("OMPI_MCA_mca_base_param_files");
    const char *home  = cis_getenv("HOME"), *path;
    char *site        = find_site_file(command), *list, *rest;
    bool found        = false;

    list = (given != NULL) ? cis_format("%s", given)
                           : cis_format("%s/.openmpi/mca-params.conf,%s",
                                        home ? home : "", site ? site : "");
    for (rest = list; !found && (path = strsep(&rest, ",:")) != NULL;) {
        found = read_file(path, name, choice);
    }

    free(list);
    free(site);
    return found;
}

static bool find_choice(const char *command, const char *name, choice_t *choice)
{
    char *variable    = cis_format("OMPI_MCA_%s", name);
    const char *value = cis_getenv(variable);

    choice->is_in_file = value == NULL;
    if (value != NULL) {
        snprintf(choice->value, sizeof(choice->value), "%s", value);
        snprintf(choice->text, sizeof(choice->text), "%s=%s", variable, value);
    }
    free(variable);
    return value != NULL || read_files(command, name, choice);
}

bool cis_mpi_has_ucx_lists(const char *command)
{
    static const char *const synonyms[] = {
        "opal_common_ucx_tls",     "pml_ucx_tls",     "osc_ucx_tls",
        "opal_common_ucx_devices", "pml_ucx_devices", "osc_ucx_devices"};
    choice_t choice;

    for (size_t i = 0; i < CIS_COUNT(synonyms); ++i) {
        if (find_choice(command, synonyms[i], &choice)) {
            return true;
        }
    }
    return false;
}

static bool shuts_out_ucx(const char *command, const char *framework,
                          choice_t *choice)
{
    const char *list = choice->value;

    return find_choice(command, framework, choice) &&
           (*list == '^') == cis_list_has(list + (*list == '^'), ",", "ucx");
}

/* A site's file is there for jobs without MPI too, which need no line. */
static bool starts_open_mpi(const char *command)
{
    const char *rank  = cis_getenv("OMPI_COMM_WORLD_RANK");
    const char *slash = (command == NULL) ? NULL : strrchr(command, '/');

    return (rank != NULL && strcmp(rank, "0") == 0) ||
           (command != NULL && cis_list_has("mpirun,mpiexec,orterun", ",",
                                            slash ? slash + 1 : command));
}

void cis_mpi_complain(const char *command)
{
    choice_t choice;

    if ((shuts_out_ucx(command, "pml", &choice) ||
         shuts_out_ucx(command, "osc", &choice)) &&
        (!choice.is_in_file || starts_open_mpi(command))) {
        cis_complain("%s " AWAY, choice.text);
    }
}

static bool is_false(const char *value)
{
    return cis_list_has("0,f,false,n,no,disabled", ",", value);
}

static void examine_open_mpi(const char *command)
{
    choice_t choice;
    char *detail = NULL;

    if (shuts_out_ucx(command, "pml", &choice)) {
        detail = cis_format("%s " AWAY, choice.text);
        cis_table_add("mpi", CIS_WARN, detail, "export OMPI_MCA_pml=ucx");
    } else if ((find_choice(command, "mpi_cuda_support", &choice) ||
                find_choice(command, "opal_cuda_support", &choice)) &&
               is_false(choice.value)) {
        detail = cis_format("with %s, Open MPI's collectives crash on device "
                            "buffers",
                            choice.text);
        cis_table_add("mpi", CIS_WARN, detail,
                      "export OMPI_MCA_opal_cuda_support=1");
    } else {
        cis_table_add("mpi", CIS_OK,
                      "Open MPI will prefer UCX, if it was built with it", "");
    }
    free(detail);
}

static void examine_mpich(void)
{
    static const char *const synonyms[] = {
        "MPIR_CVAR_NOLOCAL",   "MPIR_CVAR_NO_LOCAL", "MPIR_PARAM_NOLOCAL",
        "MPIR_PARAM_NO_LOCAL", "MPICH_NOLOCAL",      "MPICH_NO_LOCAL"};
#define COST                                                                   \
    "every rank believes that it is alone on its node: a choice of GPU by "    \
    "MPI_Comm_split_type gives GPU 0 to all, shared windows fail, and host "   \
    "messages slow down"

    for (size_t i = 0; i < CIS_COUNT(synonyms); ++i) {
        const char *value = cis_getenv(synonyms[i]);

        if (value != NULL && !is_false(value)) {
            cis_table_add(
                "mpi", CIS_WARN,
                "MPICH sends all through its network module, but " COST,
                "unset MPIR_CVAR_NOLOCAL if the program needs those");
            return;
        }
    }

    cis_table_add("mpi", CIS_WARN,
                  "within a node MPICH uses its own routes, and not UCX",
                  "MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ucx sends device "
                  "messages over cuda_safe, but then " COST);
}

void cis_mpi_examine(const char *command)
{
    char program[PATH_MAX];

    find_mpi(command, program);
    if (*program == '\0') {
        cis_table_add("mpi", CIS_SKIP, "no Open MPI or MPICH is on PATH", "");
    } else if (strstr(strrchr(program, '/'), MPICH_MARK) != NULL) {
        examine_mpich();
    } else {
        examine_open_mpi(command);
    }
}
