/* SPDX-License-Identifier: BSD-3-Clause
 * UCP's device API. The tests read a list as UCX's device code does, and have
 * a kernel copy to the address that they find. */

#include "common/fixture.h"

#include <abi/layout.h>
#include <kernels.h>
#include <uct/api/version.h>

using namespace cis_test;

/* One program runs on every series, so it looks the calls up, and knows where
 * each series has the fields. */
#if UCT_VERNO_MINOR >= 21
#include <ucp/api/device/ucp_host.h>
#include <uct/api/device/uct_device_types.h>

namespace
{

constexpr uint64_t FEATURES = DEFAULT_FEATURES | UCP_FEATURE_DEVICE;

template <typename... Arguments>
ucs_status_t call(const char *name, Arguments... arguments)
{
    return reinterpret_cast<ucs_status_t (*)(Arguments...)>(
        dlsym(RTLD_DEFAULT, name))(arguments...);
}

template <typename T> T read_value(const void *address, size_t offset = 0)
{
    T value;

    memcpy(static_cast<void *>(&value),
           read_memory(static_cast<const char *>(address) + offset, sizeof(T))
               .data(),
           sizeof(T));
    return value;
}

void once_connected(Ucp &ucp, const std::function<ucs_status_t()> &create)
{
    ucs_status_t status = UCS_OK;

    wait_until(
        "the wire-up",
        [&] { return (status = create()) != UCS_ERR_NOT_CONNECTED; }, &ucp);
    CHECK_UCS(status);
}

ucp_device_mem_list_params_t list_of(const ucp_device_mem_list_elem_t *elements,
                                     size_t count)
{
    ucp_device_mem_list_params_t params = {};

    params.field_mask   = UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS |
                          UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE |
                          UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS;
    params.elements     = elements;
    params.element_size = sizeof(*elements);
    params.num_elements = count;
    return params;
}

ucp_device_mem_list_elem_t element_for(const UcpEp &ep, const UcpRkey &rkey)
{
    ucp_device_mem_list_elem_t element = {};

    element.field_mask =
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY |
        UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR |
        ((ucx_minor() > 20) ? UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP : 0);
    element.ep          = ep.handle;
    element.rkey        = rkey.handle;
    element.remote_addr = rkey.address;
    return element;
}

void release_list(void *handle)
{
    reinterpret_cast<void (*)(void *)>(
        dlsym(RTLD_DEFAULT, "ucp_device_mem_list_release"))(handle);
}

/* A list, of which a kernel uses the first element. UCX 1.20 takes no other. */
struct DeviceList {
    DeviceList(Traffic &traffic, const UcpRkey &rkey, const Buffer &local)
        : DeviceList(traffic.ucp, {element_for(traffic.ep, rkey)}, local)
    {
    }

    DeviceList(Ucp &ucp, std::vector<ucp_device_mem_list_elem_t> elements,
               const Buffer &local)
    {
        const UcpMemory memory(ucp, local);
        const auto params = list_of(elements.data(), elements.size());
        auto &element     = elements.front();

        if (ucx_minor() == 20) {
            element.field_mask |= UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH |
                                  UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR |
                                  UCP_DEVICE_MEM_LIST_ELEM_FIELD_LENGTH;
            element.memh       = memory.handle;
            element.local_addr = local.ptr();
            element.length     = local.size();

            /* Its parameters have no worker before the elements. */
            const uint64_t old[] = {params.field_mask, sizeof(element), 1,
                                    reinterpret_cast<uintptr_t>(&element)};
            once_connected(ucp, [&] {
                return call("ucp_device_mem_list_create", element.ep, &old,
                            &handle);
            });
            target = element.remote_addr +
                     read_value<ptrdiff_t>(read_value<void *>(handle, 56));
        } else {
            once_connected(ucp, [&] {
                return call("ucp_device_remote_mem_list_create", &params,
                            &handle);
            });
            target =
                read_value<uint64_t>(handle, (ucx_minor() == 21) ? 16 : 8) +
                read_value<ptrdiff_t>(handle, 24);
        }

        const void *ep =
            read_value<void *>(handle, (ucx_minor() <= 21) ? 8 : 16);
        EXPECT_EQ(UCT_DEVICE_TL_CUDA_IPC, read_value<uint8_t>(ep));
    }

    ~DeviceList()
    {
        release_list(handle);
    }

    DeviceList(const DeviceList &)            = delete;
    DeviceList &operator=(const DeviceList &) = delete;

    void put_by_kernel(const Buffer &local) const
    {
        const uint64_t piece[] = {target, local.address(), local.size()};
        const Buffer pieces(sizeof(piece), Memory::PINNED);
        void *table = pieces.ptr(), *arguments[] = {&table};
        CUfunction copy;
        CUmodule module;

        memcpy(table, piece, sizeof(piece));
        CHECK_CU(cuModuleLoadData(&module, TEST_KERNELS_PTX));
        CHECK_CU(cuModuleGetFunction(&copy, module, "copy"));
        CHECK_CU(cuLaunchKernel(copy, 1, 1, 1, 256, 1, 1, 0, nullptr, arguments,
                                nullptr));
        CHECK_CU(cuCtxSynchronize());
    }

    void *handle    = nullptr;
    uint64_t target = 0;
};

/* Rank 0 fills a new buffer of rank 1 through a list that outlives its key. */
void put_through_list(Traffic &traffic, Memory kind, uint64_t seed,
                      bool is_ours, size_t chunks)
{
    Rank &r = traffic.rank;
    const Buffer buffer(2 * UNIT, kind, chunks);

    buffer.fill(seed + r.id());
    if (r.id() == 1) {
        const UcpMemory memory(traffic.ucp, buffer);

        r.send_bytes(0, memory.pack());
        r.barrier(&traffic.ucp);
    } else {
        UcpRkey rkey(traffic.ep, r.recv_bytes(1, &traffic.ucp));
        const DeviceList list(traffic, rkey, buffer);

        rkey.destroy();
        if (is_ours) {
            EXPECT_TRUE(reaches("mapped_bytes", 2 * UNIT));
        }
        list.put_by_kernel(buffer);
        r.barrier(&traffic.ucp);
    }

    EXPECT_TRUE(buffer.holds(seed));
}

void put_through_lists(Job &job, Memory kind, bool is_ours, size_t chunks = 2)
{
    if (ucx_minor() < 20) {
        GTEST_SKIP() << "needs UCX 1.20";
    }

    job.setting("CACHE", "n");
    job.run(2, [=](Rank &r) {
        Traffic traffic(r, {Memory::PLAIN, 1, FEATURES});

        /* UCP wires an endpoint up only when it has to. */
        traffic.transfer(Api::TAG, MiB, Path::ANY);
        put_through_list(traffic, kind, 10, is_ours, chunks);
        if (is_ours) {
            /* At the address that the dead list had pinned. */
            put_through_list(traffic, kind, 20, is_ours, chunks);
        }

        r.barrier(&traffic.ucp);
        traffic.ucp.close();
        EXPECT_TRUE(!is_ours || imports_nothing());
    });
}

/* Rank 0 makes a list of two chunks, and releases its key first or last. Rank 1
 * unmaps one of them. */
void unmap_under_a_list(size_t index, bool key_goes_first)
{
    if (ucx_minor() < 20) {
        GTEST_SKIP() << "needs UCX 1.20";
    }

    Job job;

    job.setting("CACHE", "n");
    job.run(2, [=](Rank &r) {
        Traffic traffic(r, {Memory::PLAIN, 1, FEATURES});
        Buffer buffer(2 * UNIT, Memory::VMM_FD, 2);
        const Buffer local(UNIT);
        const size_t left = (1 - index) * UNIT;

        traffic.transfer(Api::TAG, MiB, Path::ANY);
        local.fill(3);
        if (r.id() == 1) {
            const UcpMemory memory(traffic.ucp, buffer);

            r.send_bytes(0, memory.pack());
            r.barrier(&traffic.ucp);
            buffer.unmap_chunk(index);
            r.barrier(&traffic.ucp);
            r.barrier(&traffic.ucp);
            EXPECT_TRUE(buffer.holds(3, left, UNIT, 0));
            return;
        }

        UcpRkey rkey(traffic.ep, r.recv_bytes(1, &traffic.ucp));
        std::optional<DeviceList> list(std::in_place, traffic, rkey, local);

        if (key_goes_first) {
            rkey.destroy();
        }
        r.barrier(&traffic.ucp);
        r.barrier(&traffic.ucp);
        if (!key_goes_first) {
            rkey.destroy();
        }

        const bool is_held =
            dlsym(RTLD_DEFAULT, "uct_md_mem_elem_release") == nullptr;
        EXPECT_TRUE(!is_held || reaches("mapped_bytes", UNIT));
        list->target += left;
        list->put_by_kernel(local);
        list.reset();
        EXPECT_TRUE(reaches("mapped_bytes", is_held ? UNIT : 0));
        r.barrier(&traffic.ucp);
    });
}

/* Rank 1 has only stock, and the others have both transports. */
void mix_peers(Job &job)
{
    job.env("UCX_TLS", "self,posix,sysv,cuda_copy,cuda_ipc,cuda_safe");
    job.rank(1).env("UCX_TLS", "self,posix,sysv,cuda_copy,cuda_ipc");
    /* On 1.22's branch, stock empties its cache after the driver's exit. */
    job.allow_log("cuda_ctx.c");
}

/* UCP wires an endpoint up only when it has to, as for a large message. */
void wire_up(Ucp &ucp, const UcpEp &ep, int peer, int self)
{
    const Buffer from(MiB), to(MiB);

    CHECK_UCS(ucp.wait_all({ucp.tag_recv(to.ptr(), MiB, peer),
                            ep.tag_send(from.ptr(), MiB, self)}));
}

FOR_NODE_KINDS(DeviceApiCompat);

} // namespace

TEST_P(DeviceApiCompat, AKernelReachesThePeerAfterTheKeyHasGone)
{
    SKIP_ON_STOCK();
    Stage job(GetParam());

    put_through_lists(job, GetParam(), true);
}

TEST(DeviceListCompat, EachChunkEndsOnItsOwn)
{
    SKIP_ON_STOCK();
    unmap_under_a_list(0, true);
    unmap_under_a_list(1, true);
}

TEST(DeviceListCompat, FreedMemoryGoesWithTheKey)
{
    SKIP_ON_STOCK();
    unmap_under_a_list(0, false);
}

TEST(DeviceListCompat, ADeadOneIsNotInTheWayWithoutAChannel)
{
    SKIP_ON_STOCK();
    Stage job(Memory::VMM_FABRIC);

    job.setting("CHANNEL", "n");
    put_through_lists(job, Memory::VMM_FABRIC, true, 1);
}

TEST(DeviceApiBesideStockCompat, IsLeftToAStockThatIsKept)
{
    SKIP_ON_STOCK();
    Job job;

    job.env("UCX_TLS", "self,posix,sysv,cuda_copy,cuda_ipc,cuda_safe");
    /* On 1.22's branch, stock empties its cache after the driver's exit. */
    job.allow_log("cuda_ctx.c");
    job.env("CUDA_SAFE_RUN", "replace,keep-stock");
    put_through_lists(job, Memory::PLAIN, false);
}

TEST(DeviceApiBesideStockCompat, IsOursUnlessStockIsKept)
{
    SKIP_ON_STOCK();
    Job job;

    job.env("UCX_TLS", "self,posix,sysv,cuda_copy,cuda_ipc,cuda_safe");
    put_through_lists(job, Memory::PLAIN, true);
}

TEST(DeviceApiBesideStockCompat, OneListReachesPeersWithAndWithoutThePlugin)
{
    SKIP_ON_STOCK();
    if (ucx_minor() < 20) {
        GTEST_SKIP() << "needs UCX 1.20";
    }

    Job job;

    mix_peers(job);
    job.add([](Rank &r) {
        Ucp ucp(FEATURES);
        const UcpEp to_stock(ucp, r, 1), to_ours(ucp, r, 2);
        const Buffer local(UNIT);

        wire_up(ucp, to_stock, 1, 0);
        wire_up(ucp, to_ours, 2, 0);

        const UcpRkey stocks(to_stock, r.recv_bytes(1, &ucp));
        const UcpRkey ours(to_ours, r.recv_bytes(2, &ucp));
        const uint64_t mapped = counter("mapped_bytes");
        std::vector elements  = {element_for(to_stock, stocks),
                                 element_for(to_ours, ours)};

        for (const int peer : {1, 2}) {
            local.fill(peer);
            DeviceList(ucp, elements, local).put_by_kernel(local);
            std::swap(elements[0], elements[1]);
        }

        EXPECT_GE(mapped, UNIT);
        r.barrier(&ucp);
    });
    job.add(2, [](Rank &r) {
        Ucp ucp(FEATURES);
        const UcpEp ep(ucp, r, 0);
        const Buffer shared(UNIT);
        const UcpMemory memory(ucp, shared);

        shared.fill(9);
        wire_up(ucp, ep, 0, r.id());
        r.send_bytes(0, memory.pack());
        r.barrier(&ucp);
        EXPECT_TRUE(shared.holds(r.id()));
    });
    job.run();
}

TEST(DeviceApiBesideStockCompat, ALocalListTakesWhatItTakesOnStock)
{
    SKIP_ON_STOCK();
    static constexpr Memory KINDS[] = {Memory::PLAIN, Memory::VMM_PRIVATE,
                                       Memory::POOL_DEFAULT, Memory::MANAGED};
    if (ucx_minor() < 21) {
        GTEST_SKIP() << "needs UCX 1.21";
    }

    Job job;

    mix_peers(job);
    job.allow_log("mismatched local sys_dev")
        .allow_log("failed to check local");
    ASSERT_TRUE(job.run(2, [](Rank &r) {
        Ucp ucp(FEATURES);

        for (const Memory kind : KINDS) {
            const Buffer buffer(UNIT, kind);
            const UcpMemory memory(ucp, buffer);
            ucp_device_mem_list_elem_t element = {};
            auto params                        = list_of(&element, 1);
            void *handle                       = nullptr;

            element.field_mask = UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH |
                                 UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR;
            element.memh       = memory.handle;
            element.local_addr = buffer.ptr();
            params.field_mask |= UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER;
            params.worker = ucp.worker;

            const bool is_made = call("ucp_device_local_mem_list_create",
                                      &params, &handle) == UCS_OK;
            r.publish(testing::PrintToString(kind), is_made);
            if (is_made) {
                release_list(handle);
            }
        }
    }));

    EXPECT_EQ(1U, job.result(0, testing::PrintToString(Memory::PLAIN)));
    for (const Memory kind : KINDS) {
        const std::string name = testing::PrintToString(kind);

        EXPECT_EQ(job.result(1, name), job.result(0, name)) << name;
    }
}

/* UCP would want a lane of ours beside that transport's, also to other nodes.
 */
TEST(DeviceApiBesideStockCompat, LeavesLocalKeysToANetworkThatNeedsThem)
{
    SKIP_ON_STOCK();
    static constexpr uint64_t DEVICE_EP   = UCS_BIT(55),
                              DEVICE_LKEY = UCS_BIT(56);
    if (ucx_minor() < 22) {
        GTEST_SKIP() << "needs UCX 1.22";
    }

    Job job;

    mix_peers(job);
    job.run(1, [](Rank &) {
        const Md md;
        uct_tl_t network = {};

        EXPECT_EQ(DEVICE_EP | DEVICE_LKEY,
                  Iface(md).attr.cap.flags & (DEVICE_EP | DEVICE_LKEY));

        strcpy(network.name, "rc_gda");
        ucs_list_add_tail(&component()->tl_list, &network.list);
        EXPECT_EQ(DEVICE_EP,
                  Iface(md).attr.cap.flags & (DEVICE_EP | DEVICE_LKEY));
        ucs_list_del(&network.list);
    });
}

#endif
