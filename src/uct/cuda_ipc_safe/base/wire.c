/* SPDX-License-Identifier: BSD-3-Clause
 * Checks on the keys and addresses that arrive from another process.
 */

#include "wire.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "as on the wire");
_Static_assert(sizeof(cis_key_t) == 248, "version 3; UCP allows 255");
_Static_assert(sizeof(cis_device_address_t) == 17, "version 3");
_Static_assert(sizeof(cis_iface_address_t) == 17, "version 3");

/* UCP may pack and unpack a key for each message, which a CRC would slow. Each
 * step is one to one, so any change within one word changes the result. */
static uint64_t check_of(const cis_key_t *key)
{
    uint64_t check = 0;

#pragma GCC unroll 32
    for (size_t at = 0; at < offsetof(cis_key_t, check); at += sizeof(check)) {
        uint64_t word;

        memcpy(&word, (const char *)key + at, sizeof(word));
        check = cis_mix(check, word);
    }

    return check;
}

void cis_key_seal(cis_key_t *key)
{
    key->magic   = CIS_KEY_MAGIC;
    key->version = CIS_WIRE_VERSION;
    key->check   = check_of(key);
}

bool cis_region_is_consistent(const cis_region_t *region)
{
    const unsigned known_types = CIS_HANDLE_FD | CIS_HANDLE_FABRIC;

    return (region->id != 0) && (region->kind > CIS_KIND_NONE) &&
           (region->kind < CIS_KIND_LAST) && (region->base != 0) &&
           (cis_region_end(region) > region->base) &&
           ((region->handle_types & ~known_types) == 0) &&
           ((region->handle_types == 0) == (region->kind == CIS_KIND_LEGACY));
}

static bool is_consistent(const cis_key_t *key)
{
    const cis_region_t table = cis_key_table(key);

    return cis_region_is_consistent(&key->region) &&
           (!(key->flags & CIS_KEY_CHUNK_TABLE) ||
            ((table.kind == CIS_KIND_VMM) &&
             cis_region_is_consistent(&table))) &&
           (cis_key_start(key) <= key->region.base) &&
           (cis_key_end(key) >= cis_region_end(&key->region));
}

cis_reason_t cis_key_parse(const void *packed, cis_key_t *key)
{
    memcpy(key, packed, offsetof(cis_key_t, reason));
    if (key->magic != CIS_KEY_MAGIC) {
        return CIS_REASON_DAMAGED_KEY;
    }

    if (key->version != CIS_WIRE_VERSION) {
        return CIS_REASON_NEWER_KEY;
    }

    memcpy(key, packed, sizeof(*key));
    if (key->check != check_of(key)) {
        return CIS_REASON_DAMAGED_KEY;
    }

    if (key->reason != CIS_USABLE) {
        return cis_reason_from_wire(key->reason);
    }

    return is_consistent(key) ? CIS_USABLE : CIS_REASON_DAMAGED_KEY;
}

static bool address_parse(const void *data, size_t length, void *address,
                          size_t size)
{
    if ((data == NULL) || (length < size) ||
        (*(const uint8_t *)data != CIS_WIRE_VERSION)) {
        return false;
    }

    memcpy(address, data, size);
    return true;
}

bool cis_device_address_parse(const void *data, size_t length,
                              cis_device_address_t *address)
{
    return address_parse(data, length, address, sizeof(*address));
}

bool cis_iface_address_parse(const void *data, size_t length, cis_id_t *process)
{
    cis_iface_address_t address;

    if (!address_parse(data, length, &address, sizeof(address))) {
        return false;
    }

    *process = address.process;
    return true;
}
