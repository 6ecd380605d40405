/* SPDX-License-Identifier: BSD-3-Clause
 * Telling the kinds of GPU memory apart, and what they have in common.
 */
#include "memory.h"
#include "ctx_list.h"
#include "scope.h"

#include <ucs/sys/math.h>

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/* UCP may round a registration up, past the end of its allocation. */
#define CIS_RANGE_ROUNDING 4096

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

static cis_reason_t add_chunk(cis_memory_t *memory, CUdeviceptr address,
                              const cis_pointer_t *pointer)
{
    unsigned count    = memory->chunk_count;
    cis_chunk_t chunk = {pointer->mapping.base, pointer->mapping.size,
                         pointer->buffer_id};

    /* A small allocation's mapping is the block that it shares with others. */
    if (((memory->kind != CIS_KIND_VMM) &&
         (CIS_CU(MemGetAddressRange, &chunk.base, &chunk.size, address) !=
          CUDA_SUCCESS)) ||
        ((address - chunk.base) >= chunk.size) ||
        ((count > 0) && (chunk.base != address))) {
        return CIS_REASON_EXPORT_FAILED;
    }

    if (ucs_is_pow2_or_zero(count)) {
        cis_chunk_t *grown =
            realloc(memory->chunks, ucs_max(2 * count, 1) * sizeof(*grown));
        if (grown == NULL) {
            return CIS_REASON_EXPORT_FAILED;
        }

        memory->chunks = grown;
    }

    memory->chunks[memory->chunk_count++] = chunk;
    memory->base                          = memory->chunks[0].base;
    memory->size += chunk.size;
    memory->handle_types &= handle_types_of(pointer);
    return CIS_USABLE;
}

/* In a context, but for VMM. pointer describes address. */
static cis_reason_t walk_chunks(cis_memory_t *memory, CUdeviceptr address,
                                size_t length, cis_pointer_t *pointer)
{
    CUdeviceptr end     = address + length;
    cis_reason_t reason = add_chunk(memory, address, pointer);

    while ((reason == CIS_USABLE) && ((memory->base + memory->size) < end)) {
        address = memory->base + memory->size;
        if (memory->kind != CIS_KIND_VMM) {
            return ((end - 1) <= ((address - 1) | (CIS_RANGE_ROUNDING - 1)))
                       ? CIS_USABLE
                       : CIS_REASON_NOT_DEVICE_MEMORY;
        }

        if (query(address, pointer) != CUDA_SUCCESS) {
            return CIS_REASON_EXPORT_FAILED;
        }

        reason = (kind_of(pointer) == CIS_KIND_VMM)
                     ? add_chunk(memory, address, pointer)
                     : CIS_REASON_VMM_HOLE;
    }

    return reason;
}

cis_reason_t cis_memory_find(CUdeviceptr address, size_t length,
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
                             .reservation  = pointer.range,
                             .pool.handle  = pointer.pool};
    if (pointer.is_managed) {
        return CIS_REASON_MANAGED_MEMORY;
    }

    if ((memory->kind == CIS_KIND_NONE) || ((address + length) < address)) {
        return CIS_REASON_NOT_DEVICE_MEMORY;
    }

    /* Our worker finds chunks too, and may enter no user context. */
    if (memory->kind == CIS_KIND_VMM) {
        cis_scope_relax(&scope);
    } else {
        ctx = cis_ctx_pick(pointer.owner ? pointer.device : CIS_ANY_DEVICE,
                           pointer.owner);
        if ((ctx == NULL) || (cis_scope_enter(&scope, ctx) != CUDA_SUCCESS)) {
            reason = CIS_REASON_NO_CONTEXT;
        }
    }

    if (reason == CIS_USABLE) {
        reason = walk_chunks(memory, address, length, &pointer);
    }
    if (reason == CIS_USABLE) {
        reason = kinds[memory->kind]->describe(memory, ticket);
    }
    cis_scope_leave(&scope);
    if (ctx != NULL) {
        cis_ctx_put(ctx);
    }

    if (reason != CIS_USABLE) {
        free(memory->chunks);
    }

    return reason;
}

cis_extent_t cis_memory_reservation(CUdeviceptr address)
{
    cis_pointer_t pointer;

    return ((query(address, &pointer) == CUDA_SUCCESS) && !pointer.is_managed &&
            ((pointer.buffer_id == 0) || (kind_of(&pointer) == CIS_KIND_VMM)))
               ? pointer.range
               : (cis_extent_t){0};
}

bool cis_memory_is_in(CUdeviceptr address, cis_extent_t reservation)
{
    cis_extent_t found = cis_memory_reservation(address);

    return (found.base == reservation.base) &&
           (found.size == reservation.size) && !cis_vmm_is_mirrored(address);
}

void cis_memory_forget(cis_memory_t *memory)
{
    if (kinds[memory->kind]->forget != NULL) {
        kinds[memory->kind]->forget(memory);
    }

    free(memory->chunks);
}

cis_reason_t cis_memory_check(const cis_memory_t *memory, unsigned first,
                              unsigned end)
{
    for (unsigned i = first; i < end; ++i) {
        unsigned long long id;
        CUresult result = cis_driver_buffer_id(memory->chunks[i].base, &id);

        if ((result != CUDA_SUCCESS) && (result != CUDA_ERROR_DEINITIALIZED)) {
            return CIS_REASON_EXPORT_FAILED;
        }

        if (id != memory->chunks[i].buffer_id) {
            return CIS_REASON_STALE_KEY;
        }
    }

    return CIS_USABLE;
}

bool cis_memory_conflicts(const cis_memory_t *a, const cis_memory_t *b)
{
    const cis_chunk_t *x = a->chunks, *x_end = x + a->chunk_count;
    const cis_chunk_t *y = b->chunks, *y_end = y + b->chunk_count;

    while ((x < x_end) && (y < y_end)) {
        if ((x->base + x->size) <= y->base) {
            ++x;
        } else if (((y->base + y->size) <= x->base) ||
                   (x->buffer_id == y->buffer_id)) {
            ++y;
        } else {
            return true;
        }
    }

    return false;
}

cis_reason_t cis_memory_share(const cis_memory_t *memory, unsigned index,
                              cis_handle_type_t type, cis_handle_t *handle,
                              int *fd)
{
    const cis_chunk_t *chunk = &memory->chunks[index];
    cis_scope_t scope        = CIS_SCOPE_INIT;
    cis_reason_t reason, failure;
    bool deferred;
    CUresult result;

    *handle = (cis_handle_t){.size = chunk->size};
    *fd     = -1;

    cis_scope_relax(&scope);
    deferred = cis_fork_defer();
    errno    = 0;
    result   = kinds[memory->kind]->share(
        memory, chunk, cis_handle_driver_type(type),
        (type == CIS_HANDLE_FD) ? (void *)fd : (void *)handle->fabric);
    failure = cis_reason_or_shortage(CIS_REASON_EXPORT_FAILED);
    if (result != CUDA_SUCCESS) {
        *fd = -1;
    } else if (cis_fd_own(*fd) >= 0) {
        fcntl(*fd, F_SETFD, FD_CLOEXEC);
    }
    cis_fork_allow(deferred);
    cis_scope_leave(&scope);
    cis_driver_log("exporting a handle", result);

    /* Checked afterwards, since the handle came by address: a chunk that was
     * replaced meanwhile must not go out under the old one's name. */
    reason = cis_memory_check(memory, index, index + 1);
    if ((reason == CIS_USABLE) && (result != CUDA_SUCCESS)) {
        reason = failure;
    }

    if (reason != CIS_USABLE) {
        cis_fd_close(fd);
    }

    return reason;
}

CUresult cis_local_map_open(cis_kind_id_t kind, cis_handle_iter_t *iter,
                            cis_ctx_t *ctx, cis_local_map_t *map)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    CUresult result   = cis_scope_enter(&scope, ctx);

    *map = (cis_local_map_t){.size = iter->size};
    if (result == CUDA_SUCCESS) {
        result = kinds[kind]->open(iter, ctx->device, map);
    }

    cis_scope_leave(&scope);
    return cis_driver_log("mapping a peer's memory", result);
}

void cis_local_map_close(cis_kind_id_t kind, const cis_local_map_t *map,
                         cis_ctx_t *ctx)
{
    cis_scope_t scope = CIS_SCOPE_INIT;

    cis_scope_relax(&scope);
    kinds[kind]->close(map, cis_scope_enter(&scope, ctx) == CUDA_SUCCESS);
    cis_scope_leave(&scope);
}
