/* SPDX-License-Identifier: BSD-3-Clause
 * Guarantee 2: everything ends with its UCX context or its CUDA context. */

#include "common/support.h"

using namespace cis_test;
using namespace cis_test::safety;

namespace
{

constexpr size_t SIZE = 64 * KiB;

/* One buffer of each shareable kind, holding the pattern of its index. */
struct Buffers : std::deque<Buffer> {
    Buffers()
    {
        for (const Memory kind : SHAREABLE) {
            const uint64_t seed = size();

            emplace_back(SIZE, kind).fill(seed);
        }
    }
};

void expect_ucp_cleanup_releases(const char *rcache)
{
    Job job;

    /* UCP's own handles do leak, and it may say so. */
    job.env("UCX_RCACHE_ENABLE", rcache).env("LSAN_OPTIONS", "detect_leaks=0");
    job.env("UCX_CUDA_COPY_ASYNC_MEM_TYPE", "cuda").allow_log("");
    job.add(2, [](Rank &r) {
        const Buffers buffers;
        const Buffer local(SIZE);
        const Footprint before(Footprint::HOST);
        Ucp ucp;
        std::deque<UcpMemory> forgotten;
        const UcpEp ep(ucp, r, r.peer());
        const Route route;

        for (size_t i = 0; i < buffers.size(); ++i) {
            r.send_bytes(r.peer(),
                         forgotten.emplace_back(ucp, buffers[i]).pack());
            const UcpRkey rkey(ep, r.recv_bytes(r.peer(), &ucp));

            EXPECT_EQ(UCS_OK, ucp.wait(ep.get(local.ptr(), SIZE, rkey)));
            EXPECT_TRUE(local.holds(i));
        }

        EXPECT_TRUE(route.carried(buffers.size() * SIZE));
        EXPECT_EQ(buffers.size(), counter("exports"));
        r.barrier(&ucp);
        ucp.close();
        EXPECT_TRUE(before.restored());
        EXPECT_EQ(counter("opens"), counter("closes"));
        if (on_sim()) {
            EXPECT_EQ(0U, sim().counter(CUDASIM_IMPORTED_BYTES));
        }
    });
    job.run();
}

/* A context that can be ended, and replaced, behind the transport's back. */
class Mortal
{
public:
    explicit Mortal(Context::Kind kind) : m_kind(kind)
    {
        m_context.emplace(0, kind);
    }

    void end()
    {
        if (m_kind == Context::PRIMARY) {
            CHECK_CU(cuDevicePrimaryCtxReset(0));
        }

        m_context.reset();
    }

    void replace()
    {
        end();
        m_context.emplace(0, m_kind);
    }

private:
    Context::Kind m_kind;
    std::optional<Context> m_context;
};

void importer_goes_on(Context::Kind context_kind)
{
    Job job;

    add_client(job, [&](Exporter &exporter) {
        Mortal context(context_kind);
        const Footprint before;

        for (const Memory kind : SHAREABLE) {
            SCOPED_TRACE(kind);
            const Key key = exporter.share(SIZE, 1, kind);
            const Link link(exporter.address);
            const Rkey old_rkey(key);

            EXPECT_TRUE(link.reads(key, 1));
            context.replace();
            EXPECT_TRUE(link.reads(key, 1));
            context.replace();

            const Buffer local(SIZE);
            const Route route;
            EXPECT_EQ(UCS_OK, link.ep.get_sync(local, old_rkey));
            EXPECT_TRUE(local.holds(1));
            EXPECT_TRUE(route.carried(SIZE));
        }
        EXPECT_TRUE(before.restored());
    }).no_context();
    job.run();
}

/* Both ranks export and import each kind; then CUDA goes before UCX. */
void cuda_ends_first(Context::Kind context_kind, bool shut_down)
{
    Job job;

    job.no_context();
    job.add(2, [&](Rank &r) {
        Mortal context(context_kind);
        Buffers buffers;
        Buffer local(SIZE);
        const Footprint before(Footprint::HOST);
        {
            Uct uct(r);
            std::deque<Rkey> rkeys;

            for (size_t i = 0; i < buffers.size(); ++i) {
                r.send(r.peer(), uct.md.share(buffers[i]));
                rkeys.emplace_back(r.recv<Key>(r.peer()));
                EXPECT_EQ(UCS_OK, uct.ep.get_sync(local, rkeys.back()));
                EXPECT_TRUE(local.holds(i));
                buffers[i].forget();
            }

            local.forget();
            r.barrier();
            if (shut_down) {
                sim().shutdown();
            } else {
                context.end();
            }
            r.barrier();
        }

        /* The driver has closed descriptors of its own meanwhile. */
        EXPECT_TRUE(before.restored({"descriptors", "threads"}));
        EXPECT_GE(before.count("threads"), int64_t(running_threads()));
        if (on_sim() && !shut_down) {
            EXPECT_EQ(0U, sim().counter(CUDASIM_CONTEXTS));
            EXPECT_EQ(1U, sim().counter(CUDASIM_CONTEXTS_CREATED));
            EXPECT_EQ(0U, sim().counter(CUDASIM_IMPORTED_BYTES));
        }
    });
    job.run();
}

void exporter_goes_on(Context::Kind context_kind)
{
    constexpr uint64_t lives = 3;
    Job job;

    job.env("UCX_RNDV_THRESH", "0");
    job.add([&](Rank &r) {
           Mortal context(context_kind);
           Uct uct(r);

           for (uint64_t life = 0; life < lives; ++life) {
               Buffer buffer(SIZE);

               buffer.fill(life);
               buffer.forget();
               r.send(1, uct.md.share(buffer));
               r.await(1);
               context.replace();
           }
       })
        .no_context();
    job.add([](Rank &r) {
        const Buffer local(SIZE);
        const Uct uct(r);
        const Route route;

        for (uint64_t life = 0; life < lives; ++life) {
            EXPECT_EQ(UCS_OK, uct.ep.get_sync(local, Rkey(r.recv<Key>(0))));
            EXPECT_TRUE(local.holds(life));
            r.notify(0);
        }
        EXPECT_TRUE(route.carried(lives * SIZE));
    });
    job.run();
}

std::function<void()> at_exit;

} // namespace

TEST(Lifetime, DomainCloseReleasesForgottenRegistrations)
{
    Job job;

    job.add([](Rank &r) {
        const Buffers buffers;
        const Footprint before;
        LogCapture log;
        Uct uct(r);

        for (const Buffer &buffer : buffers) {
            r.send(1, uct.md.share(buffer));
        }

        r.await(1);
        EXPECT_EQ(buffers.size(), counter("exports"));
        uct.ep.close();
        uct.iface.close();
        uct.iface.destroy_worker();
        uct.md.close();
        EXPECT_TRUE(before.restored());
        EXPECT_EQ(1U, log.take("3 registration").size());
        r.notify(1);
        r.await(1);
        for (size_t i = 0; i < buffers.size(); ++i) {
            EXPECT_TRUE(buffers[i].holds(i));
        }
    });
    job.add([](Rank &r) {
           const Buffer local(SIZE);
           const Uct uct(r);
           std::deque<Rkey> rkeys;

           for (size_t i = 0; i < std::size(SHAREABLE); ++i) {
               rkeys.emplace_back(r.recv<Key>(0));
               EXPECT_EQ(UCS_OK, uct.ep.get_sync(local, rkeys.back()));
               EXPECT_TRUE(local.holds(i));
           }

           r.notify(0);
           r.await(0);
           local.fill(9);
           for (const Rkey &rkey : rkeys) {
               EXPECT_EQ(UCS_ERR_UNREACHABLE, uct.ep.put_sync(local, rkey));
           }
           EXPECT_EQ(0U, counter("mappings"));
           r.notify(0);
       })
        .allow_log("cuda_safe: ");
    job.run();
}

TEST(Lifetime, UcpCleanupReleasesForgottenMemory)
{
    expect_ucp_cleanup_releases("try");
}

TEST(Lifetime, UcpCleanupReleasesForgottenMemoryWithoutItsCache)
{
    expect_ucp_cleanup_releases("n");
}

TEST(Lifetime, KeysMayBeReleasedLaterByAnyThread)
{
    Job job;

    job.allow_log("left");
    add_client(job, [](Exporter &exporter) {
        const Footprint before;
        std::deque<Rkey> rkeys;
        {
            const Link link(exporter.address);

            for (const Memory kind : SHAREABLE) {
                const Key key = exporter.share(SIZE, 1, kind);

                EXPECT_TRUE(link.reads(key, 1));
                rkeys.emplace_back(key);
                rkeys.emplace_back(key).ptr();
            }
        }

        /* Only the keys themselves may be left. */
        EXPECT_TRUE(before.restored({"keys", "heap_blocks"}));
        in_threads(int(rkeys.size()), [&](int i) { rkeys[i].release(); });
        EXPECT_TRUE(before.restored());
    });
    job.run();
}

TEST(Lifetime, AKeyFromAClosedDomainNeverReadsWrongData)
{
    Job job;

    job.allow_log("cuda_safe: ");
    add_client(job, [](Exporter &exporter) {
        const Key key = exporter.share(SIZE, 1);
        const Buffer local(SIZE);
        std::optional<Link> link(exporter.address);
        const Rkey rkey(key);

        link.reset();
        link.emplace(exporter.address);
        EXPECT_TRUE(link->reads(exporter.share(SIZE, 2), 2));
        local.fill(3);

        const ucs_status_t status = link->ep.get_sync(local, rkey);
        EXPECT_TRUE(local.holds((status == UCS_OK) ? 1 : 3));
        EXPECT_TRUE(link->reads(key, 1));
    });
    job.run();
}

TEST(Lifetime, ClosingOneDomainLeavesAnothersWorking)
{
    run_ranks(2, [](Rank &r) {
        const Buffer own(SIZE, Memory::VMM_FD);
        const Buffer local(SIZE);
        std::optional<Md> other(std::in_place);
        Uct uct(r);

        own.fill(r.id());
        other->share(own);
        r.send(r.peer(), uct.md.share(own));
        const Route route;
        const Rkey rkey(r.recv<Key>(r.peer()));

        other.reset();
        r.barrier();
        EXPECT_EQ(UCS_OK, uct.ep.get_sync(local, rkey));
        EXPECT_TRUE(local.holds(r.peer()));
        EXPECT_TRUE(route.carried(SIZE));
        r.barrier();
    });
}

TEST(Lifetime, ImporterGoesOnAfterAReset)
{
    importer_goes_on(Context::PRIMARY);
}

TEST(Lifetime, ImporterGoesOnAfterDestroyingItsContext)
{
    importer_goes_on(Context::USER);
}

TEST(Lifetime, ExporterGoesOnAfterAReset)
{
    exporter_goes_on(Context::PRIMARY);
}

TEST(Lifetime, ExporterGoesOnAfterDestroyingItsContext)
{
    exporter_goes_on(Context::USER);
}

TEST(Lifetime, ResetBeforeCleanup)
{
    cuda_ends_first(Context::PRIMARY, false);
}

TEST(Lifetime, ContextDestroyedBeforeCleanup)
{
    cuda_ends_first(Context::USER, false);
}

TEST(Lifetime, DriverShutDownBeforeCleanup)
{
    cuda_ends_first(Context::PRIMARY, true);
    cuda_ends_first(Context::USER, true);
}

/* Handlers run in reverse order, so this one follows the driver's. */
TEST(Lifetime, CleanupFromAnExitHandler)
{
    Job job;

    job.no_context().env("UCX_RNDV_THRESH", "0");
    job.allow_log("cuda_copy").allow_log("cuda_iface");
    job.add(2, [](Rank &r) {
        ASSERT_EQ(0, atexit([] { at_exit(); }));
        const Context context;
        const Buffer out(SIZE);
        const Buffer in(SIZE);
        Ucp ucp;
        const UcpEp ep(ucp, r, r.peer());
        const Route route;

        at_exit = [&] {
            ucp.close();
            for (const char *gauge : {"mappings", "exports", "registrations"}) {
                r.publish(gauge, counter(gauge));
            }
        };
        out.fill(r.id());
        EXPECT_EQ(UCS_OK, ucp.wait_all({ucp.tag_recv(in.ptr(), SIZE),
                                        ep.tag_send(out.ptr(), SIZE)}));
        EXPECT_TRUE(in.holds(r.peer()));
        EXPECT_TRUE(route.carried_overall(r, 2 * SIZE, &ucp));
        r.exit();
    });
    if (job.run()) {
        for (const char *gauge : {"mappings", "exports", "registrations"}) {
            EXPECT_EQ(0U, job.result(0, gauge) + job.result(1, gauge)) << gauge;
        }
    }
}

TEST(Lifetime, ExitWithEverythingOpenAndCopiesPending)
{
    run_ranks(2, [](Rank &r) {
        const Buffers buffers;
        const Buffer local(SIZE);
        Uct uct(r);
        std::deque<Rkey> rkeys;
        const Hold hold;

        for (const Buffer &buffer : buffers) {
            r.send(r.peer(), uct.md.share(buffer));
            rkeys.emplace_back(r.recv<Key>(r.peer()));
            EXPECT_EQ(UCS_INPROGRESS, uct.ep.get(local, rkeys.back()));
        }

        EXPECT_FALSE(uct.iface.signalled(0));
        EXPECT_EQ(UCS_OK, uct.iface.arm());
        r.barrier();
        r.exit();
    });
}
