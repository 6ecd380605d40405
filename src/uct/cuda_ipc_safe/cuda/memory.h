/* SPDX-License-Identifier: BSD-3-Clause
 * The kinds of GPU memory, behind one interface.
 *
 * Any thread may call these, and without the lock unless a comment says
 * otherwise. A failure leaves nothing behind.
 */
#ifndef CIS_MEMORY_H
#define CIS_MEMORY_H

#include "base/id.h"
#include "scope.h"
#include "base/ticket.h"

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
    CUdeviceptr base;
    size_t size;
    cis_chunk_t *chunks;
    unsigned chunk_count;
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
} cis_view_t;

/* What an importer knows about the memory that it is opening. */
typedef struct cis_source {
    const cis_ticket_t *ticket;
    uint64_t serial; /* Unique among the exporter's exports. */
    size_t size;
    cis_handle_type_t handle_type;
    /* Yields the next handle, and for CIS_HANDLE_FD a descriptor that stays
     * the source's. If it fails, it has noted why. */
    bool (*next)(struct cis_source *source, const cis_handle_t **handle,
                 int *fd);
} cis_source_t;

typedef struct {
    /* Fills a zeroed ticket, and may withdraw handle types. In a context. */
    cis_reason_t (*describe)(cis_memory_t *memory, cis_ticket_t *ticket);
    /* Undoes describe. With the lock held. Optional. */
    void (*forget)(cis_memory_t *memory);
    /* Writes one chunk's descriptor or fabric handle to out. Needs no context.
     * NULL if the ticket is all that an importer needs. */
    CUresult (*share)(const cis_memory_t *memory, const cis_chunk_t *chunk,
                      CUmemAllocationHandleType type, void *out);
    /* In the context that will use the view. */
    CUresult (*open)(cis_source_t *source, int device, cis_view_t *view);
    /* In the view's context, or with in_context false if that has ended. */
    void (*close)(const cis_view_t *view, bool in_context);
} cis_kind_t;

extern const cis_kind_t cis_kind_legacy, cis_kind_vmm, cis_kind_pool;

/* Finds the chunks that hold a range, and describes them in ticket. On success
 * the caller owns memory, must not move it, and ends it with
 * cis_memory_forget. */
cis_reason_t cis_memory_find(CUdeviceptr address, size_t length,
                             cis_memory_t *memory, cis_ticket_t *ticket);

/* With the lock held. */
void cis_memory_forget(cis_memory_t *memory);

/* Whether cis_memory_find would give these chunks for the range, provided that
 * they are still there. */
static inline bool cis_memory_fits(const cis_memory_t *memory,
                                   CUdeviceptr address, size_t length)
{
    CUdeviceptr end = address + length;

    return ((address - memory->base) < memory->chunks[0].size) &&
           (length <= (memory->base + memory->size - address)) &&
           ((memory->chunk_count == 1) ||
            (end > memory->chunks[memory->chunk_count - 1].base));
}

/* CIS_USABLE if chunks first to end - 1 are as they were, CIS_REASON_STALE_KEY
 * if one is gone, and CIS_REASON_EXPORT_FAILED if the driver will not say. */
cis_reason_t cis_memory_check(const cis_memory_t *memory, unsigned first,
                              unsigned end);

/* Whether the two name different allocations for some address. Asks the driver
 * nothing, so the lock may be held. */
bool cis_memory_conflicts(const cis_memory_t *a, const cis_memory_t *b);

/* Makes a handle to one chunk. The caller owns *fd, which is close-on-exec, or
 * -1 for a fabric handle. */
cis_reason_t cis_memory_share(const cis_memory_t *memory, unsigned index,
                              cis_handle_type_t type, cis_handle_t *handle,
                              int *fd);

/* Whether importers of this kind need more than the ticket. */
bool cis_kind_needs_handles(cis_kind_id_t kind);

/* For the kinds: takes the next handle, in the form that imports want. */
CUresult cis_source_take(cis_source_t *source, void **os_handle,
                         CUmemAllocationHandleType *type, size_t *size);

CUresult cis_view_open(cis_kind_id_t kind, cis_source_t *source, cis_ctx_t *ctx,
                       cis_view_t *view);

/* No copy may still use the view. ctx may have ended. */
void cis_view_close(cis_kind_id_t kind, const cis_view_t *view, cis_ctx_t *ctx);

#endif
