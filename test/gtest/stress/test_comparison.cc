/* SPDX-License-Identifier: BSD-3-Clause
 * Black-box scenarios that contrib/compare-stock also runs on stock cuda_ipc.
 *
 * They use only UCX's public calls and the driver. Each prints its title, and
 * each check names the symptom that goes into the table if it fails. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

constexpr size_t PUTS = 8;
constexpr size_t SIZE = 64 * KiB;

/* An exception ends the scenario, so that the first symptom is the only one. */
void require(bool good, const std::string &symptom)
{
    if (!good) {
        throw Error("symptom: " + symptom);
    }
}

/* Log lines are not judged: stock is free to complain. */
Stage scenario(const char *title)
{
    Stage stage;

    printf("scenario: %s\n", title);
    stage.time_limit(30).allow_log("");
    return stage;
}

void close_under_copies(const char *title, void (*close)(Importer &))
{
    scenario(title).play([&](const Remote &exporter) {
        Importer i(exporter, SIZE);
        Hold hold;
        const Window window(i.ep, i.local, i.rkey, PUTS);

        hold.release_soon(0.2);
        close(i);
        require(!copies_pending(), "returns with copies still running");
    });
}

} // namespace

TEST(Comparison, Control)
{
    scenario("An ordinary transfer (control)")
        .play([](Actor &me, const Remote &exporter) {
            require(me.reads(exporter.offer()), "fails");
        });
}

TEST(Comparison, FirstOpenFails)
{
    NEEDS_SIM();
    scenario("The first open fails once")
        .play([](Actor &me, const Remote &exporter) {
            sim().fail("cuIpcOpenMemHandle", 1, 1, CUDA_ERROR_OUT_OF_MEMORY);
            require(Rkey(exporter.offer().key, std::nothrow).status ==
                        UCS_ERR_UNREACHABLE,
                    "no fallback");
            sim().fail_clear();
            require(me.reads(exporter.offer()), "IPC stays off");
        });
}

TEST(Comparison, LaterOpenFails)
{
    NEEDS_SIM();
    Stage stage = scenario("A later open fails");

    stage.env("UCX_RNDV_THRESH", "0").env("UCX_RNDV_SCHEME", "get_zcopy");
    stage.run(2, [](Rank &r) {
        const Buffer buffers[] = {Buffer(4 * MiB), Buffer(4 * MiB)};
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer());
        const Route route;

        for (const Buffer &buffer : buffers) {
            if (r.id() == 0) {
                buffer.fill(1);
                ucs_status_ptr_t send = ep.tag_send(buffer.ptr(), 4 * MiB);

                r.await(1, &ucp);
                CHECK_UCS(ucp.wait(send));
            } else {
                require(ucp.wait(ucp.tag_recv(buffer.ptr(), 4 * MiB)) == UCS_OK,
                        "the receive fails");
                require(buffer.holds(1), "wrong data");
                require((&buffer != buffers) || route.carried(4 * MiB),
                        "no IPC");
                sim().fail("cuIpcOpenMemHandle", 1, 1,
                           CUDA_ERROR_OUT_OF_MEMORY);
                r.notify(0);
            }
        }
        r.barrier(&ucp);
    });
}

TEST(Comparison, DamagedKey)
{
    scenario("One bit of a key is flipped")
        .play([](Actor &me, const Remote &exporter) {
            const Offer offer = exporter.offer(Memory::PLAIN, SIZE);
            const Buffer local(8);

            require(me.reads(offer), "fails");
            for (size_t byte = 0; byte < offer.key.packed_size; ++byte) {
                Key damaged = offer.key;

                damaged.packed[byte] ^= 0x10;
                const Rkey rkey(damaged, std::nothrow);

                require((rkey.status != UCS_OK) ||
                            (me.ep(offer).get_sync(local, rkey, SIZE / 2) !=
                             UCS_OK) ||
                            local.holds(offer.seed, 0, 8, SIZE / 2),
                        "reads wrong data");
            }
        });
}

TEST(Comparison, PutPastTheEnd)
{
    scenario("A put runs past the allocation")
        .play([](Actor &me, const Remote &exporter) {
            const Offer offer     = exporter.offer(Memory::PLAIN, 512);
            const Offer neighbour = exporter.offer(Memory::PLAIN, 512);
            const Buffer local(1024);

            local.fill(3);
            const ucs_status_t status =
                me.ep(offer).put_sync(local, Rkey(offer.key));
            require(exporter.contents(neighbour) ==
                        pattern(neighbour.seed, 512),
                    "overwrites the neighbour");
            require(status != UCS_OK, "is accepted");
        });
}

TEST(Comparison, ExporterFrees)
{
    NEEDS_SIM();
    scenario("The exporter frees 20 buffers of 2 MiB")
        .play([](Actor &me, const Remote &exporter) {
            std::vector<Offer> offers(20);

            for (Offer &offer : offers) {
                offer = exporter.offer();
                require(me.reads(offer), "fails");
            }

            for (const Offer &offer : offers) {
                exporter.call([=](Actor &it) { it.dereg(offer); });
                exporter.free(offer);
            }

            const uint64_t kept = sim().counter(CUDASIM_IMPORTED_BYTES);
            require(kept == 0, std::to_string(kept / MiB) + " MiB stay mapped");
        });
}

TEST(Comparison, OneOfTwoEndpointsCloses)
{
    NEEDS_SIM();
    scenario("One of two endpoints to a peer closes")
        .play([](const Remote &exporter) {
            Importer i(exporter, SIZE);
            Ep other(i.iface, i.theirs.address);
            Completion done;

            CHECK_UCS(other.get_sync({i.local, 0, 8}, i.rkey));
            Hold hold;
            require(posted(i.ep.get(i.local, i.rkey, 0, &done)), "fails");
            hold.release_soon(0.2);
            other.close();
            require(sim().counter(CUDASIM_IPC_MAPPINGS) == 1,
                    "unmaps under the other's copy");
            require((done.wait(i.iface) == UCS_OK) &&
                        i.local.holds(i.theirs.seed),
                    "wrong data");
        });
}

TEST(Comparison, EndpointClosesUnderCopies)
{
    close_under_copies("An endpoint closes with copies queued",
                       [](Importer &i) { i.ep.close(); });
}

TEST(Comparison, InterfaceClosesUnderCopies)
{
    close_under_copies("An interface closes with copies queued",
                       [](Importer &i) { i.iface.close(); });
}

TEST(Comparison, DomainClosesWithRegistrations)
{
    scenario("A domain closes with live registrations").run(1, [](Rank &) {
        constexpr size_t count = 1000;
        const Buffer buffer(SIZE);
        size_t heap = 0;

        /* The first round pays for what is allocated once. */
        for (int round = 0; round < 2; ++round) {
            heap = heap_in_use();
            Md md;

            for (size_t i = 0; i < count; ++i) {
                md.pack(md.reg(buffer), buffer.ptr(), SIZE);
            }
            md.close();
        }
        require(heap_in_use() < heap + (8 * count), "leaks them");
    });
}

TEST(Comparison, ContextReset)
{
    scenario("The importer resets its context")
        .play([](Actor &me, const Remote &exporter) {
            const Offer offer = exporter.offer();

            require(me.reads(offer), "fails");
            reset_primary_context();
            require(me.reads(offer), "the next transfer fails");
        });
}

TEST(Comparison, OnlyAUserContext)
{
    Stage stage = scenario("The only context is from `cuCtxCreate`");

    stage.rank(0).no_context();
    stage.play([](const Remote &exporter) {
        const Context context(0, Context::USER);

        require(Actor(exporter.rank).reads(exporter.offer()), "no IPC");
    });
}

TEST(Comparison, GpuFault)
{
    scenario("The GPU faults during a copy").play([](const Remote &exporter) {
        Importer i(exporter, SIZE);
        Completion done;
        Hold hold(Hold::FAULT);

        require(posted(i.ep.get(i.local, i.rkey, 0, &done)), "fails");
        hold.release();
        require(eventually([&] { return done.calls != 0; }, &i.iface, 3),
                "never completes");
        require(done.status != UCS_OK, "reports success");
    });
}
