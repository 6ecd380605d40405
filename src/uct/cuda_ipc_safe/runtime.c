/* SPDX-License-Identifier: BSD-3-Clause
 * Starting and ending the state that all memory domains share.
 */
#include "runtime.h"
#include "base/thread.h"
#include "cuda/ctx_list.h"
#include "export/export.h"
#include "export/server.h"
#include "export/state.h"
#include "import/import.h"
#include "import/peer.h"
#include "import/state.h"

#include <ucm/api/ucm.h>
#include <ucs/debug/log_def.h>
#include <ucs/sys/uid.h>

#include <math.h>
#include <sys/stat.h>

/* Keeps a domain from opening while the last one is half closed. Taken before
 * the process lock, and never in a forked child. */
static pthread_mutex_t lifecycle_lock = PTHREAD_MUTEX_INITIALIZER;

static void after_fork(void)
{
    cis_process.running = false;
    cis_id_generate(&cis_process.id);
    cis_channel_after_fork();
}

/* UCM calls this before the memory is freed, which is just when CUDA wants the
 * importers to have closed it. Our own unmaps arrive here too. */
static void before_free(ucm_event_type_t type, ucm_event_t *event, void *arg)
{
    int saved_errno = errno;

    if ((event->mem_type.mem_type != UCS_MEMORY_TYPE_HOST) && !cis_forked) {
        cis_export_end_range((uintptr_t)event->mem_type.address,
                             event->mem_type.size);
    }

    errno = saved_errno;
}

static double reap_unlocking(void)
{
    static double next_check = INFINITY;
    bool watch_exports       = cis_exporter.subscription_count > 0;

    if (cis_cache_close_next_unlocking()) {
        return 0;
    }

    if (!watch_exports && (cis_importer.expirable_count == 0)) {
        next_check = INFINITY;
    } else if (isinf(next_check)) {
        next_check = cis_now() + cis_process.settings.check_interval;
    } else if (cis_now() >= next_check) {
        next_check = INFINITY;
        cis_cache_expire();
        if (watch_exports) {
            cis_export_check_all_unlocking();
        }
        return 0;
    }

    return next_check;
}

static bool init_once(void)
{
    static bool done;

    if (done) {
        return true;
    }

    cis_reaper.work = reap_unlocking;
    cis_channel_init(cis_server_admit);
    if (!cis_lock_init(after_fork)) {
        return false;
    }

    cis_process.node = ucs_get_system_id();
    cis_stats_publish();

    /* For good: removing a handler waits for every free in progress. */
    if (ucm_set_event_handler(UCM_EVENT_MEM_TYPE_FREE, 0, before_free, NULL) !=
        UCS_OK) {
        ucs_debug("cuda_safe: UCM reports no frees; the periodic check will "
                  "find them");
    }

    done = true;
    return true;
}

static uint64_t network_namespace(void)
{
    struct stat info;

    return (stat("/proc/self/ns/net", &info) == 0) ? info.st_ino : 1;
}

ucs_status_t cis_domain_open(cis_domain_t *domain,
                             const cis_settings_t *settings)
{

    cis_id_t id;

    if (cis_forked) {
        return UCS_ERR_NO_DEVICE;
    }

    pthread_mutex_lock(&lifecycle_lock);
    if (!init_once() || !cis_id_generate(&id)) {
        pthread_mutex_unlock(&lifecycle_lock);
        return UCS_ERR_NO_RESOURCE;
    }

    cis_lock();
    if (!cis_process.running) {
        /* A new name, or a peer that has yet to see our hang-up would ask about
         * new keys on the old connection. */
        cis_process.id       = id;
        cis_process.settings = *settings;
        cis_process.network  = network_namespace();
        cis_process.running  = true;
    }

    cis_domain_init(domain);
    cis_unlock();

    cis_ctx_keep_records(true);
    pthread_mutex_unlock(&lifecycle_lock);
    return UCS_OK;
}

/* With the lock held. Imports end first, because an exporter takes our hang-up
 * to mean that we have closed its memory. */
static void shut_down_unlocking(void)
{
    cis_process.running = false;
    cis_wake_waiters();
    cis_imports_end_unlocking();
    cis_peer_hang_up_all();
    cis_export_end_unused_unlocking(0);
    cis_thread_stop_unlocking(&cis_reaper);
    cis_channel_stop_unlocking();
    cis_export_free_tables();
}

cis_leftovers_t cis_domain_close(cis_domain_t *domain)
{
    cis_leftovers_t left = {0};
    bool is_last;

    if (!cis_forked) {
        pthread_mutex_lock(&lifecycle_lock);
    }

    cis_lock();
    left.registrations = cis_domain_cleanup(domain);
    is_last            = ucs_list_is_empty(&cis_exporter.domains);
    if (is_last) {
        shut_down_unlocking();
        left.keys = cis_stats[CIS_STAT_KEYS];
    } else {
        cis_export_end_unused_unlocking(cis_domains_mask());
    }
    cis_unlock();

    cis_ctx_keep_records(!is_last);
    if (!cis_forked) {
        pthread_mutex_unlock(&lifecycle_lock);
    }

    return left;
}
