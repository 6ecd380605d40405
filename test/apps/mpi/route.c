/* SPDX-License-Identifier: BSD-3-Clause
 * Checks which way the bytes went. MPI delivers them correctly by any route. */

#include "mpi_check.h"

#include <cudasim.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucs/vfs/base/vfs_obj.h>

enum {
    CARRIED,
    FALLBACKS,
    FAILURES,
    COPIED, /* by the simulated driver, apart from the patterns */
    TOTALS
};

static uint64_t at_begin[TOTALS];

uint64_t plugin_counter(const char *name)
{
    ucs_string_buffer_t text;
    uint64_t value;
    char path[128];

    snprintf(path, sizeof(path), "/uct/cuda_ipc_safe/%s", name);
    ucs_string_buffer_init(&text);
    if (ucs_vfs_path_read_file(path, &text) != UCS_OK) {
        fail("UCX has no %s: MPI is not using UCX, or UCX has not loaded the "
             "plugin",
             path);
    }

    value = strtoull(ucs_string_buffer_cstr(&text), NULL, 10);
    ucs_string_buffer_cleanup(&text);
    return value;
}

/* No rank goes on to the next transfer before all have counted. */
static void sum_totals(uint64_t totals[TOTALS])
{
    const cudasim_t *sim = cudasim_find();

    MPI_Barrier(MPI_COMM_WORLD);
    totals[CARRIED] = plugin_counter("put_bytes") + plugin_counter("get_bytes");
    totals[FALLBACKS] = plugin_counter("fallbacks");
    totals[FAILURES]  = plugin_counter("failed_ops");
    totals[COPIED]    = 0;
    if (sim != NULL) {
        totals[COPIED] = sim->counter(CUDASIM_BYTES_IMPORTED) +
                         sim->counter(CUDASIM_BYTES_HOST) +
                         sim->counter(CUDASIM_BYTES_LOCAL) -
                         pattern_bytes_copied() - plugin_counter("own_bytes");
    }

    MPI_Allreduce(MPI_IN_PLACE, totals, TOTALS, MPI_UINT64_T, MPI_SUM,
                  MPI_COMM_WORLD);
}

void route_begin(void)
{
    sum_totals(at_begin);
}

void route_end(uint64_t direct, uint64_t own)
{
    uint64_t moved[TOTALS];

    sum_totals(moved);
    for (int i = 0; i < TOTALS; ++i) {
        moved[i] -= at_begin[i];
    }

    direct *= job.size;
    own *= job.size;
    if ((moved[CARRIED] != direct) || (moved[FALLBACKS] != 0) ||
        (moved[FAILURES] != 0)) {
        fail("the plugin carried %" PRIu64 " of %" PRIu64
             " bytes, with %" PRIu64 " fallbacks and %" PRIu64 " failures",
             moved[CARRIED], direct, moved[FALLBACKS], moved[FAILURES]);
    }

    if ((cudasim_find() != NULL) && (moved[COPIED] != direct + own)) {
        fail("staging: the driver copied %" PRIu64 " bytes to deliver %" PRIu64,
             moved[COPIED], direct + own);
    }
}
