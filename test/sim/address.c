/* SPDX-License-Identifier: BSD-3-Clause
 * The device address space, and the containers that divide it up. */

#include "memory.h"

#include <search.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LEAST_DEFAULT_SPACE ((size_t)128 << 30)

/* Real processes often get equal device addresses, so these do too. The place
 * is one that the sanitizers allow. */
#define ARENA_HINT ((void *)0x7e9000000000)

static sim_range_t arena;
static uint64_t *taken[2]; /* A bit for each granule of each half */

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

static size_t wanted_granules(void)
{
    size_t space = 8 * sim.settings.capacity;

    space = (space < LEAST_DEFAULT_SPACE) ? LEAST_DEFAULT_SPACE : space;
    return (sim.settings.address_space ?: space) / SIM_GRANULE;
}

void sim_address_init(void)
{
    /* Valgrind has less address space to give. */
    for (size_t granules = wanted_granules(); granules > 0; granules /= 2) {
        size_t size = 2 * granules * SIM_GRANULE;
        void *start =
            sim_raw_map(ARENA_HINT, size + SIM_GRANULE, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);

        if (start != NULL) {
            arena.base = sim_round_up((uintptr_t)start, SIM_GRANULE);
            arena.size = size;
            taken[0]   = sim_calloc((granules / 64) + 1, sizeof(uint64_t));
            taken[1]   = sim_calloc((granules / 64) + 1, sizeof(uint64_t));
            return;
        }
    }

    sim_fatal("cannot reserve device addresses");
}

bool sim_address_is_device(CUdeviceptr address)
{
    return address - arena.base < arena.size;
}

CUdeviceptr sim_address_take(size_t size, size_t alignment, bool import)
{
    size_t half = arena.size / 2;
    long first  = sim_bits_take(taken[import], half / SIM_GRANULE,
                                size / SIM_GRANULE, alignment / SIM_GRANULE);

    if (first < 0) {
        return 0;
    }

    return arena.base + (import * half) + ((size_t)first * SIM_GRANULE);
}

void sim_address_return(CUdeviceptr base, size_t size)
{
    size_t half   = arena.size / 2;
    size_t offset = base - arena.base;

    sim_bits_return(taken[offset / half], offset % half / SIM_GRANULE,
                    size / SIM_GRANULE);
}

long sim_bits_take(uint64_t *bits, size_t total, size_t count, size_t alignment)
{
    size_t first = 0, next = 0;

    while (next - first < count) {
        if (next >= total) {
            return -1;
        }

        if (bits[next / 64] == UINT64_MAX) {
            first = next = sim_round_up((next | 63) + 1, alignment);
        } else if ((bits[next / 64] >> (next % 64)) & 1) {
            first = next = sim_round_up(next + 1, alignment);
        } else {
            next++;
        }
    }

    for (size_t i = first; i < next; i++) {
        bits[i / 64] |= 1ULL << (i % 64);
    }

    return (long)first;
}

void sim_bits_return(uint64_t *bits, size_t first, size_t count)
{
    for (size_t i = first; i < first + count; i++) {
        bits[i / 64] &= ~(1ULL << (i % 64));
    }
}

int sim_range_compare(const void *a, const void *b)
{
    const sim_range_t *left = a, *right = b;

    if (left->base < right->base) {
        return (right->base - left->base < left->size) ? 0 : -1;
    }

    return (left->base - right->base < right->size) ? 0 : 1;
}

void *sim_tree_find(void *const *tree, const void *key,
                    int (*compare)(const void *, const void *))
{
    void **node = tfind(key, tree, compare);

    return node ? *node : NULL;
}

void sim_tree_add(void **tree, const void *item,
                  int (*compare)(const void *, const void *))
{
    if (tsearch(item, tree, compare) == NULL) {
        sim_fatal("out of host memory");
    }
}
