/* SPDX-License-Identifier: BSD-3-Clause
 * The load-time gate. All series share one soname, and a wrong layout may
 * appear to work, so only the version number can tell. */
#include "adapter.h"

#include <ucs/debug/log_def.h>

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    unsigned major;
    unsigned minor;
    unsigned patch;
} cis_version_t;

/* Only libucp knows the version, and the program may not use it, or may have
 * loaded it privately. So open the one that lies beside the loaded libuct. */
static void *open_libucp(void)
{
    /* It stays loaded: its constructors link it into lists that libucs owns. */
    const int mode = RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE;
    char path[PATH_MAX];
    const char *slash;
    glob_t renamed;
    Dl_info libuct;
    void *libucp;
    int length;

    if (!dladdr((void *)uct_component_register, &libuct)) {
        return NULL;
    }

    slash  = strrchr(libuct.dli_fname, '/');
    length = (slash == NULL) ? 0 : (int)(slash - libuct.dli_fname) + 1;
    snprintf(path, sizeof(path), "%.*slibucp.so.0", length, libuct.dli_fname);
    libucp = dlopen(path, mode);
    if (libucp != NULL) {
        return libucp;
    }

    /* A Python wheel that bundles UCX adds a hash to each library's name. */
    snprintf(path, sizeof(path), "%.*slibucp-*.so*", length, libuct.dli_fname);
    if (glob(path, 0, NULL, &renamed) == 0 && renamed.gl_pathc == 1) {
        libucp = dlopen(renamed.gl_pathv[0], mode);
    }

    globfree(&renamed);
    return libucp;
}

static bool read_loaded_version(cis_version_t *version)
{
    void (*get_version)(unsigned *, unsigned *, unsigned *);
    void *libucp = open_libucp();

    if (libucp == NULL) {
        return false;
    }

    get_version = dlsym(libucp, "ucp_get_version");
    if (get_version != NULL) {
        get_version(&version->major, &version->minor, &version->patch);
    }

    dlclose(libucp);
    return get_version != NULL;
}

bool cis_abi_check_version(const char *module)
{
    cis_version_t loaded;

    if (!read_loaded_version(&loaded)) {
        ucs_warn("%s is disabled: it was built for UCX %d.%d, and there is no "
                 "libucp.so.0 beside libuct to tell which UCX this is",
                 module, UCT_VERNO_MAJOR, UCT_VERNO_MINOR);
        return false;
    }

    if (loaded.major != UCT_VERNO_MAJOR || loaded.minor != UCT_VERNO_MINOR) {
        ucs_warn("%s is disabled: it was built for UCX %d.%d, but this process "
                 "runs UCX %u.%u.%u; rebuild it against that UCX",
                 module, UCT_VERNO_MAJOR, UCT_VERNO_MINOR, loaded.major,
                 loaded.minor, loaded.patch);
        return false;
    }

    /* A vendor's build may keep the number and still grow the structure. */
    if (uct_base_iface_t_class.size > sizeof(uct_base_iface_t)) {
        ucs_warn("%s is disabled: this build of UCX %u.%u.%u has a base iface "
                 "of %zu bytes, more than the %zu of a standard build",
                 module, loaded.major, loaded.minor, loaded.patch,
                 uct_base_iface_t_class.size, sizeof(uct_base_iface_t));
        return false;
    }

    return true;
}
