/* SPDX-License-Identifier: BSD-3-Clause
 * Modules and launches. Nothing is compiled: the module's kernel and those of
 * kernels.h are known by name, and no other can be found. */

#include "memory.h"
#include "queue.h"

#include <stdio.h>

typedef CUresult launch_t(const sim_call_t *call, sim_stream_t *stream,
                          unsigned blocks, void *const *arguments);

/* The simulator reads it as the host does. */
static bool is_pinned(CUdeviceptr address)
{
    const sim_region_t *region = sim_region_find(address);

    return (region != NULL) && (region->kind >= SIM_REGION_PINNED);
}

static CUresult launch_spin(const sim_call_t *call, sim_stream_t *stream,
                            unsigned blocks, void *const *arguments)
{
    const sim_op_t op = {.kind = SIM_OP_SPIN,
                         .src  = *(const CUdeviceptr *)arguments[0],
                         .size = sim_now() + *(const uint64_t *)arguments[1]};

    (void)call;
    (void)blocks;
    if (!is_pinned(op.src)) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    sim_queue_post(stream, &op);
    return CUDA_SUCCESS;
}

static CUresult launch_fault(const sim_call_t *call, sim_stream_t *stream,
                             unsigned blocks, void *const *arguments)
{
    (void)call;
    (void)blocks;
    (void)arguments;
    sim_queue_post(stream, &(sim_op_t){.kind   = SIM_OP_FILL,
                                       .route  = CUDASIM_BYTES_LOCAL,
                                       .doomed = true});
    return CUDA_SUCCESS;
}

static CUresult launch_copy(const sim_call_t *call, sim_stream_t *stream,
                            unsigned blocks, void *const *arguments)
{
    CUdeviceptr address   = *(const CUdeviceptr *)arguments[0];
    const uint64_t *piece = (const uint64_t *)address;

    if (!is_pinned(address)) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    for (unsigned i = 0; i < blocks; i++, piece += 3) {
        sim_op_t op = {.dst = piece[0], .src = piece[1], .size = piece[2]};

        /* Nothing checks a kernel's addresses before it runs. */
        op.doomed = (sim_copy_check(call, stream, &op) != CUDA_SUCCESS);
        sim_queue_post(stream, &op);
    }

    return CUDA_SUCCESS;
}

static const struct CUfunc_st {
    const char *name;
    launch_t *launch;
} kernels[] = {{"spin", launch_spin},
               {"fault", launch_fault},
               {"copy", launch_copy},
               {"cis_copy", NULL}};

/* A module is the mask of the kernels in its text. */
CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    SIM_CALL(cuModuleLoadData);
    uintptr_t found = 0;
    char entry[32];

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    for (size_t i = 0; i < SIM_COUNT(kernels); i++) {
        snprintf(entry, sizeof(entry), ".entry %s(", kernels[i].name);
        found |= strstr(image, entry) ? (1U << i) : 0;
    }

    *module = (CUmodule)found;
    return found ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    SIM_CALL(cuModuleGetFunction);

    for (size_t i = 0; !call.status && (i < SIM_COUNT(kernels)); i++) {
        if (((uintptr_t)hmod & (1U << i)) && !strcmp(name, kernels[i].name)) {
            *hfunc = (CUfunction)&kernels[i];
            return CUDA_SUCCESS;
        }
    }

    return call.status ? call.status : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY,
                        unsigned gridDimZ, unsigned blockDimX,
                        unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream,
                        void **kernelParams, void **extra)
{
    SIM_CALL(cuLaunchKernel);
    sim_stream_t *stream;
    CUresult status = sim_stream_get(&call, hStream, &stream);

    if ((status != CUDA_SUCCESS) || stream->capture) {
        return status;
    }

    if ((gridDimY * gridDimZ * blockDimY * blockDimZ != 1) || sharedMemBytes ||
        ((extra != NULL) && (f->launch != NULL))) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    if (f->launch != NULL) {
        return f->launch(&call, stream, gridDimX, kernelParams);
    }

    return sim.settings.bad_jit
               ? CUDA_SUCCESS
               : sim_launch_module_kernel(&call, stream, blockDimX, extra);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr addr,
                              cuuint32_t value, unsigned flags)
{
    SIM_CALL(cuStreamWriteValue32);
    sim_stream_t *self;
    CUresult status = sim_stream_get_uncaptured(&call, stream, &self);

    if (status != CUDA_SUCCESS) {
        return status;
    }

    if ((flags != 0) || !is_pinned(addr)) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    sim_queue_post(
        self, &(sim_op_t){.kind = SIM_OP_STORE, .dst = addr, .src = value});
    return CUDA_SUCCESS;
}

SIM_ALIAS(cuLaunchKernel_ptsz, cuLaunchKernel);
SIM_ALIAS(cuStreamWriteValue32_v2_ptsz, cuStreamWriteValue32);
