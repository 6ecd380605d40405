/* SPDX-License-Identifier: BSD-3-Clause
 * The bytes of the doctor's transfers. */
#include "pattern.h"

#include "../util.h"

#include <stdint.h>

static uint32_t words[CIS_BUFFER_SIZE / sizeof(uint32_t)];

/* No two words of a run are equal, so misplaced or stale data shows. */
static uint32_t word_of(unsigned message, size_t index)
{
    return (uint32_t)((message << 24) + index + 1) * 2654435761U;
}

CUresult cis_probe_fill(const cis_buffer_t *buffer, unsigned message,
                        bool is_source)
{
    CUresult result;

    for (size_t i = 0; i < CIS_COUNT(words); ++i) {
        words[i] = is_source ? word_of(message, i) : 0;
    }
    result = cis_gpu.MemcpyHtoD(buffer->address, words, sizeof(words));
    return (result == CUDA_SUCCESS) ? cis_gpu.CtxSynchronize() : result;
}

CUresult cis_probe_compare(const cis_buffer_t *buffer, unsigned message,
                           bool *right)
{
    CUresult result = cis_gpu.MemcpyDtoH(words, buffer->address, sizeof(words));

    *right = result == CUDA_SUCCESS;
    for (size_t i = 0; i < CIS_COUNT(words); ++i) {
        *right &= words[i] == word_of(message, i);
    }
    return result;
}
