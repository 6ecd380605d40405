/* SPDX-License-Identifier: BSD-3-Clause
 * The environment that makes UCX use cuda_safe, and Open MPI prefer UCX.
 *
 * One rule: a list that the user gave grows, a choice that the user made
 * stays, and only what is unset gets our value.
 */
#include "settings.h"
#include "layout.h"
#include "mpi_choices.h"
#include "tls.h"
#include "util.h"

#include "abi/run.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FORWARDED "PMIX_MCA_pmdl_ompi_include_envars"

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
    const bool beside = cis_tls_denies_stock(given);
    char *tls         = cis_tls_complete(given, needs_plugin_path());
    char *mode =
        cis_format("%s%s%s%s", beside ? CIS_RUN_BESIDE : CIS_RUN_REPLACE,
                   wishes->keep_stock ? "," CIS_RUN_KEEP_STOCK : "",
                   wishes->site ? "," CIS_RUN_SITE : "",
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

/* mpirun gives remote ranks only the variables that match this list. Its
 * better-known mca_base_env_list would make every -x option an error. */
static void forward_to_other_nodes(const cis_wishes_t *wishes)
{
    static const char *const ours[] = {"LD_PRELOAD", "LD_LIBRARY_PATH",
                                       "ASAN_OPTIONS", CIS_RUN_VARIABLE};
    const char *given               = cis_getenv(FORWARDED);

    extend(FORWARDED, given ? given : "OMPI_*,OPAL_*", ",",
           wishes->site ? CIS_RUN_VARIABLE : "UCX_*");
    for (size_t i = 0; i < CIS_COUNT(ours); ++i) {
        if (cis_list_has(changed, ",", ours[i])) {
            extend(FORWARDED, cis_getenv(FORWARDED), ",", ours[i]);
        }
    }
}

/* Open MPI's UCX components outrank the others only if they see a transport and
 * a device from these lists. An Open MPI without UCX ignores the lists. Naming
 * GPU transports would split a job in which only some ranks have a GPU. */
static void prefer_ucx(const char *command)
{
    cis_mpi_complain(command);
    if (!cis_mpi_has_ucx_lists(command)) {
        set("OMPI_MCA_opal_common_ucx_tls", "any");
        set("OMPI_MCA_opal_common_ucx_devices", "any");
    }
}

static void apply(const cis_wishes_t *wishes)
{
    load_module();
    choose_transports(wishes);
    if (!wishes->no_mpi) {
        forward_to_other_nodes(wishes);
    }
}

void cis_settings_apply(const cis_wishes_t *wishes, const char *command)
{
    apply(wishes);
    if (!wishes->no_mpi) {
        prefer_ucx(command);
    }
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

static void print_tcl_line(const char *verb, const char *name,
                           const char *value)
{
    printf("%s %s ", verb, name);
    for (; *value != '\0'; ++value) {
        printf("%s%c", strchr(" $;[]{}", *value) ? "\\" : "", *value);
    }
    putchar('\n');
}

/* A module file serves other users' jobs, so nothing of this environment goes
 * into it, and it does not prefer UCX: a host-only job keeps its route. */
void cis_settings_print_modulefile(const cis_wishes_t *wishes)
{
    char *names, *rest;
    const char *name;

    clearenv();
    apply(wishes);
    if (strpbrk(cis_layout()->preload, "\"\\\t\n\r") != NULL) {
        cis_die(CIS_EXIT_BROKEN, "a module file cannot hold this path: install "
                                 "in one without a quotation mark, a "
                                 "backslash, a tab or a line break");
    }

    puts("#%Module1.0\n"
         "module-whatis \"Makes UCX use cuda_safe in place of cuda_ipc\"");
    print_tcl_line("append-path", "PATH", cis_layout()->command_dir);
    names = cis_format("%s", changed);
    for (rest = names; (name = strsep(&rest, ",")) != NULL;) {
        print_tcl_line((strcmp(name, CIS_RUN_VARIABLE) == 0) ? "setenv"
                       : (strcmp(name, FORWARDED) == 0)
                           ? "append-path --delim=,"
                           : "append-path",
                       name, cis_getenv(name));
    }
    free(names);
}
