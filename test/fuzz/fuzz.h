/* SPDX-License-Identifier: BSD-3-Clause
 * What the fuzz targets share.
 */
#ifndef CIS_FUZZ_H
#define CIS_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Unlike assert, it stays in every build. */
#define REQUIRE(condition)                                                     \
    do {                                                                       \
        if (!(condition)) {                                                    \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__,         \
                    #condition);                                               \
            abort();                                                           \
        }                                                                      \
    } while (0)

/* data is a heap block of exactly size bytes, so ASan sees any read past it. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
