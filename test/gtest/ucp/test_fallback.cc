/* SPDX-License-Identifier: BSD-3-Clause
 * Guarantee 1 as an application sees it: UCP delivers by another route. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

constexpr size_t SIZE = 64 * KiB;

/* Rank 0 sends pattern(seed) to rank 1. */
void pass_message(Rank &r, Ucp &ucp, const UcpEp &ep, const Buffer &buffer,
                  uint64_t seed)
{
    if (r.id() == 0) {
        buffer.fill(seed);
        EXPECT_EQ(UCS_OK, ucp.wait(ep.tag_send(buffer.ptr(), buffer.size())));
    } else {
        EXPECT_EQ(UCS_OK, ucp.wait(ucp.tag_recv(buffer.ptr(), buffer.size())));
        EXPECT_TRUE(buffer.holds(seed));
    }

    r.barrier(&ucp);
}

void expect_message_by_ipc(Rank &r, Ucp &ucp, const UcpEp &ep,
                           const Buffer &buffer)
{
    const Route route;

    r.barrier(&ucp);
    pass_message(r, ucp, ep, buffer, 99);
    EXPECT_TRUE(route.carried_overall(r, buffer.size(), &ucp));
}

void refuse_messages(const char *scheme)
{
    Job job;

    job.env("UCX_RNDV_THRESH", "0").env("UCX_RNDV_SCHEME", scheme);
    job.allow_log("falling back");
    job.run(2, [](Rank &r) {
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer());

        for (const Refusal &refusal : REFUSALS) {
            SCOPED_TRACE(refusal.error);
            const Buffer buffer(MiB);
            const uint64_t fallbacks = counter("fallbacks");
            const Route route;

            sim().fail(OPEN_CALLS, 1, 1, refusal.error);
            r.barrier(&ucp);
            pass_message(r, ucp, ep, buffer, refusal.error);
            EXPECT_TRUE(route.bypassed());
            EXPECT_NE(0U, r.sum(counter("fallbacks") - fallbacks, &ucp));
            sim().fail_clear();
            expect_message_by_ipc(r, ucp, ep, buffer);
        }
    });
}

/* Rank 1 puts and gets through a UCP key that `spoil` made unusable. */
void spoil_ucp_key(const std::string &reason,
                   const std::function<void(std::string &, size_t,
                                            std::optional<Buffer> &)> &spoil)
{
    Job job;

    job.allow_log("falling back");
    job.add([&](Rank &r) {
        Ucp ucp;
        const UcpEp ep(ucp, r, 1);
        std::optional<Buffer> buffer(SIZE);
        Actor other(r);
        const Key sample   = other.share(*buffer).key;
        std::string packed = UcpMemory(ucp, *buffer).pack();
        const size_t start = packed.find(
            reinterpret_cast<const char *>(sample.packed), 0, VERSION_OFFSET);

        ASSERT_NE(std::string::npos, start);
        spoil(packed, start, buffer);
        const UcpMemory memory(ucp, *buffer);
        r.send_bytes(1, packed);
        r.send_bytes(1, memory.pack());
        r.await(1, &ucp);
        EXPECT_TRUE(buffer->holds(1));
        r.barrier(&ucp);
    });
    job.add([&](Rank &r) {
        Ucp ucp;
        const UcpEp ep(ucp, r, 0);
        const Buffer local(SIZE);

        for (const bool spoiled : {true, false}) {
            const Route route;
            const UcpRkey rkey(ep, r.recv_bytes(0, &ucp));

            local.fill(spoiled ? 2 : 1);
            EXPECT_EQ(UCS_OK, ucp.wait(ep.put(local.ptr(), SIZE, rkey)));
            EXPECT_EQ(UCS_OK, ep.flush());
            local.fill(3);
            EXPECT_EQ(UCS_OK, ucp.wait(ep.get(local.ptr(), SIZE, rkey)));
            EXPECT_TRUE(local.holds(spoiled ? 2 : 1));
            EXPECT_TRUE(spoiled ? route.bypassed() : route.carried(2 * SIZE));
            EXPECT_EQ(1U, counter("fallback_" + reason));
        }
        r.notify(0);
        r.barrier(&ucp);
    });
    job.run();
}

} // namespace

TEST(Fallback, UcpDeliversWhenTheReceiverIsRefused)
{
    NEEDS_SIM();
    refuse_messages("get_zcopy");
}

TEST(Fallback, UcpDeliversWhenTheSenderIsRefused)
{
    NEEDS_SIM();
    refuse_messages("put_zcopy");
}

TEST(Fallback, UcpDeliversToAProcessWithNoContext)
{
    NEEDS_SIM();
    Job job;

    job.env("UCX_RNDV_THRESH", "0");
    const Body body = [](Rank &r) {
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer());

        pass_message(r, ucp, ep,
                     Buffer(MiB, (r.id() == 0) ? Memory::PLAIN : Memory::HOST),
                     1);
        if (r.id() == 1) {
            EXPECT_NE(0U, counter("fallback_no_context"));
            EXPECT_EQ(0U, sim().counter(CUDASIM_CONTEXTS_CREATED));
        }

        const Context context;
        expect_message_by_ipc(r, ucp, ep, Buffer(MiB));
    };
    job.add(body);
    /* cuda_copy leaks a handle each time that it cannot allocate. */
    job.add(body).no_context().env("LSAN_OPTIONS", "detect_leaks=0");
    job.run();
}

TEST(Fallback, UcpDeliversOnAFullDevice)
{
    Job job;

    job.sim("CAPACITY", "16M").env("UCX_RNDV_FRAG_MEM_TYPES", "host");
    job.allow_log("UCX_RNDV_FRAG_MEM_TYPES=host");
    job.run(2, [](Rank &r) {
        Traffic traffic(r, {Memory::PLAIN, 4});
        CUdeviceptr more = 0;

        ASSERT_EQ(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc(&more, 2 * MiB));
        sim().fail(OPEN_CALLS, 1, 1, CUDA_ERROR_OUT_OF_MEMORY);
        traffic.transfer(Api::TAG, Traffic::MOST, Path::INDIRECT);
        EXPECT_NE(0U, r.sum(counter("fallback_out_of_memory"), &traffic.ucp));
        sim().fail_clear();
        traffic.transfer(Api::TAG, Traffic::MOST);
    });
}

TEST(Fallback, UcpDeliversWithADamagedKey)
{
    spoil_ucp_key("damaged_key", [](std::string &packed, size_t start, auto &) {
        packed[start + 40] ^= 1;
    });
}

TEST(Fallback, UcpDeliversWithANewerKey)
{
    spoil_ucp_key("newer_key", [](std::string &packed, size_t start, auto &) {
        packed[start + VERSION_OFFSET] = 4;
    });
}

TEST(Fallback, UcpDeliversWithAStaleKeyToAReusedAddress)
{
    spoil_ucp_key("stale_key", [](std::string &, size_t, auto &buffer) {
        const uint64_t address = buffer->address();

        buffer.emplace(SIZE);
        if (buffer->address() != address) {
            throw Skip("the driver did not reuse the address");
        }
    });
}
