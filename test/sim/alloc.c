/* SPDX-License-Identifier: BSD-3-Clause
 * Cuts plain and pool allocations from blocks, and maps those of others. */

#include "memory.h"

#define SLOT_SIZE   512
#define BLOCK_SLOTS (SIM_GRANULE / SLOT_SIZE)

/* Either one allocation, or a granule that small ones of one owner share. */
struct sim_block {
    CUdeviceptr base;
    sim_object_t *object;
    const void *owner; /* A context or a pool */
    size_t free_slots;
    uint64_t *slots;            /* NULL unless it is shared */
    LIST_ENTRY(sim_block) link; /* While it has free slots */
};

static LIST_HEAD(, sim_block) open_blocks;

/* A shareable pool keeps what was freed in it, and uses that first. */
static sim_object_t *take_memory(const sim_region_t *region, size_t size)
{
    sim_object_t *pool = region->pool ? region->pool->object : NULL;
    uint64_t kept      = pool ? pool->size : 0;
    sim_object_t *object;

    sim_world_lock();
    if (kept > 0) {
        sim_object_resize(pool, (kept > size) ? (kept - size) : 0);
    }

    object = sim_object_create(&(sim_object_t){
        .kind   = SIM_OBJECT_BLOCK,
        .device = region->device,
        .size   = size,
        .parent = pool ? sim_object_ref(pool) : (sim_ref_t){0}});
    if ((object == NULL) && (kept > 0)) {
        sim_object_resize(pool, kept);
    }

    sim_world_unlock();
    return object;
}

static const void *owner_of(const sim_region_t *region)
{
    return region->pool ? (const void *)region->pool : region->ctx;
}

static sim_block_t *create_block(const sim_region_t *region, size_t size)
{
    CUdeviceptr base = sim_address_take(size, SIM_GRANULE, false);
    sim_object_t *object;
    sim_block_t *block;

    if (base == 0) {
        return NULL;
    }

    object = take_memory(region, size);
    if (object == NULL) {
        sim_address_return(base, size);
        return NULL;
    }

    block         = sim_calloc(1, sizeof(*block));
    block->base   = base;
    block->object = object;
    block->owner  = owner_of(region);
    return block;
}

static bool take_slots(sim_block_t *block, size_t count, size_t *offset_p)
{
    long first = (block->free_slots < count)
                     ? -1
                     : sim_bits_take(block->slots, BLOCK_SLOTS, count, 1);

    if (first < 0) {
        return false;
    }

    block->free_slots -= count;
    if (block->free_slots == 0) {
        LIST_REMOVE(block, link);
    }

    *offset_p = (size_t)first * SLOT_SIZE;
    return true;
}

static size_t slots_for(size_t size)
{
    return sim_round_up(size, SLOT_SIZE) / SLOT_SIZE;
}

static sim_block_t *share_block(const sim_region_t *region, size_t size,
                                size_t *offset_p)
{
    sim_block_t *block;

    for (block = LIST_FIRST(&open_blocks); block;
         block = LIST_NEXT(block, link)) {
        if ((block->owner == owner_of(region)) &&
            take_slots(block, slots_for(size), offset_p)) {
            return block;
        }
    }

    block = create_block(region, SIM_GRANULE);
    if (block != NULL) {
        block->slots      = sim_calloc(BLOCK_SLOTS / 64, sizeof(uint64_t));
        block->free_slots = BLOCK_SLOTS;
        LIST_INSERT_HEAD(&open_blocks, block, link);
        take_slots(block, slots_for(size), offset_p);
    }

    return block;
}

static void place(sim_region_t *region, CUdeviceptr block_base,
                  const sim_object_t *memory, size_t offset, size_t size)
{
    region->range    = (sim_range_t){block_base + offset, size};
    region->data     = sim_object_data(memory) + offset;
    region->slack    = memory->size - offset - size;
    region->block_id = memory->id;
    sim_region_add(region);
}

CUresult sim_block_alloc(sim_region_t *region, size_t size)
{
    size_t offset = 0;

    if (size == 0) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    if (size <= SIM_GRANULE / 2) {
        region->block = share_block(region, size, &offset);
    } else if (size <= sim.settings.capacity) {
        region->block = create_block(region, sim_round_up(size, SIM_GRANULE));
    }

    if (region->block == NULL) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }

    sim.counters[CUDASIM_BYTES_ALLOCATED] += size;
    place(region, region->block->base, region->block->object, offset, size);
    return CUDA_SUCCESS;
}

void sim_block_free(sim_region_t *region)
{
    sim_block_t *block = region->block;
    size_t count       = slots_for(region->range.size);

    if (region->export != NULL) {
        if (sim_object_revoke(region->export)) {
            sim_hazard(CUDASIM_FREED_WHILE_IMPORTED,
                       "memory was freed before its importers closed it");
        }

        sim_object_put(region->export);
    }

    if (block->slots != NULL) {
        sim_bits_return(block->slots,
                        (region->range.base - block->base) / SLOT_SIZE, count);
        if (block->free_slots == 0) {
            LIST_INSERT_HEAD(&open_blocks, block, link);
        }

        block->free_slots += count;
        if (block->free_slots < BLOCK_SLOTS) {
            return;
        }

        LIST_REMOVE(block, link);
    }

    sim_address_return(block->base, block->object->size);
    sim_object_put(block->object);
    free(block->slots);
    free(block);
}

CUresult sim_block_export(sim_region_t *region, void *bytes, size_t size)
{
    if (region->export == NULL) {
        region->export = sim_object_create(&(sim_object_t){
            .kind       = SIM_OBJECT_EXPORT,
            .device     = region->device,
            .size       = region->range.size,
            .parent     = sim_object_ref(region->block->object),
            .offset     = region->range.base - region->block->base,
            .address    = region->range.base,
            .pool_id    = region->pool ? region->pool->object->id : 0,
            .by_address = sim.settings.same_handle && !region->pool});
    }

    if (region->export == NULL) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }

    sim_object_encode(region->export, bytes, size);
    return CUDA_SUCCESS;
}

CUresult sim_block_map(sim_region_t *region, sim_object_t *export)
{
    sim_object_t *memory = NULL;
    CUdeviceptr base;

    /* The owner cannot free it between the check and the open. */
    sim_world_lock();
    if (!export->revoked && sim_object_owner_lives(export)) {
        memory = sim_object_open(export->parent, SIM_OBJECT_BLOCK);
    }

    sim_world_unlock();
    if (memory == NULL) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    base = sim_address_take(memory->size, SIM_GRANULE, true);
    if (base == 0) {
        sim_object_put(memory);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }

    region->imported = true;
    region->export   = export;
    region->mapped   = memory;
    place(region, base, memory, export->offset, export->size);
    return CUDA_SUCCESS;
}

void sim_block_unmap(sim_region_t *region)
{
    sim_address_return(region->range.base - region->export->offset,
                       region->mapped->size);
    sim_object_put(region->mapped);
    sim_object_put(region->export);
}
