/* SPDX-License-Identifier: BSD-3-Clause
 * Opaque handles: a table slot, and how often that slot has been used. */

#include "sim.h"

typedef struct {
    void *object;
    sim_handle_kind_t kind;
    uint32_t generation;
    uint32_t next_free; /* Index + 1 */
} slot_t;

static slot_t *slots;
static uint32_t used, capacity;
static uint32_t first_free[SIM_HANDLE_POOL + 1]; /* For each kind */

static uint32_t take_slot(sim_handle_kind_t kind)
{
    uint32_t index = first_free[kind] - 1;

    if (first_free[kind] != 0) {
        first_free[kind] = slots[index].next_free;
        return index;
    }

    if (used == capacity) {
        slot_t *old = slots;

        capacity = capacity ? (2 * capacity) : 256;
        slots    = sim_calloc(capacity, sizeof(*slots));
        if (old != NULL) {
            memcpy(slots, old, used * sizeof(*slots));
            free(old);
        }
    }

    return used++;
}

uintptr_t sim_handle_new(sim_handle_kind_t kind, void *object)
{
    uint32_t index = take_slot(kind);

    slots[index].object = object;
    slots[index].kind   = kind;

    /* Callers use a pool's handle as its identity, so that one comes back. */
    slots[index].generation =
        (kind == SIM_HANDLE_POOL) ? 1 : (slots[index].generation + 1);
    return ((uintptr_t)slots[index].generation << 32) | index;
}

void sim_handle_delete(uintptr_t handle)
{
    uint32_t index = (uint32_t)handle;

    slots[index].object           = NULL;
    slots[index].next_free        = first_free[slots[index].kind];
    first_free[slots[index].kind] = index + 1;
}

void *sim_handle_get(const sim_call_t *call, sim_handle_kind_t kind,
                     uintptr_t handle)
{
    static const char *const names[] = {[SIM_HANDLE_STREAM] = "stream",
                                        [SIM_HANDLE_EVENT]  = "event",
                                        [SIM_HANDLE_GRAPH]  = "graph",
                                        [SIM_HANDLE_VMM]  = "allocation handle",
                                        [SIM_HANDLE_POOL] = "pool"};
    uint32_t index                   = (uint32_t)handle;

    if ((index < used) && (slots[index].generation == (handle >> 32)) &&
        (slots[index].kind == kind) && (slots[index].object != NULL)) {
        return slots[index].object;
    }

    sim_misuse("%s on a dead or unknown %s", sim_call_name(call->id),
               names[kind]);
    return NULL;
}

void *sim_handle_next(sim_handle_kind_t kind, size_t *cursor)
{
    while (*cursor < used) {
        const slot_t *slot = &slots[(*cursor)++];

        if ((slot->kind == kind) && (slot->object != NULL)) {
            return slot->object;
        }
    }

    return NULL;
}
