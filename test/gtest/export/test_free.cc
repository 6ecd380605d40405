/* SPDX-License-Identifier: BSD-3-Clause
 * Freeing memory takes it back from its importers. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

FOR_SHAREABLE_KINDS(Free);
FOR_NODE_KINDS(FreeInUse);

void await_blocked_close()
{
    wait_until("a close to block",
               [] { return sim().waiting(CLOSE_CALLS) != 0; });
}

/* Starts a free in the exporter, and returns once this process has been told
 * and the exporter has had time to return too early. */
void start_free(const Remote &exporter, const Offer &offer)
{
    const uint64_t received = counter("messages_received");

    exporter.start([=](Actor &it) { it.free(offer); });
    wait_until("the revocation",
               [&] { return counter("messages_received") > received; });
    EXPECT_FALSE(
        eventually([&] { return exporter.finished(); }, nullptr, 0.05));
}

} // namespace

TEST_P(Free, LeavesRoomOnAFullDeviceAtOnce)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.sim("CAPACITY", "4M");
    stage.rank(1).device(1);
    stage.rank(2).device(1);
    stage.play(
        [=](Actor &me, const Remote &with_key, const Remote &without_key) {
            Offer offer = me.offer(kind, 2 * UNIT, 2);

            for (int round = 0; round < 3; ++round) {
                CUdeviceptr more = 0;

                with_key.keep(offer);
                without_key.read(offer);
                ASSERT_EQ(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc(&more, UNIT));

                const double start = now();
                me.free(offer);
                note("free with two importers", (now() - start) * 1e3, "ms");
                EXPECT_EQ(0U, sim().device_used(0));
                offer = me.offer(kind, 2 * UNIT, 2);
                with_key.expect_no_imports();
                without_key.expect_no_imports();
            }

            EXPECT_EQ(3 * exports_in(kind, 2), with_key.counter("revocations"));
            EXPECT_EQ(0U, counter("revoke_timeouts"));
        });
    EXPECT_EQ("", stage.hazards());
}

TEST_P(Free, MakesOldKeysFailAndTouchNothing)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.play([=](Actor &me, const Remote &exporter) {
        const Buffer local(UNIT);
        const Offer old = exporter.offer(kind);
        Rkey &rkey      = me.keep(old);
        Completion done;
        void *pointer = nullptr;

        local.fill(1);
        /* While its registration lives, a key follows the memory of a segment.
         */
        if ((kind == Memory::VMM_FD) || (kind == Memory::VMM_FABRIC)) {
            exporter.call([=](Actor &it) { it.dereg(old); });
        }
        exporter.free(old);
        const Offer next = exporter.offer(kind);
        EXPECT_TRUE(me.reads(next));

        const Route route;
        EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(old).put(local, rkey, 0, &done));
        EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(old).get(local, rkey, 0, &done));
        EXPECT_NE(UCS_OK, uct_rkey_ptr(component(), &rkey.bundle, rkey.address,
                                       &pointer));
        EXPECT_TRUE(falls_back(old.key, "stale_key"));
        EXPECT_EQ(UCS_OK, me.ep(old).flush());
        EXPECT_EQ(0, done.calls);
        EXPECT_TRUE(route.bypassed());
        EXPECT_TRUE(local.holds(1));
        EXPECT_TRUE(me.reads(next));
    });
    EXPECT_EQ("", stage.hazards());
}

TEST_P(FreeInUse, WaitsForACopyInFlight)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.play([=](Actor &me, const Remote &exporter) {
        const Buffer local(UNIT);
        const Offer offer = exporter.offer(kind);
        Rkey &rkey        = me.keep(offer);
        Completion done;
        Hold hold;

        ASSERT_EQ(UCS_INPROGRESS, me.ep(offer).get(local, rkey, 0, &done));
        start_free(exporter, offer);
        EXPECT_EQ(UCS_ERR_UNREACHABLE, me.ep(offer).get(local, rkey));
        EXPECT_EQ(0U, counter("closes"));

        hold.release();
        EXPECT_EQ(UCS_OK, done.wait(me.iface));
        exporter.finish();
        EXPECT_TRUE(local.holds(offer.seed));
        EXPECT_TRUE(imports_nothing());
        EXPECT_EQ(0U, exporter.counter("revoke_timeouts"));
    });
    EXPECT_EQ("", stage.hazards());
}

TEST_P(FreeInUse, WaitsForAPointer)
{
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.play([=](Actor &me, const Remote &exporter) {
        const Offer offer   = exporter.offer(kind);
        const void *pointer = me.keep(offer).ptr();

        start_free(exporter, offer);
        EXPECT_TRUE(
            same_bytes(pattern(offer.seed, UNIT), read_memory(pointer, UNIT)));
        me.release();
        exporter.finish();
        EXPECT_TRUE(imports_nothing());
        EXPECT_EQ(0U, exporter.counter("revoke_timeouts"));
    });
    EXPECT_EQ("", stage.hazards());
}

TEST_P(FreeInUse, LeavesAPointerMappedPastTheLimit)
{
    NEEDS_SIM();
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.setting("REVOKE_TIMEOUT", "50ms");
    stage.play([=](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(kind);

        me.keep(offer).ptr();
        exporter.free(offer);
        EXPECT_EQ(1U, exporter.counter("revoke_timeouts"));
        EXPECT_EQ(UNIT, sim().counter(CUDASIM_IMPORTED_BYTES));
        me.release();
        EXPECT_TRUE(reaches("closes", 1));
    });
}

/* Each close is held back until both processes are inside their free. */
TEST_P(FreeInUse, DoesNotDeadlockWhenBothFreeAtOnce)
{
    NEEDS_SIM();
    const Memory kind = GetParam();
    Stage stage(kind);

    stage.run(2, [=](Rank &r) {
        Actor me(r);

        for (int round = 0; round < 10; ++round) {
            const Offer mine   = me.offer(kind, 64 * KiB);
            const Offer theirs = me.trade(mine);

            EXPECT_TRUE(me.reads(theirs, me.keep(theirs)));
            sim().block(CLOSE_CALLS);
            r.barrier();
            in_threads(2, [&](int thread) {
                if (thread == 0) {
                    me.free(mine);
                } else {
                    await_blocked_close();
                    r.barrier();
                    sim().unblock(CLOSE_CALLS);
                }
            });
            r.barrier();
            EXPECT_TRUE(imports_nothing());
        }

        EXPECT_EQ(0U, counter("revoke_timeouts"));
    });
    EXPECT_EQ("", stage.hazards());
}

TEST(FreeCall, CudaFreeRevokesToo)
{
    Stage stage;

    stage.play([](Actor &me, const Remote &importer) {
        void *runtime = dlopen("libcudart.so.12", RTLD_NOW);

        if (runtime == nullptr) {
            throw Skip("needs libcudart.so.12");
        }

        const auto cuda_free =
            reinterpret_cast<int (*)(void *)>(dlsym(runtime, "cudaFree"));
        const Offer offer = me.offer();

        importer.keep(offer);
        me.buffer(offer).forget();
        ASSERT_EQ(0, cuda_free(me.buffer(offer).ptr()));
        importer.expect_no_imports();
    });
    EXPECT_EQ("", stage.hazards());
}

TEST(FreeCall, OneUnmapOfManyChunksOnABareThread)
{
    Stage().play([](Actor &me, const Remote &importer) {
        const Offer whole = me.offer(Memory::VMM_FD, 3 * UNIT, 3);
        Buffer &buffer    = me.buffer(whole);

        importer.keep(me.slice(whole, 0, KiB));
        importer.keep(me.slice(whole, 2 * UNIT, KiB));
        buffer.forget();
        in_threads(
            1, [&](int) { CHECK_CU(cuMemUnmap(buffer.address(), 3 * UNIT)); });
        importer.expect_no_imports();
        CHECK_CU(cuMemAddressFree(buffer.address(), 3 * UNIT));
    });
}

TEST(FreeCall, SparesNeighboursInOneBlock)
{
    Stage().play([](Actor &me, const Remote &exporter) {
        const Offer before = exporter.offer(Memory::PLAIN, 512);
        const Offer middle = exporter.offer(Memory::PLAIN, 512);
        const Offer after  = exporter.offer(Memory::PLAIN, 512);
        const Rkey first(before.key);
        const Rkey last(after.key);

        EXPECT_TRUE(me.reads(middle));
        exporter.free(middle);
        EXPECT_EQ(1U, counter("closes"));
        EXPECT_TRUE(me.reads(before, first));
        EXPECT_TRUE(me.reads(after, last));
    });
}

TEST(FreeCall, CostsNoMessageIfNobodyImported)
{
    Stage().play([](Actor &me, const Remote &importer) {
        const Offer imported = me.offer();
        const Offer packed   = me.offer();

        importer.keep(imported);
        const uint64_t sent = counter("messages_sent");
        me.free(packed);
        Buffer(UNIT).free();
        EXPECT_EQ(sent, counter("messages_sent"));
        me.free(imported);
        EXPECT_EQ(sent + 1, counter("messages_sent"));
    });
}

TEST(FreeCall, TellsOnlyThoseWhoImported)
{
    Stage().play([](Actor &me, const Remote &importer, const Remote &other) {
        const Offer offer = me.offer();

        importer.read(offer);
        other.read(me.offer());
        me.rank.stop(other.id);
        me.free(offer);
        me.rank.resume(other.id);
        EXPECT_EQ(0U, counter("revoke_timeouts"));
        EXPECT_EQ(1U, other.counter("mappings"));
    });
}

TEST(FreeCall, WaitsForACloseBehindAKernel)
{
    NEEDS_SIM();
    Stage stage;

    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer();

        EXPECT_TRUE(me.reads(offer));
        sim().kernel_begin();
        start_free(exporter, offer);
        await_blocked_close();
        sim().kernel_end();
        exporter.finish();
        EXPECT_TRUE(imports_nothing());
    });
    EXPECT_EQ("", stage.hazards());
}

/* Serving peers must not wait behind a close. */
TEST(FreeCall, AProcessWithAStuckCloseStillExports)
{
    NEEDS_SIM();
    Stage().play([](Actor &me, const Remote &exporter, const Remote &importer) {
        const Offer theirs = exporter.offer();
        const Offer mine   = me.offer(Memory::VMM_FD);

        EXPECT_TRUE(me.reads(theirs));
        sim().kernel_begin();
        start_free(exporter, theirs);
        await_blocked_close();
        importer.read(mine);
        sim().kernel_end();
        exporter.finish();
    });
}

/* The exporter has answered, but the driver has yet to open the handle. */
TEST(FreeCall, CatchesAnOpenInProgressOnAnotherThread)
{
    NEEDS_SIM();
    Stage stage;

    stage.play([](Actor &, const Remote &exporter) {
        const char *open  = "cuIpcOpenMemHandle";
        const Offer offer = exporter.offer();

        sim().block(open);
        in_threads(2, [&](int thread) {
            if (thread == 0) {
                const Rkey rkey(offer.key, std::nothrow);
            } else {
                wait_until(open, [&] { return sim().waiting(open) != 0; });
                start_free(exporter, offer);
                sim().unblock(open);
                exporter.finish();
                EXPECT_EQ(0U, sim().counter(CUDASIM_IMPORTED_BYTES));
            }
        });
    });
    EXPECT_EQ("", stage.hazards());
}
