/* SPDX-License-Identifier: BSD-3-Clause
 * The end of a context is an event: what holds when the driver's call returns,
 * and what goes on around it. */

#include "common/fixture.h"

#include <cudaTypedefs.h>
#include <thread>

using namespace cis_test;

namespace
{

enum End {
    RESET,
    LAST_RELEASE,
    DESTROY,
    DETACH,
    LAST_GREEN /* The green context has the primary one's only retain. */
};

/* A call that ends a context, as a program can come by it. */
struct Way {
    End end;
    const char *symbol;
    int version; /* For cuGetProcAddress; 0 for dlsym. */

    /* The simulator's name for it. */
    std::string call() const
    {
        return split(symbol, '_')[0];
    }
};

std::ostream &operator<<(std::ostream &os, const Way &way)
{
    return os << way.symbol << (way.version ? "_by_lookup" : "");
}

constexpr Way BY_RESET   = {RESET, "cuDevicePrimaryCtxReset", 11000};
constexpr Way BY_RELEASE = {LAST_RELEASE, "cuDevicePrimaryCtxRelease", 11000};
constexpr Way BY_DESTROY = {DESTROY, "cuCtxDestroy", 4000};
constexpr Way BY_GREEN   = {LAST_GREEN, "cuGreenCtxDestroy", 12040};

template <typename F> F look_up(const char *name, int version)
{
    void *function = nullptr;

    cuGetProcAddress(name, &function, version,
                     CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, nullptr);
    if (function == nullptr) {
        throw Skip(std::string("the driver has no ") + name);
    }

    return reinterpret_cast<F>(function);
}

#define DRIVER(name, version) look_up<PFN_##name##_v##version>(#name, version)

/* A context on device 0, current in the thread that made it until its end. */
class Doomed
{
public:
    explicit Doomed(const Way &way)
    {
        CHECK_CU(cuInit(0));
        m_end = (way.version != 0)
                    ? look_up<Ender>(way.symbol, way.version)
                    : reinterpret_cast<Ender>(dlsym(RTLD_DEFAULT, way.symbol));
        if (way.end == LAST_GREEN) {
            make_green();
        } else if ((way.end == DESTROY) || (way.end == DETACH)) {
            CHECK_CU(DRIVER(cuCtxCreate, 3020)(&handle, 0, 0));
            m_argument = reinterpret_cast<uintptr_t>(handle);
        } else {
            CHECK_CU(cuDevicePrimaryCtxRetain(&handle, 0));
        }

        CHECK_CU(cuCtxSetCurrent(handle));
    }

    CUresult call_driver() const
    {
        return m_end(m_argument);
    }

    /* Any thread may call it, and is left without a context. */
    void end() const
    {
        EXPECT_EQ(CUDA_SUCCESS, cuCtxSetCurrent(handle));
        EXPECT_EQ(CUDA_SUCCESS, call_driver());
        EXPECT_EQ(CUDA_SUCCESS, cuCtxSetCurrent(nullptr));
    }

    CUcontext handle = nullptr;

private:
    using Ender = CUresult (*)(uintptr_t);

    void make_green()
    {
        CUdevResourceDesc description = nullptr;
        CUdevResource resource        = {};
        CUgreenCtx green              = nullptr;

        CHECK_CU(DRIVER(cuDeviceGetDevResource,
                        12040)(0, &resource, CU_DEV_RESOURCE_TYPE_SM));
        CHECK_CU(DRIVER(cuDevResourceGenerateDesc, 12040)(&description,
                                                          &resource, 1));
        CHECK_CU(DRIVER(cuGreenCtxCreate, 12040)(&green, description, 0,
                                                 CU_GREEN_CTX_DEFAULT_STREAM));
        CHECK_CU(DRIVER(cuCtxFromGreenCtx, 12040)(&handle, green));
        m_argument = reinterpret_cast<uintptr_t>(green);
    }

    Ender m_end;
    uintptr_t m_argument = 0;
};

/* Rank 0 brings its own contexts, and no periodic check comes to its aid. */
struct BareStage : Stage {
    BareStage() : Stage(Memory::POOL_FD)
    {
        setting("CHECK_INTERVAL", "1000s");
        rank(0).no_context();
    }
};

#define FOR_WAYS(suite, ...)                                                   \
    class suite : public testing::TestWithParam<Way>                           \
    {                                                                          \
    };                                                                         \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(__VA_ARGS__),            \
                             testing::PrintToStringParamName())

FOR_WAYS(AnyEnd, BY_RESET, BY_RELEASE, BY_DESTROY, BY_GREEN,
         Way{RESET, "cuDevicePrimaryCtxReset", 0},
         Way{RESET, "cuDevicePrimaryCtxReset_v2", 0},
         Way{LAST_RELEASE, "cuDevicePrimaryCtxRelease", 0},
         Way{LAST_RELEASE, "cuDevicePrimaryCtxRelease_v2", 0},
         Way{DESTROY, "cuCtxDestroy", 0}, Way{DESTROY, "cuCtxDestroy_v2", 0},
         Way{DETACH, "cuCtxDetach", 0},
         Way{LAST_GREEN, "cuGreenCtxDestroy", 0});
FOR_WAYS(EachEnd, BY_RESET, BY_RELEASE, BY_DESTROY, BY_GREEN);
FOR_WAYS(ForeseenEnd, BY_RESET, BY_DESTROY);

void expect_refused(Actor &me, const Offer &offer, const Rkey &rkey)
{
    const Buffer local(offer.key.length);

    local.fill(7);
    EXPECT_NE(UCS_OK, me.ep(offer).get_sync(local, rkey));
    EXPECT_NE(UCS_OK, me.ep(offer).put_sync(local, rkey));
    EXPECT_TRUE(local.holds(7));
    EXPECT_TRUE(falls_back(offer.key, "stale_key"));
}

void await_blocked(const std::string &calls)
{
    wait_until(calls, [&] { return sim().waiting(calls.c_str()) == 1; });
}

/* While the ender is held back, the driver must not see its call. */
void expect_held_back(const Doomed &doomed, const Way &way,
                      const std::function<void()> &let_go)
{
    const uint64_t before = sim().calls(way.call().c_str());
    std::thread ender([&] { doomed.end(); });

    EXPECT_FALSE(
        eventually([&] { return sim().calls(way.call().c_str()) != before; },
                   nullptr, 0.1));
    let_go();
    ender.join();
    EXPECT_EQ(before + 1, sim().calls(way.call().c_str()));
}

constexpr const char *NO_HOOKS = "so small copies are not batched";

} // namespace

/* The owner is stopped afterwards, so nothing can tell its peer any later. */
TEST_P(AnyEnd, LeavesNothingWhenItReturns)
{
    SKIP_ON_STOCK();
    BareStage().play([](const Remote &peer) {
        const Doomed doomed(GetParam());
        Actor me(peer.rank);
        const Offer mine = me.offer(), plain = peer.offer(),
                    pool = peer.offer(Memory::POOL_FD);
        Rkey rkey(plain.key);
        const Rkey *theirs = peer.call([=](Actor &it) {
            const Rkey &kept = it.keep(mine);

            EXPECT_TRUE(it.reads(mine, kept));
            return &kept;
        });

        EXPECT_TRUE(me.reads(plain, rkey));
        EXPECT_TRUE(me.reads(pool));
        EXPECT_NE(nullptr, rkey.ptr());
        me.buffer(mine).forget();
        peer.start([=](Actor &it) {
            it.rank.await_stop(0);
            expect_refused(it, mine, *theirs);
            it.rank.resume(0);
        });

        doomed.end();
        EXPECT_EQ(0U, counter("exports"));
        EXPECT_EQ(0U, counter("mappings"));
        if (on_sim()) {
            for (const auto kind :
                 {CUDASIM_CONTEXTS, CUDASIM_IMPORTED_BYTES, CUDASIM_STREAMS,
                  CUDASIM_EVENTS, CUDASIM_POOLS}) {
                EXPECT_EQ(0U, sim().counter(kind)) << kind;
            }
        }

        me.rank.stop(0);
        peer.finish();

        const Context next;
        EXPECT_TRUE(me.reads(plain, rkey));
        EXPECT_TRUE(me.reads(pool));
    });
}

TEST_P(EachEnd, AfterUcpCleanupCostsNoCall)
{
    NEEDS_SIM();
    SKIP_ON_STOCK();
    Job job;

    job.no_context().env("UCX_RNDV_THRESH", "0");
    job.run(2, [](Rank &r) {
        const Doomed doomed(GetParam());

        Traffic(r, {}).all();
        const Footprint before(Footprint::HOST);
        sim().reset();
        doomed.end();
        EXPECT_TRUE(before.restored());
        EXPECT_EQ(1U, sim().calls(GetParam().call().c_str()));
        EXPECT_EQ(0U, sim().calls(CLOSE_CALLS));
    });
}

/* The handler is older than ours, as the CUDA runtime's is. */
TEST_P(EachEnd, InAnExitHandlerStillRevokes)
{
    SKIP_ON_STOCK();
    static std::function<void()> at_exit;
    Job job;

    job.rank(0).no_context();
    job.add([](Rank &r) {
        const Doomed doomed(GetParam());

        ASSERT_EQ(0, atexit([] { at_exit(); }));
        Actor me(r);
        const Offer theirs = me.trade(me.offer());

        EXPECT_TRUE(me.reads(theirs));
        at_exit = [&] {
            doomed.end();
            r.publish("left", counter("exports") + counter("mappings"));
        };
        r.barrier();
        r.exit();
    });
    job.add([](Rank &r) {
        Actor me(r);
        const Offer theirs = me.trade(me.offer());

        EXPECT_TRUE(me.reads(theirs));
        r.barrier();
        r.await_exit(0);
        EXPECT_TRUE(reaches("mappings", 0));
    });
    if (job.run()) {
        EXPECT_EQ(0U, job.result(0, "left"));
    }
}

TEST_P(EachEnd, InAForkedChildLeavesTheParentAlone)
{
    NEEDS_SIM();
    SKIP_ON_STOCK();
    BareStage stage;

    stage.allow_misuse("fork");
    stage.play([](const Remote &peer) {
        const Doomed doomed(GetParam());
        Actor me(peer.rank);
        const Offer mine = me.offer(), theirs = peer.offer();

        EXPECT_TRUE(me.reads(theirs));
        in_a_child([&] { EXPECT_NE(CUDA_SUCCESS, doomed.call_driver()); });
        peer.read(mine);
        EXPECT_TRUE(me.reads(theirs));
        EXPECT_EQ(1U, counter("opens"));
    });
}

/* The kernel ends only after the message, and so after the progress calls. */
TEST_P(EachEnd, UntilThenProgressDoesNotWaitForAClose)
{
    NEEDS_SIM();
    SKIP_ON_STOCK();
    BareStage stage;

    stage.rank(1).setting("SHORT_TIMEOUT", "10ms");
    stage.play([](const Remote &owner) {
        const Doomed doomed(GetParam());
        Actor me(owner.rank);
        const Offer freed = owner.offer(), message = owner.offer();
        const Buffer local(UNIT);

        EXPECT_TRUE(me.reads(freed));
        sim().kernel_begin();
        owner.free(freed);
        await_blocked(CLOSE_CALLS);
        EXPECT_EQ(UCS_OK, me.ep(message).get_sync(local, Rkey(message.key)));
        sim().kernel_end();
        EXPECT_TRUE(local.holds(message.seed));
        EXPECT_EQ(2 * UNIT, counter("get_bytes"));
        EXPECT_TRUE(reaches("closes", 1));
    });
}

TEST_P(ForeseenEnd, ComesAfterThePeersHaveClosed)
{
    NEEDS_SIM();
    SKIP_ON_STOCK();
    BareStage().play([](const Remote &peer) {
        const Doomed doomed(GetParam());
        Actor me(peer.rank);
        const Offer mine = me.offer();

        peer.read(mine);
        me.buffer(mine).forget();
        doomed.end();
        EXPECT_EQ(0U, sim().counter(CUDASIM_FREED_WHILE_IMPORTED));
        peer.expect_no_imports();
    });
}

TEST_P(ForeseenEnd, WaitsForACloseOfOurs)
{
    NEEDS_SIM();
    SKIP_ON_STOCK();
    BareStage stage;

    stage.rank(1).setting("SHORT_TIMEOUT", "10ms");
    stage.play([](const Remote &owner) {
        const Doomed doomed(GetParam());
        Actor me(owner.rank);
        const Offer offer = owner.offer();

        EXPECT_TRUE(me.reads(offer));
        sim().kernel_begin();
        owner.free(offer);
        await_blocked(CLOSE_CALLS);
        expect_held_back(doomed, GetParam(), [] { sim().kernel_end(); });
        EXPECT_TRUE(reaches("mappings", 0));
    });
}

TEST_P(ForeseenEnd, KeepsOurThreadsOutWhileTheDriverWorks)
{
    NEEDS_SIM();
    SKIP_ON_STOCK();
    BareStage().play([](const Remote &owner) {
        const Doomed doomed(GetParam());
        const std::string call = GetParam().call();
        Actor me(owner.rank);
        const Offer offer = owner.offer();

        EXPECT_TRUE(me.reads(offer));
        sim().block(call.c_str());
        std::thread ender([&] { doomed.end(); });
        await_blocked(call);
        const uint64_t calls = sim().calls("*");
        owner.free(offer);
        EXPECT_FALSE(eventually([&] { return sim().calls("*") != calls; },
                                &me.iface, 0.1));
        sim().unblock(call.c_str());
        ender.join();
        EXPECT_TRUE(imports_nothing());
    });
}

/* In the next three, a library's context was current at the unpack, and the
 * program's buffers are in another. */
TEST_P(ForeseenEnd, FailsNoCopyOfAnotherContext)
{
    NEEDS_SIM();
    SKIP_ON_STOCK();
    for (const Memory kind : SHAREABLE) {
        BareStage().play([=](const Remote &owner) {
            const Doomed library(GetParam());
            Actor me(owner.rank);
            const Offer offer = owner.offer(kind);
            const Rkey rkey(offer.key);
            const Context program(0, Context::USER);
            const Buffer local(UNIT);
            const Route route;
            Completion done;
            Hold hold;

            ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).get(local, rkey, 0, &done));
            hold.release_soon();
            in_threads(1, [&](int) { library.end(); });
            EXPECT_EQ(UCS_OK, done.wait(me.iface));
            EXPECT_TRUE(local.holds(offer.seed));
            EXPECT_TRUE(route.carried(UNIT));
            EXPECT_TRUE(me.reads(offer, rkey));
        });
    }
}

/* Only the library's context may open that owner's handles. */
TEST_P(ForeseenEnd, WaitsForAnOpenByAnotherThread)
{
    NEEDS_SIM();
    SKIP_ON_STOCK();
    BareStage().play([](const Remote &owner) {
        const Doomed library(GetParam());
        Actor me(owner.rank);
        const Offer offer = owner.offer();
        std::optional<Rkey> rkey;

        sim().block("cuIpcOpenMemHandle");
        std::thread bare([&] { rkey.emplace(offer.key, std::nothrow); });
        await_blocked("cuIpcOpenMemHandle");
        const Context program(0, Context::USER);
        expect_held_back(library, GetParam(),
                         [] { sim().unblock("cuIpcOpenMemHandle"); });
        bare.join();
        ASSERT_EQ(UCS_OK, rkey->status);
        EXPECT_TRUE(me.reads(offer, *rkey));
    });
}

TEST_P(ForeseenEnd, FailsNothingInAStreamOfCopies)
{
    SKIP_ON_STOCK();
    BareStage().play([](const Remote &owner) {
        constexpr size_t SIZE = 4 * KiB;
        const Context program(0, Context::USER);
        Actor me(owner.rank);
        const Buffer local(SIZE);

        for (int round = 0; round < 60; ++round) {
            const Offer offer       = owner.offer(SHAREABLE[round % 3], SIZE);
            std::atomic<bool> ended = false;
            std::optional<Doomed> library;
            std::optional<Rkey> rkey;

            in_threads(1, [&](int) {
                library.emplace(GetParam());
                rkey.emplace(offer.key);
            });
            std::thread ender([&] {
                usleep(20 * round);
                library->end();
                ended = true;
            });
            const Route route;
            size_t gets = 0;
            for (bool is_last = false; !is_last; ++gets) {
                is_last = ended;
                EXPECT_EQ(UCS_OK, me.ep(offer).get_sync(local, *rkey));
            }

            ender.join();
            EXPECT_TRUE(local.holds(offer.seed));
            EXPECT_TRUE(route.carried(gets * SIZE));
            owner.free(offer);
        }
    });
}

TEST(ContextEnd, AReleaseThatIsNotTheLastChangesNothing)
{
    NEEDS_SIM();
    SKIP_ON_STOCK();
    Stage stage;

    stage.rank(1).setting("SHORT_TIMEOUT", "10ms");
    stage.play([](Actor &me, const Remote &peer) {
        const Offer mine = me.offer(), theirs = peer.offer(),
                    freed = peer.offer();
        const Rkey rkey(theirs.key);
        const Buffer local(UNIT);
        Completion done;

        peer.read(mine);
        EXPECT_TRUE(me.reads(freed));
        {
            /* It waits neither for a copy nor for a close. */
            const Hold hold;

            ASSERT_EQ(UCS_INPROGRESS, me.ep(theirs).get(local, rkey, 0, &done));
            sim().kernel_begin();
            peer.free(freed);
            await_blocked(CLOSE_CALLS);
            Context().close();
            EXPECT_TRUE(copies_pending());
            sim().kernel_end();
        }

        EXPECT_EQ(UCS_OK, done.wait(me.iface));
        EXPECT_TRUE(local.holds(theirs.seed));
        EXPECT_TRUE(me.reads(theirs));
        peer.read(mine);
        EXPECT_EQ(2U, counter("opens"));
        EXPECT_EQ(1U, peer.counter("opens"));
    });
}

/* Whether the driver gives a green context's memory to the primary one is not
 * known, so both are tried. */
TEST(ContextEnd, AGreenContextTakesNothingOfThePrimaryOnes)
{
    SKIP_ON_STOCK();
    for (const char *shares : {"0", "1"}) {
        Stage stage;

        stage.sim("GREEN_SHARES", shares);
        stage.play([](Actor &me, const Remote &peer) {
            const Offer mine = me.offer(), theirs = peer.offer();
            std::optional<Rkey> rkey;

            in_threads(1, [&](int) {
                const Doomed green(BY_GREEN);

                EXPECT_TRUE(me.reads(theirs, rkey.emplace(theirs.key)));
                green.end();
            });
            EXPECT_TRUE(me.reads(theirs, *rkey));
            peer.read(mine);
            peer.free(theirs);
            EXPECT_TRUE(imports_nothing());
            EXPECT_EQ(0U, sim().counter(CUDASIM_HOST_ALLOCATIONS));
        });
    }
}

TEST(ContextEnd, AGreenContextsOwnMemoryEndsWithIt)
{
    SKIP_ON_STOCK();
    Stage stage;

    stage.sim("GREEN_SHARES", "0").setting("CHECK_INTERVAL", "1000s");
    stage.play([](Actor &me, const Remote &peer) {
        in_threads(1, [&](int) {
            const Doomed green(BY_GREEN);
            const Offer mine = me.offer();

            peer.read(mine);
            me.buffer(mine).forget();
            green.end();
            EXPECT_EQ(0U, counter("exports"));
            peer.expect_no_imports();
        });
    });
}

TEST(ContextEnd, AFreeInThePerThreadStreamRevokes)
{
    SKIP_ON_STOCK();
    Stage stage(Memory::POOL_FD);

    stage.setting("CHECK_INTERVAL", "1000s");
    stage.play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer(Memory::POOL_FD);
        const Rkey rkey(offer.key);

        EXPECT_TRUE(me.reads(offer, rkey));
        owner.call([=](Actor &it) {
            it.buffer(offer).forget();
            CHECK_CU(look_up<PFN_cuMemFreeAsync_v11020_ptsz>(
                "cuMemFreeAsync", 11020)(offer.key.address, nullptr));
            EXPECT_EQ(0U, counter("exports"));
        });
        EXPECT_TRUE(imports_nothing());
        expect_refused(me, offer, rkey);
    });
}

TEST_P(EachEnd, WithoutHooksIsStillSurvivedAndSaidOnce)
{
    SKIP_ON_STOCK();
    BareStage stage;

    stage.rank(0).env("UCX_MEM_CUDA_HOOK_MODE", "none").allow_log(NO_HOOKS);
    stage.rank(0).setting("CHECK_INTERVAL", "10ms");
    const bool passed = stage.play([](const Remote &peer) {
        const Doomed doomed(GetParam());
        Actor me(peer.rank);
        const Offer mine = me.offer(), theirs = peer.offer();
        Rkey rkey(theirs.key);

        peer.read(mine);
        EXPECT_TRUE(me.reads(theirs, rkey));
        me.buffer(mine).forget();
        doomed.end();
        peer.call([=](Actor &) {
            EXPECT_TRUE(reaches("mappings", 0));
            EXPECT_TRUE(falls_back(mine.key, "stale_key"));
        });

        const Context next;
        EXPECT_TRUE(me.reads(theirs, rkey));
        EXPECT_TRUE(me.reads(peer.offer()));
        rkey.release();
        me.close();
    });

    if (passed) {
        EXPECT_EQ(1U,
                  lines_with(stage.output(0), "cuda_safe: UCX_MEM_").size());
        EXPECT_EQ(1U, lines_with(stage.output(0), "WARN").size());
    }
}

/* The end waits for a reader of the context's memory, and meanwhile a post
 * that has waited gets its owner's answer. */
TEST(ContextEnd, KeepsAGatheredBatchFromTheResumer)
{
    NEEDS_SIM();
    Stage stage;

    stage.without_timer();
    stage.rank(0).setting("SHORT_TIMEOUT", std::to_string(scaled(1)) + "s");
    stage.play([](Actor &me, const Remote &prompt, const Remote &slow) {
        const Offer target = prompt.offer(Memory::VMM_FD),
                    late   = slow.offer(Memory::VMM_FD);
        const Buffer local(UNIT);
        const Rkey target_key(target.key);
        Completion got, first, gathered;

        me.rank.stop(slow.id);
        const Rkey late_key(late.key);
        ASSERT_EQ(UCS_INPROGRESS, me.ep(late).get(local, late_key, 0, &got));

        const Doomed context(BY_DESTROY);
        const Offer own      = me.offer();
        const Buffer &source = me.buffer(own);
        prompt.read(own);
        prompt.call([](Actor &) { sim().block(CLOSE_CALLS); });
        ASSERT_EQ(UCS_INPROGRESS,
                  me.ep(target).put({source, 0, KiB}, target_key, 0, &first));
        ASSERT_EQ(
            UCS_INPROGRESS,
            me.ep(target).put({source, KiB, KiB}, target_key, KiB, &gathered));
        me.buffer(own).forget();
        CUcontext primary = nullptr;
        CHECK_CU(cuDevicePrimaryCtxRetain(&primary, 0));
        in_threads(2, [&](int thread) {
            if (thread == 0) {
                context.end();
                return;
            }

            prompt.call([](Actor &) {
                wait_until("the close",
                           [] { return sim().waiting(CLOSE_CALLS) == 1; });
            });
            const uint64_t opens = counter("opens");
            me.rank.resume(slow.id);
            EXPECT_FALSE(eventually([=] { return counter("opens") > opens; },
                                    nullptr, 0.1));
            prompt.call([](Actor &) { sim().unblock(CLOSE_CALLS); });
        });
        CHECK_CU(cuCtxSetCurrent(primary));
        CHECK_CU(cuDevicePrimaryCtxRelease(0));

        EXPECT_TRUE(eventually([&] { return bool(local.holds(late.seed)); }));
        for (const Completion *done : {&got, &first, &gathered}) {
            EXPECT_EQ(UCS_OK, done->wait(me.iface));
        }

        EXPECT_TRUE(same_bytes(pattern(own.seed, 2 * KiB),
                               prompt.contents(target).substr(0, 2 * KiB)));
    });
}
