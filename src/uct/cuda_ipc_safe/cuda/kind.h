/* SPDX-License-Identifier: BSD-3-Clause
 * What each kind of GPU memory provides. Threading is as in memory.h.
 */
#ifndef CIS_KIND_H
#define CIS_KIND_H

#include "base/ticket.h"
#include "context.h"

typedef struct {
    CUdeviceptr base;
    size_t size;
} cis_extent_t;

/* One physical allocation. Only a VMM range has more than one. */
typedef struct {
    CUdeviceptr base;
    size_t size;
    unsigned long long buffer_id;
} cis_chunk_t;

/* Whole chunks of this process's memory, without holes. Constant once found,
 * apart from the pool's link. */
typedef struct {
    cis_kind_id_t kind;
    unsigned handle_types;
    int device;
    CUdeviceptr base;
    size_t size;
    cis_chunk_t *chunks;
    unsigned chunk_count;
    cis_extent_t reservation; /* Of the first chunk, in VMM. */
    struct {
        CUmemoryPool handle;
        struct cis_shared_pool *record;
        ucs_list_link_t link;
    } pool;
} cis_memory_t;

/* A peer's memory, as it is mapped here. */
typedef struct {
    CUdeviceptr base;
    size_t size;
    void *private_data;
} cis_local_map_t;

/* What an importer knows about the memory that it is opening. */
typedef struct cis_handle_iter {
    const cis_ticket_t *ticket;
    CUdeviceptr base; /* In its owner's addresses. */
    size_t size;
    cis_handle_type_t handle_type;
    /* Yields the next handle, and for CIS_HANDLE_FD a descriptor that stays
     * the iterator's. If it fails, it has noted why. */
    bool (*next)(struct cis_handle_iter *iter, const cis_handle_t **handle,
                 int *fd);
} cis_handle_iter_t;

typedef struct {
    /* Fills a zeroed ticket, and may withdraw handle types. In a context, but
     * for VMM. */
    cis_reason_t (*describe)(cis_memory_t *memory, cis_ticket_t *ticket);
    /* Undoes describe. With the lock held. Optional. */
    void (*forget)(cis_memory_t *memory);
    /* Writes one chunk's descriptor or fabric handle to out. Needs no context.
     * NULL if the ticket is all that an importer needs. */
    CUresult (*share)(const cis_memory_t *memory, const cis_chunk_t *chunk,
                      CUmemAllocationHandleType type, void *out);
    /* In the context that will use the map. */
    CUresult (*open)(cis_handle_iter_t *iter, int device, cis_local_map_t *map);
    /* In the map's context, or with in_context false if that has ended. */
    void (*close)(const cis_local_map_t *map, bool in_context);
} cis_kind_t;

extern const cis_kind_t cis_kind_legacy, cis_kind_vmm, cis_kind_pool;

/* Whether we reserved the address, for a peer's chunks. */
bool cis_vmm_is_mirrored(CUdeviceptr address);

static inline CUmemAllocationHandleType
cis_handle_driver_type(cis_handle_type_t type)
{
    return (type == CIS_HANDLE_FD) ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                   : CU_MEM_HANDLE_TYPE_FABRIC;
}

/* Takes the next handle, in the form that imports want. */
static inline CUresult cis_handle_iter_take(cis_handle_iter_t *iter,
                                            void **os_handle,
                                            CUmemAllocationHandleType *type,
                                            size_t *size)
{
    const cis_handle_t *handle;
    int fd;

    if (!iter->next(iter, &handle, &fd)) {
        return CUDA_ERROR_NOT_FOUND;
    }

    /* The driver takes a descriptor by value and a fabric handle by address. */
    *os_handle = (iter->handle_type == CIS_HANDLE_FD) ? (void *)(intptr_t)fd
                                                      : (void *)handle->fabric;
    *type      = cis_handle_driver_type(iter->handle_type);
    *size      = handle->size;
    return CUDA_SUCCESS;
}

#endif
