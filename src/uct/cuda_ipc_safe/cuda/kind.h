/* SPDX-License-Identifier: BSD-3-Clause
 * What each kind of GPU memory provides. Threading is as in memory.h.
 */

#ifndef CIS_KIND_H
#define CIS_KIND_H

#include "base/ticket.h"
#include "context.h"

#include <string.h>

typedef struct {
    CUdeviceptr base;
    size_t size;
} cis_extent_t;

static inline bool cis_range_holds(uint64_t base, uint64_t size,
                                   uint64_t address, size_t length)
{
    return ((address - base) < size) && (length <= (size - (address - base)));
}

/* One allocation or VMM chunk of this process. Constant once found, apart from
 * the pool's link. */
typedef struct {
    cis_kind_id_t kind;
    unsigned handle_types;
    int device;
    uint32_t gpu;
    CUdeviceptr base;
    size_t size;
    unsigned long long buffer_id;
    unsigned long long ctx_id; /* Of plain memory, which ends with it. */
    bool has_unknown_ctx;      /* That id is another's, for want of a record. */
    cis_extent_t reservation;  /* In VMM. */
    bool is_mirrored;          /* It is a peer's chunk, which we have mapped. */

    struct {
        CUmemoryPool handle;
        struct cis_shared_pool *record;
        ucs_list_link_t link;
    } pool;
} cis_memory_t;

/* The driver's handle to a peer's chunk or pool. */
typedef struct {
    cis_handle_type_t type;
    int fd;
    uint8_t fabric[CIS_OPAQUE_SIZE];
} cis_handle_t;

#define CIS_NO_HANDLE ((cis_handle_t){.type = CIS_HANDLE_NONE, .fd = -1})

static inline cis_handle_t cis_fabric_handle(const uint8_t *fabric)
{
    cis_handle_t handle = {.type = CIS_HANDLE_FABRIC, .fd = -1};

    memcpy(handle.fabric, fabric, sizeof(handle.fabric));
    return handle;
}

/* A peer's memory, as it is mapped here. */
typedef struct {
    CUdeviceptr base;
    size_t size;
    void *private_data; /* In VMM, its mirror. */
} cis_local_map_t;

typedef struct {
    /* Fills a zeroed ticket, and may withdraw handle types. In a context, but
     * for VMM. */
    cis_reason_t (*describe)(cis_memory_t *memory, cis_ticket_t *ticket);

    /* Undoes describe. With the lock held. Optional. */
    void (*forget)(cis_memory_t *memory);

    /* Writes a descriptor or a fabric handle to out. Needs no context. NULL if
     * the ticket is all that an importer needs. */
    CUresult (*share)(const cis_memory_t *memory,
                      CUmemAllocationHandleType type, void *out);

    /* In a context on the device. A chunk's map comes from cis_mirror_place. */
    CUresult (*open)(const cis_ticket_t *ticket, const cis_handle_t *handle,
                     int device, cis_local_map_t *map);

    /* In the map's context, or with in_context false if it has none. */
    void (*close)(const cis_local_map_t *map, bool in_context);
} cis_kind_t;

extern const cis_kind_t cis_kind_legacy, cis_kind_vmm, cis_kind_pool;

/* Whether a peer's pool is open here. Its allocations then need no handle; an
 * open that lacks one gets CUDA_ERROR_NOT_READY. */
bool cis_pool_is_imported(uint64_t id);

static inline CUmemAllocationHandleType
cis_handle_driver_type(cis_handle_type_t type)
{
    return (type == CIS_HANDLE_FD) ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                   : CU_MEM_HANDLE_TYPE_FABRIC;
}

/* The driver takes a descriptor by value and a fabric handle by address. */
static inline void *cis_handle_for_driver(const cis_handle_t *handle)
{
    return (handle->type == CIS_HANDLE_FD) ? (void *)(intptr_t)handle->fd
                                           : (void *)handle->fabric;
}

#endif
