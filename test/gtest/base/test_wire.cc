/* SPDX-License-Identifier: BSD-3-Clause
 * What the loaded module sends, and what it makes of other versions. */

#include "channel/line.h"

#include <sys/stat.h>
#include <ucs/sys/uid.h>

using namespace cis_test;

TEST(Wire, TheModuleFillsInVersion1)
{
    Stage().play([](Actor &me) {
        const Offer offer   = me.offer(Memory::PLAIN, 2 * UNIT);
        const uint64_t node = ucs_get_system_id();
        struct stat network = {};
        cis_key_t key       = {};

        ASSERT_EQ(0, stat("/proc/self/ns/net", &network));
        ASSERT_EQ(240U, offer.key.packed_size);
        ASSERT_EQ(CIS_USABLE, cis_key_parse(offer.key.packed, &key));
        EXPECT_EQ(CIS_KIND_LEGACY, key.body.kind);
        EXPECT_EQ(0, key.body.handle_types);
        EXPECT_EQ(1U, key.body.chunk_count);
        EXPECT_EQ(node, key.body.node);
        EXPECT_EQ(network.st_ino, key.body.network);
        EXPECT_EQ(offer.key.address, key.body.base);
        EXPECT_EQ(2 * UNIT, key.body.size);
        EXPECT_EQ(Bytes(CIS_OPAQUE_SIZE, '\0'),
                  bytes_of(key.body.ticket.pool_pointer));

        const UctAddress &address = offer.address;
        EXPECT_EQ(17U, address.device_length);
        EXPECT_EQ('\1' + bytes_of(node), bytes_of(address.device).substr(0, 9));
        EXPECT_EQ('\1' + bytes_of(key.body.process),
                  bytes_of(address.iface).substr(0, address.iface_length));
    });
}

/* The offsets are those of docs/wire-format.md. */
TEST(Wire, TheModuleFillsInVersion2ForASegment)
{
    Stage().play([](Actor &me) {
        const Offer whole   = me.offer(Memory::VMM_FD, 4 * UNIT, 4);
        const Key key       = me.slice(whole, UNIT + 1, UNIT).key;
        const Bytes bytes   = bytes_of(key.packed).substr(0, key.packed_size);
        const uint64_t base = whole.key.address;
        uint64_t check      = 0;

        EXPECT_EQ(Bytes("CISK\2\0\0\0\2\0\0\0", 12), bytes.substr(0, 12));
        EXPECT_EQ(bytes_of(whole.address.iface).substr(1, 16),
                  bytes.substr(16, 16));
        EXPECT_EQ(bytes_of(ucs_get_system_id()), bytes.substr(32, 8));
        for (const auto &[offset, value] : {std::pair<size_t, uint64_t>{48, 2},
                                            {56, 4},
                                            {80, base},
                                            {88, 4 * UNIT},
                                            {96, base + UNIT},
                                            {104, base + (3 * UNIT)},
                                            {128, 2},
                                            {136, base + UNIT},
                                            {144, UNIT},
                                            {152, CIS_HANDLE_FD}}) {
            EXPECT_EQ(bytes_of(value), bytes.substr(offset, 8)) << offset;
        }

        for (size_t at = 0; at < 232; at += 8) {
            uint64_t word = 0;

            memcpy(&word, &bytes[at], sizeof(word));
            check = (check ^ word) * 0x9e3779b97f4a7c15;
            check ^= check >> 32;
        }
        EXPECT_EQ(bytes_of(check), bytes.substr(232));
    });
}

/* CI builds the module of the first release, and names its folder. */
TEST(Wire, AJobMayMixThisBuildWithTheFirstRelease)
{
    const char *released = getenv("CIS_TEST_RELEASED_MODULE");

    if (released == nullptr) {
        GTEST_SKIP() << "needs CIS_TEST_RELEASED_MODULE; see .ci/run mixed";
    }

    for (const Memory kind : SHAREABLE) {
        for (const int old : {0, 1}) {
            Stage stage(kind);

            stage.rank(old)
                .env("UCX_PLUGIN_PATH", released)
                .allow_log("newer_key")
                .unset_env("UCX_CUDA_IPC_SAFE_SHORT_TIMEOUT");
            stage.run(2, [=](Rank &r) {
                Traffic traffic(r, {kind, 3});

                /* Only rank 1 unpacks, and the release cannot read a span. */
                traffic.all(((kind == Memory::VMM_FD) && (old == 1))
                                ? Path::ANY
                                : Path::DIRECT);
                traffic.transfer(Api::TAG, Traffic::MOST, Path::ANY, 1);
                traffic.buffer.free();
                r.barrier(&traffic.ucp);
                EXPECT_TRUE(eventually([] { return bool(imports_nothing()); }));
            });
        }
    }
}

TEST(Wire, OtherVersionsFallBackEvenWhenCached)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer();
        Offer newer       = offer;
        LogCapture log;

        EXPECT_TRUE(me.reads(offer));
        newer.key.packed[VERSION_OFFSET] = 3;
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
