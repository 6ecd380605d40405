/* SPDX-License-Identifier: BSD-3-Clause
 * Loading the copy kernel, and launching it.
 */
#include "launch.h"
#include "cuda/ctx_list.h"
#include "cuda/scope.h"
#include "pieces.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/math.h>

#include <string.h>

#define CIS_MAX_LATE 3

static const char ptx[] =
#include "ptx.inc"
    ;

static void fall_back(const char *why, const char *detail)
{
    ucs_diag("cuda_safe: using copies instead of the copy kernel: %s%s", why,
             detail);
    cis_lock();
    ++cis_stats[CIS_STAT_KERNEL_FALLBACKS];
    cis_unlock();
}

static CUresult launch_bytes(CUfunction function, cis_launch_t *launch,
                             size_t size, unsigned most_blocks, CUstream stream)
{
    unsigned blocks = ((launch->tiles - 1) / CIS_BLOCK_WARPS) + 1;
    void *extra[]   = {CU_LAUNCH_PARAM_BUFFER_POINTER, launch,
                       CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};

    return CIS_CU(LaunchKernel, function, ucs_min(blocks, most_blocks), 1, 1,
                  CIS_BLOCK_THREADS, 1, 1, 0, stream, NULL, extra);
}

/* Passing only the pieces that are used is cheaper, but CUDA does not promise
 * to take part of a parameter. */
static CUresult launch_pieces(CUfunction function, cis_launch_t *launch,
                              unsigned most_blocks, CUstream stream)
{
    static atomic_bool wants_all;
    size_t used =
        offsetof(cis_launch_t, pieces) + (launch->count * sizeof(cis_piece_t));
    CUresult result =
        wants_all ? CUDA_ERROR_INVALID_VALUE
                  : launch_bytes(function, launch, used, most_blocks, stream);

    if (result == CUDA_ERROR_INVALID_VALUE) {
        result    = launch_bytes(function, launch, sizeof(*launch), most_blocks,
                                 stream);
        wants_all = result == CUDA_SUCCESS;
    }

    return result;
}

/* Copies a piece with each width of word, from the first half of the pinned
 * memory to the second. This also makes a lazy driver load the code now. */
static CUresult try_on(CUfunction function, CUstream stream,
                       unsigned char *memory, size_t half)
{
    static const unsigned shifts[] = {0, 1, 4, 8};
    const size_t slot              = half / ucs_static_array_size(shifts);
    const size_t length            = slot - 11;
    cis_launch_t launch            = {.count = 0};
    CUresult result;

    memset(memory + half, 0, half);
    for (size_t i = 0; i < half; ++i) {
        memory[i] = (i % 251) + 1;
    }

    for (size_t i = 0; i < ucs_static_array_size(shifts); ++i) {
        uintptr_t src = (uintptr_t)memory + (i * slot) + 1;

        cis_launch_add(&launch, src + half + shifts[i], src, length);
    }

    result = launch_pieces(function, &launch, 1, stream);
    if (result == CUDA_SUCCESS) {
        result = CIS_CU_TWICE(StreamSynchronize, stream);
    }

    for (size_t i = 0; (i < half) && (result == CUDA_SUCCESS); ++i) {
        unsigned shift = shifts[i / slot];
        bool is_copied = ((i % slot) - 1 - shift) < length;

        if (memory[half + i] != (is_copied ? memory[i - shift] : 0)) {
            result = CUDA_ERROR_INVALID_IMAGE;
        }
    }

    return result;
}

static CUresult try_out(CUfunction function)
{
    const size_t half = 1024;
    CUstream stream;
    void *memory;
    CUresult result = CIS_CU(StreamCreate, &stream, CU_STREAM_NON_BLOCKING);

    if (result != CUDA_SUCCESS) {
        return result;
    }

    result = CIS_CU(MemAllocHost, &memory, 2 * half);
    if (result == CUDA_SUCCESS) {
        result = try_on(function, stream, memory, half);

        /* After a failed wait the kernel may yet use it. */
        if (CIS_CU(StreamQuery, stream) != CUDA_ERROR_NOT_READY) {
            CIS_CU_RELEASE(MemFreeHost, memory);
        }
    }

    CIS_CU_RELEASE(StreamDestroy, stream);
    return result;
}

/* The module is never unloaded, which could wait too; it ends with ctx. */
static CUresult load_in(cis_ctx_t *ctx)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    CUresult result   = cis_scope_enter(&scope, ctx);
    CUfunction function;
    CUmodule module;

    if (result == CUDA_SUCCESS) {
        result = CIS_CU(ModuleLoadData, &module, ptx);
    }
    if (result == CUDA_SUCCESS) {
        result = CIS_CU(ModuleGetFunction, &function, module, CIS_KERNEL_NAME);
    }
    if (result == CUDA_SUCCESS) {
        result = try_out(function);
    }
    if (result == CUDA_SUCCESS) {
        ctx->copy_kernel = function;
    }

    cis_scope_leave(&scope);
    return result;
}

/* A driver that does not know the attribute cannot say, and counts as no. */
static bool is_under_mps(int device)
{
    int enabled = 0;

    (void)CIS_CU(DeviceGetAttribute, &enabled, CU_DEVICE_ATTRIBUTE_MPS_ENABLED,
                 device);
    return enabled;
}

static bool prepare(cis_ctx_t *ctx, cis_kernel_mode_t mode)
{
    CUresult result;

    if ((mode != CIS_KERNEL_FORCED) &&
        (!ctx->is_primary || is_under_mps(ctx->device))) {
        fall_back("it may lack SMs ", ctx->is_primary
                                          ? "under MPS"
                                          : "outside the primary context");
        return false;
    }

    result = (ctx->copy_kernel != NULL) ? CUDA_SUCCESS : load_in(ctx);
    if (result != CUDA_SUCCESS) {
        fall_back("loading and trying it gave ", cis_driver_error_name(result));
    }

    return result == CUDA_SUCCESS;
}

void cis_kernel_init(cis_kernel_t *kernel, const cis_kernel_config_t *config,
                     cis_traffic_t *traffic)
{
    unsigned contexts = 0, ready = 0;

    *kernel = (cis_kernel_t){.config = *config, .traffic = traffic};
    if (!cis_kernel_is_on(kernel)) {
        return;
    }

    for (int device = 0; device < cis_driver.device_count; ++device) {
        cis_ctx_t *ctx = cis_ctx_pick(device, NULL);

        if (ctx != NULL) {
            ++contexts;
            ready += prepare(ctx, config->mode);
            cis_ctx_put(ctx);
        }
    }

    if (contexts == 0) {
        fall_back("the worker was made before any CUDA context", "");
    }

    if (ready == 0) {
        kernel->config.mode = CIS_KERNEL_OFF;
    }
}

static bool suits(const cis_kernel_t *kernel, const cis_run_t *run)
{
    bool is_suited = (run->venue.kernel != NULL) && cis_kernel_is_on(kernel) &&
                     (run->count >= kernel->config.min_pieces);

    for (unsigned i = 0; is_suited && (i < run->count); ++i) {
        is_suited = run->size[i] <= kernel->config.max_size;
    }

    return is_suited;
}

static bool launch_from(cis_kernel_t *kernel, const cis_run_t *run,
                        unsigned first)
{
    unsigned end = ucs_min(run->count, first + CIS_LAUNCH_PIECES);
    cis_launch_t launch;
    CUresult result;

    launch.count = launch.tiles = 0;
    for (unsigned i = first; i < end; ++i) {
        cis_launch_add(&launch, run->dst[i], run->src[i], run->size[i]);
    }

    result = launch_pieces(run->venue.kernel, &launch, kernel->config.blocks,
                           run->venue.stream);
    if (result != CUDA_SUCCESS) {
        kernel->config.mode = CIS_KERNEL_OFF;
        fall_back("a launch gave ", cis_driver_error_name(result));
        return false;
    }

    cis_traffic_add(kernel->traffic, CIS_STAT_KERNEL_LAUNCHES, 1);
    return true;
}

bool cis_kernel_start(cis_kernel_t *kernel, const cis_run_t *run)
{
    bool started = suits(kernel, run);

    for (unsigned first = 0; started && (first < run->count);
         first += CIS_LAUNCH_PIECES) {
        started = launch_from(kernel, run, first);
    }

    return started;
}

/* A late launch is never repeated by a copy: it would still run, and overwrite
 * a buffer that is in other use by then. */
void cis_kernel_note_end(cis_kernel_t *kernel, double seconds)
{
    kernel->late = (seconds > kernel->config.timeout) ? (kernel->late + 1) : 0;
    if ((kernel->late >= CIS_MAX_LATE) && cis_kernel_is_on(kernel)) {
        kernel->config.mode = CIS_KERNEL_OFF;
        fall_back("launches keep outlasting UCX_CUDA_IPC_SAFE_KERNEL_TIMEOUT",
                  "");
    }
}
