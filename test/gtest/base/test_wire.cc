/* SPDX-License-Identifier: BSD-3-Clause
 * What the loaded module sends, and what it makes of other versions. */

#include "channel/line.h"

#include <sys/stat.h>
#include <ucs/sys/uid.h>

using namespace cis_test;

namespace
{

/* The offsets are those of wire version 3, so a struct that moves one fails. */
template <typename T> T at(const Key &key, size_t offset)
{
    T value = {};

    memcpy(&value, key.packed + offset, sizeof(value));
    return value;
}

uint64_t check_of(const Key &key)
{
    uint64_t check = 0;

    for (size_t offset = 0; offset < 240; offset += 8) {
        check = (check ^ at<uint64_t>(key, offset)) * 0x9e3779b97f4a7c15;
        check = (check << 32) | (check >> 32);
    }
    return check;
}

} // namespace

TEST(Wire, TheModuleFillsInAPlainKey)
{
    Stage().play([](Actor &me) {
        const Offer offer   = me.offer(Memory::PLAIN, 2 * UNIT);
        const Key &key      = offer.key;
        const uint64_t node = ucs_get_system_id();
        struct stat network = {};

        ASSERT_EQ(0, stat("/proc/self/ns/net", &network));
        ASSERT_EQ(248U, key.packed_size);
        EXPECT_EQ(Bytes("CISK\3\0\0\0", 8), bytes_of(key.packed).substr(0, 8));
        EXPECT_EQ(node, at<uint64_t>(key, 32));
        EXPECT_EQ(network.st_ino, at<uint32_t>(key, 40));
        EXPECT_EQ(key.address, at<uint64_t>(key, 72));
        EXPECT_EQ(2 * UNIT, at<uint64_t>(key, 80));
        EXPECT_EQ(CIS_KIND_LEGACY, at<uint32_t>(key, 100));
        EXPECT_EQ(Bytes(72, '\0'), bytes_of(key.packed).substr(168, 72));
        EXPECT_EQ(check_of(key), at<uint64_t>(key, 240));

        const UctAddress &address = offer.address;

        EXPECT_EQ(17U, address.device_length);
        EXPECT_EQ('\3' + bytes_of(node), bytes_of(address.device).substr(0, 9));
        EXPECT_EQ('\3' + bytes_of(key.packed).substr(8, 16),
                  bytes_of(address.iface).substr(0, address.iface_length));
    });
}

TEST(Wire, TheModuleFillsInAKeyToChunks)
{
    Stage().play([](Actor &me) {
        const Offer whole   = me.offer(Memory::VMM_FD, 4 * UNIT, 4);
        const Key key       = me.slice(whole, UNIT + 1, UNIT).key;
        const uint64_t base = whole.key.address;

        for (const auto &[offset, value] :
             {std::pair<size_t, uint64_t>{72, base + UNIT},
              {80, UNIT},
              {168, base + UNIT},
              {176, base + (3 * UNIT)},
              {184, at<uint64_t>(whole.key, 184)},
              {200, 2},
              {240, check_of(key)}}) {
            EXPECT_EQ(value, at<uint64_t>(key, offset)) << offset;
        }
        EXPECT_EQ(CIS_KIND_VMM, at<uint8_t>(key, 100));
        EXPECT_EQ(CIS_HANDLE_FD, at<uint8_t>(key, 101));
        EXPECT_NE(0U, at<uint64_t>(key, 184));
        EXPECT_GT(at<uint64_t>(key, 192), at<uint64_t>(key, 64));
    });
}

TEST(Wire, AKeyThatNamesNoTableButSaysSoIsDamaged)
{
    Stage(Memory::VMM_FABRIC).play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::VMM_FABRIC);
        cis_key_t changed = contents(offer.key);

        changed.flags |= CIS_KEY_CHUNK_TABLE;
        EXPECT_TRUE(falls_back(resealed(offer.key, changed), "damaged_key"));
        EXPECT_TRUE(me.reads(offer));
    });
}

TEST(Wire, OtherVersionsFallBackEvenWhenCached)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer();
        Offer newer       = offer;
        LogCapture log;

        EXPECT_TRUE(me.reads(offer));
        for (const uint8_t version : {1, 2, 4}) {
            newer.key.packed[VERSION_OFFSET] = version;
            EXPECT_TRUE(falls_back(newer.key, "newer_key"));
        }
        EXPECT_EQ(1U, log.take("same release").size());

        EXPECT_TRUE(me.iface.can_reach(offer.address));
        ++newer.address.device[0];
        EXPECT_FALSE(me.iface.can_reach(newer.address));
        newer.address = offer.address;
        ++newer.address.iface[0];
        EXPECT_FALSE(me.iface.can_reach(newer.address));
    });
}
