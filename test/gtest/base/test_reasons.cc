/* SPDX-License-Identifier: BSD-3-Clause
 * No silent slow path: each fallback is counted, and the first is explained. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

/* A warning must name a remedy; with none, the line must not show by default.
 */
void expect_explained(const Key &key, const std::string &reason,
                      const char *remedy = nullptr)
{
    LogCapture log;

    EXPECT_TRUE(falls_back(key, reason));
    EXPECT_TRUE(falls_back(key, reason));

    const auto lines = log.take("(" + reason + ")");
    ASSERT_EQ(1U, lines.size()) << reason;
    EXPECT_FALSE(contains(lines[0].text, "\n"));
    if (remedy == nullptr) {
        EXPECT_GT(lines[0].level, UCS_LOG_LEVEL_WARN) << reason;
    } else {
        EXPECT_EQ(UCS_LOG_LEVEL_WARN, lines[0].level) << reason;
        EXPECT_PRED2(contains, lines[0].text, remedy);
    }
}

} // namespace

TEST(Reasons, InTheExportersMemory)
{
    Stage stage;

    stage.rank(0).env("UCX_LOG_LEVEL", "debug");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer freed = exporter.offer();
        Key damaged       = exporter.offer().key;

        expect_explained(exporter.offer(Memory::POOL_DEFAULT).key,
                         "pool_not_exportable");
        expect_explained(exporter.offer(Memory::VMM_PRIVATE).key,
                         "vmm_not_exportable");
        expect_explained(exporter.offer(Memory::MANAGED).key, "managed_memory");
        expect_explained(exporter.offer(Memory::HOST).key, "not_device_memory");
        expect_explained(me.offer().key, "own_process");

        exporter.free(freed);
        expect_explained(freed.key, "stale_key");
        damaged.packed[damaged.packed_size / 2] ^= 1;
        expect_explained(damaged, "damaged_key");

        expect_explained(exporter.call([](Actor &it) {
            const Offer whole = it.offer(Memory::VMM_FD, 2 * UNIT, 2);

            it.buffer(whole).unmap_chunk(1);
            return it.slice(whole, UNIT, UNIT).key;
        }),
                         "vmm_hole");
    });
}

TEST(Reasons, InTheDriver)
{
    NEEDS_SIM();
    Stage stage;

    stage.rank(0).env("UCX_LOG_LEVEL", "debug");
    stage.play([](Actor &, const Remote &exporter) {
        const auto refuse = [&](CUresult error) {
            sim().fail_clear();
            sim().fail("cuIpcOpenMemHandle", 1, 1, error);
            return exporter.offer().key;
        };

        expect_explained(refuse(CUDA_ERROR_OUT_OF_MEMORY), "out_of_memory",
                         "UCX_RNDV_FRAG_MEM_TYPES=host");
        expect_explained(refuse(CUDA_ERROR_TOO_MANY_PEERS), "too_many_peers",
                         "fewer GPUs");
        expect_explained(refuse(CUDA_ERROR_INVALID_CONTEXT), "open_refused",
                         "PID namespace");
        expect_explained(exporter.call([](Actor &it) {
            sim().fail("cuIpcGetMemHandle", 1, 1, CUDA_ERROR_UNKNOWN);
            return it.offer().key;
        }),
                         "export_failed");
    });
}

TEST(Reasons, NoPeerAccessIsOneReasonForEveryKind)
{
    Stage stage;

    stage.sim("NO_PEERS", "all");
    stage.rank(1).device(1);
    stage.play([](Actor &, const Remote &exporter) {
        expect_explained(exporter.offer().key, "no_peer_access", "nvidia-smi");
        for (const Memory kind : {Memory::VMM_FD, Memory::POOL_FD}) {
            EXPECT_TRUE(falls_back(exporter.offer(kind).key, "no_peer_access"))
                << kind;
        }
        EXPECT_TRUE(imports_nothing());
    });
}

TEST(Reasons, NoChannelForADescriptor)
{
    Stage stage;

    stage.rank(1).setting("CHANNEL", "n");
    stage.play([](Actor &, const Remote &exporter) {
        expect_explained(exporter.offer(Memory::VMM_FD).key, "peer_unreachable",
                         "UCX_CUDA_IPC_SAFE_CHANNEL=y");
    });
}
