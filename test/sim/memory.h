/* SPDX-License-Identifier: BSD-3-Clause
 * A process's view of memory: address ranges, and what lies behind them.
 *
 * Device addresses come from a range that the host cannot touch. The simulator
 * reaches their bytes through a second mapping that no caller sees. */

#ifndef CUDASIM_MEMORY_H
#define CUDASIM_MEMORY_H

#include "world.h"

#define SIM_SHAREABLE_TYPES                                                    \
    (CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | CU_MEM_HANDLE_TYPE_FABRIC)

typedef struct sim_block sim_block_t;
typedef struct sim_region sim_region_t;

typedef struct {
    CUdeviceptr base;
    size_t size;
} sim_range_t;

/* Masks of devices. */
typedef struct {
    uint32_t read, write;
} sim_access_t;

typedef struct {
    uintptr_t handle;
    size_t refs; /* The handle, and each region */
    int device;
    unsigned handle_types;
    bool is_default, imported;
    bool exported;
    bool destroyed; /* It lasts while it has allocations */
    sim_access_t access;
    sim_object_t *object; /* NULL unless it is shareable */
    void *imports;        /* Imported pointers, in a tree by export */
} sim_pool_t;

typedef enum {
    SIM_REGION_PLAIN,
    SIM_REGION_IPC,
    SIM_REGION_VMM,
    SIM_REGION_POOL,
    SIM_REGION_MANAGED,
    SIM_REGION_PINNED,
    SIM_REGION_REGISTERED
} sim_region_kind_t;

/* One allocation or mapping. A kind with more state embeds it first. */
struct sim_region {
    sim_range_t range;
    sim_region_kind_t kind;
    char *data;   /* Where its bytes really are */
    size_t slack; /* Bytes of the same block after its end */
    int device;
    bool on_host; /* A chunk with a host location */
    unsigned handle_types;
    uint64_t buffer_id;
    uint64_t block_id;
    bool imported;
    bool sync_memops;
    bool freeing;               /* cuMemFreeAsync() has been called */
    sim_context_t *ctx;         /* It dies with this; NULL for VMM and pools */
    const sim_access_t *access; /* NULL: every device may use it */
    sim_pool_t *pool;
    sim_block_t *block;   /* Own plain and pool memory */
    sim_object_t *export; /* Plain and pool memory, exported or imported */
    sim_object_t *mapped; /* The block behind an imported one */
    void (*destroy)(sim_region_t *region); /* The kind's own part of its end */
    LIST_ENTRY(sim_region) link;
};

/* ---- address.c ---- */

void sim_address_init(void);
bool sim_address_is_device(CUdeviceptr address);

/* The lowest free range of whole granules, or 0. Imports have their own half,
 * so that a mapping never has its exporter's address by accident. */
CUdeviceptr sim_address_take(size_t size, size_t alignment, bool import);
void sim_address_return(CUdeviceptr base, size_t size);

/* First fit in a bitmap; returns the index, or -1. */
long sim_bits_take(uint64_t *bits, size_t total, size_t count,
                   size_t alignment);
void sim_bits_return(uint64_t *bits, size_t first, size_t count);

/* For tsearch(): ranges that overlap are equal. */
int sim_range_compare(const void *a, const void *b);
void *sim_tree_find(void *const *tree, const void *key,
                    int (*compare)(const void *, const void *));
void sim_tree_add(void **tree, const void *item,
                  int (*compare)(const void *, const void *));

/* ---- region.c ---- */

/* Takes over a heap object that starts with a region. */
void sim_region_add(sim_region_t *region);

/* Any region that overlaps the range. */
sim_region_t *sim_region_overlapping(CUdeviceptr base, size_t size);

/* The region at an address, unless it is being freed. */
sim_region_t *sim_region_find(CUdeviceptr address);

/* Ends and frees a region. A copy that still needs it will fault, and is
 * a misuse by `who` unless that is NULL. */
void sim_region_remove(sim_region_t *region, const char *who);

/* Whether this is a mapping of memory that its exporter no longer has. */
bool sim_region_is_stale(const sim_region_t *region);

void sim_regions_destroy(const sim_context_t *ctx);

/* ---- alloc.c ---- */

/* Cuts a region from a block of its pool or context, and adds it. On failure
 * the caller still owns the region. */
CUresult sim_block_alloc(sim_region_t *region, size_t size);
void sim_block_free(sim_region_t *region);

/* The bytes that other processes import a plain or pool allocation by. */
CUresult sim_block_export(sim_region_t *region, void *bytes, size_t size);

/* Maps an export as a region, which takes over the reference and is added.
 * sim_block_unmap() undoes it. */
CUresult sim_block_map(sim_region_t *region, sim_object_t *export);
void sim_block_unmap(sim_region_t *region);

/* ---- share.c: what VMM and pools have in common ---- */

CUresult sim_share_check_create(const CUmemLocation *location,
                                unsigned handle_types, int *device_p);
CUresult sim_share_export(sim_object_t *object, unsigned type, void *out);
CUresult sim_share_import(void *in, unsigned type, sim_object_kind_t kind,
                          sim_object_t **object_p);

/* `object` is the memory, or NULL for an unshared pool on `owner`. */
CUresult sim_access_set(sim_access_t *access, const CUmemAccessDesc *descs,
                        size_t count, const sim_object_t *object, int owner);
CUresult sim_access_get(const sim_access_t *access,
                        const CUmemLocation *location,
                        CUmemAccess_flags *flags);

/* ---- vmm.c ---- */

const sim_range_t *sim_reservation_find(CUdeviceptr address);

#endif
