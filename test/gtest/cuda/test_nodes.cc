/* SPDX-License-Identifier: BSD-3-Clause
 * Peers on other simulated nodes, in and out of a multi-node NVLink fabric. */

#include "channel/line.h"
#include "common/interpose.h"
#include "common/places.h"

#include <ucm/api/ucm.h>

using namespace cis_test;

namespace
{

FOR_KINDS(Fabric, Memory::VMM_FABRIC, Memory::POOL_FABRIC);

/* The script's rank and one follower, on two nodes of one cluster. */
void place_pair(Stage &stage, int cluster)
{
    on_node(stage, 0, 0, cluster);
    on_node(stage, 1, 1, cluster);
}

/* Both ends must agree. */
bool reachable(Actor &me, int id)
{
    const Remote other(me.rank, id);
    const UctAddress mine = me.iface.address();
    const bool there      = me.iface.can_reach(
        other.call([](Actor &it) { return it.iface.address(); }));

    EXPECT_EQ(there,
              other.call([=](Actor &it) { return it.iface.can_reach(mine); }));
    return there;
}

/* Two nodes with TCP between them, the first in cluster 1. */
void run_ucp(Stage &stage, int second_cluster, const Body &body)
{
    stage.env("UCX_TLS", "self,tcp,cuda_copy,cuda_safe");
    stage.env("UCX_NET_DEVICES", CABLE);
    on_node(stage, 0, 0, 1);
    on_node(stage, 1, 1, second_cluster);
    stage.run(2, [&](Rank &r) {
        plug_cable(r);
        body(r);
    });
}

/* Overwrites 8 bytes of the table that the offer's key names, in its owner. */
void scribble(const Remote &owner, const Offer &offer, size_t offset,
              uint64_t word)
{
    const uint64_t at = contents(offer.key).ticket.span.table_base + offset;

    owner.call([=](Actor &) {
        write_memory(
            reinterpret_cast<void *>(at),
            Bytes(reinterpret_cast<const char *>(&word), sizeof(word)));
    });
}

/* Holds one key while endpoints come and go. */
void read_through_endpoints(Actor &me, const Offer &offer)
{
    const Buffer local(offer.key.length);
    const Rkey rkey(offer.key);

    for (int round = 0; round < 3; ++round) {
        const uint64_t before = counter("get_bytes");
        Ep ep(me.iface, offer.address);

        local.fill(1);
        EXPECT_EQ(UCS_OK, ep.get_sync(local, rkey));
        EXPECT_TRUE(local.holds(offer.seed));
        EXPECT_EQ(local.size(), counter("get_bytes") - before);
        ep.close();
        EXPECT_TRUE(eventually([] { return bool(imports_nothing()); }));
    }
}

/* The owner makes an arena of three chunks, and has pack offer it. Only the
 * table tells the other node of them, so it must name each as it then is. */
void read_a_changing_arena(const std::function<Offer(Actor &, Buffer &)> &pack)
{
    Stage stage;

    place_pair(stage, 1);
    stage.run(2, [&](Rank &r) {
        Actor me(r);

        if (r.id() == 0) {
            EXPECT_TRUE(me.reads(r.recv<Offer>(1)));
            r.notify(1);
            return;
        }

        Buffer arena(3 * UNIT, Memory::VMM_FABRIC, 3);

        me.offer(Memory::VMM_FABRIC, 2 * UNIT, 2); /* It makes the table. */
        const Offer offer = pack(me, arena);

        arena.fill(offer.seed);
        r.send(0, offer);
        r.await(0);
    });
}

/* Runs change while a pack of the arena waits in call. */
Offer pack_around(Actor &me, const Buffer &arena, const char *call,
                  const std::function<void()> &change)
{
    Offer offer{};

    sim().block(call);
    in_threads(2, [&](int thread) {
        if (thread == 0) {
            offer = me.share(arena, 7);
            return;
        }
        wait_until(call, [=] { return sim().waiting(call) > 0; });
        change();
        sim().unblock(call);
    });
    return offer;
}

decltype(&cuPointerGetAttributes) real_query;
std::function<void()> after_last_look;

/* The module asks for many attributes of a new chunk, and last for its id. */
CUresult query_and_meddle(unsigned count, CUpointer_attribute *attributes,
                          void **data, CUdeviceptr address)
{
    static thread_local bool has_described;
    const CUresult result = real_query(count, attributes, data, address);

    if (std::exchange(has_described, count > 1) && (count == 1)) {
        if (auto run = std::exchange(after_last_look, {})) {
            run();
        }
    }
    return result;
}

} // namespace

TEST(Nodes, AreReachableOnlyWithinOneFabric)
{
    Stage stage;

    place_pair(stage, 1);
    on_node(stage, 2, 2, 2);
    on_node(stage, 3, 3, 1, 1);
    on_node(stage, 4, 4, 0);
    on_node(stage, 5, 5, 1).setting("ENABLE_MNNVL", "n");
    on_node(stage, 6, 0, 1).setting("ENABLE_MNNVL", "n");
    stage.play(
        [](Actor &me) {
            EXPECT_TRUE(reachable(me, 1));
            EXPECT_FALSE(reachable(me, 2)) << "another cluster";
            EXPECT_FALSE(reachable(me, 3)) << "another clique";
            EXPECT_FALSE(reachable(me, 4)) << "no fabric";
            EXPECT_FALSE(reachable(me, 5)) << "turned off";
            EXPECT_TRUE(reachable(me, 6)) << "this node";
        },
        6);
}

TEST(Nodes, WithNoFabricAtAllAreUnreachable)
{
    Stage stage;

    place_pair(stage, 0);
    stage.rank(0).allow_log("no_fabric");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer();

        EXPECT_FALSE(reachable(me, 1));
        EXPECT_EQ(UCS_ERR_UNREACHABLE, Rkey(offer.key, std::nothrow).status);
        EXPECT_EQ(0U, sim().calls("cuIpcOpenMemHandle"));
    });
}

TEST_P(Fabric, CarriesUcpTrafficBetweenNodes)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    run_ucp(stage, 1, [=](Rank &r) { Traffic(r, {kind, 1}).all(); });
}

TEST_P(Fabric, MemoryComesBackWhenTheMappingExpires)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.setting("CACHE_IDLE_TIME", "50ms");
    place_pair(stage, 1);
    stage.play([=](Actor &me, const Remote &importer) {
        const Offer offer = me.offer(kind);

        importer.read(offer);
        me.free(offer);
        EXPECT_TRUE(eventually([] { return sim().device_used(0) == 0; }));
        EXPECT_EQ(1U, importer.counter("expiries"));
        importer.read(me.offer(kind));
    });
}

TEST(Nodes, InOneFabricExplainWhatNeedsAFabricHandle)
{
    Stage stage;

    place_pair(stage, 1);
    stage.play([](Actor &me, const Remote &exporter) {
        LogCapture log;

        for (const Memory kind :
             {Memory::PLAIN, Memory::VMM_FD, Memory::POOL_FD}) {
            EXPECT_TRUE(
                falls_back(exporter.offer(kind, 2 * UNIT, 2).key, "no_fabric"))
                << kind;
        }

        EXPECT_EQ(1U, log.take("no_fabric").size());
        EXPECT_TRUE(me.reads(exporter.offer(Memory::VMM_FABRIC)));
    });
}

TEST(Nodes, InOneFabricStillDeliverPlainMemory)
{
    Stage stage;

    stage.allow_log("no_fabric");
    run_ucp(stage, 1, [](Rank &r) {
        Traffic(r, {Memory::PLAIN, 1}).all(Path::ANY);
        EXPECT_EQ(counter("fallbacks"), counter("fallback_no_fabric"));
    });
}

TEST(Nodes, OfDifferentFabricsAreLeftToOtherTransports)
{
    Stage stage;

    run_ucp(stage, 2, [](Rank &r) {
        Traffic(r, {Memory::VMM_FABRIC, 1}).all(Path::INDIRECT);
        EXPECT_EQ(0U, counter("fallbacks"));
    });
}

TEST(Nodes, AnImporterWithoutAnImexChannelIsToldSo)
{
    Stage stage;

    place_pair(stage, 1);
    stage.rank(0).sim("IMEX", "0");
    stage.play([](Actor &, const Remote &exporter) {
        LogCapture log;

        EXPECT_TRUE(
            falls_back(exporter.offer(Memory::VMM_FABRIC).key, "no_fabric"));
        EXPECT_EQ(1U, log.take("IMEX").size());
    });
}

TEST_P(Fabric, ADeadPeersMemoryGoesWithItsEndpointThoughItsKeyIsHeld)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.env("UCX_KEEPALIVE_INTERVAL", "50ms").allow_log("");
    stage.setting("CACHE_IDLE_TIME", "1000s");
    run_ucp(stage, 1, [=](Rank &r) {
        const Buffer buffer(3 * UNIT, kind, 3);
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer(), UCP_ERR_HANDLING_MODE_PEER);
        const UcpMemory memory(ucp, buffer);

        buffer.fill(r.id());
        if (r.id() == 1) {
            r.send_bytes(0, memory.pack());
            r.await(0, &ucp); /* It is killed here. */
        }

        const UcpRkey rkey(ep, r.recv_bytes(1, &ucp));
        const Route route;
        EXPECT_EQ(UCS_OK, ucp.wait(ep.get(buffer.ptr(), buffer.size(), rkey)));
        EXPECT_EQ(UCS_OK, ep.flush());
        EXPECT_TRUE(route.carried(buffer.size()));
        EXPECT_TRUE(buffer.holds(1));

        r.kill(1);
        wait_until(
            "the endpoint's failure", [&] { return !ucp.ep_errors.empty(); },
            &ucp);
        EXPECT_TRUE(eventually([] { return bool(imports_nothing()); }, &ucp));
    });
}

TEST_P(Fabric, AKeyWorksAgainWithANewEndpoint)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    place_pair(stage, 1);
    stage.play([=](Actor &me, const Remote &owner) {
        for (const size_t chunks : {1, 3}) {
            read_through_endpoints(me,
                                   owner.offer(kind, chunks * UNIT, chunks));
        }
    });
}

/* One GPU can show that much of another node. */
TEST(WithoutAChannel, AKeyLetsGoWithItsEndpointAndWorksWithANewOne)
{
    Stage stage;

    stage.setting("CHANNEL", "n");
    stage.play([](Actor &me, const Remote &owner) {
        read_through_endpoints(me, owner.offer());
    });
}

TEST(ChunkTable, OneKeyReachesAThousandChunksWithHolesAndGrowth)
{
    constexpr size_t CHUNKS = 1003, PIECE = 64;
    Stage stage;

    place_pair(stage, 1);
    stage.run(2, [](Rank &r) {
        constexpr size_t HOLES[] = {0, 500, CHUNKS - 1};
        Actor me(r);

        if (r.id() == 1) {
            Buffer arena(CHUNKS * UNIT, Memory::VMM_FABRIC, CHUNKS);

            for (size_t i = 0; i < CHUNKS; ++i) {
                arena.write(i * UNIT, pattern(i, PIECE));
            }
            for (const size_t hole : HOLES) {
                arena.unmap_chunk(hole);
            }
            r.send(0, me.share(arena));
            r.await(0);
            for (const size_t hole : HOLES) {
                arena.map_chunk(hole);
                arena.write(hole * UNIT, pattern(hole, PIECE));
            }
            r.notify(0);
            r.await(0);
            return;
        }

        const auto offer = r.recv<Offer>(1);
        const Rkey rkey(offer.key);
        const Buffer local(PIECE);

        EXPECT_EQ(1001U, counter("mappings")) << "with the table";
        EXPECT_LE(sim().calls("cuMemSetAccess"), 20U);
        r.notify(1);
        r.await(1);
        for (size_t i = 0; i < CHUNKS; ++i) {
            ASSERT_EQ(UCS_OK, me.ep(offer).get_sync(local, rkey, i * UNIT))
                << i;
            ASSERT_TRUE(local.holds(i));
        }
        EXPECT_EQ(CHUNKS * PIECE, counter("get_bytes"));
        EXPECT_EQ(0U, counter("peers"));
        r.notify(1);
    });
}

TEST(ChunkTable, CarriesUcpTraffic)
{
    Stage stage;

    run_ucp(stage, 1,
            [](Rank &r) { Traffic(r, {Memory::VMM_FABRIC, 5}).all(); });
}

TEST(ChunkTable, ANewKeyGetsAReplacedChunkAndNotItsPredecessor)
{
    Stage stage;

    place_pair(stage, 1);
    stage.play([](Actor &me, const Remote &owner) {
        Offer offer = owner.offer(Memory::VMM_FABRIC, 3 * UNIT, 3);

        for (size_t chunk = 0; chunk < 3; ++chunk) {
            EXPECT_TRUE(me.reads(offer));
            offer = owner.call([=](Actor &it) {
                it.buffer(offer).unmap_chunk(chunk);
                it.buffer(offer).map_chunk(chunk);
                return it.refill(offer);
            });
        }
        EXPECT_TRUE(me.reads(offer));
    });
}

TEST(ChunkTable, FollowsAChunkThatBeginsBeforeTheKey)
{
    Stage stage;

    place_pair(stage, 1);
    stage.play([](Actor &me, const Remote &owner) {
        const Offer part = owner.call([](Actor &it) {
            const Offer whole = it.offer(Memory::VMM_FABRIC, 2 * UNIT, 2);

            it.dereg(whole);
            it.buffer(whole).unmap_chunk(0);
            return it.slice(whole, UNIT / 2, UNIT);
        });
        const Rkey rkey(part.key);

        owner.call([=](Actor &it) {
            it.buffer(part).map_chunk(0);
            it.buffer(part).fill(part.seed);
        });
        EXPECT_TRUE(me.reads(part, rkey));
    });
}

TEST(ChunkTable, HasAChunkThatWasReplacedWhileItsHandleWasMade)
{
    read_a_changing_arena([](Actor &me, Buffer &arena) {
        return pack_around(me, arena, "cuMemExportToShareableHandle", [&] {
            arena.unmap_chunk(0);
            arena.map_chunk(0);
        });
    });
}

/* The second unmap ends the record of the first. */
TEST(ChunkTable, LacksAChunkThatWentJustAfterTheDriverShowedIt)
{
    read_a_changing_arena([](Actor &me, Buffer &arena) {
        CHECK_CU(cuGetProcAddress("cuPointerGetAttributes",
                                  reinterpret_cast<void **>(&real_query), 12000,
                                  CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr));
        replace_in_module(reinterpret_cast<void *>(real_query),
                          reinterpret_cast<void *>(query_and_meddle));
        after_last_look = [&] {
            arena.unmap_chunk(0);
            arena.unmap_chunk(2);
        };

        const uint64_t before = counter("exports");
        const Offer offer     = me.share(arena, 7);

        EXPECT_EQ(1U, counter("exports") - before);
        arena.map_chunk(0);
        arena.map_chunk(2);
        return offer;
    });
}

TEST(ChunkTable, HasTheSuccessorOfAChunkThatWentBeforeItsHandleWasMade)
{
    read_a_changing_arena([](Actor &me, Buffer &arena) {
        const Offer offer =
            pack_around(me, arena, "cuMemRetainAllocationHandle",
                        [&] { arena.unmap_chunk(0); });

        arena.map_chunk(0);
        return offer;
    });
}

TEST(ChunkTable, HasAChunkThatWasMappedWhileItWasWritten)
{
    read_a_changing_arena([](Actor &me, Buffer &arena) {
        arena.unmap_chunk(1);
        return pack_around(me, arena, "cuMemcpyAsync",
                           [&] { arena.map_chunk(1); });
    });
}

TEST(ChunkTable, HasAChunkThatWasPackedBeforeUcmReportedIt)
{
    read_a_changing_arena([](Actor &me, Buffer &arena) {
        auto *subscribe = reinterpret_cast<decltype(&ucm_set_event_handler)>(
            dlsym(RTLD_DEFAULT, "ucm_set_event_handler"));
        static std::function<void()> before_ours;
        Offer offer{};

        EXPECT_EQ(UCS_OK,
                  subscribe(
                      UCM_EVENT_MEM_TYPE_ALLOC, -1,
                      [](ucm_event_type_t, ucm_event_t *, void *) {
                          if (auto run = std::exchange(before_ours, {})) {
                              run();
                          }
                      },
                      nullptr));
        arena.unmap_chunk(1);
        before_ours = [&] {
            in_threads(1, [&](int) { offer = me.share(arena, 7); });
        };
        arena.map_chunk(1);
        return offer;
    });
}

/* Another node cannot see that the registration has ended. */
TEST(ChunkTable, GivesAnEndedKeyNoChunkOfItsSuccessor)
{
    Stage stage;

    place_pair(stage, 1);
    stage.play([](Actor &me, const Remote &owner) {
        const Offer ended = owner.offer(Memory::VMM_FABRIC, 2 * UNIT, 2);
        const Offer next  = owner.call([=](Actor &it) {
            it.dereg(ended);
            it.free(ended);
            const Offer made = it.offer(Memory::VMM_FABRIC, 2 * UNIT, 2);

            it.buffer(made).unmap_chunk(1);
            it.buffer(made).map_chunk(1);
            it.buffer(made).fill(made.seed);
            return made;
        });

        ASSERT_EQ(ended.key.address, next.key.address);
        EXPECT_TRUE(falls_back(ended.key, "stale_key"));
        EXPECT_TRUE(me.reads(next));
    });
}

/* Neighbours open together, so one dead entry would spoil them all. */
TEST(ChunkTable, LosesAChunkThatIsUnmapped)
{
    Stage stage;

    place_pair(stage, 1);
    stage.play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer(Memory::VMM_FABRIC, 3 * UNIT, 3);
        const Buffer local(UNIT);

        owner.call([=](Actor &it) { it.buffer(offer).unmap_chunk(1); });
        const Rkey rkey(offer.key);
        for (const size_t at : {size_t(0), 2 * UNIT}) {
            EXPECT_EQ(UCS_OK, me.ep(offer).get_sync(local, rkey, at));
            EXPECT_TRUE(local.holds(offer.seed, 0, UNIT, at));
        }
        EXPECT_EQ(2 * UNIT, counter("get_bytes"));
        EXPECT_EQ(UCS_ERR_UNREACHABLE,
                  me.ep(offer).get_sync(local, rkey, UNIT));
    });
}

TEST(ChunkTable, IsMadeInAnExitHandlerWithoutWaitingForOurThreads)
{
    static std::function<void()> at_exit;
    Stage stage;

    on_node(stage, 0, 0, 1).no_context();
    stage.add([](Rank &r) {
        /* Handlers run in reverse, so this one follows the module's. */
        CHECK_CU(cuInit(0));
        ASSERT_EQ(0, atexit([] { at_exit(); }));
        const Context context;
        Actor me(r);

        me.offer();
        at_exit = [&] {
            const Offer offer = me.offer(Memory::VMM_FABRIC, 2 * UNIT, 2);

            r.publish("flags", contents(offer.key).flags);
        };
        r.exit();
    });
    if (stage.run()) {
        EXPECT_EQ(CIS_KEY_CHUNK_TABLE, stage.result(0, "flags"));
    }
}

/* The last is what a reader sees between two parts of a write. */
TEST(ChunkTable, ThatIsDamagedTooLargeOrTornGivesAFallback)
{
    for (const auto &[offset, word] : {std::pair<size_t, uint64_t>{0, 0},
                                       {8, 1U << 30},
                                       {8, 2},
                                       {16 + 112, 1U << 30}}) {
        Stage stage;

        place_pair(stage, 1);
        stage.play([offset = offset, word = word](Actor &me,
                                                  const Remote &owner) {
            const Offer offer = owner.offer(Memory::VMM_FABRIC, 3 * UNIT, 3);

            scribble(owner, offer, offset, word);
            EXPECT_TRUE(falls_back(offer.key, "damaged_key"));
            EXPECT_EQ(1U, counter("opens")) << "only the table";

            /* The next write mends it. */
            EXPECT_TRUE(me.reads(owner.offer(Memory::VMM_FABRIC, 2 * UNIT, 2)));
            EXPECT_TRUE(me.reads(offer));
        });
    }
}

TEST(ChunkTable, IsNotMadeWhereItCouldNotFollowTheMemoryOrIsNotWanted)
{
    for (const auto &[name, value] :
         {std::pair{"UCX_MEM_EVENTS", "n"},
          {"UCX_CUDA_IPC_SAFE_ENABLE_MNNVL", "n"}}) {
        Stage stage;

        place_pair(stage, 1);
        stage.allow_log("no_fabric");
        stage.rank(1).env(name, value);
        stage.play([](Actor &, const Remote &owner) {
            EXPECT_TRUE(falls_back(
                owner.offer(Memory::VMM_FABRIC, 2 * UNIT, 2).key, "no_fabric"));
            EXPECT_EQ(2 * UNIT,
                      owner.call([](Actor &) { return sim().device_used(0); }));
        });
    }
}
