/* SPDX-License-Identifier: BSD-3-Clause
 * What the loaded module sends, and what it makes of other versions. */

#include "channel/line.h"

#include <sys/stat.h>
#include <ucs/sys/uid.h>

using namespace cis_test;

TEST(Wire, TheModuleFillsInVersion1)
{
    Stage().play([](Actor &me) {
        const Offer offer   = me.offer(Memory::VMM_FD, 2 * UNIT, 2);
        const uint64_t node = ucs_get_system_id();
        struct stat network = {};
        cis_key_t key       = {};

        ASSERT_EQ(0, stat("/proc/self/ns/net", &network));
        ASSERT_EQ(240U, offer.key.packed_size);
        ASSERT_EQ(CIS_USABLE, cis_key_parse(offer.key.packed, &key));
        EXPECT_EQ(CIS_KIND_VMM, key.body.kind);
        EXPECT_EQ(CIS_HANDLE_FD, key.body.handle_types);
        EXPECT_EQ(2U, key.body.chunk_count);
        EXPECT_EQ(node, key.body.node);
        EXPECT_EQ(network.st_ino, key.body.network);
        EXPECT_EQ(offer.key.address, key.body.base);
        EXPECT_EQ(2 * UNIT, key.body.size);
        EXPECT_EQ(bytes_of(cis_ticket_t{}), bytes_of(key.body.ticket));

        const UctAddress &address = offer.address;
        EXPECT_EQ(17U, address.device_length);
        EXPECT_EQ('\1' + bytes_of(node), bytes_of(address.device).substr(0, 9));
        EXPECT_EQ('\1' + bytes_of(key.body.process),
                  bytes_of(address.iface).substr(0, address.iface_length));
    });
}

TEST(Wire, OtherVersionsFallBackEvenWhenCached)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer();
        Offer newer       = offer;
        LogCapture log;

        EXPECT_TRUE(me.reads(offer));
        ++newer.key.packed[4];
        EXPECT_TRUE(falls_back(newer.key, "newer_key"));
        EXPECT_TRUE(falls_back(newer.key, "newer_key"));
        EXPECT_EQ(1U, log.take("same release").size());

        EXPECT_TRUE(me.iface.can_reach(offer.address));
        ++newer.address.device[0];
        EXPECT_FALSE(me.iface.can_reach(newer.address));
        newer.address = offer.address;
        ++newer.address.iface[0];
        EXPECT_FALSE(me.iface.can_reach(newer.address));
    });
}
