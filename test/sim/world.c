/* SPDX-License-Identifier: BSD-3-Clause
 * Joins a world, locks its table, and takes back what dead processes held.
 *
 * The file "state" is the table. "locks" is never mapped, since a mapping would
 * keep its locks alive in forked children: byte 0 guards the table, and each
 * process locks the byte after its slot for as long as it lives. */

#include "table.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

sim_world_t world;

static int locks_fd;
static unsigned lock_depth;
static unsigned peer_refs[SIM_MAX_DEVICES][SIM_MAX_DEVICES];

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

bool sim_process_lives(uint64_t slot)
{
    return ((world.self.id != 0) && (slot == world.self.slot)) ||
           (lock_byte(F_OFD_GETLK, F_WRLCK, slot + 1) != F_UNLCK);
}

/* Access is up to the directory, so a test can let another user in. */
int sim_world_create_file(const char *name, size_t size)
{
    int fd = openat(world.dir_fd, name, O_RDWR | O_CREAT | O_CLOEXEC, 0666);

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

/* Takes back what dead processes and closed descriptors held. It derives the
 * totals anew, which also repairs an update that was cut short. */
void sim_world_reap(void)
{
    uint64_t live[SIM_MAX_PROCESSES / 64] = {0};

    for (uint64_t slot = 0; slot < SIM_MAX_PROCESSES; slot++) {
        if ((world.table->processes[slot].id != 0) && sim_process_lives(slot)) {
            live[slot / 64] |= 1ULL << (slot % 64);
        } else {
            world.table->processes[slot].id = 0;
        }
    }

    world.table->first_free = 0;
    memset(world.table->used, 0, sizeof(world.table->used));
    for (uint64_t slot = 0; slot < world.table->object_end; slot++) {
        sim_object_t *object = &world.table->objects[slot];

        if (object->id != 0) {
            for (size_t i = 0; i < SIM_COUNT(live); i++) {
                object->holders[i] &= live[i];
            }

            world.table->used[object->node][object->device] +=
                sim_object_charge(object);
        }
    }

    for (uint64_t slot = 0; slot < world.table->object_end; slot++) {
        if (world.table->objects[slot].id != 0) {
            sim_object_destroy_if_unused(&world.table->objects[slot]);
        }
    }
}

void sim_world_lock(void)
{
    if (lock_depth++ == 0) {
        lock_byte(F_OFD_SETLKW, F_WRLCK, 0);
        if (atomic_exchange(&world.table->locked, true)) {
            sim_world_reap();
        }
    }
}

void sim_world_unlock(void)
{
    if (--lock_depth == 0) {
        world.table->locked = false;
        lock_byte(F_OFD_SETLK, F_UNLCK, 0);
    }
}

static void take_process_slot(void)
{
    process_t *process;

    /* A random first id keeps the handles of other worlds invalid here. */
    if ((world.table->last_id == 0) &&
        (getrandom(&world.table->last_id, 7, 0) < 0)) {
        sim_fatal("getrandom: %s", strerror(errno));
    }

    sim_world_reap();
    while (world.table->processes[world.self.slot].id != 0) {
        if (++world.self.slot == SIM_MAX_PROCESSES) {
            sim_fatal("more than %d processes in one world", SIM_MAX_PROCESSES);
        }
    }

    lock_byte(F_OFD_SETLK, F_WRLCK, world.self.slot + 1);
    world.self.id = ++world.table->last_id;
    process       = &world.table->processes[world.self.slot];
    memset(process->peers, 0, sizeof(process->peers));
    process->node = sim.settings.node;
    process->id   = world.self.id;
}

CUresult sim_world_join(void)
{
    const char *path = getenv("CUDASIM_WORLD");
    int fd;

    if (path == NULL) {
        fputs("cudasim: CUDASIM_WORLD is not set; use contrib/sim\n", stderr);
        return CUDA_ERROR_NO_DEVICE;
    }

    world.dir_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    locks_fd     = (world.dir_fd < 0) ? -1 : sim_world_create_file("locks", 0);
    fd = (locks_fd < 0) ? -1
                        : sim_world_create_file("state", sizeof(sim_table_t));
    if (fd < 0) {
        sim_fatal("cannot join the world %s: %s", path, strerror(errno));
    }

    world.table = sim_raw_map(NULL, sizeof(sim_table_t), PROT_READ | PROT_WRITE,
                              MAP_SHARED, fd);
    if (world.table == NULL) {
        sim_fatal("cannot map the world %s: %s", path, strerror(errno));
    }

    close(fd);
    world.pid = sim.settings.pid ? sim.settings.pid : (uint64_t)getpid();

    sim_world_lock();
    take_process_slot();
    sim_world_unlock();
    return CUDA_SUCCESS;
}

void sim_world_disown(void)
{
    close(locks_fd);
    close(world.dir_fd);
    locks_fd     = -1;
    world.dir_fd = -1;
}

uint64_t sim_world_used(int device)
{
    uint64_t used;

    sim_world_lock();
    sim_world_reap();
    used = world.table->used[sim.settings.node][device];
    sim_world_unlock();
    return used;
}

static bool has_room_for_peer(int device, int peer)
{
    uint32_t peers = 1U << peer;

    for (int slot = 0; slot < SIM_MAX_PROCESSES; slot++) {
        const process_t *process = &world.table->processes[slot];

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
        sim_world_reap();
        allowed = has_room_for_peer(device, peer) &&
                  /* NOLINTNEXTLINE(*-suspicious-call-argument): both ends */
                  has_room_for_peer(peer, device);
        world.table->processes[world.self.slot].peers[device] |=
            (uint32_t)allowed << peer;
        sim_world_unlock();
    }

    peer_refs[device][peer] += allowed;
    return allowed;
}

void sim_world_peer_put(int device, int peer)
{
    if (--peer_refs[device][peer] == 0) {
        sim_world_lock();
        world.table->processes[world.self.slot].peers[device] &= ~(1U << peer);
        sim_world_unlock();
    }
}
