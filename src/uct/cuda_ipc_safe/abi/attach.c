/* SPDX-License-Identifier: BSD-3-Clause
 * The module's ways in, and the gate behind them. All series share one soname,
 * and a wrong layout may appear to work, so the version number and the exports
 * must tell.
 *
 * Nothing here calls the dynamic linker under the lock, because constructors
 * run under that linker's lock and may come here.
 */
#include "adapter.h"
#include "component.h"
#include "loaded.h"
#include "run.h"
#include "tls.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#define EXPORTED __attribute__((visibility("default")))

/* NOLINTBEGIN(misc-use-internal-linkage): both are looked up by name. */
EXPORTED cis_attach_t cuda_ipc_safe_attach;
EXPORTED ucs_status_t ucs_module_global_init(void);
/* NOLINTEND(misc-use-internal-linkage) */

#define SERIES(minor) [(minor) - CIS_UCX_OLDEST] = &cis_abi_series_##minor,

static const cis_abi_series_t *const all_series[] = {
    CIS_ABI_EACH_SERIES(SERIES)};

_Static_assert(sizeof(all_series) / sizeof(all_series[0]) ==
                   CIS_UCX_NEWEST - CIS_UCX_OLDEST + 1,
               "one for each");

/* UCX's master takes a series' number months before it has that series'
 * layouts. Each series is therefore also known by an export that came with its
 * layouts, and by the lack of one that came with the next. */
static const struct {
    const char *has, *lacks;
} marks[] = {
    /* 1.16 */ {"uct_query_components", "ucs_config_doc_nop"},
    /* 1.17 */ {"ucs_config_doc_nop", "uct_rkey_unpack_v2"},
    /* 1.18 */ {"uct_iface_fill_info_str_buf", "uct_rkey_unpack_v2"},
    /* 1.19 */ {"uct_rkey_unpack_v2", "uct_iface_base_query_v2"},
    /* 1.20 */ {"uct_iface_base_query_v2", "uct_md_mem_elem_pack"},
    /* 1.21 */ {"uct_md_mem_elem_pack", "uct_iface_base_query_v2"},
    /* 1.22 */ {"uct_ep_put_sgl_zcopy", "uct_ep_get_sgl_zcopy"},
    /* 1.23 */ {"uct_ep_get_sgl_zcopy", NULL}};

_Static_assert(sizeof(marks) / sizeof(marks[0]) ==
                   CIS_UCX_NEWEST - CIS_UCX_OLDEST + 1,
               "one for each");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The CIS_LIBUCS_MARK of the one UCX that this copy of the module serves. It is
 * set under the lock, last. */
static _Atomic(const void *) served;

/* Keeps a library from being unloaded while we point into it. */
static void pin(const void *address)
{
    Dl_info library;

    if (dladdr(address, &library)) {
        dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    }
}

static bool bears_marks(const void *in_libuct, unsigned minor)
{
    const char *lacks = marks[minor - CIS_UCX_OLDEST].lacks;

    return cis_loaded_symbol(in_libuct, marks[minor - CIS_UCX_OLDEST].has) &&
           (lacks == NULL || !cis_loaded_symbol(in_libuct, lacks));
}

/* The tables for that UCX, or NULL after saying why there are none. */
static const cis_abi_series_t *examine(const void *in_libucs,
                                       cis_abi_imports_t *imports)
{
    void (*get_version)(unsigned *, unsigned *, unsigned *) =
        cis_loaded_ucp(in_libucs);
    const void *in_libuct =
        cis_loaded_above(in_libucs, CIS_LIBUCS_MARK, "uct_query_components");
    unsigned major, minor, patch;
    const char *missing;
    char why[200];

    if (get_version == NULL) {
        cis_run_stay_out("no libucp beside libuct tells which UCX this is");
        return NULL;
    }

    get_version(&major, &minor, &patch);
    missing = cis_abi_imports_find(in_libuct, imports);
    if (major != 1 || minor < CIS_UCX_OLDEST || minor > CIS_UCX_NEWEST) {
        snprintf(why, sizeof(why),
                 "this process runs UCX %u.%u.%u, and it knows 1.%d to 1.%d",
                 major, minor, patch, CIS_UCX_OLDEST, CIS_UCX_NEWEST);
    } else if (!bears_marks(in_libuct, minor)) {
        snprintf(why, sizeof(why),
                 "this UCX calls itself 1.%u, but is laid out otherwise, as "
                 "snapshots between releases are; use a release",
                 minor);
    } else if (missing != NULL) {
        snprintf(why, sizeof(why), "this build of UCX 1.%u lacks %s", minor,
                 missing);
    } else if (((ucs_class_t *)imports->uct_base_iface_t_class_address)->size >
               sizeof(uct_base_iface_t)) {
        snprintf(why, sizeof(why),
                 "this build of UCX 1.%u has a larger base iface than others",
                 minor);
    } else {
        pin(in_libuct);
        pin(get_version);
        return all_series[minor - CIS_UCX_OLDEST];
    }

    cis_run_stay_out(why);
    return NULL;
}

/* The dynamic linker opens one file only once, so it gets a copy. The
 * descriptor stays open: a later copy must not get the same name. */
static cis_attach_t *load_twin(void)
{
    int copy   = memfd_create("libuct_" CIS_MODULE_NAME, MFD_CLOEXEC);
    void *twin = NULL;
    char process[PATH_MAX], path[PATH_MAX + 16];
    Dl_info self;
    int file;

    dladdr(&served, &self);
    file = open(self.dli_fname, O_RDONLY | O_CLOEXEC);
    /* Not /proc/self in the name: a debugger would open its own descriptor. */
    if (file >= 0 && copy >= 0 && realpath("/proc/self", process) != NULL &&
        sendfile(copy, file, NULL, INT_MAX) > 0) {
        snprintf(path, sizeof(path), "%s/fd/%d", process, copy);
        twin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }

    if (file >= 0) {
        close(file);
    }
    if (twin == NULL && copy >= 0) {
        close(copy);
    }
    return (twin == NULL) ? NULL : dlsym(twin, CIS_ATTACH_SYMBOL);
}

/* All state of the module belongs to one UCX, so a second UCX, such as NIXL's
 * beside MPI's, gets a second module. */
static void hand_to_twin(const void *in_libucs)
{
    static _Atomic(cis_attach_t *) twin;
    cis_attach_t *none = NULL;

    if (twin == NULL) {
        atomic_compare_exchange_strong(&twin, &none, load_twin());
    }

    if (twin == NULL) {
        cis_run_stay_out("it cannot be loaded again for a second UCX");
    } else {
        twin(in_libucs);
    }
}

void cuda_ipc_safe_attach(const void *in_libucs)
{
    const void *mark = cis_loaded_symbol(in_libucs, CIS_LIBUCS_MARK);
    const cis_abi_series_t *series;
    cis_abi_imports_t imports;

    if (mark == NULL) {
        return;
    }

    if (served == NULL) {
        series = examine(in_libucs, &imports);
        if (series == NULL) {
            return;
        }

        pthread_mutex_lock(&lock);
        if (served == NULL) {
            cis_abi_imports     = imports;
            cis_abi_global_opts = imports.ucs_global_opts_address;
            cis_abi_series      = series;
            if (cis_abi_add_component()) {
                cis_tls_watch();
            }
            served = mark;
        }
        pthread_mutex_unlock(&lock);
    }

    if (served != mark) {
        hand_to_twin(in_libucs);
    }
}

/* libucs calls this in a module that it has found on the plugin path. */
ucs_status_t ucs_module_global_init(void)
{
    cuda_ipc_safe_attach(__builtin_return_address(0));
    return UCS_OK;
}
