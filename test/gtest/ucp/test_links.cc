/* SPDX-License-Identifier: BSD-3-Clause
 * What depends on the link between two GPUs, and on their generation. */

#include "common/fixture.h"

#include <abi/layout.h>

extern "C" {
#include "cuda/nvlink.h"
#include <ucs/algorithm/crc.h>
}

using namespace cis_test;

namespace
{

class Link : public testing::Test
{
protected:
    void SetUp() override
    {
        SKIP_ON_STOCK();
        NEEDS_SIM();
    }

    /* Rank 0 sends a large message to another GPU, and rank 1 then gets. */
    static void expect_message_by(Job &job, const char *bytes, int mover)
    {
        job.rank(1).device(1);
        job.run(2, [&](Rank &r) {
            Traffic traffic(r, {Memory::PLAIN, 8});

            traffic.transfer(Api::TAG, 8 * MiB);
            EXPECT_EQ((r.id() == mover) ? 8 * MiB : 0, counter(bytes));

            const uint64_t before = counter("get_bytes");
            traffic.transfer(Api::GET, 8 * MiB);
            EXPECT_EQ(r.id() * 8 * MiB, counter("get_bytes") - before);
        });
    }
};

uint32_t gpu_name(int device)
{
    CUuuid uuid = {};

    EXPECT_EQ(CUDA_SUCCESS, cuDeviceGetUuid(&uuid, device));
    return ucs_crc32(0, &uuid, sizeof(uuid));
}

double estimate(const Iface &iface, uct_ep_operation_t operation)
{
    uct_perf_attr_t attr = {};

    attr.field_mask =
        UCT_PERF_ATTR_FIELD_OPERATION | UCT_PERF_ATTR_FIELD_BANDWIDTH;
    attr.operation = operation;
    CHECK_UCS(uct_iface_estimate_perf(iface.handle, &attr));
    return attr.bandwidth.shared;
}

} // namespace

TEST_F(Link, WithNvlinkTheReceiverGetsALargeMessage)
{
    Job job;

    expect_message_by(job, "get_bytes", 1);
}

TEST_F(Link, WithoutNvlinkTheSenderPutsIt)
{
    Job job;

    job.sim("NVLINKS", "0");
    expect_message_by(job, "put_bytes", 0);
}

TEST_F(Link, SoItDoesUnderUcpsOlderProtocols)
{
    Job job;

    job.sim("NVLINKS", "0").env("UCX_PROTO_ENABLE", "n");
    job.run(2, [](Rank &r) {
        Traffic(r, {Memory::PLAIN, 8}).transfer(Api::TAG, 8 * MiB);
        EXPECT_EQ(0U, counter("get_bytes"));
    });
}

TEST_F(Link, LinksThatAreDownDoNotCount)
{
    Job job;

    job.sim("FAIL", "nvmlDeviceGetNvLinkRemotePciInfo:1:1:1");
    expect_message_by(job, "put_bytes", 0);
}

TEST_F(Link, AskingForGetKeepsItWithoutNvlink)
{
    Job job;

    job.sim("NVLINKS", "0").setting("ENABLE_GET_ZCOPY", "on");
    expect_message_by(job, "get_bytes", 1);
}

TEST_F(Link, WithoutNvlinkNothingAbove64KiBIsGathered)
{
    Stage stage;

    stage.sim("NVLINKS", "0").setting("GATHER_TIME", "1000s");
    stage.play(4 * MiB, [](Importer &i) {
        constexpr size_t MOST = 64 * KiB;
        Hold hold;

        for (size_t n = 0; n < 16; ++n) {
            i.get(n * 2 * MOST, MOST + 1, n * 2 * MOST);
            EXPECT_EQ(n + 1, counter("batches"));
        }

        i.get(3 * MiB, MOST, 3 * MiB);
        EXPECT_EQ(16U, counter("batches"));
        hold.release();
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried((17 * MOST) + 16));
    });
}

/* Bridges join GPUs 0 and 1, and 2 and 3. No copy to the host uses one. */
TEST_F(Link, WithBridgesOnlyAJoinedPairGathersAbove64KiB)
{
    struct Case {
        int owners_device;
        Memory local;
        unsigned batches;
    };

    for (const Case &one :
         {Case{2, Memory::PLAIN, 8}, Case{3, Memory::PLAIN, 8},
          Case{0, Memory::PLAIN, 16}, Case{3, Memory::PINNED, 16}}) {
        Stage stage;

        stage.sim("DEVICES", "4").sim("NO_NVLINK", "0-2,0-3,1-2,1-3");
        stage.setting("GATHER_TIME", "1000s");
        stage.rank(0).device(2);
        stage.rank(1).device(one.owners_device);
        stage.play([&](Actor &me, const Remote &owner) {
            constexpr size_t SIZE = 128 * KiB;
            const Offer offer     = owner.offer(Memory::PLAIN, 16 * SIZE);
            const Buffer local(16 * SIZE, one.local);
            const Rkey rkey(offer.key);

            EXPECT_TRUE(me.reads(offer, rkey));
            const uint64_t before = counter("batches");
            const Route route;
            Hold hold;

            for (size_t at = 0; at < (16 * SIZE); at += SIZE) {
                EXPECT_TRUE(posted(
                    me.ep(offer).get({local, at, SIZE}, rkey, at, nullptr)));
            }

            EXPECT_EQ(one.batches, counter("batches") - before);
            hold.release();
            EXPECT_EQ(UCS_OK, me.ep(offer).flush());
            EXPECT_TRUE(local.holds(offer.seed));
            EXPECT_TRUE(route.carried(16 * SIZE));
        });
    }
}

TEST_F(Link, NvmlAndTheDriverNameAPairAlike)
{
    for (const bool has_links : {true, false}) {
        Job job;

        job.sim("DEVICES", "4").sim("NVLINKS", has_links ? "18" : "0");
        job.env("CUDA_VISIBLE_DEVICES", "3,1");
        job.run(1, [&](Rank &) {
            EXPECT_EQ(has_links, cis_nvlink_joins(gpu_name(0), gpu_name(1)));
            EXPECT_EQ(has_links, cis_nvlink_joins(gpu_name(1), gpu_name(0)));
            EXPECT_FALSE(cis_nvlink_joins(gpu_name(0), ~gpu_name(1)));
            EXPECT_EQ(has_links,
                      cis_nvlink_may_join(gpu_name(0), ~gpu_name(1)));
        });
    }
}

/* UCP takes a put wherever it takes stock's, so only a get follows the link. */
TEST_F(Link, BandwidthFollowsTheGenerationAndTheLink)
{
    struct Case {
        const char *capability, *links;
        double put, get;
    };

    for (const Case &one :
         {Case{"80", "12", 300e3, 300e3}, Case{"80", "0", 300e3, 150e3},
          Case{"103", "18", 800e3, 800e3}, Case{"107", "18", 1800e3, 1800e3}}) {
        Stage stage;

        stage.sim("CAPABILITY", one.capability).sim("NVLINKS", one.links);
        stage.play([&](Actor &me) {
            EXPECT_EQ(one.put * MiB, me.iface.attr.bandwidth.shared);
            EXPECT_EQ(one.put * MiB, estimate(me.iface, UCT_EP_OP_PUT_ZCOPY));
            EXPECT_EQ(one.get * MiB, estimate(me.iface, UCT_EP_OP_GET_ZCOPY));
        });
    }
}
