/* SPDX-License-Identifier: BSD-3-Clause
 * Legacy IPC: handles to plain allocations. */

#include "memory.h"

#include <search.h>

/* What one device of this process has open from one device of an exporter. */
typedef struct link {
    uint64_t exporter;
    int device, peer;
    sim_context_t *ctx; /* The only one that may open more */
    void *mappings;     /* A tree of origins */
    LIST_ENTRY(link) link;
} link_t;

typedef struct {
    sim_region_t region;
    sim_range_t origin; /* Its addresses in the exporter */
    link_t *link;
    uint64_t opens;
} mapping_t;

static LIST_HEAD(, link) links;

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    SIM_CALL(cuIpcGetMemHandle);
    sim_region_t *region = sim_region_find(dptr);

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if ((region == NULL) || (region->kind != SIM_REGION_PLAIN)) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    return sim_block_export(region, pHandle, sizeof(*pHandle));
}

static CUresult get_link(sim_context_t *ctx, const sim_object_t *export,
                         link_t **link_p)
{
    link_t *link;

    for (link = LIST_FIRST(&links); link; link = LIST_NEXT(link, link)) {
        if ((link->exporter == export->owner.id) &&
            (link->device == ctx->device) && (link->peer == export->device)) {
            *link_p = link;
            return (link->ctx == ctx) ? CUDA_SUCCESS
                                      : CUDA_ERROR_INVALID_CONTEXT;
        }
    }

    if (!sim_world_peer_get(ctx->device, export->device)) {
        return CUDA_ERROR_TOO_MANY_PEERS;
    }

    link  = sim_calloc(1, sizeof(*link));
    *link = (link_t){.exporter = export->owner.id,
                     .device   = ctx->device,
                     .peer     = export->device,
                     .ctx      = ctx};
    LIST_INSERT_HEAD(&links, link, link);
    *link_p = link;
    return CUDA_SUCCESS;
}

static void drop_link_if_empty(link_t *link)
{
    if (link->mappings == NULL) {
        sim_world_peer_put(link->device, link->peer);
        LIST_REMOVE(link, link);
        free(link);
    }
}

static void destroy_mapping(sim_region_t *region)
{
    mapping_t *mapping = (mapping_t *)region;

    tdelete(&mapping->origin, &mapping->link->mappings, sim_range_compare);
    drop_link_if_empty(mapping->link);
    sim_block_unmap(region);
}

static CUresult check_reachable(const sim_context_t *ctx,
                                const sim_object_t *export)
{
    if ((export->pool_id != 0) || (export->node != sim.settings.node)) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    /* The driver takes any process with our PID number for this one. */
    if (sim_object_has_our_pid(export)) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }

    return sim_device_reaches(ctx->device, export->device)
               ? CUDA_SUCCESS
               : CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
}

static bool has_handle_of(const mapping_t *mapping, const sim_object_t *export)
{
    return (mapping->region.export == export) ||
           (export->by_address && (mapping->origin.base == export->address));
}

/* Consumes the reference to the export. */
static CUresult open_export(link_t *link, sim_object_t *export,
                            CUdeviceptr *address_p)
{
    sim_range_t origin = {export->address, export->size};
    char *found = sim_tree_find(&link->mappings, &origin, sim_range_compare);
    mapping_t *mapping;
    CUresult status;

    if (found != NULL) {
        mapping = (mapping_t *)(found - offsetof(mapping_t, origin));
        status  = has_handle_of(mapping, export) ? CUDA_SUCCESS
                                                 : CUDA_ERROR_ALREADY_MAPPED;
        sim_object_put(export);
        if (status != CUDA_SUCCESS) {
            return status;
        }
    } else {
        mapping                 = sim_calloc(1, sizeof(*mapping));
        mapping->origin         = origin;
        mapping->link           = link;
        mapping->region.kind    = SIM_REGION_IPC;
        mapping->region.ctx     = link->ctx;
        mapping->region.device  = link->device;
        mapping->region.destroy = destroy_mapping;
        status                  = sim_block_map(&mapping->region, export);
        if (status != CUDA_SUCCESS) {
            free(mapping);
            sim_object_put(export);
            drop_link_if_empty(link);
            return status;
        }

        sim_tree_add(&link->mappings, &mapping->origin, sim_range_compare);
    }

    mapping->opens++;
    *address_p = mapping->region.range.base;
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle,
                            unsigned Flags)
{
    SIM_CALL(cuIpcOpenMemHandle);
    sim_object_t *export;
    CUresult status;
    link_t *link;

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if (Flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    export = sim_object_decode(&handle, sizeof(handle), SIM_OBJECT_EXPORT);
    if (export == NULL) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    status = check_reachable(call.ctx, export);
    if (status == CUDA_SUCCESS) {
        status = get_link(sim_context_owner(call.ctx), export, &link);
    }

    if (status != CUDA_SUCCESS) {
        sim_object_put(export);
        return status;
    }

    return open_export(link, export, pdptr);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    SIM_CALL(cuIpcCloseMemHandle);
    sim_region_t *region = sim_region_find(dptr);

    if (call.status != CUDA_SUCCESS) {
        return call.status;
    }

    if ((region == NULL) || (region->kind != SIM_REGION_IPC) ||
        (region->range.base != dptr)) {
        sim_misuse("cuIpcCloseMemHandle of %#llx, which is not open", dptr);
        return CUDA_ERROR_INVALID_VALUE;
    }

    if (region->ctx != sim_context_owner(call.ctx)) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }

    if (--((mapping_t *)region)->opens == 0) {
        sim_region_remove(region, "cuIpcCloseMemHandle");
    }

    return CUDA_SUCCESS;
}

/* The name from before CUDA 11, which Open MPI 4 looks up. */
#undef cuIpcOpenMemHandle
SIM_ALIAS(cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2);
