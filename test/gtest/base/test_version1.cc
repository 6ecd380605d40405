/* SPDX-License-Identifier: BSD-3-Clause
 * Version 1 of the wire format, byte for byte. These bytes were laid out from
 * docs/wire-format.md, and stand for what released builds send: if a test here
 * fails, change the code or add a version, never the bytes. */

#include "channel/line.h"

using namespace cis_test;

namespace
{

Bytes from_hex(const std::string &text)
{
    Bytes bytes;

    for (const std::string &field : split(text, ' ')) {
        for (size_t i = 0; i < field.size(); i += 2) {
            bytes += char(std::stoi(field.substr(i, 2), nullptr, 16));
        }
    }

    return bytes;
}

/* Stands for a handle of the driver: first, first + 1 and so on. */
Bytes opaque(int first)
{
    Bytes bytes;

    for (int i = 0; i < 64; ++i) {
        bytes += char(first + i);
    }

    return bytes;
}

const Bytes KEY =
    from_hex("4349534b 01 03 00 03 fea2167d 01000000 "
             "0102030405060708 090a0b0c0d0e0f10 "
             "1112131415161718 191a1b1c1d1e1f20 "
             "0700000000000000 2122232425262728 980000f000000000 "
             "00002000007f0000 0000400000000000") +
    opaque(0x40) + opaque(0x80) +
    from_hex("3132333435363738 0900000002000000 01000000 f4a2167d");

const Bytes REFUSAL = from_hex("4349534b 01 00 0e 00 51c3a9f0") +
                      Bytes(224, '\0') + from_hex("51c3a9f0");

const Bytes DEVICE_ADDRESS = from_hex("01 2122232425262728 01000000efbeadde");
const Bytes IFACE_ADDRESS  = from_hex("01 0102030405060708 090a0b0c0d0e0f10");

Bytes message(const std::string &type_reason_handle_type,
              const std::string &rest)
{
    return from_hex("4349534d 01 " + type_reason_handle_type +
                    " 0500000000000000 1112131415161718 191a1b1c1d1e1f20 " +
                    rest);
}

const Bytes OPEN = message("01 00 01", "0900000002000000 20000000 02000000");
const Bytes REPLY =
    message("02 00 02", "0900000002000000 20000000 01000000 0000200000000000") +
    opaque(0x40);
const Bytes DENIAL = message("02 06 00", "0900000002000000 00000000 00000000");
const Bytes REVOKE = message("03 00 00", "0900000002000000 00000000 00000000");
const Bytes INVALIDATE =
    message("04 00 00", "0900000002000000 00000000 00000000");
const Bytes DONE = message("05 00 00", "0900000002000000 00000000 00000000");

constexpr cis_id_t PROCESS      = {{0x0807060504030201, 0x100f0e0d0c0b0a09}};
constexpr cis_id_t EXPORT       = {{0x1817161514131211, 0x201f1e1d1c1b1a19}};
constexpr uint64_t NODE         = 0x2827262524232221;
constexpr uint64_t REGISTRATION = 0x200000009;

Bytes encode_key(cis_key_body_t body, uint64_t registration, uint32_t flags)
{
    Bytes packed(sizeof(cis_key_t), '\0');

    cis_key_seal(&body);
    cis_key_write(&body, registration, flags, packed.data());
    return packed;
}

cis_key_body_t pool_key()
{
    cis_key_body_t body = {};

    body.kind           = CIS_KIND_POOL;
    body.handle_types   = CIS_HANDLE_FD | CIS_HANDLE_FABRIC;
    body.chunk_count    = 1;
    body.process        = PROCESS;
    body.export_id      = EXPORT;
    body.serial         = 7;
    body.node           = NODE;
    body.network        = 0xf0000098;
    body.base           = 0x7f0000200000;
    body.size           = 4 * MiB;
    body.ticket.pool_id = 0x3837363534333231;
    memcpy(body.ticket.handle, opaque(0x40).data(), CIS_OPAQUE_SIZE);
    memcpy(body.ticket.pool_pointer, opaque(0x80).data(), CIS_OPAQUE_SIZE);
    return body;
}

/* From a heap block of just that size, at an odd address. */
cis_reason_t parse(const Bytes &bytes)
{
    std::vector<char> block(bytes.size() + 1);
    cis_key_t key;

    memcpy(&block[1], bytes.data(), bytes.size());
    return cis_key_parse(&block[1], &key);
}

bool is_valid_message(const Bytes &bytes)
{
    cis_packet_t packet = {};

    memcpy(&packet, bytes.data(), bytes.size());
    return cis_packet_is_valid(&packet, bytes.size());
}

cis_message_t head(cis_message_type_t type)
{
    cis_message_t made = cis_message_make(type, 5);

    made.export_id    = EXPORT;
    made.registration = REGISTRATION;
    return made;
}

Bytes with_byte(Bytes bytes, size_t offset, int value)
{
    bytes.at(offset) = char(value);
    return bytes;
}

} // namespace

TEST(Version1, KeysAreWrittenAndRead)
{
    cis_key_body_t refusal = {};
    cis_key_t key          = {};

    EXPECT_TRUE(same_bytes(
        KEY, encode_key(pool_key(), REGISTRATION, CIS_KEY_PEER_ERRORS)));
    EXPECT_EQ(CIS_USABLE, cis_key_parse(KEY.data(), &key));
    EXPECT_TRUE(same_bytes(KEY, bytes_of(key)));

    refusal.reason = CIS_REASON_VMM_NOT_EXPORTABLE;
    EXPECT_TRUE(same_bytes(REFUSAL, encode_key(refusal, 0, 0)));
    EXPECT_EQ(CIS_REASON_VMM_NOT_EXPORTABLE, parse(REFUSAL));
}

TEST(Version1, NumbersKeepTheirMeaning)
{
    const std::vector<int> reasons = {CIS_USABLE,
                                      CIS_REASON_NO_CONTEXT,
                                      CIS_REASON_NO_PEER_ACCESS,
                                      CIS_REASON_TOO_MANY_PEERS,
                                      CIS_REASON_OUT_OF_MEMORY,
                                      CIS_REASON_OPEN_REFUSED,
                                      CIS_REASON_STALE_KEY,
                                      CIS_REASON_DAMAGED_KEY,
                                      CIS_REASON_NEWER_KEY,
                                      CIS_REASON_PEER_UNREACHABLE,
                                      CIS_REASON_OWN_PROCESS,
                                      CIS_REASON_NOT_DEVICE_MEMORY,
                                      CIS_REASON_MANAGED_MEMORY,
                                      CIS_REASON_POOL_NOT_EXPORTABLE,
                                      CIS_REASON_VMM_NOT_EXPORTABLE,
                                      CIS_REASON_VMM_HOLE,
                                      CIS_REASON_EXPORT_FAILED,
                                      CIS_REASON_NO_FABRIC};

    for (size_t i = 0; i < reasons.size(); ++i) {
        EXPECT_EQ(int(i), reasons[i]);
    }

    EXPECT_EQ(1, CIS_KIND_LEGACY);
    EXPECT_EQ(2, CIS_KIND_VMM);
    EXPECT_EQ(32, CIS_MAX_HANDLES);
}

TEST(Version1, AddressesAreWrittenAndRead)
{
    cis_device_address_t device = {};
    cis_id_t process            = {};

    ASSERT_TRUE(cis_device_address_parse(DEVICE_ADDRESS.data(),
                                         DEVICE_ADDRESS.size(), &device));
    EXPECT_EQ(NODE, uint64_t{device.node});
    EXPECT_EQ(0xdeadbeef00000001, uint64_t{device.fabric});
    EXPECT_EQ(DEVICE_ADDRESS, bytes_of(device));

    ASSERT_TRUE(cis_iface_address_parse(IFACE_ADDRESS.data(),
                                        IFACE_ADDRESS.size(), &process));
    EXPECT_EQ(bytes_of(PROCESS), bytes_of(process));
    EXPECT_EQ(IFACE_ADDRESS,
              bytes_of(cis_iface_address_t{CIS_WIRE_VERSION, PROCESS}));
}

TEST(Version1, MessagesAreWrittenAndRead)
{
    cis_message_t open   = head(CIS_MESSAGE_OPEN);
    cis_message_t denial = head(CIS_MESSAGE_REPLY);
    cis_packet_t reply   = {head(CIS_MESSAGE_REPLY), {{UNIT, {}}}};

    open.handle_type = CIS_HANDLE_FD;
    open.first       = 32;
    open.count       = 2;
    EXPECT_EQ(OPEN, bytes_of(open));

    reply.head.handle_type = CIS_HANDLE_FABRIC;
    reply.head.first       = 32;
    reply.head.count       = 1;
    memcpy(reply.handles[0].fabric, opaque(0x40).data(), CIS_OPAQUE_SIZE);
    EXPECT_EQ(REPLY,
              bytes_of(reply).substr(0, cis_message_length(&reply.head)));

    denial.reason = CIS_REASON_STALE_KEY;
    EXPECT_EQ(DENIAL, bytes_of(denial));
    EXPECT_EQ(REVOKE, bytes_of(head(CIS_MESSAGE_REVOKE)));
    EXPECT_EQ(INVALIDATE, bytes_of(head(CIS_MESSAGE_INVALIDATE)));
    EXPECT_EQ(DONE, bytes_of(head(CIS_MESSAGE_DONE)));

    for (const Bytes &bytes : {OPEN, REPLY, DENIAL, REVOKE, INVALIDATE, DONE}) {
        EXPECT_TRUE(is_valid_message(bytes));
        EXPECT_FALSE(is_valid_message(bytes + '\0'));
        EXPECT_FALSE(is_valid_message(bytes.substr(0, bytes.size() - 1)));
        EXPECT_FALSE(is_valid_message(with_byte(bytes, 4, 0)));
        EXPECT_FALSE(is_valid_message(with_byte(bytes, 4, 2)));
    }
}

/* They may be shorter than ours, which AddressSanitizer would notice. */
TEST(Version1, RefusesOtherVersionsUnread)
{
    cis_device_address_t device = {};
    cis_id_t process            = {};

    EXPECT_EQ(CIS_REASON_NEWER_KEY, parse(with_byte(KEY, 4, 2).substr(0, 5)));
    EXPECT_EQ(CIS_REASON_DAMAGED_KEY, parse(with_byte(KEY, 4, 0).substr(0, 5)));
    for (const char version : {'\0', '\2'}) {
        EXPECT_FALSE(cis_device_address_parse(&version, SIZE_MAX, &device));
        EXPECT_FALSE(cis_iface_address_parse(&version, SIZE_MAX, &process));
    }
}

/* What a later release may add without a new version. */
TEST(Version1, ToleratesNewReasonsAndFlags)
{
    cis_key_body_t refusal = {};

    refusal.reason = 200;
    EXPECT_EQ(CIS_REASON_EXPORT_FAILED, parse(encode_key(refusal, 0, 0)));
    EXPECT_EQ(CIS_USABLE, parse(encode_key(pool_key(), 1, 0x80000000)));
}
