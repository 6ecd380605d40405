/* SPDX-License-Identifier: BSD-3-Clause
 * Who this process is, and the settings that hold for all of it. Only
 * runtime.c writes them.
 */
#ifndef CIS_PROCESS_H
#define CIS_PROCESS_H

#include "id.h"

#include <stdatomic.h>
#include <stddef.h>

/* Who closes a mapping that was revoked. */
typedef enum {
    CIS_CLOSE_BACKGROUND,
    CIS_CLOSE_PROGRESS,
    CIS_CLOSE_LAZY
} cis_close_mode_t;

/* Times are in seconds. Filled by UCX's config parser, hence the types. */
typedef struct {
    int cache;
    unsigned long cache_max_regions;
    size_t cache_max_size;
    double cache_idle_time;
    int channel;
    char *channel_dir; /* Empty for none. UCX's, so gone once the domain is
                          open. */
    cis_close_mode_t close;
    double short_timeout;
    double revoke_timeout;
    double peer_timeout;
    double check_interval;
} cis_settings_t;

typedef struct {
    /* Constant while a domain is open; the first one's settings count. */
    cis_settings_t settings;
    cis_id_t id;
    uint64_t secret;
    uint64_t node;
    uint32_t network;
    /* Constant. Tells this process's buffer ids from those of any other. */
    uint64_t salt;

    /* Whether the end of every context is reported before it happens. Only then
     * may our threads enter one. Set once, by the first domain, like the next
     * three. */
    atomic_bool has_hooks;
    const char *why_no_hooks;
    /* Whether every free is reported too, so that none need be looked for. */
    atomic_bool sees_frees;
    /* Returns when the frees that UCM has reported have. Without the lock. */
    void (*await_frees)(void);

    /* Under the lock. False without a domain: nothing new may start. */
    bool running;
    /* Set under the lock. exit() is under way, so our threads leave the driver
     * alone. */
    atomic_bool exiting;
} cis_process_t;

extern cis_process_t cis_process;

/* The longest that closing a registration or a domain waits for peers. */
static inline double cis_close_timeout(void)
{
    const cis_settings_t *settings = &cis_process.settings;

    return (settings->short_timeout < settings->revoke_timeout)
               ? settings->short_timeout
               : settings->revoke_timeout;
}

#endif
