/* SPDX-License-Identifier: BSD-3-Clause
 * Tables of chunks. Each input is checked as it is, and again with its count
 * and its check put right.
 */
#include "base/chunk_table.h"
#include "fuzz.h"

#include <ucs/algorithm/crc.h>

static const cis_id_t process = {{1, 2}}, stranger = {{1, 3}};

/* What the importer takes for granted about a valid table. */
static bool check(const cis_chunk_table_t *table, size_t length)
{
    uint64_t end = 0;

    if (!cis_chunk_table_is_valid(table, length, &process)) {
        return false;
    }

    REQUIRE(!cis_chunk_table_is_valid(table, length, &stranger));
    for (uint64_t i = 0; i < table->count; ++i) {
        const cis_region_t *region = &cis_chunk_entries(table)[i].region;

        REQUIRE((region->id != 0) && (region->size != 0) &&
                (region->base >= end));
        REQUIRE(!__builtin_add_overflow(region->base, region->size, &end));
        REQUIRE(region->kind == CIS_KIND_VMM);
    }
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    cis_chunk_table_t *table = malloc(size + 1);

    REQUIRE(table != NULL);
    memcpy(table, data, size);
    check(table, size);
    if ((size >= sizeof(*table)) && (size <= CIS_CHUNK_TABLE_SIZE)) {
        size_t length, bit;

        table->count = (size - sizeof(*table)) / sizeof(cis_chunk_entry_t);
        length       = cis_chunk_table_length(table->count);
        bit          = ucs_crc32(0, data, size) % (8 * length);
        cis_chunk_table_seal(table, &process);
        check(table, length);
        ((uint8_t *)table)[bit / 8] ^= 1U << (bit % 8);
        REQUIRE(!check(table, length));
    }

    free(table);
    return 0;
}
