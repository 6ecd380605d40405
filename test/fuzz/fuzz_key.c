/* SPDX-License-Identifier: BSD-3-Clause
 * Packed keys. Each input is parsed as it is, and again with its check put
 * right, since a fuzzer would not get past that by itself.
 */
#include "base/wire.h"
#include "fuzz.h"

#include <ucs/algorithm/crc.h>

/* What the rest of the module takes for granted about a usable key. */
static void check_usable(const cis_key_t *key, const void *packed)
{
    const cis_region_t *region = &key->region;
    uint64_t end;

    REQUIRE(memcmp((const char *)key, packed, sizeof(*key)) == 0);
    REQUIRE((region->id != 0) && (region->base != 0) && (region->size != 0));
    REQUIRE(!__builtin_add_overflow(region->base, region->size, &end));
    REQUIRE((cis_key_start(key) <= region->base) && (end <= cis_key_end(key)));
    REQUIRE(key->reason == CIS_USABLE);

    if (region->kind == CIS_KIND_LEGACY) {
        REQUIRE(region->handle_types == 0);
        return;
    }

    REQUIRE((region->handle_types != 0) &&
            (region->handle_types <= (CIS_HANDLE_FD | CIS_HANDLE_FABRIC)));
    REQUIRE((region->kind == CIS_KIND_POOL) || (region->kind == CIS_KIND_VMM));
}

static cis_reason_t parse(const void *packed)
{
    cis_key_t key;
    cis_reason_t reason = cis_key_parse(packed, &key);

    REQUIRE((unsigned)reason < CIS_REASON_LAST);
    if (reason == CIS_USABLE) {
        check_usable(&key, packed);
    }

    return reason;
}

static void parse_resealed(const uint8_t *data)
{
    /* Keys lie at any alignment within UCP's. */
    _Alignas(cis_key_t) uint8_t storage[1 + sizeof(cis_key_t)];
    uint8_t *packed = storage + 1;
    cis_key_t key;
    size_t bit;

    memcpy(&key, data, sizeof(key));
    bit = ucs_crc32(0, data, sizeof(key)) % (8 * sizeof(key));
    cis_key_seal(&key);
    memcpy(packed, &key, sizeof(key));
    parse(packed);

    packed[bit / 8] ^= 1U << (bit % 8);
    REQUIRE((parse(packed) == CIS_REASON_DAMAGED_KEY) ||
            (parse(packed) == CIS_REASON_NEWER_KEY));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const size_t format_size = offsetof(cis_key_t, version) + 1;

    /* UCX gives unpack no length. A key in another format may be as short as
     * its magic number and version, and must be refused on those alone. */
    if (size >= sizeof(cis_key_t)) {
        parse(data);
        parse_resealed(data);
    } else if ((size >= format_size) &&
               (data[format_size - 1] != CIS_WIRE_VERSION)) {
        REQUIRE(parse(data) != CIS_USABLE);
    }

    return 0;
}
