/* SPDX-License-Identifier: BSD-3-Clause
 * Ranges built with cuMemCreate and cuMemMap, shared chunk by chunk.
 *
 * No descriptor is kept: each would pin its chunk, and a range can have more
 * chunks than a process may have descriptors.
 */
#include "kind.h"

#include <string.h>

_Static_assert(sizeof(CUmemFabricHandle) == CIS_OPAQUE_SIZE, "fits a ticket");

static CUresult vmm_share(const cis_memory_t *memory, const cis_chunk_t *chunk,
                          CUmemAllocationHandleType type, void *out)
{
    CUmemGenericAllocationHandle allocation;
    CUresult result =
        CIS_CU(MemRetainAllocationHandle, &allocation, (void *)chunk->base);

    if (result == CUDA_SUCCESS) {
        result = CIS_CU(MemExportToShareableHandle, out, allocation, type, 0);
        CIS_CU_RELEASE(MemRelease, allocation);
    }

    return result;
}

static cis_reason_t vmm_describe(cis_memory_t *memory, cis_ticket_t *ticket)
{
    if (memory->handle_types == 0) {
        return CIS_REASON_VMM_NOT_EXPORTABLE;
    }

    /* Other nodes cannot ask for handles, and a key has room for one. */
    if ((memory->handle_types & CIS_HANDLE_FABRIC) &&
        (memory->chunk_count == 1) &&
        (vmm_share(memory, memory->chunks, CU_MEM_HANDLE_TYPE_FABRIC,
                   ticket->handle) != CUDA_SUCCESS)) {
        memset(ticket->handle, 0, sizeof(ticket->handle));
        memory->handle_types &= ~CIS_HANDLE_FABRIC;
    }

    return (memory->handle_types != 0) ? CIS_USABLE : CIS_REASON_EXPORT_FAILED;
}

static CUresult map_next_chunk(cis_handle_iter_t *iter,
                               const cis_local_map_t *map, size_t *mapped)
{
    CUmemGenericAllocationHandle allocation;
    CUmemAllocationHandleType type;
    void *os_handle;
    size_t size;
    CUresult result = cis_handle_iter_take(iter, &os_handle, &type, &size);

    if (result != CUDA_SUCCESS) {
        return result;
    }

    if ((size == 0) || (size > (map->size - *mapped))) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    result = CIS_CU(MemImportFromShareableHandle, &allocation, os_handle, type);
    if (result != CUDA_SUCCESS) {
        return result;
    }

    result = CIS_CU(MemMap, map->base + *mapped, size, 0, allocation, 0);
    if (result == CUDA_SUCCESS) {
        *mapped += size;
    }

    CIS_CU_RELEASE(MemRelease, allocation); /* The mapping keeps it alive. */
    return result;
}

static void unmap(const cis_local_map_t *map, size_t mapped)
{
    if (mapped > 0) {
        CIS_CU_RELEASE(MemUnmap, map->base, mapped);
    }

    CIS_CU_RELEASE(MemAddressFree, map->base, map->size);
}

static CUresult vmm_open(cis_handle_iter_t *iter, int device,
                         cis_local_map_t *map)
{
    CUmemAccessDesc access = {
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
        .flags    = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    size_t mapped   = 0;
    CUresult result = CIS_CU(MemAddressReserve, &map->base, map->size, 0, 0, 0);

    if (result != CUDA_SUCCESS) {
        return result;
    }

    while ((result == CUDA_SUCCESS) && (mapped < map->size)) {
        result = map_next_chunk(iter, map, &mapped);
    }

    if (result == CUDA_SUCCESS) {
        result = CIS_CU(MemSetAccess, map->base, map->size, &access, 1);
    }

    if (result != CUDA_SUCCESS) {
        unmap(map, mapped);
    }

    return result;
}

/* These mappings outlive the context that made them. */
static void vmm_close(const cis_local_map_t *map, bool in_context)
{
    unmap(map, map->size);
}

const cis_kind_t cis_kind_vmm = {.describe = vmm_describe,
                                 .share    = vmm_share,
                                 .open     = vmm_open,
                                 .close    = vmm_close};
