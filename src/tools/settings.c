/* SPDX-License-Identifier: BSD-3-Clause
 * The environment that makes UCX, Open MPI and MPICH use cuda_safe.
 *
 * One rule: a list that the user gave grows, a choice that the user made
 * stays, and only what is unset gets our value.
 */
#include "settings.h"
#include "child.h"
#include "layout.h"
#include "tls.h"
#include "util.h"

#include <uct/api/version.h>

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The names that were set, between commas. */
static char *changed;

static void set(const char *name, const char *value)
{
    if (setenv(name, value, 1) != 0) {
        cis_die(CIS_EXIT_BROKEN, "cannot set %s: %s", name, strerror(errno));
    }
    cis_list_add(&changed, ",", name);
}

/* Sets `name` to `list`, which may be NULL, with `item` in it. */
static void extend(const char *name, const char *list, const char *separators,
                   const char *item)
{
    char *value = (list == NULL) ? NULL : cis_format("%s", list);

    cis_list_add(&value, separators, item);
    set(name, value);
    free(value);
}

/* A variable hides what a site or user wrote in a ucx.conf, so start from that.
 * Only UCX knows which files and sections apply. The caller frees the result,
 * which is NULL if there is no such setting. */
static char *ucx_setting(const char *name)
{
    /* Memory hooks take most of a second to install, and the log file is the
     * job's. */
    static char *const quick[] = {"UCX_MEM_EVENTS=no", "UCX_LOG_FILE=", NULL};
    const char *given          = cis_getenv(name);
    cis_child_t child;
    char *value;

    if (given != NULL) {
        return cis_format("%s", given);
    }

    unsetenv(name);
    child = cis_child_run(name, quick, 60);
    value = (*child.answer == '\0') ? NULL : cis_format("%s", child.answer);
    cis_child_free(&child);
    return value;
}

static void allow_module(void)
{
    const char *modules = cis_getenv("UCX_MODULES");

    if (modules == NULL || strcmp(modules, "all") == 0) {
        return;
    }

    if (modules[0] != '^') {
        extend("UCX_MODULES", modules, ",", CIS_MODULE_NAME);
    } else if (cis_list_has(modules + 1, ",", CIS_MODULE_NAME)) {
        cis_complain("UCX_MODULES=%s keeps cuda_safe from loading", modules);
    }
}

static void load_module(void)
{
    const bool preload     = UCT_VERNO_MAJOR == 1 && UCT_VERNO_MINOR < 22;
    const char *name       = preload ? "LD_PRELOAD" : "UCX_PLUGIN_PATH";
    const char *separators = preload ? ": " : ":";
    const char *path =
        preload ? cis_layout()->preload : cis_layout()->plugin_dir;

    if (strpbrk(path, separators) != NULL) {
        cis_die(CIS_EXIT_BROKEN,
                "%s cannot hold '%s': install in a path without a colon%s",
                name, path, preload ? " or a space" : "");
    }

    if (preload) {
        /* Last, because a sanitizer's runtime must stay first. */
        extend(name, cis_getenv(name), separators, path);
    } else {
        char *list = ucx_setting(name);

        extend(name, list, separators, path);
        free(list);
        allow_module();
    }
}

static void choose_transports(bool keep_stock)
{
    char *given = ucx_setting("UCX_TLS");
    char *tls   = cis_tls_rewrite(given, keep_stock);

    if (cis_tls_obstacle(tls) != NULL) {
        cis_complain("UCX_TLS=%s turns off %s, so cuda_safe will not be used",
                     tls, cis_tls_obstacle(tls));
    }
    set("UCX_TLS", tls);
    free(tls);
    free(given);
}

/* Which of a setting's names the user set, or NULL. */
static const char *name_in_use(const char *const *names)
{
    for (; *names != NULL; ++names) {
        if (cis_getenv(*names) != NULL) {
            return *names;
        }
    }
    return NULL;
}

#define NAME_IN_USE(...) name_in_use((const char *const[]){__VA_ARGS__, NULL})

static void select_ucx_component(const char *name, const char *ours)
{
    const char *given = cis_getenv(name);

    if (given == NULL) {
        set(name, ours);
    } else if ((given[0] == '^') ==
               cis_list_has(given + (given[0] == '^'), ",", "ucx")) {
        cis_complain("%s=%s keeps Open MPI away from UCX, and so from "
                     "cuda_safe",
                     name, given);
    }
}

static bool exists_in(const char *directory, const char *file)
{
    char *path = cis_format("%s/%s", directory, file);
    bool found = access(path, F_OK) == 0;

    free(path);
    return found;
}

/* Whether the Open MPI beside `command`, or else the first on PATH, has CUDA
 * components. */
static bool open_mpi_has_cuda(const char *command)
{
    const char *path = cis_getenv("PATH"), *directory;
    char *list, *rest, resolved[PATH_MAX];
    bool found = false;

    if (command == NULL || strchr(command, '/') == NULL ||
        realpath(command, resolved) == NULL) {
        resolved[0] = '\0';
    }
    list = cis_format("%s:%s", (*resolved == '\0') ? "" : dirname(resolved),
                      (path == NULL) ? "" : path);

    for (rest = list; (directory = strsep(&rest, ":")) != NULL;) {
        if (*directory != '\0' && exists_in(directory, "ompi_info")) {
            found = exists_in(directory, "../lib/openmpi/mca_btl_smcuda.so");
            break;
        }
    }

    free(list);
    return found;
}

/* mpirun gives remote ranks only the variables that match this list. Its
 * better-known mca_base_env_list would make every -x option an error. */
static void forward_to_other_nodes(void)
{
    const char *name = "PMIX_MCA_pmdl_ompi_include_envars";

    extend(name, cis_getenv(name) ? cis_getenv(name) : "OMPI_*,OPAL_*", ",",
           "UCX_*");
    if (cis_list_has(changed, ",", "LD_PRELOAD")) {
        extend(name, cis_getenv(name), ",", "LD_PRELOAD");
    }
}

static void set_up_open_mpi(const char *command)
{
    const char *name =
        NAME_IN_USE("OMPI_MCA_opal_common_ucx_tls", "OMPI_MCA_pml_ucx_tls",
                    "OMPI_MCA_osc_ucx_tls");
    const char *tls = (name == NULL) ? NULL : cis_getenv(name);

    select_ucx_component("OMPI_MCA_pml", "ucx");
    /* Only sm can make the windows of MPI_Win_allocate_shared everywhere. */
    select_ucx_component("OMPI_MCA_osc", "ucx,sm");

    /* Its UCX components stand down unless they see a transport and a device
     * from fixed lists, which do not name ours. */
    if (tls == NULL) {
        set("OMPI_MCA_opal_common_ucx_tls", "any");
    } else if (tls[0] != '^' && strcmp(tls, "any") != 0) {
        extend(name, tls, ",", "cuda_safe");
    }
    if (!NAME_IN_USE("OMPI_MCA_opal_common_ucx_devices",
                     "OMPI_MCA_pml_ucx_devices", "OMPI_MCA_osc_ucx_devices")) {
        set("OMPI_MCA_opal_common_ucx_devices", "any");
    }

    /* conda-forge's build turns this off, and its collectives then crash on
     * device buffers. A build without CUDA aborts if it is turned on. */
    if (!NAME_IN_USE("OMPI_MCA_opal_cuda_support",
                     "OMPI_MCA_mpi_cuda_support") &&
        open_mpi_has_cuda(command)) {
        set("OMPI_MCA_opal_cuda_support", "1");
    }

    forward_to_other_nodes();
}

static void set_up_mpich(void)
{
    const char *name = NAME_IN_USE("MPIR_CVAR_CH4_NETMOD",
                                   "MPIR_PARAM_CH4_NETMOD", "MPICH_CH4_NETMOD");
    const char *netmod = (name == NULL) ? NULL : cis_getenv(name);

    if (netmod == NULL) {
        set("MPIR_CVAR_CH4_NETMOD", "ucx");
    } else if (strcasecmp(netmod, "ucx") != 0) {
        cis_complain("%s=%s keeps MPICH away from UCX, and so from cuda_safe",
                     name, netmod);
        return;
    }

    /* Or ranks on one node use MPICH's own shared memory. */
    if (!NAME_IN_USE("MPIR_CVAR_NOLOCAL", "MPIR_CVAR_NO_LOCAL",
                     "MPIR_PARAM_NOLOCAL", "MPIR_PARAM_NO_LOCAL",
                     "MPICH_NOLOCAL", "MPICH_NO_LOCAL")) {
        set("MPIR_CVAR_NOLOCAL", "1");
    }
}

void cis_settings_apply(bool keep_stock, const char *command)
{
    load_module();
    choose_transports(keep_stock);
    set_up_open_mpi(command);
    set_up_mpich();
}

void cis_settings_print(void)
{
    char *names = cis_format("%s", changed), *rest = names;
    const char *name;

    while ((name = strsep(&rest, ",")) != NULL) {
        printf("export %s='", name);
        for (const char *c = getenv(name); c != NULL && *c != '\0'; ++c) {
            if (*c == '\'') {
                fputs("'\\''", stdout);
            } else {
                putchar(*c);
            }
        }
        puts("'");
    }
    free(names);
}
