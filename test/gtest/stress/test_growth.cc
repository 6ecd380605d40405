/* SPDX-License-Identifier: BSD-3-Clause
 * Driver calls grow no faster than the exports, buffers and endpoints. */

#include "channel/line.h"

#include <thread>

using namespace cis_test;

namespace
{

constexpr size_t SMALL = 512;

/* The fixture's offers cost too much at this scale. */
struct Exports {
    Exports(Actor &me, size_t count) : me(me)
    {
        for (size_t i = 0; i < count; ++i) {
            CHECK_CU(cuMemAlloc(&addresses.emplace_back(), SMALL));
            void *address  = reinterpret_cast<void *>(addresses.back());
            uct_mem_h memh = me.md.reg(address, SMALL);

            keys.push_back(me.md.pack(memh, address, SMALL));
            me.md.dereg(memh);
        }
    }

    ~Exports()
    {
        for (const CUdeviceptr address : addresses) {
            EXPECT_EQ(CUDA_SUCCESS, cuMemFree(address));
        }
    }

    /* Has the importer unpack and release the first `count`. */
    void show(const Remote &importer, size_t count) const
    {
        importer.start([=](Actor &it) {
            for (size_t i = 0; i < count; ++i) {
                Rkey(it.rank.recv<Key>(0)).release();
            }
        });
        for (size_t i = 0; i < count; ++i) {
            me.rank.send(importer.id, keys[i]);
        }
        importer.finish();
    }

    Actor &me;
    std::vector<CUdeviceptr> addresses;
    std::vector<Key> keys;
};

std::list<Ep> endpoints(Actor &me, const Offer &offer, size_t count)
{
    std::list<Ep> eps;

    while (eps.size() < count) {
        eps.emplace_back(me.iface, offer.address);
    }

    return eps;
}

} // namespace

TEST(Growth, BuffersInRotationOpenOnceAndTheirImporterIsKept)
{
    NEEDS_SIM();
    Stage stage;

    stage.time_limit(250);
    stage.play([](Actor &me, const Remote &importer) {
        const size_t count = 20000;
        const Exports exports(me, count);
        double start = now();

        exports.show(importer, count);
        exports.show(importer, count);
        note("two rounds", now() - start, "s");
        EXPECT_EQ(count, importer.counter("opens"));
        EXPECT_EQ(0U, importer.counter("closes"));

        start = now();
        me.close();
        note("closing the domain", now() - start, "s");
        EXPECT_EQ(0U, counter("clients_dropped"));
        EXPECT_EQ(0U, counter("revoke_timeouts"));
        importer.expect_no_imports();
    });
}

/* The simulator cannot map this many, so a client of the test's subscribes. It
 * answers no revocation, like an importer that is stopped or slow. */
TEST(Growth, ExportsAndFreesCostAFewCallsEachAndDropNoClient)
{
    NEEDS_SIM();
    Stage stage;

    stage.time_limit(250)
        .setting("REVOKE_TIMEOUT", "10ms")
        .setting("CHECK_INTERVAL", "inf");
    stage.play([](Actor &me) {
        const size_t count = 100000;
        double start       = now();
        auto exports       = std::make_unique<Exports>(me, count);
        const Line client(exports->keys[0]);

        client.greet(exports->keys[0]);
        note("the exports", now() - start, "s");
        EXPECT_LE(sim().calls("*"), 12 * count);
        for (size_t first = 0; first < count; first += 50) {
            for (size_t i = first; i < (first + 50); ++i) {
                client.send(question_about(exports->keys[i]));
            }
            for (size_t i = 0; i < 50; ++i) {
                ASSERT_EQ(1U, client.receive().answer.count);
            }
        }

        sim().reset();
        start = now();
        exports.reset();
        note("the frees", now() - start, "s");
        EXPECT_LE(sim().calls("*"), 2 * count);
        EXPECT_EQ(0U, counter("exports"));
        for (size_t i = 0; i < count; ++i) {
            ASSERT_EQ(CIS_MESSAGE_REVOKE, client.receive().head.type);
        }
        EXPECT_EQ(0U, counter("clients_dropped"));
    });
}

TEST(Growth, AnIdleProcessChecksOnlyWhatIsMappedWithinABudget)
{
    NEEDS_SIM();
    constexpr uint64_t BUDGET = 1024;
    constexpr double INTERVAL = 0.05;
    Stage stage;

    stage.setting("CHECK_INTERVAL", std::to_string(INTERVAL) + "s");
    stage.rank(0).env("UCX_MEM_CUDA_HOOK_MODE", "none");
    stage.play([=](Actor &me, const Remote &importer) {
        const Exports exports(me, 4 * BUDGET);
        const Offer offer          = me.offer();
        const auto calls_per_check = [=] {
            const double start   = now();
            const uint64_t calls = sim().calls("*");

            std::this_thread::sleep_for(
                std::chrono::duration<double>(6 * INTERVAL));
            const double made = double(sim().calls("*") - calls);
            return made / (2 + ((now() - start) / INTERVAL));
        };

        EXPECT_EQ(0, calls_per_check());
        exports.show(importer, 10);
        EXPECT_TRUE(eventually([&] { return calls_per_check() > 0; }));
        EXPECT_LE(calls_per_check(), 10);
        exports.show(importer, 4 * BUDGET);
        EXPECT_LE(calls_per_check(), BUDGET);

        /* Closing its mappings ends its subscriptions. */
        importer.call([=](Actor &it) { Ep(it.iface, offer.address).close(); });
        EXPECT_TRUE(eventually([&] { return calls_per_check() == 0; }));
    });
}

TEST(Growth, EndpointsToOnePeerShareAStream)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &owner) {
        constexpr size_t COUNT = 1000;
        const Offer offer      = owner.offer();
        const Rkey rkey(offer.key);
        const Buffer local(COUNT * KiB);
        const std::list<Ep> eps = endpoints(me, offer, COUNT);
        Completion done(COUNT);
        size_t offset = 0;
        const Route route;
        Hold hold;

        for (const Ep &ep : eps) {
            ASSERT_TRUE(
                posted(ep.get({local, offset, KiB}, rkey, offset, &done)));
            offset += KiB;
        }

        me.iface.progress_a_while();
        const uint64_t calls = sim().calls("*");
        me.iface.progress();
        EXPECT_LE(sim().calls("*") - calls, 4U);
        EXPECT_EQ(1U, sim().calls("cuStreamCreate"));

        hold.release();
        EXPECT_EQ(UCS_OK, done.wait(me.iface));
        EXPECT_TRUE(route.carried(COUNT * KiB));
        EXPECT_TRUE(local.holds(offer.seed));
    });
}

/* An endpoint goes by the address that it was given, so altered ones stand for
 * as many peers. */
TEST(Growth, AFenceCostsAWaitOrTwoForEachStream)
{
    NEEDS_SIM();
    for (const bool one_peer : {true, false}) {
        Stage().play([=](Actor &me, const Remote &owner) {
            constexpr size_t COUNT = 1000;
            const Offer offer      = owner.offer(Memory::PLAIN, COUNT * KiB);
            const Rkey rkey(offer.key);
            const Buffer before(COUNT * KiB), after(COUNT * KiB);
            UctAddress address = offer.address;
            std::list<Ep> eps;
            Completion done(2 * COUNT);
            size_t offset = 0;

            before.fill(1);
            after.fill(2);
            for (size_t i = 0; i < COUNT; ++i) {
                memcpy(&address.iface[1], &i, one_peer ? 0 : sizeof(i));
                eps.emplace_back(me.iface, address);
            }

            const Route route;
            Hold hold;
            for (const Ep &ep : eps) {
                ASSERT_TRUE(
                    posted(ep.put({before, offset, KiB}, rkey, offset, &done)));
                offset += KiB;
            }

            /* Each now overwrites what another has written. */
            CHECK_UCS(uct_iface_fence(me.iface.handle, 0));
            for (const Ep &ep : eps) {
                offset -= KiB;
                ASSERT_TRUE(
                    posted(ep.put({after, offset, KiB}, rkey, offset, &done)));
            }

            hold.release();
            EXPECT_EQ(UCS_OK, done.wait(me.iface));
            EXPECT_TRUE(route.carried(2 * COUNT * KiB));
            EXPECT_LE(sim().calls("cuStreamWaitEvent"),
                      one_peer ? 0 : 2 * COUNT);
            EXPECT_TRUE(
                same_bytes(pattern(2, COUNT * KiB), owner.contents(offer)));
        });
    }
}
