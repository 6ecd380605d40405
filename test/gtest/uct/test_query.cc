/* SPDX-License-Identifier: BSD-3-Clause
 * What the transport tells UCP about itself and about its peers. */

#include "common/fixture.h"

#include <abi/layout.h>

using namespace cis_test;

namespace
{

uct_perf_attr_t estimate(const Iface &iface, uct_ep_operation_t operation)
{
    uct_perf_attr_t perf = {};

    perf.field_mask =
        UCT_PERF_ATTR_FIELD_OPERATION | UCT_PERF_ATTR_FIELD_SEND_PRE_OVERHEAD |
        UCT_PERF_ATTR_FIELD_SEND_POST_OVERHEAD | UCT_PERF_ATTR_FIELD_BANDWIDTH |
        UCT_PERF_ATTR_FIELD_LATENCY;
    perf.operation = operation;
    CHECK_UCS(uct_iface_estimate_perf(iface.handle, &perf));
    return perf;
}

double total(const uct_ppn_bandwidth_t &bandwidth)
{
    return bandwidth.dedicated + bandwidth.shared;
}

} // namespace

TEST(Query, DomainRegistersCudaMemory)
{
    Job().run(1, [](Rank &) {
        constexpr uint64_t flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_RKEY |
                                   uint64_t(UCT_MD_FLAG_INVALIDATE_RMA);
        const Md md;

        EXPECT_STREQ(component_name(), md.attr.component_name);
        EXPECT_EQ(flags, md.attr.cap.flags & flags);
        EXPECT_TRUE(md.attr.cap.reg_mem_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA));
        EXPECT_TRUE(md.attr.cap.access_mem_types &
                    UCS_BIT(UCS_MEMORY_TYPE_CUDA));
        EXPECT_FALSE(md.attr.cap.reg_mem_types & UCS_BIT(UCS_MEMORY_TYPE_HOST));
        EXPECT_GT(md.attr.rkey_packed_size, 0U);
        EXPECT_LE(md.attr.rkey_packed_size, 255U) << "UCP would abort";
    });
}

TEST(Query, DomainHasOneDeviceNamedAsStockNamesIt)
{
    Job().run(1, [](Rank &) {
        const Md md;
        uct_tl_resource_desc_t *resources = nullptr;
        unsigned count                    = 0;

        CHECK_UCS(uct_md_query_tl_resources(md.handle, &resources, &count));
        ASSERT_EQ(1U, count);
        EXPECT_STREQ(transport_name(), resources[0].tl_name);
        EXPECT_STREQ("cuda", resources[0].dev_name);
        EXPECT_EQ(UCT_DEVICE_TYPE_SHM, resources[0].dev_type);
        uct_release_tl_resource_list(resources);
    });
}

TEST(Query, InterfaceOffersWhatUcpNeeds)
{
    SKIP_ON_STOCK();
    Job().run(1, [](Rank &) {
        constexpr uint64_t flags =
            UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_PENDING |
            UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY |
            UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE;
        constexpr uint64_t events = UCT_IFACE_FLAG_EVENT_SEND_COMP |
                                    UCT_IFACE_FLAG_EVENT_RECV |
                                    UCT_IFACE_FLAG_EVENT_FD;
        const Md md;
        const Iface iface(md);
        const auto &cap = iface.attr.cap;

        EXPECT_EQ(flags, cap.flags & flags);
        EXPECT_EQ(events, cap.event_flags & events);
        EXPECT_FALSE(cap.flags &
                     (UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY))
            << "it would compete for host traffic";
        EXPECT_GE(cap.put.max_zcopy, 4096 * MiB);
        EXPECT_GE(cap.get.max_zcopy, 4096 * MiB);
        EXPECT_GE(cap.put.max_iov, 4U);
        EXPECT_GE(cap.get.max_iov, 4U);
        EXPECT_EQ(0U, cap.put.min_zcopy);
        EXPECT_EQ(0U, cap.get.min_zcopy);
    });
}

TEST(Query, OpeningCreatesNoContext)
{
    NEEDS_SIM();
    Job job;

    job.no_context();
    job.run(1, [](Rank &) {
        const Md md;
        Iface iface(md);

        EXPECT_EQ(UCS_OK, iface.flush());
        EXPECT_EQ(nullptr, current_context());
        EXPECT_EQ(0U, sim().counter(CUDASIM_CONTEXTS_CREATED));
    });
}

TEST(Query, OtherProcessesAreReachableButNotTheOwn)
{
    Stage().play([](Actor &me, const Remote &other) {
        const UctAddress remote = other.offer().address;

        EXPECT_TRUE(me.iface.can_reach(remote));
        EXPECT_TRUE(uct_iface_is_reachable(
            me.iface.handle, remote.device_addr(), remote.iface_addr()));
        EXPECT_FALSE(me.iface.can_reach(me.iface.address()));
        EXPECT_FALSE(me.iface.can_reach(Actor(me.rank).iface.address()));
    });
}

TEST(Query, AForeignAddressIsUnreachable)
{
    Stage().play([](Actor &me) {
        UctAddress foreign = me.iface.address();

        pattern(1, sizeof(foreign.device))
            .copy(reinterpret_cast<char *>(foreign.device),
                  sizeof(foreign.device));
        pattern(2, sizeof(foreign.iface))
            .copy(reinterpret_cast<char *>(foreign.iface),
                  sizeof(foreign.iface));
        EXPECT_FALSE(me.iface.can_reach(foreign));
    });
}

TEST(Query, AnEndpointIsConnectedToItsPeerAlone)
{
    Stage().play([](Actor &me, const Remote &peer, const Remote &other) {
        const Offer offer = peer.offer();

        EXPECT_TRUE(me.ep(offer).is_connected_to(offer.address));
        EXPECT_FALSE(me.ep(offer).is_connected_to(other.offer().address));
        EXPECT_FALSE(me.ep(offer).is_connected_to(me.iface.address()));
    });
}

TEST(Query, EstimatesArePlausible)
{
    Job().run(1, [](Rank &) {
        const Md md;
        const Iface iface(md);

        for (const auto operation :
             {UCT_EP_OP_PUT_ZCOPY, UCT_EP_OP_GET_ZCOPY}) {
            const uct_perf_attr_t perf = estimate(iface, operation);
            const double overhead =
                perf.send_pre_overhead + perf.send_post_overhead;

            EXPECT_GT(total(perf.bandwidth), 5e9);
            EXPECT_LT(total(perf.bandwidth), 1e13);
            EXPECT_GT(perf.latency.c, 0);
            EXPECT_LT(perf.latency.c, 100e-6);
            EXPECT_GT(overhead, 0);
            EXPECT_LT(overhead, 100e-6);
        }
    });
}

TEST(Query, EstimatesFollowTheSettings)
{
    SKIP_ON_STOCK();
    Job job;

    job.setting("BW", "1000MBs")
        .setting("LATENCY", "30us")
        .setting("OVERHEAD", "50us");
    job.run(1, [](Rank &) {
        const Md md;
        const Iface iface(md);
        const uct_perf_attr_t perf = estimate(iface, UCT_EP_OP_PUT_ZCOPY);

        EXPECT_DOUBLE_EQ(1000.0 * MiB, total(iface.attr.bandwidth));
        EXPECT_DOUBLE_EQ(1000.0 * MiB, total(perf.bandwidth));
        EXPECT_DOUBLE_EQ(30e-6, iface.attr.latency.c);
        EXPECT_DOUBLE_EQ(30e-6, perf.latency.c);
        EXPECT_DOUBLE_EQ(50e-6, iface.attr.overhead);
        EXPECT_DOUBLE_EQ(50e-6,
                         perf.send_pre_overhead + perf.send_post_overhead);
    });
}
