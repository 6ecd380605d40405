/* SPDX-License-Identifier: BSD-3-Clause
 * Finding and recording contexts.
 */
#include "ctx_list.h"
#include "base/process.h"
#include "scope.h"

#include <stdlib.h>

/* Under the lock. */
static UCS_LIST_HEAD(records);
static bool keeping;

static void ctx_destroy(cis_ctx_t *ctx)
{
    cis_scope_t scope = CIS_SCOPE_INIT;

    if ((ctx->sentinel != NULL) &&
        (cis_scope_enter(&scope, ctx) == CUDA_SUCCESS)) {
        CIS_CU_RELEASE(MemFreeHost, ctx->sentinel);
    }

    cis_scope_leave(&scope);
    free(ctx);
}

void cis_ctx_put(cis_ctx_t *ctx)
{
    if (cis_ctx_unref(ctx)) {
        ctx_destroy(ctx);
    }
}

/* NULL unless it is active: retaining an inactive one would create it. */
static CUcontext active_primary(int device)
{
    CUcontext handle = NULL;
    unsigned flags;
    int active = 0;

    if ((CIS_CU_TWICE(DevicePrimaryCtxGetState, device, &flags, &active) !=
         CUDA_SUCCESS) ||
        !active ||
        (CIS_CU_TWICE(DevicePrimaryCtxRetain, &handle, device) !=
         CUDA_SUCCESS)) {
        return NULL;
    }

    cis_ctx_release_primary(device);
    return handle;
}

/* In ctx. Pinned host memory serves even when the GPU is full. */
static CUresult add_sentinel(cis_ctx_t *ctx)
{
    CUresult result = CIS_CU(MemAllocHost, &ctx->sentinel, 1);

    if (result != CUDA_SUCCESS) {
        return result;
    }

    result =
        cis_driver_buffer_id((CUdeviceptr)ctx->sentinel, &ctx->sentinel_id);
    if ((result != CUDA_SUCCESS) || (ctx->sentinel_id == 0)) {
        CIS_CU_RELEASE(MemFreeHost, ctx->sentinel);
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    return CUDA_SUCCESS;
}

static cis_ctx_t *ctx_create(CUcontext handle, unsigned long long id)
{
    cis_ctx_t *ctx    = calloc(1, sizeof(*ctx));
    cis_scope_t scope = CIS_SCOPE_INIT;
    CUresult result;

    if (ctx == NULL) {
        return NULL;
    }

    ctx->id     = id;
    ctx->handle = handle;
    atomic_init(&ctx->refs, 1);

    cis_scope_relax(&scope);
    result = cis_scope_push(&scope, handle);
    if (result == CUDA_SUCCESS) {
        result = CIS_CU(CtxGetDevice, &ctx->device);
    }
    if (result == CUDA_SUCCESS) {
        ctx->is_primary = active_primary(ctx->device) == handle;
        if (!ctx->is_primary && !cis_process.has_hooks) {
            result = add_sentinel(ctx);
        }
    }
    cis_scope_leave(&scope);

    if (cis_driver_log("recording a context", result) != CUDA_SUCCESS) {
        free(ctx);
        return NULL;
    }

    return ctx;
}

/* With the lock held. */
static cis_ctx_t *ctx_find(unsigned long long id)
{
    cis_ctx_t *ctx;

    ucs_list_for_each (ctx, &records, link) {
        if (ctx->id == id) {
            return cis_ctx_get(ctx);
        }
    }

    return NULL;
}

/* A green context is a share of its device's primary one, which it keeps active
 * and which outlives it. So we work in that, where no mapping is lost with the
 * green one. */
static CUcontext context_of_thread(void)
{
    CUgreenCtx green = NULL;
    CUcontext handle = NULL;
    CUdevice device;

    if ((cis_driver.StreamGetGreenCtx != NULL) &&
        (CIS_CU(StreamGetGreenCtx, NULL, &green) == CUDA_SUCCESS) &&
        (green != NULL) && (CIS_CU(CtxGetDevice, &device) == CUDA_SUCCESS)) {
        handle = active_primary(device);
    }

    if (handle == NULL) {
        (void)CIS_CU(CtxGetCurrent, &handle);
    }

    return handle;
}

/* A reference to the context's record, if it has one. */
static cis_ctx_t *look_up(CUcontext handle, unsigned long long *id)
{
    cis_ctx_t *ctx;

    if (CIS_CU(CtxGetId, handle, id) != CUDA_SUCCESS) {
        *id = CIS_NO_CTX_ID;
        return NULL;
    }

    cis_lock();
    ctx = ctx_find(*id);
    cis_unlock();
    return ctx;
}

/* handle is alive, or NULL for the thread's context. */
static cis_ctx_t *ctx_of(CUcontext handle)
{
    unsigned long long id;
    cis_ctx_t *created, *ctx = look_up(handle, &id);

    if ((ctx == NULL) && (id != CIS_NO_CTX_ID) && (handle == NULL)) {
        handle = context_of_thread();
        ctx    = look_up(handle, &id);
    }

    if ((ctx != NULL) || (id == CIS_NO_CTX_ID) || (handle == NULL)) {
        return ctx;
    }

    created = ctx_create(handle, id);
    if (created == NULL) {
        return NULL;
    }

    cis_lock();
    ctx = ctx_find(id);
    if (ctx == NULL) {
        created->kept = keeping;
        created->refs += keeping;
        ucs_list_add_tail(&records, &created->link);
    }
    cis_unlock();

    if (ctx == NULL) {
        return created;
    }

    ctx_destroy(created); /* Another thread was faster. */
    return ctx;
}

static bool is_on(const cis_ctx_t *ctx, int device)
{
    return (device == CIS_ANY_DEVICE) || (ctx->device == device);
}

/* Trades a reference to previous, which may be NULL, for one to the next
 * record on the device that is not known to be dead. */
static cis_ctx_t *ctx_next(cis_ctx_t *previous, int device)
{
    cis_ctx_t *next = NULL;

    cis_lock();
    for (ucs_list_link_t *link = (previous ? &previous->link : &records)->next;
         (link != &records) && (next == NULL); link = link->next) {
        cis_ctx_t *ctx = ucs_container_of(link, cis_ctx_t, link);

        if (is_on(ctx, device) && !cis_ctx_is_dead(ctx)) {
            next = cis_ctx_get(ctx);
        }
    }
    cis_unlock();

    if (previous != NULL) {
        cis_ctx_put(previous);
    }

    return next;
}

void cis_ctx_keep_records(bool keep)
{
    cis_lock();
    keeping = keep;
    cis_unlock();

    for (cis_ctx_t *ctx   = keep ? NULL : ctx_next(NULL, CIS_ANY_DEVICE);
         ctx != NULL; ctx = ctx_next(ctx, CIS_ANY_DEVICE)) {
        cis_ctx_unkeep(ctx);
    }
}

void cis_ctx_note_current(void)
{
    cis_ctx_t *ctx = ctx_of(NULL);

    if (ctx != NULL) {
        cis_ctx_put(ctx);
    }
}

/* A record that proves alive spares the driver a retain. */
static cis_ctx_t *live_primary(int device)
{
    cis_ctx_t *ctx = ctx_next(NULL, device);

    while ((ctx != NULL) &&
           !(ctx->is_primary && (cis_ctx_probe(ctx) == CUDA_SUCCESS))) {
        ctx = ctx_next(ctx, device);
    }

    return ctx;
}

static cis_ctx_t *primary_on(int device)
{
    cis_ctx_t *ctx = live_primary(device);

    for (int i = 0; (i < cis_driver.device_count) && (ctx == NULL); ++i) {
        CUcontext handle = ((device == CIS_ANY_DEVICE) || (device == i))
                               ? active_primary(i)
                               : NULL;

        ctx = (handle != NULL) ? ctx_of(handle) : NULL;
    }

    return ctx;
}

cis_ctx_t *cis_ctx_pick(int device, CUcontext owner)
{
    cis_ctx_t *picked = ctx_of(owner);

    if ((picked != NULL) && !is_on(picked, device)) {
        cis_ctx_put(picked);
        picked = NULL;
    }

    if (picked == NULL) {
        picked = primary_on(device);
    }

    if ((picked != NULL) && cis_process.has_hooks) {
        return picked;
    }

    /* Without hooks, probe the others even when we have a choice: the caller is
     * about to look at mappings, and must not take one of a dead context. */
    device = (picked != NULL) ? picked->device : device;
    for (cis_ctx_t *ctx = ctx_next(NULL, device); ctx != NULL;
         ctx            = ctx_next(ctx, device)) {
        if ((ctx != picked) && (cis_ctx_probe(ctx) == CUDA_SUCCESS) &&
            (picked == NULL)) {
            picked = cis_ctx_get(ctx);
        }
    }

    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it counts no references. */
    return picked;
}

cis_ctx_t *cis_ctx_known_primary(int device)
{
    cis_ctx_t *ctx = (device < 0) ? NULL : ctx_next(NULL, device);

    while ((ctx != NULL) && !ctx->is_primary) {
        ctx = ctx_next(ctx, device);
    }

    return ctx;
}

cis_ctx_t *cis_ctx_known_other(CUcontext handle)
{
    cis_ctx_t *ctx = ctx_next(NULL, CIS_ANY_DEVICE);

    while ((ctx != NULL) && ((ctx->handle != handle) || ctx->is_primary)) {
        ctx = ctx_next(ctx, CIS_ANY_DEVICE);
    }

    return ctx;
}
