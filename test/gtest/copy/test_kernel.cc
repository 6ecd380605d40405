/* SPDX-License-Identifier: BSD-3-Clause
 * The copy kernel: when it is used, and that copies take over when it is not.
 */

#include "common/fixture.h"

#include <unistd.h>

using namespace cis_test;

namespace
{

constexpr size_t SIZE = 4 * MiB;

class Kernel : public testing::Test
{
protected:
    void SetUp() override
    {
        SKIP_ON_STOCK();
        stage.without_timer()
            .setting("KERNEL", "y")
            .setting("KERNEL_TIMEOUT", "1000s");
    }

    /* Returns the launches that it took. */
    static uint64_t put_window(Importer &i, size_t length = 1000)
    {
        const uint64_t before = counter("kernel_launches");

        i.route = Route();
        for (size_t n = 0; n < 16; ++n) {
            i.put(n * 9001, length, n * 9000);
        }
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_TRUE(i.route.carried(16 * length));
        return counter("kernel_launches") - before;
    }

    static void expect_copies_instead(Importer &i)
    {
        EXPECT_EQ(0U, put_window(i));
        EXPECT_EQ(1U, counter("kernel_fallbacks"));
    }

    Stage stage;
};

FOR_NODE_KINDS(KernelOn);

} // namespace

TEST_P(KernelOn, MovesPiecesOfEveryAlignment)
{
    SKIP_ON_STOCK();
    Stage stage(GetParam());

    stage.without_timer();
    stage.setting("KERNEL", "y").setting("KERNEL_TIMEOUT", "1000s");
    stage.play(
        SIZE,
        [](Importer &i) {
            size_t total = 0;

            for (size_t n = 0; n < 512; ++n) {
                const size_t length = 1 + ((n * 37) % 7000);

                (i.*((n < 256) ? &Importer::put : &Importer::get))(
                    (n * 8 * KiB) + (n % 16), length,
                    (n * 8 * KiB) + (n / 16 % 16), nullptr);
                total += length;
            }
            EXPECT_EQ(UCS_OK, i.ep.flush());
            EXPECT_TRUE(i.route.carried(total));
            EXPECT_GE(counter("kernel_launches"), 3U);
            EXPECT_LE(counter("kernel_launches"), 5U);
            EXPECT_EQ(0U, counter("kernel_fallbacks"));
        },
        2);
}

TEST(KernelOff, NothingIsLoadedByDefault)
{
    NEEDS_SIM();
    Stage().without_timer().play(MiB, [](Importer &) {
        EXPECT_EQ(0U, sim().calls("cuModuleLoadData,cuLaunchKernel"));
    });
}

TEST_F(Kernel, LeavesLargePiecesAndShortRunsToCopies)
{
    stage.setting("KERNEL_MAX_SIZE", "4k").setting("KERNEL_MIN_PIECES", "15");
    stage.play(SIZE, [](Importer &i) {
        EXPECT_EQ(1U, put_window(i, 4 * KiB));
        EXPECT_EQ(0U, put_window(i, (4 * KiB) + 1));
        for (size_t n = 0; n < 15; ++n) {
            i.put(n * KiB, 8, n * KiB); /* The first goes alone. */
        }
        EXPECT_EQ(UCS_OK, i.ep.flush());
        EXPECT_EQ(1U, counter("kernel_launches"));
    });
}

TEST_F(Kernel, KeepsOutOfHostManagedAndOtherContextsMemory)
{
    stage.play(SIZE, [](Importer &i) {
        const auto get_into = [&](const Buffer &buffer) {
            for (size_t n = 0; n < 16; ++n) {
                EXPECT_TRUE(posted(i.ep.get({buffer, (15 - n) * KiB, KiB},
                                            i.rkey, (15 - n) * KiB)));
            }
            EXPECT_EQ(UCS_OK, i.ep.flush());
            EXPECT_TRUE(buffer.holds(i.theirs.seed));
            EXPECT_EQ(0U, counter("kernel_launches"));
        };

        get_into(Buffer(16 * KiB, Memory::PINNED));
        get_into(Buffer(16 * KiB, Memory::MANAGED));
        {
            CUdevice device;

            CHECK_CU(cuCtxGetDevice(&device));
            const Context later(device, Context::USER);
            get_into(Buffer(16 * KiB));
        }
        EXPECT_EQ(1U, put_window(i));
    });
}

TEST_F(Kernel, IsLoadedOnceAndNeverByATransfer)
{
    NEEDS_SIM();
    stage.play(SIZE, [](Importer &i) {
        const Iface second(i.md);

        EXPECT_EQ(1U, put_window(i));
        EXPECT_EQ(1U, sim().calls("cuModuleLoadData"));
    });
}

TEST_F(Kernel, ADriverThatCannotLoadOrRunItLeavesCopies)
{
    NEEDS_SIM();
    for (const char *call : {"cuModuleLoadData", "cuModuleGetFunction",
                             "cuMemAllocHost", "cuLaunchKernel"}) {
        Stage failing;

        failing.without_timer();
        failing.setting("KERNEL", "y");
        failing.prelude = [call] {
            sim().fail(call, 1, 0, CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
        };
        failing.play(SIZE, expect_copies_instead);
    }
}

TEST_F(Kernel, MpsAndAMiscompiledKernelLeaveCopies)
{
    NEEDS_SIM();
    for (const char *hazard : {"MPS", "BAD_JIT"}) {
        Stage own;

        own.without_timer();
        own.sim(hazard, "1").setting("KERNEL", "y");
        own.play(SIZE, expect_copies_instead);
    }
}

TEST_F(Kernel, AWorkerMadeBeforeAnyContextLeavesCopies)
{
    stage.rank(0).no_context();
    stage.play([](const Remote &) {
        const Md md;
        const Iface iface(md);

        EXPECT_EQ(1U, counter("kernel_fallbacks"));
    });
}

TEST_F(Kernel, ARefusedLaunchIsDoneByCopies)
{
    NEEDS_SIM();
    stage.play(SIZE, [](Importer &i) {
        sim().fail("cuLaunchKernel", 1, 0, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
        expect_copies_instead(i);
        expect_copies_instead(i);
    });
}

TEST_F(Kernel, AUserContextGetsItOnlyByForce)
{
    for (const bool force : {false, true}) {
        Stage own;

        own.without_timer();
        own.setting("KERNEL", force ? "force" : "y");
        own.rank(0).no_context();
        own.play([force](const Remote &exporter) {
            const Context context(0, Context::USER);
            Importer i(exporter, SIZE);

            EXPECT_EQ(force, put_window(i));
            EXPECT_EQ(!force, counter("kernel_fallbacks"));
            i.verify();
        });
    }
}

TEST_F(Kernel, StepsBackAfterThreeLateLaunchesAndRepeatsNone)
{
    NEEDS_SIM();
    stage.setting("KERNEL_TIMEOUT", "1ms");
    stage.play(SIZE, [](Importer &i) {
        for (int late = 0; late < 3; ++late) {
            EXPECT_EQ(0U, counter("kernel_fallbacks"));
            sim().kernel_begin(); /* It leaves no SM free. */
            for (size_t n = 0; n < 16; ++n) {
                i.put(n * KiB, 100, n * KiB);
            }
            i.iface.progress_a_while();
            usleep(2000);
            i.iface.progress_a_while();
            EXPECT_EQ(15U, sim().counter(CUDASIM_PENDING_COPIES));
            sim().kernel_end();
            EXPECT_EQ(UCS_OK, i.ep.flush());
        }
        EXPECT_TRUE(i.route.carried(4800));
        expect_copies_instead(i);
    });
}
