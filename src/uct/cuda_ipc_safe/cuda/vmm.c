/* SPDX-License-Identifier: BSD-3-Clause
 * Ranges built with cuMemCreate and cuMemMap, shared chunk by chunk.
 *
 * No descriptor is kept: each would pin its chunk, and a range can have more
 * chunks than a process may have descriptors.
 */

#include "vmm.h"

#include "base/ranges.h"
#include "scope.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(CUmemFabricHandle) == CIS_OPAQUE_SIZE, "fits a ticket");

struct cis_mirror {
    cis_range_t range;
    atomic_uint refs;
};

static cis_ranges_t mirrors; /* Under the lock. */

static CUresult vmm_share(const cis_memory_t *memory,
                          CUmemAllocationHandleType type, void *out)
{
    CUmemGenericAllocationHandle allocation;
    CUresult result =
        CIS_CU(MemRetainAllocationHandle, &allocation, (void *)memory->base);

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
        (vmm_share(memory, CU_MEM_HANDLE_TYPE_FABRIC, ticket->handle) !=
         CUDA_SUCCESS)) {
        memset(ticket->handle, 0, sizeof(ticket->handle));
        memory->handle_types &= ~CIS_HANDLE_FABRIC;
    }

    memory->is_mirrored = cis_mirror_exists_at(memory->base);
    return (memory->handle_types != 0) ? CIS_USABLE : CIS_REASON_EXPORT_FAILED;
}

CUresult cis_mirror_create(size_t size, cis_mirror_t **mirror_p)
{
    cis_mirror_t *mirror = malloc(sizeof(*mirror));
    CUdeviceptr base;
    CUresult result;

    result = (mirror == NULL) ? CUDA_ERROR_OUT_OF_MEMORY
                              : CIS_CU(MemAddressReserve, &base, size, 0, 0, 0);
    if (result != CUDA_SUCCESS) {
        free(mirror);
        return result;
    }

    atomic_init(&mirror->refs, 1);
    cis_lock();
    cis_ranges_add(&mirrors, &mirror->range, base, base + size);
    cis_unlock();
    *mirror_p = mirror;
    return CUDA_SUCCESS;
}

void cis_mirror_put(cis_mirror_t *mirror)
{
    if (--mirror->refs == 0) {
        cis_lock();
        cis_ranges_remove(&mirrors, &mirror->range);
        cis_unlock();
        CIS_CU_RELEASE(MemAddressFree, mirror->range.start,
                       mirror->range.end - mirror->range.start);
        free(mirror);
    }
}

cis_local_map_t cis_mirror_place(cis_mirror_t *mirror, size_t offset,
                                 size_t size)
{
    return (cis_local_map_t){mirror->range.start + offset, size, mirror};
}

bool cis_mirror_exists_at(CUdeviceptr address)
{
    bool exists;

    cis_lock();
    exists = cis_ranges_next(&mirrors, address, address + 1, NULL) != NULL;
    cis_unlock();
    return exists;
}

/* Takes the caller's reference to the allocation; the mapping keeps it alive.
 */
static CUresult map_allocation(CUmemGenericAllocationHandle allocation,
                               const cis_local_map_t *map)
{
    cis_mirror_t *mirror = map->private_data;
    CUresult result = CIS_CU(MemMap, map->base, map->size, 0, allocation, 0);

    mirror->refs += result == CUDA_SUCCESS;
    CIS_CU_RELEASE(MemRelease, allocation);
    return result;
}

CUresult cis_mirror_alias(CUdeviceptr source, const cis_local_map_t *map)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    CUmemGenericAllocationHandle allocation;
    CUresult result;

    cis_scope_relax(&scope);
    result = CIS_CU(MemRetainAllocationHandle, &allocation, (void *)source);
    if (result == CUDA_SUCCESS) {
        result = map_allocation(allocation, map);
    }

    cis_scope_leave(&scope);
    return result;
}

CUresult cis_mirror_allocate(int device, size_t size, cis_local_map_t *map,
                             uint8_t *fabric)
{
    const CUmemAllocationProp properties = {
        .type                 = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = CU_MEM_HANDLE_TYPE_FABRIC,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
    cis_scope_t scope = CIS_SCOPE_INIT;
    CUmemGenericAllocationHandle allocation;
    cis_mirror_t *mirror;
    CUresult result = cis_mirror_create(size, &mirror);

    if (result != CUDA_SUCCESS) {
        return result;
    }

    *map = cis_mirror_place(mirror, 0, size);
    cis_scope_relax(&scope);
    result = CIS_CU(MemCreate, &allocation, size, &properties, 0);
    if (result == CUDA_SUCCESS) {
        result = CIS_CU(MemExportToShareableHandle, fabric, allocation,
                        CU_MEM_HANDLE_TYPE_FABRIC, 0);
        if (result == CUDA_SUCCESS) {
            result = map_allocation(allocation, map);
        } else {
            CIS_CU_RELEASE(MemRelease, allocation);
        }
    }

    cis_scope_leave(&scope);
    cis_mirror_put(mirror);
    return cis_driver_log("allocating fabric memory", result);
}

CUresult cis_mirror_give_access(CUdeviceptr base, size_t size, int device)
{
    CUmemAccessDesc access = {
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
        .flags    = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    cis_scope_t scope = CIS_SCOPE_INIT;
    CUresult result;

    cis_scope_relax(&scope);
    result = CIS_CU(MemSetAccess, base, size, &access, 1);
    cis_scope_leave(&scope);
    return cis_driver_log("cuMemSetAccess", result);
}

static CUresult vmm_open(const cis_ticket_t *ticket, const cis_handle_t *handle,
                         int device, cis_local_map_t *map)
{
    CUmemGenericAllocationHandle allocation;
    CUresult result = CIS_CU(MemImportFromShareableHandle, &allocation,
                             cis_handle_for_driver(handle),
                             cis_handle_driver_type(handle->type));

    return (result == CUDA_SUCCESS) ? map_allocation(allocation, map) : result;
}

static void vmm_close(const cis_local_map_t *map, bool in_context)
{
    CIS_CU_RELEASE(MemUnmap, map->base, map->size);
    cis_mirror_put(map->private_data);
}

const cis_kind_t cis_kind_vmm = {.describe = vmm_describe,
                                 .share    = vmm_share,
                                 .open     = vmm_open,
                                 .close    = vmm_close};
