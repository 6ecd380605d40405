/* SPDX-License-Identifier: BSD-3-Clause
 * Fork in any order of handlers, and the calls of UCX's async thread. */

#include "common/fixture.h"

#include <atomic>
#include <csignal>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

using namespace cis_test;

namespace
{

/* What another library's fork handlers do. UCX's registration cache, for one,
 * deregisters in its first. */
std::function<void()> at_fork;

void install_fork_handlers()
{
    const auto handler = [] {
        if (at_fork) {
            at_fork();
        }
    };

    ASSERT_EQ(0, pthread_atfork(handler, handler, handler));
}

} // namespace

TEST(ForkHandlers, MayUseTheDomainBeforeOrAfterOurs)
{
    for (const bool older : {true, false}) {
        Stage stage;

        if (older) {
            stage.prelude = install_fork_handlers;
        }

        stage.play([=](Actor &me, const Remote &importer) {
            const Offer offer = me.offer();

            if (!older) {
                install_fork_handlers();
            }

            importer.read(offer);
            at_fork = [&] { me.md.dereg(me.md.reg(me.buffer(offer))); };
            in_a_child([] {});

            /* Or wait for a thread that does. */
            const pid_t parent = getpid();
            at_fork            = [&] {
                if (getpid() == parent) {
                    in_threads(1, [&](int) {
                        me.md.dereg(me.md.reg(me.buffer(offer)));
                    });
                }
            };
            in_a_child([] {});
            at_fork = nullptr;
            importer.read(offer);
        });
    }
}

/* Both sides fork again and again while chunks are being opened. */
TEST(ForkHandlers, AChildKeepsNoDescriptorInTransit)
{
    NEEDS_SIM();
    Stage stage;

    stage.setting("CACHE", "n");
    stage.run(2, [](Rank &r) {
        Actor me(r);
        const Offer mine         = me.offer(Memory::VMM_FD, 64 * UNIT, 64);
        const Offer theirs       = me.trade(mine);
        std::atomic<bool> forked = false;
        std::vector<pid_t> children;
        std::thread forker([&] {
            while (children.size() < 20) {
                const pid_t child = fork();

                if (child == 0) {
                    for (;;) {
                        pause();
                    }
                }
                children.push_back(child);
                usleep(2000);
            }
            forked = true;
        });

        while (!forked) {
            Rkey(theirs.key).release();
        }
        forker.join();
        r.barrier();
        me.free(mine);
        r.barrier();
        EXPECT_TRUE(eventually([] { return sim().device_used(0) == 0; }));
        r.barrier();

        for (const pid_t child : children) {
            ASSERT_GT(child, 0);
            kill(child, SIGKILL);
            waitpid(child, nullptr, 0);
        }
    });
}

/* It does so during wire-up, while the iface's own thread is at work. */
TEST(AsyncThread, MayCreateAndFlushEndpoints)
{
    Stage().play([](Actor &me, const Remote &owner) {
        const Offer offer = owner.offer(Memory::PLAIN, KiB);
        const Rkey rkey(offer.key);
        std::atomic<bool> finished = false;
        std::thread async([&] {
            for (int i = 0; i < 2000; ++i) {
                const Ep ep(me.iface, offer.address);

                EXPECT_TRUE(posted(uct_ep_flush(ep.handle, 0, nullptr)));
            }
            finished = true;
        });

        do {
            EXPECT_TRUE(me.reads(offer, rkey));
            EXPECT_EQ(UCS_OK, me.iface.flush());
        } while (!finished);
        async.join();
    });
}
