/* SPDX-License-Identifier: BSD-3-Clause
 * The thread for slow and periodic work.
 */
#include "reaper.h"
#include "import/mapping.h"
#include "runtime.h"
#include "export/server.h"

#include <math.h>

static pthread_t thread;
static cis_cond_t work;
static bool started;
static bool stopping;

static void *reaper_main(void *arg)
{
    double next_check = INFINITY;

    cis_lock();
    while (!stopping) {
        bool watch_exports = cis_server_has_subscribers();

        if (cis_cache_close_next()) {
            continue;
        }

        if (!watch_exports && !cis_cache_can_expire()) {
            next_check = INFINITY;
        } else if (isinf(next_check)) {
            next_check = cis_now() + cis_process.settings.check_interval;
        }

        if (!cis_wait_on(&work, next_check)) {
            next_check = INFINITY;
            cis_cache_expire();
            if (watch_exports) {
                cis_export_check_all();
            }
        }
    }
    cis_unlock();
    return NULL;
}

bool cis_reaper_start(void)
{
    if (!started) {
        stopping = false;
        started  = cis_thread_start(&thread, "cuda_safe_reap", reaper_main);
    }

    return started;
}

void cis_reaper_wake(void)
{
    cis_signal(&work);
}

void cis_reaper_stop(void)
{
    if (!started || cis_forked) {
        return;
    }

    stopping = true;
    cis_reaper_wake();
    cis_unlock();
    pthread_join(thread, NULL);
    cis_lock();
    started = false;
}
