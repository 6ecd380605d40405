/* SPDX-License-Identifier: BSD-3-Clause
 * Telling the kinds of GPU memory apart, and what they have in common.
 */
#include "memory.h"
#include "base/stats.h"
#include "ctx_list.h"
#include "device.h"
#include "scope.h"

#include <fcntl.h>
#include <string.h>

typedef struct {
    CUcontext owner;
    CUmemoryPool pool;
    unsigned long long buffer_id;
    unsigned long long allowed_types;
    cis_extent_t range;
    cis_extent_t mapping;
    unsigned memory_type;
    unsigned is_managed;
    unsigned is_legacy;
    int device;
} cis_pointer_t;

static const cis_kind_t *const kinds[CIS_KIND_LAST] = {
    [CIS_KIND_LEGACY] = &cis_kind_legacy,
    [CIS_KIND_VMM]    = &cis_kind_vmm,
    [CIS_KIND_POOL]   = &cis_kind_pool};

static CUresult query(CUdeviceptr address, cis_pointer_t *pointer)
{
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
        CU_POINTER_ATTRIBUTE_BUFFER_ID,
        CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
        CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
    void *data[] = {&pointer->owner,        &pointer->pool,
                    &pointer->buffer_id,    &pointer->allowed_types,
                    &pointer->memory_type,  &pointer->is_managed,
                    &pointer->is_legacy,    &pointer->device,
                    &pointer->range.base,   &pointer->range.size,
                    &pointer->mapping.base, &pointer->mapping.size};

    memset(pointer, 0, sizeof(*pointer));
    return CIS_CU(PointerGetAttributes, ucs_static_array_size(attributes),
                  attributes, data, address);
}

static cis_kind_id_t kind_of(const cis_pointer_t *pointer)
{
    /* Of all host memory, only chunks from cuMemCreate can be exported. */
    if ((pointer->memory_type == CU_MEMORYTYPE_HOST) &&
        (pointer->allowed_types != 0) && (pointer->pool == NULL) &&
        (pointer->buffer_id != 0)) {
        return CIS_KIND_VMM;
    }

    if ((pointer->memory_type != CU_MEMORYTYPE_DEVICE) ||
        (pointer->buffer_id == 0)) {
        return CIS_KIND_NONE;
    }

    if (pointer->pool != NULL) {
        return CIS_KIND_POOL;
    }

    /* Some drivers deny that cuMemAlloc memory is fit for legacy IPC, but only
     * such memory belongs to a context. */
    return (pointer->is_legacy ||
            ((pointer->owner != NULL) && (pointer->allowed_types == 0)))
               ? CIS_KIND_LEGACY
               : CIS_KIND_VMM;
}

static unsigned handle_types_of(const cis_pointer_t *pointer)
{
    unsigned long long allowed = pointer->allowed_types;

    return ((allowed & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) ? CIS_HANDLE_FD
                                                                 : 0) |
           ((allowed & CU_MEM_HANDLE_TYPE_FABRIC) ? CIS_HANDLE_FABRIC : 0);
}

/* A small allocation's mapping is the block that it shares with others, so only
 * a chunk goes by that attribute, and only if the driver fills it. */
static cis_reason_t find_extent(CUdeviceptr address,
                                const cis_pointer_t *pointer,
                                cis_memory_t *memory)
{
    cis_extent_t extent = pointer->mapping;

    if (((memory->kind != CIS_KIND_VMM) || (extent.size == 0)) &&
        (CIS_CU(MemGetAddressRange, &extent.base, &extent.size, address) !=
         CUDA_SUCCESS)) {
        return CIS_REASON_EXPORT_FAILED;
    }

    memory->base        = extent.base;
    memory->size        = extent.size;
    memory->reservation = (pointer->range.size != 0) ? pointer->range : extent;
    return cis_range_holds(extent.base, extent.size, address, 1)
               ? CIS_USABLE
               : CIS_REASON_EXPORT_FAILED;
}

static cis_reason_t find_once(CUdeviceptr address, bool only_chunk,
                              cis_memory_t *memory, cis_ticket_t *ticket)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    cis_pointer_t pointer;
    cis_reason_t reason = CIS_USABLE;
    cis_ctx_t *ctx      = NULL;

    if (query(address, &pointer) != CUDA_SUCCESS) {
        return CIS_REASON_EXPORT_FAILED;
    }

    *memory = (cis_memory_t){.kind         = kind_of(&pointer),
                             .handle_types = handle_types_of(&pointer),
                             .device       = pointer.device,
                             .buffer_id    = pointer.buffer_id,
                             .pool.handle  = pointer.pool};
    if (only_chunk && (pointer.is_managed || (memory->kind != CIS_KIND_VMM))) {
        return CIS_REASON_VMM_HOLE;
    }

    if (pointer.is_managed || (memory->kind == CIS_KIND_NONE)) {
        return pointer.is_managed ? CIS_REASON_MANAGED_MEMORY
                                  : CIS_REASON_NOT_DEVICE_MEMORY;
    }

    /* Our worker finds chunks too, and may be unable to enter a context. */
    if ((memory->kind == CIS_KIND_VMM) && (pointer.mapping.size != 0)) {
        cis_scope_relax(&scope);
    } else {
        ctx = cis_ctx_pick(pointer.owner ? pointer.device : CIS_ANY_DEVICE,
                           pointer.owner);
        if ((ctx == NULL) || (cis_scope_enter(&scope, ctx) != CUDA_SUCCESS)) {
            reason = CIS_REASON_NO_CONTEXT;
        }
    }

    if (reason == CIS_USABLE) {
        reason = find_extent(address, &pointer, memory);
    }

    if (reason == CIS_USABLE) {
        memory->ctx_id = ((memory->kind == CIS_KIND_LEGACY) && (ctx != NULL))
                             ? ctx->id
                             : CIS_NO_CTX_ID;
        memory->has_unknown_ctx =
            (memory->ctx_id != CIS_NO_CTX_ID) && (ctx->handle != pointer.owner);
        memory->gpu = cis_device_gpu(pointer.device);
        reason      = kinds[memory->kind]->describe(memory, ticket);
    }

    cis_scope_leave(&scope);
    if (ctx != NULL) {
        cis_ctx_put(ctx);
    }

    return reason;
}

/* Each answer comes by address, and one thread may replace a chunk while
 * another packs its arena. */
cis_reason_t cis_memory_find(CUdeviceptr address, bool only_chunk,
                             cis_memory_t *memory, cis_ticket_t *ticket)
{
    unsigned long long id;
    cis_reason_t reason;

    do {
        memory->kind = CIS_KIND_NONE;
        reason       = find_once(address, only_chunk, memory, ticket);
    } while ((memory->kind == CIS_KIND_VMM) &&
             (cis_driver_buffer_id(address, &id) == CUDA_SUCCESS) &&
             (id != memory->buffer_id));

    return reason;
}

bool cis_memory_is_unshareable(CUdeviceptr address)
{
    cis_pointer_t pointer;

    return (query(address, &pointer) == CUDA_SUCCESS) &&
           (pointer.is_managed ||
            ((pointer.pool != NULL) && (handle_types_of(&pointer) == 0)));
}

cis_extent_t cis_memory_reservation(CUdeviceptr address)
{
    cis_pointer_t pointer;

    return ((query(address, &pointer) == CUDA_SUCCESS) && !pointer.is_managed &&
            ((pointer.buffer_id == 0) || (kind_of(&pointer) == CIS_KIND_VMM)))
               ? pointer.range
               : (cis_extent_t){0};
}

void cis_memory_forget(cis_memory_t *memory)
{
    if (kinds[memory->kind]->forget != NULL) {
        kinds[memory->kind]->forget(memory);
    }
}

cis_reason_t cis_memory_check(const cis_memory_t *memory)
{
    unsigned long long id;
    CUresult result = cis_driver_buffer_id(memory->base, &id);

    if ((result != CUDA_SUCCESS) && (result != CUDA_ERROR_DEINITIALIZED)) {
        return CIS_REASON_EXPORT_FAILED;
    }

    return (id == memory->buffer_id) ? CIS_USABLE : CIS_REASON_STALE_KEY;
}

cis_reason_t cis_memory_share(const cis_memory_t *memory,
                              cis_handle_type_t type, cis_handle_t *handle)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    cis_reason_t reason, failure;
    bool deferred;
    CUresult result;

    /* A pool whose end went unseen must not reach the driver. */
    *handle = (cis_handle_t){.type = type, .fd = -1};
    reason =
        (memory->kind == CIS_KIND_POOL) ? cis_memory_check(memory) : CIS_USABLE;
    if (reason != CIS_USABLE) {
        return reason;
    }

    cis_scope_relax(&scope);
    deferred = cis_fork_defer();
    errno    = 0;
    result   = kinds[memory->kind]->share(
        memory, cis_handle_driver_type(type),
        (type == CIS_HANDLE_FD) ? (void *)&handle->fd : (void *)handle->fabric);
    failure = cis_reason_or_shortage(CIS_REASON_EXPORT_FAILED);
    if (result != CUDA_SUCCESS) {
        handle->fd = -1;
    } else if (cis_fd_own(handle->fd) >= 0) {
        fcntl(handle->fd, F_SETFD, FD_CLOEXEC);
    }

    cis_fork_allow(deferred);
    cis_scope_leave(&scope);
    cis_driver_log("exporting a handle", result);

    /* Checked afterwards, since the handle came by address: a chunk that was
     * replaced meanwhile must not go out under the old one's name. */
    reason = cis_memory_check(memory);
    if ((reason == CIS_USABLE) && (result != CUDA_SUCCESS)) {
        reason = failure;
    }

    if (reason != CIS_USABLE) {
        cis_fd_close(&handle->fd);
    }

    return reason;
}

CUresult cis_memory_copy(cis_ctx_t *ctx, CUdeviceptr to, CUdeviceptr from,
                         size_t size)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    CUresult result   = cis_scope_enter(&scope, ctx);
    CUstream stream;

    if (result == CUDA_SUCCESS) {
        result = CIS_CU(StreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    }
    if (result == CUDA_SUCCESS) {
        result = CIS_CU(MemcpyAsync, to, from, size, stream);
        if (result == CUDA_SUCCESS) {
            result = CIS_CU_TWICE(StreamSynchronize, stream);
        }
        CIS_CU_RELEASE(StreamDestroy, stream);
    }

    cis_scope_leave(&scope);
    cis_lock();
    cis_stats[CIS_STAT_OWN_BYTES] += (result == CUDA_SUCCESS) ? size : 0;
    cis_unlock();
    return cis_driver_log("a copy of our own", result);
}

CUresult cis_memory_move(CUdeviceptr address, void *host, size_t size,
                         bool to_gpu)
{
    CUresult result = CUDA_ERROR_INVALID_CONTEXT;
    cis_pointer_t pointer;
    cis_ctx_t *ctx =
        (query(address, &pointer) != CUDA_SUCCESS)
            ? NULL
            : cis_ctx_pick((pointer.memory_type == CU_MEMORYTYPE_DEVICE)
                               ? pointer.device
                               : CIS_ANY_DEVICE,
                           pointer.owner);

    if (ctx != NULL) {
        result = to_gpu ? cis_memory_copy(ctx, address, (uintptr_t)host, size)
                        : cis_memory_copy(ctx, (uintptr_t)host, address, size);
        cis_ctx_put(ctx);
    }

    return result;
}

CUresult cis_local_map_open(cis_kind_id_t kind, const cis_ticket_t *ticket,
                            const cis_handle_t *handle, cis_ctx_t *ctx,
                            cis_local_map_t *map)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    CUresult result   = cis_scope_enter(&scope, ctx);

    if (result == CUDA_SUCCESS) {
        result = kinds[kind]->open(ticket, handle, ctx->device, map);
    }

    cis_scope_leave(&scope);
    return cis_driver_log("mapping a peer's memory", result);
}

void cis_local_map_close(cis_kind_id_t kind, const cis_local_map_t *map,
                         cis_ctx_t *ctx)
{
    cis_scope_t scope = CIS_SCOPE_INIT;

    scope.outwaits_an_end = true;
    cis_scope_relax(&scope);
    kinds[kind]->close(map, (ctx != NULL) &&
                                (cis_scope_enter(&scope, ctx) == CUDA_SUCCESS));
    cis_scope_leave(&scope);
}
