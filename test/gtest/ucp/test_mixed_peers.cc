/* SPDX-License-Identifier: BSD-3-Clause
 * Beside stock cuda_ipc: it serves the peers that we cannot, and no others. */

#include "common/fixture.h"
#include "common/places.h"

using namespace cis_test;

namespace
{

constexpr size_t SIZE       = 4 * MiB;
constexpr const char *STOCK = "self,posix,sysv,cuda_copy,cuda_ipc";
constexpr const char *BOTH  = "self,posix,sysv,cuda_copy,cuda_ipc,cuda_safe";

void enable_both(Job &job)
{
    job.env("UCX_TLS", BOTH).sim("CALLER", "libuct_cuda.so");
    job.env("UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on");
    /* On 1.22's branch, stock empties its cache after the driver's exit. */
    job.allow_log("cuda_ctx.c");
}

size_t free_memory()
{
    size_t available = 0, total = 0;

    CHECK_CU(cuMemGetInfo(&available, &total));
    return available;
}

/* Gets pattern 1 and puts pattern 2. Returns the bytes that went by any IPC. */
uint64_t get_and_put(Ucp &ucp, const UcpEp &ep, const UcpRkey &rkey,
                     const Buffer &local)
{
    const uint64_t before = sim().counter(CUDASIM_BYTES_IMPORTED);

    EXPECT_EQ(UCS_OK, ucp.wait(ep.get(local.ptr(), SIZE, rkey)));
    EXPECT_TRUE(local.holds(1));
    local.fill(2);
    EXPECT_EQ(UCS_OK, ucp.wait(ep.put(local.ptr(), SIZE, rkey)));
    EXPECT_EQ(UCS_OK, ep.flush());
    return sim().counter(CUDASIM_BYTES_IMPORTED) - before;
}

/* Rank 0 has both transports, and so has rank 1; rank 2 has only stock. */
void use_memory_of(Rank &r, Ucp &ucp, int peer)
{
    const UcpEp ep(ucp, r, peer);
    const Buffer shared(SIZE), local(SIZE);
    const UcpMemory memory(ucp, shared);
    const bool both_ours = r.id() + peer == 1;
    const Route route;

    shared.fill(1);
    r.send_bytes(peer, memory.pack());
    const UcpRkey rkey(ep, r.recv_bytes(peer, &ucp));

    EXPECT_EQ(2 * SIZE, get_and_put(ucp, ep, rkey, local));
    EXPECT_TRUE(both_ours ? route.carried(2 * SIZE) : route.bypassed());
    EXPECT_EQ(both_ours, sim().calls(OPEN_CALLS) == 0);
    r.notify(peer);
    r.await(peer, &ucp);
    EXPECT_TRUE(shared.holds(2));
}

void free_while_registered(Memory kind)
{
    Job job;

    enable_both(job);
    job.add([&](Rank &r) {
        if ((kind != Memory::PLAIN) && (ucx_minor() < 18)) {
            throw Skip("this UCX takes VMM memory for host memory");
        }

        Ucp ucp;
        const UcpEp ep(ucp, r, 1);
        Buffer buffer(SIZE, kind, 2);
        const UcpMemory memory(ucp, buffer);

        buffer.fill(1);
        r.send_bytes(1, memory.pack());
        r.await(1, &ucp);
        EXPECT_TRUE(buffer.holds(2));

        const size_t before = free_memory();
        buffer.free();
        EXPECT_TRUE(
            eventually([&] { return free_memory() >= before + SIZE; }, &ucp));
        r.barrier(&ucp);
    });
    job.add([](Rank &r) {
        Ucp ucp;
        const UcpEp ep(ucp, r, 0);
        const Buffer local(SIZE);
        const Route route;
        const UcpRkey rkey(ep, r.recv_bytes(0, &ucp));

        get_and_put(ucp, ep, rkey, local);
        EXPECT_TRUE(route.carried(2 * SIZE));
        EXPECT_EQ(0U, sim().calls(OPEN_CALLS));
        r.notify(0);
        r.barrier(&ucp);
    });
    job.run();
}

/* Two nodes of one fabric, each with both transports. */
void share_between_nodes(bool ours_reaches)
{
    Job job;

    enable_both(job);
    job.env("UCX_TLS", "self,tcp,cuda_copy,cuda_ipc,cuda_safe");
    job.env("UCX_NET_DEVICES", CABLE);
    on_node(job, 0, 0, 1);
    on_node(job, 1, 1, 1).setting("ENABLE_MNNVL", ours_reaches ? "try" : "n");
    job.run(2, [&](Rank &r) {
        plug_cable(r);
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer());
        const Buffer shared(SIZE, Memory::VMM_FABRIC), local(SIZE);
        const UcpMemory memory(ucp, shared);
        const Route route;

        shared.fill(1);
        r.send_bytes(r.peer(), memory.pack());
        const UcpRkey rkey(ep, r.recv_bytes(r.peer(), &ucp));

        EXPECT_EQ(2 * SIZE, get_and_put(ucp, ep, rkey, local));
        EXPECT_TRUE(ours_reaches ? route.carried(2 * SIZE) : route.bypassed());
        EXPECT_EQ(ours_reaches, sim().calls(OPEN_CALLS) == 0);
        r.barrier(&ucp);
        EXPECT_TRUE(shared.holds(2));
    });
}

} // namespace

TEST(MixedPeers, StockStepsAsideBetweenNodes)
{
    SKIP_ON_STOCK();
    share_between_nodes(true);
}

TEST(MixedPeers, StockServesANodeThatWeCannotReach)
{
    SKIP_ON_STOCK();
    share_between_nodes(false);
}

/* The driver decides whether memory crosses cliques. The simulator refuses. */
TEST(MixedPeers, StockTriesAnotherClique)
{
    SKIP_ON_STOCK();
    Job job;

    enable_both(job);
    job.env("UCX_TLS", "self,tcp,cuda_copy,cuda_ipc,cuda_safe");
    job.env("UCX_NET_DEVICES", CABLE).allow_log("cuda_ipc_cache.c");
    on_node(job, 0, 0, 1, 1);
    on_node(job, 1, 1, 1, 2);
    job.run(2, [](Rank &r) {
        plug_cable(r);
        Traffic(r, {Memory::VMM_FABRIC, 1})
            .transfer(Api::GET, MiB, Path::INDIRECT);
        EXPECT_TRUE((r.id() == 0) ||
                    (sim().calls("cuMemImportFromShareableHandle") > 0));
    });
}

TEST(MixedPeersCompat, OneWorkerServesEachPeerByItsOwnTransport)
{
    SKIP_ON_STOCK();
    Job job;

    enable_both(job);
    job.rank(2).env("UCX_TLS", STOCK);
    job.run(3, [](Rank &r) {
        Ucp ucp;

        if (r.id() < 2) {
            use_memory_of(r, ucp, r.peer());
        }
        if (r.id() != 1) {
            use_memory_of(r, ucp, 2 - r.id());
        }
        r.barrier(&ucp);
    });
}

TEST(MixedPeersCompat, FreedMemoryComesBack)
{
    SKIP_ON_STOCK();
    free_while_registered(Memory::PLAIN);
}

TEST(MixedPeersCompat, FreedVmmMemoryComesBack)
{
    SKIP_ON_STOCK();
    free_while_registered(Memory::VMM_FD);
}

TEST(MixedPeersCompat, AKeyOutlivesStocksFailureToPackIt)
{
    SKIP_ON_STOCK();
    Job job;

    enable_both(job);
    job.allow_log("");
    job.rank(2).env("UCX_TLS", STOCK);
    job.add([](Rank &r) {
        Ucp ucp;
        const Buffer buffer(SIZE);

        sim().fail("cuIpcGetMemHandle", 1, 1, CUDA_ERROR_INVALID_VALUE);
        const UcpMemory memory(ucp, buffer);

        for (const int peer : {1, 2}) {
            const UcpEp ep(ucp, r, peer);

            buffer.fill(1);
            r.send_bytes(peer, memory.pack());
            r.await(peer, &ucp);
            EXPECT_TRUE(buffer.holds(2));
        }
        r.barrier(&ucp);
    });
    job.add(2, [](Rank &r) {
        Ucp ucp;
        const UcpEp ep(ucp, r, 0);
        const Buffer local(SIZE);
        const UcpRkey rkey(ep, r.recv_bytes(0, &ucp));

        EXPECT_EQ((r.id() == 1) ? 2 * SIZE : 0,
                  get_and_put(ucp, ep, rkey, local));
        r.notify(0);
        r.barrier(&ucp);
    });
    job.run();
}

TEST(MixedPeersCompat, StockIsOpenToAnotherRelease)
{
    SKIP_ON_STOCK();
    Job job;

    enable_both(job);
    job.run(2, [](Rank &r) {
        Ucp ucp;
        std::string address = ucp.address();
        const size_t mark   = address.find("CISA");
        const Buffer shared(SIZE);
        const UcpMemory memory(ucp, shared);

        ASSERT_NE(std::string::npos, mark);
        ++address[mark + 4];
        r.send_bytes(r.peer(), address);
        r.send_bytes(r.peer(), memory.pack());

        const UcpEp ep(ucp, r.recv_bytes(r.peer(), &ucp));
        const UcpRkey rkey(ep, r.recv_bytes(r.peer(), &ucp));
        EXPECT_NE(0U, sim().calls(OPEN_CALLS));
        r.barrier(&ucp);
    });
}

/* Release 0.1.0 hides its stock, so no address of stock's can tell of it. */
TEST(MixedPeers, AnotherReleaseWithoutStockGetsOneLine)
{
    SKIP_ON_STOCK();
    Stage stage;

    stage.env("CUDA_SAFE_RUN", "replace").allow_log("another release");
    stage.play([](Actor &me, const Remote &peer) {
        UctAddress address =
            peer.call([](Actor &it) { return it.iface.address(); });

        --address.device[0];
        --address.iface[0];
        EXPECT_FALSE(me.iface.can_reach(address));
        EXPECT_FALSE(me.iface.can_reach(address));
    });

    const std::string said = stage.output(0);
    EXPECT_TRUE(contains(said, "--keep-stock"));
    EXPECT_EQ(said.find("another release"), said.rfind("another release"));
}

/* Only UCX 1.21 copies on the device here, so stock alone is the measure. */
TEST(MixedPeersCompat, TwoContextsOfOneProcessKeepStocksRoute)
{
    NEEDS_SIM();
    SKIP_ON_STOCK();
    Job job;

    enable_both(job);
    job.rank(1).env("UCX_TLS", STOCK);
    ASSERT_TRUE(job.run(2, [](Rank &r) {
        Ucp owner, user;
        const UcpEp ep(user, owner.address()), back(owner, user.address());
        const Buffer from(SIZE), to(SIZE);

        from.fill(1);
        const uint64_t before       = sim().counter(CUDASIM_BYTES_HOST);
        const ucs_status_ptr_t sent = ep.tag_send(from.ptr(), SIZE);
        const ucs_status_ptr_t got  = owner.tag_recv(to.ptr(), SIZE);

        wait_until(
            "the message",
            [&] {
                owner.progress();
                return (ucp_request_check_status(sent) != UCS_INPROGRESS) &&
                       (ucp_request_check_status(got) != UCS_INPROGRESS);
            },
            &user);
        EXPECT_EQ(UCS_OK, user.wait(sent));
        EXPECT_EQ(UCS_OK, owner.wait(got));
        r.publish("staged", sim().counter(CUDASIM_BYTES_HOST) - before);
        EXPECT_TRUE(to.holds(1));
    }));
    EXPECT_EQ(job.result(1, "staged"), job.result(0, "staged"));
    EXPECT_EQ(ucx_minor() == 21, job.result(0, "staged") == 0);
}
