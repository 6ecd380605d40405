/* SPDX-License-Identifier: BSD-3-Clause
 * Primary and user contexts, and each thread's stack of them. */

#include "memory.h"
#include "queue.h"

#define STACK_DEPTH 64

SIM_HOOKABLE(cuCtxDestroy, ctx_destroy);
SIM_HOOKABLE(cuCtxDestroy_v2, ctx_destroy);
SIM_HOOKABLE(cuCtxDetach, ctx_detach);
SIM_HOOKABLE(cuDevicePrimaryCtxRelease, primary_release);
SIM_HOOKABLE(cuDevicePrimaryCtxRelease_v2, primary_release);
SIM_HOOKABLE(cuDevicePrimaryCtxReset, primary_reset);
SIM_HOOKABLE(cuDevicePrimaryCtxReset_v2, primary_reset);
SIM_HOOKABLE(cuGreenCtxDestroy, green_destroy);

static sim_context_t primaries[SIM_MAX_DEVICES];
static sim_context_t users[256];

/* The id tells a user context from a later one at the same address. */
static _Thread_local struct frame {
    sim_context_t *ctx;
    uint64_t id;
} stack[STACK_DEPTH];
static _Thread_local unsigned depth;

static void activate(sim_context_t *ctx, CUdevice ordinal, unsigned flags)
{
    static uint64_t last_id;

    ctx->id     = ++last_id;
    ctx->device = sim_device_from_ordinal(ordinal);
    ctx->flags  = flags;
    ctx->parent = NULL;
    sim.counters[CUDASIM_CONTEXTS]++;
    sim.counters[CUDASIM_CONTEXTS_CREATED]++;
}

static void deactivate(sim_context_t *ctx)
{
    if (ctx->id != 0) {
        sim_events_destroy(ctx);
        sim_streams_destroy(ctx);
        sim_regions_destroy(ctx);
        ctx->id = 0;
        sim.counters[CUDASIM_CONTEXTS]--;
        sim_wake();
    }
}

static bool is_in(const sim_context_t *array, size_t size, CUcontext handle)
{
    uintptr_t offset = (uintptr_t)handle - (uintptr_t)array;

    return (offset < size) && (offset % sizeof(*array) == 0);
}

/* The handle of a primary context stays valid while it is inactive. */
static CUresult check_handle(const sim_call_t *call, CUcontext handle)
{
    if ((is_in(primaries, sizeof(primaries), handle) && handle->primary) ||
        (is_in(users, sizeof(users), handle) && (handle->id != 0))) {
        return CUDA_SUCCESS;
    }

    if (handle != NULL) {
        sim_misuse("%s on a dead or unknown context", sim_call_name(call->id));
    }

    return CUDA_ERROR_INVALID_CONTEXT;
}

sim_context_t *sim_context_owner(sim_context_t *ctx)
{
    return (ctx->parent && sim.settings.green_shares) ? ctx->parent : ctx;
}

CUresult sim_context_current(sim_context_t **ctx_p)
{
    const struct frame *top;

    if (depth == 0) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }

    top = &stack[depth - 1];
    if ((top->ctx->id == 0) || (sim_context_owner(top->ctx)->id == 0) ||
        (!top->ctx->primary && (top->ctx->id != top->id))) {
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    }

    *ctx_p = top->ctx;
    return CUDA_SUCCESS;
}

CUresult sim_context_get(const sim_call_t *call, CUcontext handle,
                         sim_context_t **ctx_p)
{
    CUresult status;

    if (call->status != CUDA_SUCCESS) {
        return call->status;
    }

    if (handle == NULL) {
        return sim_context_current(ctx_p);
    }

    status = check_handle(call, handle);
    if (status != CUDA_SUCCESS) {
        return status;
    }

    *ctx_p = handle;
    return (handle->id != 0) ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

static CUresult push(sim_context_t *ctx)
{
    if (depth == STACK_DEPTH) {
        sim_misuse("%d contexts were pushed and not popped", STACK_DEPTH);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }

    stack[depth++] = (struct frame){ctx, ctx->id};
    return CUDA_SUCCESS;
}

static CUresult retain(const sim_call_t *call, CUcontext *pctx, CUdevice dev)
{
    CUresult status = sim_device_check(call, dev);

    if (status != CUDA_SUCCESS) {
        return status;
    }

    if (primaries[dev].id == 0) {
        if (sim.sticky != CUDA_SUCCESS) {
            return sim.sticky;
        }

        activate(&primaries[dev], dev, 0);
    }

    primaries[dev].primary = true;
    primaries[dev].retains++;
    sim.counters[CUDASIM_PRIMARY_REFS]++;
    *pctx = &primaries[dev];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    SIM_CALL(cuDevicePrimaryCtxRetain);
    return retain(&call, pctx, dev);
}

static CUresult release(sim_context_t *primary)
{
    if (primary->retains == 0) {
        sim_misuse("cuDevicePrimaryCtxRelease without a retain");
        return CUDA_ERROR_INVALID_CONTEXT;
    }

    sim.counters[CUDASIM_PRIMARY_REFS]--;
    if (--primary->retains == 0) {
        deactivate(primary);
    }

    return CUDA_SUCCESS;
}

static CUresult primary_release(CUdevice dev)
{
    SIM_CALL(cuDevicePrimaryCtxRelease);
    CUresult status = sim_device_check(&call, dev);

    return status ? status : release(&primaries[dev]);
}

static CUresult primary_reset(CUdevice dev)
{
    SIM_CALL(cuDevicePrimaryCtxReset);
    CUresult status = sim_device_check(&call, dev);

    if (status == CUDA_SUCCESS) {
        deactivate(&primaries[dev]);
    }

    return status;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active)
{
    SIM_CALL(cuDevicePrimaryCtxGetState);
    CUresult status = sim_device_check(&call, dev);

    if (status == CUDA_SUCCESS) {
        *flags  = primaries[dev].flags;
        *active = (primaries[dev].id != 0);
    }

    return status;
}

/* The first free slot, so that pointer values are reused at once. */
static CUresult create(const sim_call_t *call, CUcontext *pctx, unsigned flags,
                       CUdevice dev)
{
    CUresult status = sim_device_check(call, dev);

    if (status != CUDA_SUCCESS) {
        return status;
    }

    for (size_t i = 0; i < SIM_COUNT(users); i++) {
        if (users[i].id == 0) {
            activate(&users[i], dev, flags);
            *pctx = &users[i];
            return (call->id == SIM_ID_cuCtxCreate) ? push(&users[i])
                                                    : CUDA_SUCCESS;
        }
    }

    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuCtxCreate_v2(CUcontext *pctx, unsigned flags, CUdevice dev)
{
    SIM_CALL(cuCtxCreate);
    return create(&call, pctx, flags, dev);
}

CUresult cuCtxCreate_v4(CUcontext *pctx, CUctxCreateParams *ctxCreateParams,
                        unsigned flags, CUdevice dev)
{
    SIM_CALL(cuCtxCreate);

    (void)ctxCreateParams;
    return create(&call, pctx, flags, dev);
}

static CUresult destroy(const sim_call_t *call, CUcontext ctx)
{
    CUresult status = call->status ? call->status : check_handle(call, ctx);

    if (status != CUDA_SUCCESS) {
        return status;
    }

    if (ctx->primary) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }

    if ((depth > 0) && (stack[depth - 1].ctx == ctx)) {
        depth--;
    }

    deactivate(ctx);
    return ctx->parent ? release(ctx->parent) : CUDA_SUCCESS;
}

static CUresult ctx_destroy(CUcontext ctx)
{
    SIM_CALL(cuCtxDestroy);
    return destroy(&call, ctx);
}

/* Without cuCtxAttach, a context has only the one use. */
static CUresult ctx_detach(CUcontext ctx)
{
    SIM_CALL(cuCtxDetach);
    return (call.status || ((depth > 0) && (stack[depth - 1].ctx == ctx)))
               ? destroy(&call, ctx)
               : CUDA_ERROR_INVALID_CONTEXT;
}

/* A green context is a user context that retains the primary one. It has an
 * id and streams of its own, and the whole device. */
CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *resource,
                                CUdevResourceType type)
{
    SIM_CALL(cuDeviceGetDevResource);

    *resource = (CUdevResource){.type = type, .sm.smCount = 1};
    return sim_device_check(&call, device);
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *phDesc,
                                   CUdevResource *resources,
                                   unsigned nbResources)
{
    SIM_CALL(cuDevResourceGenerateDesc);

    *phDesc = (CUdevResourceDesc)resources;
    return (call.status || (nbResources > 0)) ? call.status
                                              : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGreenCtxCreate(CUgreenCtx *phCtx, CUdevResourceDesc desc,
                          CUdevice dev, unsigned flags)
{
    SIM_CALL(cuGreenCtxCreate);
    CUcontext primary, ctx;
    CUresult status = retain(&call, &primary, dev);

    if (status != CUDA_SUCCESS) {
        return status;
    }

    status = create(&call, &ctx, 0, dev);
    if (status != CUDA_SUCCESS) {
        release(primary);
        return status;
    }

    ctx->parent = primary;
    *phCtx      = (CUgreenCtx)ctx;
    return CUDA_SUCCESS;
}

static CUresult green_destroy(CUgreenCtx hCtx)
{
    SIM_CALL(cuGreenCtxDestroy);
    return destroy(&call, (CUcontext)hCtx);
}

CUresult cuCtxFromGreenCtx(CUcontext *pContext, CUgreenCtx hCtx)
{
    SIM_CALL(cuCtxFromGreenCtx);

    *pContext = (CUcontext)hCtx;
    return call.status ? call.status : check_handle(&call, *pContext);
}

CUresult cuStreamGetGreenCtx(CUstream hStream, CUgreenCtx *phCtx)
{
    SIM_CALL(cuStreamGetGreenCtx);
    sim_stream_t *stream = NULL;
    CUresult status = sim_stream_is_legacy(hStream)
                          ? sim_context_get(&call, NULL, &call.ctx)
                          : sim_stream_get_created(&call, hStream, &stream);

    if (status == CUDA_SUCCESS) {
        sim_context_t *ctx = stream ? stream->ctx : call.ctx;

        *phCtx = ctx->parent ? (CUgreenCtx)ctx : NULL;
    }

    return status;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    SIM_CALL(cuCtxPushCurrent);
    CUresult status = call.status ? call.status : check_handle(&call, ctx);

    return status ? status : push(ctx);
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    SIM_CALL(cuCtxPopCurrent);

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if (depth == 0) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }

    depth--;
    if (pctx != NULL) {
        *pctx = stack[depth].ctx;
    }

    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    SIM_CALL(cuCtxSetCurrent);
    CUresult status = call.status;

    if ((status == CUDA_SUCCESS) && (ctx != NULL)) {
        status = check_handle(&call, ctx);
    }

    if (status != CUDA_SUCCESS) {
        return status;
    }

    depth -= (depth > 0);
    return ctx ? push(ctx) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    SIM_CALL(cuCtxGetCurrent);

    if (call.status == CUDA_SUCCESS) {
        *pctx = (depth > 0) ? stack[depth - 1].ctx : NULL;
    }

    return call.status;
}

static CUresult get_device(sim_call_t *call, CUdevice *device, CUcontext ctx)
{
    CUresult status = sim_context_get(call, ctx, &call->ctx);

    if (status == CUDA_SUCCESS) {
        *device = sim_device_to_ordinal(call->ctx->device);
    }

    return status;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    SIM_CALL(cuCtxGetDevice);
    return get_device(&call, device, NULL);
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext ctx)
{
    SIM_CALL(cuCtxGetDevice);
    return get_device(&call, device, ctx);
}

CUresult cuCtxGetId(CUcontext ctx, unsigned long long *ctxId)
{
    SIM_CALL(cuCtxGetId);
    CUresult status = sim_context_get(&call, ctx, &call.ctx);

    if (status == CUDA_SUCCESS) {
        *ctxId = call.ctx->id;
    }

    return status;
}

CUresult cuCtxGetApiVersion(CUcontext ctx, unsigned *version)
{
    SIM_CALL(cuCtxGetApiVersion);
    CUresult status = sim_context_get(&call, ctx, &call.ctx);

    if (status == CUDA_SUCCESS) {
        *version = 3020;
    }

    return status;
}

CUresult cuCtxGetFlags(unsigned *flags)
{
    SIM_CALL(cuCtxGetFlags);

    if (call.status == CUDA_SUCCESS) {
        *flags = call.ctx->flags;
    }

    return call.status;
}

/* Streams have no priorities here. */
CUresult cuCtxGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    SIM_CALL(cuCtxGetStreamPriorityRange);

    if (leastPriority != NULL) {
        *leastPriority = 0;
    }

    if (greatestPriority != NULL) {
        *greatestPriority = 0;
    }

    return call.status;
}

CUresult cuCtxSetFlags(unsigned flags)
{
    SIM_CALL(cuCtxSetFlags);

    if (call.status == CUDA_SUCCESS) {
        call.ctx->flags = flags;
    }

    return call.status;
}

static CUresult synchronize(sim_call_t *call, CUcontext ctx)
{
    CUresult status = sim_context_get(call, ctx, &call->ctx);

    if (status == CUDA_SUCCESS) {
        status = sim_capture_check_context(call->ctx);
    }

    return status ? status : sim_queue_wait_context(call, call->ctx);
}

CUresult cuCtxSynchronize(void)
{
    SIM_CALL(cuCtxSynchronize);
    return synchronize(&call, NULL);
}

CUresult cuCtxSynchronize_v2(CUcontext ctx)
{
    SIM_CALL(cuCtxSynchronize);
    return synchronize(&call, ctx);
}
