/* SPDX-License-Identifier: BSD-3-Clause
 * The shared table of processes and objects, and the files behind it.
 *
 * "state" is the table. "locks" is never mapped, since a mapping would keep
 * its locks alive in forked children: byte 0 guards the table, and each
 * process locks the byte after its slot for as long as it lives. Every object
 * but an export has a file named by its id: a header, then the memory. */

#include "world.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_OBJECTS (1 << 18)
#define HEADER_SIZE 65536
#define NAME_SIZE   24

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
} table_t;

static table_t *table;
static int dir_fd = -1, locks_fd = -1;
static unsigned lock_depth;
static sim_ref_t self;
static uint64_t pid_ns;
static unsigned peer_refs[SIM_MAX_DEVICES][SIM_MAX_DEVICES];

/* This process's side of each object. */
static struct local {
    size_t refs;
    char *mapping;
} locals[MAX_OBJECTS];

void *sim_raw_map(void *hint, size_t size, int prot, int flags, int fd)
{
    long result =
        syscall(SYS_mmap, hint, size, (long)prot, (long)flags, (long)fd, 0L);

    return (result == -1) ? NULL : (void *)result;
}

void sim_raw_unmap(void *address, size_t size)
{
    syscall(SYS_munmap, address, size);
}

/* Returns the lock's type afterwards, which is the answer to F_OFD_GETLK. */
static int lock_byte(int command, short type, uint64_t byte)
{
    struct flock lock = {.l_type = type, .l_start = (off_t)byte, .l_len = 1};

    while (fcntl(locks_fd, command, &lock) != 0) {
        if (errno != EINTR) {
            sim_fatal("cannot lock the world: %s", strerror(errno));
        }
    }

    return lock.l_type;
}

static bool process_lives(uint64_t slot)
{
    return ((self.id != 0) && (slot == self.slot)) ||
           (lock_byte(F_OFD_GETLK, F_WRLCK, slot + 1) != F_UNLCK);
}

/* Access is up to the directory, so a test can let another user in. */
static int create_file(const char *name, size_t size)
{
    int fd = openat(dir_fd, name, O_RDWR | O_CREAT | O_CLOEXEC, 0666);

    if (fd < 0) {
        return -1;
    }

    fchmod(fd, 0666);
    if (ftruncate(fd, (off_t)size) != 0) {
        close(fd);
        return -1;
    }

    return fd;
}

static const char *file_name(const sim_object_t *object, char *name)
{
    snprintf(name, NAME_SIZE, "%016" PRIx64, (uint64_t)object->id);
    return name;
}

static int open_file(const sim_object_t *object, int flags)
{
    char name[NAME_SIZE];

    return openat(dir_fd, file_name(object, name), flags);
}

static bool has_memory(const sim_object_t *object)
{
    return object->kind <= SIM_OBJECT_CHUNK;
}

static uint64_t charge(const sim_object_t *object)
{
    return (object->kind == SIM_OBJECT_EXPORT) ? 0 : object->size;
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

static void destroy_if_unused(sim_object_t *object)
{
    sim_object_t *pool = &table->objects[object->parent.slot];
    uint64_t slot      = sim_object_ref(object).slot;
    char name[NAME_SIZE];

    if ((count_holders(object) > 0) ||
        (object->had_fd && descriptor_is_open(object))) {
        return;
    }

    if (object->kind != SIM_OBJECT_EXPORT) {
        unlinkat(dir_fd, file_name(object, name), 0);
    }

    if (slot < table->first_free) {
        table->first_free = slot;
    }

    table->used[object->node][object->device] -= charge(object);
    object->id = 0;

    /* A shareable pool never gives memory back while it lives. */
    if ((object->kind == SIM_OBJECT_BLOCK) && (object->parent.id != 0) &&
        (pool->id == object->parent.id)) {
        pool->size += object->size;
        table->used[pool->node][pool->device] += object->size;
    }
}

/* Takes back what dead processes and closed descriptors held. It derives the
 * totals anew, which also repairs an update that was cut short. */
static void reap(void)
{
    uint64_t live[SIM_MAX_PROCESSES / 64] = {0};

    for (uint64_t slot = 0; slot < SIM_MAX_PROCESSES; slot++) {
        if ((table->processes[slot].id != 0) && process_lives(slot)) {
            live[slot / 64] |= 1ULL << (slot % 64);
        } else {
            table->processes[slot].id = 0;
        }
    }

    table->first_free = 0;
    memset(table->used, 0, sizeof(table->used));
    for (uint64_t slot = 0; slot < table->object_end; slot++) {
        sim_object_t *object = &table->objects[slot];

        if (object->id != 0) {
            for (size_t i = 0; i < SIM_COUNT(live); i++) {
                object->holders[i] &= live[i];
            }

            table->used[object->node][object->device] += charge(object);
        }
    }

    for (uint64_t slot = 0; slot < table->object_end; slot++) {
        if (table->objects[slot].id != 0) {
            destroy_if_unused(&table->objects[slot]);
        }
    }
}

void sim_world_lock(void)
{
    if (lock_depth++ == 0) {
        lock_byte(F_OFD_SETLKW, F_WRLCK, 0);
        if (atomic_exchange(&table->locked, true)) {
            reap();
        }
    }
}

void sim_world_unlock(void)
{
    if (--lock_depth == 0) {
        table->locked = false;
        lock_byte(F_OFD_SETLK, F_UNLCK, 0);
    }
}

static void take_process_slot(void)
{
    process_t *process;

    /* A random first id keeps the handles of other worlds invalid here. */
    if ((table->last_id == 0) && (getrandom(&table->last_id, 7, 0) < 0)) {
        sim_fatal("getrandom: %s", strerror(errno));
    }

    reap();
    while (table->processes[self.slot].id != 0) {
        if (++self.slot == SIM_MAX_PROCESSES) {
            sim_fatal("more than %d processes in one world", SIM_MAX_PROCESSES);
        }
    }

    lock_byte(F_OFD_SETLK, F_WRLCK, self.slot + 1);
    self.id = ++table->last_id;
    process = &table->processes[self.slot];
    memset(process->peers, 0, sizeof(process->peers));
    process->node = sim.settings.node;
    process->id   = self.id;
}

CUresult sim_world_join(void)
{
    const char *path = getenv("CUDASIM_WORLD");
    struct stat ns;
    int fd;

    if (path == NULL) {
        fputs("cudasim: CUDASIM_WORLD is not set; use contrib/sim\n", stderr);
        return CUDA_ERROR_NO_DEVICE;
    }

    dir_fd   = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    locks_fd = (dir_fd < 0) ? -1 : create_file("locks", 0);
    fd       = (locks_fd < 0) ? -1 : create_file("state", sizeof(*table));
    if (fd < 0) {
        sim_fatal("cannot join the world %s: %s", path, strerror(errno));
    }

    table = sim_raw_map(NULL, sizeof(*table), PROT_READ | PROT_WRITE,
                        MAP_SHARED, fd);
    if (table == NULL) {
        sim_fatal("cannot map the world %s: %s", path, strerror(errno));
    }

    close(fd);
    pid_ns = sim.settings.pid_ns;
    if ((pid_ns == 0) && (stat("/proc/self/ns/pid", &ns) == 0)) {
        pid_ns = ns.st_ino;
    }

    sim_world_lock();
    take_process_slot();
    sim_world_unlock();
    return CUDA_SUCCESS;
}

void sim_world_disown(void)
{
    close(locks_fd);
    close(dir_fd);
    locks_fd = -1;
    dir_fd   = -1;
}

uint64_t sim_world_used(int device)
{
    uint64_t used;

    sim_world_lock();
    reap();
    used = table->used[sim.settings.node][device];
    sim_world_unlock();
    return used;
}

static bool has_room_for_peer(int device, int peer)
{
    uint32_t peers = 1U << peer;

    for (int slot = 0; slot < SIM_MAX_PROCESSES; slot++) {
        const process_t *process = &table->processes[slot];

        if ((process->id != 0) && (process->node == sim.settings.node)) {
            peers |= process->peers[device];
            for (int other = 0; other < SIM_MAX_DEVICES; other++) {
                peers |= ((process->peers[other] >> device) & 1) << other;
            }
        }
    }

    return (uint64_t)__builtin_popcount(peers) <= sim.settings.peer_limit;
}

bool sim_world_peer_get(int device, int peer)
{
    bool allowed = true;

    if ((device != peer) && (peer_refs[device][peer] == 0)) {
        sim_world_lock();
        reap();
        allowed = has_room_for_peer(device, peer) &&
                  /* NOLINTNEXTLINE(*-suspicious-call-argument): both ends */
                  has_room_for_peer(peer, device);
        table->processes[self.slot].peers[device] |= (uint32_t)allowed << peer;
        sim_world_unlock();
    }

    peer_refs[device][peer] += allowed;
    return allowed;
}

void sim_world_peer_put(int device, int peer)
{
    if (--peer_refs[device][peer] == 0) {
        sim_world_lock();
        table->processes[self.slot].peers[device] &= ~(1U << peer);
        sim_world_unlock();
    }
}

sim_ref_t sim_object_ref(const sim_object_t *object)
{
    return (sim_ref_t){object->id, (uint64_t)(object - table->objects)};
}

static struct local *local_of(const sim_object_t *object)
{
    return &locals[object - table->objects];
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

    object->holders[self.slot / 64] |= 1ULL << (self.slot % 64);
    local_of(object)->refs++;
    return true;
}

static bool write_header(const sim_object_t *object)
{
    size_t size   = HEADER_SIZE + (has_memory(object) ? object->size : 0);
    sim_ref_t ref = sim_object_ref(object);
    char name[NAME_SIZE];
    int fd = create_file(file_name(object, name), size);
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
    uint64_t used = table->used[sim.settings.node][fields->device];

    return (charge(fields) == 0) ||
           ((fields->size <= sim.settings.capacity) &&
            (used <= sim.settings.capacity - fields->size));
}

static sim_object_t *insert(const sim_object_t *fields)
{
    sim_object_t *object;

    while (table->objects[table->first_free].id != 0) {
        if (++table->first_free == MAX_OBJECTS) {
            sim_fatal("more than %d objects in one world", MAX_OBJECTS);
        }
    }

    if (table->first_free >= table->object_end) {
        table->object_end = table->first_free + 1;
    }

    object          = &table->objects[table->first_free];
    *object         = *fields;
    object->owner   = self;
    object->node    = sim.settings.node;
    object->pid_ns  = pid_ns;
    object->cluster = sim.settings.cluster;
    object->clique  = sim.settings.clique;
    object->id      = ++table->last_id;
    table->used[object->node][object->device] += charge(object);
    return object;
}

sim_object_t *sim_object_create(const sim_object_t *fields)
{
    sim_object_t *object = NULL;

    sim_world_lock();
    if (!fits(fields)) {
        reap();
    }

    if (fits(fields)) {
        object = insert(fields);
        if (((object->kind != SIM_OBJECT_EXPORT) && !write_header(object)) ||
            !hold(object)) {
            destroy_if_unused(object);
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
            (count_self || (slot != self.slot)) && process_lives(slot)) {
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
    object = &table->objects[ref.slot];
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
    sim_ref_t ref = sim_object_ref(object);

    for (size_t i = 0; i < size; i += sizeof(ref)) {
        memcpy((char *)bytes + i, &ref, sizeof(ref));
    }
}

sim_object_t *sim_object_decode(const void *bytes, size_t size,
                                sim_object_kind_t kind)
{
    sim_ref_t ref;

    if (memcmp(bytes, (const char *)bytes + sizeof(ref), size - sizeof(ref)) !=
        0) {
        return NULL;
    }

    memcpy(&ref, bytes, sizeof(ref));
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
    object->holders[self.slot / 64] &= ~(1ULL << (self.slot % 64));
    destroy_if_unused(object);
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
    table->used[object->node][object->device] += size - object->size;
    object->size = size;
    sim_world_unlock();
}

bool sim_object_is_ours(const sim_object_t *object)
{
    return object->owner.id == self.id;
}

bool sim_object_shares_pid_ns(const sim_object_t *object)
{
    return object->pid_ns == pid_ns;
}

bool sim_object_owner_lives(const sim_object_t *object)
{
    /* In this order: a new process takes the lock only after the id is gone. */
    return process_lives(object->owner.slot) &&
           (table->processes[object->owner.slot].id == object->owner.id);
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
