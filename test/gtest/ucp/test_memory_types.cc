/* SPDX-License-Identifier: BSD-3-Clause
 * Host buffers, and pools with no setting: direct from UCX 1.20, and never at
 * the price of staging on the GPU. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

constexpr size_t SIZE = (5 * MiB) + 1;

FOR_KINDS(HostCompat, Memory::HOST, Memory::PINNED);

Path direct_if_offered()
{
    return (ucx_minor() >= 20) ? Path::DIRECT : Path::INDIRECT;
}

/* Rank 0 has a buffer of the first kind, and rank 1 of the second. */
void run_between(Job &job, Memory first, Memory second,
                 const std::function<void(Traffic &)> &body)
{
    job.run(2, [=](Rank &r) {
        Traffic traffic(r, {(r.id() == 0) ? first : second, 8});
        const uint64_t before =
            on_sim() ? sim().counter(CUDASIM_BYTES_ALLOCATED) : 0;

        body(traffic);
        if (on_sim()) {
            EXPECT_EQ(before, sim().counter(CUDASIM_BYTES_ALLOCATED))
                << "staging on the GPU, between " << first << " and " << second;
        }
    });
}

void use_stock(Options &options, const std::string &others)
{
    options.env("CIS_TEST_TRANSPORT", "cuda_ipc")
        .env("UCX_MODULES", "^cudaipcsafe");
    options.env("UCX_TLS", others + ",cuda_ipc").allow_log("");
}

/* Both get the host's transports that are named, and beside them only their
 * own. Returns whether both passed. */
bool run_beside_stock(Job &stock, Job &ours, const std::string &host_route,
                      const Body &body)
{
    const std::string others = "self,cuda_copy," + host_route;

    use_stock(stock, others);
    ours.env("UCX_TLS", others + "," + transport_name());
    return stock.run(2, body) && ours.run(2, body);
}

Body one_message(Memory from, Memory to)
{
    return [=](Rank &r) {
        Traffic(r, {(r.id() == 0) ? from : to, 8})
            .transfer(Api::TAG, Traffic::MOST, Path::ANY);
        r.publish("allocated", sim().counter(CUDASIM_BYTES_ALLOCATED));
        r.publish("by IPC", sim().counter(CUDASIM_BYTES_IMPORTED));
    };
}

/* Both jobs have run one_message. */
void expect_stocks_route(const Job &stock, const Job &ours, Memory from,
                         Memory to)
{
    for (const int rank : {0, 1}) {
        SCOPED_TRACE(testing::Message()
                     << from << " to " << to << ", rank " << rank);
        EXPECT_LE(ours.result(rank, "allocated"),
                  stock.result(rank, "allocated"));
        EXPECT_EQ(stock.result(rank, "by IPC"), ours.result(rank, "by IPC"));
    }
}

/* Rank 0 unpacks a key to rank 1's plain memory. Then `later` runs, and calls
 * its argument with a local buffer that no mapping can serve, which is got into
 * and put from. So many bytes must be relayed. */
using Access = std::function<void(const Buffer &)>;

Body access_after_unpack(size_t relayed,
                         const std::function<void(const Access &)> &later)
{
    return [=](Rank &r) {
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer());

        if (r.id() == 1) {
            const Buffer buffer(SIZE);
            const UcpMemory memory(ucp, buffer);

            buffer.fill(1);
            r.send_bytes(0, memory.pack());
            r.barrier(&ucp);
            EXPECT_TRUE(buffer.holds(2));
            return;
        }

        const UcpRkey rkey(ep, r.recv_bytes(1, &ucp));
        later([&](const Buffer &local) {
            EXPECT_EQ(UCS_OK, ucp.wait(ep.get(local.ptr(), SIZE, rkey)));
            EXPECT_TRUE(local.holds(1));
            local.fill(2);
            EXPECT_EQ(UCS_OK, ucp.wait(ep.put(local.ptr(), SIZE, rkey)));
            EXPECT_EQ(UCS_OK, ep.flush());
        });
        if (!is_stock()) {
            EXPECT_EQ((ucx_minor() >= 20) ? relayed : 0,
                      counter("relayed_bytes"));
        }
        r.barrier(&ucp);
    };
}

} // namespace

/* NIXL issues 791 and 920. */
TEST_P(HostCompat, IsPutFromAndGotIntoWithOneCopy)
{
    SKIP_ON_STOCK();
    Job job;

    run_between(job, Memory::PLAIN, GetParam(), [](Traffic &traffic) {
        for (const size_t length : {size_t(1), 4 * KiB, Traffic::MOST}) {
            traffic.transfer(Api::GET, length, direct_if_offered());
            traffic.transfer(Api::PUT, length, direct_if_offered(), 1);
        }
    });
}

TEST_P(HostCompat, ReceivesAMessageWithOneCopy)
{
    SKIP_ON_STOCK();
    Job job;

    if (ucx_minor() < 20) {
        GTEST_SKIP() << "this UCX stages it";
    }

    job.setting("ENABLE_GET_ZCOPY", "on");
    run_between(job, Memory::PLAIN, GetParam(), [](Traffic &traffic) {
        traffic.transfer(Api::TAG, Traffic::MOST);
        traffic.transfer(Api::AM, Traffic::MOST);
    });
}

TEST_P(HostCompat, SendsAMessageWithOneCopy)
{
    SKIP_ON_STOCK();
    Job job;

    if (ucx_minor() < 20) {
        GTEST_SKIP() << "this UCX stages it";
    }

    run_between(job, GetParam(), Memory::PLAIN, [](Traffic &traffic) {
        traffic.transfer(Api::TAG, Traffic::MOST);
        traffic.transfer(Api::AM, Traffic::MOST);
    });
}

TEST_P(HostCompat, OfThePeerIsReachedWithOneCopyByItsOwner)
{
    SKIP_ON_STOCK();
    Job job;

    if (ucx_minor() < 22) {
        GTEST_SKIP() << "this UCX has no UCX_RMA_PPLN_ENABLE";
    }

    job.env("UCX_RMA_PPLN_ENABLE", "y").env("UCX_RNDV_FRAG_MEM_TYPES", "host");
    run_between(job, GetParam(), Memory::PLAIN, [](Traffic &traffic) {
        traffic.transfer(Api::GET, Traffic::MOST);
        traffic.transfer(Api::PUT, Traffic::MOST, Path::DIRECT, 1);
    });
}

TEST_P(HostCompat, KeepsItsRouteToAnotherHostBuffer)
{
    Job job;

    job.env("UCX_TLS", std::string("self,sm,cuda_copy,") + transport_name());
    run_between(job, GetParam(), GetParam(),
                [](Traffic &traffic) { traffic.all(Path::INDIRECT); });
}

/* Registration pins whole pages, which other buffers may share. */
TEST(HostBuffer, ThatIsPartlyPinnedIsCopiedInParts)
{
    constexpr size_t PART = 64 * KiB;
    Stage stage;

    stage.setting("BATCH_COPY", "n");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::PLAIN, 4 * PART);
        const Rkey rkey(offer.key);
        const Buffer local(5 * PART, Memory::HOST);
        const size_t start = PART - (local.address() % PART);
        const Route route;
        Completion done;

        for (const size_t part : {0, 1, 3}) {
            CHECK_CU(
                cuMemHostRegister(local.ptr(start + (part * PART)), PART, 0));
        }

        local.fill(1);
        EXPECT_EQ(UCS_INPROGRESS, me.ep(offer).getv({{local, start, 4 * PART}},
                                                    rkey, 0, &done));
        EXPECT_EQ(UCS_OK, me.ep(offer).flush());
        EXPECT_EQ(1, done.calls);
        EXPECT_TRUE(local.holds(offer.seed, start, 4 * PART, 0));
        EXPECT_TRUE(route.carried(4 * PART));
        if (on_sim()) {
            EXPECT_EQ(4U, sim().calls("cuMemcpyAsync"));
        }

        for (const size_t part : {0, 1, 3}) {
            CHECK_CU(cuMemHostUnregister(local.ptr(start + (part * PART))));
        }
    });
}

TEST(PoolCompat, ThatIsExportableNeedsNoSetting)
{
    SKIP_ON_STOCK();
    for (const Memory other : {Memory::POOL_FD, Memory::PLAIN}) {
        Job job;

        job.setting("ENABLE_GET_ZCOPY", "on");
        if ((ucx_minor() < 20) && (other == Memory::PLAIN)) {
            continue; /* Such a UCX stages the message. */
        }

        run_between(job, Memory::POOL_FD, other, [](Traffic &traffic) {
            traffic.all(direct_if_offered());
            traffic.transfer(Api::TAG, Traffic::MOST, direct_if_offered(), 1);
        });
    }
}

/* UCP plans a receive when it first sends, before it has seen a key. */
TEST(PoolCompat, ThatHasOnlySentStillReceivesDirectly)
{
    SKIP_ON_STOCK();
    Job job;

    job.setting("ENABLE_GET_ZCOPY", "on");
    run_between(job, Memory::POOL_FD, Memory::POOL_FD, [](Traffic &traffic) {
        for (const int sender : {0, 1}) {
            traffic.transfer(Api::TAG, Traffic::MOST, direct_if_offered(),
                             sender);
        }
    });
}

TEST(PoolCompat, SendsToMemoryThatCannotBeSharedWithNoStaging)
{
    SKIP_ON_STOCK();
    for (const Memory other :
         {Memory::POOL_DEFAULT, Memory::MANAGED, Memory::HOST}) {
        Job job;

        if (ucx_minor() < 20) {
            GTEST_SKIP() << "this UCX stages it";
        }

        job.setting("ENABLE_GET_ZCOPY", "on");
        run_between(job, Memory::POOL_FD, other, [](Traffic &traffic) {
            traffic.transfer(Api::TAG, Traffic::MOST);
        });
    }
}

/* Stock cannot share the chunks, and so takes no GPU memory for them either. */
TEST(PoolCompat, ThatCannotBeSharedSendsWithNoStaging)
{
    SKIP_ON_STOCK();
    for (const Memory other : {Memory::PLAIN, Memory::VMM_FD}) {
        Job job;

        if (ucx_minor() < 20) {
            GTEST_SKIP() << "this UCX stages it";
        }

        run_between(job, Memory::POOL_DEFAULT, other, [](Traffic &traffic) {
            for (const size_t length : {MiB, Traffic::MOST}) {
                traffic.transfer(Api::TAG, length);
            }
        });
    }
}

/* Open MPI gives UCP that number, which divides each bandwidth by it. */
TEST(PoolCompat, ThatCannotBeSharedSendsWithNoStagingAmongManyProcesses)
{
    SKIP_ON_STOCK();
    Job job;

    if (ucx_minor() < 20) {
        GTEST_SKIP() << "this UCX stages it";
    }

    job.env("UCX_NUM_PPN", "8");
    job.run(2, [](Rank &r) {
        Traffic(r, {(r.id() == 0) ? Memory::POOL_DEFAULT : Memory::VMM_FD, 17})
            .transfer(Api::TAG, Traffic::MOST);
    });
}

TEST(PoolCompat, ThatFallsBackIsNotStagedOnTheGpu)
{
    SKIP_ON_STOCK();
    Job job;

    job.setting("CHANNEL", "n").allow_log("peer_unreachable");
    run_between(job, Memory::POOL_FD, Memory::POOL_FD,
                [](Traffic &traffic) { traffic.all(Path::INDIRECT); });
}

TEST(PoolCompat, ArrivesUnderTheOlderProtocols)
{
    for (const Memory kind : {Memory::POOL_FD, Memory::POOL_DEFAULT}) {
        Job job;

        job.env("UCX_PROTO_ENABLE", "n");
        run_between(job, kind, kind, [](Traffic &traffic) {
            traffic.transfer(Api::TAG, Traffic::MOST, Path::ANY);
        });
    }
}

TEST(PoolCompat, ThatCannotBeSharedIsPutAndGotByAnotherRoute)
{
    Job job;

    run_between(job, Memory::POOL_DEFAULT, Memory::POOL_DEFAULT,
                [](Traffic &traffic) { traffic.all(Path::INDIRECT); });
}

/* UCP cannot turn back to stock's route once the key is unpacked. */
TEST(LocalCompat, OnAGpuThatCannotReachThePeerIsServedAsOnStock)
{
    NEEDS_SIM();
    for (const auto &[fault, has_channel] :
         {std::pair("NO_PEERS", "y"), {"NO_PEERS", "n"}, {"DROP_READS", "y"}}) {
        Job stock, ours;

        SCOPED_TRACE(testing::Message()
                     << fault << ", channel " << has_channel);
        ours.setting("CHANNEL", has_channel);
        stock.sim("NVLINKS", "0").sim(fault, "0-1");
        ours.sim("NVLINKS", "0").sim(fault, "0-1").allow_log("bad_link");
        run_beside_stock(stock, ours, "posix", [](Rank &r) {
            const Context second(1), first(0);

            access_after_unpack(2 * SIZE, [&](const Access &access) {
                const PushContext scope(second.handle);

                access(Buffer(SIZE, Memory::POOL_DEFAULT));
            })(r);
        });
    }
}

/* Only with no owner to relay it does the module start a context. */
TEST(LocalCompat, OnTheHostIsServedAfterTheLastContextHasEnded)
{
    for (const bool has_channel : {true, false}) {
        Job stock, ours;

        stock.rank(0).no_context();
        ours.rank(0).no_context();
        ours.setting("CHANNEL", has_channel ? "y" : "n");
        run_beside_stock(stock, ours, "posix", [=](Rank &r) {
            const bool starts_one =
                !has_channel && !is_stock() && (ucx_minor() >= 20);
            std::optional<Context> context;

            if (r.id() == 0) {
                context.emplace();
            }

            access_after_unpack(
                starts_one ? SIZE : 2 * SIZE, [&](const Access &access) {
                    context.reset();
                    access(Buffer(SIZE, Memory::HOST));
                    EXPECT_EQ(starts_one, has_primary_context());
                })(r);
            EXPECT_EQ(r.id() != 0, has_primary_context())
                << "after ucp_cleanup";
        });
    }
}

/* The module cannot read a setting that the program makes by a call. */
TEST(PoolCompat, ThatCannotBeSharedKeepsItsPipelineUnderAForcedPut)
{
    NEEDS_SIM();
    Job stock, ours;

    for (Job *job : {&stock, &ours}) {
        job->env("CIS_TEST_MODIFY", "RNDV_SCHEME=put_zcopy");
    }

    ASSERT_TRUE(run_beside_stock(stock, ours, "posix", [](Rank &r) {
        Traffic(r, {(r.id() == 0) ? Memory::PLAIN : Memory::POOL_DEFAULT})
            .transfer(Api::TAG, Traffic::MOST, Path::ANY);
        r.publish("by IPC", sim().counter(CUDASIM_BYTES_IMPORTED));
    }));
    EXPECT_TRUE((ucx_minor() < 20) || (stock.result(1, "by IPC") > 0));
    EXPECT_EQ(stock.result(1, "by IPC"), ours.result(1, "by IPC"));
}

/* Where the host's route is slow, stock too stages these on the GPU. */
TEST(StagingCompat, TakesNoMoreOfAGpuThanOnStock)
{
    NEEDS_SIM();
    for (const auto &[from, to, host_route] :
         {std::tuple(Memory::HOST, Memory::HOST, "posix"),
          {Memory::HOST, Memory::POOL_DEFAULT, "posix,cma"},
          {Memory::POOL_DEFAULT, Memory::PLAIN, "posix"},
          {Memory::PLAIN, Memory::POOL_DEFAULT, "posix"},
          {Memory::POOL_DEFAULT, Memory::HOST, "posix,cma"}}) {
        const Memory kinds[] = {from, to};
        Job stock, ours;

        ASSERT_TRUE(run_beside_stock(stock, ours, host_route, [=](Rank &r) {
            Traffic traffic(r, {kinds[r.id()], 8});

            for (const size_t length : {20 * KiB, MiB, Traffic::MOST}) {
                traffic.transfer(Api::TAG, length, Path::ANY);
            }
            r.publish("allocated", sim().counter(CUDASIM_BYTES_ALLOCATED));
        }));
        for (const int rank : {0, 1}) {
            EXPECT_LE(ours.result(rank, "allocated"),
                      stock.result(rank, "allocated"))
                << from << " to " << to << ", rank " << rank;
        }
    }
}

/* A type of memory holds for every peer, so what we make of pools must also
 * suit one that has only stock. */
TEST(StagingCompat, APoolBesideAStockPeerKeepsStocksRoute)
{
    NEEDS_SIM();
    const std::string others = "self,cuda_copy,posix,cma";

    for (const auto &[from, to] : {std::pair(Memory::VMM_FD, Memory::POOL_FD),
                                   {Memory::POOL_FD, Memory::HOST},
                                   {Memory::POOL_FD, Memory::POOL_DEFAULT}}) {
        const Body body = one_message(from, to);
        Job stock, mixed;

        if ((from == Memory::VMM_FD) && (ucx_minor() < 18)) {
            continue; /* Such a UCX crashes on it. */
        }

        use_stock(stock, others);
        use_stock(mixed.rank((from == Memory::POOL_FD) ? 1 : 0), others);
        mixed.env("UCX_TLS", others + ",cuda_ipc," + transport_name());
        mixed.allow_log("unsupported key handle type"); /* Stock's, in 1.18. */
        ASSERT_TRUE(stock.run(2, body) && mixed.run(2, body));
        expect_stocks_route(stock, mixed, from, to);
    }
}

/* UCP names no types of memory there when it asks for an estimate, so a host or
 * managed type would draw messages to staging on the GPU. */
TEST(StagingCompat, BeforeUcx120HostBuffersAndPoolsKeepStocksRoute)
{
    NEEDS_SIM();
    if (ucx_minor() >= 20) {
        GTEST_SKIP() << "this UCX copies them directly";
    }

    for (const auto &[from, to] : {std::pair(Memory::HOST, Memory::HOST),
                                   {Memory::HOST, Memory::PLAIN},
                                   {Memory::PLAIN, Memory::HOST},
                                   {Memory::POOL_FD, Memory::POOL_FD},
                                   {Memory::POOL_DEFAULT, Memory::HOST}}) {
        Job stock, ours;

        ASSERT_TRUE(
            run_beside_stock(stock, ours, "posix,cma", one_message(from, to)));
        expect_stocks_route(stock, ours, from, to);
    }
}
