/* SPDX-License-Identifier: BSD-3-Clause
 * The environment that makes UCX, Open MPI and MPICH use cuda_safe.
 *
 * One rule: a list that the user gave grows, a choice that the user made
 * stays, and only what is unset gets our value.
 */
#include "settings.h"
#include "layout.h"
#include "tls.h"
#include "util.h"

#include "abi/run.h"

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

/* NIXL can open its UCX so that no preloaded library is asked. */
static bool needs_plugin_path(void)
{
    const char *deepbind = cis_getenv("NIXL_UCX_DEEPBIND");

    return deepbind != NULL && strcmp(deepbind, "0") != 0;
}

static void load_module(void)
{
    const char *preload = cis_layout()->preload;
    const char *modules = cis_getenv("UCX_MODULES");

    if (strpbrk(preload, ":;") != NULL) {
        cis_die(CIS_EXIT_BROKEN,
                "LD_PRELOAD cannot hold '%s': install in a path without a "
                "colon or a semicolon",
                preload);
    }

    /* A space divides LD_PRELOAD, but not the library path. */
    if (strchr(preload, ' ') != NULL) {
        char *directory = cis_format("%s", preload);

        extend("LD_LIBRARY_PATH", cis_getenv("LD_LIBRARY_PATH"), ":",
               dirname(directory));
        free(directory);
        preload = CIS_PRELOAD_FILE;
    }

    /* Last, because a sanitizer's runtime must stay first. One that is linked
     * would refuse to start behind us, although we replace nothing of its. */
    extend("LD_PRELOAD", cis_getenv("LD_PRELOAD"), ": ", preload);
    extend("ASAN_OPTIONS", cis_getenv("ASAN_OPTIONS"), ":",
           "verify_asan_link_order=0");

    if (needs_plugin_path()) {
        extend("UCX_PLUGIN_PATH", cis_getenv("UCX_PLUGIN_PATH"), ":",
               cis_layout()->plugin_dir);
        if (modules != NULL && modules[0] != '^' &&
            strcmp(modules, "all") != 0) {
            extend("UCX_MODULES", modules, ",", CIS_MODULE_NAME);
        }
    }
}

static void choose_transports(const cis_wishes_t *wishes)
{
    const char *given    = cis_getenv("UCX_TLS");
    const char *obstacle = cis_tls_obstacle(given);
    /* Given to us, "^cuda_ipc" is about stock. From the program it means that
     * there is to be no IPC. */
    const bool beside = wishes->keep_stock || cis_tls_denies_stock(given);
    char *tls         = cis_tls_complete(given, beside || needs_plugin_path());
    char *mode = cis_format("%s%s", beside ? CIS_RUN_BESIDE : CIS_RUN_REPLACE,
                            wishes->require ? "," CIS_RUN_REQUIRE : "");

    if (obstacle != NULL) {
        cis_complain("UCX_TLS=%s turns off %s, so cuda_safe will not be used",
                     given, obstacle);
        if (wishes->require) {
            exit(CIS_EXIT_BROKEN);
        }
    }

    if (tls != NULL) {
        set("UCX_TLS", tls);
    }
    set(CIS_RUN_VARIABLE, mode);
    free(mode);
    free(tls);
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
    static const char *const ours[] = {"LD_PRELOAD", "LD_LIBRARY_PATH",
                                       "ASAN_OPTIONS", CIS_RUN_VARIABLE};
    const char *name                = "PMIX_MCA_pmdl_ompi_include_envars";

    extend(name, cis_getenv(name) ? cis_getenv(name) : "OMPI_*,OPAL_*", ",",
           "UCX_*");
    for (size_t i = 0; i < CIS_COUNT(ours); ++i) {
        if (cis_list_has(changed, ",", ours[i])) {
            extend(name, cis_getenv(name), ",", ours[i]);
        }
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

void cis_settings_apply(const cis_wishes_t *wishes, const char *command)
{
    load_module();
    choose_transports(wishes);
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
