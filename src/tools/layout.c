/* SPDX-License-Identifier: BSD-3-Clause
 * Finds the other parts from the command's own location. */
#include "layout.h"
#include "util.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

/* From bindir; the build passes the one that configure was given. */
#ifndef CIS_PRIVATE_DIR
#define CIS_PRIVATE_DIR "../lib/ucx-cuda-safe"
#endif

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

    if (find_module(&layout, base, CIS_PRIVATE_DIR)) {
        layout.preload = cis_format("%s/" CIS_PRELOAD_FILE, layout.plugin_dir);
        layout.probe   = cis_format("%s/" CIS_PROBE_FILE, layout.plugin_dir);
    } else if (find_module(&layout, base, CIS_BUILT_MODULE_DIR)) {
        layout.preload =
            cis_format("%s/" CIS_BUILT_LIBRARY_DIR "/" CIS_PRELOAD_FILE, base);
        layout.probe = cis_format("%s/" CIS_PROBE_FILE, base);
    } else {
        cis_die(CIS_EXIT_BROKEN,
                "there is no " CIS_MODULE_FILE " in %s/" CIS_PRIVATE_DIR
                ": install again, and move only the whole prefix",
                base);
    }

    layout.module = cis_format("%s/" CIS_MODULE_FILE, layout.plugin_dir);
    return &layout;
}
