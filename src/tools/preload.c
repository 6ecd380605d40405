/* SPDX-License-Identifier: BSD-3-Clause
 * Brings the module to whatever UCX a program loads, through LD_PRELOAD.
 *
 * Every process of a job gets this library, shells and launchers included. So
 * it needs only libc, has no constructor, and sleeps until UCX is used. It
 * stands in for two functions of libucs, and always passes the call on.
 */
#include "layout.h"

#include "abi/layout.h"
#include "abi/loaded.h"
#include "abi/run.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <limits.h>
#include <sys/syscall.h>

/* UCX before 1.16 may pass a fifth argument. */
typedef ucs_status_t fill_opts_t(void *values, void *table, void *third,
                                 void *fourth, void *fifth);

#ifdef __aarch64__
#define FIRST_GLIBC "GLIBC_2.17"
#else
#define FIRST_GLIBC "GLIBC_2.2.5"
#endif

#define EXPORTED __attribute__((visibility("default")))

/* NOLINTBEGIN(misc-use-internal-linkage,readability-redundant-declaration) */
EXPORTED __typeof__(ucs_load_modules) ucs_load_modules;
EXPORTED fill_opts_t fill_opts __asm__("ucs_config_parser_fill_opts");
/* NOLINTEND(misc-use-internal-linkage,readability-redundant-declaration) */

typedef struct {
    const void *bases[2];
    bool is_first;
} order_t;

static atomic_bool has_modules;

static const void *base_of(const void *address)
{
    Dl_info library;

    return dladdr(address, &library) ? library.dli_fbase : NULL;
}

static bool is_either(const void *address, void *arg)
{
    const void *base = base_of(address);
    order_t *order   = arg;

    order->is_first = base == order->bases[0];
    return order->is_first || base == order->bases[1];
}

static bool was_loaded_before(const void *one, const void *other)
{
    order_t order = {.bases = {base_of(one), base_of(other)}};

    cis_loaded_each(is_either, &order);
    return order.is_first;
}

/* The libucs that the caller would have been bound to without us: that of the
 * global scope as it was then, or the one that it was opened with, as under
 * RTLD_LOCAL. libucm calls libucs without depending on it; its libucs is the
 * one that depends on it. */
static const void *find_libucs(const void *in_caller, const void *global)
{
    const void *own = cis_loaded_symbol(in_caller, CIS_LIBUCS_MARK);

    if (own == NULL) {
        own = cis_loaded_above(in_caller, "ucm_set_event_handler",
                               CIS_LIBUCS_MARK);
    }
    if (own == NULL || own == global) {
        return global;
    }
    return (global != NULL && was_loaded_before(global, own)) ? global : own;
}

/* RTLD_NEXT counts from the library that calls libc's dlsym. GPU-sharing layers
 * stand in for dlsym, and would make that library theirs, from which the next
 * function may be our own. So this calls libc's, and not by a tail call. */
static void *find_next(const char *name)
{
    /* From glibc 2.34 dlsym is in libc, and libdl need not be loaded. */
    void *libdl = dlopen(LIBDL_SO, RTLD_LAZY | RTLD_NOLOAD), *found;
    __typeof__(dlsym) *libc_dlsym;

    if (libdl == NULL) {
        libdl = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
    }

    libc_dlsym = dlvsym(libdl, "dlsym", FIRST_GLIBC);
    found      = libc_dlsym(RTLD_NEXT, name);
    dlclose(libdl);
    return found;
}

/* A library preloaded after us may stand in for the global one as well. */
static void *find_original(const void *in_caller, const char *name)
{
    const void *global = find_next(CIS_LIBUCS_MARK);
    const void *libucs = find_libucs(in_caller, global);

    return (libucs == global) ? find_next(name)
                              : cis_loaded_symbol(libucs, name);
}

static bool exists_beside_us(const char *name, char *path)
{
    const char *slash;
    Dl_info self;

    dladdr((void *)exists_beside_us, &self);
    slash = strrchr(self.dli_fname, '/');
    return slash != NULL &&
           snprintf(path, PATH_MAX, "%.*s/%s", (int)(slash - self.dli_fname),
                    self.dli_fname, name) < PATH_MAX &&
           access(path, F_OK) == 0;
}

/* No lock: threads that race here meet in dlopen(). */
static cis_attach_t *open_module(void)
{
    cis_attach_t *attach = NULL;
    char path[PATH_MAX];
    void *module;

    if (!exists_beside_us(CIS_MODULE_FILE, path) &&
        !exists_beside_us("../" CIS_BUILT_MODULE_DIR "/" CIS_MODULE_FILE,
                          path)) {
        cis_run_stay_out("there is no " CIS_MODULE_FILE
                         " beside " CIS_PRELOAD_FILE);
        return NULL;
    }

    module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (module != NULL) {
        attach = dlsym(module, CIS_ATTACH_SYMBOL);
    }
    if (attach == NULL) {
        cis_run_stay_out(dlerror());
    }
    return attach;
}

/* Tells `doctor -- COMMAND` which UCX this is and what surrounds it, and ends
 * this process. The rename makes the report whole. */
static _Noreturn void report_to_doctor(const char *file, const void *in_libucs)
{
    Dl_info libucp = {.dli_fname = ""};
    char draft[PATH_MAX];
    FILE *report;

    /* Several threads may be here, and the first to finish ends them all. */
    snprintf(draft, sizeof(draft), "%s.%ld", file, syscall(SYS_gettid));
    report = fopen(draft, "wxe");
    if (report != NULL) {
        dladdr(cis_loaded_ucp(in_libucs), &libucp);
        fprintf(report, "%s%c", libucp.dli_fname, '\0');
        for (char **variable = environ; *variable != NULL; ++variable) {
            fprintf(report, "%s%c", *variable, '\0');
        }
        fclose(report);
        rename(draft, file);
    }
    _exit(EXIT_SUCCESS);
}

static void bring_module(const void *in_caller)
{
    static _Atomic(cis_attach_t *) attach;

    if (attach == NULL) {
        attach = open_module();
    }
    if (attach != NULL) {
        attach(find_original(in_caller, CIS_LIBUCS_MARK));
    }
}

/* init_once is a static variable of the calling library. Unlike the return
 * address, it still names that library after a tail call. */
void ucs_load_modules(const char *framework, const char *modules,
                      void *init_once, unsigned flags)
{
    __typeof__(ucs_load_modules) *original =
        find_original(init_once, "ucs_load_modules");
    const bool for_uct = strcmp(framework, "uct") == 0;

    if (for_uct) {
        bring_module(init_once);
    }
    if (original != NULL) {
        original(framework, modules, init_once, flags);
    }
    if (for_uct) {
        has_modules = true;
    }
}

typedef struct {
    const char *name;
    void *found;
} search_t;

static bool has_symbol(const void *address, void *arg)
{
    search_t *search = arg;

    search->found = cis_loaded_symbol(address, CIS_LIBUCS_MARK);
    search->found = cis_loaded_symbol(search->found, search->name);
    return search->found != NULL;
}

static bool lies_in(const void *address, const char *library)
{
    Dl_info owner;

    return dladdr(address, &owner) &&
           strncmp(basename(owner.dli_fname), library, strlen(library)) == 0;
}

/* UCP reads its settings before it asks for modules, and the module must see
 * it read the list of transports. A domain's settings are read only when the
 * program has had its say about that list, so the doctor stops it there. */
ucs_status_t fill_opts(void *values, void *table, void *third, void *fourth,
                       void *fifth)
{
    const char *report = secure_getenv(CIS_REPORT_VARIABLE);
    search_t original  = {.name = "ucs_config_parser_fill_opts"};

    if (lies_in(table, "libucp")) {
        bring_module(table);
    } else if (report != NULL && has_modules && lies_in(table, "libuct")) {
        report_to_doctor(report, find_original(table, CIS_LIBUCS_MARK));
    }

    /* The caller, unless it made a tail call; then the table's owner. One that
     * relies on another library to bring libucs gets the first. */
    original.found = find_original(__builtin_return_address(0), original.name);
    if (original.found == NULL) {
        original.found = find_original(table, original.name);
    }
    if (original.found == NULL && !cis_loaded_each(has_symbol, &original)) {
        return UCS_ERR_UNSUPPORTED;
    }
    return ((fill_opts_t *)original.found)(values, table, third, fourth, fifth);
}
