/* SPDX-License-Identifier: BSD-3-Clause
 * Ranges built with cuMemCreate and cuMemMap, shared chunk by chunk.
 *
 * No descriptor is kept: each would pin its chunk, and a range can have more
 * chunks than a process may have descriptors.
 */
#include "base/ranges.h"
#include "base/table.h"
#include "kind.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(CUmemFabricHandle) == CIS_OPAQUE_SIZE, "fits a ticket");

/* Our reservation for a peer's segment on one device. Each chunk lies at the
 * offset that it has there, so a copy can run across them. A run of chunks that
 * crosses reservations has one to itself, which is not shared. */
typedef struct cis_mirror {
    struct cis_mirror *same_segment;
    cis_segment_info_t segment;
    int device;
    cis_range_t range;
    unsigned chunks;
    bool is_shared;
} cis_mirror_t;

/* Held across calls that reserve addresses, which do not wait for the GPU. */
static pthread_mutex_t mirrors_lock = PTHREAD_MUTEX_INITIALIZER;
static cis_table_t mirrors; /* Chains, by the first word of the segment's id. */
static cis_ranges_t reserved;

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

static CUresult mirror_create(const cis_segment_info_t *segment, int device,
                              bool is_shared, cis_mirror_t **mirror_p)
{
    cis_mirror_t *mirror = malloc(sizeof(*mirror));
    CUdeviceptr base;
    CUresult result;

    if (mirror == NULL) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }

    *mirror = (cis_mirror_t){.same_segment =
                                 cis_table_get(&mirrors, segment->id.word[0]),
                             .segment   = *segment,
                             .device    = device,
                             .is_shared = is_shared};
    result  = CIS_CU(MemAddressReserve, &base, segment->size, 0, 0, 0);
    if ((result == CUDA_SUCCESS) && is_shared &&
        !cis_table_set(&mirrors, segment->id.word[0], mirror)) {
        CIS_CU_RELEASE(MemAddressFree, base, segment->size);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }

    if (result != CUDA_SUCCESS) {
        free(mirror);
        return result;
    }

    cis_ranges_add(&reserved, &mirror->range, base, base + segment->size);
    *mirror_p = mirror;
    return CUDA_SUCCESS;
}

/* Gives the map its addresses: in the segment's mirror, or else its own. */
static CUresult reserve(const cis_handle_iter_t *iter, int device,
                        cis_local_map_t *map)
{
    const cis_segment_info_t run = {.base = iter->base, .size = map->size};
    const bool is_shared         = iter->ticket->segment.size != 0;
    const cis_segment_info_t *segment =
        is_shared ? &iter->ticket->segment : &run;
    CUresult result = CUDA_SUCCESS;
    cis_mirror_t *mirror;

    pthread_mutex_lock(&mirrors_lock);
    mirror = is_shared ? cis_table_get(&mirrors, segment->id.word[0]) : NULL;
    while ((mirror != NULL) &&
           ((mirror->device != device) ||
            (memcmp(&mirror->segment, segment, sizeof(*segment)) != 0))) {
        mirror = mirror->same_segment;
    }

    if (mirror == NULL) {
        result = mirror_create(segment, device, is_shared, &mirror);
    }

    if (result == CUDA_SUCCESS) {
        ++mirror->chunks;
        map->base         = mirror->range.start + (iter->base - segment->base);
        map->private_data = mirror;
    }
    pthread_mutex_unlock(&mirrors_lock);
    return result;
}

static void unmap(const cis_local_map_t *map, size_t mapped)
{
    cis_mirror_t *mirror = map->private_data;

    if (mapped > 0) {
        CIS_CU_RELEASE(MemUnmap, map->base, mapped);
    }

    pthread_mutex_lock(&mirrors_lock);
    if (--mirror->chunks == 0) {
        CIS_CU_RELEASE(MemAddressFree, mirror->range.start,
                       mirror->segment.size);
        cis_ranges_remove(&reserved, &mirror->range);
        if (mirror->is_shared) {
            cis_table_unchain(&mirrors, mirror->segment.id.word[0], mirror);
        }
        free(mirror);
        if (kh_size(&mirrors) == 0) {
            cis_table_clear(&mirrors);
        }
    }
    pthread_mutex_unlock(&mirrors_lock);
}

bool cis_vmm_is_mirrored(CUdeviceptr address)
{
    bool is_ours;

    pthread_mutex_lock(&mirrors_lock);
    is_ours = cis_ranges_next(&reserved, address, address + 1, NULL) != NULL;
    pthread_mutex_unlock(&mirrors_lock);
    return is_ours;
}

static CUresult vmm_open(cis_handle_iter_t *iter, int device,
                         cis_local_map_t *map)
{
    CUmemAccessDesc access = {
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
        .flags    = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    size_t mapped   = 0;
    CUresult result = reserve(iter, device, map);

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
