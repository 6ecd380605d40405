/* SPDX-License-Identifier: BSD-3-Clause
 * Giving access to chunks on the reaper.
 */

#include "access.h"

#include "base/process.h"
#include "base/thread.h"
#include "vmm.h"

/* On the stack of the thread that waits for it. */
typedef struct {
    cis_extent_t range;
    int device;
    bool is_done;
    CUresult result;
    ucs_list_link_t link;
} cis_job_t;

static UCS_LIST_HEAD(jobs);
static cis_job_t *running; /* NULL if its thread has stopped waiting. */

CUresult cis_access_give_unlocking(CUdeviceptr base, size_t size, int device)
{
    cis_job_t job = {
        .range = {base, size}, .device = device, .result = CUDA_ERROR_TIMEOUT};
    double start = cis_now();

    /* The reaper works no more. */
    if (cis_process.exiting) {
        cis_unlock();
        job.result = cis_mirror_give_access(base, size, device);
        cis_lock();
        return job.result;
    }

    ucs_list_add_tail(&jobs, &job.link);
    cis_thread_wake(&cis_reaper);
    while (!job.is_done &&
           cis_wait((cis_reaper.working ? cis_reaper.working_since : start) +
                    cis_process.settings.peer_timeout)) {
    }

    if (running == &job) {
        running = NULL;
    }

    ucs_list_del(&job.link);
    return job.result;
}

bool cis_access_work_unlocking(void)
{
    cis_job_t job;

    if (ucs_list_is_empty(&jobs)) {
        return false;
    }

    running = ucs_list_extract_head(&jobs, cis_job_t, link);
    ucs_list_head_init(&running->link);
    job = *running;

    cis_unlock();
    job.result =
        cis_mirror_give_access(job.range.base, job.range.size, job.device);
    cis_lock();

    if (running != NULL) {
        running->result  = job.result;
        running->is_done = true;
        running          = NULL;
        cis_wake_waiters();
    }

    return true;
}
