/* SPDX-License-Identifier: BSD-3-Clause
 * The objects of a world. Each but an export has a file named by its id: a
 * header that an exported descriptor is recognised by, then the memory. */

#include "table.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#define HEADER_SIZE 65536
#define NAME_SIZE   24

/* This process's side of each object. */
static struct local {
    size_t refs;
    char *mapping;
} locals[MAX_OBJECTS];

static const char *file_name(const sim_object_t *object, char *name)
{
    snprintf(name, NAME_SIZE, "%016" PRIx64, (uint64_t)object->id);
    return name;
}

static int open_file(const sim_object_t *object, int flags)
{
    char name[NAME_SIZE];

    return openat(world.dir_fd, file_name(object, name), flags);
}

static bool has_memory(const sim_object_t *object)
{
    return object->kind <= SIM_OBJECT_CHUNK;
}

uint64_t sim_object_charge(const sim_object_t *object)
{
    return ((object->kind == SIM_OBJECT_EXPORT) || object->on_host)
               ? 0
               : object->size;
}

static unsigned count_holders(const sim_object_t *object)
{
    unsigned count = 0;

    for (size_t i = 0; i < SIM_COUNT(object->holders); i++) {
        count += (unsigned)__builtin_popcountll(object->holders[i]);
    }

    return count;
}

static bool descriptor_is_open(const sim_object_t *object)
{
    int fd = open_file(object, O_RDONLY | O_CLOEXEC);
    bool locked;

    if (fd < 0) {
        return errno != ENOENT;
    }

    locked = (flock(fd, LOCK_EX | LOCK_NB) != 0);
    close(fd);
    return locked;
}

void sim_object_destroy_if_unused(sim_object_t *object)
{
    sim_object_t *pool = &world.table->objects[object->parent.slot];
    uint64_t slot      = sim_object_ref(object).slot;
    char name[NAME_SIZE];

    if ((count_holders(object) > 0) ||
        (object->had_fd && descriptor_is_open(object))) {
        return;
    }

    if (object->kind != SIM_OBJECT_EXPORT) {
        unlinkat(world.dir_fd, file_name(object, name), 0);
    }

    if (slot < world.table->first_free) {
        world.table->first_free = slot;
    }

    world.table->used[object->node][object->device] -=
        sim_object_charge(object);
    object->id = 0;

    /* A shareable pool never gives memory back while it lives. */
    if ((object->kind == SIM_OBJECT_BLOCK) && (object->parent.id != 0) &&
        (pool->id == object->parent.id)) {
        pool->size += object->size;
        world.table->used[pool->node][pool->device] += object->size;
    }
}

sim_ref_t sim_object_ref(const sim_object_t *object)
{
    return (sim_ref_t){object->id, (uint64_t)(object - world.table->objects)};
}

static struct local *local_of(const sim_object_t *object)
{
    return &locals[object - world.table->objects];
}

static bool map_memory(const sim_object_t *object)
{
    int fd = open_file(object, O_RDWR | O_CLOEXEC);

    if (fd < 0) {
        return false;
    }

    local_of(object)->mapping =
        sim_raw_map(NULL, HEADER_SIZE + object->size, PROT_READ | PROT_WRITE,
                    MAP_SHARED, fd);
    close(fd);
    return local_of(object)->mapping != NULL;
}

static bool hold(sim_object_t *object)
{
    if ((local_of(object)->refs == 0) && has_memory(object) &&
        !map_memory(object)) {
        return false;
    }

    object->holders[world.self.slot / 64] |= 1ULL << (world.self.slot % 64);
    local_of(object)->refs++;
    return true;
}

static bool write_header(const sim_object_t *object)
{
    size_t size   = HEADER_SIZE + (has_memory(object) ? object->size : 0);
    sim_ref_t ref = sim_object_ref(object);
    char name[NAME_SIZE];
    int fd = sim_world_create_file(file_name(object, name), size);
    bool written;

    if (fd < 0) {
        return false;
    }

    written = (pwrite(fd, &ref, sizeof(ref), 0) == sizeof(ref));
    close(fd);
    return written;
}

static bool fits(const sim_object_t *fields)
{
    uint64_t used = world.table->used[sim.settings.node][fields->device];

    return (sim_object_charge(fields) == 0) ||
           ((fields->size <= sim.settings.capacity) &&
            (used <= sim.settings.capacity - fields->size));
}

static sim_object_t *insert(const sim_object_t *fields)
{
    sim_object_t *object;

    while (world.table->objects[world.table->first_free].id != 0) {
        if (++world.table->first_free == MAX_OBJECTS) {
            sim_fatal("more than %d objects in one world", MAX_OBJECTS);
        }
    }

    if (world.table->first_free >= world.table->object_end) {
        world.table->object_end = world.table->first_free + 1;
    }

    object          = &world.table->objects[world.table->first_free];
    *object         = *fields;
    object->owner   = world.self;
    object->node    = sim.settings.node;
    object->pid     = world.pid;
    object->cluster = sim.settings.cluster;
    object->clique  = sim.settings.clique;
    object->id      = ++world.table->last_id;
    world.table->used[object->node][object->device] +=
        sim_object_charge(object);
    return object;
}

sim_object_t *sim_object_create(const sim_object_t *fields)
{
    sim_object_t *object = NULL;

    sim_world_lock();
    if (!fits(fields)) {
        sim_world_reap();
    }

    if (fits(fields)) {
        object = insert(fields);
        if (((object->kind != SIM_OBJECT_EXPORT) && !write_header(object)) ||
            !hold(object)) {
            sim_object_destroy_if_unused(object);
            object = NULL;
        }
    }

    sim_world_unlock();
    return object;
}

static bool has_live_holder(const sim_object_t *object, bool count_self)
{
    for (uint64_t slot = 0; slot < SIM_MAX_PROCESSES; slot++) {
        if (((object->holders[slot / 64] >> (slot % 64)) & 1) &&
            (count_self || (slot != world.self.slot)) &&
            sim_process_lives(slot)) {
            return true;
        }
    }

    return false;
}

sim_object_t *sim_object_open(sim_ref_t ref, sim_object_kind_t kind)
{
    sim_object_t *object;

    if ((ref.id == 0) || (ref.slot >= MAX_OBJECTS)) {
        return NULL;
    }

    sim_world_lock();
    object = &world.table->objects[ref.slot];
    if ((object->id != ref.id) || (object->kind != kind) ||
        !(has_live_holder(object, true) ||
          (object->had_fd && descriptor_is_open(object))) ||
        !hold(object)) {
        object = NULL;
    }

    sim_world_unlock();
    return object;
}

sim_object_t *sim_object_open_fd(int fd, sim_object_kind_t kind)
{
    sim_ref_t ref;

    if (pread(fd, &ref, sizeof(ref), 0) != sizeof(ref)) {
        return NULL;
    }

    return sim_object_open(ref, kind);
}

/* The reference over and over, so that damage to any byte shows. */
void sim_object_encode(const sim_object_t *object, void *bytes, size_t size)
{
    sim_ref_t ref = object->by_address
                        ? (sim_ref_t){object->owner.id, object->address}
                        : sim_object_ref(object);

    for (size_t i = 0; i < size; i += sizeof(ref)) {
        memcpy((char *)bytes + i, &ref, sizeof(ref));
    }
}

/* The latest export that a process has made at an address. */
static sim_ref_t find_by_address(uint64_t owner, uint64_t address)
{
    sim_ref_t latest = {0};

    sim_world_lock();
    for (uint64_t slot = 0; slot < world.table->object_end; slot++) {
        const sim_object_t *object = &world.table->objects[slot];

        if ((object->id > latest.id) && object->by_address &&
            (object->owner.id == owner) && (object->address == address)) {
            latest = sim_object_ref(object);
        }
    }

    sim_world_unlock();
    return latest;
}

sim_object_t *sim_object_decode(const void *bytes, size_t size,
                                sim_object_kind_t kind)
{
    sim_ref_t ref;

    if (memcmp(bytes, (const char *)bytes + sizeof(ref), size - sizeof(ref)) !=
        0) {
        return NULL;
    }

    /* No device address is as low as a slot's number. */
    memcpy(&ref, bytes, sizeof(ref));
    if (ref.slot >= MAX_OBJECTS) {
        ref = find_by_address(ref.id, ref.slot);
    }

    return sim_object_open(ref, kind);
}

void sim_object_put(sim_object_t *object)
{
    struct local *local = local_of(object);

    if (--local->refs > 0) {
        return;
    }

    if (has_memory(object)) {
        sim_raw_unmap(local->mapping, HEADER_SIZE + object->size);
    }

    sim_world_lock();
    object->holders[world.self.slot / 64] &= ~(1ULL << (world.self.slot % 64));
    sim_object_destroy_if_unused(object);
    sim_world_unlock();
}

char *sim_object_data(const sim_object_t *object)
{
    return local_of(object)->mapping + HEADER_SIZE;
}

int sim_object_export_fd(sim_object_t *object)
{
    /* Whether the real ones are close-on-exec is unknown, so these are not. */
    int fd = open_file(object, O_RDONLY);

    if (fd >= 0) {
        sim_world_lock();
        object->had_fd = true;
        flock(fd, LOCK_SH);
        sim_world_unlock();
    }

    return fd;
}

void sim_object_resize(sim_object_t *object, uint64_t size)
{
    sim_world_lock();
    world.table->used[object->node][object->device] += size - object->size;
    object->size = size;
    sim_world_unlock();
}

bool sim_object_is_ours(const sim_object_t *object)
{
    return object->owner.id == world.self.id;
}

bool sim_object_has_our_pid(const sim_object_t *object)
{
    return object->pid == world.pid;
}

bool sim_object_owner_lives(const sim_object_t *object)
{
    /* In this order: a new process takes the lock only after the id is gone. */
    return sim_process_lives(object->owner.slot) &&
           (world.table->processes[object->owner.slot].id == object->owner.id);
}

bool sim_object_revoke(sim_object_t *object)
{
    bool imported;

    sim_world_lock();
    object->revoked = true;
    imported        = has_live_holder(object, false);
    sim_world_unlock();
    return imported;
}
