/* SPDX-License-Identifier: BSD-3-Clause
 * Packed keys. Each input is parsed as it is, and again with its checksums put
 * right, since a fuzzer would not get past them by itself.
 */
#include "base/span_key.h"
#include "fuzz.h"

#include <ucs/algorithm/crc.h>

/* What the rest of the module takes for granted about a usable key. */
static void check_usable(const cis_key_t *key, const void *packed)
{
    const cis_key_body_t *body = &key->body;
    uint64_t end;

    REQUIRE(memcmp((const char *)key, packed, sizeof(*key)) == 0);
    REQUIRE((body->base != 0) && (body->size != 0));
    REQUIRE(!__builtin_add_overflow(body->base, body->size, &end));
    REQUIRE(body->reason == CIS_USABLE);

    if (body->kind == CIS_KIND_LEGACY) {
        REQUIRE((body->chunk_count == 1) && (body->handle_types == 0));
        return;
    }

    REQUIRE((body->handle_types != 0) &&
            (body->handle_types <= (CIS_HANDLE_FD | CIS_HANDLE_FABRIC)));
    REQUIRE(((body->kind == CIS_KIND_POOL) && (body->chunk_count == 1)) ||
            ((body->kind == CIS_KIND_VMM) && (body->chunk_count >= 1)));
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
    cis_key_seal(&key.body);
    cis_key_write(&key.body, key.tail.registration, key.tail.flags, packed);
    parse(packed);

    packed[bit / 8] ^= 1U << (bit % 8);
    REQUIRE((parse(packed) == CIS_REASON_DAMAGED_KEY) ||
            (parse(packed) == CIS_REASON_NEWER_KEY));
}

/* The input's chunk also stands for one from a list. */
static void parse_as_span(const uint8_t *data)
{
    cis_span_key_t sealed, span;
    cis_chunk_info_t listed;
    cis_key_t chunk;
    uint64_t end;

    memcpy(&sealed, data, sizeof(sealed));
    cis_span_key_seal(&sealed);
    REQUIRE(cis_is_span_key(&sealed));
    if (cis_span_key_parse(&sealed, &span) == CIS_USABLE) {
        REQUIRE(!__builtin_add_overflow(span.segment.base, span.segment.size,
                                        &end));
        REQUIRE((span.segment.base <= span.start) && (span.start < span.end) &&
                (span.end <= end));
        REQUIRE(cis_span_key_of_chunk(&span, &span.first, &chunk));

        memcpy(&listed, span.fabric, sizeof(listed));
        if (cis_span_key_of_chunk(&span, &listed, &chunk)) {
            REQUIRE((chunk.body.base >= span.segment.base) &&
                    (chunk.body.base < end) &&
                    (chunk.body.size <= (end - chunk.body.base)));
        }
    }

    ((uint8_t *)&sealed)[data[0] % sizeof(sealed)] ^= 1U << (data[1] % 8);
    REQUIRE(cis_span_key_parse(&sealed, &span) == CIS_REASON_DAMAGED_KEY);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const size_t format_size = offsetof(cis_key_body_t, version) + 1;

    /* UCX gives unpack no length. A key in another format may be as short as
     * its magic number and version, and must be refused on those alone. */
    if (size >= sizeof(cis_key_t)) {
        parse(data);
        parse_resealed(data);
        parse_as_span(data);
    } else if ((size >= format_size) &&
               (cis_key_check_format(data) != CIS_USABLE)) {
        REQUIRE(parse(data) != CIS_USABLE);
    }

    return 0;
}
