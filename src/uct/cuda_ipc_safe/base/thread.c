/* SPDX-License-Identifier: BSD-3-Clause
 * Our background threads.
 */
#include "thread.h"

#include "process.h"

#include <signal.h>
#include <stdlib.h>

cis_thread_t cis_reaper  = {.name = "cuda_safe_reap"};
cis_thread_t cis_worker  = {.name = "cuda_safe_work"};
cis_thread_t cis_timer   = {.name = "cuda_safe_timer"};
cis_thread_t cis_resumer = {.name = "cuda_safe_open"};

static void (*exit_handler)(void); /* NULL once it is registered. */
static _Thread_local bool is_ours;

void cis_threads_init(void (*at_exit)(void))
{
    exit_handler = at_exit;
}

bool cis_thread_is_ours(void)
{
    return is_ours;
}

static void *thread_main(void *arg)
{
    cis_thread_t *thread = arg;

    is_ours = true;
    cis_lock();
    while (!thread->stopping) {
        double next;

        thread->woken         = false;
        thread->working       = true;
        thread->working_since = cis_now();
        next                  = thread->work();
        thread->working       = false;
        while (!thread->woken && cis_wait_on(&thread->wake, next)) {
        }
    }
    cis_unlock();
    return NULL;
}

bool cis_thread_start(cis_thread_t *thread)
{
    sigset_t all, saved;

    if (thread->started) {
        return true;
    }

    if ((exit_handler != NULL) && (atexit(exit_handler) == 0)) {
        exit_handler = NULL;
    }

    cis_cond_init(&thread->wake);
    thread->stopping = false;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    thread->started =
        pthread_create(&thread->handle, NULL, thread_main, thread) == 0;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);

    if (thread->started) {
        pthread_setname_np(thread->handle, thread->name);
    }

    return thread->started;
}

void cis_thread_wake(cis_thread_t *thread)
{
    if (thread->started) {
        thread->woken = true;
        cis_signal(&thread->wake);
    }
}

bool cis_thread_summon(cis_thread_t *thread)
{
    bool is_running;

    cis_lock();
    is_running = cis_process.running && cis_process.has_hooks &&
                 !cis_process.exiting && cis_thread_start(thread);
    cis_thread_wake(thread);
    cis_unlock();
    return is_running;
}

void cis_thread_stop_unlocking(cis_thread_t *thread)
{
    if (thread->started) {
        thread->stopping = true;
        cis_thread_wake(thread);
        cis_unlock();
        pthread_join(thread->handle, NULL);
        cis_lock();
    }

    thread->started = false;
}
