/* SPDX-License-Identifier: BSD-3-Clause
 * Fills device memory with seeded patterns and checks it, a block at a time. */

#include "mpi_check.h"

#include <string.h>

#define BLOCK (256 * KIB)

static uint64_t expected[BLOCK / sizeof(uint64_t)];
static uint8_t actual[BLOCK];
static uint64_t bytes_copied;

/* Makes the block that starts at `at`, and returns its length. */
static size_t make_block(uint64_t seed, size_t at, size_t length)
{
    const uint64_t golden = 0x9e3779b97f4a7c15;
    const size_t block    = (length - at < BLOCK) ? length - at : BLOCK;

    for (size_t i = 0; i * sizeof(uint64_t) < block; ++i) {
        uint64_t word = ((seed + 1) * golden) + (at / sizeof(word)) + i;

        word        = (word ^ (word >> 31)) * golden;
        expected[i] = word ^ (word >> 32);
    }

    bytes_copied += block;
    return block;
}

void pattern_write(char *device, size_t length, uint64_t seed)
{
    for (size_t at = 0; at < length; at += BLOCK) {
        const size_t block = make_block(seed, at, length);

        CU(cuMemcpyHtoD((CUdeviceptr)device + at, expected, block));
    }

    /* A copy from pageable memory may return before it has arrived. */
    CU(cuStreamSynchronize(NULL));
}

void pattern_check(const char *device, size_t length, uint64_t seed)
{
    for (size_t at = 0; at < length; at += BLOCK) {
        const size_t block = make_block(seed, at, length);
        size_t wrong       = 0;

        CU(cuMemcpyDtoH(actual, (CUdeviceptr)device + at, block));
        if (memcmp(actual, expected, block) == 0) {
            continue;
        }

        while (actual[wrong] == ((const uint8_t *)expected)[wrong]) {
            ++wrong;
        }
        fail("byte %zu of %zu is wrong", at + wrong, length);
    }
}

uint64_t pattern_bytes_copied(void)
{
    return bytes_copied;
}
