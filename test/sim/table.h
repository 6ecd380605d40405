/* SPDX-License-Identifier: BSD-3-Clause
 * The shared table, for world.c and object.c alone. It changes only under the
 * world's lock. */

#ifndef CUDASIM_TABLE_H
#define CUDASIM_TABLE_H

#include "world.h"

#define MAX_OBJECTS (1 << 18)

typedef struct {
    _Atomic uint64_t id; /* 0: the slot is free */
    uint64_t node;
    uint32_t peers[SIM_MAX_DEVICES]; /* For each device, those it maps */
} process_t;

typedef struct {
    atomic_bool locked; /* Still set if the last holder of the lock died */
    uint64_t last_id;
    uint64_t object_end; /* No slot from here on has been used */
    uint64_t first_free; /* No slot before this one is free */
    uint64_t used[SIM_MAX_NODES][SIM_MAX_DEVICES];
    process_t processes[SIM_MAX_PROCESSES];
    sim_object_t objects[MAX_OBJECTS];
} sim_table_t;

/* This process's place in it. */
typedef struct {
    sim_table_t *table;
    int dir_fd;
    sim_ref_t self;
    uint64_t pid;
} sim_world_t;

extern sim_world_t world;

bool sim_process_lives(uint64_t slot);
int sim_world_create_file(const char *name, size_t size);
void sim_world_reap(void);

/* The bytes that it takes from its device. */
uint64_t sim_object_charge(const sim_object_t *object);
void sim_object_destroy_if_unused(sim_object_t *object);

#endif
