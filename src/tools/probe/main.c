/* SPDX-License-Identifier: BSD-3-Clause
 * The entry point of the probe's body. */
#include "../measure/measure.h"
#include "link.h"
#include "nodes.h"
#include "probe.h"
#include "system.h"
#include "transfer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTNEXTLINE(misc-use-internal-linkage): start.c looks it up. */
int cis_probe_main(int argc, char **argv)
{
    const char *request = (argc == 2) ? argv[1] : "";

    if (strncmp(request, "UCX_", strlen("UCX_")) == 0) {
        char *value = cis_probe_setting(request + strlen("UCX_"));

        dprintf(CIS_PROBE_FD, "%s", value);
        free(value);
        return EXIT_SUCCESS;
    }

    setlinebuf(stdout);
    cis_probe_watch_log();
    if (strcmp(request, "system") == 0) {
        cis_probe_system();
    } else if (strcmp(request, "transfer") == 0) {
        return cis_probe_transfer();
    } else if (strcmp(request, "nodes") == 0) {
        return cis_probe_nodes();
    } else if (strncmp(request, "link ", strlen("link ")) == 0) {
        return cis_probe_link(request + strlen("link "));
    } else if (strncmp(request, "measure ", strlen("measure ")) == 0) {
        return cis_measure(request + strlen("measure "));
    } else {
        cis_die(CIS_EXIT_USAGE, "this is a part of ucx-cuda-safe");
    }
    return EXIT_SUCCESS;
}
