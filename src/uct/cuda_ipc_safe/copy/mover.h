/* SPDX-License-Identifier: BSD-3-Clause
 * What hands copies to the GPU.
 *
 * A run is offered to the kernel, then to the driver's batch call, and what
 * both decline goes one copy at a time. One thread uses the movers at a time.
 */
#ifndef CIS_MOVER_H
#define CIS_MOVER_H

#include "kernel/launch.h"

#include <ucs/config/types.h>

typedef struct {
    /* Whether to use cuMemcpyBatchAsync. A driver that keeps refusing clears
     * it. */
    bool batch_copy;
    ucs_on_off_auto_value_t prefer_copy_engine;
    unsigned refusals; /* In a row. */
    cis_kernel_t kernel;
} cis_movers_t;

/* In the run's context. After a failure, some copies may have started and the
 * rest never will. */
CUresult cis_movers_start(cis_movers_t *movers, const cis_run_t *run);

#endif
