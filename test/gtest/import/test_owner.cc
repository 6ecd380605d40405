/* SPDX-License-Identifier: BSD-3-Clause
 * A handle that is in the key is opened whether or not its owner answers.
 * PEER_TIMEOUT stays out of reach, so a wait for the owner shows as a fallback.
 */

#include "common/fixture.h"
#include "common/interpose.h"

using namespace cis_test;

namespace
{

FOR_KINDS(StoppedOwner, Memory::PLAIN, Memory::VMM_FABRIC, Memory::POOL_FABRIC);

} // namespace

TEST_P(StoppedOwner, ItsKeysAreDirectAndStillRevoked)
{
    Stage stage(GetParam());

    stage.rank(0).unset_env("UCX_CUDA_IPC_SAFE_SHORT_TIMEOUT");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer first  = owner.offer(GetParam());
        const Offer second = owner.offer(GetParam());

        me.rank.stop(owner.id);
        const double start = now();
        const Rkey rkey(first.key);
        note("the unpack took", (now() - start) * 1e3, "ms");
        EXPECT_TRUE(me.reads(first, rkey));
        EXPECT_TRUE(me.reads(second));
        me.rank.resume(owner.id);

        EXPECT_TRUE(
            eventually([] { return counter("messages_received") > 0; }));
        owner.free(first);
        owner.free(second);
        EXPECT_TRUE(imports_nothing());
    });
}

TEST(StoppedOwners, AKeyThatTheyHaveInvalidatedIsNotTakenOnTrust)
{
    Stage().with_default_waits().play([](Actor &me, const Remote &owner) {
        const Offer good = owner.offer();
        const Offer stale =
            owner.call([=](Actor &it) { return it.slice(good, 0, KiB); });

        owner.invalidate(stale);
        me.rank.stop(owner.id);
        EXPECT_TRUE(falls_back(stale.key, "stale_key"));
        EXPECT_TRUE(me.reads(good));
        EXPECT_TRUE(falls_back(stale.key, "stale_key"));
        me.rank.resume(owner.id);
    });
}

/* It invalidates the moment that it is continued, maybe before it has read the
 * subscription. */
TEST(StoppedOwners, AnInvalidationReachesAnImporterThatDidNotWait)
{
    Stage stage;

    stage.rank(0).setting("SHORT_TIMEOUT", "1ms");
    stage.play([](Actor &me, const Remote &owner) {
        const Buffer local(KiB);

        for (int round = 0; round < 20; ++round) {
            const Offer offer = owner.offer();

            owner.start([=](Actor &it) {
                it.rank.stop(it.rank.id());
                it.invalidate(offer);
            });
            me.rank.await_stop(owner.id);
            const Rkey rkey(offer.key);
            me.rank.resume(owner.id);
            owner.finish();
            EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(offer).put(local, rkey));
        }
    });
}

TEST(StoppedOwners, TheirMessagesAllArriveDirectly)
{
    constexpr int SENDERS = 3;
    Stage stage;

    stage.unset_env("UCX_CUDA_IPC_SAFE_SHORT_TIMEOUT");
    stage.env("UCX_RNDV_SCHEME", "get_zcopy");
    stage.run(1 + SENDERS, [](Rank &r) {
        const Buffer buffer(UNIT);
        Ucp ucp;

        if (r.id() != 0) {
            const UcpEp ep(ucp, r, 0);

            const Buffer first(UNIT); /* Completes the wire-up. */

            EXPECT_EQ(UCS_OK, ucp.wait(ep.tag_send(first.ptr(), UNIT,
                                                   SENDERS + r.id())));
            EXPECT_EQ(UCS_OK, ep.flush());
            r.barrier(&ucp);
            buffer.fill(r.id());
            void *request = ep.tag_send(buffer.ptr(), UNIT, r.id());
            r.stop(r.id());
            EXPECT_EQ(UCS_OK, ucp.wait(request));
            r.barrier(&ucp);
            return;
        }

        std::list<UcpEp> eps;
        for (int id = 1; id <= SENDERS; ++id) {
            eps.emplace_back(ucp, r, id);
            EXPECT_EQ(UCS_OK,
                      ucp.wait(ucp.tag_recv(buffer.ptr(), UNIT, SENDERS + id)));
        }

        r.barrier(&ucp);
        for (int id = 1; id <= SENDERS; ++id) {
            const Route route;

            r.await_stop(id);
            EXPECT_EQ(UCS_OK, ucp.wait(ucp.tag_recv(buffer.ptr(), UNIT, id)));
            EXPECT_TRUE(route.carried(UNIT));
            EXPECT_TRUE(buffer.holds(id));
        }

        for (int id = 1; id <= SENDERS; ++id) {
            r.resume(id);
        }
        r.barrier(&ucp);
    });
}

/* Each call that makes a descriptor fails once, on each side. */
TEST(NoSocket, PlainMemoryIsStillDirect)
{
    for (const int deprived : {0, 1}) {
        for (uint64_t nth = 1; nth <= 11; ++nth) {
            Stage stage;

            stage.allow_log("falling back");
            stage.play([=](Actor &me, const Remote &owner) {
                const auto deprive = [=](Actor &it) {
                    fail_request(Request::SYSTEM,
                                 (it.rank.id() == deprived) ? nth : 0);
                };
                /* Without an id, a thread or a working connection, it falls
                 * back.
                 */
                const auto is_fatal = [](Actor &) {
                    const std::string call = failed_request();

                    return (call == "getrandom") ||
                           (call == "pthread_create") || (call == "sendmsg");
                };

                deprive(me);
                owner.call(deprive);
                const Offer offer = owner.offer();
                const Rkey rkey(offer.key, std::nothrow);

                if (!is_fatal(me) && !owner.call(is_fatal)) {
                    ASSERT_EQ(UCS_OK, rkey.status);
                    EXPECT_TRUE(me.reads(offer, rkey));
                }
            });
        }
    }
}
