/* SPDX-License-Identifier: BSD-3-Clause
 * Memory that goes without a free event. */

#include "../../tools/unhookable.h"
#include "common/fixture.h"

using namespace cis_test;

namespace
{

FOR_NODE_KINDS(Unseen);

void expect_unseen_free_noticed(Stage &stage, Memory kind)
{
    stage.play([=](Actor &me, const Remote &exporter) {
        const Buffer local(UNIT);
        const Offer offer = exporter.offer(kind, 2 * UNIT, 2);
        const Rkey rkey(offer.key);

        /* Had a hook fired, this free would wait for the close. */
        if (on_sim()) {
            sim().block(CLOSE_CALLS);
        }
        exporter.free(offer);
        if (on_sim()) {
            sim().unblock("*");
        }
        expect_revoked("an unseen free", now(), exports_in(kind, 2));
        EXPECT_EQ(0U, exporter.counter("revoke_timeouts"));
        EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(offer).get(local, rkey));
    });
}

} // namespace

TEST_P(Unseen, HooksOff)
{
    Stage stage(GetParam());

    stage.rank(1).env("UCX_MEM_CUDA_HOOK_MODE", "none");
    expect_unseen_free_noticed(stage, GetParam());
}

TEST(UnseenEnd, MemoryEventsOff)
{
    Stage stage;

    stage.rank(1).env("UCX_MEM_EVENTS", "n");
    expect_unseen_free_noticed(stage, Memory::PLAIN);
}

TEST(UnseenEnd, HookModuleMissing)
{
    Stage stage;

    stage.env("UCX_MODULES", "cudaipcsafe");
    expect_unseen_free_noticed(stage, Memory::PLAIN);
}

#ifdef __x86_64__
TEST(UnseenEnd, UcmCannotHookTheFree)
{
    NEEDS_SIM();
    Stage stage;

    stage.prelude = [] { make_unhookable("cuMemFree_v2"); };
    expect_unseen_free_noticed(stage, Memory::PLAIN);
}

TEST(UnseenEnd, WeCannotHookTheFreeInThePerThreadStream)
{
    NEEDS_SIM();
    static const char *const name = "cuMemFreeAsync_ptsz";
    Stage stage(Memory::POOL_FD);

    stage.prelude = [] { make_unhookable(name); };
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::POOL_FD);

        EXPECT_TRUE(me.reads(offer));
        exporter.call([=](Actor &it) {
            const auto release = reinterpret_cast<decltype(&cuMemFreeAsync)>(
                dlsym(RTLD_DEFAULT, name));

            it.buffer(offer).forget();
            CHECK_CU(release(offer.key.address, nullptr));
            CHECK_CU(cuCtxSynchronize());
        });
        expect_revoked("an unseen free", now());
    });
}
#endif

/* As with cuMemFreeAsync of plain memory: the call is reported and leaves the
 * memory there, which goes later with no report. */
TEST(UnseenEnd, AFreeThatWasPutOff)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer();

        exporter.call([=](Actor &) {
            sim().set("CALLER", "");
            sim().fail("cuMemFree", 1, 0, CUDA_ERROR_NOT_PERMITTED);
            EXPECT_NE(CUDA_SUCCESS, cuMemFree(offer.key.address));
        });
        EXPECT_TRUE(me.reads(offer));
        exporter.call([=](Actor &it) {
            void *ucm = dlopen("libucm_cuda.so.0", RTLD_LAZY | RTLD_NOLOAD);
            const auto *unhooked = static_cast<decltype(&cuMemFree) *>(
                dlsym(ucm, "ucm_orig_cuMemFree_v2"));

            ASSERT_NE(nullptr, unhooked);
            it.buffer(offer).forget();
            CHECK_CU((*unhooked)(offer.key.address));
        });
        expect_revoked("an unseen free", now());
    });
}

TEST(UnseenEnd, AContextThatCouldNotBeRecorded)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &importer) {
        Context context(0, Context::USER);

        sim().fail("cuCtxGetId", 1, 0, CUDA_ERROR_UNKNOWN);
        const Offer offer = me.offer();

        importer.keep(offer);
        me.buffer(offer).forget();
        context.close();
        importer.call([](Actor &) { expect_revoked("cuCtxDestroy", now()); });
    });
}

/* Before UCX 1.18, UCM does not report cuMemUnmap. */
TEST(UnseenCompat, AnIdleOwnerWakesOnlyIfItCanMissAFree)
{
    for (const Memory kind : {Memory::PLAIN, Memory::VMM_FD}) {
        Stage stage(kind);

        stage.setting("CHECK_INTERVAL", "10ms");
        stage.play([=](Actor &me, const Remote &importer) {
            me.free(me.offer(kind)); /* The next takes its addresses. */
            const Offer offer = me.offer(kind);

            importer.read(offer);
            EXPECT_TRUE(eventually(
                [] { return threads_sleep() == (ucx_minor() >= 18); }));
            me.free(offer);
            importer.call([](Actor &) { expect_revoked("a free", now()); });
        });
    }
}

TEST(UnseenEnd, OneChunkInTheMiddleWithHooksOff)
{
    Stage stage;

    stage.rank(1).env("UCX_MEM_CUDA_HOOK_MODE", "none");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::VMM_FD, 3 * UNIT, 3);

        me.keep(offer);
        exporter.call([=](Actor &it) {
            it.buffer(offer).unmap_chunk(1);
            it.buffer(offer).map_chunk(1);
        });
        EXPECT_TRUE(reaches("closes", 1));
        EXPECT_EQ(1U, counter("revocations"));
        EXPECT_EQ(2U, counter("mappings"));
    });
}

TEST(UnseenEnd, ContextReset)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer();

        me.keep(offer);
        exporter.call([=](Actor &it) {
            it.buffer(offer).forget();
            reset_primary_context();
        });
        expect_revoked("a context reset", now());
        EXPECT_TRUE(falls_back(offer.key, "stale_key"));
        EXPECT_TRUE(me.reads(exporter.offer()));
    });
}

TEST(UnseenEnd, ContextDestroyed)
{
    Stage().play([](Actor &me, const Remote &importer) {
        Context context(0, Context::USER);
        const Offer offer = me.offer();

        importer.keep(offer);
        me.buffer(offer).forget();
        context.close();
        importer.call([](Actor &) { expect_revoked("cuCtxDestroy", now()); });
    });
}

/* Before the periodic check, asking for the memory must find that it is gone,
 * and so must packing what took its place. */
TEST_P(Unseen, IsFoundOutOnUse)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.rank(1).env("UCX_MEM_CUDA_HOOK_MODE", "none");
    stage.setting("CHECK_INTERVAL", "1000s");
    stage.play([=](Actor &me, const Remote &exporter) {
        const Offer unused = exporter.offer(kind);

        exporter.free(unused);
        EXPECT_TRUE(falls_back(unused.key, "stale_key"));

        const Offer old = exporter.offer(kind);
        EXPECT_TRUE(me.reads(old));
        exporter.free(old);
        const Offer next = exporter.offer(kind);
        EXPECT_TRUE(me.reads(next));
        if (next.key.address == old.key.address) {
            EXPECT_TRUE(reaches("closes", 1));
        }
    });
}

/* A busy machine could break any limit on time, so this checks what sets it. */
TEST(UnseenEnd, IsLookedForOftenEnoughByDefault)
{
    Job().run(1, [](Rank &) {
        uct_md_config_t *config = nullptr;
        const auto value        = [&](const char *name) {
            char text[64] = "";

            CHECK_UCS(uct_config_get(config, name, text, sizeof(text)));
            return std::string(text);
        };

        CHECK_UCS(uct_md_config_read(component(), nullptr, nullptr, &config));
        EXPECT_EQ("500000.00us", value("CHECK_INTERVAL"));
        EXPECT_EQ("y", value("CHANNEL"));
        uct_config_release(config);
    });
}
