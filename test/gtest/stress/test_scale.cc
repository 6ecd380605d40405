/* SPDX-License-Identifier: BSD-3-Clause
 * Whole jobs: long loops of allocation, many peers, and racing threads. */

#include "common/fixture.h"

#include <atomic>

using namespace cis_test;

namespace
{

FOR_SHAREABLE_KINDS(Churn);
FOR_NODE_KINDS(ChurnThreads);

} // namespace

/* Open MPI issue 9051. The sender's device has room for two buffers, and each
 * buffer is freed while the next is live, so addresses keep changing. */
TEST_P(Churn, TenTimesTheCapacityUnderUcp)
{
    constexpr size_t SIZE = 2 * UNIT;
    constexpr int ROUNDS  = 20;
    const Memory kind     = GetParam();
    Stage stage(kind);

    const Body body = [=](Rank &r) {
        std::unique_ptr<Buffer> buffers[2];
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer());
        const Route route;

        for (int round = 0; round < ROUNDS; ++round) {
            std::unique_ptr<Buffer> &buffer = buffers[round % 2];

            buffer.reset();
            buffer = std::make_unique<Buffer>(SIZE, kind, 2);
            if (r.id() == 0) {
                buffer->fill(round);
                ASSERT_EQ(UCS_OK, ucp.wait(ep.tag_send(buffer->ptr(), SIZE)));
            } else {
                ASSERT_EQ(UCS_OK, ucp.wait(ucp.tag_recv(buffer->ptr(), SIZE)));
                ASSERT_TRUE(buffer->holds(round));
            }
        }

        EXPECT_TRUE(route.carried_overall(r, ROUNDS * SIZE, &ucp));
        EXPECT_LE(sim().counter(CUDASIM_PEAK_IMPORTED_BYTES), 2 * SIZE);
        EXPECT_LE(counter("exports"), 2 * exports_in(kind, 2));
        EXPECT_EQ(0U, counter("revoke_timeouts"));
    };

    /* In a fabric, the table of chunks takes 2 MiB. */
    stage.sim("CAPACITY", (kind == Memory::VMM_FABRIC) ? "10M" : "8M");
    stage.add(body);
    stage.add(body).device(1);
    stage.run();
    EXPECT_EQ("", stage.hazards());
}

/* Nobody waits for anybody at the end, so frees, closes and exits all race. */
TEST(Scale, ThirtyTwoProcessesImportFromEachOther)
{
    constexpr size_t RANKS = 32;
    Stage stage;

    stage.time_limit(200).run(RANKS, [](Rank &r) {
        const size_t sockets = open_sockets();
        const size_t threads = running_threads();
        Actor me(r);
        const Offer mine[] = {me.offer(Memory::PLAIN, 4 * KiB),
                              me.offer(Memory::VMM_FD, KiB)};

        for (const Offer &offer : mine) {
            for (int id = 0; id < r.size(); ++id) {
                r.send(id, offer);
            }
            for (int id = 0; id < r.size(); ++id) {
                const auto theirs = r.recv<Offer>(id);

                EXPECT_TRUE((id == r.id()) || me.reads(theirs));
            }
        }

        r.barrier();
        EXPECT_EQ(2 * (RANKS - 1), counter("mappings"));
        EXPECT_EQ(RANKS - 1, counter("peers"));
        /* One more listens. */
        EXPECT_LE(open_sockets(), sockets + (2 * (RANKS - 1)) + 4);
        EXPECT_LE(running_threads(), threads + 3);
        r.barrier();

        me.free(mine[r.id() % 2]);
        me.close();
        EXPECT_EQ(0U, counter("revoke_timeouts"));
        EXPECT_EQ(0U, counter("clients_dropped"));
        EXPECT_TRUE(imports_nothing());
        EXPECT_EQ(sockets, open_sockets());
    });
    EXPECT_EQ("", stage.hazards());
}

/* Readers unpack and get while the exporter frees. Each attempt must either be
 * refused or bring the right bytes. */
TEST_P(ChurnThreads, RaceUnpackAndGetAgainstFree)
{
    constexpr int ROUNDS  = 100;
    constexpr int READERS = 3;
    constexpr size_t SIZE = 4 * KiB;
    const Memory kind     = GetParam();
    Stage stage(kind);

    stage.setting("CACHE_MAX_REGIONS", "1");
    stage.play([=](Actor &me, const Remote &exporter) {
        CUcontext context = current_context();
        std::vector<Offer> offers;
        std::atomic<int> reads = 0;

        offers.reserve(ROUNDS);
        for (int round = 0; round < ROUNDS; ++round) {
            offers.push_back(exporter.offer(kind, SIZE));
        }

        std::vector<std::atomic<bool>> seen(ROUNDS);
        in_threads(READERS + 1, [&](int thread) {
            if (thread == READERS) {
                for (const Offer &offer : offers) {
                    wait_until("a read",
                               [&] { return seen[offer.slot].load(); });
                    exporter.free(offer);
                }
                return;
            }

            const PushContext scope(context);
            const Buffer local(SIZE);
            Iface iface(me.md);
            const Ep ep(iface, offers[0].address);

            for (const Offer &offer : offers) {
                for (int attempt = 0; attempt < 10; ++attempt) {
                    const Rkey rkey(offer.key, std::nothrow);
                    const ucs_status_t status = (rkey.status == UCS_OK)
                                                    ? ep.get_sync(local, rkey)
                                                    : rkey.status;

                    if (status == UCS_ERR_UNREACHABLE) {
                        EXPECT_TRUE(seen[offer.slot]) << "refused while live";
                        break;
                    }

                    EXPECT_EQ(UCS_OK, status);
                    EXPECT_TRUE(local.holds(offer.seed));
                    seen[offer.slot] = true;
                    ++reads;
                }
            }
        });

        EXPECT_EQ(reads * SIZE, counter("get_bytes"));
        EXPECT_TRUE(imports_nothing());
        EXPECT_EQ(0U, exporter.counter("revoke_timeouts"));
    });
    EXPECT_EQ("", stage.hazards());
}
