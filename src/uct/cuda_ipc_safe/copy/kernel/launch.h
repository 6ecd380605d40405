/* SPDX-License-Identifier: BSD-3-Clause
 * The copy kernel as a mover.
 *
 * Unlike a copy engine it needs a free SM, so it is off unless asked for, and
 * steps back for good when it is refused or keeps being late. One thread uses a
 * cis_kernel_t at a time, without the lock.
 */
#ifndef CIS_LAUNCH_H
#define CIS_LAUNCH_H

#include "base/stats.h"
#include "copy/run.h"

/* Tiles and lengths are counted in 32 bits. */
#define CIS_KERNEL_SIZE_LIMIT (1UL << 30)

typedef enum {
    CIS_KERNEL_OFF,
    CIS_KERNEL_ON,
    CIS_KERNEL_FORCED
} cis_kernel_mode_t;

/* Filled by UCX's config parser, hence the types. */
typedef struct {
    cis_kernel_mode_t mode;
    unsigned min_pieces;
    size_t max_size;
    unsigned blocks;
    double timeout;
} cis_kernel_config_t;

typedef struct {
    cis_kernel_config_t config;
    cis_traffic_t *traffic;
    unsigned late; /* Batches in a row. */
} cis_kernel_t;

/* Turns it off if no context can run it. A load can wait for the application's
 * kernels while it holds up all other threads, so this is for the opening of an
 * iface only. Contexts that come later use copies. */
void cis_kernel_init(cis_kernel_t *kernel, const cis_kernel_config_t *config,
                     cis_traffic_t *traffic);

static inline bool cis_kernel_is_on(const cis_kernel_t *kernel)
{
    return kernel->config.mode != CIS_KERNEL_OFF;
}

/* In the run's context. False if it leaves the run, or a part, to others. */
bool cis_kernel_start(cis_kernel_t *kernel, const cis_run_t *run);

/* A batch with a launch has ended, after it was seen running for so long. */
void cis_kernel_note_end(cis_kernel_t *kernel, double seconds);

#endif
