/* SPDX-License-Identifier: BSD-3-Clause
 * The world: what the processes on the simulated devices share.
 *
 * It is a table of objects in a mapped file. An object lives while a process
 * holds it or an exported descriptor names it. The kernel tracks both through
 * file locks, so a process may be killed at any point. */

#ifndef CUDASIM_WORLD_H
#define CUDASIM_WORLD_H

#include "sim.h"

#include <stdatomic.h>

#define SIM_MAX_PROCESSES 256

typedef enum {
    SIM_OBJECT_BLOCK, /* Physical memory that plain and pool memory is cut from
                       */
    SIM_OBJECT_CHUNK, /* Physical memory from cuMemCreate() */
    SIM_OBJECT_POOL,  /* Its size is freed memory that the pool keeps */
    SIM_OBJECT_EXPORT /* An allocation in a block, once it has been exported */
} sim_object_kind_t;

/* Names an object in any process, and never a later one. */
typedef struct {
    uint64_t id;
    uint64_t slot;
} sim_ref_t;

typedef struct {
    /* Given by the creator */
    sim_object_kind_t kind;
    int device;
    bool on_host; /* Chunk: it takes none of its device's memory */
    unsigned handle_types;
    uint64_t size;
    sim_ref_t parent; /* The block of an export, or the pool of a block */
    uint64_t offset;  /* Export: where in the block it lies */
    uint64_t address; /* Export: its address in the owner */
    uint64_t pool_id; /* Export: 0 for plain memory */
    bool by_address;  /* Export: its handle names only its owner and address */

    /* Filled in by the world */
    _Atomic uint64_t id; /* 0: the slot is free. Stored last */
    sim_ref_t owner;     /* The creating process */
    uint64_t node, pid, cluster, clique;
    atomic_bool revoked; /* Export: freed by its owner. Read without the lock */
    bool had_fd;
    uint64_t holders[SIM_MAX_PROCESSES / 64];
} sim_object_t;

CUresult sim_world_join(void);

/* In a forked child, which must not keep its parent looking alive. */
void sim_world_disown(void);

/* Makes several of the calls below one step for other processes. Nests. */
void sim_world_lock(void);
void sim_world_unlock(void);

uint64_t sim_world_used(int device);

/* Counts a mapping from `device` to `peer`; false at the peer limit. */
bool sim_world_peer_get(int device, int peer);
void sim_world_peer_put(int device, int peer);

/* These give the caller a reference, or NULL: the device is full, or no
 * such object of that kind is alive. */
sim_object_t *sim_object_create(const sim_object_t *fields);
sim_object_t *sim_object_open(sim_ref_t ref, sim_object_kind_t kind);
sim_object_t *sim_object_open_fd(int fd, sim_object_kind_t kind);
sim_object_t *sim_object_decode(const void *bytes, size_t size,
                                sim_object_kind_t kind);

/* Fills an opaque handle for sim_object_decode(). */
void sim_object_encode(const sim_object_t *object, void *bytes, size_t size);

void sim_object_put(sim_object_t *object);

sim_ref_t sim_object_ref(const sim_object_t *object);

/* Where the simulator reads and writes a block or chunk. */
char *sim_object_data(const sim_object_t *object);

/* A descriptor that keeps the object alive wherever it goes, or -1. */
int sim_object_export_fd(sim_object_t *object);

void sim_object_resize(sim_object_t *object, uint64_t size);
bool sim_object_is_ours(const sim_object_t *object);
bool sim_object_has_our_pid(const sim_object_t *object);
bool sim_object_owner_lives(const sim_object_t *object);

/* Marks an export as freed, and says whether a live process still holds it. */
bool sim_object_revoke(sim_object_t *object);

#endif
