/* SPDX-License-Identifier: BSD-3-Clause
 * Finding and recording contexts.
 */
#include "ctx_list.h"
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
    bool last;

    cis_lock();
    last = atomic_fetch_sub(&ctx->refs, 1) == 1;
    if (last) {
        ucs_list_del(&ctx->link);
    }
    cis_unlock();

    if (last) {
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

    CIS_CU_RELEASE(DevicePrimaryCtxRelease, device);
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
    if ((result == CUDA_SUCCESS) && (active_primary(ctx->device) != handle)) {
        result = add_sentinel(ctx);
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

/* handle is alive, or NULL for the thread's context. */
static cis_ctx_t *ctx_of(CUcontext handle)
{
    cis_ctx_t *ctx, *created;
    unsigned long long id;

    if (CIS_CU(CtxGetId, handle, &id) != CUDA_SUCCESS) {
        return NULL;
    }

    cis_lock();
    ctx = ctx_find(id);
    cis_unlock();
    if ((ctx != NULL) || ((handle == NULL) &&
                          (CIS_CU(CtxGetCurrent, &handle) != CUDA_SUCCESS))) {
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
           !(cis_ctx_is_primary(ctx) && (cis_ctx_probe(ctx) == CUDA_SUCCESS))) {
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

    /* Probe the others even when we have a choice already: the caller is about
     * to look at mappings, and must not take one of a dead context. */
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

    while ((ctx != NULL) && !cis_ctx_is_primary(ctx)) {
        ctx = ctx_next(ctx, device);
    }

    return ctx;
}

cis_ctx_t *cis_ctx_known_other(CUcontext handle)
{
    cis_ctx_t *ctx = ctx_next(NULL, CIS_ANY_DEVICE);

    while ((ctx != NULL) &&
           ((ctx->handle != handle) || cis_ctx_is_primary(ctx))) {
        ctx = ctx_next(ctx, CIS_ANY_DEVICE);
    }

    return ctx;
}
