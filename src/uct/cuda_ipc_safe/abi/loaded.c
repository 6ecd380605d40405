/* SPDX-License-Identifier: BSD-3-Clause
 * Finds UCX among the libraries of the process. */
#include "loaded.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

void *cis_loaded_symbol(const void *address, const char *name)
{
    void *handle = NULL, *symbol = NULL;
    Dl_info library;

    if (dladdr(address, &library)) {
        handle = dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    }
    if (handle != NULL) {
        symbol = dlsym(handle, name);
        dlclose(handle);
    }

    dlerror(); /* A miss is ours, and the program must not find it. */
    return symbol;
}

typedef struct {
    unsigned skip;
    const void *address;
} nth_library_t;

/* Only notes an address: dlopen() must not be called under this walk's lock. */
static int find_nth(struct dl_phdr_info *info, size_t size, void *arg)
{
    nth_library_t *nth = arg;

    if (*info->dlpi_name == '\0' || nth->skip-- > 0) {
        return 0;
    }

    /* Not dlpi_phdr: patchelf may move the headers out of every segment. */
    for (unsigned i = 0; i < info->dlpi_phnum; ++i) {
        if (info->dlpi_phdr[i].p_type == PT_DYNAMIC) {
            nth->address =
                (void *)(info->dlpi_addr + info->dlpi_phdr[i].p_vaddr);
        }
    }
    return 1;
}

bool cis_loaded_each(bool (*visit)(const void *address, void *arg), void *arg)
{
    for (unsigned i = 0;; ++i) {
        nth_library_t nth = {.skip = i};

        if (!dl_iterate_phdr(find_nth, &nth)) {
            return false;
        }
        if (visit(nth.address, arg)) {
            return true;
        }
    }
}

typedef struct {
    const char *mark;
    const void *marked;
    const char *name;
    void *found;
} search_t;

static bool is_above(const void *address, void *arg)
{
    search_t *search = arg;

    if (cis_loaded_symbol(address, search->mark) == search->marked) {
        search->found = cis_loaded_symbol(address, search->name);
    }
    return search->found != NULL;
}

void *cis_loaded_above(const void *address, const char *mark, const char *name)
{
    search_t search = {mark, cis_loaded_symbol(address, mark), name, NULL};

    if (search.marked != NULL) {
        cis_loaded_each(is_above, &search);
    }
    return search.found;
}

static void *open_libucp_beside(const char *libuct)
{
    const int mode    = RTLD_LAZY | RTLD_LOCAL;
    const char *slash = strrchr(libuct, '/');
    const int length  = (slash == NULL) ? 0 : (int)(slash - libuct) + 1;
    char path[PATH_MAX];
    glob_t renamed;
    void *libucp;

    snprintf(path, sizeof(path), "%.*slibucp.so.0", length, libuct);
    libucp = dlopen(path, mode);
    if (libucp != NULL) {
        return libucp;
    }

    /* A Python wheel that bundles UCX adds a hash to each library's name. */
    snprintf(path, sizeof(path), "%.*slibucp-*.so*", length, libuct);
    if (glob(path, 0, NULL, &renamed) == 0 && renamed.gl_pathc == 1) {
        libucp = dlopen(renamed.gl_pathv[0], mode);
    }

    globfree(&renamed);
    return libucp;
}

void *cis_loaded_ucp(const void *in_libucs)
{
    void *found =
        cis_loaded_above(in_libucs, CIS_LIBUCS_MARK, "ucp_get_version");
    void *libucp;
    Dl_info libuct;

    if (found != NULL || !dladdr(cis_loaded_above(in_libucs, CIS_LIBUCS_MARK,
                                                  "uct_query_components"),
                                 &libuct)) {
        return found;
    }

    /* Never closed: its constructors link it into lists that libucs owns. */
    libucp = open_libucp_beside(libuct.dli_fname);
    return (libucp == NULL) ? NULL : dlsym(libucp, "ucp_get_version");
}
