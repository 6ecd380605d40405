/* SPDX-License-Identifier: BSD-3-Clause
 * ucx-cuda-safe-probe: loads one UCX, and then the probe's body, which is
 * linked with none and so takes that one. */
#include "../layout.h"
#include "../protocol.h"
#include "../util.h"

#include <dlfcn.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    AS_IF_LINKED = RTLD_LAZY | RTLD_GLOBAL
};

/* Tries the files that match, relative to our directory. */
static void *open_first(const char *directory, const char *pattern, int mode)
{
    char *path    = cis_format("%s/%s", directory, pattern);
    void *library = NULL;
    glob_t found;

    if (glob(path, GLOB_BRACE, NULL, &found) == 0) {
        library = dlopen(found.gl_pathv[0], mode);
        if (library == NULL) {
            cis_die(EXIT_FAILURE, "%s", dlerror());
        }
    }

    globfree(&found);
    free(path);
    return library;
}

static void open_ucx(const char *directory)
{
    const char *chosen = cis_getenv(CIS_UCP_VARIABLE);

    if (chosen != NULL) {
        if (dlopen(chosen, AS_IF_LINKED) == NULL) {
            cis_die(EXIT_FAILURE, "%s", dlerror());
        }
    } else if (dlopen("libucp.so.0", AS_IF_LINKED) == NULL &&
               open_first(directory,
                          "../{libucp.so.0,{python3*/*-packages,..}/"
                          "{nixl*.libs/libucp-*,libucx/lib/libucp.so.0}}",
                          AS_IF_LINKED) == NULL) {
        cis_die(EXIT_FAILURE,
                "there is no UCX on the library path or in this environment; "
                "`ucx-cuda-safe doctor -- COMMAND` finds a program's own");
    }
}

int main(int argc, char **argv)
{
    int (*probe_main)(int argc, char **argv) = NULL;
    char self[PATH_MAX];
    const char *directory;
    void *body;

    /* Not the real path: uv may have linked this file from its cache. */
    snprintf(self, sizeof(self), "%s", argv[0]);
    directory = dirname(self);

    open_ucx(directory);
    body = open_first(directory,
                      "{.," CIS_BUILT_LIBRARY_DIR "}/" CIS_PROBE_BODY_FILE,
                      RTLD_LAZY | RTLD_LOCAL);
    if (body != NULL) {
        probe_main = dlsym(body, "cis_probe_main");
    }
    if (probe_main == NULL) {
        cis_die(EXIT_FAILURE, "there is no " CIS_PROBE_BODY_FILE " in %s",
                directory);
    }
    return probe_main(argc, argv);
}
