/* SPDX-License-Identifier: BSD-3-Clause
 * Black-box scenarios that contrib/compare-stock also runs on stock cuda_ipc.
 *
 * They use only UCX's public calls and the driver. Each prints its title, and
 * each check names the symptom that goes into the table if it fails. */

#include "common/support.h"

using namespace cis_test;
using namespace cis_test::safety;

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
void compare(Job &job, const char *title)
{
    printf("scenario: %s\n", title);
    job.time_limit(30).allow_log("");
    job.run();
}

void compare(const char *title, const ClientBody &body)
{
    Job job;

    add_client(job, body);
    compare(job, title);
}

void require_read(const Link &link, const Key &key, uint64_t seed,
                  const char *symptom)
{
    require(link.reads(key, seed), symptom);
}

void close_under_copies(const char *title, void (*close)(Link &))
{
    compare(title, [&](Exporter &exporter) {
        const Buffer local(SIZE);
        Link link(exporter.address);
        Rkey rkey(exporter.share(SIZE, 1));
        Hold hold;
        const Window window(link.ep, local, rkey, PUTS);
        const LateRelease release(hold, 0.2);

        close(link);
        require(pending_copies() == 0, "returns with copies still running");
    });
}

} // namespace

TEST(Comparison, Control)
{
    compare("An ordinary transfer (control)", [](Exporter &exporter) {
        require_read(Link(exporter.address), exporter.share(SIZE, 1), 1,
                     "fails");
    });
}

TEST(Comparison, FirstOpenFails)
{
    compare("The first open fails once", [](Exporter &exporter) {
        const Link link(exporter.address);

        sim().fail("cuIpcOpenMemHandle", 1, 1, CUDA_ERROR_OUT_OF_MEMORY);
        require(Rkey(exporter.share(SIZE, 1), std::nothrow).status ==
                    UCS_ERR_UNREACHABLE,
                "no fallback");
        sim().fail_clear();
        require_read(link, exporter.share(SIZE, 2), 2, "IPC stays off");
    });
}

TEST(Comparison, LaterOpenFails)
{
    Job job;

    job.env("UCX_RNDV_THRESH", "0").env("UCX_RNDV_SCHEME", "get_zcopy");
    job.add(2, [](Rank &r) {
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
    compare(job, "A later open fails");
}

TEST(Comparison, DamagedKey)
{
    compare("One bit of a key is flipped", [](Exporter &exporter) {
        const Key key = exporter.share(SIZE, 1);
        const Buffer local(8);
        const Link link(exporter.address);

        require_read(link, key, 1, "fails");
        for (size_t byte = 0; byte < key.packed_size; ++byte) {
            Key damaged = key;

            damaged.packed[byte] ^= 0x10;
            const Rkey rkey(damaged, std::nothrow);

            require((rkey.status != UCS_OK) ||
                        (link.ep.get_sync(local, rkey, SIZE / 2) != UCS_OK) ||
                        local.holds(1, 0, 8, SIZE / 2),
                    "reads wrong data");
        }
    });
}

TEST(Comparison, PutPastTheEnd)
{
    compare("A put runs past the allocation", [](Exporter &exporter) {
        const Key key       = exporter.share(512, 1);
        const Key neighbour = exporter.share(512, 2);
        const Buffer local(1024);
        const Link link(exporter.address);

        local.fill(3);
        const ucs_status_t status = link.ep.put_sync(local, Rkey(key));
        require(exporter.read(neighbour) == pattern(2, 512),
                "overwrites the neighbour");
        require(status != UCS_OK, "is accepted");
    });
}

TEST(Comparison, ExporterFrees)
{
    compare("The exporter frees 20 buffers of 2 MiB", [](Exporter &exporter) {
        const Link link(exporter.address);
        const Buffer local(8);
        std::vector<Key> keys(20);

        for (Key &key : keys) {
            key = exporter.share(2 * MiB, 1);
            CHECK_UCS(link.ep.get_sync(local, Rkey(key)));
        }

        for (const Key &key : keys) {
            exporter.free(key);
        }

        const uint64_t kept = sim().counter(CUDASIM_IMPORTED_BYTES);
        require(kept == 0, std::to_string(kept / MiB) + " MiB stay mapped");
    });
}

TEST(Comparison, OneOfTwoEndpointsCloses)
{
    compare("One of two endpoints to a peer closes", [](Exporter &exporter) {
        const Buffer local(SIZE);
        Link link(exporter.address);
        Ep other(link.iface, exporter.address);
        const Rkey rkey(exporter.share(SIZE, 1));
        Completion done;

        CHECK_UCS(other.get_sync({local, 0, 8}, rkey));
        Hold hold;
        require(posted(link.ep.get(local, rkey, 0, &done)), "fails");
        {
            const LateRelease release(hold, 0.2);

            other.close();
            require(sim().counter(CUDASIM_IPC_MAPPINGS) == 1,
                    "unmaps under the other's copy");
        }
        require((done.wait(link.iface) == UCS_OK) && local.holds(1),
                "wrong data");
    });
}

TEST(Comparison, EndpointClosesUnderCopies)
{
    close_under_copies("An endpoint closes with copies queued",
                       [](Link &link) { link.ep.close(); });
}

TEST(Comparison, InterfaceClosesUnderCopies)
{
    close_under_copies("An interface closes with copies queued",
                       [](Link &link) { link.iface.close(); });
}

TEST(Comparison, DomainClosesWithRegistrations)
{
    Job job;

    job.add([](Rank &) {
        constexpr size_t count = 1000;
        const Buffer buffer(SIZE);
        size_t heap = 0;

        /* The first round pays for what is allocated once. */
        for (int round = 0; round < 2; ++round) {
            heap = heap_in_use();
            Md md;

            for (size_t i = 0; i < count; ++i) {
                md.share(buffer);
            }
            md.close();
        }
        require(heap_in_use() < heap + (8 * count), "leaks them");
    });
    compare(job, "A domain closes with live registrations");
}

TEST(Comparison, ContextReset)
{
    compare("The importer resets its context", [](Exporter &exporter) {
        const Key key = exporter.share(SIZE, 1);
        const Link link(exporter.address);

        require_read(link, key, 1, "fails");
        reset_primary_context();
        require_read(link, key, 1, "the next transfer fails");
    });
}

TEST(Comparison, OnlyAUserContext)
{
    Job job;

    add_client(job, [](Exporter &exporter) {
        const Context context(0, Context::USER);

        require_read(Link(exporter.address), exporter.share(SIZE, 1), 1,
                     "no IPC");
    }).no_context();
    compare(job, "The only context is from `cuCtxCreate`");
}

TEST(Comparison, GpuFault)
{
    compare("The GPU faults during a copy", [](Exporter &exporter) {
        const Buffer local(SIZE);
        Link link(exporter.address);
        const Rkey rkey(exporter.share(SIZE, 1));
        Completion done;
        Hold hold;

        require(posted(link.ep.get(local, rkey, 0, &done)), "fails");
        sim().fault(0, CUDA_ERROR_ILLEGAL_ADDRESS);
        require(eventually([&] { return done.calls != 0; }, &link.iface, 3),
                "never completes");
        require(done.status != UCS_OK, "reports success");
    });
}
