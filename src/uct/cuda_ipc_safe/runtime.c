/* SPDX-License-Identifier: BSD-3-Clause
 * Starting and ending the state that all memory domains share.
 */
#include "runtime.h"
#include "base/thread.h"
#include "channel/directory.h"
#include "channel/door.h"
#include "copy/drain.h"
#include "copy/release.h"
#include "copy/timer.h"
#include "copy/waiting.h"
#include "cuda/access.h"
#include "cuda/ctx_list.h"
#include "cuda/revive.h"
#include "cuda/scope.h"
#include "export/chunks.h"
#include "export/export.h"
#include "export/scratch.h"
#include "export/server.h"
#include "export/unmaps.h"
#include "import/view.h"

#include <ucs/sys/math.h>
#include <ucs/sys/uid.h>

#include <math.h>
#include <sys/stat.h>

/* Seconds between two looks at copies that hold up a peer, doubling. */
#define CIS_FIRST_PIN_POLL 1e-4
#define CIS_LAST_PIN_POLL  1e-2

/* A shorter CHECK_INTERVAL would keep the lock from everybody else. */
#define CIS_LEAST_CHECK_INTERVAL 1e-3

/* Keeps a domain from opening while the last one is half closed. Taken before
 * the process lock, and never in a forked child. */
static pthread_mutex_t lifecycle_lock = PTHREAD_MUTEX_INITIALIZER;

static unsigned resumer_pauses; /* Under the lock. */

void cis_runtime_before_unmap(uint64_t address, size_t length)
{
    if (!cis_is_forked()) {
        cis_lock();
        cis_unmaps_add(address, address + length);
        cis_unlock();
    }
}

void cis_runtime_before_free(uint64_t address, size_t length)
{
    int saved_errno = errno;

    if (!cis_is_forked()) {
        cis_exports_before_free(address, length);
        cis_registrations_follow(address, length, false);
    }

    errno = saved_errno;
}

void cis_runtime_after_allocation(uint64_t address, size_t length)
{
    int saved_errno = errno;

    if (!cis_is_forked()) {
        cis_exports_after_allocation(address, length);
        cis_registrations_follow(address, length, true);
    }

    errno = saved_errno;
}

void cis_runtime_note_hooks(const char *failure, bool sees_frees,
                            void (*await_frees)(void))
{
    cis_process.sees_frees   = sees_frees;
    cis_process.await_frees  = await_frees;
    cis_process.why_no_hooks = failure;
    cis_process.has_hooks    = failure == NULL;
}

/* A green context retains its device's primary one. */
static void find_green(CUgreenCtx green, cis_call_state_t *state)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    CUcontext handle;
    CUdevice device;

    if ((cis_driver.CtxFromGreenCtx == NULL) ||
        (CIS_CU(CtxFromGreenCtx, &handle, green) != CUDA_SUCCESS)) {
        return;
    }

    state->ending = cis_ctx_known_other(handle);
    if ((cis_scope_push(&scope, handle) == CUDA_SUCCESS) &&
        (CIS_CU(CtxGetDevice, &device) == CUDA_SUCCESS)) {
        state->released = cis_ctx_known_primary(device);
    }

    cis_scope_leave(&scope);
}

/* The resumer works in any context with an iface's mutex held. It could neither
 * wait for the end of one, nor start the batches that are open in it. */
static void pause_resumer(void)
{
    cis_lock();
    ++resumer_pauses;
    while (cis_resumer.working) {
        cis_wait(cis_now() + CIS_FIRST_PIN_POLL);
    }

    cis_unlock();
}

static void continue_resumer(void)
{
    cis_lock();
    --resumer_pauses;
    cis_thread_wake(&cis_resumer);
    cis_unlock();
}

static void end_exports(const cis_ctx_t *ctx)
{
    cis_lock();
    cis_exports_end_in_unlocking(ctx);
    cis_unlock();
}

static void end_pins(const cis_ctx_t *ctx)
{
    cis_iface_queues_leave_ctx(ctx);
    cis_views_end(ctx);
}

static void end_mappings(const cis_ctx_t *ctx)
{
    cis_lock();
    cis_mappings_leave_ctx(ctx);
    cis_unlock();
}

void cis_runtime_before_call(const cis_hooked_call_t *call,
                             cis_call_state_t *state)
{
    if (cis_is_forked()) {
        return;
    }

    switch (call->kind) {
    case CIS_CALL_FREE:
        cis_runtime_before_free(call->argument, 1);
        break;
    case CIS_CALL_RELEASE:
        state->released = cis_ctx_known_primary((int)call->argument);
        break;
    case CIS_CALL_RESET:
        state->ending = cis_ctx_known_primary((int)call->argument);
        break;
    case CIS_CALL_DESTROY_GREEN:
        find_green((CUgreenCtx)call->argument, state);
        break;
    case CIS_CALL_DESTROY:
    case CIS_CALL_DETACH:
        state->ending = cis_ctx_known_other((CUcontext)call->argument);
        break;
    }

    if (state->ending != NULL) {
        pause_resumer();
        cis_ctx_begin_end(state->ending);
        end_exports(state->ending);
        end_mappings(state->ending); /* First, so that no new copy pins one. */
        end_pins(state->ending);
        cis_importer_progress();
        cis_ctx_seal(state->ending);
    }

    if (state->released != NULL) {
        cis_ctx_count_releases(state->released, 1);
    }
}

/* After cuCtxAttach a context survives a detach, and stays current. */
static bool has_survived(const cis_hooked_call_t *call)
{
    CUcontext current = NULL;

    return (call->kind == CIS_CALL_DETACH) &&
           (CIS_CU(CtxGetCurrent, &current) == CUDA_SUCCESS) &&
           (current == (CUcontext)call->argument);
}

/* A last release can be our own. It may then take no mutex but the lock, and
 * the pins go with the next progress. */
static void clear_up(const cis_hooked_call_t *call, cis_ctx_t *ctx)
{
    if (cis_ctx_is_dead(ctx)) {
        end_exports(ctx);
        if (!call->is_ours) {
            end_pins(ctx);
        }

        end_mappings(ctx);
        if (!call->is_ours) {
            cis_importer_progress();
        }
    }

    cis_ctx_put(ctx);
}

void cis_runtime_after_call(const cis_hooked_call_t *call,
                            const cis_call_state_t *state, CUresult result)
{
    if (state->released != NULL) {
        cis_ctx_probe_primary(state->released);
        cis_ctx_count_releases(state->released, -1);
    }

    if (state->ending != NULL) {
        cis_ctx_finish_end(state->ending,
                           (result == CUDA_SUCCESS) && !has_survived(call));
        clear_up(call, state->ending);
        continue_resumer();
    }

    if (state->released != NULL) {
        clear_up(call, state->released);
    }
}

static double time_unlocking(void)
{
    return cis_process.exiting ? INFINITY : cis_timer_work_unlocking();
}

static double resume_unlocking(void)
{
    return (cis_process.exiting || (resumer_pauses > 0))
               ? INFINITY
               : cis_waiting_work_unlocking();
}

static double reap_unlocking(void)
{
    if (cis_process.exiting) {
        return INFINITY;
    }

    if (cis_access_work_unlocking() ||
        cis_mappings_close_next_unlocking(CIS_BY_REAPER)) {
        return 0;
    }

    cis_exports_await_frees_unlocking();
    return INFINITY;
}

/* These two return when they are due again. */
static double release_pins_unlocking(void)
{
    static double due = INFINITY, pause;
    unsigned left;

    if (cis_cache->pins_wanted) {
        cis_mappings_want_pins(false);
        pause = CIS_FIRST_PIN_POLL;
    } else if (cis_now() < due) {
        return due;
    }

    cis_peers_see_drains();
    cis_unlock();
    left = cis_release_pins() | (cis_views_try_collect() ? 0 : CIS_LEFT_PINS);
    cis_lock();
    if (!(left & CIS_LEFT_DRAIN)) {
        cis_peers_answer_drains();
    }

    due   = (left != 0) ? (cis_now() + pause) : INFINITY;
    pause = ucs_min(2 * pause, CIS_LAST_PIN_POLL);
    return due;
}

static double check_unlocking(void)
{
    static double due = INFINITY;

    if (cis_now() >= due) {
        due = INFINITY;
        cis_mappings_expire();
        cis_exports_check_unlocking();
    }

    if (!cis_exports_need_checks() && (cis_cache->unwatched == 0)) {
        due = INFINITY;
    } else if (isinf(due)) {
        due = cis_now() + ucs_max(cis_process.settings.check_interval,
                                  CIS_LEAST_CHECK_INTERVAL);
    }

    return due;
}

static double work_unlocking(void)
{
    double next;

    cis_words_hold();
    next = cis_server_work_unlocking();
    if (!cis_process.exiting &&
        cis_mappings_close_next_unlocking(CIS_BY_WORKER)) {
        next = 0;
    }

    if (!cis_process.exiting) {
        double pins = release_pins_unlocking(), check = check_unlocking();

        next = ucs_min(next, (pins < check) ? pins : check);
    }

    return next;
}

/* Later exit handlers may still use UCX, so peers keep their keys and get their
 * answers. A close that is behind a kernel is not waited for. */
static void before_exit(void)
{
    double deadline;

    if (cis_is_forked() || !cis_lock_within(1)) {
        return;
    }

    cis_process.exiting = true;
    deadline            = cis_now() + cis_close_timeout();
    while ((cis_reaper.working || cis_worker.working || cis_timer.working ||
            cis_resumer.working) &&
           (cis_now() < deadline)) {
        cis_wait(cis_now() + CIS_FIRST_PIN_POLL);
    }

    cis_unlock();
    cis_timer_stand_in();
}

static bool init_once(uint64_t salt)
{
    static bool done;

    if (done) {
        return true;
    }

    if (!cis_fork_init()) {
        return false;
    }

    cis_reaper.work  = reap_unlocking;
    cis_worker.work  = work_unlocking;
    cis_timer.work   = time_unlocking;
    cis_resumer.work = resume_unlocking;
    cis_lock_init();
    cis_threads_init(before_exit);
    cis_channel_init(cis_server_admit);
    cis_process.node = ucs_get_system_id();
    cis_process.salt = salt;
    cis_stats_publish();

    done = true;
    return true;
}

static uint32_t network_namespace(void)
{
    struct stat info;

    return (stat("/proc/self/ns/net", &info) == 0) ? info.st_ino : 1;
}

ucs_status_t cis_domain_open(cis_domain_t *domain,
                             const cis_settings_t *settings)
{
    cis_id_t id, random;

    if (cis_is_forked()) {
        return UCS_ERR_NO_DEVICE;
    }

    pthread_mutex_lock(&lifecycle_lock);
    if (!cis_door_make_id(&id) || !cis_id_generate(&random) ||
        !init_once(random.word[0])) {
        pthread_mutex_unlock(&lifecycle_lock);
        return UCS_ERR_NO_RESOURCE;
    }

    cis_lock();
    if (!cis_process.running) {
        /* A new name, or a peer that has yet to see our hang-up would ask about
         * new keys on the old connection. */
        cis_process.id       = id;
        cis_process.secret   = random.word[1];
        cis_process.settings = *settings;
        cis_process.network  = network_namespace();
        cis_process.running  = true;
        cis_directory_use(settings->channel ? settings->channel_dir : "");
    }

    cis_domain_init(domain);
    cis_unlock();

    cis_ctx_keep_records(true);
    pthread_mutex_unlock(&lifecycle_lock);
    return UCS_OK;
}

/* With the lock held. Imports end first, because an owner takes our hang-up to
 * mean that we have closed its memory. */
static void shut_down_unlocking(void)
{
    double deadline;

    cis_process.running = false;
    cis_wake_waiters();
    cis_thread_stop_unlocking(&cis_resumer);
    cis_thread_stop_unlocking(&cis_timer);
    cis_unlock();
    cis_importer_stop();
    cis_lock();

    deadline = cis_now() + cis_close_timeout();
    cis_channel_catch_up_unlocking(deadline);
    cis_exports_end_unused_unlocking(0, deadline);
    cis_channel_stop_unlocking();
    cis_thread_stop_unlocking(&cis_reaper);
    cis_thread_stop_unlocking(&cis_worker);
    while (!isinf(cis_server_work_unlocking())) {
    }

    cis_exports_end_unused_unlocking(0, 0); /* What the worker made since. */
    cis_words_destroy();
    cis_unlock();
    cis_chunks_destroy();
    cis_scratch_destroy();
    cis_lock();
}

cis_leftovers_t cis_domain_close(cis_domain_t *domain)
{
    cis_leftovers_t left = {0};
    bool is_last;

    pthread_mutex_lock(&lifecycle_lock);
    cis_lock();
    left.registrations = cis_domain_cleanup(domain);
    is_last            = cis_domains_mask() == 0;
    if (is_last) {
        shut_down_unlocking();
        left.keys = cis_stats[CIS_STAT_KEYS];
    } else {
        cis_exports_end_unused_unlocking(cis_domains_mask(),
                                         cis_now() + cis_close_timeout());
    }

    cis_unlock();
    cis_ctx_keep_records(!is_last);
    if (is_last) {
        cis_revive_undo();
    }

    pthread_mutex_unlock(&lifecycle_lock);
    return left;
}
