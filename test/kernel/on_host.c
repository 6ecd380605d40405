/* SPDX-License-Identifier: BSD-3-Clause
 * Runs the copy kernel's source on the host, for the sanitizers to watch. All
 * around each piece is poisoned, and its destination is compared in full. */

#include "../../src/uct/cuda_ipc_safe/copy/kernel/pieces.h"

#include <sanitizer/asan_interface.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MARGIN = 32,
    SLOT   = (3 * CIS_TILE_BYTES) + (4 * MARGIN)
};

static _Alignas(16) unsigned char from[CIS_LAUNCH_PIECES][SLOT];
static _Alignas(16) unsigned char to[CIS_LAUNCH_PIECES][SLOT];
static unsigned char wanted[CIS_LAUNCH_PIECES][SLOT];
static cis_launch_t launch;

static void run_and_check(unsigned blocks)
{
    ASAN_POISON_MEMORY_REGION(from, sizeof(from));
    ASAN_POISON_MEMORY_REGION(to, sizeof(to));
    for (const cis_piece_t *it = launch.pieces;
         it < launch.pieces + launch.count; ++it) {
        ASAN_UNPOISON_MEMORY_REGION((void *)it->src, it->length);
        ASAN_UNPOISON_MEMORY_REGION((void *)it->dst, it->length);
    }

    for (unsigned thread = blocks * CIS_BLOCK_THREADS; thread-- > 0;) {
        cis_copy_as_thread(&launch, blocks, thread / CIS_BLOCK_THREADS,
                           thread % CIS_BLOCK_THREADS);
    }

    ASAN_UNPOISON_MEMORY_REGION(from, sizeof(from));
    ASAN_UNPOISON_MEMORY_REGION(to, sizeof(to));
    if (memcmp(to, wanted, sizeof(to)) != 0) {
        fprintf(stderr, "wrong bytes with %u pieces on %u blocks\n",
                launch.count, blocks);
        exit(EXIT_FAILURE);
    }

    memset(to, 0, sizeof(to));
    memset(wanted, 0, sizeof(wanted));
    launch.count = launch.tiles = 0;
}

int main(void)
{
    static const unsigned around[] = {20,
                                      128,
                                      512,
                                      1024,
                                      CIS_TILE_BYTES,
                                      2 * CIS_TILE_BYTES,
                                      3 * CIS_TILE_BYTES};
    unsigned pieces = 0, launches = 0;

    for (size_t i = 0; i < (size_t)CIS_LAUNCH_PIECES * SLOT; ++i) {
        from[i / SLOT][i % SLOT] = (i % 251) + 1;
    }

    for (size_t i = 0; i < sizeof(around) / sizeof(around[0]); ++i) {
        for (unsigned length = around[i] - 19; length < around[i] + 19;
             ++length) {
            for (unsigned pair = 0; pair < 16 * 16; ++pair, ++pieces) {
                const unsigned slot = launch.count, at = MARGIN + (pair % 16);
                const unsigned char *src = &from[slot][MARGIN + (pair / 16)];

                memcpy(&wanted[slot][at], src, length);
                cis_launch_add(&launch, (uintptr_t)&to[slot][at],
                               (uintptr_t)src, length);
                if (launch.count == (launches % CIS_LAUNCH_PIECES) + 1) {
                    run_and_check((launches++ % 33) + 1);
                }
            }
        }
    }

    run_and_check(1);
    printf("%u pieces were right, in %u launches\n", pieces, launches + 1);
    return EXIT_SUCCESS;
}
