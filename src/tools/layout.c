/* SPDX-License-Identifier: BSD-3-Clause
 * Finds the other parts from the command's own location. */
#include "layout.h"
#include "util.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/param.h>
#include <unistd.h>

/* From bindir; the build passes the one that configure was given. */
#ifndef CIS_PRIVATE_DIR
#define CIS_PRIVATE_DIR "../lib/ucx-cuda-safe"
#endif

/* The wheel's second copy: `pip install --target` drops all of lib. */
#define WHEEL_DIR "../libexec/ucx-cuda-safe"

static bool find_module(cis_layout_t *layout, const char *base,
                        const char *relative)
{
    char *directory = cis_format("%s/%s", base, relative);
    char *module    = cis_format("%s/" CIS_MODULE_FILE, directory);
    bool found      = access(module, F_OK) == 0;

    if (found) {
        layout->plugin_dir = realpath(directory, NULL);
        found              = layout->plugin_dir != NULL;
    }
    free(module);
    free(directory);
    return found;
}

static bool find_parts(cis_layout_t *layout, const char *base)
{
    if (find_module(layout, base, CIS_PRIVATE_DIR) ||
        find_module(layout, base, WHEEL_DIR)) {
        layout->preload =
            cis_format("%s/" CIS_PRELOAD_FILE, layout->plugin_dir);
        layout->probe = cis_format("%s/" CIS_PROBE_FILE, layout->plugin_dir);
    } else if (find_module(layout, base, CIS_BUILT_MODULE_DIR)) {
        layout->preload =
            cis_format("%s/" CIS_BUILT_LIBRARY_DIR "/" CIS_PRELOAD_FILE, base);
        layout->probe = cis_format("%s/" CIS_PROBE_FILE, base);
    } else {
        return false;
    }

    layout->command_dir = cis_format("%s", base);
    layout->module      = cis_format("%s/" CIS_MODULE_FILE, layout->plugin_dir);
    return true;
}

/* uv can install each file as a link into its cache, where they lie otherwise.
 * So try each link on the way from the name that was run. */
static bool find_along_links(cis_layout_t *layout)
{
    char *path = cis_format("%s", (const char *)getauxval(AT_EXECFN));
    char target[PATH_MAX], base[PATH_MAX];
    bool found = false;

    for (int hop = 0; hop < MAXSYMLINKS && !found; ++hop) {
        ssize_t length = readlink(path, target, sizeof(target) - 1);

        if (length <= 0 || realpath(dirname(path), base) == NULL) {
            break;
        }

        found = find_parts(layout, base);
        free(path);
        path = cis_format("%s/%.*s", (*target == '/') ? "" : base, (int)length,
                          target);
    }
    free(path);
    return found;
}

const cis_layout_t *cis_layout(void)
{
    static cis_layout_t layout;
    char self[PATH_MAX];
    const char *base;

    if (layout.module != NULL) {
        return &layout;
    }

    if (realpath("/proc/self/exe", self) == NULL) {
        cis_die(CIS_EXIT_BROKEN, "cannot find itself: is /proc mounted?");
    }
    base = dirname(self);

    if (!find_parts(&layout, base) && !find_along_links(&layout)) {
        cis_die(CIS_EXIT_BROKEN,
                "there is no " CIS_MODULE_FILE " in %s/" CIS_PRIVATE_DIR
                ": install again, and move only the whole prefix",
                base);
    }
    return &layout;
}
