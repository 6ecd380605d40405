/* SPDX-License-Identifier: BSD-3-Clause
 * Guarantee 2: everything ends with its UCX context or its CUDA context. */

#include "common/fixture.h"

using namespace cis_test;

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
    job.run(2, [](Rank &r) {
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
    Stage stage;

    stage.rank(0).no_context();
    stage.play([&](const Remote &exporter) {
        Mortal context(context_kind);
        const Footprint before;

        for (const Memory kind : SHAREABLE) {
            SCOPED_TRACE(kind);
            const Offer offer = exporter.offer(kind, SIZE);
            Actor me(exporter.rank);
            Rkey old_rkey(offer.key);

            EXPECT_TRUE(me.reads(offer));
            context.replace();
            EXPECT_TRUE(me.reads(offer));
            context.replace();
            EXPECT_TRUE(me.reads(offer, old_rkey));

            /* A pointer's pin outlasts its context, and must block nothing. */
            for (int round = 0; round < 2; ++round) {
                EXPECT_NE(nullptr, old_rkey.ptr());
                context.replace();
                EXPECT_TRUE(me.reads(offer, old_rkey));
                EXPECT_TRUE(me.reads(offer));
                EXPECT_TRUE((kind != Memory::VMM_FD) || reaches("mappings", 1));
            }
        }
        EXPECT_TRUE(before.restored());
    });
}

/* Both ranks export and import each kind; then CUDA goes before UCX. */
void cuda_ends_first(Context::Kind context_kind, bool shut_down)
{
    Job job;

    job.no_context();
    job.run(2, [&](Rank &r) {
        Mortal context(context_kind);
        Buffers buffers;
        const Footprint before(Footprint::HOST);
        {
            Actor me(r);

            for (size_t i = 0; i < buffers.size(); ++i) {
                const Offer theirs = me.trade(me.share(buffers[i], i));

                EXPECT_TRUE(me.reads(theirs, me.keep(theirs)));
                buffers[i].forget();
            }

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
}

void exporter_goes_on(Context::Kind context_kind)
{
    Stage stage;

    stage.rank(0).no_context();
    stage.play([&](const Remote &importer) {
        Mortal context(context_kind);
        Actor me(importer.rank);

        for (int life = 0; life < 3; ++life) {
            const Offer offer = me.offer(Memory::PLAIN, SIZE);

            me.buffer(offer).forget();
            importer.read(offer);
            context.replace();
        }
    });
}

std::function<void()> at_exit;

} // namespace

TEST(Lifetime, DomainCloseReleasesForgottenRegistrations)
{
    Stage stage;

    stage.rank(1).allow_log("cuda_safe: ");
    stage.play([](const Remote &importer) {
        const Buffers buffers;
        const Footprint before;
        LogCapture log;
        Actor me(importer.rank);
        std::map<Rkey *, Offer> kept;

        for (size_t i = 0; i < buffers.size(); ++i) {
            const Offer offer = me.share(buffers[i], i);

            importer.read(offer);
            kept[importer.call([=](Actor &it) { return &it.keep(offer); })] =
                offer;
        }

        EXPECT_EQ(buffers.size(), counter("exports"));
        me.iface.close();
        me.iface.destroy_worker();
        me.md.close();
        EXPECT_TRUE(before.restored());
        EXPECT_EQ(1U, log.take("3 registration").size());
        for (const auto &one : kept) {
            importer.call([rkey = one.first, offer = one.second](Actor &it) {
                EXPECT_EQ(UCS_ERR_CONNECTION_RESET,
                          it.ep(offer).put_sync(Buffer(SIZE), *rkey));
            });
            EXPECT_TRUE(buffers[one.second.seed].holds(one.second.seed));
        }
        EXPECT_EQ(0U, importer.counter("mappings"));
    });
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
    Stage stage;

    stage.allow_log("left");
    stage.play([](const Remote &exporter) {
        const Footprint before;
        std::deque<Rkey> rkeys;
        {
            Actor me(exporter.rank);

            for (const Memory kind : SHAREABLE) {
                const Offer offer = exporter.offer(kind, SIZE);

                EXPECT_TRUE(me.reads(offer));
                rkeys.emplace_back(offer.key);
                rkeys.emplace_back(offer.key).ptr();
            }
        }

        /* Only the keys themselves may be left. */
        EXPECT_TRUE(before.restored({"keys", "heap_blocks"}));
        in_threads(int(rkeys.size()), [&](int i) { rkeys[i].release(); });
        EXPECT_TRUE(before.restored());
    });
}

TEST(Lifetime, AKeyFromAClosedDomainNeverReadsWrongData)
{
    Stage stage;

    stage.allow_log("cuda_safe: ");
    stage.play([](Actor &me, const Remote &exporter) {
        const Offer offer = exporter.offer(Memory::PLAIN, SIZE);
        const Buffer local(SIZE);
        const Rkey rkey(offer.key);

        me.close();
        Actor again(me.rank);
        EXPECT_TRUE(again.reads(exporter.offer(Memory::PLAIN, SIZE)));
        local.fill(3);

        const ucs_status_t status = again.ep(offer).get_sync(local, rkey);
        EXPECT_TRUE(local.holds((status == UCS_OK) ? offer.seed : 3));
        EXPECT_TRUE(again.reads(offer));
    });
}

TEST(Lifetime, AKeyPackedWhileAnotherDomainClosesWorks)
{
    Stage().play([](Actor &me, const Remote &importer) {
        const Buffer buffer(SIZE);
        Actor closing(me.rank);
        Offer offer;

        buffer.fill(1);
        importer.read(closing.share(buffer, 1));
        me.rank.stop(importer.id);
        CUcontext context = current_context();
        in_threads(2, [&](int thread) {
            const PushContext scope(context);

            if (thread == 0) {
                closing.close();
            } else {
                EXPECT_TRUE(reaches("exports", 0));
                offer = me.share(buffer, 1);
                me.rank.resume(importer.id);
            }
        });
        importer.read(offer);
    });
}

TEST(Lifetime, ClosingOneDomainLeavesAnothersWorking)
{
    Stage().run(2, [](Rank &r) {
        const Buffer own(SIZE, Memory::VMM_FD);
        Actor other(r);
        Actor me(r);

        own.fill(r.id());
        other.share(own);
        const Offer theirs = me.trade(me.share(own, r.id()));
        const Rkey rkey(theirs.key);

        other.close();
        r.barrier();
        EXPECT_TRUE(me.reads(theirs, rkey));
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
    NEEDS_SIM();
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
    NEEDS_SIM();
    Job().run(2, [](Rank &r) {
        const Buffers buffers;
        const Buffer local(SIZE);
        Actor me(r);
        const Hold hold;

        for (const Buffer &buffer : buffers) {
            const Offer theirs = me.trade(me.share(buffer));

            EXPECT_EQ(UCS_INPROGRESS,
                      me.ep(theirs).get(local, me.keep(theirs)));
        }

        EXPECT_FALSE(me.iface.signalled(0));
        EXPECT_EQ(UCS_OK, me.iface.arm());
        r.barrier();
        r.exit();
    });
}
