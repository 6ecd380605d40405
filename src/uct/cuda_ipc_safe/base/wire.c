/* SPDX-License-Identifier: BSD-3-Clause
 * Checks on everything that arrives from another process.
 */
#include "wire.h"

#include <ucs/algorithm/crc.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "as on the wire");
_Static_assert(sizeof(cis_key_t) == 240, "version 1; UCP allows 255");
_Static_assert(sizeof(cis_device_address_t) == 17, "version 1");
_Static_assert(sizeof(cis_iface_address_t) == 17, "version 1");
_Static_assert(sizeof(cis_message_t) == 48, "version 1");
_Static_assert(sizeof(cis_handle_t) == 72, "version 1");

static uint32_t checksum_of(cis_key_body_t body)
{
    body.checksum = 0;
    return ucs_crc32(0, &body, sizeof(body));
}

void cis_key_seal(cis_key_body_t *body)
{
    body->magic    = CIS_KEY_MAGIC;
    body->version  = CIS_WIRE_VERSION;
    body->checksum = checksum_of(*body);
}

static bool is_consistent(const cis_key_body_t *body)
{
    const unsigned known_types = CIS_HANDLE_FD | CIS_HANDLE_FABRIC;

    return (body->kind > CIS_KIND_NONE) && (body->kind < CIS_KIND_LAST) &&
           (body->base != 0) && ((body->base + body->size) > body->base) &&
           (body->chunk_count > 0) && !cis_key_is_chunk(body) &&
           ((body->chunk_count == 1) || (body->kind == CIS_KIND_VMM)) &&
           ((body->handle_types & ~known_types) == 0) &&
           ((body->handle_types == 0) == (body->kind == CIS_KIND_LEGACY));
}

cis_reason_t cis_key_parse(const void *packed, cis_key_t *key)
{
    cis_reason_t reason = cis_key_check_format(packed);

    if (reason != CIS_USABLE) {
        return reason;
    }

    memcpy(key, packed, sizeof(*key));
    if ((key->body.checksum != checksum_of(key->body)) ||
        !cis_key_tail_is_intact(key)) {
        return CIS_REASON_DAMAGED_KEY;
    }

    if (key->body.reason != CIS_USABLE) {
        return cis_reason_from_wire(key->body.reason);
    }

    return is_consistent(&key->body) ? CIS_USABLE : CIS_REASON_DAMAGED_KEY;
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

static unsigned handle_count(const cis_message_t *message)
{
    return (message->type == CIS_MESSAGE_REPLY) ? message->count : 0;
}

size_t cis_message_length(const cis_message_t *message)
{
    return sizeof(*message) + (handle_count(message) * sizeof(cis_handle_t));
}

unsigned cis_message_fd_count(const cis_message_t *message)
{
    return (message->handle_type == CIS_HANDLE_FD) ? handle_count(message) : 0;
}

bool cis_packet_is_valid(const cis_packet_t *packet, size_t length)
{
    const cis_message_t *head = &packet->head;

    if ((length < sizeof(*head)) || (head->magic != CIS_MESSAGE_MAGIC)) {
        return false;
    }

    if (head->type == CIS_MESSAGE_LIST) {
        return (head->version == CIS_SPAN_VERSION) &&
               (length == sizeof(*head)) && (head->first < head->count);
    }

    if ((head->version != CIS_WIRE_VERSION) ||
        (head->type < CIS_MESSAGE_OPEN) || (head->type > CIS_MESSAGE_DONE) ||
        (head->count > CIS_MAX_HANDLES) ||
        (length != cis_message_length(head))) {
        return false;
    }

    return (head->count == 0) ||
           ((head->type <= CIS_MESSAGE_REPLY) && (head->reason == CIS_USABLE) &&
            ((head->handle_type == CIS_HANDLE_FD) ||
             (head->handle_type == CIS_HANDLE_FABRIC)));
}
