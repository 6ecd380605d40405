/* SPDX-License-Identifier: BSD-3-Clause
 * Closes a mapping while a kernel runs, and sees what that does to another
 * thread. This is the driver's own behaviour, so UCX takes no part. */
#include "bare.h"
#include "jobs.h"
#include "pair.h"
#include "spin.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

/* Below the two seconds after which a display's watchdog may end a kernel. */
#define KERNEL_NANOSECONDS 1500000000
#define WATCH_SECONDS      0.3

typedef struct {
    CUdeviceptr mapping;
    atomic_bool started, returned;
} closer_t;

typedef struct {
    CUfunction spin;
    atomic_uint *stop;
    CUdeviceptr buffer;
} work_t;

static void *close_mapping(void *arg)
{
    closer_t *closer = arg;

    cis_pair_enter();
    closer->started = true;
    CIS_CUDA(IpcCloseMemHandle(closer->mapping));
    closer->returned = true;
    return NULL;
}

static void launch(work_t *work, CUstream stream, uint64_t nanoseconds)
{
    void *arguments[] = {(void *)&work->stop, &nanoseconds};

    CIS_CUDA(
        LaunchKernel(work->spin, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
}

/* What an application's other threads do all the time. */
static void launch_copy_and_query(work_t *work, CUstream stream)
{
    launch(work, stream, 0);
    CIS_CUDA(MemcpyDtoDAsync(work->buffer, work->buffer + 8, 8, stream));
    cis_gpu.StreamQuery(stream);
}

static const char *close_behind_kernel(work_t *work, CUstream other,
                                       closer_t *closer)
{
    bool blocked, waited;
    pthread_t thread;
    CUstream busy;
    double end;

    CIS_CUDA(StreamCreate(&busy, CU_STREAM_NON_BLOCKING));
    launch(work, busy, KERNEL_NANOSECONDS);
    if (pthread_create(&thread, NULL, close_mapping, closer) != 0) {
        cis_fail("cannot start a thread");
    }
    while (!closer->started) {
        usleep(1000);
    }

    /* Few calls, or they could fill the stream and block for that reason. */
    end = cis_seconds() + WATCH_SECONDS;
    while (cis_seconds() < end && !closer->returned) {
        usleep(20000);
        launch_copy_and_query(work, other);
    }

    /* Nothing has stopped the kernel, so if it has ended we waited for it. */
    waited      = !closer->returned;
    blocked     = cis_gpu.StreamQuery(busy) == CUDA_SUCCESS;
    *work->stop = 1;
    pthread_join(thread, NULL);
    CIS_CUDA(CtxSynchronize());
    return blocked ? "blocks" : waited ? "waits" : "returns";
}

static void answer(cis_bare_t *bare)
{
    const cis_area_t *area = bare->area;
    work_t work            = {.buffer = area->own.bases[0]};
    closer_t closer        = {.mapping = bare->mapped.bases[0]};
    CUmodule module;
    CUresult loaded = cis_gpu.ModuleLoadData(&module, CIS_SPIN_PTX);

    /* The transport needs no compiler in the driver; only this question does.
     */
    if (loaded != CUDA_SUCCESS) {
        cis_answer("note=the driver cannot load a kernel (%s)",
                   cis_gpu_error(loaded));
        return;
    }
    CIS_CUDA(ModuleGetFunction(&work.spin, module, "spin"));
    CIS_CUDA(MemAllocHost((void **)&work.stop, sizeof(*work.stop)));
    *work.stop = 0;

    /* A first use may load code, which waits for kernels too. */
    launch_copy_and_query(&work, bare->stream);
    CIS_CUDA(CtxSynchronize());

    cis_answer("outcome=%s", close_behind_kernel(&work, bare->stream, &closer));
    bare->mapped.bases[0] = 0;
}

void cis_job_closing(char **words)
{
    const cis_workload_t workload = cis_workload_parse("get,size=2097152");
    cis_area_t area;
    cis_bare_t bare;

    cis_pair_enter();
    cis_area_create(&area, &workload, 1);
    cis_bare_open(&bare, &area);
    if (cis_pair_rank == 0) {
        cis_bare_run_round(&bare, 0);
        answer(&bare);
    }
    cis_bare_close(&bare);
    cis_area_destroy(&area);
}
