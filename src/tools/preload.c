/* SPDX-License-Identifier: BSD-3-Clause
 * Loads the module into a UCX that has no plugin path, through LD_PRELOAD.
 *
 * Every process of a job gets this library, shells and launchers included. So
 * it needs only libc, has no constructor, and sleeps until UCX asks for its
 * own transports. Preloading the module itself would drag one UCX into
 * programs that use none, or another.
 */
#include "layout.h"

#include <uct/api/version.h>

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef void load_modules_t(const char *framework, const char *modules,
                            void *init_once, unsigned flags);

/* NOLINTNEXTLINE(misc-use-internal-linkage): UCX binds to it by name. */
__attribute__((visibility("default"))) load_modules_t ucs_load_modules;

static atomic_bool decided;

static void stay_out(const char *why)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;

    if (!atomic_flag_test_and_set(&said)) {
        fprintf(stderr, "cuda_ipc_safe is disabled: %s\n", why);
    }
}

/* The file `name`, relative to the library that holds `address`. */
static bool path_beside(const void *address, const char *name, char *path)
{
    const char *slash;
    Dl_info library;

    if (!dladdr(address, &library)) {
        return false;
    }

    slash = strrchr(library.dli_fname, '/');
    return slash != NULL &&
           snprintf(path, PATH_MAX, "%.*s/%s", (int)(slash - library.dli_fname),
                    library.dli_fname, name) < PATH_MAX;
}

/* Searches a library that is already loaded, and its dependencies. */
static void *find_in(const char *library, const char *name)
{
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *symbol = NULL;

    if (handle != NULL) {
        symbol = dlsym(handle, name);
        dlclose(handle);
    }
    return symbol;
}

typedef struct {
    unsigned skip;
    char path[PATH_MAX];
} nth_library_t;

/* Only copies the name: dlopen() must not be called under this walk's lock. */
static int copy_nth_path(struct dl_phdr_info *info, size_t size, void *arg)
{
    nth_library_t *nth = arg;

    if (nth->skip-- > 0) {
        return 0;
    }

    snprintf(nth->path, sizeof(nth->path), "%s", info->dlpi_name);
    return 1;
}

/* libucm calls libucs without depending on it. Its libucs is the one that
 * depends on it, which tells two copies of UCX apart. */
static load_modules_t *find_above_libucm(const Dl_info *libucm)
{
    nth_library_t nth;
    Dl_info found;

    for (unsigned i = 0; nth.skip = i, dl_iterate_phdr(copy_nth_path, &nth);
         ++i) {
        load_modules_t *original = find_in(nth.path, "ucs_load_modules");

        if (original != NULL && original != ucs_load_modules &&
            dladdr(find_in(nth.path, "ucm_set_event_handler"), &found) &&
            found.dli_fbase == libucm->dli_fbase) {
            return original;
        }
    }
    return NULL;
}

/* What the caller would have been bound to without us: the global scope, then
 * the libraries that it was opened with, as under RTLD_LOCAL. */
static load_modules_t *find_original(const Dl_info *caller)
{
    load_modules_t *original = dlsym(RTLD_NEXT, "ucs_load_modules");

    if (original == NULL && caller->dli_fname != NULL) {
        original = find_in(caller->dli_fname, "ucs_load_modules");
    }
    return (original != NULL && original != ucs_load_modules)
               ? original
               : find_above_libucm(caller);
}

/* The module binds to libuct.so.0. A copy of UCX under other names, as Python
 * wheels bundle, would make it load a second UCX. */
static bool module_would_bind_to(const Dl_info *caller)
{
    void *symbol = find_in("libuct.so.0", "uct_query_components");
    Dl_info libuct;

    return symbol != NULL && dladdr(symbol, &libuct) &&
           libuct.dli_fbase == caller->dli_fbase;
}

static bool series_matches(const void *in_libuct)
{
    void (*get_version)(unsigned *, unsigned *, unsigned *) = NULL;
    unsigned major, minor, patch;
    char text[PATH_MAX];
    void *libucp = NULL;

    /* Never closed: its constructors link it into lists that libucs owns. */
    if (path_beside(in_libuct, "libucp.so.0", text)) {
        libucp = dlopen(text, RTLD_LAZY | RTLD_LOCAL);
    }
    if (libucp != NULL) {
        get_version = dlsym(libucp, "ucp_get_version");
    }
    if (get_version == NULL) {
        stay_out("no libucp.so.0 beside libuct tells which UCX this is");
        return false;
    }

    get_version(&major, &minor, &patch);
    if (major != UCT_VERNO_MAJOR || minor != UCT_VERNO_MINOR) {
        snprintf(text, sizeof(text),
                 "it was built for UCX %d.%d, but this process runs UCX "
                 "%u.%u.%u; rebuild it against that UCX",
                 UCT_VERNO_MAJOR, UCT_VERNO_MINOR, major, minor, patch);
        stay_out(text);
        return false;
    }
    return true;
}

static void open_module(void)
{
    char path[PATH_MAX];

    if (!(path_beside(&decided, CIS_MODULE_FILE, path) &&
          access(path, F_OK) == 0) &&
        !(path_beside(&decided, "../" CIS_BUILT_MODULE_DIR "/" CIS_MODULE_FILE,
                      path) &&
          access(path, F_OK) == 0)) {
        stay_out("there is no " CIS_MODULE_FILE " beside " CIS_PRELOAD_FILE);
    } else if (dlopen(path, RTLD_NOW | RTLD_LOCAL) == NULL) {
        stay_out(dlerror());
    }
}

void ucs_load_modules(const char *framework, const char *modules,
                      void *init_once, unsigned flags)
{
    Dl_info caller = {0};
    load_modules_t *original;

    /* init_once is a static variable of the calling library. Unlike the return
     * address, it still names that library after a tail call. */
    dladdr(init_once, &caller);

    /* No lock: threads that race here meet in dlopen(), which returns to each
     * only when the module has registered. */
    if (strcmp(framework, "uct") == 0 && !atomic_load(&decided)) {
        if (!module_would_bind_to(&caller)) {
            stay_out("this process has a private copy of UCX, which the "
                     "module is not linked with");
        } else {
            if (series_matches(init_once)) {
                open_module();
            }
            atomic_store(&decided, true);
        }
    }

    original = find_original(&caller);
    if (original != NULL) {
        original(framework, modules, init_once, flags);
    }
}
